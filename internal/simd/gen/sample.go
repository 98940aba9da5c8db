package main

import "github.com/bevrt/bevrt/internal/simd/gen/vec"

var sampleFamily = vec.Family{Name: "sample", Kernels: []vec.Kernel{
	{Name: "findCorners", Params: "p *cornerArgs", Emit: emitCorners},
	{Name: "blendRows", Params: "p *blendArgs", Emit: func(m *vec.Machine) { emitBlend(m, 1) }},
	{Name: "blendCorners", Params: "p *blendArgs", Emit: func(m *vec.Machine) { emitBlend(m, 4) }},
	{Name: "prefetchRows", Params: "src *float32, index *int32, count, stride, size int", Emit: emitPrefetch},
}}

// neighbour is one of the two pixels around a position, along one axis.
type neighbour struct {
	index  vec.Vec // integers; all ones outside the map
	weight vec.Vec
}

func neighbours(m *vec.Machine, position vec.Vec, extent vec.Addr) [2]neighbour {
	// Whatever lies outside, NaN included, moves to just outside, where it fits an integer.
	position = m.Select(m.Compare(m.Const(-1), vec.Less, position), position, m.Const(-2))
	position = m.Min(position, m.ToFloats(m.Broadcast(extent)))
	floor := m.Round(position, vec.Down)
	fraction, low := m.Sub(position, floor), m.ToInts(floor)
	inside := func(index vec.Vec) vec.Vec {
		toLast := m.SubInts(m.SubInts(m.Broadcast(extent), m.Bits(1)), index)
		return m.Or(index, m.ShiftRight(m.Or(index, toLast), 31))
	}
	return [2]neighbour{{inside(low), m.Sub(m.Const(1), fraction)}, {inside(m.AddInts(low, m.Bits(1))), fraction}}
}

func emitCorners(m *vec.Machine) {
	p := m.Arg("p")
	arg := func(name string) vec.Addr { return p.Field("cornerArgs_" + name) }
	m.Sweep(arg("count"), func(offset vec.Int, t vec.Tail) {
		load := func(name string) vec.Vec { return m.Load(m.Int(arg(name)).Index(offset, 1), t) }
		columns, rows := neighbours(m, load("x"), arg("width")), neighbours(m, load("y"), arg("height"))
		scale, index, weights := load("scale"), m.Int(arg("index")), m.Int(arg("weights"))
		for _, row := range rows {
			start, weight := m.MulInts(row.index, m.Broadcast(arg("width"))), m.Mul(row.weight, scale)
			for _, column := range columns {
				outside := m.ShiftRight(m.Or(row.index, column.index), 31)
				m.Store(index.Index(offset, 1), m.Or(m.AddInts(start, column.index), outside), t)
				m.Store(weights.Index(offset, 1), m.Mul(weight, column.weight), t)
				m.Inc(index, arg("step"))
				m.Inc(weights, arg("step"))
			}
		}
	})
}

// blendSums is the number of sums in flight, which hides the latency of an addition.
const blendSums = 8

// blend emits weighted sums of rows. Each term has one row in each plane of the tables.
type blend struct {
	*vec.Machine
	args   vec.Int
	planes int
	// The row being made: its first term in the tables, and its columns from src and dst on.
	first    vec.Addr
	src, dst vec.Int
	left     vec.Addr
}

func (b *blend) arg(name string) vec.Addr { return b.args.Field("blendArgs_" + name) }

func emitBlend(m *vec.Machine, planes int) {
	b := &blend{Machine: m, args: m.Arg("p"), planes: planes, first: m.Local(wordSize), left: m.Local(wordSize)}
	row := m.Int(vec.Imm(0))
	out := func(name string) vec.Addr { return b.args.Field("blendArgs_dst", "rowTable_"+name) }
	m.Set(b.first, vec.Imm(0))
	m.DoWhile(vec.Is(row, vec.Lt, b.arg("rows")), func() {
		b.dst = m.Int(row)
		m.If(vec.Is(out("index"), vec.Ne, vec.Imm(0)), func() { m.Set(b.dst, m.Int32(m.Int(out("index")).Index(row, 4))) })
		m.Times(b.dst, out("stride"))
		m.If(vec.Is(b.dst, vec.Below, out("limit")), func() {
			m.Inc(b.dst, out("base"))
			b.row()
		})
		m.Inc(b.first, m.Int(b.arg("terms")))
		m.Inc(row, vec.Imm(1))
	})
}

// row covers the columns in as few passes over the terms as it can.
func (b *blend) row() {
	b.src = b.Int(b.arg("src"))
	b.Set(b.left, b.Int(b.arg("columns")))
	b.DoWhile(vec.Is(b.left, vec.Gt, vec.Imm(0)), func() { b.widest(blendSums) })
}

func (b *blend) widest(vectors int) {
	if vectors == 0 {
		b.pass(1, b.FirstLanes(b.Int(b.left)))
		return
	}
	b.IfElse(vec.Is(b.left, vec.Ge, vec.Imm(vectors*b.Lanes)), func() { b.pass(vectors, vec.Whole) }, func() { b.widest(vectors - 1) })
}

// pass sums all terms over the next few vectors of columns.
func (b *blend) pass(vectors int, t vec.Tail) {
	sums := make([]vec.Vec, vectors*min(b.planes, blendSums/vectors))
	for i := range sums {
		sums[i] = b.Zero()
	}
	term, end := b.Int(b.first), b.Int(b.first)
	b.Inc(end, b.arg("terms"))
	index, weights, zeros := b.Int(b.arg("index")), b.Int(b.arg("weights")), b.Int(b.arg("zeros"))
	b.While(vec.Is(term, vec.Lt, end), func() {
		at := b.Int(term)
		for plane := range b.planes {
			if plane > 0 {
				b.Inc(at, b.arg("planeStep"))
			}
			number, weight := b.Int32(index.Index(at, 4)), b.Broadcast(weights.Index(at, 4))
			from := b.Int(number)
			b.Times(from, b.arg("srcStride"))
			b.Inc(from, b.src)
			b.SetIf(vec.Is(number, vec.NotBelow, b.arg("srcRows")), from, zeros)
			for v := range vectors {
				b.AddProduct(sums[(plane*vectors+v)%len(sums)], weight, b.Load(from.At(v*b.Bytes()), t))
			}
		}
		b.Inc(term, vec.Imm(1))
	})
	for i := vectors; i < len(sums); i++ {
		b.AddTo(sums[i%vectors], sums[i])
	}
	b.If(vec.Is(b.arg("accumulate"), vec.Ne, vec.Imm(0)), func() {
		for v, sum := range sums[:vectors] {
			b.AddTo(sum, b.Load(b.dst.At(v*b.Bytes()), t))
		}
	})
	for v, sum := range sums[:vectors] {
		b.Store(b.dst.At(v*b.Bytes()), sum, t)
	}
	b.Inc(b.src, vec.Imm(vectors*b.Bytes()))
	b.Inc(b.dst, vec.Imm(vectors*b.Bytes()))
	b.Dec(b.left, vec.Imm(vectors*b.Lanes))
}

func emitPrefetch(m *vec.Machine) {
	src, index, stride, size := m.Arg("src"), m.Arg("index"), m.Arg("stride"), m.Arg("size")
	end, offset := m.Pointer(index.Index(m.Arg("count"), 4)), m.Int(vec.Imm(0))
	m.While(vec.Is(offset, vec.Lt, size), func() {
		at, line := m.Int(index), m.Pointer(src.Index(offset, 1))
		m.While(vec.Is(at, vec.Below, end), func() {
			row := m.Int32(at.At(0))
			m.Times(row, stride)
			m.PrefetchFar(line.Index(row, 1))
			m.PrefetchFar(line.Index(row, 1).Plus(cacheLine))
			m.Inc(at, vec.Imm(4))
		})
		m.Inc(offset, vec.Imm(2*cacheLine))
	})
}
