package cpu

import (
	"github.com/bevrt/bevrt/internal/simd"
	"github.com/bevrt/bevrt/ops"
	"github.com/bevrt/bevrt/tensor"
)

// keepOrder asks for input 0 without gaps in the order that it has, gives output 0 the same
// order, and returns it.
func keepOrder(b *Build) []int {
	order := b.In(0).Window.Order()
	b.In(0).Layout.Order, b.Out(0).Layout.Order = order, order
	return order
}

func castKernel(b *Build) ops.Kernel {
	keepOrder(b)
	isa := b.ISA
	return ops.KernelFunc(func(c *ops.Call) error {
		return For(c, Blocks(c.Out(0).Size(), taskValues), cast{isa, c.Out(0), c.In(0)})
	})
}

type cast struct {
	isa      ISA
	dst, src *tensor.Tensor
}

func (j cast) Do(_ *Worker, index int) {
	from, to := Block(j.dst.Size(), taskValues, index)
	var dst, src tensor.Tensor
	bindRun(&dst, j.dst, from, to)
	bindRun(&src, j.src, from, to)
	switch [2]tensor.Type{src.Type(), dst.Type()} {
	case [2]tensor.Type{tensor.Float16, tensor.Float32}:
		simd.WidenHalves(j.isa, stored[float32](&dst), stored[uint16](&src))
	case [2]tensor.Type{tensor.Float32, tensor.Float16}:
		simd.NarrowToHalves(j.isa, stored[uint16](&dst), stored[float32](&src))
	case [2]tensor.Type{tensor.Uint8, tensor.Float32}, [2]tensor.Type{tensor.Bool, tensor.Float32}:
		simd.WidenBytes(j.isa, stored[float32](&dst), stored[uint8](&src))
	default:
		tensor.Convert(&dst, &src)
	}
}

// bindRun makes run a vector of the elements [from, to) of a tensor without gaps, as they lie.
func bindRun(run, t *tensor.Tensor, from, to int) {
	size := t.Type().Size()
	run.Bind(t.Type(), tensor.RowMajor(to-from), t.Extent().Slice(from*size, (to-from)*size))
}
