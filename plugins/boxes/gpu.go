package boxes

import (
	_ "embed"

	"github.com/bevrt/bevrt/accel/gpu"
	"github.com/bevrt/bevrt/tensor"
)

//go:embed boxes.cu
var source string

const warp = 32

// Positions implements [gpu.Positional].
func (Decode) Positions() []int { return []int{0, 1} }

// GPU implements [gpu.Operator].
func (d Decode) GPU(b *gpu.Build) (gpu.Kernel, error) {
	b.Padded()
	norms := b.Upload(tensor.Vector(d.MinYawNorm...))
	decoding := struct {
		origin, cell        [2]float32
		limit               [3]float32
		minScore            float32
		classes, widthFirst int32
	}{d.Origin, d.Cell, d.Limit, d.MinScore, int32(len(d.MinYawNorm)), 0}
	if d.WidthFirst {
		decoding.widthFirst = 1
	}
	return gpu.KernelFunc(func(r *gpu.Recorder) error {
		count := r.Extent(r.In(1), 0)
		boxes, verdicts := r.Scratch(4*Columns*count.Capacity()), r.Scratch(4*count.Capacity())
		r.Launch(gpu.Function{Source: source, Name: "decode"}, gpu.Threads(count.Capacity()),
			boxes, verdicts, r.In(0), r.In(0).Stride(0), r.In(1), r.In(2), count, norms, decoding, r.Fault(nil))
		listKept(r, true, boxes, verdicts, count)
		return nil
	}), nil
}

func listKept(r *gpu.Recorder, byScore bool, boxes, verdicts gpu.Pointer, count gpu.Extent) {
	r.Launch(gpu.Instance(source, "list_kept", byScore), gpu.Threads(warp*count.Capacity()), r.Out(0), r.Extent(r.Out(0), 0), boxes, verdicts, count)
}

// suppressing returns the kernel that keeps the boxes for which judge says so.
func suppressing(b *gpu.Build, judge func(r *gpu.Recorder, verdicts gpu.Pointer, count gpu.Extent)) (gpu.Kernel, error) {
	b.Padded()
	return gpu.KernelFunc(func(r *gpu.Recorder) error {
		count := r.Extent(r.In(0), 0)
		verdicts := r.Scratch(4 * count.Capacity())
		judge(r, verdicts, count)
		listKept(r, false, gpu.Address(r.In(0)), verdicts, count)
		return nil
	}), nil
}

// GPU implements [gpu.Operator].
func (n CircleNMS) GPU(b *gpu.Build) (gpu.Kernel, error) {
	return suppressing(b, func(r *gpu.Recorder, verdicts gpu.Pointer, count gpu.Extent) {
		r.Launch(gpu.Function{Source: source, Name: "judge_circles"}, gpu.Blocks(1, 1024), verdicts, r.In(0), count, n.Radius)
	})
}

// GPU implements [gpu.Operator].
func (n IoUNMS) GPU(b *gpu.Build) (gpu.Kernel, error) {
	groups := b.Upload(tensor.Vector(n.Groups...))
	return suppressing(b, func(r *gpu.Recorder, verdicts gpu.Pointer, count gpu.Extent) {
		r.Launch(gpu.Instance(source, "judge_overlaps"), gpu.Threads(warp*count.Capacity()), verdicts, r.In(0), count, n.Threshold, n.Reach, groups, len(n.Groups))
	})
}
