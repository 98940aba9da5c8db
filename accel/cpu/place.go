package cpu

import (
	"sync/atomic"

	"github.com/bevrt/bevrt/ops"
	"github.com/bevrt/bevrt/ops/std"
	"github.com/bevrt/bevrt/tensor"
)

// padKernel copies the input, in the order in which it lies, and repeats the constant around it.
func padKernel(b *Build, op std.Pad) ops.Kernel {
	if !op.Constant() {
		return nil
	}
	keepOrder(b)
	b.In(0).Layout.Slack, b.Out(0).Layout.Slack = ops.Strided, ops.Strided
	isa, zero := b.ISA, tensor.New(b.In(0).Type)
	return ops.KernelFunc(func(c *ops.Call) error {
		list, in, out, value := startCopies(c, isa), c.In(0), c.Out(0), c.In(2)
		if value == nil || value.Size() == 0 {
			value = zero
		}
		margin := func(to tensor.Window) {
			var still axes
			list.add(out, to, value, tensor.Strided(to.Shape(), still[:to.Rank()], value.Window().Offset()))
		}
		begin, end := op.Margins(in.Rank(), c.Ints(1), c.Ints(3))
		to, from := *out.Window(), *in.Window()
		for axis, extent := range in.Shape() {
			cut, before := max(-begin[axis], 0), max(begin[axis], 0)
			kept := extent - cut + min(end[axis], 0)
			if kept <= 0 {
				margin(to)
				return list.run(c)
			}
			margin(to.Slice(axis, 0, before, 1))
			margin(to.Slice(axis, before+kept, out.Dim(axis)-before-kept, 1))
			to, from = to.Slice(axis, before, kept, 1), from.Slice(axis, cut, kept, 1)
		}
		list.add(out, to, in, from)
		return list.run(c)
	})
}

// scatterElementsKernel shares out the positions after the axis, which keeps each line's updates in order.
func scatterElementsKernel(b *Build, op std.ScatterElements) ops.Kernel {
	if _, joins := op.Reduction.Fn(); joins || b.In(1).Type != tensor.Int64 {
		return nil
	}
	isa, axis := b.ISA, std.Axis(op.Axis, b.In(0).Rank())
	return ops.KernelFunc(func(c *ops.Call) error {
		x, out, indices := c.In(0), c.Out(0), c.In(1)
		j := scatterElements{
			dst: ops.Output[float32](c, 0), updates: ops.Input[float32](c, 2), indices: ops.Input[int64](c, 1),
			extent: x.Dim(axis), n: indices.Dim(axis), inner: x.Shape()[axis+1:].Size(), strayed: ops.State[atomic.Bool](c),
		}
		outer := x.Shape()[:axis].Size()
		if indices.Size() != outer*j.n*j.inner {
			return op.Reference(c)
		}
		list := startCopies(c, isa)
		list.add(out, *out.Window(), x, *x.Window())
		if err := list.run(c); err != nil {
			return err
		}
		if err := For(c, outer*Blocks(j.inner, j.columns()), j); err != nil || !j.strayed.Swap(false) {
			return err
		}
		return op.Reference(c) // which names the index
	})
}

type scatterElements struct {
	dst, updates     []float32
	indices          []int64
	extent, n, inner int
	strayed          *atomic.Bool // an index is out of range
}

func (j *scatterElements) columns() int { return max(perTask(j.n), 1<<10) }

func (j *scatterElements) Do(_ *Worker, index int) {
	blocks, extent, inner := Blocks(j.inner, j.columns()), int64(j.extent), j.inner
	left, right := Block(inner, j.columns(), index%blocks)
	dst := j.dst[index/blocks*j.extent*inner+left:]
	for row := index / blocks * j.n; row < (index/blocks+1)*j.n; row++ {
		updates := j.updates[row*inner+left:][:right-left]
		for i, position := range j.indices[row*inner+left:][:len(updates)] {
			if position += extent & (position >> 63); uint64(position) >= uint64(extent) {
				j.strayed.Store(true)
				return
			}
			dst[int(position)*inner+i] = updates[i]
		}
	}
}
