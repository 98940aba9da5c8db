package gpu

import (
	"github.com/bevrt/bevrt/ops"
	"github.com/bevrt/bevrt/tensor"
)

// GatheringLayer is a layer with weights whose output rows each read a few rows of the input, as a
// sparse convolution's do. The gathering, the product and the node's epilogue are one launch.
type GatheringLayer struct {
	epilogue
	weights  Pointer
	product  Product
	channels int // padded to whole chunks
}

// GatheringLayer packs constant float32 weights, whose axes in the given order are the filters,
// then any number of taps, then the channels, and an optional constant bias. It makes the node
// [Build.Padded], with input 0 [N,channels] and output 0 [M,filters] narrow. It returns nil
// if the weights are empty or either operand is not constant.
func (b *Build) GatheringLayer(weights, bias *ops.Operand, order ...int) *GatheringLayer {
	if weights.Const == nil || weights.Const.Size() == 0 || bias != nil && bias.Const == nil {
		return nil
	}
	b.Padded()
	b.Narrow(b.Out(0), b.In(0))
	b.rowsAlike(ops.Layout{}, b.In(0), b.Out(0))
	packed, typ := b.packFilters(weights, 0, order...), b.Half()
	filters, channels := packed.Dim(0), packed.Dim(-1)
	l := &GatheringLayer{epilogue: b.foldedEpilogue(bias, filters), channels: roundUp(channels, perChunk(typ))}
	padded := tensor.New(tensor.Float32, packed.Size()/channels, l.channels)
	tensor.Copy(padded.View(padded.Window().Slice(1, 0, channels, 1)), tensor.Wrap(tensor.Float32, packed.Extent(), padded.Dim(0), channels))
	depth, out := padded.Size()/filters, Matrix{Type: b.Out(0).Storage, Step: filters}
	l.weights, l.product = b.Upload(padded.To(typ)), Product{
		N: filters, K: depth, Relu: l.relu(), TF32: b.TF32(), In: Matrix{Type: typ, Step: l.channels}, Weights: Matrix{Step: depth}, Residual: out, Out: out,
	}
	return l
}

// Apply computes output 0 from features [N,channels] and a table int32 [taps,M] with contiguous
// rows, which gives the row of the features that each tap of each output reads, or -1 for none.
// The caller vouches that no entry within the true M is beyond the capacity of N.
func (l *GatheringLayer) Apply(r *Recorder, features, table *tensor.Tensor) {
	out, residual := r.Out(0), r.Residual()
	if features.Dim(1) != l.channels || Address(features)%16 != 0 || features.Size() == 0 {
		padded := r.scratchTensor(features.Type(), tensor.RowMajor(max(features.Dim(0), 1), l.channels))
		r.Fill(Address(padded), 0, padded.Extent().Size())
		r.Copy(padded.View(tensor.Strided(features.Shape(), padded.Window().Strides(), 0)), features)
		features = padded
	}
	result := r.aligned(out, nil, false)
	_, t, _ := tilingOf(l.product)
	t.channels, t.tableStep = int32(l.channels), int32(table.Stride(0))
	r.launchTiled(l.product, t, r.Extent(out, 0), Address(table), Operands{
		In: Address(features), Weights: l.weights, Bias: l.shift, Residual: Address(r.aligned(residual, nil, true)), Out: Address(result),
	})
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
