package rotate

import (
	"math"

	"github.com/bevrt/bevrt/accel/cpu"
	"github.com/bevrt/bevrt/ops"
	"github.com/bevrt/bevrt/tensor"
)

// CPU keeps a channels-last image channels-last, and moves whole pixels. Any other goes plane by plane.
func (r Rotate) CPU(b *cpu.Build) (ops.Kernel, error) {
	pixels, isa := ops.Layout{Order: tensor.Innermost(3, 0), Slack: ops.Pitched}, b.ISA
	if area, ok := b.In(0).Shape[1:].Size().Int(); !ok || area > math.MaxInt32 {
		return nil, nil
	}
	// Blending is so much faster on whole pixels that it pays for the change of layout.
	if r.Nearest && (b.In(0).Dim(0).Is(1) || !pixels.Fits(&b.In(0).Window)) {
		return ops.KernelFunc(runPlanes), nil
	}
	b.In(0).Layout, b.Out(0).Layout = pixels, ops.Layout{Order: pixels.Order, Slack: ops.Rows}
	return ops.KernelFunc(func(c *ops.Call) error {
		return cpu.For(c, c.Out(0).Dim(1), pixelJob{r, turnOf(c), isa, c.In(0), c.Out(0)})
	}), nil
}

// pixelJob makes one row of a channels-last image at a time.
type pixelJob struct {
	Rotate
	turn
	isa        cpu.ISA
	image, out *tensor.Tensor
}

func (j *pixelJob) Do(w *cpu.Worker, row int) {
	image, channels := cpu.Rows{Data: tensor.Data[float32](j.image), Stride: j.image.Stride(2)}, j.image.Dim(0)
	if j.width == 1 {
		image.Stride = j.image.Stride(1)
	}
	out := cpu.Rows{Data: tensor.Data[float32](j.out)[row*j.out.Stride(1):], Stride: j.out.Stride(2)}
	if j.Nearest {
		for column := range j.width {
			dst := out.Data[column*out.Stride:][:channels]
			if pixel := j.nearest(j.source(column, row)); pixel >= 0 {
				copy(dst, image.Data[pixel*image.Stride:])
			} else {
				clear(dst)
			}
		}
		return
	}
	s := cpu.NewSampler(w, j.isa, j.width)
	for column := range j.width {
		s.X[column], s.Y[column] = j.source(column, row)
		s.Weight[column] = 1
	}
	s.Locate(j.width, j.height, j.width)
	s.Sample(out, image, channels, 1, false)
}

// runPlanes finds each pixel's source once, for all channels.
func runPlanes(c *ops.Call) error {
	t := turnOf(c)
	sources := ops.Scratch[int32](c, t.height*t.width)
	for row := range t.height {
		for column := range t.width {
			sources[row*t.width+column] = int32(t.nearest(t.source(column, row)))
		}
	}
	return cpu.For(c, c.In(0).Dim(0), planeJob{sources, ops.Input[float32](c, 0), ops.Output[float32](c, 0)})
}

type planeJob struct {
	sources    []int32
	image, out []float32
}

// Do first copies the plane, which streams from memory where slanted reads would wait on it.
// A zero ahead of the copy stands for pixel -1.
func (j *planeJob) Do(w *cpu.Worker, channel int) {
	area := len(j.sources)
	plane, out := cpu.Scratch[float32](w, 1+area), j.out[channel*area:][:area]
	plane[0] = 0
	copy(plane[1:], j.image[channel*area:])
	for i, pixel := range j.sources {
		out[i] = plane[1+int(pixel)]
	}
}
