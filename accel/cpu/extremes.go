package cpu

import (
	"math"
	"slices"

	"github.com/bevrt/bevrt/internal/simd"
	"github.com/bevrt/bevrt/ops"
	"github.com/bevrt/bevrt/ops/std"
)

func argReduceKernel(b *Build, op std.ArgReduce) ops.Kernel {
	isa, order := b.ISA, keepOrder(b)
	axis := std.Axis(op.Axis, len(order))
	if !op.KeepDims {
		b.Out(0).Layout.Order = orderWithout(order, 1<<axis)
	}
	at := slices.Index(order, axis)
	return ops.KernelFunc(func(c *ops.Call) error {
		x := c.In(0)
		j := argReduce{lines{isa: isa, src: ops.Input[float32](c, 0), outer: extentOf(x, order[:at]), n: x.Dim(axis), inner: extentOf(x, order[at+1:])}, op, ops.Output[int64](c, 0)}
		if j.inner == 1 {
			return For(c, Blocks(j.outer, j.together()), j)
		}
		return For(c, j.outer*Blocks(j.inner, j.together()), j)
	})
}

// argReduce searches many lines at once, each in a lane, unless they are long and consecutive.
type argReduce struct {
	lines
	op     std.ArgReduce
	places []int64
}

// longLine is the length from which a search is faster along a line than across several.
const longLine = 128

func (j *argReduce) Do(w *Worker, index int) {
	if j.inner == 1 {
		first, end := Block(j.outer, j.together(), index)
		if rows := j.src[first*j.n : end*j.n]; j.n >= longLine {
			j.searchAlong(w, j.places[first:end], rows)
		} else {
			columns, _ := across(j.isa, w, rows, j.n)
			j.searchAcross(w, j.places[first:end], columns, end-first)
		}
		return
	}
	blocks := Blocks(j.inner, j.together())
	from, to := Block(j.inner, j.together(), index%blocks)
	if places := j.places[index/blocks*j.inner:][from:to]; j.n > simd.MaxExtremeRows {
		rows, _ := j.transposed(w, index)
		j.searchAlong(w, places, rows)
	} else {
		j.searchAcross(w, places, j.src[index/blocks*j.n*j.inner+from:], j.inner)
	}
}

func (j *argReduce) searchAcross(w *Worker, places []int64, src []float32, stride int) {
	sign, start, step := float32(1), 0, 1
	if j.op.Min {
		sign = -1
	}
	if j.op.SelectLastIndex {
		start, step = j.n-1, -1
	}
	found := Scratch[float32](w, len(places))
	simd.FindExtremes(j.isa, found, src, simd.Grid{Offset: start * stride, Row: step * stride, Column: 1}, j.n, sign)
	for i, row := range found {
		places[i] = int64(start + step*int(row))
	}
}

// searchAlong finds the extreme of each row with vectors, and then looks for it.
func (j *argReduce) searchAlong(w *Worker, places []int64, rows []float32) {
	extremes, fn := Scratch[float32](w, len(places)), simd.Max
	if j.op.Min {
		fn = simd.Min
	}
	simd.FoldRows(j.isa, fn, extremes, rows, j.n, 1)
	for i, extreme := range extremes {
		row, at, step := rows[i*j.n:][:j.n], 0, 1
		if j.op.SelectLastIndex {
			at, step = j.n-1, -1
		}
		for row[at] != extreme && !math.IsNaN(float64(row[at])) {
			at += step
		}
		places[i] = int64(at)
	}
}
