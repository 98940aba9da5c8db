package cpu

import (
	"github.com/bevrt/bevrt/internal/simd"
	"github.com/bevrt/bevrt/ops"
)

// depthwiseConv filters each channel of an image on its own, a line of pixels at a time.
type depthwiseConv struct {
	*convolution
	weights, bias []float32 // [tap][channel] and [channel]
}

func (c *convolution) suitsLines() bool {
	return !c.transposed && c.groups > 1 && c.inputs == 1 && c.outputs == 1 && c.rank <= 2 &&
		simd.HasDepthwiseLine(c.kernel[2], c.stride[2]) && (c.dilation[2] == 1 || c.stride[2] == 1)
}

// newDepthwiseConv takes the first group's filter, which the others follow in memory.
func newDepthwiseConv(c *convolution, filter Matrix) ops.Kernel {
	k := &depthwiseConv{c, Alloc[float32](filter.Taps * c.groups), Alloc[float32](c.groups)}
	for tap := range filter.Taps {
		gatherScaled(k.weights[tap*c.groups:][:c.groups], filter.Data[tap:], filter.Taps, filter.Scale, 0)
	}
	copy(k.bias, c.finishing.bias)
	return k
}

type depthwiseJob struct {
	*depthwiseConv
	in, out, residual pixels
	pads              triple
	lines, tasks      int
}

func (k *depthwiseConv) Run(c *ops.Call) error {
	j := depthwiseJob{depthwiseConv: k, in: pixelsOf(c.In(0)), out: pixelsOf(c.Out(0)), residual: pixelsOf(c.Residual()), pads: k.pads(c)}
	j.lines = c.Out(0).Dim(0) * j.out.extent[1]
	// Neighbouring lines share most of their input, so a thread takes long runs of them.
	work := c.Out(0).Size() * k.kernel.size()
	j.tasks = min(j.lines, Blocks(work, leastWork/4), Threads(c)*Blocks(work, 32*leastWork))
	return For(c, j.tasks, j)
}

func (j *depthwiseJob) Do(_ *Worker, index int) {
	height, width, spread := j.in.extent[1], j.in.extent[2], j.dilation[2]
	l := simd.DepthwiseLine{
		DstStep: spread * j.out.pitch, SrcStep: spread * j.in.pitch, ResidualStep: spread * j.residual.pitch,
		LineStep: j.dilation[1] * width * j.in.pitch, TapStep: j.groups, Bias: j.bias,
		Taps: j.kernel[2], Stride: j.stride[2], Lo: j.finishing.low, Hi: j.finishing.high,
	}
	first, count := evenPart(j.lines, 1, j.tasks, index)
	for line := first; line < first+count; line++ {
		image, top := line/j.out.extent[1], line%j.out.extent[1]*j.stride[1]-j.pads[1]
		above := Blocks(max(-top, 0), j.dilation[1])
		l.Lines = min(j.kernel[1], Blocks(height-top, j.dilation[1])) - above
		l.Weights = tail(j.weights, above*l.Taps*l.TapStep)
		source := (image*height + top + above*j.dilation[1]) * width
		// A dilated filter is a plain one on each of the interleaved subsets of the columns.
		for x := range min(spread, j.out.extent[2]) {
			subset := ((x-j.pads[2])%spread + spread) % spread
			l.Count, l.First, l.Width = Blocks(j.out.extent[2]-x, spread), (x-j.pads[2]-subset)/spread, Blocks(width-subset, spread)
			target := line*j.out.extent[2] + x
			l.Src, l.Dst, l.Residual = j.in.rows(source+subset, nil, 0).Data, j.out.rows(target, nil, 0).Data, j.residual.rows(target, nil, 0).Data
			l.Run(j.isa)
		}
	}
}
