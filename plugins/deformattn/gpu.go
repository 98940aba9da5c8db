package deformattn

import (
	_ "embed"

	"github.com/bevrt/bevrt/accel/gpu"
	"github.com/bevrt/bevrt/plugins/bilinear"
	"github.com/bevrt/bevrt/tensor"
)

//go:embed attention.cu
var source string

// Positions implements [gpu.Positional].
func (Attention) Positions() []int { return []int{Anchors, Offsets, Shares} }

// attending is the kernel's Attending.
type attending struct {
	batch, queries, heads, anchorPairs           int32
	value, anchors, offsets, logits, shares, out [3]int32
}

func stepsOf(t *tensor.Tensor) (steps [3]int32) {
	for axis := 0; t != nil && axis < min(t.Rank(), len(steps)); axis++ {
		steps[axis] = int32(t.Stride(axis))
	}
	return steps
}

// GPU implements [gpu.Operator].
func (a Attention) GPU(b *gpu.Build) (gpu.Kernel, error) {
	b.Follow(b.Out(0), b.In(Value), b.In(Logits))
	a.acceptViews(b.Build)
	b.In(Shapes).OnHost, b.In(Starts).OnHost = true, a.Absolute
	return gpu.KernelFunc(a.record), nil
}

func (a Attention) record(r *gpu.Recorder) error {
	levels, err := a.levels(r.Call)
	if err != nil {
		return err
	}
	var table []int32
	for _, l := range levels {
		table = append(table, int32(l.height), int32(l.width), int32(l.start))
	}
	value, offsets, logits, out := r.In(Value), r.In(Offsets), r.In(Logits), r.Out(0)
	s := attending{
		batch: int32(value.Dim(0)), queries: int32(out.Dim(1)), heads: int32(out.Dim(2)), anchorPairs: 1,
		value: stepsOf(value), offsets: stepsOf(offsets), logits: stepsOf(logits), shares: stepsOf(r.In(Shares)), out: stepsOf(out),
	}
	var anchors *tensor.Tensor
	if !a.Absolute {
		anchors = r.In(Anchors)
		s.anchors, s.anchorPairs = stepsOf(anchors), int32(anchors.Dim(3)/2)
		s.anchors[2] = int32(anchors.Stride(3))
	}
	points, width, run := logits.Dim(3)/len(levels), gpu.Width(-1, value, out), 4
	if points%run != 0 || min(gpu.Width(-1, offsets), gpu.Width(-1, logits)) < run {
		run = 1
	}
	r.Launch(gpu.Instance(bilinear.Source+source, "deformable_attention", value, logits, out, out.Dim(3), width, len(levels), points, run, a.Normalized, !a.Absolute),
		gpu.Blocks(gpu.Ceil(out.Size()/width, 128), 128), out, value, r.Table(tensor.Cast[byte](table)), anchors, offsets, logits, r.In(Shares), s)
	return nil
}
