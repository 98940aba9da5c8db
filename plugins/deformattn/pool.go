package deformattn

import (
	"slices"

	"github.com/bevrt/bevrt/graph"
	"github.com/bevrt/bevrt/ops"
	"github.com/bevrt/bevrt/ops/std"
	"github.com/bevrt/bevrt/tensor"
)

// fusePooling turns attention, an optional weight for each query of each item, and a sum or mean
// over the batch into one pooled [Attention]. When the batch is a rig of cameras, most of those
// weights are zero, since a camera sees a fifth of the grid. Finite data gives the same results.
func fusePooling(p ops.Patch) error {
	n := p.Node()
	reduce, ok := n.Op.(std.Reduce)
	if !ok || reduce.Fn != std.ReduceSum && reduce.Fn != std.ReduceMean || len(n.Inputs) != 1 || !n.Inputs[0].Static() {
		return nil
	}
	if len(reduce.Axes) != 1 || reduce.Axes[0] != 0 && reduce.Axes[0] != -n.Inputs[0].Rank() {
		return nil
	}
	source, shares := weightedAttention(p, n.Inputs[0])
	if source == nil || source.Outputs[0].Dim(0) != n.Inputs[0].Dim(0) {
		return nil
	}
	attention, extents := source.Op.(Attention), source.Outputs[0].Shape.Ints(0)
	if shares == nil {
		shares = p.Const(tensor.Of([]float32{1}, 1, 1))
	}
	if reduce.Fn == std.ReduceMean {
		shares = p.Add(std.Binary{Fn: std.Div}, shares, p.Const(tensor.Scalar(float32(extents[0]))))
	}
	attention.Pooled = true
	shares = p.Add(std.Expand{}, shares, shapeConst(p, extents[:2]...))
	pooled := p.Add(attention, append(slices.Clone(source.Inputs), shares)...)
	p.Replace(reshape(p, pooled, n.Outputs[0].Shape.Ints(0)...))
	return nil
}

// weightedAttention returns the attention behind v and, if a product lies between them, its other
// factor as a matrix that broadcasts to [N,Q].
func weightedAttention(p ops.Patch, v *graph.Value) (attention *graph.Node, shares *graph.Value) {
	product, n, ok := ops.Producer[std.Binary](beforeReshaping(p, v))
	if !ok || product.Fn != std.Mul {
		return attentionBehind(p, v), nil
	}
	shape := n.Outputs[0].Shape
	for i, factor := range n.Inputs {
		attention, shares := attentionBehind(p, factor), n.Inputs[1-i]
		if attention == nil || !shares.Static() || len(shape) < 2 ||
			!slices.Equal(factor.Shape, shape) || !slices.Equal(shape[:2], attention.Outputs[0].Shape[:2]) {
			continue
		}
		extents := append(slices.Repeat([]int{1}, len(shape)-shares.Rank()), shares.Shape.Ints(0)...)
		if tensor.Shape(extents[2:]).Size() == 1 {
			return attention, reshape(p, shares, extents[:2]...)
		}
	}
	return nil, nil
}

func attentionBehind(p ops.Patch, v *graph.Value) *graph.Node {
	attention, n, ok := ops.Producer[Attention](beforeReshaping(p, v))
	if !ok || attention.Pooled || !n.Outputs[0].Static() || n.Outputs[0].Shape.Size().Is(0) {
		return nil
	}
	return n
}

// beforeReshaping follows v back to the value whose elements it holds, or returns nil if
// anything else reads one on the way.
func beforeReshaping(p ops.Patch, v *graph.Value) *graph.Value {
	for p.Uses(v) == 1 {
		_, n, ok := ops.Producer[ops.Reshaper](v)
		if !ok {
			return v
		}
		v = n.Inputs[0]
	}
	return nil
}

func reshape(p ops.Patch, v *graph.Value, extents ...int) *graph.Value {
	return p.Add(std.Reshape{}, v, shapeConst(p, extents...))
}

func shapeConst(p ops.Patch, extents ...int) *graph.Value {
	shape := make([]int64, len(extents))
	for i, extent := range extents {
		shape[i] = int64(extent)
	}
	return p.Const(tensor.Vector(shape...))
}
