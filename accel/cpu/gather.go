package cpu

import (
	"sync/atomic"

	"github.com/bevrt/bevrt/ops"
	"github.com/bevrt/bevrt/ops/std"
	"github.com/bevrt/bevrt/tensor"
)

func gatherKernel(b *Build, op std.Gather) ops.Kernel {
	axis := std.Axis(op.Axis, b.In(0).Rank())
	return ops.KernelFunc(func(c *ops.Call) error {
		shape, rows := c.In(0).Shape(), c.Ints(1)
		if err := std.Positions(rows, shape, axis); err != nil {
			return err
		}
		return takeRows(c, rows, shape[:axis].Size(), shape[axis+1:].Size())
	})
}

func gatherNDKernel(op std.GatherND) ops.Kernel {
	return ops.KernelFunc(func(c *ops.Call) error {
		rows, length, err := std.TuplePositions(c, op.BatchDims)
		if err != nil {
			return err
		}
		return takeRows(c, rows, 1, length)
	})
}

// takeRows fills output 0 with the same rows, of so many elements, from each slab of input 0.
func takeRows(c *ops.Call, rows []int, slabs, length int) error {
	j := taking{c.Out(0).Bytes(), c.In(0).Bytes(), rows, slabs, length * c.In(0).Type().Size(), perTask(max(length, lineValues/4))}
	return For(c, Blocks(slabs*len(rows), j.perTask), j)
}

type taking struct {
	dst, src             []byte
	rows                 []int
	slabs, size, perTask int
}

func (j *taking) Do(_ *Worker, index int) {
	for at, end := Block(j.slabs*len(j.rows), j.perTask, index); at < end; {
		rows := j.rows[at%len(j.rows):]
		rows = rows[:min(len(rows), end-at)]
		std.TakeRows(j.dst[at*j.size:], j.src[at/len(j.rows)*(len(j.src)/j.slabs):], rows, j.size)
		at += len(rows)
	}
}

// gatherElementsKernel reads its data as they lie: a few elements are not worth a copy of all.
func gatherElementsKernel(b *Build, op std.GatherElements) ops.Kernel {
	b.In(0).Layout.Slack = ops.Strided
	axis := std.Axis(op.Axis, b.In(0).Rank())
	return ops.KernelFunc(func(c *ops.Call) error {
		j := gatherElements{c.In(0), c.Out(0), indicesOf(c, 1), axis, ops.State[atomic.Bool](c)}
		if err := For(c, Blocks(len(j.indices)/j.dst.Dim(-1), j.rowsPerTask()), j); !j.strayed.Swap(false) || err != nil {
			return err
		}
		return std.Positions(c.Ints(1), j.src.Shape(), axis) // which names the index
	})
}

// indicesOf returns a dense input of integers, with no copy if they are int64.
func indicesOf(c *ops.Call, input int) []int {
	if c.In(input).Type() == tensor.Int64 {
		return tensor.Cast[int](ops.Input[int64](c, input))
	}
	return c.Ints(input)
}

// position counts a negative index from the end, and reports whether it is in range.
func position(index, extent int) (int, bool) {
	index += extent & (index >> 63)
	return index, uint(index) < uint(extent)
}

type gatherElements struct {
	src, dst *tensor.Tensor
	indices  []int
	axis     int
	strayed  *atomic.Bool // an index is out of range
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
		if !gatherRow(dst[row*width:], tail(src, others.At(at[:last]...)), j.indices[row*width:][:width], j.src.Dim(j.axis), step, strides[last]) {
			j.strayed.Store(true)
		}
	}
}

// gatherRow reports whether all indices are within the extent. In src, step leads along their axis and advance along the row.
func gatherRow(dst, src []float32, indices []int, extent, step, advance int) bool {
	for i, index := range indices {
		at, ok := position(index, extent)
		if !ok {
			return false
		}
		dst[i] = src[i*advance+at*step]
	}
	return true
}
