package optimize

import (
	"slices"

	"github.com/bevrt/bevrt/graph"
	"github.com/bevrt/bevrt/ops"
	"github.com/bevrt/bevrt/ops/std"
	"github.com/bevrt/bevrt/tensor"
)

// lowerScatter undoes the export of a slice assignment, "x[a:b, c:d] = y". When constant
// indices fill a box, the result is y with slices of x around it, and no index is read.
func lowerScatter(p ops.Patch) error {
	n := p.Node()
	op, ok := n.Op.(std.ScatterND)
	if _, joins := op.Reduction.Fn(); !ok || joins || n.Inputs[1].Const == nil || !n.Inputs[0].Static() || !n.Inputs[2].Static() {
		return nil
	}
	data, shape := n.Inputs[0], n.Inputs[0].Shape.Ints(0)
	corner, box, ok := filledBox(n.Inputs[1].Const, shape)
	if !ok {
		return nil
	}
	ints := func(values ...int) *graph.Value { return p.Const(tensor.Vector(tensor.Cast[int64](values)...)) }
	slice := func(x *graph.Value, axis, from, to int) *graph.Value {
		return p.Add(std.Slice{}, x, ints(from), ints(to), ints(axis))
	}
	var assign func(x *graph.Value, axis int) *graph.Value
	assign = func(x *graph.Value, axis int) *graph.Value {
		if axis == len(box) {
			return p.Add(std.Reshape{}, n.Inputs[2], ints(slices.Concat(box, shape[axis:])...))
		}
		if box[axis] == shape[axis] {
			return assign(x, axis+1)
		}
		from, to := corner[axis], corner[axis]+box[axis]
		inner := assign(slice(x, axis, from, to), axis+1)
		return p.Add(std.Concat{Axis: axis}, slice(x, axis, 0, from), inner, slice(x, axis, to, shape[axis]))
	}
	p.Replace(assign(data, 0))
	return nil
}

// filledBox reports whether the rows of indices list, in row-major order, every
// position of a box that lies inside shape.
func filledBox(indices *tensor.Tensor, shape tensor.Shape) (corner []int, box tensor.Shape, ok bool) {
	if indices.Size() == 0 || indices.Size() > indices.Window().Span() || shape.Size() == 0 {
		return nil, nil, false
	}
	rows, depth := tensor.Cast[int](tensor.Values[int64](indices)), indices.Dim(-1)
	corner, box = rows[:depth], make(tensor.Shape, depth)
	for axis, last := range rows[len(rows)-depth:] {
		if corner[axis] < 0 || last < corner[axis] || last >= shape[axis] {
			return nil, nil, false
		}
		box[axis] = last - corner[axis] + 1
	}
	index := make([]int, depth)
	for row := range slices.Chunk(rows, depth) {
		for axis, i := range index {
			if row[axis] != corner[axis]+i {
				return nil, nil, false
			}
		}
		box.Next(index)
	}
	return corner, box, box.Size()*depth == len(rows)
}
