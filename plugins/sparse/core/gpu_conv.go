package core

import (
	_ "embed" // for the CUDA source

	"github.com/bevrt/bevrt/accel/cpu"
	"github.com/bevrt/bevrt/accel/gpu"
	"github.com/bevrt/bevrt/tensor"
)

//go:embed kernels/conv.cu
var convSource string

// convTiling holds the template arguments of the same names in kernels/conv.cu.
type convTiling struct {
	together, span, segments int
	down, across, warps      int
	perBlock                 int // elements in 64 bytes
}

func newConvTiling(channels, filters int, stored tensor.Type) convTiling {
	t := convTiling{together: 1, down: 2, across: 1, warps: 4, perBlock: 64 / stored.Size()}
	for t.together < 4 && 2*t.together*channels <= t.perBlock {
		t.together *= 2
	}
	const most, span = 8, 4
	for t.across < most && 8*t.across < filters {
		t.across *= 2
	}
	blocks := gpu.Ceil(channels, t.perBlock)
	t.segments = gpu.Ceil(blocks, span)
	t.span = gpu.Ceil(blocks, t.segments)
	return t
}

// pack lays weights out as [filter group][block][filter][64 bytes]. Within a group, the filters
// are dealt to the columns of its tiles so that each lane ends up with neighbouring ones.
func (t convTiling) pack(w cpu.Matrix, scale []float32) *tensor.Tensor {
	group, perTap := 8*t.across, t.perBlock/t.together
	blocksPerTap := t.span * t.segments
	blocks := gpu.Ceil(w.Taps, t.together) * blocksPerTap
	packed := make([]float32, gpu.Ceil(w.N, group)*blocks*group*t.perBlock)
	for filter := range w.N {
		quarter, place := filter%group/(2*t.across), filter%(2*t.across)
		column, factor := place/2*8+quarter*2+place%2, float32(1)
		if scale != nil {
			factor = scale[filter]
		}
		for tap := range w.Taps {
			for k := range w.K {
				block := filter/group*blocks + tap/t.together*blocksPerTap + k/t.perBlock
				packed[(block*group+column)*t.perBlock+tap%t.together*perTap+k%t.perBlock] = factor * w.Data[tap*w.TapStride+k*w.KStride+filter*w.NStride]
			}
		}
	}
	return tensor.Vector(packed...)
}

func (v scheduledConv) GPU(b *gpu.Build) (gpu.Kernel, error) {
	w := v.Layout.matrix(b.In(convWeights).Const.Dense())
	if w.K == 0 || w.N == 0 {
		return nil, nil
	}
	var own []float32
	if bias := b.In(convBias); bias != nil {
		own, bias.Consumed = tensor.Data[float32](bias.Const.Dense()), true
	}
	b.In(convWeights).Consumed = true
	b.Narrow(b.Out(0), b.In(convFeatures))
	if b.Residual != nil {
		b.Residual.Storage = b.Out(0).Storage
	}
	t, taps, tf32 := newConvTiling(w.K, w.N, b.Half()), w.Taps, b.TF32()
	weights, bias := b.Upload(t.pack(w, b.Epilogue.Scale).To(b.Half())), b.Upload(tensor.Vector(b.Epilogue.Bias(own, w.N)...))
	low, high := b.Epilogue.Bounds()
	return padded(b, func(r *gpu.Recorder) {
		in, out := r.In(convFeatures), r.Out(0)
		whole, width := gpu.Width(1, in) == t.perBlock/4, min(gpu.Width(1, out, r.Residual()), 2*t.across)
		f := gpu.Instance(convSource, "convolve", in, out, in.Dim(1), taps, t.together, t.span, t.segments, t.down, t.across, t.warps, whole, width, tf32)
		grid := gpu.Grid{Blocks: [3]int{gpu.Ceil(out.Dim(0), 16*t.down*t.warps), gpu.Ceil(out.Dim(1), 8*t.across)}, Threads: 32 * t.warps}
		r.Launch(f, grid, out, in, weights, bias, r.Residual(), r.In(convSchedule), r.Extent(out, 0), out.Dim(1), low, high)
	})
}
