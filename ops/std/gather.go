package std

import (
	"slices"

	"github.com/bevrt/bevrt/graph"
	"github.com/bevrt/bevrt/ops"
	"github.com/bevrt/bevrt/tensor"
)

func gatherOps() []ops.Def {
	return []ops.Def{
		define("Gather", Gather{}),
		define("GatherElements", GatherElements{}).Since(11),
		define("GatherND", GatherND{}).Since(11),
	}
}

// Gather replaces one axis of input 0 by the slices that the indices in input 1 select.
type Gather struct {
	Axis int `attr:"axis"`
}

// Infer puts the shape of the indices in place of the axis.
func (g Gather) Infer(c *ops.Check) error {
	c.Arity(2, 2)
	x, indices := c.Input(0, tensor.Any, ""), c.Input(1, tensor.Indices, "")
	if axis := c.Axis(g.Axis, x.Rank()); c.Err() == nil {
		c.Output(0, x.Type, slices.Replace(c.CloneShape(x.Shape), axis, axis+1, indices.Shape...)...)
	}
	return c.Err()
}

// Reference copies the selected rows of each slab.
func (g Gather) Reference(c *ops.Call) error {
	x, rows := c.In(0), c.Ints(1)
	if err := Positions(rows, x.Shape(), Axis(g.Axis, x.Rank())); err != nil {
		return err
	}
	outer, extent, inner := around(x.Shape(), g.Axis)
	dst, src, size := c.Out(0).Bytes(), x.Bytes(), inner*x.Type().Size()
	for slab := range outer {
		TakeRows(dst[slab*len(rows)*size:], src[slab*extent*size:], rows, size)
	}
	return nil
}

// Expand makes a view of constant indices that rise in even steps. A gather from a
// constant or from a list of extents stays, since it folds.
func (g Gather) Expand(p ops.Patch) error {
	b, in, err := operands(p, 2, 2)
	if err != nil || in[0].Const != nil || in[0].Dims != nil || in[1].Rank() > 1 {
		return err
	}
	x := in[0]
	rows, ok := constantInts(in[1])
	if !ok || len(rows) == 0 || !x.Dim(g.Axis).Static() {
		return nil
	}
	axis := Axis(g.Axis, x.Rank())
	if err := Positions(rows, x.Shape.Ints(0), axis); err != nil {
		return nil //nolint:nilerr // the node may be in a branch that never runs
	}
	step := at(rows, 1, rows[0]+1) - rows[0]
	for i, row := range rows {
		if step <= 0 || row != rows[0]+i*step {
			return nil
		}
	}
	y := b.slice(x, axis, rows[0], rows[len(rows)-1]+1, step)
	if in[1].Rank() == 0 {
		y = b.Add(Squeeze{Axes: []int{axis}}, y)
	}
	return b.result(y)
}

// GatherElements reads, for each index in input 1, the element of input 0 at the
// same coordinates but for the one along Axis, which is the index.
type GatherElements struct {
	Axis int `attr:"axis"`
}

// Infer takes the shape of the indices.
func (g GatherElements) Infer(c *ops.Check) error {
	c.Arity(2, 2)
	x, indices := checkElementIndices(c, g.Axis)
	c.Output(0, x.Type, indices.Shape...)
	return c.Err()
}

func checkElementIndices(c *ops.Check, axis int) (x, indices *graph.Value) {
	x, indices = c.Input(0, tensor.Any, ""), c.Input(1, tensor.Indices, "")
	axis = c.Axis(axis, x.Rank())
	fits := indices.Rank() == x.Rank()
	for other, d := range indices.Shape {
		n, _ := d.Int()
		limit, static := x.Dim(other).Int()
		fits = fits && (other == axis || !static || n <= limit)
	}
	if !fits {
		_ = c.Failf("indices of shape %v do not fit in data of shape %v", indices.Shape, x.Shape)
	}
	return x, indices
}

// Reference copies the selected elements.
func (g GatherElements) Reference(c *ops.Call) error {
	positions, err := elementPositions(c, g.Axis)
	if err == nil {
		TakeRows(c.Out(0).Bytes(), c.In(0).Bytes(), positions, c.In(0).Type().Size())
	}
	return err
}

// GatherND reads the slices of input 0 whose leading coordinates, after BatchDims
// shared axes, lie along the last axis of input 1.
type GatherND struct {
	BatchDims int `attr:"batch_dims"`
}

// Infer joins the shape of the tuples to that of a slice.
func (g GatherND) Infer(c *ops.Check) error {
	c.Arity(2, 2)
	shape, ok := tupleShape(c, g.BatchDims)
	if !ok {
		return unknownExtents(c, c.In(0).Type, graph.Unknown)
	}
	c.Output(0, c.In(0).Type, shape...)
	return c.Err()
}

// tupleShape returns the shape of what the tuples in input 1 select, if their width is known.
func tupleShape(c *ops.Check, batchAxes int) (graph.Shape, bool) {
	x, indices := c.Input(0, tensor.Any, ""), c.Input(1, tensor.Indices, "[...,_]")
	width, ok := indices.Dim(-1).Int()
	if batchAxes < 0 || batchAxes >= indices.Rank() || batchAxes+width > x.Rank() {
		_ = c.Failf("indices of shape %v with %d batch axes do not suit data of shape %v", indices.Shape, batchAxes, x.Shape)
	}
	if !ok || c.Err() != nil {
		return nil, false
	}
	for axis := range batchAxes {
		c.Same(x.Dim(axis), indices.Dim(axis), "the batch extents of the data and the indices")
	}
	return append(c.CloneShape(indices.Shape[:indices.Rank()-1]), x.Shape[batchAxes+width:]...), true
}

// Reference copies the selected rows.
func (g GatherND) Reference(c *ops.Call) error {
	rows, length, err := TuplePositions(c, g.BatchDims)
	if err == nil {
		TakeRows(c.Out(0).Bytes(), c.In(0).Bytes(), rows, length*c.In(0).Type().Size())
	}
	return err
}
