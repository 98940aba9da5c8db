package ops

import (
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/bevrt/bevrt/graph"
	"github.com/bevrt/bevrt/tensor"
)

// Check is what a shape rule works with. The first failure sticks, and later calls
// return harmless values, so a rule states its conditions one after another and
// ends with "return c.Err()". Slices from a Check last until the rule returns, and
// a warm Check allocates nothing.
type Check struct {
	inputs, outputs []*graph.Value
	declared        []bool
	running         bool // every input is a real tensor
	err             error
	missing         graph.Value
	names           []binding
	dims            []graph.Dim
	ints            []int
}

// Infer applies an operator's shape rule to inputs and sets the type and shape of
// outputs. If an input's rank or type is unknown, so are those of the outputs.
func Infer(op Op, inputs, outputs []*graph.Value) error {
	if slices.ContainsFunc(inputs, func(v *graph.Value) bool { return v != nil && (!v.Ranked || v.Type == tensor.Undefined) }) {
		for _, v := range outputs {
			if v != nil {
				v.Type, v.Shape, v.Ranked = tensor.Undefined, nil, false
			}
		}
		return nil
	}
	for _, v := range outputs {
		if v != nil {
			v.Shape = nil // it may be shared with a clone
		}
	}
	return new(Check).run(op, inputs, outputs)
}

func (c *Check) run(op Op, inputs, outputs []*graph.Value) (err error) {
	c.inputs, c.outputs, c.err = inputs, outputs, nil
	c.declared = slices.Grow(c.declared[:0], len(outputs))[:len(outputs)]
	clear(c.declared)
	c.names, c.dims, c.ints = c.names[:0], c.dims[:0], c.ints[:0]
	defer func() {
		// A rule that goes on after a failure may trip over it; the failure is the news.
		if cause := recover(); cause != nil && c.err == nil {
			err = fmt.Errorf("the shape rule panicked: %v", cause)
		} else if c.err != nil {
			err = c.err
		}
	}()
	if err := op.Infer(c); err != nil {
		return err
	}
	for i, v := range outputs {
		if v != nil && !c.declared[i] {
			return fmt.Errorf("the operator has no output %d", i)
		}
	}
	return nil
}

// Err returns the first failure.
func (c *Check) Err() error { return c.err }

// Failf records a failure, and returns the first one.
func (c *Check) Failf(format string, args ...any) error {
	if c.err == nil {
		c.err = fmt.Errorf(format, args...)
	}
	return c.err
}

// Require fails with the message unless ok, and reports whether all is well so far.
func (c *Check) Require(ok bool, message string) bool {
	if !ok && c.err == nil {
		c.err = errors.New(message)
	}
	return c.err == nil
}

// NumInputs counts the inputs, those left out included.
func (c *Check) NumInputs() int { return len(c.inputs) }

// NumOutputs counts the outputs, those left out included.
func (c *Check) NumOutputs() int { return len(c.outputs) }

// Has reports whether input i is present.
func (c *Check) Has(i int) bool { return i < len(c.inputs) && c.inputs[i] != nil }

// Many is the upper limit of [Check.Arity] for an operator that has none.
const Many = math.MaxInt

// Arity requires the first least inputs to be present, and no more than most in all.
func (c *Check) Arity(least, most int) {
	if len(c.inputs) > most {
		_ = c.Failf("it has %d inputs, want at most %d", len(c.inputs), most)
	}
	for i := range least {
		c.In(i)
	}
}

// In returns input i, which must be present. Do not change it.
func (c *Check) In(i int) *graph.Value {
	if !c.Has(i) {
		_ = c.Failf("input %d is missing", i)
		return &c.missing
	}
	return c.inputs[i]
}

// Input returns input i after checking its type and, unless pattern is empty, its
// shape. A pattern such as "[N,4]" lists constants, names and "_" for any extent;
// one "..." stands for any number of axes. A name means the same extent wherever
// the rule uses it: see [Check.Named].
func (c *Check) Input(i int, types tensor.TypeSet, pattern string) *graph.Value {
	v := c.In(i)
	switch {
	case c.err != nil:
	case !types.Has(v.Type):
		_ = c.Failf("input %d is %v, want %s", i, v.Type, types.String())
	case pattern != "":
		c.match(i, v.Shape, pattern)
	}
	return v
}

// Const returns the contents of input i, dense, or nil if it is absent or they are not known yet.
func (c *Check) Const(i int) *tensor.Tensor {
	if !c.Has(i) || c.inputs[i].Const == nil {
		return nil
	}
	return c.inputs[i].Const.Dense()
}

// Ints returns the contents of integer input i, or false if it is absent or they are not known yet.
func (c *Check) Ints(i int) ([]int, bool) {
	t := c.Const(i)
	if t == nil {
		return nil, false
	}
	if !tensor.Integers.Has(t.Type()) {
		_ = c.Failf("input %d is %v, want integers", i, t.Type())
		return nil, false
	}
	ints := c.NewInts(t.Size())
	tensor.Load(tensor.Cast[int64](ints), t, 0)
	return ints, true
}

// Dims returns the contents of integer input i as extents, with graph.Unknown for those
// not known yet. It returns false if the input is absent or even their number is unknown.
func (c *Check) Dims(i int) (graph.Shape, bool) {
	if !c.Has(i) {
		return nil, false
	}
	count, ok := c.inputs[i].Shape.Size().Int()
	if !ok || !c.Require(count <= 2*tensor.MaxRank, "it is given more extents than the limit on rank allows") {
		return nil, false
	}
	dims := c.NewShape(count)
	copy(dims, c.inputs[i].Dims)
	ints, _ := c.Ints(i)
	for axis, n := range ints {
		dims[axis] = graph.Fixed(n)
	}
	return dims, true
}

// NewShape returns scratch space for rank extents, all graph.Unknown. It has room to grow to tensor.MaxRank.
func (c *Check) NewShape(rank int) graph.Shape {
	shape := carve(&c.dims, max(rank, tensor.MaxRank))[:rank]
	for i := range shape {
		shape[i] = graph.Unknown
	}
	return shape
}

// CloneShape returns a copy of shape from [Check.NewShape].
func (c *Check) CloneShape(shape graph.Shape) graph.Shape {
	return append(c.NewShape(len(shape))[:0], shape...)
}

// NewInts returns scratch space for n integers, all zero.
func (c *Check) NewInts(n int) []int { return carve(&c.ints, n) }

func carve[T any](pool *[]T, n int) []T {
	used := len(*pool)
	*pool = slices.Grow(*pool, n)[:used+n]
	clear((*pool)[used:])
	return (*pool)[used : used+n : used+n]
}

// Axis checks an axis against a rank and counts a negative one from the end.
func (c *Check) Axis(axis, rank int) int {
	if axis < -rank || axis >= rank {
		_ = c.Failf("axis %d is out of range for rank %d", axis, rank)
		return 0
	}
	return (axis + rank) % rank
}

// Same requires two extents to be equal and returns the better known. If either is
// symbolic, the check happens at run time.
func (c *Check) Same(a, b graph.Dim, what string) graph.Dim {
	if differ(a, b) {
		_ = c.Failf("%s differ: %v and %v", what, a, b)
	}
	return betterKnown(a, b)
}

func differ(a, b graph.Dim) bool { return a.Static() && b.Static() && a != b }

func betterKnown(a, b graph.Dim) graph.Dim {
	if b.Static() || a == graph.Unknown {
		return b
	}
	return a
}

// Broadcast returns the shape to which two shapes broadcast, as in NumPy.
func (c *Check) Broadcast(a, b graph.Shape) graph.Shape {
	long, short := a, b
	if len(a) < len(b) {
		long, short = b, a
	}
	shape := c.CloneShape(long)
	for i, d := range short {
		switch at := &shape[len(long)-len(short)+i]; {
		case d.Is(1) || d == *at:
		case at.Is(1):
			*at = d
		case differ(*at, d):
			_ = c.Failf("shapes %s and %s do not broadcast", a.String(), b.String())
		case at.Static() || d.Static():
			*at = betterKnown(*at, d)
		default: // either symbol may turn out to be 1
			*at = graph.Unknown
		}
	}
	return shape
}

// AtMost returns an extent that the kernel decides. Its output arrives with the bound
// in that place, and the kernel calls [Call.Shrink]. Where no bound is practical,
// declare graph.Unknown instead and call [Call.Resize].
func (c *Check) AtMost(bound graph.Dim) graph.Dim {
	if c.running {
		return bound
	}
	return (&graph.Symbol{Name: "?", Bounded: true, Bound: bound}).Dim()
}

// Fresh returns an unknown extent that several outputs can share. At run time it is
// graph.Unknown, so the kernel calls [Call.Resize].
func (c *Check) Fresh() graph.Dim {
	if c.running {
		return graph.Unknown
	}
	return (&graph.Symbol{Name: "?"}).Dim()
}

// Output declares output i. Declaring one that the node leaves out does nothing.
func (c *Check) Output(i int, typ tensor.Type, shape ...graph.Dim) {
	v := c.declare(i, typ)
	if v == nil {
		return
	}
	v.Shape, v.Ranked = append(v.Shape[:0], shape...), true
	extents := c.NewInts(len(shape))
	for axis, d := range shape {
		if extents[axis], _ = d.Int(); d == graph.Unknown {
			v.Shape[axis] = c.Fresh()
		}
	}
	if err := tensor.Shape(extents).Validate(); err != nil {
		_ = c.Failf("output %d: %w", i, err)
	}
}

// Like declares output i with the type and shape of v.
func (c *Check) Like(i int, v *graph.Value) { c.Output(i, v.Type, v.Shape...) }

// Unranked declares output i when not even its rank is known yet; typ may be
// tensor.Undefined. If that is still so at run time, the kernel calls [Call.Set].
// The nodes that follow run their reference kernels, so give a rank where you can.
func (c *Check) Unranked(i int, typ tensor.Type) {
	if v := c.declare(i, typ); v != nil {
		v.Shape, v.Ranked = v.Shape[:0], false
	}
}

func (c *Check) declare(i int, typ tensor.Type) *graph.Value {
	if i >= len(c.outputs) || c.outputs[i] == nil || c.err != nil {
		return nil
	}
	c.declared[i], c.outputs[i].Type = true, typ
	return c.outputs[i]
}
