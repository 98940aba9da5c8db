package main

import (
	"slices"

	"github.com/bevrt/bevrt/internal/simd/gen/vec"
)

// levelsFamily has the layers whose inputs are bytes. Each kernel makes tiles of integer sums in its
// own way, and all finish them alike.
var levelsFamily = vec.Family{Name: "levels", Kernels: []vec.Kernel{
	levelKernel("levelProducts", func(l *levels) { l.panel(levelRows, l.products) }),
	levelKernel("levelFilters", func(l *levels) { l.panel(levelRows, l.filters) }),
	levelKernel("levelMaxima", func(l *levels) { l.panel(levelRows, l.maxima) }),
	levelKernel("levelTiles", func(l *levels) { l.panel(tileSide, l.tileOutputs) }),
	levelKernel("levelsFromBytes", func(l *levels) { l.eachRow(1, l.fromBytes) }),
	levelKernel("levelsFromFloats", func(l *levels) { l.eachRow(4, l.fromFloats) }),
	{Name: "widenLevels", Params: "dst *int16, src *uint8, n int", Only: onlyX86, Emit: emitWidenLevels},
	{Name: "lookUp", Params: "dst, src *uint8, n int, table *uint8", Only: onlyAVX512, Emit: emitLookUp},
	{Name: "tilePoints", Params: "p *pointArgs", Only: onlyX86, Emit: emitTilePoints},
	{Name: "pairTerms", Params: "p *pointArgs", Only: onlyAVX512, Emit: emitPairTerms},
	{Name: "pointProducts", Params: "p *pointArgs", Only: onlyX86, Emit: func(m *vec.Machine) { emitPointProducts(m, false) }},
	{Name: "pairedPointProducts", Params: "p *pointArgs", Only: onlyAVX512, Emit: func(m *vec.Machine) { emitPointProducts(m, true) }},
}}

const levelRows = 6

// levels emits a kernel on levelArgs.
type levels struct {
	*vec.Machine
	args vec.Int

	// Stack slots.
	first               vec.Addr // the tile's first row
	cRows, residualRows vec.Addr // the tile's row pointers
	lastLanes           vec.Addr // the columns in the last vector of a partial tile
	spareRow, spareByte vec.Addr

	// The tile being emitted.
	rows, vectors int
	partial       bool
}

func levelKernel(name string, emit func(*levels)) vec.Kernel {
	return vec.Kernel{Name: name, Params: "p *levelArgs", Only: onlyX86, Emit: func(m *vec.Machine) {
		emit(&levels{
			Machine: m, args: m.Arg("p"), first: m.Local(wordSize), lastLanes: m.Local(wordSize),
			cRows: m.Local(levelRows * wordSize), residualRows: m.Local(levelRows * wordSize),
			spareRow: m.Local(widestTile(m) * m.Bytes()), spareByte: m.Local(m.Bytes()),
		})
	}}
}

func (l *levels) arg(name string) vec.Addr { return l.args.Field("levelArgs_" + name) }

func (l *levels) table(table, name string) vec.Addr {
	return l.args.Field("levelArgs_"+table, "byteTable_"+name)
}

func (l *levels) constant(name string) vec.Addr {
	return l.args.Field("levelArgs_finishing", "finishing_"+name)
}

func isSet(flag vec.Addr) vec.Cond { return vec.Is(flag, vec.Ne, vec.Imm(0)) }

// eachWidth runs body, which is emitted for every width, with the narrowest tile that covers the columns.
func (l *levels) eachWidth(body func()) {
	emit := func(vectors int, partial bool) {
		l.vectors, l.partial = vectors, partial
		lanes := l.Int(l.arg("columns"))
		l.Dec(lanes, vec.Imm((vectors-1)*l.Lanes))
		l.Set(l.lastLanes, lanes)
		body()
	}
	var partial func(vectors int)
	partial = func(vectors int) {
		if vectors == 1 {
			emit(1, true)
			return
		}
		l.IfElse(vec.Is(l.arg("columns"), vec.Gt, vec.Imm((vectors-1)*l.Lanes)), func() { emit(vectors, true) }, func() { partial(vectors - 1) })
	}
	widest := widestTile(l.Machine)
	l.IfElse(vec.Is(l.arg("columns"), vec.Eq, vec.Imm(widest*l.Lanes)), func() { emit(widest, false) }, func() { partial(widest) })
}

// panel takes all the rows of one panel through sum, a tile at a time.
func (l *levels) panel(rows int, sum func() [][]vec.Vec) {
	l.rows = rows
	l.Set(l.first, vec.Imm(0))
	l.eachWidth(func() {
		left := l.Local(wordSize)
		l.Set(left, l.Int(l.arg("rows")))
		l.DoWhile(vec.Is(left, vec.Gt, vec.Imm(0)), func() {
			l.locateOutputs("c", "outputSize", l.cRows)
			l.If(isSet(l.constant("residualSize")), func() { l.locateOutputs("residual", "residualSize", l.residualRows) })
			l.finish(l.scale(sum()))
			l.Inc(l.first, vec.Imm(rows))
			l.Dec(left, vec.Imm(rows))
		})
	})
}

// locate hands use the pointer to each of the tile's rows, given its first entry in an index.
func (l *levels) locate(table string, entries, absent vec.Int, use func(row int, p vec.Int)) {
	base := l.Int(l.table(table, "base"))
	for row := range l.rows {
		offset := l.Int32(entries.At(4 * row))
		l.Times(offset, l.table(table, "stride"))
		p := l.Pointer(base.Index(offset, 1))
		l.SetIf(vec.Is(offset, vec.NotBelow, l.table(table, "limit")), p, absent)
		use(row, p)
	}
}

func (l *levels) entries(table string) vec.Int {
	return l.Pointer(l.Int(l.table(table, "index")).Index(l.Int(l.first), 4))
}

// locateOutputs saves the tile's pointers into C or the residual, and starts fetching those rows
// and the ones that come later.
func (l *levels) locateOutputs(table, size string, slots vec.Addr) {
	ahead := l.Int(l.table(table, "ahead"))
	l.locate(table, l.entries(table), l.Pointer(l.spareRow), func(row int, p vec.Int) {
		l.Set(slots.Plus(row*wordSize), p)
		l.Prefetch(p.At(0))
		l.PrefetchFar(p.Index(ahead, 1))
	})
	l.If(vec.Is(l.constant(size), vec.Gt, vec.Imm(1)), func() {
		for row := range l.rows {
			p := l.Int(slots.Plus(row * wordSize))
			for offset := cacheLine; offset < l.vectors*l.Bytes(); offset += cacheLine {
				l.PrefetchFar(p.Index(ahead, 1).Plus(offset))
			}
		}
	})
}

// tile returns a register for each sum, and sets each column's to what start gives.
func (l *levels) tile(start func(vector int) vec.Vec) [][]vec.Vec {
	sums := make([][]vec.Vec, l.rows)
	for v := range l.vectors {
		value := start(v)
		for row := range sums {
			sums[row] = append(sums[row], l.Copy(value))
		}
	}
	return sums
}

// ofColumns returns what loads a vector from a table that has a word for each column.
func (l *levels) ofColumns(table string) func(vector int) vec.Vec {
	p := l.Int(l.arg(table))
	return func(v int) vec.Vec { return l.Load(p.At(v*l.Bytes()), vec.Whole) }
}

// eachTap runs body with what locates the tile's rows of A for each tap.
func (l *levels) eachTap(body func(locate func(use func(row int, p vec.Int)))) {
	entries, left := l.Local(wordSize), l.Local(wordSize)
	l.Set(entries, l.entries("a"))
	l.Set(left, l.Int(l.arg("taps")))
	l.While(vec.Is(left, vec.Gt, vec.Imm(0)), func() {
		body(func(use func(int, vec.Int)) { l.locate("a", l.Int(entries), l.Int(l.arg("padding")), use) })
		l.Inc(entries, l.Int(l.arg("tapStep")))
		l.Dec(left, vec.Imm(1))
	})
}

// products multiplies rows by a panel. AVX2 cannot sum bytes exactly, so its rows are 16-bit.
func (l *levels) products() [][]vec.Vec {
	addProducts := l.AddByteProducts
	if l.Vectors < 32 {
		addProducts = l.AddShortProducts
	}
	sums, b := l.tile(l.ofColumns("offsets")), l.Int(l.arg("b"))
	l.eachTap(func(locate func(func(int, vec.Int))) {
		a := make([]vec.Int, l.rows)
		locate(func(row int, p vec.Int) {
			l.Inc(p, l.arg("depth"))
			a[row] = p
		})
		k, nextWeights, nextRows := l.Int(vec.Imm(0)), l.Int(l.arg("nextWeights")), l.Int(l.arg("nextRows"))
		l.Dec(k, l.arg("depth"))
		l.DoWhile(vec.Is(k, vec.Ne, vec.Imm(0)), func() {
			weights := make([]vec.Vec, l.vectors)
			for v := range weights {
				weights[v] = l.Load(b.At(v*l.Bytes()), vec.Whole)
			}
			for row := range sums {
				x := l.Broadcast(a[row].Index(k, 1))
				for v, w := range weights {
					addProducts(sums[row][v], x, w)
				}
			}
			l.PrefetchFar(nextWeights.At(0))
			l.PrefetchFar(nextRows.At(0))
			l.Inc(nextWeights, l.arg("weightsStep"))
			l.Inc(nextRows, l.arg("rowsStep"))
			l.Inc(b, vec.Imm(l.vectors*l.Bytes()))
			l.Inc(k, vec.Imm(4))
		})
		l.Set(l.arg("nextWeights"), nextWeights)
		l.Set(l.arg("nextRows"), nextRows)
	})
	return sums
}

// byteLoader returns what widens a vector of a row of bytes.
func (l *levels) byteLoader() func(row vec.Int, vector int) vec.Vec {
	var last vec.Bytewise
	if l.partial {
		last = l.FirstBytes(l.lastLanes, l.Lanes, l.spareByte)
	}
	return func(row vec.Int, v int) vec.Vec {
		if v < l.vectors-1 {
			return l.LoadBytes(row.At(v * l.Lanes))
		}
		return l.LoadFirstBytes(row.At(v*l.Lanes), last)
	}
}

// floatTails returns the tail of each vector of a row of float32 values.
func (l *levels) floatTails() []vec.Tail {
	tails := make([]vec.Tail, l.vectors)
	if l.partial {
		tails[l.vectors-1] = l.FirstLanes(l.Int(l.lastLanes))
	}
	return tails
}

// filters gives each column a filter of its own.
func (l *levels) filters() [][]vec.Vec {
	sums, b, load := l.tile(l.ofColumns("offsets")), l.Int(l.arg("b")), l.byteLoader()
	l.eachTap(func(locate func(func(int, vec.Int))) {
		weights := make([]vec.Vec, l.vectors)
		for v := range weights {
			weights[v] = l.Load(b.At(v*l.Bytes()), vec.Whole)
		}
		locate(func(row int, p vec.Int) {
			for v, w := range weights {
				l.AddShortProducts(sums[row][v], load(p, v), w)
			}
		})
		l.Inc(b, vec.Imm(l.vectors*l.Bytes()))
	})
	return sums
}

func (l *levels) maxima() [][]vec.Vec {
	sums, load := l.tile(func(int) vec.Vec { return l.Zero() }), l.byteLoader()
	l.eachTap(func(locate func(func(int, vec.Int))) {
		locate(func(row int, p vec.Int) {
			for v, sum := range sums[row] {
				l.RaiseInts(sum, load(p, v))
			}
		})
	})
	return sums
}

// eachRow takes each row, of values of the given size, through load and to its end.
func (l *levels) eachRow(size int, load func(row vec.Int) [][]vec.Vec) {
	l.rows = 1
	l.Set(l.first, vec.Imm(0))
	width := widestTile(l.Machine) * l.Lanes
	tables := []string{"offsets", "scale", "bias"}
	l.DoWhile(vec.Is(l.arg("rows"), vec.Gt, vec.Imm(0)), func() {
		start := func(table string) vec.Int {
			p := l.Int(l.first)
			l.Times(p, l.table(table, "stride"))
			l.Inc(p, l.table(table, "base"))
			return p
		}
		row, left, moved := start("a"), l.Int(l.arg("length")), l.Int(vec.Imm(0))
		l.Set(l.cRows, start("c"))
		l.Set(l.residualRows, start("residual"))
		l.DoWhile(vec.Is(left, vec.Gt, vec.Imm(0)), func() {
			columns := l.Int(vec.Imm(width))
			l.SetIf(vec.Is(left, vec.Lt, columns), columns, left)
			l.Set(l.arg("columns"), columns)
			l.eachWidth(func() { l.finish(load(row)) })
			for i, slot := range []vec.Addr{l.cRows, l.residualRows} {
				step := l.Int(l.constant([]string{"outputSize", "residualSize"}[i]))
				l.Times(step, vec.Imm(width))
				l.Inc(slot, step)
			}
			l.If(isSet(l.arg("perColumn")), func() {
				for _, table := range tables {
					l.Inc(l.arg(table), vec.Imm(4*width))
				}
				l.Inc(moved, vec.Imm(4*width))
			})
			l.Inc(row, vec.Imm(size*width))
			l.Dec(left, vec.Imm(width))
		})
		for _, table := range tables {
			l.Dec(l.arg(table), moved)
		}
		l.Inc(l.first, vec.Imm(1))
		l.Dec(l.arg("rows"), vec.Imm(1))
	})
}

func (l *levels) fromBytes(row vec.Int) [][]vec.Vec {
	load, offsets := l.byteLoader(), l.ofColumns("offsets")
	sums := make([]vec.Vec, l.vectors)
	for v := range sums {
		sums[v] = l.AddInts(load(row, v), offsets(v))
	}
	return l.scale([][]vec.Vec{sums})
}

// fromFloats divides, as ONNX does: a product with the reciprocal would decide some ties otherwise.
func (l *levels) fromFloats(row vec.Int) [][]vec.Vec {
	values, step := make([]vec.Vec, l.vectors), l.Broadcast(l.constant("firstStep"))
	for v, tail := range l.floatTails() {
		values[v] = l.Div(l.Load(row.At(v*l.Bytes()), tail), step)
	}
	return [][]vec.Vec{values}
}

// scale makes real numbers of the sums.
func (l *levels) scale(sums [][]vec.Vec) [][]vec.Vec {
	scales, biases := l.ofColumns("scale"), l.ofColumns("bias")
	for v := range l.vectors {
		scale, bias := scales(v), biases(v)
		for _, row := range sums {
			row[v] = l.ToFloats(row[v])
			l.MulAddInto(row[v], scale, bias)
		}
	}
	return sums
}

// finish rounds, adds the residual, clamps and stores, each as far as it is wanted.
func (l *levels) finish(values [][]vec.Vec) {
	each := func(first, second string, f func(value, a, b vec.Vec)) {
		a, b := l.Broadcast(l.constant(first)), l.Broadcast(l.constant(second))
		for _, value := range slices.Concat(values...) {
			f(value, a, b)
		}
	}
	eachRow := func(slots vec.Addr, f func(row []vec.Vec, p vec.Int)) {
		for i, row := range values {
			f(row, l.Int(slots.Plus(i*wordSize)))
		}
	}
	l.If(isSet(l.constant("rounds")), func() {
		each("roundLow", "roundHigh", func(value, low, high vec.Vec) {
			l.Clamp(value, low, high)
			l.RoundInPlace(value)
		})
		each("roundScale", "roundBias", l.MulAddInto)
	})
	addResidual := func(load func(row vec.Int, vector int) vec.Vec) {
		scale := l.Broadcast(l.constant("residualScale"))
		eachRow(l.residualRows, func(row []vec.Vec, p vec.Int) {
			for v, value := range row {
				l.AddProduct(value, load(p, v), scale)
			}
		})
	}
	l.If(vec.Is(l.constant("residualSize"), vec.Eq, vec.Imm(1)), func() {
		load := l.byteLoader()
		addResidual(func(row vec.Int, v int) vec.Vec { return l.ToFloats(load(row, v)) })
	})
	l.If(vec.Is(l.constant("residualSize"), vec.Gt, vec.Imm(1)), func() {
		tails := l.floatTails()
		addResidual(func(row vec.Int, v int) vec.Vec { return l.Load(row.At(v*l.Bytes()), tails[v]) })
	})
	l.If(isSet(l.constant("clamps")), func() { each("low", "high", l.Clamp) })
	l.IfElse(vec.Is(l.constant("outputSize"), vec.Gt, vec.Imm(1)), func() {
		tails := l.floatTails()
		eachRow(l.cRows, func(row []vec.Vec, p vec.Int) {
			for v, value := range row {
				l.Store(p.At(v*l.Bytes()), value, tails[v])
			}
		})
	}, func() {
		var limit vec.Bytewise
		if l.partial {
			limit = l.FirstBytes(l.arg("columns"), 0, l.spareByte)
		}
		zero, order := l.Broadcast(l.constant("outputZero")), l.ByteOrder()
		eachRow(l.cRows, func(row []vec.Vec, p vec.Int) {
			whole := make([]vec.Vec, len(row))
			for v, value := range row {
				whole[v] = l.ToInts(value)
			}
			l.StoreSaturated(p.At(0), whole, zero, order, limit)
		})
	})
}

// emitWidenLevels takes whole vectors.
func emitWidenLevels(m *vec.Machine) {
	dst, src, n, i := m.Arg("dst"), m.Arg("src"), m.Arg("n"), m.Int(vec.Imm(0))
	m.While(vec.Is(i, vec.Lt, n), func() {
		m.Store(dst.Index(i, 2), m.LoadShortBytes(src.Index(i, 1)), vec.Whole)
		m.Inc(i, vec.Imm(2*m.Lanes))
	})
}

// emitLookUp takes whole vectors.
func emitLookUp(m *vec.Machine) {
	dst, src, n, i := m.Arg("dst"), m.Arg("src"), m.Arg("n"), m.Int(vec.Imm(0))
	var table [4]vec.Vec
	for part := range table {
		table[part] = m.Load(m.Arg("table").At(part*m.Bytes()), vec.Whole)
	}
	m.While(vec.Is(i, vec.Lt, n), func() {
		m.Store(dst.Index(i, 1), m.LookUpBytes(m.Load(src.Index(i, 1), vec.Whole), table), vec.Whole)
		m.Inc(i, vec.Imm(m.Bytes()))
	})
}
