package fused

import (
	"bytes"
	"slices"

	"github.com/bevrt/bevrt/graph"
	"github.com/bevrt/bevrt/ops"
	"github.com/bevrt/bevrt/ops/std"
	"github.com/bevrt/bevrt/tensor"
)

// delayBroadcast computes a node once, where its inputs only repeat, and repeats the result instead.
// That is a view, and the node's readers may delay it in turn.
func delayBroadcast(p ops.Patch) error {
	n := p.Node()
	if len(n.Outputs) != 1 || n.Outputs[0] == nil || !n.Outputs[0].Static() {
		return nil
	}
	inputs := slices.Clone(n.Inputs)
	if _, elementwise := chainOf(n); elementwise {
		for i, v := range inputs {
			inputs[i] = unrepeated(p, v)
		}
	} else if rowwise(n.Op) && inputs[0].Rank() >= 2 && inputs[1].Rank() >= 2 {
		if left := unrepeated(p, inputs[0]); left.Rank() >= 2 && left.Dim(-1) == inputs[0].Dim(-1) {
			inputs[0] = left
		}
	}
	if slices.Equal(inputs, n.Inputs) {
		return nil
	}
	result, shape := p.Add(n.Op, inputs...), n.Outputs[0].Shape
	if !slices.Equal(result.Shape, shape) {
		result = p.Add(std.Expand{}, result, integers(p, shape.Ints(0)...))
	}
	p.Replace(result)
	return nil
}

// rowwise reports whether op is a matrix product, each of whose rows depends on that row of input 0 alone.
func rowwise(op any) bool {
	if fused, ok := op.(ops.Fused); ok && !fused.Residual {
		op = fused.Op
	}
	_, ok := op.(std.MatMul)
	return ok
}

// unrepeated returns the value that v repeats: the input of an Expand, or the one element that
// fills a constant. Otherwise it returns v.
func unrepeated(p ops.Patch, v *graph.Value) *graph.Value {
	if _, n, ok := ops.Producer[std.Expand](v); ok && n.Inputs[0].Static() {
		return unrepeated(p, n.Inputs[0])
	}
	if v == nil || v.Const == nil || v.Const.Size() <= 1 || v.Const.Window().Reversed() {
		return v
	}
	data, size := v.Const.Bytes(), v.Type.Size()
	if !bytes.Equal(data[size:], data[:len(data)-size]) {
		return v
	}
	return p.Const(tensor.Wrap(v.Type, tensor.HostStorage(bytes.Clone(data[:size]))))
}
