package std

import (
	"cmp"
	"math"

	"github.com/bevrt/bevrt/ops"
	"github.com/bevrt/bevrt/tensor"
)

// UnaryFn is a function of one element.
type UnaryFn uint8

// The functions of [Unary], named as in ONNX.
const (
	Abs UnaryFn = iota + 1
	Acos
	Acosh
	Asin
	Asinh
	Atan
	Atanh
	BitwiseNot
	Ceil
	Celu
	Cos
	Cosh
	Elu
	Erf
	Exp
	Floor
	Gelu
	GeluTanh // Gelu with approximate="tanh"
	HardSigmoid
	HardSwish
	IsInf // Alpha is 1 to detect +Inf, and Beta is 1 to detect -Inf
	IsNaN
	LeakyRelu
	Log
	Mish
	Neg
	Not
	Reciprocal
	Relu
	Round
	Selu   // Beta is ONNX's gamma
	Shrink // Alpha is ONNX's lambd, and Beta its bias
	Sigmoid
	Sign
	Sin
	Sinh
	Softplus
	Softsign
	Sqrt
	Swish
	Tan
	Tanh
	ThresholdedRelu
)

type unaryRule struct {
	name  string
	since int // 0 for a function with attributes, which a composite spells
	types tensor.Types
	float func(x, alpha, beta float64) float64
	exact func(x int64) int64 // for integers, if float64 would lose bits
}

func plain(f func(float64) float64) func(x, _, _ float64) float64 {
	return func(x, _, _ float64) float64 { return f(x) }
}

const (
	booleans tensor.Types = 1 << tensor.Bool
	signed                = tensor.Floats | tensor.Signed
)

var unaryRules = [...]unaryRule{
	Abs:        {"Abs", 1, tensor.Numbers, plain(math.Abs), func(x int64) int64 { return max(x, -x) }},
	Acos:       {"Acos", 7, tensor.Floats, plain(math.Acos), nil},
	Acosh:      {"Acosh", 9, tensor.Floats, plain(math.Acosh), nil},
	Asin:       {"Asin", 7, tensor.Floats, plain(math.Asin), nil},
	Asinh:      {"Asinh", 9, tensor.Floats, plain(math.Asinh), nil},
	Atan:       {"Atan", 7, tensor.Floats, plain(math.Atan), nil},
	Atanh:      {"Atanh", 9, tensor.Floats, plain(math.Atanh), nil},
	BitwiseNot: {"BitwiseNot", 18, tensor.Integers, nil, func(x int64) int64 { return ^x }},
	Ceil:       {"Ceil", 1, tensor.Floats, plain(math.Ceil), nil},
	Cos:        {"Cos", 7, tensor.Floats, plain(math.Cos), nil},
	Cosh:       {"Cosh", 9, tensor.Floats, plain(math.Cosh), nil},
	Erf:        {"Erf", 9, tensor.Numbers, plain(math.Erf), nil},
	Exp:        {"Exp", 1, tensor.Floats, plain(math.Exp), nil},
	Floor:      {"Floor", 1, tensor.Floats, plain(math.Floor), nil},
	HardSwish:  {"HardSwish", 14, tensor.Floats, func(x, _, _ float64) float64 { return x * hardSigmoid(x, 1.0/6, 0.5) }, nil},
	IsNaN:      {"IsNaN", 9, tensor.Floats, func(x, _, _ float64) float64 { return truth[float64](math.IsNaN(x)) }, nil},
	Log:        {"Log", 1, tensor.Floats, plain(math.Log), nil},
	Mish:       {"Mish", 18, tensor.Floats, func(x, _, _ float64) float64 { return x * math.Tanh(softplus(x)) }, nil},
	Neg:        {"Neg", 1, signed, func(x, _, _ float64) float64 { return -x }, func(x int64) int64 { return -x }},
	Not:        {"Not", 1, booleans, nil, func(x int64) int64 { return 1 - x }},
	Reciprocal: {"Reciprocal", 1, tensor.Floats, func(x, _, _ float64) float64 { return 1 / x }, nil},
	Relu:       {"Relu", 1, signed, func(x, _, _ float64) float64 { return max(x, 0) }, func(x int64) int64 { return max(x, 0) }},
	Round:      {"Round", 11, tensor.Floats, plain(math.RoundToEven), nil},
	Sigmoid:    {"Sigmoid", 1, tensor.Floats, plain(sigmoid), nil},
	Sign:       {"Sign", 9, tensor.Numbers, plain(sign), nil},
	Sin:        {"Sin", 7, tensor.Floats, plain(math.Sin), nil},
	Sinh:       {"Sinh", 9, tensor.Floats, plain(math.Sinh), nil},
	Softplus:   {"Softplus", 1, tensor.Floats, plain(softplus), nil},
	Softsign:   {"Softsign", 1, tensor.Floats, func(x, _, _ float64) float64 { return x / (1 + math.Abs(x)) }, nil},
	Sqrt:       {"Sqrt", 1, tensor.Floats, plain(math.Sqrt), nil},
	Tan:        {"Tan", 7, tensor.Floats, plain(math.Tan), nil},
	Tanh:       {"Tanh", 1, tensor.Floats, plain(math.Tanh), nil},

	Celu:            {"Celu", 0, tensor.Floats, func(x, alpha, _ float64) float64 { return max(x, 0) + min(0, alpha*math.Expm1(x/alpha)) }, nil},
	Elu:             {"Elu", 0, tensor.Floats, elu, nil},
	Gelu:            {"Gelu", 0, tensor.Floats, func(x, _, _ float64) float64 { return x / 2 * math.Erfc(-x/math.Sqrt2) }, nil},
	GeluTanh:        {"GeluTanh", 0, tensor.Floats, plain(geluTanh), nil},
	HardSigmoid:     {"HardSigmoid", 0, tensor.Floats, hardSigmoid, nil},
	IsInf:           {"IsInf", 0, tensor.Floats, isInf, nil},
	LeakyRelu:       {"LeakyRelu", 0, tensor.Floats, func(x, alpha, _ float64) float64 { return leaky(x, alpha) }, nil},
	Selu:            {"Selu", 0, tensor.Floats, func(x, alpha, gamma float64) float64 { return gamma * elu(x, alpha, 0) }, nil},
	Shrink:          {"Shrink", 0, tensor.Numbers, shrink, nil},
	Swish:           {"Swish", 0, tensor.Floats, func(x, alpha, _ float64) float64 { return x * sigmoid(alpha*x) }, nil},
	ThresholdedRelu: {"ThresholdedRelu", 0, tensor.Floats, thresholded, nil},
}

func sigmoid(x float64) float64                  { return 1 / (1 + math.Exp(-x)) }
func softplus(x float64) float64                 { return max(x, 0) + math.Log1p(math.Exp(-math.Abs(x))) }
func hardSigmoid(x, alpha, beta float64) float64 { return min(max(alpha*x+beta, 0), 1) }
func elu(x, alpha, _ float64) float64            { return max(x, 0) + alpha*math.Expm1(min(x, 0)) }

func geluTanh(x float64) float64 {
	return x * sigmoid(2*math.Sqrt2/math.SqrtPi*(x+0.044715*x*x*x))
}

func isInf(x, positive, negative float64) float64 {
	return positive*truth[float64](math.IsInf(x, 1)) + negative*truth[float64](math.IsInf(x, -1))
}

func sign(x float64) float64 {
	if math.IsNaN(x) {
		return x
	}
	return float64(cmp.Compare(x, 0))
}

func leaky[W tensor.Number](x, slope W) W {
	if x < 0 {
		return slope * x
	}
	return x
}

func shrink(x, lambda, bias float64) float64 {
	switch {
	case x < -lambda:
		return x + bias
	case x > lambda:
		return x - bias
	}
	return 0
}

func thresholded(x, alpha, _ float64) float64 {
	if x > alpha {
		return x
	}
	return 0
}

func (f UnaryFn) String() string { return unaryRules[f].name }

// Unary applies a function to each element. Alpha and Beta are its parameters, if it has any.
type Unary struct {
	Fn          UnaryFn
	Alpha, Beta float32
}

func (u Unary) String() string { return u.Fn.String() }

// Apply returns the function's value for one floating-point element.
func (u Unary) Apply(x float64) float64 {
	return unaryRules[u.Fn].float(x, float64(u.Alpha), float64(u.Beta))
}

// Infer keeps the shape, and the type unless the function is a test.
func (u Unary) Infer(c *ops.Check) error {
	c.Arity(1, 1)
	x := c.Input(0, &unaryRules[u.Fn].types, "")
	if u.Fn == IsInf || u.Fn == IsNaN {
		c.Output(0, tensor.Bool, x.Shape...)
	} else {
		c.Like(0, x)
	}
	return c.Err()
}

// Reference applies the function block by block.
func (u Unary) Reference(c *ops.Call) error {
	x, y, rule := c.In(0), c.Out(0), &unaryRules[u.Fn]
	switch {
	case u.Fn == Abs && tensor.Unsigned.Has(x.Type()):
		tensor.Copy(y, x)
	case rule.exact != nil && !tensor.Floats.Has(x.Type()):
		mapElements(y, x, rule.exact)
	default:
		mapElements(y, x, u.Apply)
	}
	return nil
}

func mapElements[W tensor.Wide](y, x *tensor.Tensor, f func(W) W) {
	var buffer [block]W
	for start, size := 0, x.Size(); start < size; start += block {
		values := buffer[:min(block, size-start)]
		tensor.Load(values, x, start)
		for i, v := range values {
			values[i] = f(v)
		}
		tensor.Store(y, start, values)
	}
}
