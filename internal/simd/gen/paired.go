package main

import (
	"math"

	"github.com/bevrt/bevrt/internal/simd/gen/vec"
)

var pairedFamily = vec.Family{Name: "paired", Kernels: []vec.Kernel{
	{Name: "pairedPanel", Params: "p *gemmArgs", Only: onlyX86, Emit: emitPaired},
	{Name: "normaliseRows", Params: "p *gemmArgs", Only: onlyX86, Emit: emitNormalise},
	{Name: "scalePanel", Params: "b *float32, rows int, byColumn, byRow, squares *float32", Only: onlyX86, Emit: emitScalePanel},
}}

// Terms come in groups of 16: five times a pair and a single, then a single. That gives the adders
// about as much to do as the multipliers. Pairs start at even places.
const (
	pairGroup     = 16
	groupBytes    = 4 * pairGroup
	pairedVectors = 2 // a wider tile would want B faster than the second-level cache gives it
)

var triples = []struct{ pair, single int }{{0, 2}, {4, 3}, {6, 8}, {10, 9}, {12, 14}}

// newPaired starts a kernel on normalised rows. Those of a tile are interleaved, a group at a time.
func newPaired(m *vec.Machine) *gemm {
	g := newGemm(m, pairedVectors)
	g.paired = true
	// Beside the sums there are three rows of B, two values of A and two factors.
	g.vectors, g.rows = pairedVectors, min(maxTileRows, (m.Vectors-3*pairedVectors-4)/pairedVectors)
	return g
}

// emitPaired emits the product of normalised rows with one panel of balanced weights.
func emitPaired(m *vec.Machine) {
	g := newPaired(m)
	g.reserveCarry()
	tile, factors := g.Int(g.arg("tiles")), g.Int(g.arg("factors"))
	g.eachTile(func() {
		sums := g.newSums()
		g.fill(sums, g.Int(g.arg("columnStart")))
		g.blocked(sums, func() { g.sumPairs(sums, g.Int(tile)) })

		for row := range sums {
			factor := func(name string) vec.Vec {
				return g.Broadcast(factors.Field("rowFactors_" + name).Plus(row * wordSize))
			}
			scale, start := factor("scale"), factor("start")
			for _, sum := range sums[row] {
				g.MulAddInto(sum, scale, start)
			}
		}
		g.scaleColumns(sums)
		g.finish(sums)
		g.Inc(tile, g.arg("tileStep"))
		g.Inc(factors, vec.Imm(g.rows*wordSize))
	})
}

// scaleColumns multiplies the sums by their columns' scales, and adds C or the bias.
func (g *gemm) scaleColumns(sums [][]vec.Vec) {
	add := func(base func(row int) vec.Int) {
		scales := g.Int(g.arg("columnScale"))
		for v := range g.vectors {
			scale := g.Load(scales.At(v*g.Bytes()), vec.Whole)
			for row := range sums {
				g.MulAddInto(sums[row][v], scale, g.Load(base(row).At(v*g.Bytes()), vec.Whole))
			}
		}
	}
	g.IfElse(vec.Is(g.arg("accumulate"), vec.Ne, vec.Imm(0)), func() {
		add(func(row int) vec.Int { return g.Int(g.cRows.Plus(row * wordSize)) })
	}, func() {
		bias := g.bias()
		add(func(int) vec.Int { return bias })
	})
}

func (g *gemm) sumPairs(sums [][]vec.Vec, a vec.Int) {
	b, k, rowBytes := g.Int(g.arg("b")), g.Int(vec.Imm(0)), g.vectors*g.Bytes()
	weights := func(term int) (list []vec.Vec) {
		for v := range g.vectors {
			list = append(list, g.Load(b.At(term*rowBytes+v*g.Bytes()), vec.Whole))
		}
		return list
	}
	value := func(row, term int) vec.Addr { return a.At(row*groupBytes + 4*term) }
	g.DoWhile(vec.Is(k, vec.Lt, g.arg("depth")), func() {
		g.advanceStreams()
		// Single terms run half a tile ahead of the pairs, so that no sum waits for a result. Every row
		// still takes its terms in the same order.
		var single []vec.Vec
		addSingle := func(count int) {
			row, term := count%g.rows, pairGroup-1
			if count/g.rows < len(triples) {
				term = triples[count/g.rows].single
			}
			if row == 0 {
				single = weights(term)
			}
			g.step(sums[row:row+1], single, func(int) vec.Addr { return value(row, term) })
		}
		lead := g.rows / 2
		for count := range lead {
			addSingle(count)
		}
		for i, t := range triples {
			b0, b1 := weights(t.pair), weights(t.pair+1)
			for row := range sums {
				a0, a1 := g.Broadcast(value(row, t.pair)), g.Broadcast(value(row, t.pair+1))
				for v, sum := range sums[row] {
					g.AddProduct(sum, g.Add(a0, b1[v]), g.Add(a1, b0[v]))
				}
				addSingle(lead + i*g.rows + row)
			}
		}
		for row := lead; row < g.rows; row++ {
			addSingle(len(triples)*g.rows + row)
		}
		g.Inc(a, vec.Imm(g.rows*groupBytes))
		g.Inc(b, vec.Imm(pairGroup*rowBytes))
		g.Inc(k, vec.Imm(groupBytes))
		g.endBlock(sums, k)
	})
}

// emitNormalise emits the copy of A into tiles, scaled as B requires and then by a power of two for each row.
// A tile's rows are all measured before any is scaled, so that nothing waits for a reduction.
func emitNormalise(m *vec.Machine) {
	g := newPaired(m)
	tileRows, words := g.rows, make([]uint32, pairGroup)
	g.rows = 1
	for _, t := range triples {
		words[t.pair] = math.MaxUint32
	}
	var starts []vec.Vec
	for first := 0; first < pairGroup; first += m.Lanes {
		starts = append(starts, g.Load(g.Pointer(g.Table("pairStarts", words...)).At(4*first), vec.Whole))
	}
	tile, factors := g.Int(g.arg("tiles")), g.Int(g.arg("factors"))
	eachRow := func(visit func(row, factors vec.Int)) {
		row, f := g.Int(tile), g.Int(factors)
		g.Repeat(tileRows, func() {
			visit(row, f)
			g.Inc(row, vec.Imm(groupBytes))
			g.Inc(f, vec.Imm(wordSize))
		})
	}
	// eachVector moves to through a tile, and gives the offset in a row of A and the place in the group.
	eachVector := func(to vec.Int, length string, visit func(k vec.Int, to vec.Addr, i int)) {
		k := g.Int(vec.Imm(0))
		g.DoWhile(vec.Is(k, vec.Lt, g.arg(length)), func() {
			for i := range starts {
				visit(k, to.At(i*g.Bytes()), i)
				g.Inc(k, vec.Imm(g.Bytes()))
			}
			g.Inc(to, vec.Imm(tileRows*groupBytes))
		})
	}
	magnitude := g.Bits(math.MaxInt32)
	g.DoWhile(vec.Is(g.left, vec.Gt, vec.Imm(0)), func() {
		eachRow(func(row, f vec.Int) {
			to, weights, total, largest := g.Int(row), g.Int(g.arg("rowScale")), g.Zero(), g.Zero()
			g.eachTap(func() {
				src := g.locateInputs(g.tapFirst)[0]
				later := g.Pointer(src.Index(g.Int(g.arg("ahead")), 1))
				eachVector(to, "depth", func(k vec.Int, to vec.Addr, _ int) {
					g.Prefetch(later.Index(k, 1))
					x := g.Mul(g.Load(src.Index(k, 1), vec.Whole), g.Load(weights.Index(k, 1), vec.Whole))
					g.Store(to, x, vec.Whole)
					x = g.And(x, magnitude)
					g.AddTo(total, x)
					g.Assign(largest, g.Max(largest, x))
				})
				g.Inc(weights, g.arg("depth"))
			})
			// Halving the sum of two exponents takes the geometric mean.
			mean := g.Mul(g.Reduce(total, g.Add), g.Broadcast(g.arg("perTerm")))
			scale := g.ShiftRight(g.AddInts(mean, g.Reduce(largest, g.Max)), 1)
			g.StoreFirst(f.Field("rowFactors_scale"), g.And(scale, g.Bits(0x7f800000)))
			g.Inc(g.first, vec.Imm(1))
			g.Dec(g.left, vec.Imm(1))
		})
		eachRow(func(row, f vec.Int) {
			scale := g.Broadcast(f.Field("rowFactors_scale"))
			inverse, start := g.SubInts(g.Bits(0x7f000000), scale), g.Zero()
			eachVector(g.Int(row), "wholeDepth", func(_ vec.Int, at vec.Addr, i int) {
				x := g.Mul(g.Load(at, vec.Whole), inverse)
				g.Store(at, x, vec.Whole)
				g.SubProduct(start, x, g.And(g.OddLanes(x), starts[i]))
			})
			g.StoreFirst(f.Field("rowFactors_start"), g.Mul(g.Reduce(start, g.Add), scale))
		})
		g.Inc(tile, g.arg("tileStep"))
		g.Inc(factors, vec.Imm(tileRows*wordSize))
	})
}

// emitScalePanel emits the scaling of a panel, which adds the squares in each row to a total.
func emitScalePanel(m *vec.Machine) {
	b, rows, byRow, squares := m.Arg("b"), m.Arg("rows"), m.Arg("byRow"), m.Arg("squares")
	columns := (&gemm{Machine: m, vectors: pairedVectors}).loadWeights(m.Arg("byColumn"))
	m.While(vec.Is(rows, vec.Gt, vec.Imm(0)), func() {
		row, total := m.Broadcast(byRow.At(0)), m.Zero()
		for _, column := range columns {
			x := m.Mul(m.Mul(m.Load(b.At(0), vec.Whole), column), row)
			m.Store(b.At(0), x, vec.Whole)
			m.AddProduct(total, x, x)
			m.Inc(b, vec.Imm(m.Bytes()))
		}
		m.StoreFirst(squares.At(0), m.Add(m.Reduce(total, m.Add), m.Broadcast(squares.At(0))))
		m.Inc(byRow, vec.Imm(4))
		m.Inc(squares, vec.Imm(4))
		m.Dec(rows, vec.Imm(1))
	})
}
