package cpu

import (
	"math"
	"slices"

	"github.com/bevrt/bevrt/internal/simd"
	"github.com/bevrt/bevrt/ops"
	"github.com/bevrt/bevrt/ops/std"
	"github.com/bevrt/bevrt/tensor"
)

func topKKernel(b *Build, op std.TopK) ops.Kernel {
	axis := std.Axis(op.Axis, b.In(0).Rank())
	return ops.KernelFunc(func(c *ops.Call) error {
		x := c.In(0)
		j := topK{
			src: ops.Input[float32](c, 0), values: ops.Output[float32](c, 0), indices: ops.Output[int64](c, 1),
			k: c.Ints(1)[0], n: x.Dim(axis), inner: x.Shape()[axis+1:].Size(), largest: op.Largest,
		}
		if j.n > math.MaxUint32 || j.k == 0 {
			return op.Reference(c)
		}
		return For(c, Blocks(len(j.src)/j.n, perTask(j.n)), j)
	})
}

// topK is a loop over the lines of a tensor [outer, n, inner].
type topK struct {
	src, values []float32
	indices     []int64
	k, n, inner int
	largest     bool
}

// key packs a value and its position into a number that is the smaller the better they rank.
func (j *topK) key(x float32, position int) uint64 {
	bits := math.Float32bits(x + 0) // both zeros are one value
	rank := bits ^ (uint32(int32(bits)>>31) | 1<<31)
	if math.IsNaN(float64(x)) {
		rank = math.MaxUint32
	}
	if j.largest {
		rank = ^rank
	}
	return uint64(rank)<<32 | uint64(position)
}

func (j *topK) Do(w *Worker, index int) {
	room := Scratch[uint64](w, min(2*j.k, j.n))
	for line, end := Block(len(j.src)/j.n, perTask(j.n), index); line < end; line++ {
		outer, inner := line/j.inner, line%j.inner
		src, best := j.src[outer*j.n*j.inner+inner:], room[:0]
		bar := float32(math.NaN()) // the k-th best so far; nothing compares as worse than NaN
		for i := j.skip(src, 0, bar); i < j.n; i = j.skip(src, i+1, bar) {
			if best = append(best, j.key(src[i*j.inner], i)); len(best) == len(room) {
				slices.Sort(best)
				best = best[:j.k]
				bar = src[int(uint32(best[j.k-1]))*j.inner]
			}
		}
		slices.Sort(best)
		for place, key := range best[:j.k] {
			at, position := (outer*j.k+place)*j.inner+inner, int(uint32(key))
			if j.values != nil {
				j.values[at] = src[position*j.inner]
			}
			if j.indices != nil {
				j.indices[at] = int64(position)
			}
		}
	}
}

// skip returns the first position from i on whose value may beat the bar.
func (j *topK) skip(src []float32, i int, bar float32) int {
	sign, n, inner := float32(-1), j.n, j.inner
	if j.largest {
		sign = 1
	}
	for bar *= sign; i < n && sign*src[i*inner] <= bar; {
		i++
	}
	return i
}

// gatherElementsKernel reads its data as they lie: a few elements are not worth a copy of all.
func gatherElementsKernel(b *Build, op std.GatherElements) ops.Kernel {
	b.In(0).Layout.Slack = ops.Strided
	axis := std.Axis(op.Axis, b.In(0).Rank())
	return ops.KernelFunc(func(c *ops.Call) error {
		j := gatherElements{c.In(0), c.Out(0), c.Ints(1), axis}
		if err := std.Positions(j.positions, j.src.Shape(), axis); err != nil {
			return err
		}
		return For(c, Blocks(len(j.positions)/j.dst.Dim(-1), j.rowsPerTask()), j)
	})
}

type gatherElements struct {
	src, dst  *tensor.Tensor
	positions []int
	axis      int
}

// rowsPerTask allows for a cache line to be fetched for each element.
func (j *gatherElements) rowsPerTask() int { return perTask(j.dst.Dim(-1) * lineValues) }

func (j *gatherElements) Do(_ *Worker, index int) {
	var strides, at axes
	copy(strides[:], j.src.Window().Strides())
	step, last := strides[j.axis], j.dst.Rank()-1
	strides[j.axis] = 0
	others, width := tensor.Strided(j.dst.Shape(), strides[:last+1], 0), j.dst.Dim(last)
	dst, src := tensor.Data[float32](j.dst), tensor.Data[float32](j.src)
	for row, end := Block(len(dst)/width, j.rowsPerTask(), index); row < end; row++ {
		j.dst.Shape()[:last].Unravel(row, at[:])
		start := others.At(at[:last]...)
		for i, position := range j.positions[row*width:][:width] {
			dst[row*width+i] = src[start+i*strides[last]+position*step]
		}
	}
}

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

// argReduce finds the extreme of each line with vectors, and then looks for it.
type argReduce struct {
	lines
	op     std.ArgReduce
	places []int64
}

func (j *argReduce) Do(w *Worker, index int) {
	var rows []float32
	first, end := Block(j.outer, j.together(), index)
	if j.inner == 1 {
		rows = j.src[first*j.n : end*j.n]
	} else {
		var place simd.Grid
		rows, place = j.transposed(w, index)
		first = place.Offset/(j.n*j.inner)*j.inner + place.Offset%j.inner
	}
	extremes, fn := Scratch[float32](w, len(rows)/j.n), simd.Max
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
		j.places[first+i] = int64(at)
	}
}
