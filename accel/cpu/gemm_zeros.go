package cpu

import "github.com/bevrt/bevrt/internal/simd"

// The percentages of non-zero values under which skipping the zeros beats a plain product, and a
// paired one.
const skipBelowPlain, skipBelowPaired = 70, 53

// WorthSkipping reports whether a product with constant weights should skip the zeros in its input,
// as a ReLU leaves them. It looks at a sample of the rows, the same for any number of threads.
func WorthSkipping(isa ISA, a Rows, rows, depth, columns int) bool {
	return sparserThan(skipBelowPlain, isa, a, rows, depth, columns)
}

func (w *Weights) worthSkipping(a Rows, rows, depth, columns int) bool {
	if w.paired != nil {
		return sparserThan(skipBelowPaired, w.isa, a, rows, depth, columns)
	}
	// Weights that turned out too extreme to pair are left in narrow panels.
	return w.narrow == nil && w.panels.Width == w.isa.PanelWidth(columns) && WorthSkipping(w.isa, a, rows, depth, columns)
}

func sparserThan(percent int, isa ISA, a Rows, rows, depth, columns int) bool {
	const samples, run = 24, 64
	if isa == simd.Portable || rows < 2*leastRows || !isa.CanSkipZeros(depth, columns) {
		return false
	}
	zeros := 0
	for i := range samples {
		for _, x := range a.Data[scatter(i, rows)*a.Stride+i*run%depth:][:run] {
			if x == 0 {
				zeros++
			}
		}
	}
	return zeros > samples*run*(100-percent)/100
}

// multiplySkipping is multiplyPart, with all the rows, on the kernel that skips zeros.
func (w *Weights) multiplySkipping(g *Gemm, column int) {
	if w.paired == nil {
		g.B = w.panels.From(0, column)
		g.RunSkippingZeros(w.isa)
		return
	}
	part := w.paired.Columns(column, g.N)
	g.RunPairedSkippingZeros(w.isa, &part)
}
