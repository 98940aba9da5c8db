package main

import (
	"math"

	"github.com/bevrt/bevrt/internal/simd/gen/vec"
)

// fit returns the polynomial, constant term first, that meets f at the Chebyshev nodes of
// [lo, hi]. Its largest error is close to the least possible.
func fit(f func(float64) float64, lo, hi float64, degree int) []float64 {
	nodes, differences := make([]float64, degree+1), make([]float64, degree+1)
	for i := range nodes {
		nodes[i] = (lo+hi)/2 + (hi-lo)/2*math.Cos(math.Pi*(float64(i)+0.5)/float64(degree+1))
		differences[i] = f(nodes[i])
	}
	for order := 1; order <= degree; order++ {
		for i := degree; i >= order; i-- {
			differences[i] = (differences[i] - differences[i-1]) / (nodes[i] - nodes[i-order])
		}
	}
	for i := degree - 1; i >= 0; i-- { // from Newton's form to powers of x
		for j := i; j < degree; j++ {
			differences[j] -= nodes[i] * differences[j+1]
		}
	}
	return differences
}

func constants(m *vec.Machine, values []float64) []vec.Vec {
	loaded := make([]vec.Vec, len(values))
	for i, value := range values {
		loaded[i] = m.Const(float32(value))
	}
	return loaded
}

// horner evaluates a polynomial, given the number of its terms and a way to get each.
func horner(m *vec.Machine, x vec.Vec, terms int, term func(int) vec.Vec) vec.Vec {
	sum := m.Copy(term(terms - 1))
	for i := terms - 2; i >= 0; i-- {
		m.MulAddInto(sum, x, term(i))
	}
	return sum
}

func polynomial(m *vec.Machine, x vec.Vec, terms []float64) vec.Vec {
	return horner(m, x, len(terms), func(i int) vec.Vec { return m.Const(float32(terms[i])) })
}

// odd approximates an odd function on [-limit, limit], to a small relative error.
func odd(m *vec.Machine, x vec.Vec, f func(float64) float64, limit float64, degree int) vec.Vec {
	ratio := func(square float64) float64 { return f(math.Sqrt(square)) / math.Sqrt(square) }
	return m.Mul(x, polynomial(m, m.Mul(x, x), fit(ratio, 0, limit*limit, degree)))
}

// remainder returns x - n·unit, with unit in enough parts to keep the small result exact.
func remainder(m *vec.Machine, x, n vec.Vec, unit float64, parts int) vec.Vec {
	r := m.Copy(x)
	for range parts {
		m.SubProduct(r, n, m.Const(float32(unit)))
		unit -= float64(float32(unit))
	}
	return r
}

// expTerms fits e^(rate·x) where |rate·x| ≤ ln(2)/2. It is exactly 1 at 0.
func expTerms(rate float64, degree int) []float64 {
	slope := func(x float64) float64 { return math.Expm1(rate*x) / x }
	return append([]float64{1}, fit(slope, -math.Ln2/2/rate, math.Ln2/2/rate, degree-1)...)
}

const signBit = 1 << 31

func abs(m *vec.Machine, x vec.Vec) vec.Vec { return m.And(x, m.Bits(signBit-1)) }
func neg(m *vec.Machine, x vec.Vec) vec.Vec { return m.Xor(x, m.Bits(signBit)) }

// withSign gives a positive y the sign of x.
func withSign(m *vec.Machine, y, x vec.Vec) vec.Vec { return m.Or(y, m.And(x, m.Bits(signBit))) }

func exp(m *vec.Machine, x vec.Vec) vec.Vec {
	x = m.Min(m.Max(x, m.Const(-105)), m.Const(90)) // just past zero and infinity
	n := m.Round(m.Mul(x, m.Const(math.Log2E)), vec.Nearest)
	return m.Ldexp(polynomial(m, remainder(m, x, n, math.Ln2, 2), expTerms(1, 6)), n)
}

// softmaxExp2 loads its constants once, and returns 2^x for x ≤ 0. Results that would be
// nearly subnormal are zero, because some processors multiply those very slowly.
func softmaxExp2(m *vec.Machine) func(x vec.Vec) vec.Vec {
	terms, least := constants(m, expTerms(math.Ln2, 5)), m.Const(-110)
	return func(x vec.Vec) vec.Vec {
		n := m.Round(x, vec.Nearest)
		y := horner(m, m.Sub(x, n), len(terms), func(i int) vec.Vec { return terms[i] })
		return m.Only(m.Compare(x, vec.NotLess, least), m.Ldexp(y, n))
	}
}

func logarithm(m *vec.Machine, x vec.Vec) vec.Vec {
	const mantissaBits, smallestNormal = 23, 0x1p-126
	one, subnormal := m.Const(1), m.Compare(x, vec.Less, m.Const(smallestNormal))
	normal := m.Select(subnormal, m.Mul(x, m.Const(1<<mantissaBits)), x)
	exponent := m.ShiftRight(m.SubInts(normal, m.Const(math.Sqrt2/2)), mantissaBits)
	mantissa := m.SubInts(normal, m.ShiftLeft(exponent, mantissaBits)) // in [√½, √2)
	twiceAtanh := func(s float64) float64 { return 2 * math.Atanh(s) }
	y := odd(m, m.Div(m.Sub(mantissa, one), m.Add(mantissa, one)), twiceAtanh, 3-2*math.Sqrt2, 3)
	m.AddProduct(y, m.Sub(m.ToFloats(exponent), m.Only(subnormal, m.Const(mantissaBits))), m.Const(math.Ln2))
	infinity := m.Const(float32(math.Inf(1)))
	y = m.Select(m.Compare(x, vec.NotLess, infinity), x, y)
	y = m.Select(m.Compare(x, vec.Less, m.Zero()), m.Const(float32(math.NaN())), y)
	return m.Select(m.Compare(x, vec.Equal, m.Zero()), neg(m, infinity), y)
}

func expm1(m *vec.Machine, x vec.Vec) vec.Vec {
	const near = 0.75
	slope := fit(func(x float64) float64 { return math.Expm1(x) / x }, -near, near, 7)
	return m.Select(m.Compare(abs(m, x), vec.Less, m.Const(near)), m.Mul(x, polynomial(m, x, slope)), m.Sub(exp(m, x), m.Const(1)))
}

// log1p corrects the logarithm by what the sum has rounded away, unless that is NaN.
func log1p(m *vec.Machine, x vec.Vec) vec.Vec {
	sum := m.Add(x, m.Const(1))
	lost := m.Div(m.Sub(x, m.Sub(sum, m.Const(1))), sum)
	return m.Add(m.Only(m.Compare(lost, vec.Equal, lost), lost), logarithm(m, sum))
}

func atan(m *vec.Machine, x vec.Vec) vec.Vec {
	size, one := abs(m, x), m.Const(1)
	angle := odd(m, m.Div(m.Min(size, one), m.Max(size, one)), math.Atan, 1, 9)
	return withSign(m, m.Select(m.Compare(size, vec.Less, one), angle, m.Sub(m.Const(math.Pi/2), angle)), x)
}

func sigmoid(m *vec.Machine, x vec.Vec) vec.Vec {
	e, one := exp(m, m.Or(x, m.Bits(signBit))), m.Const(1)
	return m.Div(m.Select(m.Compare(x, vec.Less, m.Zero()), e, one), m.Add(one, e))
}

func tanh(m *vec.Machine, x vec.Vec) vec.Vec {
	const near = 0.6
	size, one := abs(m, x), m.Const(1)
	far := m.Sub(one, m.Div(m.Const(2), m.Add(exp(m, m.Add(size, size)), one)))
	return m.Select(m.Compare(size, vec.Less, m.Const(near)), odd(m, x, math.Tanh, near, 5), withSign(m, far, x))
}

func erf(m *vec.Machine, x vec.Vec) vec.Vec {
	const near, saturated = 1, 4
	size := m.Min(abs(m, x), m.Const(saturated))
	logTail := fit(func(t float64) float64 { return math.Log(math.Erfc(t + near)) }, 0, saturated-near, 8)
	far := m.Sub(m.Const(1), exp(m, polynomial(m, m.Sub(size, m.Const(near)), logTail)))
	return m.Select(m.Compare(size, vec.Less, m.Const(near)), odd(m, x, math.Erf, near, 6), withSign(m, far, x))
}

func swish(m *vec.Machine, x vec.Vec) vec.Vec {
	power := m.Min(m.Max(m.Mul(x, m.Const(-math.Log2E)), m.Const(-100)), m.Const(130)) // the second is past infinity
	return m.Div(x, m.Add(roughExp2(m, power), m.Const(1)))
}

// roughExp2 returns 2^x to about 2e-7, for x in [-250, 250].
func roughExp2(m *vec.Machine, x vec.Vec) vec.Vec {
	n := m.Round(x, vec.Nearest)
	return m.Ldexp(polynomial(m, m.Sub(x, n), expTerms(math.Ln2, 5)), n)
}

func hardSwish(m *vec.Machine, x vec.Vec) vec.Vec {
	ramp := m.MulAdd(x, m.Const(1.0/6), m.Const(0.5))
	return m.Mul(x, m.Min(m.Max(ramp, m.Zero()), m.Const(1)))
}

// gelu gets both sides of the normal distribution from the logarithm of its tail, which is nearly a parabola.
func gelu(m *vec.Machine, x vec.Vec) vec.Vec {
	const saturated = 5.6
	size := m.Min(abs(m, x), m.Const(saturated))
	power := polynomial(m, size, fit(func(t float64) float64 { return math.Log2(math.Erfc(t/math.Sqrt2) / 2) }, 0, saturated, 10))
	tail := m.Only(m.Compare(size, vec.Less, m.Const(saturated)), roughExp2(m, power))
	return m.Mul(x, m.Select(m.Compare(x, vec.Less, m.Zero()), tail, m.Sub(m.Const(1), tail)))
}

// wave returns sin(x + phase·π), for |x| up to simd's waveLimit.
func wave(m *vec.Machine, x vec.Vec, phase float32) vec.Vec {
	turns := m.Round(m.MulAdd(x, m.Const(1/math.Pi), m.Const(phase)), vec.Nearest)
	r := remainder(m, x, m.Sub(turns, m.Const(phase)), math.Pi, 3)
	return m.Xor(odd(m, r, math.Sin, math.Pi/2+0.01, 5), m.ShiftLeft(m.ToInts(turns), 31))
}

// eitherNaN wraps Max or Min so that a NaN in either operand comes through.
func eitherNaN(m *vec.Machine, op func(a, b vec.Vec) vec.Vec, a, b vec.Vec) vec.Vec {
	return m.Select(m.Compare(b, vec.NotEqual, b), b, op(a, b))
}
