package optimize

import (
	"slices"

	"github.com/bevrt/bevrt/graph"
	"github.com/bevrt/bevrt/ops"
	"github.com/bevrt/bevrt/ops/std"
	"github.com/bevrt/bevrt/tensor"
)

// maxDims is the most elements that a tensor made of extents can have, as pads do.
const maxDims = 2 * tensor.MaxRank

// propagateDims follows symbolic extents through the arithmetic with which exporters
// compute shapes, so that the nodes that consume them keep their known extents. It
// sets the output's Dims, or returns its contents if they turn out to be constant.
func propagateDims(n *graph.Node) tensor.List {
	if len(n.Outputs) != 1 || n.Outputs[0] == nil || !n.Outputs[0].Static() {
		return nil
	}
	out := n.Outputs[0]
	size, _ := out.Shape.Size().Int()
	if size > maxDims || !tensor.Indices.Has(out.Type) && out.Type != tensor.Bool {
		return nil
	}
	dims := resultDims(n, size)
	if dims == nil {
		return nil
	}
	if !dims.Static() {
		if out.Type != tensor.Bool {
			out.Dims = dims
		}
		return nil
	}
	return tensor.List{tensor.Of(tensor.Cast[int64](dims.Ints(0)), out.Shape.Ints(0)...).To(out.Type)}
}

func resultDims(n *graph.Node, size int) graph.Shape {
	switch op := n.Op.(type) {
	case std.Shape:
		from, to := op.Range(n.Inputs[0].Rank())
		return slices.Clone(n.Inputs[0].Shape[from:to])
	case std.Cast:
		if op.To != tensor.Bool {
			return dimsOf(n.Inputs[0])
		}
	case std.Binary:
		return combineDims(op.Fn, dimsOf(n.Inputs[0]), dimsOf(n.Inputs[1]), size)
	case std.Concat:
		return moveDims(n, 0, len(n.Inputs))
	case std.Where:
		return moveDims(n, 1, len(n.Inputs))
	case std.Gather, ops.Viewer:
		return moveDims(n, 0, 1)
	}
	return nil
}

// dimsOf returns the contents of a small integer tensor, or nil.
func dimsOf(v *graph.Value) graph.Shape {
	if v.Const != nil && v.Const.Size() <= maxDims && tensor.Indices.Has(v.Type) {
		return graph.ShapeOf(tensor.Cast[int](tensor.Values[int64](v.Const))...)
	}
	return v.Dims
}

// moveDims serves an operator that only moves the elements of inputs first to last.
// It runs the operator on their positions in a table, to see where each one goes.
func moveDims(n *graph.Node, first, last int) graph.Shape {
	var table graph.Shape
	inputs := make(tensor.List, len(n.Inputs))
	for i, v := range n.Inputs {
		switch {
		case v == nil:
		case i >= first && i < last && dimsOf(v) != nil:
			var positions []int64
			for _, d := range dimsOf(v) {
				positions, table = append(positions, int64(len(table))), append(table, d)
			}
			inputs[i] = tensor.Of(positions, v.Shape.Ints(0)...)
		case v.Const != nil && (i < first || i >= last):
			inputs[i] = v.Const
		default:
			return nil
		}
	}
	moved, err := ops.Evaluate(n.Op.(ops.Op), 1, inputs...)
	if err != nil {
		return nil // the node will report it when it runs
	}
	var dims graph.Shape
	for _, position := range tensor.Data[int64](moved[0]) {
		dims = append(dims, table[position])
	}
	return dims
}

func combineDims(fn std.BinaryFn, a, b graph.Shape, size int) graph.Shape {
	if len(a) != size && len(a) != 1 || len(b) != size && len(b) != 1 || size == 0 {
		return nil
	}
	dims := make(graph.Shape, size)
	for i := range dims {
		switch x, y := a[i%len(a)], b[i%len(b)]; fn {
		case std.Add:
			dims[i] = x.Add(y)
		case std.Sub:
			dims[i] = x.Add(y.Mul(graph.Fixed(-1)))
		case std.Mul:
			dims[i] = x.Mul(y)
		case std.Div:
			dims[i] = x.Div(y)
		case std.Equal:
			dims[i] = equalDims(x, y)
		default:
			return nil
		}
		if factor, symbol := dims[i].Terms(); symbol != nil && factor < 0 {
			dims[i] = graph.Unknown // symbolic extents are never negative
		}
	}
	return dims
}

// equalDims settles the test for -1 that exporters put before every Expand.
func equalDims(x, y graph.Dim) graph.Dim {
	negative := func(d graph.Dim) bool { n, _ := d.Int(); return n < 0 }
	switch {
	case x == graph.Unknown || y == graph.Unknown:
		return graph.Unknown
	case x == y:
		return graph.Fixed(1)
	case x.Static() && y.Static() || negative(x) || negative(y):
		return graph.Fixed(0)
	}
	return graph.Unknown
}
