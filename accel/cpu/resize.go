package cpu

import (
	"github.com/bevrt/bevrt/internal/simd"
	"github.com/bevrt/bevrt/ops"
	"github.com/bevrt/bevrt/ops/std"
	"github.com/bevrt/bevrt/tensor"
)

// resizeKernel resamples the height and width of channels-last images.
func resizeKernel(b *Build, op std.Resize) ops.Kernel {
	if !resizesImages(b, op) {
		return nil
	}
	layout := ops.Layout{Order: tensor.ChannelsLast(4), Slack: ops.Rows}
	b.In(0).Layout, b.Out(0).Layout = layout, layout
	isa := b.ISA
	return ops.KernelFunc(func(c *ops.Call) error {
		j := newResizing(c, isa, op, c.In(0).Stride(2))
		return For(c, Blocks(j.out.Dim(0)*j.out.Dim(2), j.rowsPerTask()), j)
	})
}

func resizesImages(b *Build, op std.Resize) bool {
	return b.In(0).Rank() == 4 && op.Coordinates != "tf_crop_and_resize" && keepsChannels(b, op)
}

// newResizing makes the filters for an input whose rows lie a stride apart.
func newResizing(c *ops.Call, isa ISA, op std.Resize, stride int) resizing {
	in := c.In(0)
	sampling := func(axis int) std.Sampling { return op.Sampling(axis, in.Shape(), c.In(1), c.In(2), c.In(3)) }
	return resizing{isa, in, c.Out(0), newFilter(c, sampling(2), stride), newFilter(c, sampling(3), 1).blend(c, in.Dim(1))}
}

// keepsChannels reports whether the first two axes are known to stay as they are.
func keepsChannels(b *Build, op std.Resize) bool {
	x, out, scales := b.In(0), b.Out(0), b.In(2)
	if scales == nil || scales.Shape.Size().Is(0) {
		return (op.AspectPolicy == "" || op.AspectPolicy == "stretch") && x.Dim(0) == out.Dim(0) && x.Dim(1) == out.Dim(1)
	}
	kept := func(axis int) bool {
		return op.Sampling(axis, x.Window.Shape(), nil, scales.Const.Dense(), nil).Identity()
	}
	return scales.Const != nil && kept(0) && kept(1)
}

// filter lists the taps of each output along one axis, without those of zero weight.
type filter struct {
	starts, offsets []int
	weights         []float32
}

func newFilter(c *ops.Call, s std.Sampling, stride int) filter {
	width := s.Width()
	f := filter{ops.Scratch[int](c, s.Out+1), ops.Scratch[int](c, s.Out*width)[:0], ops.Scratch[float32](c, s.Out*width)[:0]}
	positions, weights := ops.Scratch[int](c, width), ops.Scratch[float64](c, width)
	f.starts[0] = 0
	for output := range s.Out {
		s.Taps(output, positions, weights)
		for k, weight := range weights {
			if weight != 0 {
				f.offsets, f.weights = append(f.offsets, positions[k]*stride), append(f.weights, float32(weight))
			}
		}
		f.starts[output+1] = len(f.offsets)
	}
	return f
}

func (f *filter) taps(output, channels int) simd.Taps {
	from, to := f.starts[output], f.starts[output+1]
	return simd.Taps{Offsets: f.offsets[from:to], Weights: f.weights[from:to], Scale: 1, Count: 1, N: channels}
}

// blend spells the filter for a whole row of pixels. Outputs with fewer taps get absent ones.
func (f filter) blend(c *ops.Call, channels int) Blend {
	b := Blend{Count: len(f.starts) - 1, Columns: channels}
	for output := range b.Count {
		b.Terms = max(b.Terms, f.starts[output+1]-f.starts[output])
	}
	b.Src, b.Weights = Rows{Stride: channels, Index: ops.Scratch[int32](c, b.Count*b.Terms)}, ops.Scratch[float32](c, b.Count*b.Terms)
	for i := range b.Weights {
		b.Src.Index[i], b.Weights[i] = -1, 0
		if tap := f.starts[i/b.Terms] + i%b.Terms; tap < f.starts[i/b.Terms+1] {
			b.Src.Index[i], b.Weights[i] = int32(f.offsets[tap]), f.weights[tap]
		}
	}
	return b
}

// resizing blends input rows into one that stays in cache, and then resamples that.
type resizing struct {
	isa     ISA
	in, out *tensor.Tensor
	down    filter
	across  Blend
}

func (j *resizing) rowsPerTask() int { return perTask(j.out.Dim(3) * j.out.Dim(1)) }

func (j *resizing) Do(w *Worker, index int) {
	channels, height := j.in.Dim(1), j.out.Dim(2)
	blended := Scratch[float32](w, j.in.Dim(3)*channels)
	for row, end := Block(j.out.Dim(0)*height, j.rowsPerTask(), index); row < end; row++ {
		taps := j.down.taps(row%height, channels)
		taps.Count, taps.DstStep, taps.SrcStep = j.in.Dim(3), channels, j.in.Stride(3)
		if taps.SrcStep == channels {
			taps.Count, taps.N = 1, len(blended)
		}
		taps.Run(j.isa, blended, tensor.Data[float32](j.in)[row/height*j.in.Stride(0):])
		dst := tensor.Data[float32](j.out)[j.out.Window().At(row/height, 0, row%height):]
		across := j.across
		across.Src.Data, across.Dst = blended, Rows{Data: dst, Stride: j.out.Stride(3)}
		across.Run(j.isa)
	}
}
