package cpu

import (
	"math"

	"github.com/bevrt/bevrt/internal/simd"
	"github.com/bevrt/bevrt/ops/std"
)

var unaryPrimitives = map[std.UnaryFn]simd.Fn{
	std.Abs: simd.Abs, std.Sqrt: simd.Sqrt, std.Round: simd.Round, std.Floor: simd.Floor, std.Ceil: simd.Ceil,
	std.Exp: simd.Exp, std.Log: simd.Log, std.Sigmoid: simd.Sigmoid, std.Tanh: simd.Tanh, std.Erf: simd.Erf,
	std.Sin: simd.Sin, std.Cos: simd.Cos, std.Atan: simd.Atan, std.HardSwish: simd.HardSwish, std.Gelu: simd.Gelu,
}

func (p *program) unary(op std.Unary, x int) int {
	by := func(fn simd.Fn, x int, value float32) int { return p.emit(fn, x, p.constant(value)) }
	line := func(x int, slope, offset float32) int { return by(simd.Add, by(simd.Mul, x, slope), offset) }
	elu := func(x int, alpha float32) int {
		return p.emit(simd.Add, by(simd.Max, x, 0), by(simd.Mul, p.emit(simd.Expm1, by(simd.Min, x, 0)), alpha))
	}
	switch op.Fn {
	case std.Relu:
		return by(simd.Max, x, 0)
	case std.Neg:
		return by(simd.Mul, x, -1)
	case std.Not:
		return by(simd.Equal, x, 0)
	case std.IsNaN:
		return p.emit(simd.NotEqual, x, x)
	case std.Reciprocal:
		return p.emit(simd.Div, p.constant(1), x)
	case std.LeakyRelu:
		return p.binary(std.PRelu, x, p.constant(op.Alpha))
	case std.HardSigmoid:
		return by(simd.Min, by(simd.Max, line(x, op.Alpha, op.Beta), 0), 1)
	case std.Swish:
		if op.Alpha == 1 {
			return p.emit(simd.Swish, x)
		}
		return p.emit(simd.Mul, x, p.emit(simd.Sigmoid, by(simd.Mul, x, op.Alpha)))
	case std.Elu:
		return elu(x, op.Alpha)
	case std.Selu:
		return by(simd.Mul, elu(x, op.Alpha), op.Beta)
	case std.Celu:
		return p.emit(simd.Add, by(simd.Max, x, 0), by(simd.Min, by(simd.Mul, p.emit(simd.Expm1, by(simd.Div, x, op.Alpha)), op.Alpha), 0))
	case std.Softplus:
		return p.emit(simd.Add, by(simd.Max, x, 0), p.emit(simd.Log1p, p.emit(simd.Exp, by(simd.Mul, p.emit(simd.Abs, x), -1))))
	case std.Mish: // tanh(log(1+e)) is e(e+2) / (e(e+2)+2), and 1 long before that overflows
		e := p.emit(simd.Exp, by(simd.Min, x, 20))
		above := p.emit(simd.Mul, e, by(simd.Add, e, 2))
		return p.emit(simd.Mul, x, p.emit(simd.Div, above, by(simd.Add, above, 2)))
	case std.Softsign:
		return p.emit(simd.Div, x, by(simd.Add, p.emit(simd.Abs, x), 1))
	case std.Sign:
		sign := p.emit(simd.Sub, p.emit(simd.Less, p.constant(0), x), by(simd.Less, x, 0))
		return p.emit(simd.Select, p.emit(simd.Equal, x, x), sign, x)
	case std.ThresholdedRelu:
		return p.emit(simd.Select, p.emit(simd.Less, p.constant(op.Alpha), x), x, p.constant(0))
	case std.Asin:
		return p.emit(simd.Atan, p.emit(simd.Div, x, p.emit(simd.Sqrt, p.emit(simd.Mul, line(x, -1, 1), by(simd.Add, x, 1)))))
	case std.Acos:
		return by(simd.Mul, p.emit(simd.Atan, p.emit(simd.Sqrt, p.emit(simd.Div, line(x, -1, 1), by(simd.Add, x, 1)))), 2)
	case std.GeluTanh:
		const gain = 2 * math.Sqrt2 / math.SqrtPi
		return p.emit(simd.Mul, x, p.emit(simd.Sigmoid, p.emit(simd.Mul, x, line(p.emit(simd.Mul, x, x), 0.044715*gain, gain))))
	}
	if fn, ok := unaryPrimitives[op.Fn]; ok {
		return p.emit(fn, x)
	}
	return p.emitEach(func(x, _ float64) float64 { return op.Apply(x) }, x, x)
}

var binaryPrimitives = map[std.BinaryFn]simd.Fn{
	std.Add: simd.Add, std.Sub: simd.Sub, std.Mul: simd.Mul, std.Div: simd.Div, std.Min: simd.Min, std.Max: simd.Max,
	std.And: simd.Mul, std.Or: simd.Max, std.Xor: simd.NotEqual,
	std.Equal: simd.Equal, std.Less: simd.Less, std.LessOrEqual: simd.LessEqual,
}

func (p *program) binary(fn std.BinaryFn, a, b int) int {
	switch fn {
	case std.Greater:
		return p.emit(simd.Less, b, a)
	case std.GreaterOrEqual:
		return p.emit(simd.LessEqual, b, a)
	case std.PRelu:
		return p.emit(simd.Select, p.emit(simd.Less, a, p.constant(0)), p.emit(simd.Mul, a, b), a)
	case std.Pow:
		return p.power(a, b)
	}
	primitive, ok := binaryPrimitives[fn]
	if !ok {
		panic("a chain cannot hold " + fn.String())
	}
	return p.emit(primitive, a, b)
}

// power has formulas for a constant base, and for a constant exponent that is too small to magnify rounding much.
func (p *program) power(x, exponent int) int {
	const most = 8
	if base := p.constants[x]; base != nil && base[0] > 0 && base[0] != 1 && base[0] <= math.MaxFloat32 {
		return p.emit(simd.Exp, p.emit(simd.Mul, exponent, p.constant(float32(math.Log(float64(base[0]))))))
	}
	known := p.constants[exponent]
	if known == nil || known[0] == 0 || !(max(known[0], -known[0]) <= most) {
		return p.emitEach(math.Pow, x, exponent)
	}
	if n := int(known[0]); float32(n) == known[0] {
		if n < 0 {
			x, n = p.emit(simd.Div, p.constant(1), x), -n
		}
		result := x
		for range n - 1 {
			result = p.emit(simd.Mul, result, x)
		}
		return result
	}
	// The sign of an infinite base does not matter.
	x = p.emit(simd.Select, p.emit(simd.Less, x, p.constant(-math.MaxFloat32)), p.constant(float32(math.Inf(1))), x)
	if known[0] == 0.5 {
		return p.emit(simd.Sqrt, x)
	}
	return p.emit(simd.Exp, p.emit(simd.Mul, p.emit(simd.Log, x), exponent))
}
