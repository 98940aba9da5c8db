package cpu

import (
	"math"

	"github.com/bevrt/bevrt/internal/simd"
	"github.com/bevrt/bevrt/ops"
	"github.com/bevrt/bevrt/tensor"
)

// linearQuantizeKernel serves QuantizeLinear and DequantizeLinear between float32 and bytes, with one
// scale for the whole tensor.
func linearQuantizeKernel(b *Build) ops.Kernel {
	wide, narrow := b.In(0).Type, b.Out(0).Type
	if narrow == tensor.Float32 {
		wide, narrow = narrow, wide
	}
	if wide != tensor.Float32 || narrow != tensor.Int8 && narrow != tensor.Uint8 || b.In(1).Type != tensor.Float32 || !b.In(1).Shape.Size().Is(1) {
		return nil
	}
	keepOrder(b)
	isa := b.ISA
	return ops.KernelFunc(func(c *ops.Call) error {
		j := quantize{isa: isa, dst: c.Out(0), src: c.In(0), signed: narrow == tensor.Int8, step: ops.Input[float32](c, 1)[0]}
		if zero := c.In(2); zero != nil {
			if j.zero = int32(zero.Bytes()[0]); j.signed {
				j.zero = int32(int8(j.zero))
			}
		}
		return For(c, Blocks(j.dst.Size(), taskValues), j)
	})
}

type quantize struct {
	isa      ISA
	dst, src *tensor.Tensor
	signed   bool
	step     float32
	zero     int32
}

func (j quantize) Do(_ *Worker, index int) {
	from, to := Block(j.dst.Size(), taskValues, index)
	if j.dst.Type() == tensor.Float32 {
		simd.Dequantize(j.isa, tensor.Data[float32](j.dst)[from:to], j.src.Bytes()[from:to], j.signed, j.zero, j.step)
		return
	}
	q := simd.Quantizer{Step: j.step, Low: -j.zero}
	if j.signed {
		q.Low += math.MinInt8
	}
	q.High = q.Low + math.MaxUint8
	simd.Quantize(j.isa, j.dst.Bytes()[from:to], tensor.Data[float32](j.src)[from:to], q, j.zero)
}
