package simd

import (
	"math"
	"slices"
	"unsafe"
)

// rowArgs describes rows of n values. Strides are in bytes.
type rowArgs struct {
	dst, src             *float32
	dstStride, srcStride int
	rows, n              int
	fn                   Fn
	gain, bias           *float32
	factor, epsilon      float32
}

// denseRows describes src as rows of n values, and dst as one row of width values for each.
func denseRows(dst, src []float32, n, width int) rowArgs {
	rows := len(src) / n
	_ = dst[rows*width-1]
	return rowArgs{dst: &dst[0], src: &src[0], dstStride: width * floatSize, srcStride: n * floatSize, rows: rows, n: n}
}

// rowOf returns n values from row i, given the stride in bytes.
func rowOf(base *float32, i, stride, n int) []float32 {
	return unsafe.Slice((*float32)(unsafe.Add(unsafe.Pointer(base), i*stride)), n)
}

// FoldRows reduces each row of n values with Add, Mul, Max or Min, and multiplies by scale.
// Like the other functions on rows, it needs at least one value.
func FoldRows(isa ISA, fn Fn, dst, src []float32, n int, scale float32) {
	p := denseRows(dst, src, n, 1)
	p.fn, p.factor = fn, scale
	foldRows(isa, &p)
}

func foldRowsPortable(p *rowArgs) {
	for i := range p.rows {
		row := rowOf(p.src, i, p.srcStride, p.n)
		result := row[0]
		for _, x := range row[1:] {
			result = p.fn.binary(result, x)
		}
		rowOf(p.dst, i, p.dstStride, 1)[0] = result * p.factor
	}
}

// MaxExtremeRows is the most rows that float32 can count.
const MaxExtremeRows = 1 << 24

// FindExtremes sets dst[j] to the first row in which column j of a matrix is NaN, or else has its
// largest value times sign. The matrix has consecutive columns.
func FindExtremes(isa ISA, dst, src []float32, from Grid, rows int, sign float32) {
	low, high := from.bounds(rows, len(dst))
	_, _ = src[low], src[high]
	findExtremes(isa, &extremeArgs{dst: &dst[0], src: &src[from.Offset], stride: from.Row * floatSize, rows: rows, columns: len(dst), sign: sign})
}

type extremeArgs struct {
	dst, src              *float32
	stride, rows, columns int
	sign                  float32
}

func findExtremesPortable(p *extremeArgs) {
	for j, dst := 0, unsafe.Slice(p.dst, p.columns); j < len(dst); j++ {
		best := float32(math.Inf(-1))
		dst[j] = 0
		for i := 0; i < p.rows && !math.IsNaN(float64(best)); i++ {
			if x := rowOf(p.src, i, p.stride, p.columns)[j] * p.sign; !(x <= best) {
				best, dst[j] = x, float32(i)
			}
		}
	}
}

// Softmax works on each row of n values. dst may be src.
func Softmax(isa ISA, dst, src []float32, n int) {
	p := denseRows(dst, src, n, n)
	softmaxRows(isa, &p)
}

func softmaxRowsPortable(p *rowArgs) {
	for i := range p.rows {
		dst, src := rowOf(p.dst, i, p.dstStride, p.n), rowOf(p.src, i, p.srcStride, p.n)
		largest, sum := slices.Max(src), 0.0
		for j, x := range src {
			e := math.Exp(float64(x - largest))
			dst[j], sum = float32(e), sum+e
		}
		for j := range dst {
			dst[j] *= float32(1 / sum)
		}
	}
}

// Normalize gives each row, as long as gain, zero mean and unit variance, and then applies
// x·gain + bias. dst may be src.
func Normalize(isa ISA, dst, src, gain, bias []float32, epsilon float32) {
	n := len(gain)
	p := denseRows(dst, src, n, n)
	p.gain, p.bias, p.factor, p.epsilon = &gain[0], &bias[:n][0], 1/float32(n), epsilon
	normalizeRows(isa, &p)
}

func normalizeRowsPortable(p *rowArgs) {
	gain, bias := unsafe.Slice(p.gain, p.n), unsafe.Slice(p.bias, p.n)
	for i := range p.rows {
		dst, src := rowOf(p.dst, i, p.dstStride, p.n), rowOf(p.src, i, p.srcStride, p.n)
		var sum, squares float64
		for _, x := range src {
			sum += float64(x)
		}
		mean := float32(sum / float64(p.n))
		for _, x := range src {
			squares += float64((x - mean) * (x - mean))
		}
		scale := float32(1 / math.Sqrt(squares/float64(p.n)+float64(p.epsilon)))
		for j, x := range src {
			dst[j] = (x-mean)*scale*gain[j] + bias[j]
		}
	}
}

// Taps reduces shifted runs of a source, as pooling and interpolation do. For i < Count and j < N,
//
//	dst[i*DstStep+j] = Scale · Fn over t of src[i*SrcStep+Offsets[t]+j]
//
// where Fn is Add, Mul, Max or Min. With Weights, one for each tap, it is their weighted sum.
type Taps struct {
	Fn               Fn
	Offsets          []int // at least one
	Weights          []float32
	Scale            float32
	Count, N         int
	DstStep, SrcStep int // not negative
}

// Run computes the reduction.
func (t *Taps) Run(isa ISA, dst, src []float32) {
	if t.Count <= 0 || t.N <= 0 {
		return
	}
	_, _ = dst[(t.Count-1)*t.DstStep+t.N-1], src[slices.Min(t.Offsets)]
	_ = src[(t.Count-1)*t.SrcStep+slices.Max(t.Offsets)+t.N-1]
	p := tapArgs{
		dst: &dst[0], src: &src[0], dstStride: t.DstStep * floatSize, srcStride: t.SrcStep * floatSize,
		offsets: &t.Offsets[0], taps: len(t.Offsets), count: t.Count, n: t.N, fn: t.Fn, scale: t.Scale,
	}
	if t.DstStep == t.N && t.SrcStep == t.N { // one long run fills its vectors better
		p.count, p.n = 1, t.Count*t.N
	}
	if t.Weights != nil {
		p.weights = &t.Weights[:p.taps][0]
	}
	foldTaps(isa, &p)
}

type tapArgs struct {
	dst, src, weights    *float32
	offsets              *int
	dstStride, srcStride int
	taps, count, n       int
	fn                   Fn
	scale                float32
}

func foldTapsPortable(p *tapArgs) {
	for i := range p.count {
		dst := rowOf(p.dst, i, p.dstStride, p.n)
		for t, offset := range unsafe.Slice(p.offsets, p.taps) {
			weight := float32(1)
			if p.weights != nil {
				weight = unsafe.Slice(p.weights, p.taps)[t]
			}
			for j, x := range rowOf(p.src, 1, i*p.srcStride+offset*floatSize, p.n) {
				if x *= weight; t > 0 {
					x = p.fn.binary(dst[j], x)
				}
				dst[j] = x
			}
		}
		for j := range dst {
			dst[j] *= p.scale
		}
	}
}

// SoftmaxColumns advances a running base-2 softmax down each column of scores, by its next rows.
// All three matrices are as wide as peak, which is a multiple of the lanes.
//
// peak holds the largest score so far, and starts at -MaxFloat32. The scores become 2^(score-peak).
// The rows of sums are rescaled to the new peak, and the first of them gains the column's total.
func SoftmaxColumns(isa ISA, scores, peak, sums []float32) {
	width := len(peak)
	if width%isa.Lanes() != 0 {
		panic("simd: the columns do not fill whole vectors")
	}
	softmaxColumns(isa, &columnArgs{
		scores: &scores[0], peak: &peak[0], sums: &sums[:width][0],
		rows: len(scores) / width, sumRows: len(sums) / width, stride: width * floatSize,
	})
}

type columnArgs struct {
	scores, peak, sums    *float32
	rows, sumRows, stride int
}

func softmaxColumnsPortable(p *columnArgs) {
	width := p.stride / floatSize
	scores, peak, sums := unsafe.Slice(p.scores, p.rows*width), unsafe.Slice(p.peak, width), unsafe.Slice(p.sums, p.sumRows*width)
	exp2 := func(x float32) float32 { return float32(math.Exp2(float64(x))) }
	for j, before := range peak {
		for i := j; i < len(scores); i += width {
			peak[j] = max(peak[j], scores[i])
		}
		shrink, total := exp2(before-peak[j]), float32(0)
		for i := j; i < len(sums); i += width {
			sums[i] *= shrink
		}
		for i := j; i < len(scores); i += width {
			scores[i] = exp2(scores[i] - peak[j])
			total += scores[i]
		}
		sums[j] += total
	}
}
