package optimize

import (
	"math"
	"slices"

	"github.com/bevrt/bevrt/graph"
	"github.com/bevrt/bevrt/ops"
	"github.com/bevrt/bevrt/ops/std"
	"github.com/bevrt/bevrt/tensor"
)

// fuseEpilogue moves a scale, a shift, a residual or a clamp into the [ops.Fusable]
// before it. One sweep absorbs a whole run of them, one at a time.
func fuseEpilogue(p ops.Patch) error {
	n := p.Node()
	if _, ok := n.Op.(std.DequantizeLinear); ok {
		absorbRoundTrip(p)
		return nil
	}
	for side, x := range n.Inputs[:min(2, len(n.Inputs))] {
		fused, ok := fusedProducer(x)
		_, _, repeatable := ops.Producer[ops.Dequantize](x) // reading bytes again costs less than storing their values
		if !ok || fused.Clamp || p.Uses(x) != 1 && !repeatable {
			continue
		}
		inputs := x.Producer.Inputs
		switch op := n.Op.(type) {
		case std.Unary:
			ok = op.Fn == std.Relu
			fused.Clamp, fused.Min, fused.Max = true, 0, float32(math.Inf(1))
		case std.Clip:
			ok = side == 0 && absorbClip(&fused.Epilogue, n.Input(1), n.Input(2))
		case std.Binary:
			other := n.Inputs[1-side]
			if values, constant := perChannel(other, x, fused.Op.ChannelAxis()); constant {
				ok = fused.Round.Step == 0 && absorbAffine(&fused.Epilogue, op.Fn, side, values)
				break
			}
			ok = op.Fn == std.Add && !fused.Residual && slices.Equal(other.Shape, x.Shape)
			fused.Residual, inputs = true, append(slices.Clip(inputs), other)
		default:
			ok = false
		}
		if ok {
			p.Replace(p.Add(fused, inputs...))
			break
		}
	}
	return nil
}

// fusedProducer returns the operator that computes v with its epilogue so far.
func fusedProducer(v *graph.Value) (ops.Fused, bool) {
	if v == nil || v.Type != tensor.Float32 || v.Rank() == 0 {
		return ops.Fused{}, false
	}
	if op, n, ok := ops.Producer[ops.Fusable](v); ok {
		channels, _ := v.Dim(op.ChannelAxis()).Int()
		return ops.Fused{Op: op}, len(n.Outputs) == 1 && channels <= maxChannels
	}
	fused, _, ok := ops.Producer[ops.Fused](v)
	return fused, ok
}

func absorbClip(e *ops.Epilogue, low, high *graph.Value) bool {
	bound := func(v *graph.Value, absent int) (float32, bool) {
		if v == nil {
			return float32(math.Inf(absent)), true
		}
		return scalar(v)
	}
	least, knownLow := bound(low, -1)
	most, knownHigh := bound(high, 1)
	e.Clamp, e.Min, e.Max = true, least, most
	return knownLow && knownHigh && least <= most
}

// absorbAffine composes e with fn, whose operand on the given side is e's result and
// whose other is one constant per channel.
func absorbAffine(e *ops.Epilogue, fn std.BinaryFn, side int, values []float32) bool {
	each := func(old []float32, identity float32, f func(old, value float32) float32) []float32 {
		result := make([]float32, len(values))
		for i, value := range values {
			if result[i] = f(identity, value); old != nil {
				result[i] = f(old[i], value)
			}
		}
		return result
	}
	scale := func(f func(old, value float32) float32) bool {
		if e.Scale = each(e.Scale, 1, f); e.Shift != nil {
			e.Shift = each(e.Shift, 0, f)
		}
		// Folded into weights, an infinite scale would turn their zeros into NaN.
		return !e.Residual && !slices.ContainsFunc(e.Scale, func(s float32) bool { return math.IsInf(float64(s), 0) })
	}
	switch {
	case fn == std.Add:
		e.Shift = each(e.Shift, 0, func(old, value float32) float32 { return old + value })
	case fn == std.Sub && side == 0:
		e.Shift = each(e.Shift, 0, func(old, value float32) float32 { return old - value })
	case fn == std.Mul:
		return scale(func(old, value float32) float32 { return old * value })
	case fn == std.Div && side == 0:
		return scale(func(old, value float32) float32 { return old / value })
	default:
		return false
	}
	return true
}
