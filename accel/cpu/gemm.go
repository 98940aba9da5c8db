package cpu

import "github.com/bevrt/bevrt/internal/simd"

// Gemm is a matrix product on one thread, for use inside a [Job]. Fill it in and call Run(isa):
//
//	C[i][n] = clamp(start + Σ_t Σ_k A[t*TapStep+i][k] * B[t*K+k][n] + Residual[i][n])
//
// for i < M, n < N, k < K and t < Taps (0 means 1). A, C and the optional Residual are [Rows], and
// B is [Panels]. The start is C[i][n] if Accumulate is set, else Bias[n], else zero. If Clamp is
// set, results are limited to [Lo, Hi], and NaN passes. Blocked trades a few percent of speed for
// half the rounding error on a long K. Three optional slices are brought into
// cache meanwhile: Next starts with the following product's B, NextRows is its A, and Fetch is anything.
//
// Any sizes work; 100 to 200 rows a call, in multiples of [RowMultiple], are fastest. A row's result
// never depends on the other rows. Rows of C must be distinct and must not overlap A or B; a row
// of Residual may be the same row of C.
type Gemm = simd.Gemm

// Rows locates the rows of a matrix: row i starts at Data[Index[i]*Stride], or at Data[i*Stride] if
// Index is nil. A row that does not lie wholly inside Data (by convention, index -1) reads as zeros,
// and writes to it are dropped.
type Rows = simd.Rows

// Panels is the right-hand matrix of a [Gemm], from [Pack], [Matrix.PackInto] or [RowMajor]. Its
// method From(row, column) gives the part that starts there, such as one tap's rows; the column
// is a multiple of its Width.
type Panels = simd.Panels

// RowMultiple is a row count that every kernel's tile divides.
const RowMultiple = simd.RowMultiple

// RowMajor views an ordinary matrix of n columns as panels, with no copy.
func RowMajor(isa ISA, data []float32, n, stride int) Panels {
	return simd.RowMajor(isa, data, n, stride)
}

// Matrix describes weights of Taps*K rows and N columns as they lie in a tensor. Row t*K+k,
// column n is Data[t*TapStride + k*KStride + n*NStride] * Scale[n].
type Matrix struct {
	Data                        []float32
	Taps, K, N                  int // 0 taps means 1
	TapStride, KStride, NStride int
	Scale                       []float32 // optional

	paired   bool  // the panels are laid out for [simd.Pair]
	tapOrder []int // if set, tap t is read from tap tapOrder[t]
}

// Pack copies weights into panels at load time, on all threads.
func Pack(b *Build, m Matrix) (Panels, error) {
	p := m.layout(b.ISA, Alloc[float32](m.PackedSize(b.ISA)))
	return p, b.For(m.parts(b.ISA), func(_ *Worker, part int) { m.packPart(b.ISA, p, part) })
}

// PackedSize is the room that [Matrix.PackInto] needs.
func (m *Matrix) PackedSize(isa ISA) int {
	p := m.layout(isa, nil)
	return Blocks(m.N, p.Width) * p.Step
}

// PackInto is [Pack] for run time: it works on the calling thread, in the given memory.
func (m *Matrix) PackInto(isa ISA, data []float32) Panels {
	p := m.layout(isa, data)
	for part := range m.parts(isa) {
		m.packPart(isa, p, part)
	}
	return p
}

func (m *Matrix) width(isa ISA) int {
	if m.paired {
		return isa.PairedWidth()
	}
	return isa.PanelWidth(m.N)
}

func (m *Matrix) layout(isa ISA, data []float32) Panels {
	width := m.width(isa)
	stride := width
	if m.N < isa.Lanes() { // padding would be most of the matrix
		stride = m.N
	}
	return Panels{Data: data, Width: width, Stride: stride, Step: max(m.Taps, 1) * m.K * stride}
}

// partDepth is the values of k in one part of a panel, which is the unit of parallel packing.
const partDepth = 256

func (m *Matrix) parts(isa ISA) int { return Blocks(m.N, m.width(isa)) * Blocks(m.K, partDepth) }

func (m *Matrix) packPart(isa ISA, p Panels, part int) {
	const cachedDepth = 16 // a line of the source, when k is its fast axis
	perPanel := Blocks(m.K, partDepth)
	n, end := Block(m.N, p.Width, part/perPanel)
	from, to := Block(m.K, partDepth, part%perPanel)
	if m.Taps <= 1 && m.KStride == 1 && (len(m.tapOrder) == 0 || m.tapOrder[0] == 0) {
		m.transposeBlock(isa, p.From(from, n).Data, p.Stride, from, to, n, end)
		return
	}
	for k := from; k < to; k += cachedDepth {
		m.copyBlock(p.From(k, n).Data, m.K*p.Stride, p.Stride, k, min(k+cachedDepth, to), n, end)
	}
}

// transposeBlock is copyBlock for one tap whose columns are consecutive in memory.
func (m *Matrix) transposeBlock(isa ISA, dst []float32, stride, k0, k1, n0, n1 int) {
	simd.Move(isa, dst, simd.Grid{Row: stride, Column: 1}, m.Data, simd.Grid{Offset: k0 + n0*m.NStride, Row: 1, Column: m.NStride}, k1-k0, n1-n0)
	for k := 0; k < k1-k0 && m.Scale != nil; k++ {
		row := dst[k*stride:][:n1-n0]
		simd.Map(isa, simd.Mul, row, row, m.Scale[n0:n1])
	}
}

// copyBlock writes rows [k0, k1) and columns [n0, n1) of every tap to dst.
func (m *Matrix) copyBlock(dst []float32, tapStride, stride, k0, k1, n0, n1 int) {
	for t := range max(m.Taps, 1) {
		tap := t
		if m.tapOrder != nil {
			tap = m.tapOrder[t]
		}
		for k := k0; k < k1; k++ {
			row := dst[t*tapStride+(k-k0)*stride:][:n1-n0]
			src := m.Data[tap*m.TapStride+k*m.KStride+n0*m.NStride:]
			gatherScaled(row, src, m.NStride, m.Scale, n0)
		}
	}
}

// gatherScaled sets dst[i] to src[i*step] * scale[first+i]; a nil scale is all ones.
func gatherScaled(dst, src []float32, step int, scale []float32, first int) {
	switch {
	case scale != nil:
		for i, s := range scale[first:][:len(dst)] {
			dst[i] = src[i*step] * s
		}
	case step == 1:
		copy(dst, src)
	default:
		for i := range dst {
			dst[i] = src[i*step]
		}
	}
}
