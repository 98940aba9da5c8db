package std

import (
	"slices"

	"github.com/bevrt/bevrt/graph"
	"github.com/bevrt/bevrt/ops"
	"github.com/bevrt/bevrt/tensor"
)

func reshapeOps() []ops.Def {
	return []ops.Def{
		composite("Reshape", reshapeNode{}),
		define("Reshape", Reshape{}).Since(5),
		define("Flatten", Flatten{Axis: 1}),
		define("Squeeze", Squeeze{}),
		define("Unsqueeze", Unsqueeze{}),
		define("Shape", Shape{}),
		define("Size", Size{}),
	}
}

// Reshape gives input 0 the shape in input 1, where -1 stands for the rest and 0,
// unless AllowZero is set, for the input's own extent.
type Reshape struct {
	ops.Reshaping
	AllowZero bool `attr:"allowzero"`
}

// Infer works out the missing extent, symbolically where it can.
func (r Reshape) Infer(c *ops.Check) error {
	c.Arity(2, 2)
	x := c.Input(0, tensor.Any, "")
	c.Input(1, tensor.Indices, "[_]")
	asked, ok := c.Dims(1)
	if !ok {
		return unknownExtents(c, x.Type, graph.Unknown)
	}
	shape, open := c.CloneShape(asked), -1
	for axis, d := range asked {
		switch n, _ := d.Int(); {
		case d.Is(0) && !r.AllowZero && axis < x.Rank():
			shape[axis] = x.Dim(axis)
		case n == -1 && open < 0:
			open = axis
		case n < 0 || d.Is(0) && !r.AllowZero && !x.Shape.Size().Is(0):
			return c.Failf("cannot reshape %v to %v", x.Shape, asked)
		}
	}
	if open < 0 {
		open = slices.Index(shape, graph.Unknown)
	}
	if open >= 0 {
		shape[open] = graph.Fixed(1)
		shape[open] = quotient(c, x.Shape, shape)
	}
	if x.Static() && asked.Static() && x.Shape.Size() != shape.Size() {
		return c.Failf("cannot reshape %v to %v", x.Shape, asked)
	}
	c.Output(0, x.Type, shape...)
	return c.Err()
}

// Expand makes a computed shape constant if it has one symbolic extent, which -1 can stand for.
// That drops the nodes that compute it, and keeps a count of 0 from meaning "the input's extent".
func (Reshape) Expand(p ops.Patch) error {
	n := p.Node()
	x, out := n.Inputs[0], n.Outputs[0]
	if n.Inputs[1].Const != nil || out == nil || !out.Ranked || out.Static() || out.Shape.Size() == graph.Unknown ||
		out.Shape.Size() != x.Shape.Size() || out.Shape.Size().Is(0) {
		return nil
	}
	p.Replace(p.Add(Reshape{}, x, p.Const(tensor.Vector(tensor.Cast[int64](out.Shape.Ints(-1))...))))
	return nil
}

// quotient divides the sizes of two shapes. Extents that both have cancel first,
// which copes with several symbols and with an empty batch.
func quotient(c *ops.Check, dividend, divisor graph.Shape) graph.Dim {
	rest, product := c.CloneShape(dividend), graph.Fixed(1)
	for _, d := range divisor {
		if i := slices.Index(rest, d); i >= 0 && d != graph.Unknown {
			rest[i] = graph.Fixed(1)
		} else {
			product = product.Mul(d)
		}
	}
	return rest.Size().Div(product)
}

type reshapeNode struct {
	Shape []int `attr:"shape,required"`
}

func (r reshapeNode) Expand(p ops.Patch) error {
	b, in, err := operands(p, 1, 1)
	if err != nil {
		return err
	}
	return b.result(b.reshape(in[0], r.Shape...))
}

// Flatten makes a matrix whose rows are the axes before Axis.
type Flatten struct {
	ops.Reshaping
	Axis int `attr:"axis"`
}

// Infer multiplies the extents on each side of the axis.
func (f Flatten) Infer(c *ops.Check) error {
	c.Arity(1, 1)
	x, axis := c.Input(0, tensor.Any, ""), f.Axis
	if axis != x.Rank() {
		axis = c.Axis(axis, x.Rank())
	}
	c.Output(0, x.Type, x.Shape[:axis].Size(), x.Shape[axis:].Size())
	return c.Err()
}

// Squeeze drops axes of extent 1: those in Axes or input 1, or else all.
type Squeeze struct {
	ops.Reshaping
	Axes []int `attr:"axes"`
}

// Infer drops the axes.
func (s Squeeze) Infer(c *ops.Check) error {
	c.Arity(1, 2)
	x := c.Input(0, tensor.Any, "")
	axes, ok := listed(c, s.Axes, 1)
	if !ok {
		rank := c.In(1).Shape.Size().Map(func(n int) int { return x.Rank() - n })
		c.Require(!rank.Is(0) || mayEqual(x.Shape.Size(), graph.Fixed(1)), "it drops every axis, but not all have extent 1")
		return unknownExtents(c, x.Type, rank)
	}
	if len(axes) == 0 && !x.Static() {
		return unknownExtents(c, x.Type, graph.Unknown)
	}
	dropped := checkAxes(c, axes, x.Rank())
	for axis, d := range x.Shape {
		if len(axes) == 0 && d.Is(1) {
			dropped |= 1 << axis
		} else if dropped.Has(axis) && d.Static() && !d.Is(1) {
			return c.Failf("axis %d of %v has extent %v, want 1", axis, x.Shape, d)
		}
	}
	c.Output(0, x.Type, reducedShape(c, x.Shape, dropped, false)...)
	return c.Err()
}

// Unsqueeze inserts axes of extent 1, at the output's places in Axes or input 1.
type Unsqueeze struct {
	ops.Reshaping
	Axes []int `attr:"axes"`
}

// Infer inserts the axes.
func (u Unsqueeze) Infer(c *ops.Check) error {
	c.Arity(1, 2)
	x := c.Input(0, tensor.Any, "")
	c.Require(u.Axes != nil || c.Has(1), "it has no axes")
	axes, ok := listed(c, u.Axes, 1)
	if !ok {
		return unknownExtents(c, x.Type, c.In(1).Shape.Size().Add(graph.Fixed(x.Rank())))
	}
	rank := x.Rank() + len(axes)
	if rank > tensor.MaxRank {
		return unknownExtents(c, x.Type, graph.Fixed(rank))
	}
	added := checkAxes(c, axes, rank)
	shape := c.CloneShape(x.Shape)
	for axis := range rank {
		if added.Has(axis) && c.Err() == nil {
			shape = slices.Insert(shape, axis, graph.Fixed(1))
		}
	}
	c.Output(0, x.Type, shape...)
	return c.Err()
}

// Shape lists its input's extents, from Start up to End.
type Shape struct {
	Start int  `attr:"start"`
	End   *int `attr:"end"`
}

// KeepsHalves spares a conversion of elements that are never read.
func (Shape) KeepsHalves() {}

// Range returns the axes [first, end) that are listed for an input of the given rank.
func (s Shape) Range(rank int) (first, end int) {
	first, end = min(max(Axis(s.Start, rank), 0), rank), rank
	if s.End != nil {
		end = min(max(Axis(*s.End, rank), first), rank)
	}
	return first, end
}

// Infer counts the axes.
func (s Shape) Infer(c *ops.Check) error {
	c.Arity(1, 1)
	first, end := s.Range(c.In(0).Rank())
	c.Output(0, tensor.Int64, graph.Fixed(end-first))
	return c.Err()
}

// Reference copies the extents.
func (s Shape) Reference(c *ops.Call) error {
	first, end := s.Range(c.In(0).Rank())
	copy(ops.Output[int64](c, 0), tensor.Cast[int64](c.In(0).Shape()[first:end]))
	return nil
}

// Expand makes a constant of extents that are known.
func (s Shape) Expand(p ops.Patch) error {
	b, in, err := operands(p, 1, 1)
	if err != nil || !in[0].Ranked {
		return err
	}
	if first, end := s.Range(in[0].Rank()); in[0].Shape[first:end].Static() {
		return b.result(b.ints(in[0].Shape[first:end].Ints(0)...))
	}
	return nil
}

// Size counts its input's elements.
type Size struct{}

// KeepsHalves spares a conversion of elements that are never read.
func (Size) KeepsHalves() {}

// Infer declares a scalar.
func (Size) Infer(c *ops.Check) error {
	c.Arity(1, 1)
	c.Output(0, tensor.Int64)
	return c.Err()
}

// Reference writes the count.
func (Size) Reference(c *ops.Call) error {
	ops.Output[int64](c, 0)[0] = int64(c.In(0).Size())
	return nil
}

// Expand makes a constant of a count that is known.
func (Size) Expand(p ops.Patch) error {
	b, in, err := operands(p, 1, 1)
	if err != nil || !in[0].Static() {
		return err
	}
	return b.result(b.Const(tensor.Scalar(int64(in[0].Shape.Ints(0).Size()))))
}
