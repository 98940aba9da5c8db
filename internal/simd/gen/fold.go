package main

import (
	"math"

	"github.com/bevrt/bevrt/internal/simd/gen/vec"
)

var foldFamily = vec.Family{
	Name: "fold",
	Kernels: []vec.Kernel{
		{Name: "foldRows", Params: "p *rowArgs", Emit: emitFoldRows},
		{Name: "foldTaps", Params: "p *tapArgs", Emit: emitFoldTaps},
		{Name: "findExtremes", Params: "p *extremeArgs", Emit: emitExtremes},
		{Name: "softmaxRows", Params: "p *rowArgs", Emit: emitSoftmax},
		{Name: "normalizeRows", Params: "p *rowArgs", Emit: emitNormalize},
		{Name: "softmaxColumns", Params: "p *columnArgs", Emit: emitSoftmaxColumns},
	},
}

// folds holds the identity of each of the first functions.
var folds = []float32{0, 1, float32(math.Inf(-1)), float32(math.Inf(1))}

// chains is the number of partial results that hide an instruction's latency.
const chains = 4

type foldOp func(a, b vec.Vec) vec.Vec

// eachFold emits body once for each reduction, of which the one numbered fn runs.
func eachFold(m *vec.Machine, fn vec.Addr, body func(op foldOp, identity float32)) {
	for number, identity := range folds {
		m.If(vec.Is(fn, vec.Eq, vec.Imm(number)), func() {
			body(func(a, b vec.Vec) vec.Vec { return functions[number].emit(m, []vec.Vec{a, b}) }, identity)
		})
	}
}

// fold combines the terms of a row, and returns the result in every lane.
func (r row) fold(group int, op foldOp, identity float32, term func(at func(vec.Int) vec.Addr, t vec.Tail) vec.Vec) vec.Vec {
	m, partial := r.m, make([]vec.Vec, group)
	for i := range partial {
		partial[i] = m.Const(identity)
	}
	r.sweep(group, func(i int, at func(vec.Int) vec.Addr, t vec.Tail) {
		v := term(at, t)
		if t != vec.Whole {
			v = m.Padded(v, t, m.Const(identity))
		}
		m.Assign(partial[i], op(partial[i], v))
	})
	for ; len(partial) > 1; partial = partial[2:] {
		partial = append(partial, op(partial[0], partial[1]))
	}
	return m.Reduce(partial[0], op)
}

func loader(m *vec.Machine, base vec.Int) func(at func(vec.Int) vec.Addr, t vec.Tail) vec.Vec {
	return func(at func(vec.Int) vec.Addr, t vec.Tail) vec.Vec { return m.Load(at(base), t) }
}

// eachRow runs body on the rows of a rowArgs.
func eachRow(m *vec.Machine, p vec.Int, body func(r row, dst, src vec.Int)) {
	dst, src, r := m.Int(p.Field("rowArgs_dst")), m.Int(p.Field("rowArgs_src")), newRow(m, p.Field("rowArgs_n"))
	countDown(m, p.Field("rowArgs_rows"), func() {
		body(r, dst, src)
		m.Inc(dst, p.Field("rowArgs_dstStride"))
		m.Inc(src, p.Field("rowArgs_srcStride"))
	})
}

func emitFoldRows(m *vec.Machine) {
	p := m.Arg("p")
	eachFold(m, p.Field("rowArgs_fn"), func(op foldOp, identity float32) {
		eachRow(m, p, func(r row, dst, src vec.Int) {
			m.StoreFirst(dst.At(0), m.Mul(r.fold(chains, op, identity, loader(m, src)), m.Broadcast(p.Field("rowArgs_factor"))))
		})
	})
}

// emitExtremes keeps one search in each lane.
func emitExtremes(m *vec.Machine) {
	p := m.Arg("p")
	sign, one := m.Broadcast(p.Field("extremeArgs_sign")), m.Const(1)
	m.Sweep(p.Field("extremeArgs_columns"), func(offset vec.Int, t vec.Tail) {
		at := m.Int(p.Field("extremeArgs_src"))
		m.Inc(at, offset)
		best, place, row := m.Const(float32(math.Inf(-1))), m.Zero(), m.Zero()
		countDown(m, p.Field("extremeArgs_rows"), func() {
			m.Prefetch(at.At(2 * cacheLine))
			x := m.Mul(m.Load(at.At(0), t), sign)
			beaten := m.Select(m.Compare(x, vec.LessEqual, best), place, row)
			m.Assign(place, m.Select(m.Compare(best, vec.Equal, best), beaten, place))
			m.Assign(best, eitherNaN(m, m.Max, best, x))
			m.AddTo(row, one)
			m.Inc(at, p.Field("extremeArgs_stride"))
		})
		m.Store(m.Int(p.Field("extremeArgs_dst")).Index(offset, 1), place, t)
	})
}

func emitSoftmax(m *vec.Machine) {
	p, exp2 := m.Arg("p"), softmaxExp2(m)
	var from func(n int)
	from = func(n int) {
		if n > m.Lanes {
			softmaxLongRows(m, p, exp2)
			return
		}
		m.IfElse(vec.Is(p.Field("rowArgs_n"), vec.Eq, vec.Imm(n)), func() { softmaxShortRows(m, p, exp2, n) }, func() { from(2 * n) })
	}
	from(2)
}

// softmaxShortRows takes as many dense rows of n values at a time as fill a vector.
func softmaxShortRows(m *vec.Machine, p vec.Int, exp2 func(vec.Vec) vec.Vec, n int) {
	dst, src, count := m.Int(p.Field("rowArgs_dst")), m.Int(p.Field("rowArgs_src")), m.Int(p.Field("rowArgs_rows"))
	m.Times(count, vec.Imm(n))
	m.Sweep(count, func(offset vec.Int, t vec.Tail) {
		x := m.Load(src.Index(offset, 1), t)
		e := exp2(m.Mul(m.Sub(x, m.ReduceRuns(x, n, m.Max)), m.Const(math.Log2E)))
		m.Store(dst.Index(offset, 1), m.Div(e, m.ReduceRuns(e, n, m.Add)), t)
	})
}

func softmaxLongRows(m *vec.Machine, p vec.Int, exp2 func(vec.Vec) vec.Vec) {
	eachRow(m, p, func(r row, dst, src vec.Int) {
		largest := r.fold(chains, m.Max, -math.MaxFloat32, loader(m, src))
		sum := r.fold(1, m.Add, 0, func(at func(vec.Int) vec.Addr, t vec.Tail) vec.Vec {
			m.Prefetch(at(src).Plus(2 * readAhead))
			e := exp2(m.Mul(m.Sub(m.Load(at(src), t), largest), m.Const(math.Log2E)))
			m.Store(at(dst), e, t)
			return e
		})
		scale := m.Div(m.Const(1), sum)
		r.sweep(1, func(_ int, at func(vec.Int) vec.Addr, t vec.Tail) {
			m.Store(at(dst), m.Mul(m.Load(at(dst), t), scale), t)
		})
	})
}

func emitNormalize(m *vec.Machine) {
	p := m.Arg("p")
	gain, bias := m.Int(p.Field("rowArgs_gain")), m.Int(p.Field("rowArgs_bias"))
	share := m.Broadcast(p.Field("rowArgs_factor"))
	eachRow(m, p, func(r row, dst, src vec.Int) {
		mean := m.Mul(r.fold(chains, m.Add, 0, loader(m, src)), share)
		squares := r.fold(chains, m.Add, 0, func(at func(vec.Int) vec.Addr, t vec.Tail) vec.Vec {
			d := m.Sub(m.Load(at(src), t), mean)
			return m.Mul(d, d)
		})
		scale := m.Div(m.Const(1), m.Sqrt(m.MulAdd(squares, share, m.Broadcast(p.Field("rowArgs_epsilon")))))
		r.sweep(1, func(_ int, at func(vec.Int) vec.Addr, t vec.Tail) {
			m.Prefetch(at(src).Plus(2 * readAhead))
			y := m.Mul(m.Sub(m.Load(at(src), t), mean), scale)
			m.MulAddInto(y, m.Load(at(gain), t), m.Load(at(bias), t))
			m.Store(at(dst), y, t)
		})
	})
}

func emitFoldTaps(m *vec.Machine) {
	p := m.Arg("p")
	dst, src, offsets := m.Int(p.Field("tapArgs_dst")), m.Int(p.Field("tapArgs_src")), m.Int(p.Field("tapArgs_offsets"))
	weights, scale := m.Int(p.Field("tapArgs_weights")), m.Broadcast(p.Field("tapArgs_scale"))
	emit := func(identity float32, step func(tap vec.Int) foldOp) {
		countDown(m, p.Field("tapArgs_count"), func() {
			to, from, left := m.Int(dst), m.Int(src), m.Int(p.Field("tapArgs_n"))
			vectors := func(count int, t vec.Tail) {
				results, tap := make([]vec.Vec, count), m.Int(vec.Imm(0))
				for i := range results {
					results[i] = m.Const(identity)
				}
				m.DoWhile(vec.Is(tap, vec.Lt, p.Field("tapArgs_taps")), func() {
					offset, op := m.Int(offsets.Index(tap, 8)), step(tap)
					for i, result := range results {
						m.Prefetch(from.Index(offset, 4).Plus(i*m.Bytes() + readAhead))
						m.Assign(result, op(result, m.Load(from.Index(offset, 4).Plus(i*m.Bytes()), t)))
					}
					m.Inc(tap, vec.Imm(1))
				})
				for i, result := range results {
					m.Store(to.At(i*m.Bytes()), m.Mul(result, scale), t)
				}
				m.Inc(to, vec.Imm(count*m.Bytes()))
				m.Inc(from, vec.Imm(count*m.Bytes()))
				m.Dec(left, vec.Imm(count*m.Lanes))
			}
			for _, count := range []int{chains, 1} {
				m.While(vec.Is(left, vec.Ge, vec.Imm(count*m.Lanes)), func() { vectors(count, vec.Whole) })
			}
			m.If(vec.Is(left, vec.Gt, vec.Imm(0)), func() { vectors(1, m.FirstLanes(left)) })
			m.Inc(dst, p.Field("tapArgs_dstStride"))
			m.Inc(src, p.Field("tapArgs_srcStride"))
		})
	}
	m.IfElse(vec.Is(weights, vec.Eq, vec.Imm(0)), func() {
		eachFold(m, p.Field("tapArgs_fn"), func(op foldOp, identity float32) {
			emit(identity, func(vec.Int) foldOp { return op })
		})
	}, func() {
		emit(0, func(tap vec.Int) foldOp {
			weight := m.Broadcast(weights.Index(tap, 4))
			return func(sum, v vec.Vec) vec.Vec { return m.MulAdd(v, weight, sum) }
		})
	})
}

// emitSoftmaxColumns keeps one softmax in each lane, so nothing is reduced across lanes.
func emitSoftmaxColumns(m *vec.Machine) {
	p, exp2 := m.Arg("p"), softmaxExp2(m)
	stride, offset := m.Int(p.Field("columnArgs_stride")), m.Int(vec.Imm(0))
	column := func(field string) vec.Int {
		at := m.Int(p.Field("columnArgs_" + field))
		m.Inc(at, offset)
		return at
	}
	down := func(field, rows string, group int, body func(i int, at vec.Addr)) {
		at, left := column(field), m.Int(p.Field("columnArgs_"+rows))
		for _, size := range []int{group, 1}[:min(group, 2)] {
			m.While(vec.Is(left, vec.Ge, vec.Imm(size)), func() {
				for i := range size {
					body(i, at.At(0))
					m.Inc(at, stride)
				}
				m.Dec(left, vec.Imm(size))
			})
		}
	}
	m.DoWhile(vec.Is(offset, vec.Lt, stride), func() {
		peak := column("peak")
		before := m.Load(peak.At(0), vec.Whole)
		partial := [chains]vec.Vec{m.Copy(before), m.Copy(before), m.Copy(before), m.Copy(before)}
		down("scores", "rows", chains, func(i int, at vec.Addr) { m.Assign(partial[i], m.Max(partial[i], m.Load(at, vec.Whole))) })
		largest := m.Max(m.Max(partial[0], partial[1]), m.Max(partial[2], partial[3]))
		m.Store(peak.At(0), largest, vec.Whole)
		shrink, sum := exp2(m.Sub(before, largest)), m.Zero()
		down("sums", "sumRows", 1, func(_ int, at vec.Addr) { m.Store(at, m.Mul(m.Load(at, vec.Whole), shrink), vec.Whole) })
		down("scores", "rows", 2, func(_ int, at vec.Addr) {
			e := exp2(m.Sub(m.Load(at, vec.Whole), largest))
			m.Store(at, e, vec.Whole)
			m.AddTo(sum, e)
		})
		total := column("sums")
		m.Store(total.At(0), m.Add(m.Load(total.At(0), vec.Whole), sum), vec.Whole)
		m.Inc(offset, vec.Imm(m.Bytes()))
	})
}
