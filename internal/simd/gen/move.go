package main

import "github.com/bevrt/bevrt/internal/simd/gen/vec"

var moveFamily = vec.Family{
	Name: "move",
	Kernels: []vec.Kernel{
		{Name: "moveRows", Params: "p *moveArgs", Emit: func(m *vec.Machine) { emitMoveRows(m, false) }},
		{Name: "fillRows", Params: "p *moveArgs", Emit: func(m *vec.Machine) { emitMoveRows(m, true) }},
		{Name: "transposeRows", Params: "p *moveArgs", Emit: func(m *vec.Machine) { emitTranspose(m, false) }},
		{Name: "streamTransposed", Params: "p *moveArgs", Only: onlyX86, Emit: func(m *vec.Machine) { emitTranspose(m, true) }},
		{Name: "fetchRows", Params: "p *moveArgs", Emit: emitFetch},
	},
}

// readAhead is how many bytes early a pass over memory asks for its data. The processor's own
// prefetcher stops at each page.
const readAhead = 2048

// countDown runs body count times, at least once.
func countDown(m *vec.Machine, count vec.Scalar, body func()) {
	left := m.Int(count)
	m.DoWhile(vec.Is(left, vec.Gt, vec.Imm(0)), func() {
		body()
		m.Dec(left, vec.Imm(1))
	})
}

// row is the shape of many rows of one length, whose tail is worked out once.
type row struct {
	m          *vec.Machine
	whole, odd vec.Int // the bytes in whole vectors, and the values after them
	tail       vec.Tail
}

func newRow(m *vec.Machine, n vec.Scalar) row {
	r := row{m: m, whole: m.Int(n), odd: m.Int(n)}
	m.Keep(r.odd, vec.Imm(m.Lanes-1))
	m.Dec(r.whole, r.odd)
	m.Times(r.whole, vec.Imm(4))
	r.tail = m.FirstLanes(r.odd)
	return r
}

// sweep covers a row. It takes groups of vectors while they last, and passes body the
// vector's place in its group.
func (r row) sweep(group int, body func(i int, at func(base vec.Int) vec.Addr, t vec.Tail)) {
	m := r.m
	offset := m.Int(vec.Imm(0))
	one := func(i int, t vec.Tail) {
		body(i, func(base vec.Int) vec.Addr { return base.Index(offset, 1).Plus(i * m.Bytes()) }, t)
	}
	for _, size := range []int{group, 1}[:min(group, 2)] {
		end := m.Pointer(r.whole.At(-size * m.Bytes()))
		m.While(vec.Is(offset, vec.Le, end), func() {
			for i := range size {
				one(i, vec.Whole)
			}
			m.Inc(offset, vec.Imm(size*m.Bytes()))
		})
	}
	m.If(vec.Is(r.odd, vec.Gt, vec.Imm(0)), func() { one(0, r.tail) })
}

func emitMoveRows(m *vec.Machine, fill bool) {
	p := m.Arg("p")
	dst, src, r := m.Int(p.Field("moveArgs_dst")), m.Int(p.Field("moveArgs_src")), newRow(m, p.Field("moveArgs_columns"))
	countDown(m, p.Field("moveArgs_rows"), func() {
		var v vec.Vec
		if fill {
			v = m.Broadcast(src.At(0))
		}
		r.sweep(1, func(_ int, at func(vec.Int) vec.Addr, t vec.Tail) {
			if !fill {
				v = m.Load(at(src), t)
			}
			m.Store(at(dst), v, t)
		})
		m.Inc(dst, p.Field("moveArgs_dstStride"))
		m.Inc(src, p.Field("moveArgs_srcStride"))
	})
}

// emitTranspose writes a band of a vector's height at a time, square by square.
func emitTranspose(m *vec.Machine, stream bool) {
	p, lanes := m.Arg("p"), vec.Imm(m.Lanes)
	band, column, height := m.Int(p.Field("moveArgs_dst")), m.Int(p.Field("moveArgs_src")), m.Int(p.Field("moveArgs_rows"))
	// upTo calls body for each line of a square, and skips those past count unless it is whole.
	upTo := func(whole bool, count vec.Int, body func(i int)) {
		var from func(i int)
		from = func(i int) {
			switch body(i); {
			case i+1 == m.Lanes:
			case whole:
				from(i + 1)
			default:
				m.If(vec.Is(count, vec.Gt, vec.Imm(i+1)), func() { from(i + 1) })
			}
		}
		from(0)
	}
	tailOf := func(whole bool, count vec.Int) vec.Tail {
		if whole {
			return vec.Whole
		}
		return m.FirstLanes(count)
	}
	either := func(count vec.Int, body func(whole bool)) {
		m.IfElse(vec.Is(count, vec.Ge, lanes), func() { body(true) }, func() { body(false) })
	}
	m.DoWhile(vec.Is(height, vec.Gt, vec.Imm(0)), func() {
		dst, src, width := m.Int(band), m.Int(column), m.Int(p.Field("moveArgs_columns"))
		m.DoWhile(vec.Is(width, vec.Gt, vec.Imm(0)), func() {
			either(height, func(tall bool) {
				either(width, func(wide bool) {
					lines, t := make([]vec.Vec, m.Lanes), tailOf(tall, height)
					for i := range lines {
						if lines[i] = m.NewVec(); !wide {
							lines[i] = m.Zero()
						}
					}
					upTo(wide, width, func(i int) {
						m.LoadInto(lines[i], src.At(0), t)
						m.Inc(src, p.Field("moveArgs_srcStride"))
					})
					lines = m.Transpose(lines)
					to, t := m.Int(dst), tailOf(wide, width)
					upTo(tall, height, func(i int) {
						if stream && wide {
							m.Stream(to.At(0), lines[i])
						} else {
							m.Store(to.At(0), lines[i], t)
						}
						m.Inc(to, p.Field("moveArgs_dstStride"))
					})
				})
			})
			m.Inc(dst, vec.Imm(m.Bytes()))
			m.Dec(width, lanes)
		})
		down := m.Int(p.Field("moveArgs_dstStride"))
		m.Times(down, lanes)
		m.Inc(band, down)
		m.Inc(column, vec.Imm(m.Bytes()))
		m.Dec(height, lanes)
	})
	if stream {
		m.Fence()
	}
}

func emitFetch(m *vec.Machine) {
	p := m.Arg("p")
	src := m.Int(p.Field("moveArgs_src"))
	countDown(m, p.Field("moveArgs_rows"), func() {
		column := m.Int(vec.Imm(0))
		m.DoWhile(vec.Is(column, vec.Lt, p.Field("moveArgs_columns")), func() {
			m.PrefetchFar(src.Index(column, 4))
			m.Inc(column, vec.Imm(cacheLine/4))
		})
		m.Inc(src, p.Field("moveArgs_srcStride"))
	})
}
