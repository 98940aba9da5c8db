package fused

import (
	"math"

	"github.com/bevrt/bevrt/graph"
	"github.com/bevrt/bevrt/ops"
	"github.com/bevrt/bevrt/ops/std"
	"github.com/bevrt/bevrt/tensor"
)

// fuseGate finds Swish, HardSwish, Mish and Gelu where an exporter has spelled them as x times a gate of x.
func fuseGate(p ops.Patch) error {
	out := p.Node().Outputs[0]
	if op, _, ok := ops.Producer[std.Binary](out); !ok || op.Fn != std.Mul || out.Type != tensor.Float32 {
		return nil
	}
	scale := float32(1)
	product := withoutFactor(out, &scale)
	op, n, ok := ops.Producer[std.Binary](product)
	if !ok || op.Fn != std.Mul || product != out && p.Uses(product) != 1 {
		return nil
	}
	for side := range n.Inputs {
		scale := scale
		x, gate := unscaled(p, n.Inputs[side], &scale), unscaled(p, n.Inputs[1-side], &scale)
		if activation, ok := gated(p, x, gate, scale); ok && p.Uses(gate) == 1 && x.Rank() == out.Rank() {
			p.Replace(p.Add(activation, x))
			break
		}
	}
	return nil
}

// gated returns the function that is scale·x·gate, if there is one.
func gated(p ops.Patch, x, gate *graph.Value, scale float32) (std.Unary, bool) {
	near := func(got float32, want float64) bool { return math.Abs(float64(got)/want-1) < 2e-7 }
	if op, n, ok := ops.Producer[std.Unary](gate); ok && n.Inputs[0] == x && scale == 1 {
		if op.Fn == std.HardSigmoid {
			return std.Unary{Fn: std.HardSwish}, near(op.Alpha, 1.0/6) && op.Beta == 0.5
		}
		return std.Unary{Fn: std.Swish, Alpha: 1}, op.Fn == std.Sigmoid
	}
	if op, n, ok := ops.Producer[std.Unary](gate); ok && op.Fn == std.Tanh && scale == 1 {
		inner, first, ok := ops.Producer[std.Unary](n.Inputs[0])
		return std.Unary{Fn: std.Mish}, ok && inner.Fn == std.Softplus && first.Inputs[0] == x
	}
	if sum, n, ok := ops.Producer[std.Binary](gate); ok && sum.Fn == std.Add && scale == 0.5 {
		for side, term := range n.Inputs {
			one, _ := scalar(n.Inputs[1-side])
			if op, erf, ok := ops.Producer[std.Unary](term); ok && op.Fn == std.Erf && one == 1 {
				slope := float32(1)
				return std.Unary{Fn: std.Gelu}, unscaled(p, erf.Inputs[0], &slope) == x && near(slope, 1/math.Sqrt2)
			}
		}
	}
	return std.Unary{}, false
}
