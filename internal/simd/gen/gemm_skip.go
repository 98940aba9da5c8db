package main

import "github.com/bevrt/bevrt/internal/simd/gen/vec"

const (
	skipVectors = 8  // of sums: as many multiply-adds as can be in flight
	skipDepth   = 64 // values of a row at a time, one bit each
)

// emitSkipping emits the product that visits only the values of A that are not zero. Rows have
// their zeros in different places, so the tile is one row, and every multiply-add loads its weights.
//
// Scaled weights are those of a paired product: their panels are narrower, and their rows and
// columns have been divided by factors that the kernel puts back.
func emitSkipping(m *vec.Machine, scaled bool) {
	g := newGemm(m, skipVectors)
	g.rows, g.vectors = 1, skipVectors
	panelVectors := widestTile(m)
	var buffers [2]vec.Int // take turns to hold a scaled row
	if scaled {
		panelVectors, buffers = pairedVectors, [2]vec.Int{m.LocalVectors(skipDepth / m.Lanes), m.LocalVectors(skipDepth / m.Lanes)}
	}
	panelBytes := panelVectors * m.Bytes()
	panelStep := g.Int(g.arg("panelStep"))
	// eachPanel visits the same place in the panels that lie side by side under the tile.
	eachPanel := func(p vec.Int, visit func(first int, p vec.Int)) {
		for first := 0; first < skipVectors; first += panelVectors {
			if first > 0 {
				g.Inc(p, panelStep)
			}
			visit(first, p)
		}
	}
	prefetch := func(table string, p vec.Int, rows, bytes int, fetch func(vec.Addr)) {
		ahead := g.Int(g.args.Field("gemmArgs_"+table, "rowTable_stride"))
		g.Times(ahead, vec.Imm(rows))
		for offset := 0; offset < bytes; offset += cacheLine {
			fetch(p.Index(ahead, 1).Plus(offset))
		}
	}
	// A row's bits are found one row early, so that the loop over them can start at once.
	next, nextBits := g.NewInt(), g.NewInt()
	scan := func() {
		g.locate("a", g.first, g.arg("zeros"), func(_ int, p vec.Int) { g.Set(next, p) })
		g.Set(nextBits, g.NonZeros(next.At(0)))
		prefetch("a", next, 2, 4*skipDepth, g.Prefetch)
		if scaled {
			scales := g.Int(g.arg("rowScale"))
			for offset := 0; offset < 4*skipDepth; offset += g.Bytes() {
				g.Store(buffers[0].At(offset), g.Mul(g.Load(next.At(offset), vec.Whole), g.Load(scales.At(offset), vec.Whole)), vec.Whole)
			}
			g.Set(next, buffers[0])
			g.Set(buffers[0], buffers[1])
			g.Set(buffers[1], next)
		}
	}
	output := func(table string, slot, absent vec.Addr) {
		g.locate(table, g.first, absent, func(_ int, p vec.Int) {
			g.Set(slot, p)
			g.If(vec.Is(g.arg("accumulate"), vec.Eq, vec.Imm(0)), func() { // later passes find the rows in cache
				prefetch(table, p, 6, skipVectors*g.Bytes(), g.PrefetchFar)
			})
		})
	}
	scan()
	g.DoWhile(vec.Is(g.left, vec.Gt, vec.Imm(0)), func() {
		output("c", g.cRows, g.spareRowPtr)
		g.If(g.hasResidual(), func() { output("residual", g.residualRows, g.arg("zeros")) })
		a, bits := g.Int(next), g.Int(nextBits)
		g.Inc(g.first, vec.Imm(1))
		g.Dec(g.left, vec.Imm(1))
		scan()

		// Each row fetches one row of the next call's weights.
		at := g.args.Field("gemmArgs_weights", "stream_at")
		coming := g.Int(at)
		g.If(vec.Is(coming, vec.Below, g.args.Field("gemmArgs_weights", "stream_end")), func() {
			eachPanel(coming, func(_ int, p vec.Int) {
				for offset := 0; offset < panelBytes; offset += cacheLine {
					g.PrefetchFar(p.At(offset))
				}
			})
			g.Inc(at, vec.Imm(panelBytes))
		})

		var sums [][]vec.Vec
		if scaled {
			prefetch("c", g.Int(g.cRows), 0, skipVectors*g.Bytes(), g.Prefetch) // it is read last
			sums = g.newSums()
			for _, sum := range sums[0] {
				g.Clear(sum)
			}
		} else {
			sums = g.start()
		}
		b := g.Int(g.arg("b"))
		g.EachBit(bits, func(k vec.Int) {
			x := g.Broadcast(a.Index(k, 4))
			g.Times(k, vec.Imm(panelBytes))
			g.Inc(k, b)
			eachPanel(k, func(first int, weights vec.Int) {
				for v := range panelVectors {
					g.AddProductAt(sums[0][first+v], x, weights.At(v*g.Bytes()))
				}
			})
		})
		if scaled {
			g.scaleColumns(sums)
		}
		g.finish(sums)
	})
}
