package simd

import (
	"math"
	"slices"
	"unsafe"

	"github.com/bevrt/bevrt/tensor"
)

// Format is a way to hold several values of a row in each 32-bit word. The matrix kernel multiplies
// such words as it does float32 values, so a product takes a half or a quarter of the instructions.
type Format uint8

// The formats.
const (
	Floats  Format = iota // one float32
	BFloats               // two bfloat16 values, summed in float32
	Bytes                 // four 8-bit levels of a [Quantizer], summed exactly
	Shorts                // the same levels, two to a word, for processors that cannot sum bytes exactly
	// Normalised is two 16-bit integers, with each row of A and column of B scaled to a length just
	// under 2¹⁵, so that no sum overflows. Relative to those lengths, a sum of a few hundred terms
	// is about ten times as accurate as in bfloat16. An infinity gives NaN.
	Normalised
)

const (
	// MaxNarrowDepth is the most terms in an integer sum, which then fits 32 bits.
	MaxNarrowDepth = 1 << 16

	normalLength = 32600 // leaves room for the rounding of MaxNarrowDepth values
	leastSquare  = 1e-30 // added to a squared length, it outweighs whatever has underflowed
	mostLanes    = 16
)

// PerWord returns the values in a word.
func (f Format) PerWord() int { return [...]int{1, 2, 4, 2, 2}[f] }

func (f Format) integer() bool { return f >= Bytes }

func (f Format) words(values int) int { return (values + f.PerWord() - 1) / f.PerWord() }

// Accelerates reports whether this machine has vector instructions for a format. Otherwise only
// [Portable] may be used with it.
func (isa ISA) Accelerates(f Format) bool { return f == Floats || accelerates(isa, f) }

// For returns the best instruction set, up to this one, that may be used with a format.
func (isa ISA) For(f Format) ISA {
	switch {
	case isa.Accelerates(f):
		return isa
	case isa == AVX512:
		return AVX2.For(f)
	}
	return Portable
}

// Quantizer rounds a value to a whole number of steps, with ties to even, and limits that level to
// [Low, High]. The range includes zero and has at most 256 levels. NaN becomes Low.
type Quantizer struct {
	Step      float32
	Low, High int32
}

// Narrow is a constant matrix in a narrow format. Each tap's rows are padded to whole words.
type Narrow struct {
	isa    ISA
	format Format
	input  Quantizer
	panels Panels
	k, n   int

	columnScale []float32
	// Bytes holds levels less Low, as its instruction wants them unsigned. Row t of offsets has what
	// that adds to each column over the first t taps, and padding is a row of level zero.
	offsets []int32
	padding []float32
}

// NewNarrow returns a matrix of taps*k rows and n columns, which [Narrow.Fill] must then fill.
// Its panels have the width and the stride of like. Only Bytes and Shorts use the quantizer.
func NewNarrow(isa ISA, f Format, input Quantizer, like Panels, taps, k, n int, alloc func(words int) []float32) *Narrow {
	if isa != Portable && !isa.Accelerates(f) || taps*k > MaxNarrowDepth {
		panic("simd: the matrix cannot be narrowed")
	}
	w := &Narrow{isa: isa, format: f, input: input, panels: like, k: k, n: n, columnScale: make([]float32, n), padding: zeros[:]}
	w.panels.Step = taps * f.words(k) * like.Stride
	w.panels.Data = alloc((n + like.Width - 1) / like.Width * w.panels.Step)
	if w.offsets = make([]int32, n); f == Bytes {
		w.offsets = make([]int32, (taps+1)*n)
		w.padding = slices.Repeat([]float32{math.Float32frombits(uint32(-input.Low) * 0x01010101)}, taps*f.words(k))
	}
	return w
}

// Fill converts the panel of src that starts at a column. For Bytes and Shorts, each weight is rounded
// to a multiple of its column's step, from -128 to 127. The optional scales multiply the columns of an
// integer format's results.
func (w *Narrow) Fill(src Panels, column int, steps, scales []float32) {
	columns, from := min(src.Width, w.n-column), src.From(0, column).Data
	per, words := w.format.PerWord(), w.format.words(w.k)
	taps := w.panels.Step / (words * w.panels.Stride)
	levels := w.scaleColumns(from, src.Stride, taps*w.k, column, columns, steps, scales)

	to, bits := tensor.Cast[uint32](w.panels.From(0, column).Data), 32/per
	sums := make([]int32, columns)
	for tap := range taps {
		for k := range w.k {
			row, shift := to[(tap*words+k/per)*w.panels.Stride:][:columns], k%per*bits&31
			values := from[(tap*w.k+k)*src.Stride:][:columns]
			if w.format == BFloats {
				for n, x := range values {
					row[n] |= uint32(tensor.ToBF16(x)) << shift
				}
				continue
			}
			for n, x := range values {
				level := int32(math.RoundToEven(float64(x) * levels[n]))
				if w.format != Normalised {
					level = min(max(level, math.MinInt8), math.MaxInt8)
				}
				row[n], sums[n] = row[n]|uint32(level)&(1<<bits-1)<<shift, sums[n]+level
			}
		}
		for n := 0; w.format == Bytes && n < columns; n++ {
			w.offsets[(tap+1)*w.n+column+n] = -w.input.Low * sums[n]
		}
	}
}

// scaleColumns sets the scales of a panel's results, and returns the levels in one unit of each column.
func (w *Narrow) scaleColumns(panel []float32, stride, rows, column, columns int, steps, scales []float32) []float64 {
	levels := make([]float64, columns)
	for row := 0; w.format == Normalised && row < rows; row++ {
		for n, x := range panel[row*stride:][:columns] {
			levels[n] += float64(x) * float64(x)
		}
	}
	for n := 0; w.format.integer() && n < columns; n++ {
		step, inputStep := math.Sqrt(levels[n])/normalLength, 1.0
		if w.format != Normalised {
			step, inputStep = float64(steps[column+n]), float64(w.input.Step)
		}
		if levels[n] = 0; step != 0 {
			levels[n] = 1 / step
		}
		if scales != nil {
			step *= float64(scales[column+n])
		}
		w.columnScale[column+n] = float32(step * inputStep)
	}
	return levels
}

// From returns the words from a row and a panel's first column on.
func (w *Narrow) From(row, column int) Panels {
	return w.panels.From(row/w.k*w.format.words(w.k)+row%w.k/w.format.PerWord(), column)
}

// Words returns the words that k values take up.
func (w *Narrow) Words(k int) int { return w.format.words(k) }

// Padded returns the values that k take up, in whole words.
func (w *Narrow) Padded(k int) int { return w.format.words(k) * w.format.PerWord() }

// Pitch returns the words that a converted row of k values takes.
func (w *Narrow) Pitch(k int) int { return w.format.words((k + mostLanes - 1) &^ (mostLanes - 1)) }

// Room returns the words that m converted rows of k values take.
func (w *Narrow) Room(m, k int) int { return m*w.Pitch(k) + m + mostTileRows }

// Convert narrows m rows of k values into room, and returns them for use as A. Those of the
// Normalised format must then be used all together, with no index.
func (w *Narrow) Convert(room []float32, src Rows, m, k int) Rows {
	pitch := w.Pitch(k)
	dst := Rows{Data: room[:m*pitch], Stride: pitch}
	if m == 0 || k == 0 {
		return dst
	}
	p := convertArgs(&dst.Data[0], &src, m, k, w.input)
	switch p.tileStep = pitch * floatSize; w.format {
	case BFloats:
		toBFloats(w.isa, &p)
	case Bytes:
		p.offset = -w.input.Low
		toBytes(w.isa, &p)
	case Shorts:
		toShorts(w.isa, &p)
	default:
		p.rowScale, p.lo, p.hi = &room[:w.Room(m, k)][m*pitch], leastSquare, normalLength
		toNormalised(w.isa, &p)
	}
	return dst
}

func convertArgs(dst *float32, src *Rows, m, k int, q Quantizer) gemmArgs {
	p := gemmArgs{tiles: dst, rows: m, columns: k, padding: &zeros[0], step: q.Step, lo: float32(q.Low), hi: float32(q.High)}
	p.a.set(src, m, k)
	if p.ahead = normaliseAhead * floatSize; m > 1 {
		p.ahead = p.a.stride * (normaliseAhead/k + 1)
	}
	return p
}

// RunNarrow is like Run, with rows from [Narrow.Convert] as A, and in place of B the part of b that
// starts at a row and at a panel's first column. K still counts values. Except in the Normalised
// format the part has whole taps, and one row of A may span several if their padding is counted.
func (g *Gemm) RunNarrow(b *Narrow, row, column int) {
	f, words := b.format, *g
	tap, perTap := row/b.k, f.words(b.k)
	words.K, words.Blocked = f.words(g.K), false
	words.B = b.From(row, column)
	var p gemmArgs
	if !words.prepare(b.isa, &p, words.K) {
		return
	}
	p.format, p.padding, p.columnScale = f, &b.padding[0], &b.columnScale[column:][:g.N][0]
	p.offsetsBefore, p.offsetsAfter = &b.offsets[column], &b.offsets[column]
	switch {
	case f == Bytes:
		p.offsetsBefore, p.offsetsAfter = &b.offsets[tap*b.n+column], &b.offsets[(tap+p.taps*words.K/perTap)*b.n+column]
	case f == Normalised && g.K > 0:
		p.rowScale = &g.A.Data[g.M*g.A.Stride:][:g.M+mostTileRows][0]
	}
	words.passes(b.isa, &p, nil)
}

// panel runs the kernel for the format.
func (p *gemmArgs) panel(isa ISA) {
	switch p.format {
	case Floats:
		gemmPanel(isa, p)
	case BFloats:
		bfloatPanel(isa, p)
	case Bytes:
		bytePanel(isa, p)
	default:
		shortPanel(isa, p)
	}
}

// Quantize writes the lowest byte of each value's level plus zero.
//
//go:noinline // inlined in another package, its closure would go to the heap
func Quantize(isa ISA, dst []uint8, src []float32, q Quantizer, zero int32) {
	convert(isa, dst, src, func(isa ISA, dst *uint8, src *float32, n int) {
		p := convertArgs((*float32)(unsafe.Pointer(dst)), &Rows{Data: unsafe.Slice(src, n)}, 1, n, q)
		p.offset = zero
		toBytes(isa, &p)
	})
}

// Dequantize sets dst to (src − zero) · step.
//
//go:noinline // as above
func Dequantize(isa ISA, dst []float32, src []uint8, signed bool, zero int32, step float32) {
	flip := int32(0x80 * flag(signed)) // makes a signed byte unsigned, and larger by as much
	convert(isa, dst, src, func(isa ISA, dst *float32, src *uint8, n int) {
		dequantize(isa, dst, src, n, float32(flip), float32(zero+flip), step)
	})
}
