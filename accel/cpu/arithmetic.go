package cpu

import (
	"sync/atomic"

	"github.com/bevrt/bevrt/ops"
	"github.com/bevrt/bevrt/ops/std"
	"github.com/bevrt/bevrt/tensor"
)

// indexArithmeticKernel serves functions of two tensors of indices, such as voxel coordinates.
func indexArithmeticKernel(b *Build, op std.Binary) ops.Kernel {
	switch [2]tensor.Type{b.In(0).Type, b.In(1).Type} {
	case [2]tensor.Type{tensor.Int32, tensor.Int32}:
		return newIndexArithmetic[int32](b, op.Fn)
	case [2]tensor.Type{tensor.Int64, tensor.Int64}:
		return newIndexArithmetic[int64](b, op.Fn)
	}
	return nil
}

type arithmeticState struct {
	tiling
	operands [3]tensor.Window // the output first
	failed   atomic.Bool
}

func newIndexArithmetic[T int32 | int64](b *Build, fn std.BinaryFn) ops.Kernel {
	b.In(0).Layout.Slack, b.In(1).Layout.Slack = ops.Strided, ops.Strided
	b.Out(0).Layout.Order = leadingOrder(b.Inputs, b.Out(0).Rank())
	isa := b.ISA
	return ops.KernelFunc(func(c *ops.Call) error {
		s, shape := ops.State[arithmeticState](c), c.Out(0).Shape()
		s.operands = [...]tensor.Window{*c.Out(0).Window(), c.In(0).Window().Broadcast(shape), c.In(1).Window().Broadcast(shape)}
		s.plan(chainTile, s.operands[:])
		if err := forBands(c, s.tasks(), indexArithmetic[T]{isa, fn, s, c}); !s.failed.Swap(false) || err != nil {
			return err
		}
		return std.ErrDivideByZero
	})
}

type indexArithmetic[T int32 | int64] struct {
	isa ISA
	fn  std.BinaryFn
	*arithmeticState
	call *ops.Call
}

func (j *indexArithmetic[T]) Do(w *Worker, index int) {
	left, right, flags := Scratch[T](w, j.values), Scratch[T](w, j.values), Scratch[uint8](w, j.values)
	out, first, second := j.call.Out(0), stored[T](j.call.In(0)), stored[T](j.call.In(1))
	var box tile
	var held staging
	for t, end := j.task(index); t < end; t++ {
		j.locate(t, &box)
		x, y := left[:box.values], right
		direct := !j.fn.Compares() && box.run(&j.windows[0]) == box.values
		if direct {
			x = stored[T](out)[box.start(&j.windows[0]):][:box.values]
		}
		moveTile(j.isa, &box, alone(&box, x), within(&box, first, &j.windows[1]))
		if box.run(&j.windows[2]) == box.values {
			y = second[box.start(&j.windows[2]):]
		} else {
			stage(&j.tiling, j.isa, &box, y, within(&box, second, &j.windows[2]), &held)
		}
		switch {
		case std.CombineIntegers(j.fn, x, y) != nil:
			j.failed.Store(true)
		case j.fn.Compares():
			for i, truth := range x {
				flags[i] = uint8(truth)
			}
			moveTile(j.isa, &box, within(&box, stored[uint8](out), &j.windows[0]), alone(&box, flags))
		case !direct:
			moveTile(j.isa, &box, within(&box, stored[T](out), &j.windows[0]), alone(&box, x))
		}
	}
}
