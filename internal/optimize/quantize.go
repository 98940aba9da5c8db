package optimize

import (
	"math"
	"slices"

	"github.com/bevrt/bevrt/graph"
	"github.com/bevrt/bevrt/internal/simd"
	"github.com/bevrt/bevrt/ops"
	"github.com/bevrt/bevrt/ops/std"
	"github.com/bevrt/bevrt/tensor"
)

// withIntegerRules surrounds the builtin rules with those that [Options.Integers] allows.
func withIntegerRules(options Options) []ops.Def {
	rules := append([]ops.Def{ops.Rule("integer-layers", quantizeLayer)}, builtinRules...)
	rules = append(rules, ops.Rule("byte-tensors", storeLevels), ops.Rule("byte-residuals", readResidualLevels))
	if options.OnHost {
		rules = append(rules, ops.Rule("byte-resizes", resampleLevels), ops.Rule("byte-tables", tabulate))
	}
	return append(rules, ops.Rule("second-roundings", joinRoundings), ops.Rule("round-trips", lowerRoundTrip))
}

// quantizeLayer makes an [ops.Quantized] of a layer whose input and weights are both dequantised.
func quantizeLayer(p ops.Patch) error {
	n := p.Node()
	axis, ok := outputChannels(n)
	if !ok {
		return nil
	}
	source := n.Inputs[0]
	for _, view, ok := ops.Producer[ops.Viewer](source); ok; _, view, ok = ops.Producer[ops.Viewer](source) {
		source = view.Inputs[0]
	}
	input, ok := quantizerOf[std.DequantizeLinear](source)
	if !ok {
		return nil
	}
	steps := weightSteps(n.Inputs[1].Const, axis)
	if steps == nil {
		return nil
	}
	layer := ops.Quantized{Fusable: n.Op.(ops.Fusable), Quantization: ops.Quantization{Input: input, WeightSteps: steps}}
	p.Replace(p.Add(layer, withFirst(p.Add(ops.Quantize{To: input}, n.Inputs[0]), n.Inputs)...))
	return nil
}

// outputChannels reports whether n is a layer that could sum integers, and returns the axis of its
// weights that has the output channels.
func outputChannels(n *graph.Node) (axis int, ok bool) {
	switch op := n.Op.(type) {
	case std.Conv:
		axis, ok = 0, op.Group == 1 || n.Inputs[1].Dim(0).Is(op.Group) && n.Inputs[1].Dim(1).Is(1)
	case std.ConvTranspose:
		axis, ok = 1, op.Group == 1 && slices.Max(append([]int{1}, op.Strides...)) <= 16
	case std.MatMul:
		axis, ok = 1, n.Inputs[1].Rank() == 2
	}
	if !ok || slices.ContainsFunc(n.Inputs[1:], func(v *graph.Value) bool { return v != nil && v.Const == nil }) {
		return 0, false
	}
	weights := n.Inputs[1].Const
	broadcast := weights.Size() > len(tensor.Data[float32](weights)) // it may be too large to look through
	return axis, !broadcast && weights.Size() > 0 && weights.Size()/weights.Dim(axis) <= simd.MaxNarrowDepth
}

// quantizerOf describes the node that computes v, if it is a T between float32 and bytes with one
// constant scale.
func quantizerOf[T std.QuantizeLinear | std.DequantizeLinear](v *graph.Value) (q ops.Quantizer, ok bool) {
	_, n, ok := ops.Producer[T](v)
	if !ok {
		return q, false
	}
	var zero float32
	if n.Input(2) != nil {
		zero, ok = scalar(n.Inputs[2])
	}
	switch types := []tensor.Type{n.Inputs[0].Type, v.Type}; {
	case !slices.Contains(types, tensor.Float32):
		return q, false
	case slices.Contains(types, tensor.Int8):
		q.Low = math.MinInt8
	case !slices.Contains(types, tensor.Uint8):
		return q, false
	}
	q.Low -= int32(zero)
	q.High = q.Low + math.MaxUint8
	q.Step, _ = scalar(n.Inputs[1])
	return q, ok && q.Valid()
}

// roundTrip returns x if v is x quantised and then dequantised alike.
func roundTrip(v *graph.Value) (x *graph.Value, q ops.Quantizer, ok bool) {
	if q, ok = quantizerOf[std.DequantizeLinear](v); !ok {
		return nil, q, false
	}
	levels := v.Producer.Inputs[0]
	if first, ok := quantizerOf[std.QuantizeLinear](levels); !ok || first != q {
		return nil, q, false
	}
	return levels.Producer.Inputs[0], q, true
}

// absorbRoundTrip moves a pair that directly follows an integer layer into its epilogue, which can
// then take a residual too.
func absorbRoundTrip(p ops.Patch) {
	n := p.Node()
	x, q, ok := roundTrip(n.Outputs[0])
	fused, fusable := fusedProducer(x)
	_, integer := fused.Op.(ops.Quantized)
	if ok && fusable && integer && !fused.Residual && !fused.Clamp && fused.Round.Step == 0 && p.Uses(x) == 1 && p.Uses(n.Inputs[0]) == 1 {
		fused.Round = q
		p.Replace(p.Add(fused, x.Producer.Inputs...))
	}
}

// lowerRoundTrip spells a pair between two float32 steps as arithmetic, which fuses with its neighbours.
func lowerRoundTrip(p ops.Patch) error {
	op, ok := p.Node().Op.(ops.Dequantize)
	if _, first, paired := ops.Producer[ops.Quantize](p.Node().Input(0)); ok && paired && first.Op == (ops.Quantize{To: op.From}) && p.Uses(first.Outputs[0]) == 1 {
		q := op.From
		levels := p.Add(std.Clip{}, p.Add(std.Binary{Fn: std.Div}, first.Inputs[0], number(p, q.Step)), number(p, float32(q.Low)), number(p, float32(q.High)))
		p.Replace(p.Add(std.Binary{Fn: std.Mul}, p.Add(std.Unary{Fn: std.Round}, levels), number(p, q.Step)))
	}
	return nil
}

// weightSteps returns a step for each place on an axis, of which the weights there are all signed
// 8-bit multiples, or nil if there is none. By now the file's own steps are folded into the weights,
// along with whatever transposed or scaled them.
func weightSteps(weights *tensor.Tensor, axis int) []float32 {
	order := tensor.Innermost(weights.Rank(), weights.Rank()-1)
	order[0], order[axis] = axis, 0
	data := tensor.Data[float32](weights.View(weights.Window().Transpose(order)).Dense())
	var steps []float32
	for channel := range slices.Chunk(data, len(data)/weights.Dim(axis)) {
		step, ok := stepOf(channel)
		if !ok {
			return nil
		}
		steps = append(steps, step)
	}
	return steps
}

// stepOf tries each level for the largest magnitude. A wrong one fails within a few values.
func stepOf(values []float32) (float32, bool) {
	var bits uint32 // those of magnitudes have the same order, and are quicker to compare
	for _, x := range tensor.Cast[uint32](values) {
		bits = max(bits, x&math.MaxInt32)
	}
	largest := math.Float32frombits(bits)
	for top := float32(-math.MinInt8); top > 0 && largest != 0; top-- {
		if areLevels(values, float64(top)/float64(largest)) {
			return largest / top, largest/top >= 0x1p-126
		}
	}
	return 0, largest == 0
}

// areLevels reports that the values, so scaled, are whole numbers up to 127.
func areLevels(values []float32, perUnit float64) bool {
	const slack = 0x1p-21    // the relative error of a few float32 products
	const rounder = 0x1.8p52 // a sum with it has no fraction
	for _, x := range values {
		exact := float64(float64(x) * perUnit)
		level := exact + rounder - rounder
		if miss := exact - level; !(miss*miss <= slack*slack*level*level) || level > math.MaxInt8 {
			return false
		}
	}
	return true
}
