package cpu

import "github.com/bevrt/bevrt/internal/simd"

// Weights is the constant matrix of a layer, for products with all its rows. Unlike
// [Panels] it may be held in a form that takes fewer multiplications. Its results are as accurate,
// relative to each row of A as a whole, but an infinity in that row may give NaN. Where the node's
// precision or quantisation allows, it is held as in [Narrow], and each product narrows its own A.
type Weights struct {
	isa    ISA
	panels Panels
	paired *simd.Paired
	narrow *simd.Narrow
}

// PackWeights is [Pack] for the weights of a layer. It pays when products have 50 rows or more.
func PackWeights(b *Build, m Matrix) (Weights, error) {
	if m.Taps <= 1 || m.K%lineFloats == 0 { // no padding comes between the taps
		if narrow, err := PackNarrow(b, m); narrow != nil || err != nil {
			return narrow.weights(), err
		}
	}
	m.paired = m.worthPairing(b.ISA, max(m.Taps, 1)*m.K)
	panels, err := Pack(b, m)
	return m.weights(b.ISA, panels), err
}

func (n *Narrow) weights() Weights {
	if n == nil {
		return Weights{}
	}
	return Weights{panels: n.matrix.From(0, 0), narrow: n.matrix}
}

// preparesRows reports that a product starts with a pass over A.
func (w *Weights) preparesRows() bool { return w.paired != nil || w.narrow != nil }

// grain returns where a product of so many columns may be cut without waste.
func (w *Weights) grain(isa ISA, columns int) grain {
	width := isa.PanelWidth(columns) // paired panels divide it
	if w.paired != nil {
		return grain{isa.PairedTileRows(), width}
	}
	return grain{isa.TileRows(width), width}
}

// worthPairing requires enough work to hide the scaling of A, and dense weights: a matrix that
// selects or permutes is expected to be exact.
func (m *Matrix) worthPairing(isa ISA, depth int) bool {
	if !isa.PairingPays() || !isa.CanPair(depth, m.N) || !isa.CanPair(m.K, m.N) || min(depth, m.N) < 128 {
		return false
	}
	zeros := 0
	for n := range m.N {
		if m.Data[n*m.NStride+scatter(n, m.K)*m.KStride] == 0 {
			zeros++
		}
	}
	return 4*zeros < 3*m.N
}

// weights finishes the panels that m has been packed into.
func (m *Matrix) weights(isa ISA, panels Panels) Weights {
	w := Weights{isa: isa, panels: panels}
	if m.paired {
		w.paired = simd.Pair(isa, panels, max(m.Taps, 1)*m.K, m.N)
	}
	return w
}

// MultiplyRoom returns the scratch that [Weights.Multiply] needs for m rows of k values, taps included.
func MultiplyRoom(m, k int) int { return simd.PairedRoom(m, max(k, lineFloats)) }

// room is MultiplyRoom, or less if these weights allow.
func (w *Weights) room(m, k int) int {
	if !w.preparesRows() {
		return 0
	}
	return MultiplyRoom(m, k)
}

// Data returns the packed values, for the Next of the product before.
func (w *Weights) Data() []float32 { return w.panels.Data }

// Multiply runs g with these weights as its B. Its K is a multiple of the Matrix's. It works in scratch of at least [MultiplyRoom].
func (w *Weights) Multiply(g *Gemm, room []float32) {
	w.multiplyPart(g, 0, 0, room)
}

// multiplyPart is Multiply for the part that starts at a row, a multiple of 16, and a panel's first
// column. Unless it has all the rows, it needs room for g.N more values.
func (w *Weights) multiplyPart(g *Gemm, row, column int, room []float32) {
	if w.narrow != nil {
		narrowed := *g
		narrowed.A = w.narrow.Convert(room, g.A, max(g.Taps-1, 0)*g.TapStep+g.M, g.K)
		narrowed.RunNarrow(w.narrow, row, column)
		return
	}
	if w.paired == nil || g.K == 0 {
		g.B = w.panels.From(row, column)
		g.Run(w.isa)
		return
	}
	part := w.paired.Columns(column, g.N)
	if max(g.Taps, 1)*g.K < part.Depth() {
		part = part.Rows(w.isa, row, row+g.K, room[len(room)-g.N:])
	}
	g.RunPaired(w.isa, &part, room)
}

// scatter spreads the integers evenly, and with no period, over [0, limit).
func scatter(i, limit int) int {
	const golden = 0x9e3779b9
	return int(uint64(uint32(i)*golden) * uint64(limit) >> 32)
}
