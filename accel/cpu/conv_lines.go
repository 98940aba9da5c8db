package cpu

import (
	"github.com/bevrt/bevrt/internal/simd"
	"github.com/bevrt/bevrt/ops"
	"github.com/bevrt/bevrt/tensor"
)

// lineConv is a convolution with too few channels in a group for the matrix kernel: a depthwise
// one, a grouped one, or a small network's first. It slides the filter along a line of pixels.
type lineConv struct {
	*convolution
	depth         int       // input channels that an output reads; 0 if it reads only its own
	parts, width  int       // runs of output channels that go through the kernel together
	weights, bias []float32 // [part][line][input][tap][channel] and [channel]
}

func (c *convolution) depthwise() bool { return c.groups > 1 && c.inputs == 1 && c.outputs == 1 }

func (c *convolution) suitsLines() bool {
	narrow := c.outputs <= 2*c.isa.Lanes() && (c.groups > 1 || c.inputs < stagedChannels)
	return narrow && !c.transposed && c.rank <= 2 &&
		simd.HasFilterLine(c.kernel[2], c.stride[2], c.depthwise()) && (c.dilation[2] == 1 || c.stride[2] == 1)
}

func newLineConv(b *Build, c *convolution, filters []Matrix) ops.Kernel {
	k := &lineConv{convolution: c, depth: c.inputs, parts: c.groups, width: c.outputs, bias: Alloc[float32](c.groups * c.outputs)}
	if c.depthwise() { // the groups' filters follow each other in memory, like the columns of one
		k.depth, k.parts, k.width, filters = 0, 1, c.groups, filters[:1]
		filters[0].NStride = c.kernel.size()
	} else if c.groups == 1 {
		b.In(0).Layout = ops.Layout{Slack: ops.Strided}
	}
	copy(k.bias, c.finishing.bias)
	k.weights = Alloc[float32](k.parts * k.partSize())
	for row := range len(k.weights) / k.width {
		at := triple{c.kernel[1], c.inputs, c.kernel[2]}.unravel(row)
		m := &filters[at[0]/c.kernel[1]]
		tap := at[0]%c.kernel[1]*c.kernel[2] + at[2]
		gatherScaled(k.weights[row*k.width:][:k.width], m.Data[tap*m.TapStride+at[1]*m.KStride:], m.NStride, m.Scale, 0)
	}
	return k
}

func (k *lineConv) partSize() int { return k.kernel.size() * k.inputs * k.width }

type lineJob struct {
	*lineConv
	in               *tensor.Tensor
	out, residual    pixels
	pads             triple
	lines            int
	blocks, sections int // of lines, and of parts
}

func (k *lineConv) Run(c *ops.Call) error {
	j := lineJob{lineConv: k, in: c.In(0), out: pixelsOf(c.Out(0)), residual: pixelsOf(c.Residual()), pads: k.pads(c), sections: 1}
	j.lines = c.Out(0).Dim(0) * j.out.extent[1]
	// Neighbouring lines share most of their input, so a thread takes long runs of them.
	work := c.Out(0).Size() * k.kernel.size() * k.inputs
	tasks := min(Blocks(work, leastWork/4), Threads(c)*Blocks(work, 4*leastWork))
	if len(k.weights) > c.Out(0).Size()/2 { // then no two threads should fetch the same weights
		j.sections = min(k.parts, tasks)
	}
	j.blocks = min(j.lines, Blocks(tasks, j.sections))
	return forBands(c, j.blocks*j.sections, j)
}

func (j *lineJob) Do(_ *Worker, index int) {
	first, count := evenPart(j.lines, 1, j.blocks, index/j.sections)
	firstPart, parts := evenPart(j.parts, 1, j.sections, index%j.sections)
	together := perTask(j.out.extent[2] * j.parts * j.width) // lines whose input stays in cache for all parts
	for end := first + count; first < end; first += together {
		for part := firstPart; part < firstPart+parts; part++ {
			j.filter(part, first, min(first+together, end))
		}
	}
}

// filter computes one part of the channels for some lines, which are counted across the batch.
func (j *lineJob) filter(part, from, to int) {
	height, lineStride, width, spread := 1, 0, j.in.Dim(-1), j.dilation[2]
	if j.rank == 2 {
		height, lineStride = j.in.Dim(2), j.in.Stride(2)
	}
	data, channel := tensor.Data[float32](j.in), part*j.width
	l := simd.FilterLine{
		DstStep: spread * j.out.pitch, SrcStep: spread * j.in.Stride(-1), ResidualStep: spread * j.residual.pitch,
		LineStep: j.dilation[1] * lineStride, ChannelStep: j.in.Stride(1), Depth: j.depth, Bias: j.bias[channel:][:j.width],
		Taps: j.kernel[2], Stride: j.stride[2], Lo: j.finishing.low, Hi: j.finishing.high,
	}
	// A dilated filter is a plain one on each of the interleaved subsets of the columns.
	for x := range min(spread, j.out.extent[2]) {
		subset := ((x-j.pads[2])%spread + spread) % spread
		l.Count, l.First, l.Width = Blocks(j.out.extent[2]-x, spread), (x-j.pads[2]-subset)/spread, Blocks(width-subset, spread)
		for line := from; line < to; line++ {
			image, top := line/j.out.extent[1], line%j.out.extent[1]*j.stride[1]-j.pads[1]
			above, target := Blocks(max(-top, 0), j.dilation[1]), line*j.out.extent[2]+x
			l.Lines = min(j.kernel[1], Blocks(height-top, j.dilation[1])) - above
			l.Weights = tail(j.weights, part*j.partSize()+above*l.Taps*j.inputs*j.width)
			l.Src = tail(data, image*j.in.Stride(0)+part*j.depth*l.ChannelStep+top*lineStride+above*l.LineStep+subset*j.in.Stride(-1))
			l.Dst, l.Residual = j.out.rows(target, nil, channel).Data, j.residual.rows(target, nil, channel).Data
			l.Run(j.isa)
		}
	}
}
