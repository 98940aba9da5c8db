package simd

import (
	"math"
	"slices"
	"unsafe"
)

// Paired is a constant matrix prepared for Winograd's inner product of 1968:
//
//	a₀b₀ + a₁b₁ = (a₀+b₁)(a₁+b₀) − a₀a₁ − b₀b₁
//
// The last two terms are summed once for each row of A and each column of B, so two additions take
// the place of one multiply-add. Where the adders are separate units, and otherwise idle, a mix of
// pairs and single terms does up to 1.45 times the work that the multipliers could.
//
// The identity is accurate only if a and b are of one size. So the columns and then the rows of B
// are scaled to a root mean square of 1, and each row of A is scaled to match as it is used. The
// error is then like that of a plain sum of dense terms. But it is relative to the row as a whole,
// and an infinity in A gives NaN.
type Paired struct {
	panels                Panels
	rowScale, columnScale []float32 // what B has been divided by
	start                 []float32 // −Σ b₀b₁ of each column
}

// pairGroup is the period of the pattern of pairs and single terms.
const pairGroup = 16

func startsPair(k int) bool { return 0b0001_0100_0101_0001>>(k%pairGroup)&1 != 0 }

// CanPair reports whether [Pair] takes a matrix of k rows and n columns.
func (isa ISA) CanPair(k, n int) bool {
	return k > 0 && k%pairGroup == 0 && k <= MaxChannels && n > 0 && n%isa.PairedWidth() == 0
}

// PairedWidth returns the width of the panels that [Pair] takes.
func (isa ISA) PairedWidth() int { return 2 * isa.Lanes() }

// PairedTileRows returns the rows that [Gemm.RunPaired] takes at a time.
func (isa ISA) PairedTileRows() int { return isas[isa].pairedRows }

// Pair prepares packed panels in place. It returns nil, and leaves them as they are, if their values
// are not finite or are extreme.
func Pair(isa ISA, b Panels, k, n int) *Paired {
	if !isa.CanPair(k, n) || b.Width != isa.PairedWidth() || b.Stride != b.Width {
		panic("simd: the matrix cannot be paired")
	}
	p := &Paired{panels: b, rowScale: make([]float32, k), columnScale: make([]float32, n)}
	for column := 0; column < n; column += b.Width {
		panel := b.From(0, column)
		squares := Gemm{M: 1, N: b.Width, Taps: k, TapStep: 1, A: Rows{Data: panel.Data, Stride: b.Width}, B: panel, C: Rows{Data: p.columnScale[column:]}}
		squares.RunDepthwise(isa)
	}
	byColumn := rootMeans(p.columnScale, k)
	if largest := slices.Max(p.columnScale); !(largest > 1e-9 && largest < 1e9) {
		return nil
	}
	scale := func(byColumn, byRow, squares []float32) {
		for column := 0; column < n; column += b.Width {
			scalePanel(isa, &b.From(0, column).Data[:k*b.Width][0], k, &byColumn[column], &byRow[0], &squares[0])
		}
	}
	ones := slices.Repeat([]float32{1}, max(k, n))
	scale(byColumn, ones, p.rowScale)
	byRow := rootMeans(p.rowScale, n)
	// After a ReLU every a₀a₁ is positive, and the sums would drift far from zero. Changing the signs
	// of both factors of a term in every other pair stops that.
	for row, pairs := 0, 0; row < k; row++ {
		if !startsPair(row) {
			continue
		}
		if pairs++; pairs%2 == 0 {
			byRow[row], p.rowScale[row] = -byRow[row], -p.rowScale[row]
		}
	}
	scale(ones, byRow, make([]float32, k))
	*p = p.Rows(isa, 0, k, make([]float32, n))
	return p
}

// rootMeans turns sums of count squares into root mean squares, and returns their reciprocals, with
// zero for zero.
func rootMeans(sums []float32, count int) []float32 {
	reciprocals := make([]float32, len(sums))
	for i, sum := range sums {
		if sums[i] = float32(math.Sqrt(float64(sum) / float64(count))); sums[i] > 0 {
			reciprocals[i] = 1 / sums[i]
		}
	}
	return reciprocals
}

// Depth returns the number of rows.
func (p *Paired) Depth() int { return len(p.rowScale) }

// Columns returns count columns from first on; both are multiples of the width of a panel.
func (p *Paired) Columns(first, count int) Paired {
	return Paired{p.panels.From(0, first), p.rowScale, p.columnScale[first:][:count], p.start[first:][:count]}
}

// Rows returns rows [from, to); both are multiples of 16. It costs as much as a few rows of a
// product, and room for one row.
func (p *Paired) Rows(isa ISA, from, to int, room []float32) Paired {
	part := Paired{p.panels.From(from, 0), p.rowScale[from:to], p.columnScale, room[:len(p.columnScale)]}
	// A row of zeros leaves just the products within B.
	factors, ones := [mostTileRows]rowFactors{{scale: -1}}, [32]float32{}
	for i := range ones {
		ones[i] = 1
	}
	g := Gemm{M: 1, N: len(part.start), K: to - from, B: part.panels, C: Rows{Data: part.start}}
	var args gemmArgs
	g.prepare(isa, &args, g.K)
	args.factors, args.columnStart, args.columnScale, args.depth = &factors[0], &zeros[0], &ones[0], g.K*floatSize
	args.tiles, args.blockMask = &zeros[0], blockDepth*floatSize-1
	for n := 0; n < g.N; n += g.B.Width {
		g.selectPanel(&args, n, n/g.B.Width*g.B.Step, g.K)
		pairedPanel(isa, &args)
	}
	return part
}

// rowFactors belongs to a normalised row of A. Its scale is the geometric mean of the mean and the
// largest magnitude, rounded down to a power of two. That cannot overflow as squares do, and is near
// the root mean square for dense and sparse rows alike.
type rowFactors struct {
	start float32 // −Σ a₀a₁, times scale
	scale float32 // what the row has been divided by
}

// PairedRoom returns the scratch that [Gemm.RunPaired] needs for m rows of k values.
func PairedRoom(m, k int) int { return (m + mostTileRows) * (k + 2) }

// RunPaired is like Run, with b in place of B. Its sizes are Taps*K and N, and K is a multiple of 16.
func (g *Gemm) RunPaired(isa ISA, b *Paired, room []float32) {
	depth := max(g.Taps, 1) * g.K
	if depth != len(b.rowScale) || g.N != len(b.start) || g.K%pairGroup != 0 {
		panic("simd: the product does not match its paired matrix")
	}
	product := *g
	product.B = b.panels
	var p gemmArgs
	if !product.prepare(isa, &p, g.K) {
		return
	}
	room = room[:PairedRoom(g.M, depth)]
	p.tiles, p.tileStep = &room[0], isa.PairedTileRows()*depth*floatSize
	p.factors = (*rowFactors)(unsafe.Pointer(&room[(g.M+mostTileRows)*depth]))
	p.rowScale, p.depth, p.wholeDepth, p.perTerm = &b.rowScale[0], g.K*floatSize, depth*floatSize, 1/float32(depth)
	p.ahead = p.a.stride * (normaliseAhead/g.K + 1)
	normaliseRows(isa, &p)
	product.K, p.taps = depth, 1 // the taps now lie end to end
	product.passes(isa, &p, b)
}

// normaliseAhead is how many values ahead A is prefetched.
const normaliseAhead = 1024
