package optimize

import (
	"math"
	"slices"

	"github.com/bevrt/bevrt/graph"
	"github.com/bevrt/bevrt/ops"
	"github.com/bevrt/bevrt/ops/std"
	"github.com/bevrt/bevrt/tensor"
)

// lowerBatchNorm spells a normalisation by constant statistics as a product and a sum,
// which an epilogue or an element-wise chain then absorbs.
func lowerBatchNorm(p ops.Patch) error {
	n := p.Node()
	op, ok := n.Op.(std.BatchNormalization)
	if !ok || op.Training || n.Inputs[0].Type != tensor.Float32 || n.Inputs[0].Rank() < 2 ||
		slices.ContainsFunc(n.Outputs[1:], func(v *graph.Value) bool { return v != nil }) ||
		slices.ContainsFunc(n.Inputs[1:], func(v *graph.Value) bool { return v.Const == nil || v.Rank() != 1 }) {
		return nil
	}
	values := func(i int) []float64 { return tensor.Values[float64](n.Inputs[i].Const) }
	scale, shift, mean, variance := values(1), values(2), values(3), values(4)
	for i := range scale {
		scale[i] /= math.Sqrt(variance[i] + float64(op.Epsilon))
		shift[i] -= mean[i] * scale[i]
	}
	shape := slices.Repeat([]int{1}, n.Inputs[0].Rank()-1)
	shape[0] = len(scale)
	constant := func(values []float64) *graph.Value { return p.Const(tensor.Of(values, shape...).To(tensor.Float32)) }
	p.Replace(p.Add(std.Binary{Fn: std.Add}, p.Add(std.Binary{Fn: std.Mul}, n.Inputs[0], constant(scale)), constant(shift)))
	return nil
}

// fuseLayerNorm finds layer normalisation over the last axis spelled in elementary
// operators, and then absorbs the scale and the bias that follow it.
func fuseLayerNorm(p ops.Patch) error {
	out := p.Node().Outputs[0]
	if out == nil || out.Type != tensor.Float32 {
		return nil
	}
	if x, epsilon, ok := standardised(out); ok {
		if width, ok := x.Dim(-1).Int(); ok && width <= maxChannels {
			ones := tensor.Vector(slices.Repeat([]float32{1}, width)...)
			p.Replace(p.Add(std.LayerNormalization{Axis: -1, Epsilon: epsilon}, x, p.Const(ones)))
		}
		return nil
	}
	for _, fn := range []std.BinaryFn{std.Mul, std.Add} {
		normed, constant, _ := withConstant(out, fn)
		op, norm, ok := ops.Producer[std.LayerNormalization](normed)
		if !ok || constant.Const == nil || len(norm.Outputs) != 1 || p.Uses(normed) != 1 || norm.Input(2) != nil ||
			op.Axis != -1 && op.Axis != normed.Rank()-1 {
			continue
		}
		values, ok := perChannel(constant, normed, -1)
		if !ok {
			continue
		}
		x, scale, vector := norm.Inputs[0], norm.Inputs[1], p.Const(tensor.Vector(values...))
		if fn == std.Mul {
			p.Replace(p.Add(op, x, p.Add(std.Binary{Fn: std.Mul}, scale, vector)))
		} else {
			p.Replace(p.Add(op, x, scale, vector))
		}
	}
	return nil
}

// standardised matches v = (x − mean(x)) / sqrt(mean((x − mean(x))²) + epsilon).
func standardised(v *graph.Value) (x *graph.Value, epsilon float32, ok bool) {
	centred, deviation, _ := binary(v, std.Div)
	root, rootNode, ok := ops.Producer[std.Unary](deviation)
	if !ok || root.Fn != std.Sqrt {
		return nil, 0, false
	}
	variance, small, ok := withConstant(rootNode.Inputs[0], std.Add)
	if !ok || small.Rank() > variance.Rank() || squared(meanOfRows(variance)) != centred {
		return nil, 0, false
	}
	x, mean, ok := binary(centred, std.Sub)
	if !ok || meanOfRows(mean) != x {
		return nil, 0, false
	}
	epsilon, ok = scalar(small)
	return x, epsilon, ok
}

// meanOfRows returns x if v is its mean over the last axis, with that axis kept.
func meanOfRows(v *graph.Value) *graph.Value {
	op, n, ok := ops.Producer[std.Reduce](v)
	if !ok || op.Fn != std.ReduceMean || !op.KeepDims || n.Input(1) != nil || len(op.Axes) != 1 ||
		op.Axes[0] != -1 && op.Axes[0] != v.Rank()-1 {
		return nil
	}
	return n.Inputs[0]
}

// squared returns x if v is x².
func squared(v *graph.Value) *graph.Value {
	if a, b, ok := binary(v, std.Mul); ok && a == b {
		return a
	}
	if base, exponent, ok := binary(v, std.Pow); ok && exponent.Rank() <= base.Rank() {
		if power, _ := scalar(exponent); power == 2 {
			return base
		}
	}
	return nil
}
