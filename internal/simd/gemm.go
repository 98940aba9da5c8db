package simd

import "unsafe"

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

// TileRows returns the rows that the kernel takes at a time for panels of the given width.
func (isa ISA) TileRows(width int) int {
	if panel := isas[isa].panel; width > panel*3/4 || isa == NEON && width > panel/2 {
		return 6
	}
	return 8
}

// RowMajor views an ordinary matrix of n columns as panels, with no copy.
func RowMajor(isa ISA, data []float32, n, stride int) Panels {
	width := isa.PanelWidth(n)
	return Panels{Data: data, Width: width, Stride: stride, Step: width}
}

// From returns the matrix that starts at the given row and column, a multiple of Width.
func (p Panels) From(row, column int) Panels {
	p.Data = p.Data[min(column/p.Width*p.Step+row*p.Stride, len(p.Data)):]
	return p
}

// Gemm describes the product
//
//	C[i][n] = clamp(start + Σ_t Σ_k A[t*TapStep+i][k] * B[t*K+k][n] + Residual[i][n])
//
// where start is C[i][n] if Accumulate is set, else Bias[n] if there is a bias, else zero. The
// order of the sum depends on Taps and K alone, so a row's result does not depend on the other
// rows. Rows of C must be distinct and must not overlap A or B; a row of Residual may be the same
// row of C.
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
	// Blocked sums the terms in short blocks, and then the blocks. That costs a few percent, and
	// about halves the rounding error of a long sum.
	Blocked bool
	Clamp   bool // limit results to [Lo, Hi]; NaN passes
	Lo, Hi  float32
	// Memory to bring into cache meanwhile, all optional: Next starts with the B of the caller's
	// next product, NextRows is its A, and Fetch is anything else that it needs soon.
	Next, NextRows, Fetch []float32
}

// passDepth is the most rows of B in one pass over C. It keeps a panel, the next one, and a block
// of A in the second-level cache together.
const passDepth = 640

// Run computes the product. It panics if B, Bias or an index is too short.
func (g *Gemm) Run(isa ISA) {
	var p gemmArgs
	if g.prepare(isa, &p, g.K) {
		g.passes(isa, &p, nil)
	}
}

// passes runs the kernel, the paired one if paired is set, over all of B.
func (g *Gemm) passes(isa ISA, p *gemmArgs, paired *Paired) {
	taps := p.taps
	if p.tileRows = isa.TileRows(g.B.Width); paired != nil {
		p.tileRows = isa.PairedTileRows()
	}
	if g.Fetch != nil || g.NextRows != nil {
		values := g.M * taps * g.K * ((g.N + g.B.Width - 1) / g.B.Width)
		p.data.set(g.Fetch, values, p.tileRows)
		p.nextRows.set(g.NextRows, values, p.tileRows)
	}
	passTaps, passK := taps, g.K
	switch {
	case p.format.integer(): // a sum is exact only while it stays in its register
	case g.K > passDepth:
		passTaps, passK = 1, (evenShare(g.K, passDepth)+15)&^15
	case taps*g.K > passDepth:
		passTaps = evenShare(taps, passDepth/g.K)
	}
	for tap, k := 0, 0; tap < taps; {
		depth := min(passK, g.K-k)
		p.taps = min(passTaps, taps-tap)
		row, rows := tap*g.K+k, p.taps*depth
		p.depth, p.firstTap, p.a.skip = depth*floatSize, tap*g.TapStep, k*floatSize
		if k += depth; k == g.K {
			tap, k = tap+p.taps, 0
		}
		after := g.Next
		if tap < taps {
			after = g.B.Data[(row+rows)*g.B.Stride:]
		} else {
			p.clamp = flag(g.Clamp)
		}
		g.pass(isa, p, paired, row, rows, after)
		p.accumulate, p.residual = 1, rowTable{}
		if paired != nil { // the corrections are for the whole sum, and have now been made
			p.tiles = &unsafe.Slice(p.tiles, rows*p.tileRows+1)[rows*p.tileRows]
			for i, factors := 0, unsafe.Slice(p.factors, g.M); i < g.M; i++ {
				factors[i].start = 0
			}
		}
	}
}

// evenShare returns the size of the fewest equal parts of total that are no larger than limit.
func evenShare(total, limit int) int {
	parts := (total + limit - 1) / limit
	return (total + parts - 1) / parts
}

// pass multiplies by some rows of every panel. While on each it fetches the next, and then after.
func (g *Gemm) pass(isa ISA, p *gemmArgs, paired *Paired, row, rows int, after []float32) {
	size := 0 // of what to fetch; the rows of an unpacked panel are not one stretch of memory
	if g.B.Stride == g.B.Width {
		size = rows * g.B.Stride
	}
	for n, b := 0, row*g.B.Stride; n < g.N; n, b = n+g.B.Width, b+g.B.Step {
		g.selectPanel(p, n, b, rows)
		next := after
		if n+g.B.Width < g.N && rows > 0 {
			next = g.B.Data[b+g.B.Step:]
		}
		p.weights.set(next[:min(size, len(next))], g.M*rows, p.tileRows)
		if paired == nil {
			p.panel(isa)
			continue
		}
		if p.columnStart, p.columnScale = &zeros[0], &paired.columnScale[n]; row == 0 {
			p.columnStart = &paired.start[n]
		}
		pairedPanel(isa, p)
	}
}

// stream is memory that a kernel prefetches as it works. The addresses are only hints.
type stream struct{ at, end, step uintptr }

// set spreads the fetching of data over the reading of so many values of A.
func (s *stream) set(data []float32, values, tileRows int) {
	if len(data) == 0 || values == 0 {
		s.at = s.end
		return
	}
	s.at = uintptr(unsafe.Pointer(&data[0]))
	s.end = s.at + uintptr(len(data)*floatSize)
	s.step = uintptr(len(data) * cacheLine * tileRows / values) // a step for each line of a tile
}

// RunDepthwise is like Run, but each column has its own filter and K is unused:
//
//	C[i][n] = clamp(start + Σ_t A[t*TapStep+i][n] * B[t][n] + Residual[i][n])
func (g *Gemm) RunDepthwise(isa ISA) {
	var p gemmArgs
	if !g.prepare(isa, &p, g.N) {
		return
	}
	p.clamp = flag(g.Clamp)
	for n, b := 0, 0; n < g.N; n, b = n+g.B.Width, b+g.B.Step {
		g.selectPanel(&p, n, b, p.taps)
		p.a.skip = p.c.skip
		depthwisePanel(isa, &p)
	}
}

// prepare fills in what all panels share, and reports whether there is anything to do.
func (g *Gemm) prepare(isa ISA, p *gemmArgs, widthOfA int) bool {
	if g.M <= 0 || g.N <= 0 {
		return false
	}
	if g.K < 0 || g.TapStep < 0 || g.B.Stride < 0 || g.B.Width < 1 || g.B.Width > isas[isa].panel {
		panic("simd: matrix product out of range")
	}
	p.rows, p.taps, p.tapStep = g.M, max(g.Taps, 1), g.TapStep
	p.bStride, p.zeros, p.padding, p.lo, p.hi = g.B.Stride*floatSize, &zeros[0], &zeros[0], g.Lo, g.Hi
	if p.blockMask = -1; g.Blocked && g.K > blockDepth {
		p.blockMask = blockDepth*floatSize - 1
	}
	p.accumulate = flag(g.Accumulate)
	p.a.set(&g.A, (p.taps-1)*g.TapStep+g.M, widthOfA)
	p.c.set(&g.C, g.M, g.N)
	if g.Residual.Data != nil {
		p.residual.set(&g.Residual, g.M, g.N)
	}
	return true
}

// selectPanel points p at the columns from n, and the given rows of B from offset b.
func (g *Gemm) selectPanel(p *gemmArgs, n, b, rows int) {
	p.c.skip, p.residual.skip, p.columns = n*floatSize, n*floatSize, min(g.B.Width, g.N-n)
	if rows > 0 {
		_ = g.B.Data[b+(rows-1)*g.B.Stride+p.columns-1]
		p.b = &g.B.Data[b]
	}
	if g.Bias != nil {
		_ = g.Bias[n+p.columns-1]
		p.bias = &g.Bias[n]
	}
}

// blockDepth is the terms in a block of a [Gemm.Blocked] sum.
const blockDepth = 64

const mostTileRows = 8

func flag(b bool) int {
	if b {
		return 1
	}
	return 0
}

const floatSize, cacheLine = 4, 64

// zeros stands in for absent rows. Nothing writes to it.
var zeros [mostTileRows * MaxChannels]float32

// gemmArgs is the product of all rows with one panel. Lengths are in bytes, counts in items.
type gemmArgs struct {
	a, c, residual          rowTable
	b, bias, zeros          *float32
	padding                 *float32 // stands in for absent rows of a
	bStride, depth          int
	blockMask               int // a block of the sum ends where the offset in a row has none of these bits
	panelStep               int
	rows, columns           int
	taps, tapStep, firstTap int // the last two count entries of a
	weights, data, nextRows stream
	accumulate, clamp       int
	lo, hi                  float32
	tileRows                int

	// For paired products.
	tiles                              *float32 // of normalised rows
	wholeDepth                         int      // of all taps
	tileStep                           int
	perTerm                            float32 // the reciprocal of the depth
	factors                            *rowFactors
	rowScale, columnStart, columnScale *float32
	ahead                              int // from a row of a to the one to prefetch

	// For narrow products, which also use tiles, tileStep, ahead and the two scales.
	format                      Format
	offsetsBefore, offsetsAfter *int32
	step                        float32
	offset                      int32
}

// rowTable is [Rows] as kernels read it. A row is present if its offset is in [0, limit), and is
// used from skip bytes on.
type rowTable struct {
	base                *float32
	index               *int32
	stride, limit, skip int
}

func (t *rowTable) set(r *Rows, count, width int) {
	t.base, t.stride = unsafe.SliceData(r.Data), r.Stride*floatSize
	t.limit = max(len(r.Data)-width+1, 0) * floatSize
	if r.Index != nil {
		_ = r.Index[count-1]
		t.index = &r.Index[0]
	}
}
