package std

import (
	"math"

	"github.com/bevrt/bevrt/ops"
	"github.com/bevrt/bevrt/tensor"
)

func selectOps() []ops.Def {
	// These two only matter for 8-bit floats, which are not element types here.
	narrowFloats := []string{"saturate", "round_mode"}
	return []ops.Def{
		composite("Clip", clipNode{-math.MaxFloat32, math.MaxFloat32}),
		define("Clip", Clip{}).Since(11),
		define("Where", Where{}).Since(9),
		define("Cast", Cast{}).Since(6).Ignoring(narrowFloats...),
		define("CastLike", castLike{}).Since(15).Ignoring(narrowFloats...),
		define("BitCast", bitCast{}).Since(26),
	}
}

// Clip limits input 0 to the optional bounds in inputs 1 and 2: min(max(x, low), high).
type Clip struct{}

// Infer keeps the type and shape.
func (Clip) Infer(c *ops.Check) error {
	c.Arity(1, 3)
	x := c.Input(0, tensor.Numbers, "")
	single(c, 1, x.Type)
	single(c, 2, x.Type)
	c.Like(0, x)
	return c.Err()
}

// Reference clips each element. NaN stays NaN.
func (op Clip) Reference(c *ops.Call) error {
	return byClass(op, c, c.In(0).Type(), clip[float64], clip[int64], clip[uint64])
}

func clip[W tensor.Wide](_ Clip, c *ops.Call) error {
	low, high := limits[W](c.In(0).Type())
	if bound := c.In(1); bound != nil {
		low = element[W](bound, 0)
	}
	if bound := c.In(2); bound != nil {
		high = element[W](bound, 0)
	}
	mapElements(c.Out(0), c.In(0), func(x W) W { return min(max(x, low), high) })
	return nil
}

type clipNode struct {
	Min float32 `attr:"min"`
	Max float32 `attr:"max"`
}

func (n clipNode) Expand(p ops.Patch) error {
	b, in, err := operands(p, 1, 1)
	if err != nil {
		return err
	}
	return become(p, Clip{}, in[0], b.number(float64(n.Min), in[0]), b.number(float64(n.Max), in[0]))
}

// Where takes input 1 where input 0 is true, and input 2 elsewhere. All three broadcast.
type Where struct{}

// Infer broadcasts the shapes.
func (Where) Infer(c *ops.Check) error {
	c.Arity(3, 3)
	condition, x := c.Input(0, tensor.Bool, ""), c.Input(1, tensor.Any, "")
	c.Output(0, x.Type, c.Broadcast(condition.Shape, c.Broadcast(x.Shape, typed(c, 2, x, "").Shape))...)
	return c.Err()
}

// Reference copies input 2, then overwrites the chosen elements.
func (Where) Reference(c *ops.Call) error {
	out := c.Out(0)
	otherwise := view(c.In(2), c.In(2).Window().Broadcast(out.Shape()))
	tensor.Copy(out, &otherwise)
	condition, x := spread(c, c.In(0), out.Shape()), spread(c, c.In(1), out.Shape())
	switch dst, src, chosen := out.Bytes(), x.Bytes(), condition.Bytes(); out.Type().Size() {
	case 1:
		overwrite[uint8](dst, src, chosen)
	case 2:
		overwrite[uint16](dst, src, chosen)
	case 4:
		overwrite[uint32](dst, src, chosen)
	default:
		overwrite[uint64](dst, src, chosen)
	}
	return nil
}

func overwrite[T any](dst, src, chosen []byte) {
	to, from := tensor.Cast[T](dst), tensor.Cast[T](src)
	for i, yes := range chosen {
		if yes != 0 {
			to[i] = from[i]
		}
	}
}

// Cast converts elements as [tensor.Convert] does.
type Cast struct {
	To tensor.Type `attr:"to,required"`
}

// KeepsHalves makes a cast to a half really round.
func (Cast) KeepsHalves() {}

// Infer keeps the shape.
func (op Cast) Infer(c *ops.Check) error {
	c.Arity(1, 1)
	if op.To.Size() == 0 {
		return c.Failf("it casts to %v, want %v", op.To, tensor.Any)
	}
	c.Output(0, op.To, c.Input(0, tensor.Any, "").Shape...)
	return c.Err()
}

// Reference converts the elements.
func (Cast) Reference(c *ops.Call) error {
	tensor.Convert(c.Out(0), c.In(0))
	return nil
}

// Expand drops a cast that changes nothing.
func (op Cast) Expand(p ops.Patch) error {
	if in := p.Node().Inputs; len(in) == 1 && known(in[0]) && in[0].Type == op.To {
		return builder{p}.result(in[0])
	}
	return nil
}

// castLike casts input 0 to the type of input 1. It runs only if that is not known at load.
type castLike struct{}

func (castLike) KeepsHalves()   {}
func (castLike) String() string { return "CastLike" }

func (castLike) Infer(c *ops.Check) error {
	c.Arity(2, 2)
	c.Output(0, c.In(1).Type, c.In(0).Shape...)
	return c.Err()
}

func (castLike) Reference(c *ops.Call) error { return Cast{}.Reference(c) }

func (castLike) Expand(p ops.Patch) error {
	_, in, err := operands(p, 2, 2)
	if err != nil || in[1].Type == tensor.Undefined {
		return err
	}
	return become(p, Cast{To: in[1].Type}, in[0])
}

// bitCast reads the same bits as another type of the same size.
type bitCast struct {
	To tensor.Type `attr:"to,required"`
}

func (bitCast) KeepsHalves()   {}
func (bitCast) String() string { return "BitCast" }

func (op bitCast) Infer(c *ops.Check) error {
	c.Arity(1, 1)
	x := c.Input(0, tensor.Any, "")
	if x.Type.Size() != op.To.Size() {
		return c.Failf("%v and %v differ in size", x.Type, op.To)
	}
	c.Output(0, op.To, x.Shape...)
	return c.Err()
}

func (op bitCast) Reference(c *ops.Call) error {
	out := c.Out(0).Bytes()
	copy(out, c.In(0).Bytes())
	if op.To == tensor.Bool { // Go's bool must be 0 or 1
		for i, b := range out {
			out[i] = min(b, 1)
		}
	}
	return nil
}
