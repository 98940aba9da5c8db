package std

import (
	"errors"
	"slices"

	"github.com/bevrt/bevrt/graph"
	"github.com/bevrt/bevrt/ops"
	"github.com/bevrt/bevrt/tensor"
)

func joinOps() []ops.Def {
	return []ops.Def{
		define("Concat", Concat{Axis: 1}),
		define("Tile", Tile{}).Since(6),
		composite("Identity", identity{}),
		composite("Dropout", dropout{}).Ignoring("ratio", "seed", "is_test"),
	}
}

// Concat joins its inputs along an axis.
type Concat struct {
	Axis int `attr:"axis"`
}

// Infer adds up the extents along the axis; the others must agree.
func (op Concat) Infer(c *ops.Check) error {
	lead := 0
	for lead < c.NumInputs()-1 && emptyVector(c.In(lead)) {
		lead++
	}
	first := c.Input(lead, tensor.Any, "")
	axis, shape := c.Axis(op.Axis, first.Rank()), c.CloneShape(first.Shape)
	for i := lead + 1; i < c.NumInputs() && c.Err() == nil; i++ {
		x := typed(c, i, first, "")
		if emptyVector(x) {
			continue
		}
		if x.Rank() != first.Rank() {
			return c.Failf("input %d is %v, want rank %d like input %d", i, x.Shape, first.Rank(), lead)
		}
		for other, d := range x.Shape {
			if other == axis {
				shape[axis] = shape[axis].Add(d)
			} else {
				shape[other] = c.Same(shape[other], d, "the inputs' extents off the joined axis")
			}
		}
	}
	c.Output(0, first.Type, shape...)
	return c.Err()
}

// Reference copies each input into its part of the output.
func (op Concat) Reference(c *ops.Call) error {
	out := c.Out(0)
	axis, start := Axis(op.Axis, out.Rank()), 0
	for _, x := range c.Inputs() {
		if x.Size() > 0 {
			part := view(out, out.Window().Slice(axis, start, x.Dim(axis), 1))
			tensor.Copy(&part, x)
			start += x.Dim(axis)
		}
	}
	return nil
}

// emptyVector reports the one tensor that PyTorch lets join others of any rank.
func emptyVector(v *graph.Value) bool { return v.Rank() == 1 && v.Dim(0).Is(0) }

// Expand drops inputs that add nothing, and then the node if one input is left.
func (op Concat) Expand(p ops.Patch) error {
	in := p.Node().Inputs
	kept := slices.DeleteFunc(slices.Clone(in), func(v *graph.Value) bool { return v.Dim(op.Axis).Is(0) || emptyVector(v) })
	switch {
	case len(kept) == 1:
		return builder{p}.result(kept[0])
	case len(kept) > 1 && len(kept) < len(in):
		return become(p, op, kept...)
	}
	return nil
}

// Tile repeats each axis of input 0 as often as input 1 says.
type Tile struct{}

// Infer multiplies the extents.
func (Tile) Infer(c *ops.Check) error {
	c.Arity(2, 2)
	x := c.Input(0, tensor.Any, "")
	c.Same(c.Input(1, tensor.Indices, "[_]").Dim(0), graph.Fixed(x.Rank()), "the number of repeats and the rank")
	shape, ok := c.Dims(1)
	if !ok {
		return unknownExtents(c, x.Type, graph.Fixed(x.Rank()))
	}
	for axis, repeats := range shape {
		shape[axis] = x.Dim(axis).Mul(repeats)
	}
	c.Output(0, x.Type, shape...)
	return c.Err()
}

// Reference copies the input into a corner of the output, then doubles that along each axis.
func (Tile) Reference(c *ops.Call) error {
	out := c.Out(0)
	if out.Size() == 0 {
		return nil
	}
	done := view(out, tensor.Strided(c.In(0).Shape(), out.Window().Strides(), out.Window().Offset()))
	tensor.Copy(&done, c.In(0))
	for axis := out.Rank() - 1; axis >= 0; axis-- {
		for w := done.Window(); done.Dim(axis) < out.Dim(axis); {
			have := done.Dim(axis)
			more := min(have, out.Dim(axis)-have)
			to, from := view(out, w.Slice(axis, have, more, 1)), view(out, w.Slice(axis, 0, more, 1))
			tensor.Copy(&to, &from)
			*w = w.Slice(axis, 0, have+more, 1)
		}
	}
	return nil
}

// Expand makes a view if only axes of extent 1 are repeated.
func (Tile) Expand(p ops.Patch) error {
	in := p.Node().Inputs
	repeats := graph.Shape(in[1].Dims)
	if ints, ok := constantInts(in[1]); ok {
		repeats = graph.ShapeOf(ints...)
	}
	for axis, d := range in[0].Shape {
		if !d.Is(1) && (axis >= len(repeats) || !repeats[axis].Is(1)) {
			return nil
		}
	}
	return become(p, Expand{}, in...)
}

type identity struct{}

func (identity) Expand(p ops.Patch) error {
	b, in, err := operands(p, 1, 1)
	if err != nil {
		return err
	}
	return b.result(in[0])
}

// dropout drops nothing outside training.
type dropout struct {
	Opset int `attr:",opset"`
}

func (d dropout) Expand(p ops.Patch) error {
	b, in, err := operands(p, 1, 3)
	if err != nil {
		return err
	}
	if in[2] != nil && !isZero(in[2]) && !isZero(in[1]) {
		return errors.New("training is not supported: training_mode must be a constant false")
	}
	if !b.wants(1) {
		return b.result(in[0])
	}
	kept := b.Const(tensor.Scalar(true))
	if d.Opset < 10 {
		kept = b.Add(castLike{}, kept, in[0])
	}
	return b.result(in[0], b.Add(Expand{}, kept, b.Add(Shape{}, in[0])))
}
