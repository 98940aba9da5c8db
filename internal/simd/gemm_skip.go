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
func (g *Gemm) RunSkippingZeros(isa ISA) { g.skipZeros(isa, isas[isa].panel, nil) }

// RunPairedSkippingZeros is [Gemm.RunSkippingZeros] with b in place of B. It makes no pairs.
func (g *Gemm) RunPairedSkippingZeros(isa ISA, b *Paired) {
	g.B = b.panels
	g.skipZeros(isa, isa.PairedWidth(), b)
}

func (g *Gemm) skipZeros(isa ISA, width int, paired *Paired) {
	var p gemmArgs
	if !g.prepare(isa, &p, g.K) {
		return
	}
	if !isa.CanSkipZeros(g.K, g.N) || p.taps != 1 || g.B.Width != width || g.B.Stride != g.B.Width || g.B.Step < 0 {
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
			next := g.B.From(k+skipDepth, n).Data
			if k+skipDepth == g.K {
				if next, p.clamp = g.Next, flag(g.Clamp); n+columns < g.N {
					next = g.B.From(0, n+columns).Data
				}
			}
			p.weights.set(next[:min(skipDepth*g.B.Width, len(next))], 1, 1)
			if paired == nil {
				skippingPanels(isa, &p)
			} else {
				p.rowScale, p.columnScale = &paired.rowScale[k : k+skipDepth][0], &paired.columnScale[n : n+columns][0]
				skippingScaledPanels(isa, &p)
			}
			p.accumulate, p.residual = 1, rowTable{}
		}
	}
}

func skippingScaledPanelsPortable(p *gemmArgs) { skippingPanelsPortable(p) }

func skippingPanelsPortable(p *gemmArgs) {
	width := p.bStride / floatSize
	b := unsafe.Slice(p.b, (p.columns/width-1)*p.panelStep/floatSize+skipDepth*width)
	scale := func(scales *float32, i int) float32 {
		if scales == nil {
			return 1
		}
		return unsafe.Slice(scales, i+1)[i]
	}
	for i := range p.rows {
		var tile, products [skipVectors * 4]float32
		for k, x := range p.a.row(i, skipDepth) {
			for n := 0; x != 0 && n < len(products); n++ {
				products[n] += x * scale(p.rowScale, k) * b[n/width*p.panelStep/floatSize+k*width+n%width]
			}
		}
		c := p.c.row(i, p.columns)
		sums := p.begin(tile[:], c)
		for n, product := range products {
			sums[n] += product * scale(p.columnScale, n)
		}
		p.finish(sums, i)
		copy(c, sums)
	}
}
