package gpu

import (
	_ "embed"
	"slices"

	"github.com/bevrt/bevrt/ops"
	"github.com/bevrt/bevrt/tensor"
)

//go:embed kernels/thin.cu
var thinSource string

// GatheringLayer is a layer with weights whose output rows each read a few rows of the input, as a
// sparse convolution's do. The gathering, the product and the node's epilogue are one launch.
type GatheringLayer struct {
	layer
	thinFilters int // padded, if the thin kernel serves it, and otherwise 0
}

// GatheringLayer packs constant float32 weights, whose axes in the given order are the filters,
// then any number of taps, then the channels, and an optional constant bias. It makes the node
// [Build.Padded], with input 0 [N,channels] and output 0 [M,filters] narrow. It returns nil
// if the weights are empty or either operand is not constant.
func (b *Build) GatheringLayer(weights, bias *ops.Operand, order ...int) *GatheringLayer {
	if !constantLayer(weights, bias) {
		return nil
	}
	b.Padded()
	if q, filters := b.quantization, weights.Const.Dim(order[0]); q != nil && (len(q.WeightSteps) != filters || weights.Const.Size()/filters > mostIntegerDepth) {
		b.quantization = nil
	}
	base, packed := b.newLayer(weights, bias, order, nil)
	l, p := &GatheringLayer{layer: base}, base.product
	const mostThin = 32 // filters, and taps
	if chunk := perChunk(p.In.Type); p.In.Type != tensor.Float32 && max(p.N, packed.Dim(1)) <= mostThin && slices.Contains([]int{1, 2, 4}, p.In.Step/chunk) {
		l.thinFilters = roundUp(p.N, 16)
		turns := Ceil(p.K, 4*chunk)
		packed = reshaped(padTo(reshaped(packed, p.N, p.K), l.thinFilters, turns*4*chunk), l.thinFilters, turns, 4*chunk)
		packed = packed.View(packed.Window().Transpose([]int{1, 0, 2}))
	}
	l.weights = b.Upload(packed)
	return l
}

// chunked returns features in whole, aligned chunks of the product's type, and at least one row of them.
func (l *GatheringLayer) chunked(r *Recorder, features *tensor.Tensor) *tensor.Tensor {
	in := l.product.In
	if features.Type() == in.Type && features.Dim(1) == in.Step && Address(features)%16 == 0 && features.Size() > 0 {
		return features
	}
	padded := r.scratchTensor(in.Type, tensor.RowMajor(max(features.Dim(0), 1), in.Step))
	filled := padded.View(tensor.Strided(features.Shape(), padded.Window().Strides(), 0))
	if !l.integer() { // a weight of zero cancels any byte, but not NaN
		r.Fill(Address(padded), 0, padded.Extent().Size())
		r.Copy(filled, features)
	} else if features.Size() > 0 {
		r.mapElements("levels", filled, tensor.List{features}, r.axesOf(features), false, func(_ *program, values []string) string {
			return levelOf(values[0], l.input)
		})
	}
	return padded
}

// Apply computes output 0 from features [N,channels] and a schedule int32 [taps+2,M] with contiguous rows.
// Each column describes an output row: for each tap the row of the features that it reads, or -1; then
// the output row's own number; then a mask with bit t%32 set if it uses tap t. Neighbouring columns skip
// the taps that none of them uses, so sort them by their masks. The caller vouches that the true M
// columns name every output row once, and no input row beyond the capacity of N.
func (l *GatheringLayer) Apply(r *Recorder, features, schedule *tensor.Tensor) {
	p, t, d, rows := l.product, l.tiling, r.stream.device, r.Extent(r.Out(0), 0)
	t.scheduleStep = int32(schedule.Stride(0))
	l.apply(r, l.chunked(r, features), nil, func(on Operands) {
		if l.thinFilters == 0 {
			r.launchTiled(d.newTiled(p, t, d.tileFor(p, 128), rows, source{name: "Lookups", guide: Address(schedule)}), on)
			return
		}
		const blockRows = 64
		f := Instance(productSource+thinSource, "thin_product", p.In.Type, p.Out.Type, p.Residual.Type, p.In.Step/perChunk(p.In.Type), l.thinFilters/8, t.whole())
		r.Launch(f, Blocks(Ceil(rows.Capacity(), blockRows), 2*blockRows), on.Out, on.In, on.Weights, on.Bias, on.Residual, schedule, rows, t)
	})
}
