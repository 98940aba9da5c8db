package std

import (
	"math"

	"github.com/bevrt/bevrt/graph"
	"github.com/bevrt/bevrt/ops"
	"github.com/bevrt/bevrt/tensor"
)

func viewOps() []ops.Def {
	return []ops.Def{
		define("Transpose", Transpose{}),
		composite("Slice", sliceNode{}),
		define("Slice", Slice{}).Since(10),
		define("Expand", Expand{}).Since(8),
		define("Split", Split{}),
	}
}

// Transpose makes axis i of the output from axis Perm[i]. Without Perm it reverses the axes.
type Transpose struct {
	Perm []int `attr:"perm"`
}

// Source returns the input axis from which an output axis is made.
func (t Transpose) Source(axis, rank int) int { return Axis(at(t.Perm, axis, rank-1-axis), rank) }

// Infer permutes the extents.
func (t Transpose) Infer(c *ops.Check) error {
	c.Arity(1, 1)
	x := c.Input(0, tensor.Any, "")
	if len(t.Perm) != 0 && len(t.Perm) != x.Rank() {
		return c.Failf("perm %v does not suit an input of rank %d", t.Perm, x.Rank())
	}
	checkAxes(c, t.Perm, x.Rank())
	shape := c.NewShape(x.Rank())
	for axis := range shape {
		shape[axis] = x.Dim(t.Source(axis, x.Rank()))
	}
	c.Output(0, x.Type, shape...)
	return c.Err()
}

// View permutes the strides.
func (t Transpose) View(_ *ops.Call, _ int, of *tensor.Window) (tensor.Window, bool) {
	var perm [tensor.MaxRank]int
	for axis := range of.Rank() {
		perm[axis] = t.Source(axis, of.Rank())
	}
	return of.Transpose(perm[:of.Rank()]), true
}

// Reference copies the view.
func (t Transpose) Reference(c *ops.Call) error { return ops.CopyViews(t, c) }

// Slice cuts input 0 as NumPy does. Its other inputs are starts, ends, and optional axes and steps.
type Slice struct{}

// SliceRange returns the first position and the number of elements that a slice takes
// from an axis. The step is not 0.
func SliceRange(extent, start, end, step int) (first, count int) {
	start, end = Axis(start, extent), Axis(end, extent)
	if step > 0 {
		start, end = min(max(start, 0), extent), min(max(end, 0), extent)
		return start, max(ceilDiv(end-start, step), 0)
	}
	start, end = min(max(start, 0), extent-1), min(max(end, -1), extent-1)
	return start, max(ceilDiv(start-end, -max(step, -math.MaxInt)), 0)
}

// Infer counts what is left of each sliced axis.
func (Slice) Infer(c *ops.Check) error {
	c.Arity(3, 5)
	x := c.Input(0, tensor.Any, "")
	for i := 1; i < c.NumInputs(); i++ {
		if c.Has(i) {
			c.Input(i, tensor.Indices, "[axes]")
		}
	}
	c.Require(x.Rank() > 0, "a scalar has no axis to slice")
	starts, hasStarts := c.Dims(1)
	ends, hasEnds := c.Dims(2)
	axes, hasAxes := listed(c, nil, 3)
	steps, hasSteps := listed(c, nil, 4)
	checkAxes(c, axes, x.Rank())
	if !hasStarts || !hasEnds || !hasAxes || c.Err() != nil {
		return unknownExtents(c, x.Type, graph.Fixed(x.Rank()))
	}
	shape := c.CloneShape(x.Shape)
	for i := range starts {
		axis, step := c.Axis(at(axes, i, i), x.Rank()), at(steps, i, 1)
		if !c.Require(step != 0, "a step is 0") {
			break
		}
		if shape[axis] = graph.Unknown; hasSteps {
			shape[axis] = slicedExtent(x.Dim(axis), starts[i], ends[i], step)
		}
	}
	c.Output(0, x.Type, shape...)
	return c.Err()
}

func slicedExtent(extent, start, end graph.Dim, step int) graph.Dim {
	from, _ := start.Int()
	to, _ := end.Int()
	if n, ok := extent.Int(); ok && start.Static() && end.Static() {
		_, count := SliceRange(n, from, to, step)
		return graph.Fixed(count)
	}
	if start.Is(0) && step == 1 && (end == extent || to >= tensor.MaxElements) {
		return extent
	}
	return graph.Unknown
}

// View moves the offset and multiplies the strides.
func (Slice) View(c *ops.Call, _ int, of *tensor.Window) (tensor.Window, bool) {
	starts, ends, axes, steps := c.Ints(1), c.Ints(2), c.Ints(3), c.Ints(4)
	w := *of
	for i := range starts {
		axis, step := Axis(at(axes, i, i), of.Rank()), at(steps, i, 1)
		first, count := SliceRange(of.Shape()[axis], starts[i], ends[i], step)
		w = w.Slice(axis, first, count, step)
	}
	return w, true
}

// Reference copies the view.
func (s Slice) Reference(c *ops.Call) error { return ops.CopyViews(s, c) }

type sliceNode struct {
	Starts []int `attr:"starts,required"`
	Ends   []int `attr:"ends,required"`
	Axes   []int `attr:"axes"`
}

func (s sliceNode) Expand(p ops.Patch) error {
	b, in, err := operands(p, 1, 1)
	if err != nil {
		return err
	}
	if s.Axes == nil {
		s.Axes = count(0, len(s.Starts))
	}
	return become(p, Slice{}, in[0], b.ints(s.Starts...), b.ints(s.Ends...), b.ints(s.Axes...))
}

// Expand broadcasts input 0 against the shape in input 1.
type Expand struct{}

// Infer broadcasts the two shapes.
func (Expand) Infer(c *ops.Check) error {
	c.Arity(2, 2)
	x := c.Input(0, tensor.Any, "")
	c.Input(1, tensor.Indices, "[_]")
	shape, ok := c.Dims(1)
	if !ok {
		return unknownExtents(c, x.Type, graph.Unknown)
	}
	c.Output(0, x.Type, c.Broadcast(x.Shape, shape)...)
	return c.Err()
}

// View gives the repeated axes a stride of 0.
func (Expand) View(c *ops.Call, _ int, of *tensor.Window) (tensor.Window, bool) {
	return of.Broadcast(c.Out(0).Shape()), true
}

// Reference copies the view.
func (e Expand) Reference(c *ops.Call) error { return ops.CopyViews(e, c) }

// Split cuts an axis into one part per output, with the extents in Sizes or input 1.
// Without either the parts are equal, but for a smaller last one.
type Split struct {
	Axis       int   `attr:"axis"`
	Sizes      []int `attr:"split"`
	NumOutputs int   `attr:"num_outputs"`
}

// evenPart returns the start and extent of part i of n.
func evenPart(extent, i, n int) (start, size int) {
	size = ceilDiv(extent, n)
	start = min(i*size, extent)
	return start, min(size, extent-start)
}

// Infer gives each output its part of the axis.
func (s Split) Infer(c *ops.Check) error {
	c.Arity(1, 2)
	x, parts := c.Input(0, tensor.Any, ""), c.NumOutputs()
	axis := c.Axis(s.Axis, x.Rank())
	sizes, ok := listed(c, s.Sizes, 1)
	if c.Err() != nil || s.NumOutputs != 0 && s.NumOutputs != parts || len(sizes) != 0 && len(sizes) != parts {
		return c.Failf("it has %d outputs, but asks for %d parts", parts, max(s.NumOutputs, len(sizes)))
	}
	shape, sum := c.CloneShape(x.Shape), 0
	for i := range parts {
		switch {
		case !ok:
			shape[axis] = graph.Unknown
		case len(sizes) > 0:
			shape[axis], sum = graph.Fixed(sizes[i]), sum+sizes[i]
		case x.Dim(axis).Static():
			shape[axis] = x.Dim(axis).Map(func(n int) int { _, size := evenPart(n, i, parts); return size })
		default:
			shape[axis] = x.Dim(axis).Div(graph.Fixed(parts))
		}
		c.Output(i, x.Type, shape...)
	}
	if len(sizes) > 0 {
		c.Same(graph.Fixed(sum), x.Dim(axis), "the sum of the parts and the axis")
	}
	return c.Err()
}

// View slices out one part.
func (s Split) View(c *ops.Call, output int, of *tensor.Window) (tensor.Window, bool) {
	axis := Axis(s.Axis, of.Rank())
	start, size := evenPart(of.Shape()[axis], output, len(c.Outputs()))
	if c.In(1) != nil {
		s.Sizes = c.Ints(1)
	}
	if len(s.Sizes) > 0 {
		start, size = fold(s.Sizes[:output], 0, func(a, v int) int { return a + v }), s.Sizes[output]
	}
	return of.Slice(axis, start, size, 1), true
}

// Reference copies the views.
func (s Split) Reference(c *ops.Call) error { return ops.CopyViews(s, c) }
