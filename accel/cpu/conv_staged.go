package cpu

import (
	"github.com/bevrt/bevrt/internal/simd"
	"github.com/bevrt/bevrt/ops"
	"github.com/bevrt/bevrt/tensor"
)

// stagedConv is a convolution of an image with few channels, such as a network's first. A pixel
// would be too short a row for the matrix kernel, so each task copies its part of the input, padded
// and channels-last. A whole line of the filter then meets one run of values. The copy also lets
// the input have any strides.
type stagedConv struct {
	*convolution
	weights Panels
	tall    *tallFilter  // optional
	narrow  *simd.Narrow // takes the place of both if the precision allows
	pitch   int          // of staged pixels, which must then be whole words
}

// stagedChannels is the channel count from which pixels are long enough as they are.
const stagedChannels = 16

func (c *convolution) suitsStaging() bool {
	return !c.transposed && c.groups == 1 && c.inputs < stagedChannels &&
		c.kernel[0] == 1 && c.rank <= 2 && c.dilation == triple{1, 1, 1} && c.stride[1] <= c.kernel[1] && c.stride[2] <= c.kernel[2]
}

func newStagedConv(b *Build, c *convolution, filters Matrix) (ops.Kernel, error) {
	b.In(0).Layout = ops.Layout{Slack: ops.Strided}
	k := &stagedConv{convolution: c, pitch: c.inputs}
	format := b.format(c.kernel[1], c.kernel[2]*c.inputs, c.outputs)
	if format == simd.BFloats && (c.inputs == 1 || c.suitsTallFilter()) { // it would not be faster
		format = simd.Floats
	}
	narrow, err := packNarrow(b, filters, format)
	if err != nil {
		return nil, err
	}
	if narrow != nil {
		k.narrow, k.pitch = narrow.matrix, narrow.matrix.Padded(c.inputs)
		return k, nil
	}
	if c.suitsTallFilter() {
		k.tall, filters = newTallFilter(c, filters)
	}
	k.weights, err = Pack(b, filters)
	return k, err
}

type stagedJob struct {
	*stagedConv
	in            *tensor.Tensor
	out, residual pixels
	pads          triple
	height, width int // of a task's outputs
	down, across  int // tasks in an image
}

func (k *stagedConv) Run(c *ops.Call) error {
	j := stagedJob{stagedConv: k, in: c.In(0), out: pixelsOf(c.Out(0)), residual: pixelsOf(c.Residual()), pads: k.pads(c)}
	batch, height, width := j.in.Dim(0), j.out.extent[1], j.out.extent[2]
	j.across = Blocks(width, 1024)
	j.width = Blocks(width, j.across)
	// Taller tasks copy fewer lines twice.
	j.height = max(min(Blocks(4096, j.width), batch*j.across*height/(4*Threads(c))), 1)
	if k.tall != nil {
		j.height = Blocks(j.height, tallTile) * tallTile
	}
	j.down = Blocks(height, j.height)
	return For(c, batch*j.down*j.across, j)
}

func (j *stagedJob) Do(w *Worker, index int) {
	image := index / j.across / j.down
	top, bottom := Block(j.out.extent[1], j.height, index/j.across%j.down)
	left, right := Block(j.out.extent[2], j.width, index%j.across)
	lines, span := (bottom-top-1)*j.stride[1]+j.kernel[1], (right-left-1)*j.stride[2]+j.kernel[2]
	taps := j.kernel[1]
	if j.tall != nil {
		taps, lines = j.stride[1], (Blocks(bottom-top, tallTile)*tallTile+tallPoints-tallTile)*j.stride[1]
	}
	length := span * j.pitch
	staged := Scratch[float32](w, lines*length)
	for line := range lines {
		j.stage(staged[line*length:][:length], image, top*j.stride[1]+line-j.pads[1], left*j.stride[2]-j.pads[2])
	}
	words := j.pitch // of a pixel
	if j.narrow != nil {
		words = j.narrow.Words(j.pitch)
		staged = j.narrow.Convert(Scratch[float32](w, j.narrow.Pitch(len(staged))), Rows{Data: staged}, 1, len(staged)).Data
	}

	g := Gemm{M: right - left, N: j.outputs, K: j.kernel[2] * j.pitch, Taps: taps, TapStep: right - left, B: j.weights}
	starts := Scratch[int32](w, g.Taps*g.M)
	for tap := range g.Taps {
		for x := range g.M {
			starts[tap*g.M+x] = int32(tap*span + x*j.stride[2])
		}
	}
	g.A = Rows{Stride: words, Index: starts}
	first := (image*j.out.extent[1]+top)*j.out.extent[2] + left
	if j.tall != nil {
		j.convolveTall(w, g, staged, length, first, bottom-top)
		return
	}
	j.finishing.apply(&g, 0)
	for y := range bottom - top {
		pixel := first + y*j.out.extent[2]
		g.A.Data, g.C, g.Residual = staged[y*j.stride[1]*span*words:], j.out.rows(pixel, nil, 0), j.residual.rows(pixel, nil, 0)
		if j.narrow != nil {
			g.RunNarrow(j.narrow, 0, 0)
		} else {
			g.Run(j.isa)
		}
	}
}

// stage fills dst with the pixels of line y from column x on, and zeros where there are none.
func (j *stagedJob) stage(dst []float32, image, y, x int) {
	clear(dst)
	height, lineStride := 1, 0
	if j.rank == 2 {
		height, lineStride = j.in.Dim(2), j.in.Stride(2)
	}
	first, end := max(x, 0), min(x+len(dst)/j.pitch, j.in.Dim(-1))
	if y < 0 || y >= height || first >= end {
		return
	}
	step := j.in.Stride(-1)
	dst, src := dst[(first-x)*j.pitch:(end-x)*j.pitch], tensor.Data[float32](j.in)[image*j.in.Stride(0)+y*lineStride+first*step:]
	if step == j.inputs && step == j.pitch && (j.inputs == 1 || j.in.Stride(1) == 1) {
		copy(dst, src)
		return
	}
	for channel := range j.inputs {
		copyStrided(dst[channel:], j.pitch, src[channel*j.in.Stride(1):], step, end-first)
	}
}

// Inlined, the loop would lose its registers to the caller.
//
//go:noinline
func copyStrided(dst []float32, dstStep int, src []float32, srcStep, count int) {
	for d, s := 0, 0; count > 0; d, s, count = d+dstStep, s+srcStep, count-1 {
		dst[d] = src[s]
	}
}
