package cpu

import (
	"slices"

	"github.com/bevrt/bevrt/ops"
	"github.com/bevrt/bevrt/ops/std"
	"github.com/bevrt/bevrt/tensor"
)

// padKernel copies the input, in the order in which it lies, and repeats the constant around it.
func padKernel(b *Build, op std.Pad) ops.Kernel {
	if !op.Constant() {
		return borderKernel(b, op)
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

// borderKernel copies the input, and then fills a narrow border from the output itself, an axis at a time.
func borderKernel(b *Build, op std.Pad) ops.Kernel {
	const widest = 32 // each place in the border is a copy of its own
	pads := b.In(1).Const
	if pads == nil || slices.ContainsFunc(tensor.Values[int64](pads), func(pad int64) bool { return pad < 0 || pad > widest }) {
		return nil
	}
	keepOrder(b)
	b.In(0).Layout.Slack, b.Out(0).Layout.Slack = ops.Strided, ops.Strided
	isa := b.ISA
	return ops.KernelFunc(func(c *ops.Call) error {
		in, out := c.In(0), c.Out(0)
		begin, end := op.Margins(in.Rank(), c.Ints(1), c.Ints(3))
		insideFrom := func(first int) tensor.Window {
			w := *out.Window()
			for axis := first; axis < in.Rank(); axis++ {
				w = w.Slice(axis, begin[axis], in.Dim(axis), 1)
			}
			return w
		}
		list := startCopies(c, isa)
		list.add(out, insideFrom(0), in, *in.Window())
		for axis, extent := range in.Shape() {
			if err := list.run(c); err != nil {
				return err
			}
			list = startCopies(c, isa)
			for i, filled := 0, insideFrom(axis+1); i < begin[axis]+end[axis]; i++ {
				place := i
				if i >= begin[axis] {
					place += extent
				}
				source := begin[axis] + op.Source(place, extent, begin[axis], end[axis])
				list.add(out, filled.Slice(axis, place, 1, 1), out, filled.Slice(axis, source, 1, 1))
			}
		}
		return list.run(c)
	})
}
