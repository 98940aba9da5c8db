package simd

import "unsafe"

// The skipping kernel takes skipDepth values of each row and skipVectors vectors of columns at a
// time, so that its part of B stays in the first-level cache.
const skipDepth, skipVectors = 64, 8

// SkipColumns returns the columns that [Gemm.RunSkippingZeros] takes at a time.
func (isa ISA) SkipColumns() int { return skipVectors * isa.Lanes() }

// CanSkipZeros reports whether [Gemm.RunSkippingZeros] serves packed weights of k rows and n columns.
func (isa ISA) CanSkipZeros(k, n int) bool {
	return k > 0 && k%skipDepth == 0 && n > 0 && n%isa.SkipColumns() == 0
}

// RunSkippingZeros is like Run, but spends nothing on the zeros in A, as if all of B were finite.
// Each value that is left costs more, so it wins only if about a third or more are zero. It needs
// one tap, packed panels, and sizes for which [ISA.CanSkipZeros].
func (g *Gemm) RunSkippingZeros(isa ISA) {
	var p gemmArgs
	if !g.prepare(isa, &p, g.K) {
		return
	}
	if !isa.CanSkipZeros(g.K, g.N) || p.taps != 1 || g.B.Width != isas[isa].panel || g.B.Stride != g.B.Width || g.B.Step < 0 {
		panic("simd: the product cannot skip zeros")
	}
	columns, accumulate, residual := isa.SkipColumns(), p.accumulate, p.residual
	_ = g.B.From(g.K-1, g.N-g.B.Width).Data[g.B.Width-1]
	p.panelStep, p.columns, p.depth = g.B.Step*floatSize, columns, skipDepth*floatSize
	for n := 0; n < g.N; n += columns {
		p.accumulate, p.residual, p.clamp = accumulate, residual, 0
		p.c.skip, p.residual.skip = n*floatSize, n*floatSize
		if g.Bias != nil {
			p.bias = &g.Bias[n : n+columns][0]
		}
		for k := 0; k < g.K; k += skipDepth {
			p.b, p.a.skip = &g.B.From(k, n).Data[0], k*floatSize
			next := g.Next
			if k+skipDepth < g.K {
				next = g.B.From(k+skipDepth, n).Data
			} else {
				if n+columns < g.N {
					next = g.B.From(0, n+columns).Data
				}
				if g.Clamp {
					p.clamp = 1
				}
			}
			p.weights.set(next[:min(skipDepth*g.B.Width, len(next))], 1, 1)
			skippingPanels(isa, &p)
			p.accumulate, p.residual = 1, rowTable{}
		}
	}
}

// skippingPanelsPortable visits the zeros too: in scalar code the tests would cost what they save.
func skippingPanelsPortable(p *gemmArgs) {
	const width = 16
	for n := 0; n < p.columns; n += width {
		panel := *p
		panel.b, panel.columns = (*float32)(unsafe.Add(unsafe.Pointer(p.b), n/width*p.panelStep)), width
		panel.c.skip, panel.residual.skip = p.c.skip+n*floatSize, p.residual.skip+n*floatSize
		if p.bias != nil {
			panel.bias = &unsafe.Slice(p.bias, p.columns)[n]
		}
		gemmPanelPortable(&panel)
	}
}
