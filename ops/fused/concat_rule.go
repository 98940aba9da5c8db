package fused

import (
	"slices"

	"github.com/bevrt/bevrt/graph"
	"github.com/bevrt/bevrt/ops"
	"github.com/bevrt/bevrt/ops/std"
	"github.com/bevrt/bevrt/tensor"
)

// rejoinParts turns a Concat of neighbouring parts of one value into a slice of it, which is a view.
func rejoinParts(p ops.Patch) error {
	n := p.Node()
	concat, ok := n.Op.(std.Concat)
	if !ok {
		return nil
	}
	whole, first, ok := viewed(n.Inputs[0])
	if !ok || whole.Rank() != first.Rank() {
		return nil
	}
	all, axis := tensor.RowMajor(whole.Shape.Ints(0)...), std.Axis(concat.Axis, whole.Rank())
	start := first.Offset() / all.Strides()[axis]
	end := start
	for _, part := range n.Inputs {
		of, window, ok := viewed(part)
		if !ok || of != whole || window != all.Slice(axis, end, window.Shape()[axis], 1) {
			return nil
		}
		end += window.Shape()[axis]
	}
	if end <= all.Shape()[axis] {
		p.Replace(p.Add(std.Slice{}, whole, integers(p, start), integers(p, end), integers(p, axis)))
	}
	return nil
}

// viewed returns the value of which v is a static view, and v's window if that is row-major.
func viewed(v *graph.Value) (of *graph.Value, window tensor.Window, ok bool) {
	op, n, ok := ops.Producer[ops.Viewer](v)
	if !ok || !n.Inputs[0].Static() || v.Shape.Size().Is(0) {
		return nil, window, false
	}
	windows, ok := ops.Views(op, n, tensor.RowMajor(n.Inputs[0].Shape.Ints(0)...))
	if !ok {
		return nil, window, false
	}
	return n.Inputs[0], windows[slices.Index(n.Outputs, v)], true
}

func integers(p ops.Patch, values ...int) *graph.Value {
	return p.Const(tensor.Vector(tensor.Cast[int64](values)...))
}
