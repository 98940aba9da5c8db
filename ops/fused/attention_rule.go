package fused

import (
	"slices"

	"github.com/bevrt/bevrt/graph"
	"github.com/bevrt/bevrt/ops"
	"github.com/bevrt/bevrt/ops/std"
	"github.com/bevrt/bevrt/tensor"
)

// leastQueries is the count below which the scores are smaller than the keys, and not worth avoiding.
const leastQueries = 4

// fuseAttention finds a product with the softmax of a product. It takes in constant factors on
// the scores, the queries and the keys.
func fuseAttention(p ops.Patch) error {
	n := p.Node()
	if _, ok := n.Op.(std.MatMul); !ok || n.Outputs[0].Type != tensor.Float32 {
		return nil
	}
	weights, v := n.Inputs[0], n.Inputs[1]
	softmax, normalising, ok := ops.Producer[std.Softmax](weights)
	if !ok || p.Uses(weights) != 1 || softmax.Axis != -1 && softmax.Axis != weights.Rank()-1 {
		return nil
	}
	if queries, static := weights.Dim(-2).Int(); static && queries < leastQueries {
		return nil
	}
	scale := float32(1)
	scores := unscaled(p, normalising.Inputs[0], &scale)
	if p.Uses(scores) != 1 || !isProduct(scores, &scale) {
		return nil
	}
	q, k := unscaled(p, scores.Producer.Inputs[0], &scale), unscaled(p, scores.Producer.Inputs[1], &scale)
	aligned := func(other *graph.Value) bool {
		return other.Rank() == q.Rank() && slices.Equal(other.Shape[:q.Rank()-2], q.Shape[:q.Rank()-2])
	}
	if q.Rank() >= 2 && aligned(k) && aligned(v) {
		p.Replace(p.Add(Attention{Scale: scale}, q, k, v))
	}
	return nil
}

// unscaled looks back through multiplication and division by constants, and gathers them in scale.
func unscaled(p ops.Patch, v *graph.Value, scale *float32) *graph.Value {
	if p.Uses(v) == 1 {
		if x := withoutFactor(v, scale); x != v {
			return unscaled(p, x, scale)
		}
	}
	return v
}

// withoutFactor is one step of unscaled, whoever else reads v.
func withoutFactor(v *graph.Value, scale *float32) *graph.Value {
	op, n, ok := ops.Producer[std.Binary](v)
	if !ok {
		return v
	}
	for side, x := range n.Inputs {
		switch factor, ok := scalar(n.Inputs[1-side]); {
		case !ok || x.Rank() != v.Rank():
		case op.Fn == std.Mul:
			*scale *= factor
			return x
		case op.Fn == std.Div && side == 0:
			*scale /= factor
			return x
		}
	}
	return v
}

// isProduct reports whether v is a matrix product with no epilogue but one factor, which joins scale.
func isProduct(v *graph.Value, scale *float32) bool {
	fused, _, ok := ops.Producer[ops.Fused](v)
	if !ok {
		_, _, ok = ops.Producer[std.MatMul](v)
		return ok
	}
	factors := slices.Compact(slices.Clone(fused.Scale))
	if _, ok := fused.Op.(std.MatMul); !ok || len(factors) != 1 || fused.Shift != nil || fused.Residual || fused.Clamp {
		return false
	}
	*scale *= factors[0]
	return true
}
