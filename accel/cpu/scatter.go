package cpu

import (
	"math/bits"
	"sync/atomic"

	"github.com/bevrt/bevrt/internal/simd"
	"github.com/bevrt/bevrt/ops"
	"github.com/bevrt/bevrt/ops/std"
)

// scatterElementsKernel shares out the positions after the axis, which keeps each line's updates in order.
func scatterElementsKernel(b *Build, op std.ScatterElements) ops.Kernel {
	isa, axis := b.ISA, std.Axis(op.Axis, b.In(0).Rank())
	join, _ := op.Reduction.Fn()
	return ops.KernelFunc(func(c *ops.Call) error {
		x, indices := c.In(0), c.In(1)
		j := scatterElements{
			dst: ops.Output[float32](c, 0), updates: ops.Input[float32](c, 2), indices: indicesOf(c, 1), join: join,
			extent: x.Dim(axis), n: indices.Dim(axis), inner: x.Shape()[axis+1:].Size(), strayed: ops.State[atomic.Bool](c),
		}
		outer := x.Shape()[:axis].Size()
		if indices.Size() != outer*j.n*j.inner {
			return op.Reference(c)
		}
		if err := copyInput(c, isa); err != nil {
			return err
		}
		if err := For(c, outer*Blocks(j.inner, j.columns()), j); !j.strayed.Swap(false) || err != nil {
			return err
		}
		return op.Reference(c) // which names the index
	})
}

type scatterElements struct {
	dst, updates     []float32
	indices          []int
	join             std.BinaryFn // 0 overwrites
	extent, n, inner int
	strayed          *atomic.Bool // an index is out of range
}

func (j *scatterElements) columns() int { return max(perTask(j.n), 1<<10) }

func (j *scatterElements) Do(_ *Worker, index int) {
	blocks := Blocks(j.inner, j.columns())
	left, right := Block(j.inner, j.columns(), index%blocks)
	dst := j.dst[index/blocks*j.extent*j.inner+left:]
	rows, length, advance := j.n, right-left, 1
	if j.inner == 1 { // the line is one run of updates
		rows, length, advance = 1, j.n, 0
	}
	for row := range rows {
		first := (index/blocks*j.n+row)*j.inner + left
		if !j.scatterRun(dst, j.updates[first:], j.indices[first:][:length], advance) {
			j.strayed.Store(true)
			return
		}
	}
}

// scatterRun reports whether all indices are in range. Each update's column is advance past that of the last.
func (j *scatterElements) scatterRun(dst, updates []float32, indices []int, advance int) bool {
	extent, inner, join := j.extent, j.inner, j.join
	for i, x := range updates[:len(indices)] {
		at, ok := position(indices[i], extent)
		if !ok {
			return false
		}
		switch to := &dst[at*inner+i*advance]; join {
		case 0:
			*to = x
		case std.Add:
			*to += x
		case std.Max:
			*to = max(*to, x)
		case std.Min:
			*to = min(*to, x)
		default:
			*to *= x
		}
	}
	return true
}

// scatterNDKernel shares out the rows of the output, which keeps each one's updates in order.
func scatterNDKernel(b *Build, op std.ScatterND) ops.Kernel {
	isa := b.ISA
	join, joins := op.Reduction.Fn()
	return ops.KernelFunc(func(c *ops.Call) error {
		if length := c.In(0).Shape()[c.In(1).Dim(-1):].Size(); length < lineValues/2 {
			return op.Reference(c)
		}
		rows, length, err := std.TuplePositions(c, 0)
		if err == nil {
			err = copyInput(c, isa)
		}
		if err != nil {
			return err
		}
		// Every task reads all the indices, so they are no more than the threads.
		tasks := 1 << (bits.Len(uint(min(Threads(c), 1+len(rows)*length/taskValues))) - 1)
		return For(c, tasks, scatterRows{isa, binaryPrimitives[join], joins, ops.Output[float32](c, 0), ops.Input[float32](c, 2), rows, length, tasks})
	})
}

type scatterRows struct {
	isa           ISA
	join          simd.Fn
	joins         bool
	dst, updates  []float32
	rows          []int
	length, tasks int // the second is a power of two
}

func (j *scatterRows) Do(_ *Worker, task int) {
	const together = 16 // rows; updates tend to gather in a few regions
	for i, row := range j.rows {
		if row/together&(j.tasks-1) != task {
			continue
		}
		if dst, update := j.dst[row*j.length:][:j.length], j.updates[i*j.length:][:j.length]; j.joins {
			simd.Map(j.isa, j.join, dst, dst, update)
		} else {
			copy(dst, update)
		}
	}
}
