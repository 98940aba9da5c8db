package std

import (
	"slices"

	"github.com/bevrt/bevrt/graph"
	"github.com/bevrt/bevrt/ops"
	"github.com/bevrt/bevrt/tensor"
)

func padOps() []ops.Def {
	return []ops.Def{
		composite("Pad", padNode{}).Since(2),
		define("Pad", Pad{}).Since(11),
	}
}

// Pad widens input 0. Its other inputs are the pads (all beginnings, then all ends),
// an optional constant and optional axes. A negative pad cuts, before any other is added.
type Pad struct {
	Mode string `attr:"mode,oneof=constant|reflect|edge|wrap"`
}

// Constant reports whether the padding is one value, and not taken from the input.
func (op Pad) Constant() bool { return op.Mode == "" || op.Mode == "constant" }

// Margins returns the pads before and after every axis, given the contents of inputs 1 and 3.
func (Pad) Margins(rank int, pads, axes []int) (begin, end [tensor.MaxRank]int) {
	for i := range len(pads) / 2 {
		axis := Axis(at(axes, i, i), rank)
		begin[axis], end[axis] = pads[i], pads[len(pads)/2+i]
	}
	return begin, end
}

// Infer adds the pads to the extents.
func (op Pad) Infer(c *ops.Check) error {
	c.Arity(2, 4)
	x, padded := c.Input(0, tensor.Any, ""), graph.Fixed(c.In(0).Rank())
	if c.Has(2) && !c.In(2).Shape.Size().Is(0) {
		single(c, 2, x.Type)
	}
	if c.Has(3) {
		padded = c.Input(3, tensor.Indices, "[_]").Dim(0)
	}
	c.Require(x.Rank() > 0 || padded.Is(0), "a scalar has no axis to pad")
	c.Same(c.Input(1, tensor.Indices, "[_]").Dim(0), padded.Mul(graph.Fixed(2)), "the number of pads and twice that of the axes")
	pads, hasPads := listed(c, nil, 1)
	axes, hasAxes := listed(c, nil, 3)
	checkAxes(c, axes, x.Rank())
	if !hasPads || !hasAxes || c.Err() != nil {
		return unknownExtents(c, x.Type, graph.Fixed(x.Rank()))
	}
	begin, end := op.Margins(x.Rank(), pads, axes)
	shape := c.CloneShape(x.Shape)
	for axis, d := range x.Shape {
		before, after := begin[axis], end[axis]
		c.Require(min(before, after) >= -tensor.MaxElements && max(before, after) <= tensor.MaxElements, "a pad is above the limit on elements")
		if n, ok := d.Int(); ok && !op.Constant() && n+min(before, 0)+min(after, 0) <= 0 && n+before+after > 0 {
			return c.Failf("axis %d has no elements to pad with in mode %q", axis, op.Mode)
		}
		shape[axis] = d.Add(graph.Fixed(before + after))
	}
	c.Output(0, x.Type, shape...)
	return c.Err()
}

// Expand drops a node that pads nothing.
func (Pad) Expand(p ops.Patch) error {
	in := p.Node().Inputs
	if pads, ok := constantInts(in[1]); ok && !slices.ContainsFunc(pads, func(pad int) bool { return pad != 0 }) {
		return builder{p}.result(in[0])
	}
	return nil
}

// absorbPad returns the window that reads past a Pad of zeros around the spatial axes of x,
// and that Pad's input. It returns nil if there is none.
func (w Window) absorbPad(x *graph.Value) (Window, *graph.Value) {
	pad, n, ok := ops.Producer[Pad](x)
	if !ok || !pad.Constant() || w.same() || n.Input(2) != nil && !isZero(n.Input(2)) {
		return w, nil
	}
	pads, hasPads := constantInts(n.Input(1))
	axes, hasAxes := constantInts(n.Input(3))
	if !hasPads || !hasAxes && n.Input(3) != nil {
		return w, nil
	}
	begin, end := pad.Margins(x.Rank(), pads, axes)
	if begin[0]|begin[1]|end[0]|end[1] != 0 || slices.Min(pads) < 0 {
		return w, nil
	}
	spatial, sums := x.Rank()-2, slices.Concat(begin[2:x.Rank()], end[2:x.Rank()])
	for axis := range spatial {
		own := w.stated(axis, 0, 0)
		sums[axis], sums[spatial+axis] = sums[axis]+own.PadBegin, sums[spatial+axis]+own.PadEnd
	}
	w.AutoPad, w.Pads = "", sums
	return w, n.Input(0)
}

// Source returns the input position that an output shows, or -1 for the constant.
func (op Pad) Source(output, extent, begin, end int) int {
	first := max(-begin, 0)
	i, kept := output-begin-first, extent-first+min(end, 0)
	switch {
	case i >= 0 && i < kept:
	case op.Constant():
		return -1
	case op.Mode == "edge" || kept == 1:
		i = min(max(i, 0), kept-1)
	case op.Mode == "wrap":
		i = (i%kept + kept) % kept
	default:
		i = max(i, -i) % (2*kept - 2)
		i = min(i, 2*kept-2-i)
	}
	return first + i
}

// Reference builds the output line by line along the last padded axis.
func (op Pad) Reference(c *ops.Call) error {
	x, out := c.In(0), c.Out(0)
	begin, end := op.Margins(x.Rank(), c.Ints(1), c.Ints(3))
	last := x.Rank() - 1
	for last >= 0 && begin[last] == 0 && end[last] == 0 {
		last--
	}
	dst, src := out.Bytes(), x.Bytes()
	if last < 0 || len(dst) == 0 {
		copy(dst, src)
		return nil
	}
	if value := c.In(2); value != nil && value.Size() > 0 {
		repeat(dst, value.Bytes())
	} else {
		clear(dst)
	}
	var buffer [tensor.MaxRank]int
	index, cell, extent := buffer[:last], x.Shape()[last+1:].Size()*x.Type().Size(), x.Dim(last)
	for more := true; more; more, dst = out.Shape()[:last].Next(index), dst[out.Dim(last)*cell:] {
		line := 0
		for axis := 0; axis < last && line >= 0; axis++ {
			if i := op.Source(index[axis], x.Dim(axis), begin[axis], end[axis]); i >= 0 {
				line = line*x.Dim(axis) + i
			} else {
				line = -1
			}
		}
		for o, cells := 0, 1; o < out.Dim(last) && line >= 0; o, cells = o+cells, 1 {
			i := op.Source(o, extent, begin[last], end[last])
			if i < 0 {
				continue
			}
			if i == o-begin[last] { // the input itself, in one piece
				cells = min(extent+min(end[last], 0)-i, out.Dim(last)-o)
			}
			copy(dst[o*cell:], src[(line*extent+i)*cell:][:cells*cell])
		}
	}
	return nil
}

type padNode struct {
	Mode  string  `attr:"mode,oneof=constant|reflect|edge"`
	Pads  []int   `attr:"pads,required"`
	Value float32 `attr:"value"`
}

func (n padNode) Expand(p ops.Patch) error {
	b, in, err := operands(p, 1, 1)
	if err != nil {
		return err
	}
	return become(p, Pad{n.Mode}, in[0], b.ints(n.Pads...), b.number(float64(n.Value), in[0]))
}
