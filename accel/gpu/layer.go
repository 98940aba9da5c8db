package gpu

import (
	"github.com/bevrt/bevrt/ops"
	"github.com/bevrt/bevrt/tensor"
)

// layer is what layers that find their input rows in ways of their own have in common.
type layer struct {
	epilogue
	weights Pointer
	product Product // of any number of rows
	tiling  tiling
}

func constantLayer(weights, bias *ops.Operand) bool {
	return weights.Const != nil && weights.Const.Size() > 0 && (bias == nil || bias.Const != nil)
}

// newLayer makes input 0 and output 0 narrow and dense in an order, and returns the weights as
// [filters, taps, channels], padded to whole chunks, for the caller to upload.
func (b *Build) newLayer(weights, bias *ops.Operand, order, rowOrder []int) (layer, *tensor.Tensor) {
	b.Narrow(b.Out(0), b.In(0))
	b.rowsAlike(ops.Layout{Order: rowOrder}, b.In(0), b.Out(0))
	packed, typ := b.packFilters(weights, 0, order...), b.Half()
	if b.quantization != nil {
		typ = tensor.Int8
	}
	filters, channels := packed.Dim(0), roundUp(packed.Dim(-1), perChunk(typ))
	taps := packed.Size() / filters / packed.Dim(-1)
	l, out := layer{epilogue: b.foldedEpilogue(bias, filters)}, Matrix{Type: b.Out(0).Storage, Step: filters}
	l.product = Product{
		N: filters, K: taps * channels, Relu: l.relu(), TF32: b.TF32(), In: Matrix{Type: typ, Step: channels},
		Weights: Matrix{Type: typ, Step: taps * channels, Transposed: true}, Residual: out, Out: out,
	}
	if b.Residual != nil {
		l.product.Residual.Type = b.Residual.Storage
	}
	if _, l.tiling, _ = tilingOf(l.product); l.integer() {
		l.tiling.integers = l.integers()
	}
	l.tiling.taps, l.tiling.channels = int32(taps), int32(channels)
	return l, padTo(reshaped(packed, filters, taps, packed.Dim(-1)), filters, taps, channels).To(typ)
}

func reshaped(dense *tensor.Tensor, shape ...int) *tensor.Tensor {
	return tensor.Wrap(dense.Type(), dense.Extent(), shape...)
}

// padTo appends zeros along every axis of a host tensor.
func padTo(t *tensor.Tensor, shape ...int) *tensor.Tensor {
	padded := tensor.New(t.Type(), shape...)
	tensor.Copy(padded.View(tensor.Strided(t.Shape(), padded.Window().Strides(), 0)), t)
	return padded
}

// apply lets launch compute output 0, which is dense in an order, from operands that are aligned.
func (l *layer) apply(r *Recorder, in *tensor.Tensor, order []int, launch func(on Operands)) {
	out := r.Out(0)
	result := r.aligned(out, order, false)
	launch(Operands{In: Address(in), Weights: l.weights, Bias: l.shift, Residual: Address(r.aligned(r.Residual(), order, true)), Out: Address(result)})
	if result != out {
		r.Copy(out, result)
	}
	l.finishClamp(r)
}

// aligned returns t if it is dense in an order and starts on a whole vector, as a view need
// not, and otherwise such a tensor in scratch memory, with t's contents if it is to be read.
func (r *Recorder) aligned(t *tensor.Tensor, order []int, read bool) *tensor.Tensor {
	if t == nil || Address(t)%16 == 0 && t.Window().Dense(order) {
		return t
	}
	moved := r.scratchTensor(t.Type(), tensor.Ordered(t.Shape(), order))
	if read {
		r.Copy(moved, t)
	}
	return moved
}
