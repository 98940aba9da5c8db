package simd

import (
	"math"
	"slices"
	"unsafe"

	"github.com/bevrt/bevrt/tensor"
)

// Fn is an element-wise function of up to three operands. Select(a, b, c) is b where a is not
// zero, and c elsewhere. Max and Min pass on a NaN from either side.
type Fn int

// waveLimit is the largest angle that the vector sine and cosine reduce accurately.
const waveLimit = 1 << 14

// Map sets dst[i] to fn of the operands' elements. An operand has one value, which repeats, or
// as many as dst; it may be dst itself. Results are within a few units in the last place,
// or for the activations from Swish on, whose negative tails vanish, also within 2e-7.
func Map(isa ISA, fn Fn, dst []float32, operands ...[]float32) {
	if len(dst) == 0 {
		return
	}
	p := mapArgs{fn: fn, dst: &dst[0], n: len(dst), src: [3]*float32{&zeros[0], &zeros[0], &zeros[0]}}
	for i, operand := range operands {
		if p.src[i] = &operand[0]; len(operand) > 1 {
			_ = operand[len(dst)-1]
			p.step[i] = 1
		}
	}
	if (fn == Sin || fn == Cos) && slices.ContainsFunc(operands[0], func(x float32) bool { return x*x > waveLimit*waveLimit }) {
		isa = Portable
	}
	mapValues(isa, &p)
}

type mapArgs struct {
	fn   Fn
	dst  *float32
	src  [3]*float32
	step [3]int // 0 or 1
	n    int
}

func mapValuesPortable(p *mapArgs) {
	operand := func(i int) []float32 { return unsafe.Slice(p.src[i], (p.n-1)*p.step[i]+1) }
	dst, a, b, c := unsafe.Slice(p.dst, p.n), operand(0), operand(1), operand(2)
	aStep, bStep, cStep := p.step[0], p.step[1], p.step[2]
	switch {
	case p.fn == Select:
		for i := range dst {
			if a[i*aStep] != 0 {
				dst[i] = b[i*bStep]
			} else {
				dst[i] = c[i*cStep]
			}
		}
	case p.fn < Select:
		for i := range dst {
			dst[i] = p.fn.binary(a[i*aStep], b[i*bStep])
		}
	default:
		f := unaries[p.fn]
		for i := range dst {
			dst[i] = float32(f(float64(a[i*aStep])))
		}
	}
}

var unaries = [...]func(float64) float64{
	Abs: math.Abs, Sqrt: math.Sqrt, Round: math.RoundToEven, Floor: math.Floor, Ceil: math.Ceil,
	Exp: math.Exp, Log: math.Log, Tanh: math.Tanh, Erf: math.Erf, Sin: math.Sin, Cos: math.Cos,
	Expm1: math.Expm1, Log1p: math.Log1p, Atan: math.Atan,
	Sigmoid:   func(x float64) float64 { return 1 / (1 + math.Exp(-x)) },
	Swish:     func(x float64) float64 { return x / (1 + math.Exp(-x)) },
	HardSwish: func(x float64) float64 { return x * min(max(x/6+0.5, 0), 1) },
	Gelu:      func(x float64) float64 { return x / 2 * math.Erfc(-x/math.Sqrt2) },
}

func (fn Fn) binary(a, b float32) float32 {
	switch fn {
	case Add:
		return a + b
	case Mul:
		return a * b
	case Max:
		return max(a, b)
	case Min:
		return min(a, b)
	case Sub:
		return a - b
	case Div:
		return a / b
	}
	if fn == Equal && a == b || fn == NotEqual && a != b || fn == Less && a < b || fn == LessEqual && a <= b {
		return 1
	}
	return 0
}

// WidenHalves converts float16 values.
func WidenHalves(isa ISA, dst []float32, src []uint16) { convert(isa, dst, src, widenHalves) }

// NarrowToHalves rounds to float16 values.
func NarrowToHalves(isa ISA, dst []uint16, src []float32) { convert(isa, dst, src, narrowToHalves) }

// WidenBytes converts unsigned bytes.
func WidenBytes(isa ISA, dst []float32, src []uint8) { convert(isa, dst, src, widenBytes) }

// NarrowToBytes converts whole numbers from 0 to 255.
func NarrowToBytes(isa ISA, dst []uint8, src []float32) { convert(isa, dst, src, narrowToBytes) }

// convert gives the whole vectors to the assembly, and the rest to its portable twin.
func convert[To, From any](isa ISA, dst []To, src []From, kernel func(ISA, *To, *From, int)) {
	src = src[:len(dst)]
	whole := len(dst) &^ (isa.Lanes() - 1)
	if whole > 0 {
		kernel(isa, &dst[0], &src[0], whole)
	}
	if whole < len(dst) {
		kernel(Portable, &dst[whole], &src[whole], len(dst)-whole)
	}
}

func widenHalvesPortable(dst *float32, src *uint16, n int) {
	to := unsafe.Slice(dst, n)
	for i, h := range unsafe.Slice(src, n) {
		to[i] = tensor.F16(h).Float32()
	}
}

func narrowToHalvesPortable(dst *uint16, src *float32, n int) {
	to := unsafe.Slice(dst, n)
	for i, x := range unsafe.Slice(src, n) {
		to[i] = uint16(tensor.ToF16(x))
	}
}

func widenBytesPortable(dst *float32, src *uint8, n int) {
	to := unsafe.Slice(dst, n)
	for i, b := range unsafe.Slice(src, n) {
		to[i] = float32(b)
	}
}

func narrowToBytesPortable(dst *uint8, src *float32, n int) {
	to := unsafe.Slice(dst, n)
	for i, x := range unsafe.Slice(src, n) {
		to[i] = uint8(x)
	}
}
