package rotate

import (
	_ "embed"

	"github.com/bevrt/bevrt/accel/gpu"
	"github.com/bevrt/bevrt/ops"
	"github.com/bevrt/bevrt/plugins/bilinear"
	"github.com/bevrt/bevrt/tensor"
)

//go:embed rotate.cu
var source string

// Positions implements [gpu.Positional].
func (Rotate) Positions() []int { return []int{1, 2} }

// GPU keeps the channels innermost if that is how the image lies.
func (op Rotate) GPU(b *gpu.Build) (gpu.Kernel, error) {
	image, out := b.In(0), b.Out(0)
	b.Follow(out, image)
	channelsLast := ops.Layout{Order: tensor.Innermost(3, 0), Slack: ops.Pitched}
	inner := channelsLast.Fits(&image.Window)
	if inner {
		image.Layout, out.Layout = channelsLast, channelsLast
	}
	return gpu.KernelFunc(func(r *gpu.Recorder) error {
		image, out, width := r.In(0), r.Out(0), 1
		if inner {
			width = gpu.Width(0, image, out)
		}
		strides := func(t *tensor.Tensor) [3]int32 {
			column := t.Stride(2)
			if t.Dim(2) == 1 {
				column = t.Stride(1)
			}
			return [3]int32{int32(t.Stride(0)), int32(t.Stride(1)), int32(column)}
		}
		r.Launch(gpu.Instance(bilinear.Source+source, "rotate", image, out, width, op.Nearest, inner), gpu.Threads(out.Size()/width),
			out, image, r.In(1), r.In(2), out.Dim(0), out.Dim(1), out.Dim(2), strides(out), strides(image))
		return nil
	}), nil
}
