package std

import (
	"errors"
	"math"
	"slices"

	"github.com/bevrt/bevrt/ops"
	"github.com/bevrt/bevrt/tensor"
)

// BinaryFn is a function of two elements.
type BinaryFn uint8

// The functions of [Binary], named as in ONNX.
const (
	Add BinaryFn = iota + 1
	Sub
	Mul
	Div
	Pow // the exponent may be of another type
	Min
	Max
	Mod  // the remainder has the divisor's sign
	FMod // the remainder has the dividend's sign
	PRelu
	And
	Or
	Xor
	BitwiseAnd
	BitwiseOr
	BitwiseXor
	ShiftLeft
	ShiftRight
	Equal
	Less
	LessOrEqual
	Greater
	GreaterOrEqual
)

var binaryRules = [...]struct {
	name  string
	since int // 0 for a function that a composite spells
	types tensor.Types
}{
	Add: {"Add", 7, tensor.Numbers}, Sub: {"Sub", 7, tensor.Numbers},
	Mul: {"Mul", 7, tensor.Numbers}, Div: {"Div", 7, tensor.Numbers},
	Pow: {"Pow", 7, tensor.Numbers}, PRelu: {"PRelu", 7, tensor.Numbers},
	Min: {"Min", 0, tensor.Numbers}, Max: {"Max", 0, tensor.Numbers},
	Mod: {"Mod", 0, tensor.Numbers}, FMod: {"FMod", 0, tensor.Numbers},
	And: {"And", 7, booleans}, Or: {"Or", 7, booleans}, Xor: {"Xor", 7, booleans},
	BitwiseAnd: {"BitwiseAnd", 18, tensor.Integers},
	BitwiseOr:  {"BitwiseOr", 18, tensor.Integers},
	BitwiseXor: {"BitwiseXor", 18, tensor.Integers},
	ShiftLeft:  {"ShiftLeft", 0, tensor.Unsigned}, ShiftRight: {"ShiftRight", 0, tensor.Unsigned},
	Equal: {"Equal", 7, tensor.Any},
	Less:  {"Less", 7, tensor.Numbers}, LessOrEqual: {"LessOrEqual", 12, tensor.Numbers},
	Greater: {"Greater", 7, tensor.Numbers}, GreaterOrEqual: {"GreaterOrEqual", 12, tensor.Numbers},
}

func (f BinaryFn) String() string { return binaryRules[f].name }

// Compares reports whether the function is a comparison, whose result is a bool.
func (f BinaryFn) Compares() bool { return f >= Equal }

// Binary applies a function to the elements of two inputs, broadcast against each other.
// Min and Max pass NaN on. Integers wrap, and dividing one by zero is an error.
type Binary struct{ Fn BinaryFn }

func (b Binary) String() string { return b.Fn.String() }

// Infer broadcasts the shapes.
func (b Binary) Infer(c *ops.Check) error {
	c.Arity(2, 2)
	x := c.Input(0, &binaryRules[b.Fn].types, "")
	if b.Fn == Pow {
		c.Input(1, tensor.Numbers, "")
	} else {
		typed(c, 1, x, "")
	}
	typ := x.Type
	if b.Fn.Compares() {
		typ = tensor.Bool
	}
	c.Output(0, typ, c.Broadcast(x.Shape, c.In(1).Shape)...)
	return c.Err()
}

// Reference applies the function block by block.
func (b Binary) Reference(c *ops.Call) error {
	typ := c.In(0).Type()
	if tensor.Floats.Has(c.In(1).Type()) {
		typ = tensor.Float64
	}
	return byClass(b.Fn, c, typ, combineFloats, combineIntegers[int64], combineIntegers[uint64])
}

func combineFloats(fn BinaryFn, c *ops.Call) error { return combine(fn, c, floatBlock) }

func combineIntegers[W int64 | uint64](fn BinaryFn, c *ops.Call) error {
	return combine(fn, c, CombineIntegers[W])
}

func combine[W tensor.Wide](fn BinaryFn, c *ops.Call, apply func(fn BinaryFn, x, y []W) error) error {
	out := c.Out(0)
	left, right := operand(c, c.In(0), out.Shape()), operand(c, c.In(1), out.Shape())
	size := out.Size()
	xs, ys := ops.Scratch[W](c, min(block, size)), ops.Scratch[W](c, min(block, size))
	for start := 0; start < size; start += block {
		n := min(block, size-start)
		loadOperand(xs[:n], &left, start)
		loadOperand(ys[:n], &right, start)
		if err := apply(fn, xs[:n], ys[:n]); err != nil {
			return err
		}
		tensor.Store(out, start, xs[:n])
	}
	return nil
}

// zip replaces each x by f(x, y). It is inlined, and f with it.
func zip[W any](x, y []W, f func(a, b W) W) {
	for i, b := range y[:len(x)] {
		x[i] = f(x[i], b)
	}
}

func floatBlock(fn BinaryFn, x, y []float64) error {
	switch fn {
	case Pow:
		zip(x, y, math.Pow)
	case FMod:
		zip(x, y, math.Mod)
	case Mod:
		zip(x, y, func(a, b float64) float64 { return withSignOf(math.Mod(a, b), b) })
	default:
		numberBlock(fn, x, y)
	}
	return nil
}

// ErrDivideByZero is the one way in which arithmetic on integers fails.
var ErrDivideByZero = errors.New("integer division by zero")

// CombineIntegers replaces each x by fn of it and its y. A comparison gives 1 or 0.
func CombineIntegers[W int32 | int64 | uint64](fn BinaryFn, x, y []W) error {
	if (fn == Div || fn == Mod || fn == FMod) && slices.Contains(y, 0) {
		return ErrDivideByZero
	}
	switch fn {
	case Pow:
		zip(x, y, power)
	case FMod:
		zip(x, y, func(a, b W) W { return a % b })
	case Mod:
		zip(x, y, func(a, b W) W { return withSignOf(a%b, b) })
	case And, BitwiseAnd:
		zip(x, y, func(a, b W) W { return a & b })
	case Or, BitwiseOr:
		zip(x, y, func(a, b W) W { return a | b })
	case Xor, BitwiseXor:
		zip(x, y, func(a, b W) W { return a ^ b })
	case ShiftLeft:
		zip(x, y, func(a, b W) W { return a << b })
	case ShiftRight:
		zip(x, y, func(a, b W) W { return a >> b })
	default:
		numberBlock(fn, x, y)
	}
	return nil
}

func numberBlock[W tensor.Number](fn BinaryFn, x, y []W) {
	switch fn {
	case Add:
		zip(x, y, func(a, b W) W { return a + b })
	case Sub:
		zip(x, y, func(a, b W) W { return a - b })
	case Mul:
		zip(x, y, func(a, b W) W { return a * b })
	case Div:
		zip(x, y, func(a, b W) W { return a / b })
	case Min:
		zip(x, y, func(a, b W) W { return min(a, b) })
	case Max:
		zip(x, y, func(a, b W) W { return max(a, b) })
	case PRelu:
		zip(x, y, func(a, b W) W { return leaky(a, b) })
	case Equal:
		zip(x, y, func(a, b W) W { return truth[W](a == b) })
	case Less:
		zip(x, y, func(a, b W) W { return truth[W](a < b) })
	case LessOrEqual:
		zip(x, y, func(a, b W) W { return truth[W](a <= b) })
	case Greater:
		zip(x, y, func(a, b W) W { return truth[W](a > b) })
	case GreaterOrEqual:
		zip(x, y, func(a, b W) W { return truth[W](a >= b) })
	}
}

func withSignOf[W tensor.Number](remainder, divisor W) W {
	if remainder != 0 && remainder < 0 != (divisor < 0) {
		return remainder + divisor
	}
	return remainder
}

// power truncates toward zero, so a negative exponent gives 0 unless the base is ±1.
func power[W int32 | int64 | uint64](base, exponent W) W {
	if exponent < 0 {
		if base != 1 && base+1 != 0 {
			return 0
		}
		exponent &= 1
	}
	result := W(1)
	for ; exponent > 0; exponent, base = exponent/2, base*base {
		if exponent&1 == 1 {
			result *= base
		}
	}
	return result
}
