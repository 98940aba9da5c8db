package rangegate

import (
	_ "embed" // for the CUDA source

	"github.com/bevrt/bevrt/accel/gpu"
)

//go:embed gate.cu
var source string

// GPU runs once, at load. Its kernel records a launch, which the runtime replays on every frame.
func (g Gate) GPU(b *gpu.Build) (gpu.Kernel, error) {
	b.Padded() // the number of points may change without a new recording
	return gpu.KernelFunc(func(r *gpu.Recorder) error {
		points, out := r.In(0), r.Out(0)
		r.Launch(gpu.Function{Source: source, Name: "gate"}, gpu.Blocks(1, 1024),
			out, r.Extent(out, 0), points, r.Extent(points, 0), g.Radius*g.Radius)
		return nil
	}), nil
}
