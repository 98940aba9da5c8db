package std

import (
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/bevrt/bevrt/graph"
	"github.com/bevrt/bevrt/ops"
	"github.com/bevrt/bevrt/tensor"
)

func generateOps() []ops.Def {
	return []ops.Def{
		composite("Constant", constant{}),
		composite("ConstantOfShape", constantOfShape{}).Since(9),
		define("Range", Range{}).Since(11).Ignoring("stash_type"),
		define("OneHot", OneHot{Axis: -1}).Since(9),
	}
}

type constant struct {
	Value  *tensor.Tensor `attr:"value"`
	Float  *float32       `attr:"value_float"`
	Floats []float32      `attr:"value_floats"`
	Int    *int64         `attr:"value_int"`
	Ints   []int64        `attr:"value_ints"`
}

func (k constant) Expand(p ops.Patch) error {
	b, _, err := operands(p, 0, 0)
	switch {
	case err != nil:
		return err
	case len(p.Node().Attrs) > 1:
		return errors.New("it has more than one value")
	case k.Float != nil:
		k.Value = tensor.Scalar(*k.Float)
	case k.Floats != nil:
		k.Value = tensor.Vector(k.Floats...)
	case k.Int != nil:
		k.Value = tensor.Scalar(*k.Int)
	case k.Ints != nil:
		k.Value = tensor.Vector(k.Ints...)
	case k.Value == nil:
		return errors.New("it has no value")
	}
	return b.result(b.Const(k.Value))
}

type constantOfShape struct {
	Value *tensor.Tensor `attr:"value"`
}

func (k constantOfShape) Expand(p ops.Patch) error {
	b, in, err := operands(p, 1, 1)
	switch {
	case err != nil:
		return err
	case k.Value == nil:
		k.Value = tensor.Scalar[float32](0)
	case k.Value.Size() != 1:
		return fmt.Errorf(`attribute "value" is %v, want one element`, k.Value)
	}
	return become(p, Expand{}, b.Const(tensor.Wrap(k.Value.Type(), k.Value.Extent())), in[0])
}

// Range counts from input 0 up to, but without, input 1, in steps of input 2.
type Range struct{}

// Infer counts the steps. Counting from 0 to a symbolic extent keeps the symbol.
func (Range) Infer(c *ops.Check) error {
	c.Arity(3, 3)
	typ := c.Input(0, signed, "").Type
	for i := range 3 {
		single(c, i, typ)
	}
	start, limit, step := c.Const(0), c.Const(1), c.Const(2)
	length := graph.Unknown
	switch {
	case c.Err() != nil || start == nil || step == nil:
	case element[float64](step, 0) == 0:
		return c.Failf("the step is 0")
	case limit == nil:
		if dims := c.In(1).Dims; len(dims) == 1 && element[float64](start, 0) == 0 && element[float64](step, 0) == 1 {
			length = dims[0]
		}
	default:
		distance := element[float64](limit, 0) - element[float64](start, 0)
		if tensor.Integers.Has(typ) && math.Abs(distance) < 1<<62 { // exact for large neighbours
			distance = float64(element[int64](limit, 0) - element[int64](start, 0))
		}
		steps := distance / element[float64](step, 0)
		if typ == tensor.Float32 { // so that 0.3/0.1 is the 3 that was meant
			steps = float64(float32(distance) / float32(element[float64](step, 0)))
		}
		if !(steps <= tensor.MaxElements) {
			return c.Failf("it would have %v elements, above the limit of %d", steps, tensor.MaxElements)
		}
		length = graph.Fixed(int(max(math.Ceil(steps), 0)))
	}
	c.Output(0, typ, length)
	return c.Err()
}

// Reference multiplies the step, so that no error builds up.
func (r Range) Reference(c *ops.Call) error {
	return byClass(r, c, c.In(0).Type(), sequence[float64], sequence[int64], sequence[int64])
}

func sequence[W tensor.Wide](_ Range, c *ops.Call) error {
	start, step, values := element[W](c.In(0), 0), element[W](c.In(2), 0), ops.Scratch[W](c, c.Out(0).Size())
	for i := range values {
		values[i] = start + W(i)*step
	}
	tensor.Store(c.Out(0), 0, values)
	return nil
}

// OneHot inserts an axis whose extent is input 1. Along it the place that input 0 names
// holds the second element of input 2, and the rest the first. An index out of range names none.
type OneHot struct {
	Axis int `attr:"axis"`
}

// Infer inserts the axis.
func (op OneHot) Infer(c *ops.Check) error {
	c.Arity(3, 3)
	indices, values := c.Input(0, tensor.Numbers, ""), c.Input(2, tensor.Any, "[2]")
	single(c, 1, tensor.Numbers)
	depth := graph.Unknown
	if t := c.Const(1); t != nil && c.Err() == nil {
		depth = graph.Fixed(int(element[int64](t, 0)))
	}
	c.Output(0, values.Type, slices.Insert(c.CloneShape(indices.Shape), c.Axis(op.Axis, indices.Rank()+1), depth)...)
	return c.Err()
}

// Reference fills the output, then marks one place for each index.
func (op OneHot) Reference(c *ops.Call) error {
	dst, values, size := c.Out(0).Bytes(), c.In(2).Bytes(), c.In(2).Type().Size()
	_, depth, inner := around(c.Out(0).Shape(), op.Axis)
	repeat(dst, values[:size])
	for i, index := range c.Ints(0) {
		if index >= -depth && index < depth {
			copy(dst[((i/inner*depth+Axis(index, depth))*inner+i%inner)*size:], values[size:])
		}
	}
	return nil
}
