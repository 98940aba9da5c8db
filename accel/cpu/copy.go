package cpu

import (
	"fmt"
	"slices"
	"sort"

	"github.com/bevrt/bevrt/ops"
	"github.com/bevrt/bevrt/ops/std"
	"github.com/bevrt/bevrt/tensor"
)

// coldBytes is the size from which a tensor is gone from the caches by the time it is complete.
const coldBytes = 24 << 20

// copies is a list of strided copies that run as one loop. A kernel keeps it as its state.
type copies struct {
	isa    ISA
	pieces []piece
	tasks  int
}

type piece struct {
	tiling
	dst, src           tensor.Storage
	itemSize, lastTask int
	cold               bool
}

func startCopies(c *ops.Call, isa ISA) *copies {
	list := ops.State[copies](c)
	list.isa, list.pieces, list.tasks = isa, list.pieces[:0], 0
	return list
}

// add lists a copy between two windows of one shape, unless they are the same elements.
func (l *copies) add(dst *tensor.Tensor, to tensor.Window, src *tensor.Tensor, from tensor.Window) {
	if to.Size() == 0 {
		return
	}
	l.pieces = slices.Grow(l.pieces, 1)[:len(l.pieces)+1] // not append, which would lose the last run's tiling
	p := &l.pieces[len(l.pieces)-1]
	p.dst, p.src, p.itemSize = dst.Storage(), src.Storage(), dst.Type().Size()
	p.cold = dst.Size()*p.itemSize >= coldBytes
	p.plan(taskValues, []tensor.Window{to, from})
	first := func(s tensor.Storage, w *tensor.Window) uint64 { return s.Address() + uint64(w.Offset()*p.itemSize) }
	if first(p.dst, &to) != first(p.src, &from) || !slices.Equal(p.windows[0].Strides(), p.windows[1].Strides()) {
		l.tasks += p.tasks()
	}
	p.lastTask = l.tasks - 1
}

func (l *copies) run(c *ops.Call) error {
	err := For(c, l.tasks, copyJob{l})
	for i := range l.pieces { // they may be the caller's buffers
		l.pieces[i].dst, l.pieces[i].src = tensor.Storage{}, tensor.Storage{}
	}
	return err
}

type copyJob struct{ *copies }

func (j copyJob) Do(_ *Worker, index int) {
	p := &j.pieces[sort.Search(len(j.pieces), func(i int) bool { return j.pieces[i].lastTask >= index })]
	switch task := index - (p.lastTask + 1 - p.tasks()); p.itemSize {
	case 1:
		copyTask[uint8](j.isa, p, task)
	case 2:
		copyTask[uint16](j.isa, p, task)
	case 4:
		copyTask[uint32](j.isa, p, task)
	default:
		copyTask[uint64](j.isa, p, task)
	}
}

func copyTask[T any](isa ISA, p *piece, task int) {
	dst, src := tensor.Cast[T](p.dst.Bytes()), tensor.Cast[T](p.src.Bytes())
	var box tile
	for i, end := p.task(task); i < end; i++ {
		p.locate(i, &box)
		to := within(&box, dst, &p.windows[0])
		to.cold = p.cold
		moveTile(isa, &box, to, within(&box, src, &p.windows[1]))
	}
}

func copyKernel(b *Build) ops.Kernel {
	b.In(0).Layout.Slack, b.Out(0).Layout.Slack = ops.Strided, ops.Strided
	isa := b.ISA
	return ops.KernelFunc(func(c *ops.Call) error { return copyInput(c, isa) })
}

// copyInput copies input 0 to output 0.
func copyInput(c *ops.Call, isa ISA) error {
	list := startCopies(c, isa)
	list.add(c.Out(0), *c.Out(0).Window(), c.In(0), *c.In(0).Window())
	return list.run(c)
}

// viewKernel copies the views that a plan could not leave in place.
func viewKernel(b *Build, op ops.Viewer) ops.Kernel {
	b.In(0).Layout.Slack = ops.Strided
	_, reshapes := op.(ops.Reshaper)
	isa := b.ISA
	return ops.KernelFunc(func(c *ops.Call) error {
		list, in := startCopies(c, isa), c.In(0)
		for i, out := range c.Outputs() {
			if out == nil || out.Size() == 0 {
				continue
			}
			if reshapes {
				to, _ := out.Window().Reshape(in.Shape())
				list.add(out, to, in, *in.Window())
			} else if from, ok := op.View(c, i, in.Window()); ok {
				list.add(out, *out.Window(), in, from)
			} else {
				return fmt.Errorf("output %d is not a view of input 0", i)
			}
		}
		return list.run(c)
	})
}

func concatKernel(b *Build, axis int) ops.Kernel {
	for _, in := range b.Inputs {
		in.Layout.Slack = ops.Strided
	}
	b.Out(0).Layout = ops.Layout{Order: leadingOrder(b.Inputs, b.Out(0).Rank()), Slack: ops.Strided}
	isa, axis := b.ISA, std.Axis(axis, b.Out(0).Rank())
	return ops.KernelFunc(func(c *ops.Call) error {
		list, out, at := startCopies(c, isa), c.Out(0), 0
		for _, in := range c.Inputs() {
			list.add(out, out.Window().Slice(axis, at, in.Dim(axis), 1), in, *in.Window())
			at += in.Dim(axis)
		}
		return list.run(c)
	})
}

// leadingOrder is the memory order of the input that has the most distinct elements. One that is
// computed counts for more than a constant, which can be laid out anew at no cost.
func leadingOrder(inputs []*ops.Operand, rank int) []int {
	var order []int
	most := 0
	for _, in := range inputs {
		if in == nil || in.Rank() != rank {
			continue
		}
		weight := 1
		for axis, stride := range in.Window.Strides() {
			if stride != 0 {
				weight *= in.Window.Shape()[axis]
			}
		}
		if in.Const == nil {
			weight *= 2
		}
		if weight > most {
			order, most = in.Window.Order(), weight
		}
	}
	return order
}
