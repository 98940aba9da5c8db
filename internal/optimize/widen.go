package optimize

import (
	"slices"

	"github.com/bevrt/bevrt/graph"
	"github.com/bevrt/bevrt/ops"
	"github.com/bevrt/bevrt/ops/std"
	"github.com/bevrt/bevrt/tensor"
)

func isHalf(v *graph.Value) bool { return v != nil && tensor.Halves.Has(v.Type) }

// widen runs a node on float32 in place of halves. Its results are cast back, but the
// next widened node reads them from before that cast, so only graph outputs and the
// file's own Cast nodes ever round.
func (e *editor) widen(p ops.Patch) error {
	n := p.Node()
	inputs := slices.Clone(n.Inputs)
	for i, v := range inputs {
		if wide := e.narrowed[v]; wide != nil && !e.dropped[wide.Producer] {
			inputs[i] = wide
		} else if isHalf(v) {
			inputs[i] = p.Add(std.Cast{To: tensor.Float32}, v)
		}
	}
	wide := graph.NewNode(n.Label(), n.Op, len(n.Outputs), inputs...)
	wide.OpType = n.OpType
	for i, v := range n.Outputs {
		if v == nil {
			wide.Outputs[i] = nil
		}
	}
	outputs := p.(*patch).add(wide)

	// The first floating-point input is the data; later ones may be float32 parameters.
	data := n.Inputs[slices.IndexFunc(n.Inputs, func(v *graph.Value) bool { return v != nil && tensor.Floats.Has(v.Type) })]
	for i, v := range outputs {
		if v != nil && v.Type == tensor.Float32 && isHalf(data) {
			outputs[i] = p.Add(std.Cast{To: data.Type}, v)
			if outputs[i].Const == nil { // equal small constants share a value
				e.narrowed[outputs[i]] = v
			}
		}
	}
	p.Replace(outputs...)
	return nil
}
