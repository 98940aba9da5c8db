package simd

import "unsafe"

// MaxDepth is the largest [Gemm.K]. Longer rows take several calls that accumulate.
const MaxDepth = 1 << 14

// RowMultiple is a row count that every tile divides, so blocks of it waste no arithmetic.
const RowMultiple = 24

// Rows locates the rows of a matrix. Row i starts at Data[Index[i]*Stride], or at Data[i*Stride]
// if Index is nil. A row that does not lie wholly inside Data (by convention, index -1) is absent:
// it reads as zeros, and writes to it are dropped.
type Rows struct {
	Data   []float32
	Stride int
	Index  []int32
}

// Panels is the right-hand matrix of a product, cut into panels of Width columns. Element (k, n)
// is Data[n/Width*Step + k*Stride + n%Width].
type Panels struct {
	Data   []float32
	Width  int // at most [ISA.PanelWidth]
	Stride int // from one row of a panel to the next
	Step   int // from one panel to the next
}

// PanelWidth returns the best [Panels.Width] for a matrix of n columns.
func (isa ISA) PanelWidth(n int) int {
	lanes, widest := isa.Lanes(), isas[isa].panel
	panels := max(1, (n+widest-1)/widest)
	return max(1, (n+panels*lanes-1)/(panels*lanes)) * lanes
}

// RowMajor views an ordinary matrix of n columns as panels, with no copy.
func RowMajor(isa ISA, data []float32, n, stride int) Panels {
	width := isa.PanelWidth(n)
	return Panels{Data: data, Width: width, Stride: stride, Step: width}
}

// Gemm describes the product
//
//	C[i][n] = clamp(start + Σ_t Σ_k A[t*TapStep+i][k] * B[t*K+k][n] + Residual[i][n])
//
// where start is C[i][n] if Accumulate is set, else Bias[n] if there is a bias, else zero. Terms
// are added in the order written, so a row's result does not depend on the other rows, or on how
// taps and depth are divided among accumulating calls. Rows of C must be distinct and must not
// overlap A or B; a row of Residual may be the same row of C.
type Gemm struct {
	M, N, K    int
	Taps       int // rows of A for each row of C; 0 means 1
	TapStep    int
	A          Rows
	B          Panels
	C          Rows
	Accumulate bool
	Bias       []float32 // optional
	Residual   Rows      // optional
	Clamp      bool      // limit results to [Lo, Hi]; NaN passes
	Lo, Hi     float32
}

// Run computes the product. It panics if B, Bias or an index is too short.
func (g *Gemm) Run(isa ISA) {
	if g.M <= 0 || g.N <= 0 {
		return
	}
	taps := max(g.Taps, 1)
	if uint(g.K) > MaxDepth || g.TapStep < 0 || g.B.Stride < 0 || g.B.Width < 1 || g.B.Width > isas[isa].panel {
		panic("simd: matrix product out of range")
	}
	var p gemmArgs
	p.rows, p.depth, p.taps, p.tapStep = g.M, g.K*floatSize, taps, g.TapStep
	p.bStride, p.zeros = g.B.Stride*floatSize, &zeros[0]
	p.lo, p.hi = g.Lo, g.Hi
	if g.Accumulate {
		p.accumulate = 1
	}
	if g.Clamp {
		p.clamp = 1
	}
	p.a.set(&g.A, (taps-1)*g.TapStep+g.M, g.K)
	p.c.set(&g.C, g.M, g.N)
	if g.Residual.Data != nil {
		p.residual.set(&g.Residual, g.M, g.N)
	}
	for n, b := 0, 0; n < g.N; n, b = n+g.B.Width, b+g.B.Step {
		p.column, p.columns = n*floatSize, min(g.B.Width, g.N-n)
		if g.K > 0 {
			_ = g.B.Data[b+(taps*g.K-1)*g.B.Stride+p.columns-1]
			p.b = &g.B.Data[b]
		}
		if g.Bias != nil {
			_ = g.Bias[n+p.columns-1]
			p.bias = &g.Bias[n]
		}
		gemmPanel(isa, &p)
	}
}

const floatSize = 4

// zeros stands in for absent rows. Nothing writes to it.
var zeros [MaxDepth]float32

// gemmArgs is the product of all rows with one panel. Lengths are in bytes, counts in items.
type gemmArgs struct {
	a, c, residual    rowTable
	b, bias, zeros    *float32
	bStride, depth    int
	rows, columns     int
	column            int // offset of the panel in rows of c and residual
	taps, tapStep     int
	accumulate, clamp int
	lo, hi            float32
}

// rowTable is [Rows] as kernels read it. A row is present if its offset is in [0, limit).
type rowTable struct {
	base          *float32
	index         *int32
	stride, limit int
}

func (t *rowTable) set(r *Rows, count, width int) {
	t.base, t.stride = unsafe.SliceData(r.Data), r.Stride*floatSize
	t.limit = max(len(r.Data)-width+1, 0) * floatSize
	if r.Index != nil {
		_ = r.Index[count-1]
		t.index = &r.Index[0]
	}
}

// row returns n values from byte offset skip of row i, or nil if the row is absent.
func (t *rowTable) row(i, skip, n int) []float32 {
	if t.index != nil {
		i = int(unsafe.Slice(t.index, i+1)[i])
	}
	if uint(i*t.stride) >= uint(t.limit) || n == 0 {
		return nil
	}
	return unsafe.Slice((*float32)(unsafe.Add(unsafe.Pointer(t.base), i*t.stride+skip)), n)
}

func gemmPanelPortable(p *gemmArgs) {
	depth, stride := p.depth/floatSize, p.bStride/floatSize
	var b []float32
	if depth > 0 {
		b = unsafe.Slice(p.b, (p.taps*depth-1)*stride+p.columns)
	}
	for i := range p.rows {
		c := p.c.row(i, p.column, p.columns)
		if c == nil {
			continue
		}
		var tile [16]float32
		sums := tile[:p.columns]
		if p.accumulate != 0 {
			copy(sums, c)
		} else if p.bias != nil {
			copy(sums, unsafe.Slice(p.bias, p.columns))
		}
		for t := 0; t < p.taps && depth > 0; t++ {
			a := p.a.row(t*p.tapStep+i, 0, depth)
			if a == nil {
				a = zeros[:depth]
			}
			addRowProduct(sums, a, b[t*depth*stride:], stride)
		}
		for n, r := range p.residual.row(i, p.column, p.columns) {
			sums[n] += r
		}
		if p.clamp != 0 {
			for n, s := range sums {
				sums[n] = min(max(s, p.lo), p.hi)
			}
		}
		copy(c, sums)
	}
}

// addRowProduct adds a·b to sums, eight columns at a time so that they stay in registers.
func addRowProduct(sums, a, b []float32, stride int) {
	n := 0
	for ; n+8 <= len(sums); n += 8 {
		s := (*[8]float32)(sums[n:])
		s0, s1, s2, s3, s4, s5, s6, s7 := s[0], s[1], s[2], s[3], s[4], s[5], s[6], s[7]
		for k, x := range a {
			w := (*[8]float32)(b[k*stride+n:])
			s0, s1, s2, s3 = s0+x*w[0], s1+x*w[1], s2+x*w[2], s3+x*w[3]
			s4, s5, s6, s7 = s4+x*w[4], s5+x*w[5], s6+x*w[6], s7+x*w[7]
		}
		*s = [8]float32{s0, s1, s2, s3, s4, s5, s6, s7}
	}
	for ; n < len(sums); n++ {
		s := sums[n]
		for k, x := range a {
			s += x * b[k*stride+n]
		}
		sums[n] = s
	}
}
