package main

import (
	"math"

	"github.com/bevrt/bevrt/internal/simd/gen/vec"
)

// headsFamily is what the last layers of detectors and segmenters need.
var headsFamily = vec.Family{Name: "heads", Kernels: []vec.Kernel{
	{Name: "logSoftmaxRows", Params: "p *rowArgs", Emit: emitLogSoftmax},
	{Name: "largestOverlap", Params: "p *overlapArgs", Result: "float32", Emit: emitOverlap},
}}

func emitLogSoftmax(m *vec.Machine) {
	p := m.Arg("p")
	field := func(name string) vec.Addr { return p.Field("rowArgs_" + name) }
	dst, src, rows := m.Int(field("dst")), m.Int(field("src")), m.Int(field("rows"))
	m.DoWhile(vec.Is(rows, vec.Gt, vec.Imm(0)), func() {
		fold := func(start float64, op func(a, b vec.Vec) vec.Vec, term func(x vec.Vec) vec.Vec) vec.Vec {
			result := m.Const(float32(start))
			m.Sweep(field("n"), func(offset vec.Int, t vec.Tail) {
				m.Assign(result, op(result, m.Padded(term(m.Load(src.Index(offset, 1), t)), t, m.Const(float32(start)))))
			})
			return m.Reduce(result, op)
		}
		peak := fold(math.Inf(-1), m.Max, m.Copy)
		shift := logarithm(m, fold(0, m.Add, func(x vec.Vec) vec.Vec {
			const negligible = -80 // spares the subnormal results, which are slow
			return exp(m, m.Max(m.Sub(x, peak), m.Const(negligible)))
		}))
		m.Sweep(field("n"), func(offset vec.Int, t vec.Tail) {
			m.Store(dst.Index(offset, 1), m.Sub(m.Sub(m.Load(src.Index(offset, 1), t), peak), shift), t)
		})
		m.Inc(dst, field("dstStride"))
		m.Inc(src, field("srcStride"))
		m.Dec(rows, vec.Imm(1))
	})
}

func emitOverlap(m *vec.Machine) {
	p := m.Arg("p")
	var sides [4]vec.Int
	var box [4]vec.Vec
	for i := range sides {
		sides[i], box[i] = m.Int(p.Field("overlapArgs_sides").Plus(8*i)), m.Broadcast(p.Field("overlapArgs_box").Plus(4*i))
	}
	largest, area := m.Zero(), m.Mul(m.Sub(box[2], box[0]), m.Sub(box[3], box[1]))
	m.Sweep(p.Field("overlapArgs_n"), func(offset vec.Int, t vec.Tail) { // the lanes past the end are empty boxes
		var own, shared [2]vec.Vec
		for axis := range own {
			low, high := m.Load(sides[axis].Index(offset, 1), t), m.Load(sides[2+axis].Index(offset, 1), t)
			own[axis], shared[axis] = m.Sub(high, low), m.Max(m.Sub(m.Min(high, box[2+axis]), m.Max(low, box[axis])), m.Zero())
		}
		both := m.Mul(shared[0], shared[1])
		ratio := m.Div(both, m.Sub(m.Add(area, m.Mul(own[0], own[1])), both))
		m.Assign(largest, m.Select(m.Compare(largest, vec.Less, ratio), ratio, largest))
	})
	m.Return(m.Reduce(largest, m.Max))
}
