package optimize

import (
	"slices"

	"github.com/bevrt/bevrt/graph"
	"github.com/bevrt/bevrt/ops"
	"github.com/bevrt/bevrt/ops/fused"
	"github.com/bevrt/bevrt/tensor"
)

// maxTabulated is the most values in a function that becomes a table.
const maxTabulated = 64

// tabulate replaces element-wise work that takes one tensor of levels to another by a table of its
// 256 results. A mere change of scale is left as it is.
func tabulate(p ops.Patch) error {
	n := p.Node()
	if len(n.Outputs) != 1 || n.Outputs[0] == nil || n.Outputs[0].Type != tensor.Uint8 {
		return nil
	}
	t := tabulation{results: map[*graph.Value]*tensor.Tensor{}}
	if result := t.compute(n); result != nil && t.worthwhile && t.source != nil && slices.Equal(t.source.Shape, n.Outputs[0].Shape) {
		p.Replace(p.Add(fused.Lookup{Table: [256]uint8(tensor.Data[uint8](result))}, t.source))
	}
	return nil
}

// tabulation runs nodes on every level of their one source.
type tabulation struct {
	source     *graph.Value
	results    map[*graph.Value]*tensor.Tensor
	worthwhile bool
}

// of returns what v is for each level, or nil if it depends on more than that.
func (t *tabulation) of(v *graph.Value) *tensor.Tensor {
	if result, known := t.results[v]; known || len(t.results) > maxTabulated {
		return result
	}
	t.results[v] = nil // it counts towards the limit from now
	switch _, _, tabulated := ops.Producer[fused.Lookup](v); {
	case v.Const != nil:
		if v.Const.Size() == 1 {
			t.results[v] = v.Const.Dense()
		}
	case v.Type == tensor.Uint8 && !tabulated:
		if t.source == nil {
			levels := make([]uint8, 256)
			for i := range levels {
				levels[i] = uint8(i)
			}
			t.source, t.results[v] = v, tensor.Vector(levels...)
		}
	case v.Producer != nil && len(v.Producer.Outputs) == 1:
		t.results[v] = t.compute(v.Producer)
	}
	return t.results[v]
}

func (t *tabulation) compute(n *graph.Node) *tensor.Tensor {
	op, _ := n.Op.(ops.Op)
	switch layer := op.(type) {
	case ops.Quantize, ops.Dequantize:
	case ops.Fused:
		from, ok := layer.Op.(ops.Dequantize)
		layer.Scale, layer.Shift = slices.Compact(slices.Clone(layer.Scale)), slices.Compact(slices.Clone(layer.Shift))
		if !ok || len(layer.Scale) > 1 || len(layer.Shift) > 1 {
			return nil
		}
		for _, uniform := range []*[]float32{&layer.Scale, &layer.Shift} {
			if *uniform != nil {
				*uniform = slices.Repeat(*uniform, 256)
			}
		}
		layer.Op = ops.Dequantize{From: from.From, Axis: -1}
		op = layer
	case fused.Lookup:
		t.worthwhile = true
	default:
		if _, elementwise := fused.AsChain(op, n.Inputs, n.Outputs[0]); !elementwise {
			return nil
		}
		t.worthwhile = true
	}
	inputs := make(tensor.List, len(n.Inputs))
	for i, v := range n.Inputs {
		if v != nil {
			if inputs[i] = t.of(v); inputs[i] == nil {
				return nil
			}
		}
	}
	results, err := ops.Evaluate(op, 1, inputs...)
	if err != nil || results[0].Size() != 256 {
		return nil
	}
	return results[0]
}
