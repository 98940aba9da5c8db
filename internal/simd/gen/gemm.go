package main

import (
	"slices"

	"github.com/bevrt/bevrt/internal/simd/gen/vec"
)

var gemmFamily = vec.Family{Name: "gemm", Kernels: []vec.Kernel{
	{Name: "gemmPanel", Params: "p *gemmArgs", Emit: func(m *vec.Machine) { emitPanel(m, false) }},
	{Name: "depthwisePanel", Params: "p *gemmArgs", Emit: func(m *vec.Machine) { emitPanel(m, true) }},
	{Name: "skippingPanels", Params: "p *gemmArgs", Emit: func(m *vec.Machine) { emitSkipping(m, false) }},
	{Name: "skippingScaledPanels", Params: "p *gemmArgs", Only: onlyX86, Emit: func(m *vec.Machine) { emitSkipping(m, true) }},
}}

const (
	wordSize    = 8
	cacheLine   = 64
	gemmUnroll  = 4
	maxTileRows = 8 // each row of A takes an integer register
)

// gemm emits the product of a block of rows with one panel.
type gemm struct {
	*vec.Machine
	args              vec.Int
	depthwise, paired bool
	arithmetic

	// Stack slots.
	first, left           vec.Addr // the tile's first row, and the rows from there to the end
	tapFirst, tapsLeft    vec.Addr
	carried               vec.Addr // points to the totals of a blocked sum
	unrolledDepth         vec.Addr
	cRows, residualRows   vec.Addr // the tile's row pointers
	spareRow, spareRowPtr vec.Addr // stands in for absent rows of C

	// The tile being emitted.
	rows, vectors int
	tail          vec.Tail // of each row's last vector
}

// widestTile returns the vectors across a full panel, which leave room for six rows of sums.
func widestTile(m *vec.Machine) int { return m.Vectors / 8 }

func newGemm(m *vec.Machine, widest int) *gemm {
	g := &gemm{
		Machine: m, args: m.Arg("p"), arithmetic: arithmetic{addProducts: (*vec.Machine).AddProduct},
		first: m.Local(wordSize), left: m.Local(wordSize), tapFirst: m.Local(wordSize), tapsLeft: m.Local(wordSize),
		cRows: m.Local(maxTileRows * wordSize), residualRows: m.Local(maxTileRows * wordSize),
		spareRow: m.Local(widest * m.Bytes()), spareRowPtr: m.Local(wordSize), unrolledDepth: m.Local(wordSize),
	}
	m.Set(g.spareRowPtr, m.Pointer(g.spareRow))
	m.Set(g.unrolledDepth, m.Int(g.arg("depth")))
	m.Keep(g.unrolledDepth, vec.Imm(-4*gemmUnroll))
	m.Set(g.first, vec.Imm(0))
	m.Set(g.left, m.Int(g.arg("rows")))
	return g
}

func emitPanel(m *vec.Machine, depthwise bool) {
	g := newGemm(m, widestTile(m))
	if g.depthwise = depthwise; !depthwise {
		g.reserveCarry()
	}
	g.panel()
}

func (g *gemm) panel() {
	widest := widestTile(g.Machine)
	g.IfElse(vec.Is(g.arg("columns"), vec.Eq, vec.Imm(widest*g.Lanes)),
		func() { g.tiles(widest, vec.Whole) },
		func() { g.partialPanel(widest) })
}

func (g *gemm) arg(name string) vec.Addr { return g.args.Field("gemmArgs_" + name) }

// partialPanel picks the narrowest tile, of at most the given vectors, that covers the columns.
func (g *gemm) partialPanel(vectors int) {
	before := vec.Imm((vectors - 1) * g.Lanes)
	masked := func() {
		lanes := g.Int(g.arg("columns"))
		g.Dec(lanes, before)
		g.tiles(vectors, g.FirstLanes(lanes))
	}
	if vectors == 1 {
		masked()
		return
	}
	g.IfElse(vec.Is(g.arg("columns"), vec.Gt, before), masked, func() { g.partialPanel(vectors - 1) })
}

// tiles emits the loop over all rows for one width of tile.
func (g *gemm) tiles(vectors int, tail vec.Tail) {
	g.vectors, g.tail = vectors, tail
	g.rows = min(maxTileRows, g.Vectors*3/4/vectors)
	if g.MultipliesByLane() && g.rows*(vectors+1) >= g.Vectors { // each row of A takes a register too
		g.rows = 6
	}
	if g.integer && g.Vectors < 32 && g.rows*vectors > 8 && tail != vec.Whole { // the mask and a product take registers
		g.rows = 4
	}
	g.Comment("Tiles of %d rows by %d columns.", g.rows, vectors*g.Lanes)
	g.eachTile(func() {
		if g.integer {
			g.finish(g.integerSums())
			return
		}
		sums := g.start()
		g.blocked(sums, func() { g.sumTaps(sums) })
		g.finish(sums)
	})
}

// eachTile runs body for each tile of rows, with the pointers to its outputs in their slots.
func (g *gemm) eachTile(body func()) {
	g.DoWhile(vec.Is(g.left, vec.Gt, vec.Imm(0)), func() {
		g.locateOutputs("c", g.cRows, g.spareRowPtr)
		g.If(g.hasResidual(), func() { g.locateOutputs("residual", g.residualRows, g.arg("zeros")) })
		body()
		g.Inc(g.first, vec.Imm(g.rows))
		g.Dec(g.left, vec.Imm(g.rows))
	})
}

func (g *gemm) hasResidual() vec.Cond {
	return vec.Is(g.args.Field("gemmArgs_residual", "rowTable_base"), vec.Ne, vec.Imm(0))
}

// locate finds the tile's rows in a table, from entry first on, and hands each pointer to use.
// Rows that are absent, or past the last, get the pointer stored at absent.
func (g *gemm) locate(table string, first, absent vec.Addr, use func(row int, p vec.Int)) {
	field := func(name string) vec.Addr { return g.args.Field("gemmArgs_"+table, "rowTable_"+name) }
	base := g.Int(field("base"))
	g.Inc(base, field("skip"))
	each := func(offsetOf func(row int) vec.Int) {
		for row := range g.rows {
			offset := g.Int(vec.Imm(-1))
			g.If(vec.Is(g.left, vec.Gt, vec.Imm(row)), func() {
				g.Set(offset, offsetOf(row))
				g.Times(offset, field("stride"))
			})
			p := g.Pointer(base.Index(offset, 1))
			g.SetIf(vec.Is(offset, vec.NotBelow, field("limit")), p, absent)
			use(row, p)
		}
	}
	at := g.Int(first)
	g.IfElse(vec.Is(field("index"), vec.Eq, vec.Imm(0)), func() {
		each(func(row int) vec.Int { return g.Pointer(at.At(row)) })
	}, func() {
		g.Times(at, vec.Imm(4))
		g.Inc(at, field("index"))
		each(func(row int) vec.Int { return g.Int32(at.At(4 * row)) })
	})
}

// locateOutputs saves the tile's pointers into C or the residual, and starts fetching those rows.
func (g *gemm) locateOutputs(table string, slots, absent vec.Addr) {
	g.locate(table, g.first, absent, func(row int, p vec.Int) {
		g.Set(slots.Plus(row*wordSize), p)
		for offset := 0; offset < g.vectors*g.Bytes(); offset += cacheLine {
			g.Prefetch(p.At(offset))
			if g.paired { // its tiles are over too soon to hide the memory, so start on the next panel's
				g.PrefetchFar(p.At(offset + g.vectors*g.Bytes()))
			}
		}
	})
}

func (g *gemm) tailOf(vector int) vec.Tail {
	if vector == g.vectors-1 {
		return g.tail
	}
	return vec.Whole
}

// eachSum visits every sum with its address in the rows whose pointers are in slots.
func (g *gemm) eachSum(sums [][]vec.Vec, slots vec.Addr, visit func(sum vec.Vec, a vec.Addr, t vec.Tail)) {
	for row := range sums {
		p := g.Int(slots.Plus(row * wordSize))
		for v, sum := range sums[row] {
			visit(sum, p.At(v*g.Bytes()), g.tailOf(v))
		}
	}
}

func (g *gemm) newSums() [][]vec.Vec {
	sums := make([][]vec.Vec, g.rows)
	for row := range sums {
		for range g.vectors {
			sums[row] = append(sums[row], g.NewVec())
		}
	}
	return sums
}

// bias returns a pointer to the bias, or to zeros.
func (g *gemm) bias() vec.Int {
	bias := g.Int(g.arg("bias"))
	g.SetIf(vec.Is(bias, vec.Eq, vec.Imm(0)), bias, g.arg("zeros"))
	return bias
}

func (g *gemm) start() [][]vec.Vec {
	sums := g.newSums()
	g.IfElse(vec.Is(g.arg("accumulate"), vec.Ne, vec.Imm(0)), func() {
		g.eachSum(sums, g.cRows, g.LoadInto)
	}, func() { g.fill(sums, g.bias()) })
	return sums
}

// fill sets every row of sums to the row at p.
func (g *gemm) fill(sums [][]vec.Vec, p vec.Int) {
	for v, sum := range sums[0] {
		g.LoadInto(sum, p.At(v*g.Bytes()), g.tailOf(v))
		for _, row := range sums[1:] {
			g.Assign(row[v], sum)
		}
	}
}

func (g *gemm) reserveCarry() {
	g.carried = g.Local(wordSize)
	g.Set(g.carried, g.LocalVectors(g.Vectors))
}

// blocked runs sum, which adds to the sums and calls endBlock as it goes.
func (g *gemm) blocked(sums [][]vec.Vec, sum func()) {
	if g.carried == (vec.Addr{}) {
		sum()
		return
	}
	wanted := vec.Is(g.arg("blockMask"), vec.Ne, vec.Imm(-1))
	g.If(wanted, func() { g.carry(sums, false) })
	sum()
	g.If(wanted, func() {
		g.eachCarried(sums, func(sum vec.Vec, a vec.Addr) { g.AddTo(sum, g.Load(a, vec.Whole)) })
	})
}

// endBlock carries the sums if a block ends at offset k, and another follows.
func (g *gemm) endBlock(sums [][]vec.Vec, k vec.Int) {
	if g.carried == (vec.Addr{}) {
		return
	}
	withinBlock := g.Int(k)
	g.Keep(withinBlock, g.arg("blockMask"))
	g.If(vec.Is(withinBlock, vec.Eq, vec.Imm(0)), func() {
		g.If(vec.Is(k, vec.Lt, g.arg("depth")), func() { g.carry(sums, true) })
	})
}

// eachCarried visits every sum with the place on the stack for the total of the earlier blocks.
func (g *gemm) eachCarried(sums [][]vec.Vec, visit func(sum vec.Vec, a vec.Addr)) {
	p := g.Int(g.carried)
	for i, sum := range slices.Concat(sums...) {
		visit(sum, p.At(i*g.Bytes()))
	}
}

// carry moves the sums to the stack, or adds them to what is there, and starts them again.
func (g *gemm) carry(sums [][]vec.Vec, add bool) {
	g.eachCarried(sums, func(sum vec.Vec, a vec.Addr) {
		if add {
			g.AddTo(sum, g.Load(a, vec.Whole))
		}
		g.Store(a, sum, vec.Whole)
		g.Clear(sum)
	})
}

// eachTap runs body with tapFirst at the tile's first entry of A for each tap.
func (g *gemm) eachTap(body func()) {
	first := g.Int(g.first)
	g.Inc(first, g.arg("firstTap"))
	g.Set(g.tapFirst, first)
	g.Set(g.tapsLeft, g.Int(g.arg("taps")))
	g.DoWhile(vec.Is(g.tapsLeft, vec.Gt, vec.Imm(0)), func() {
		body()
		g.Inc(g.tapFirst, g.Int(g.arg("tapStep")))
		g.Dec(g.tapsLeft, vec.Imm(1))
	})
}

func (g *gemm) sumTaps(sums [][]vec.Vec) {
	b := g.Int(g.arg("b"))
	g.eachTap(func() {
		if g.depthwise {
			g.sumColumnwise(sums, b)
		} else {
			g.sumDepth(sums, b)
		}
	})
}

// sumColumnwise adds one tap of a depthwise filter, and moves b past it.
func (g *gemm) sumColumnwise(sums [][]vec.Vec, b vec.Int) {
	weights := g.loadWeights(b)
	g.locate("a", g.tapFirst, g.arg("zeros"), func(row int, p vec.Int) {
		for v, w := range weights {
			g.AddProduct(sums[row][v], g.Load(p.At(v*g.Bytes()), g.tailOf(v)), w)
		}
	})
	g.Inc(b, g.arg("bStride"))
}

// locateInputs returns the pointers to the tile's rows of A, from entry first on.
func (g *gemm) locateInputs(first vec.Addr) []vec.Int {
	a := make([]vec.Int, g.rows)
	for row := range a {
		a[row] = g.NewInt()
	}
	g.locate("a", first, g.arg("padding"), func(row int, p vec.Int) { g.Set(a[row], p) })
	return a
}

// sumDepth adds one tap of a matrix product, and moves b past it.
func (g *gemm) sumDepth(sums [][]vec.Vec, b vec.Int) {
	a := g.locateInputs(g.tapFirst)
	k, stride := g.Int(vec.Imm(0)), g.Int(g.arg("bStride"))
	step := func(ahead int) {
		g.step(sums, g.loadWeights(b), func(row int) vec.Addr { return a[row].Index(k, 1).Plus(4 * ahead) })
		g.Inc(b, stride)
	}
	g.While(vec.Is(k, vec.Lt, g.unrolledDepth), func() {
		withinLine := g.Int(k)
		g.Keep(withinLine, vec.Imm(cacheLine-1))
		if g.vectors > 1 { // the narrowest tile has no loads to spare
			g.If(vec.Is(withinLine, vec.Eq, vec.Imm(0)), func() { g.prefetch(a, k) })
		}
		if g.MultipliesByLane() {
			g.stepByLanes(sums, a, k, b, stride)
		} else {
			for i := range gemmUnroll {
				step(i)
			}
		}
		g.Inc(k, vec.Imm(4*gemmUnroll))
		g.endBlock(sums, k)
	})
	g.While(vec.Is(k, vec.Lt, g.arg("depth")), func() {
		step(0)
		g.Inc(k, vec.Imm(4))
	})
}

// prefetch runs once for each cache line of a row of A. It fetches the same line for the next tile,
// whose rows most likely follow this one's, and advances the streams.
func (g *gemm) prefetch(a []vec.Int, k vec.Int) {
	nextTile := g.Int(g.args.Field("gemmArgs_a", "rowTable_stride"))
	g.Times(nextTile, vec.Imm(g.rows))
	g.Inc(nextTile, k)
	for _, row := range a {
		g.Prefetch(row.Index(nextTile, 1))
	}
	g.advanceStreams()
}

func (g *gemm) advanceStreams() {
	for _, stream := range []string{"gemmArgs_weights", "gemmArgs_data", "gemmArgs_nextRows"} {
		field := func(name string) vec.Addr { return g.args.Field(stream, "stream_"+name) }
		at := g.Int(field("at"))
		g.If(vec.Is(at, vec.Below, field("end")), func() {
			stop := g.Int(at)
			g.Inc(stop, field("step"))
			g.DoWhile(vec.Is(at, vec.Below, stop), func() {
				g.PrefetchFar(at.At(0))
				g.Inc(at, vec.Imm(cacheLine))
			})
			g.Set(field("at"), at)
		})
	}
}

func (g *gemm) loadWeights(b vec.Int) []vec.Vec {
	weights := make([]vec.Vec, g.vectors)
	for v := range weights {
		weights[v] = g.Load(b.At(v*g.Bytes()), g.tailOf(v))
	}
	return weights
}

// step adds the outer product of one column of A and one row of B.
func (g *gemm) step(sums [][]vec.Vec, weights []vec.Vec, a func(row int) vec.Addr) {
	for row := range sums {
		x := g.Broadcast(a(row))
		for v, w := range weights {
			g.addProducts(g.Machine, sums[row][v], x, w)
		}
	}
}

// stepByLanes takes a step for each lane of a vector from every row of A, and moves b past them.
// Weights are loaded one by one, because the sums and the rows leave only two registers.
func (g *gemm) stepByLanes(sums [][]vec.Vec, a []vec.Int, k, b, stride vec.Int) {
	x := make([]vec.Vec, len(a))
	for row := range x {
		x[row] = g.Load(a[row].Index(k, 1), vec.Whole)
	}
	for lane := range gemmUnroll {
		for v := range g.vectors {
			w := g.Load(b.At(v*g.Bytes()), g.tailOf(v))
			for row := range sums {
				g.AddLaneProduct(sums[row][v], w, x[row], lane)
			}
		}
		g.Inc(b, stride)
	}
}

func (g *gemm) finish(sums [][]vec.Vec) {
	g.If(g.hasResidual(), func() {
		g.eachSum(sums, g.residualRows, func(sum vec.Vec, a vec.Addr, t vec.Tail) { g.AddTo(sum, g.Load(a, t)) })
	})
	g.If(vec.Is(g.arg("clamp"), vec.Ne, vec.Imm(0)), func() {
		lo, hi := g.Broadcast(g.arg("lo")), g.Broadcast(g.arg("hi"))
		for _, row := range sums {
			for _, sum := range row {
				g.Clamp(sum, lo, hi)
			}
		}
	})
	g.eachSum(sums, g.cRows, func(sum vec.Vec, a vec.Addr, t vec.Tail) { g.Store(a, sum, t) })
}
