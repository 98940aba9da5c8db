package std

import (
	"math/bits"
	"slices"

	"github.com/bevrt/bevrt/graph"
	"github.com/bevrt/bevrt/ops"
	"github.com/bevrt/bevrt/tensor"
)

// AxisSet is a set of axes, none negative.
type AxisSet uint32

// Has reports whether the axis is in the set.
func (s AxisSet) Has(axis int) bool { return s>>axis&1 != 0 }

// Len counts the axes.
func (s AxisSet) Len() int { return bits.OnesCount32(uint32(s)) }

func axisSet(axes []int, rank int) (set AxisSet) {
	for _, axis := range axes {
		set |= 1 << Axis(axis, rank)
	}
	return set
}

// checkAxes requires distinct axes within a rank.
func checkAxes(c *ops.Check, axes []int, rank int) (set AxisSet) {
	for _, axis := range axes {
		if axis = c.Axis(axis, rank); set.Has(axis) {
			_ = c.Failf("axis %d is listed twice", axis)
		}
		set |= 1 << axis
	}
	return set
}

// listed returns a list that older opsets give as an attribute and newer ones as input i.
// It returns false if the contents are not known yet.
func listed(c *ops.Check, attribute []int, i int) ([]int, bool) {
	if !c.Has(i) {
		return attribute, true
	}
	c.Require(attribute == nil, "the same list is given as an attribute and as an input")
	if c.Input(i, tensor.Integers, "").Shape.Size().Is(0) {
		return nil, true
	}
	return c.Ints(i)
}

// typed returns input i, which must have the type of another value.
func typed(c *ops.Check, i int, like *graph.Value, pattern string) *graph.Value {
	return c.Input(i, like.Type, pattern)
}

// shaped requires input i, if present, to be of input 0's type and of the wanted shape.
func shaped(c *ops.Check, i int, what string, want graph.Shape) {
	if !c.Has(i) {
		return
	}
	v := typed(c, i, c.In(0), "")
	if !slices.EqualFunc(v.Shape, want, mayEqual) {
		_ = c.Failf("the %s have shape %s, want %s", what, v.Shape.String(), want.String())
	}
}

func mayEqual(a, b graph.Dim) bool { return a == b || !a.Static() || !b.Static() }

// single requires input i, if present, to hold one element.
func single(c *ops.Check, i int, types tensor.TypeSet) {
	if !c.Has(i) {
		return
	}
	if v := c.Input(i, types, ""); v.Static() && !v.Shape.Size().Is(1) {
		_ = c.Failf("input %d is %v, want one element", i, v.Shape)
	}
}

// broadcastsTo requires input i, if present, to be of x's type and to broadcast to its shape.
func broadcastsTo(c *ops.Check, i int, x *graph.Value) {
	if !c.Has(i) {
		return
	}
	v := typed(c, i, x, "")
	fits := v.Rank() <= x.Rank()
	for back := 1; back <= v.Rank(); back++ {
		d, e := v.Dim(-back), x.Dim(-back)
		fits = fits && (d.Is(1) || mayEqual(d, e))
	}
	if !fits {
		_ = c.Failf("input %d is %v, which does not broadcast to %v", i, v.Shape, x.Shape)
	}
}

// unknownExtents declares output 0 with a rank and nothing more, or without even that.
func unknownExtents(c *ops.Check, typ tensor.Type, rank graph.Dim) error {
	switch n, ok := rank.Int(); {
	case !ok:
		c.Unranked(0, typ)
	case n < 0 || n > tensor.MaxRank:
		return c.Failf("the output would have rank %d, want 0 to %d", n, tensor.MaxRank)
	default:
		c.Output(0, typ, c.NewShape(n)...)
	}
	return c.Err()
}
