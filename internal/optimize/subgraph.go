package optimize

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/bevrt/bevrt/graph"
)

// maxProbed bounds the inference of subgraphs, which nested loops repeat. Beyond it their
// results are only known at run time.
const maxProbed = 1 << 16

// Subgraph returns a copy of one of n's subgraphs that knows what the outer graph knows
// of the values that it captures.
func Subgraph(sub *graph.Graph, n *graph.Node) *graph.Graph {
	sub = sub.Clone()
	own := len(sub.Inputs) - n.Captured
	for i, v := range sub.Inputs {
		if i >= own {
			outer := n.Inputs[len(n.Inputs)-len(sub.Inputs)+i]
			v.Type, v.Shape, v.Ranked, v.Const = outer.Type, outer.Shape, outer.Ranked, outer.Const
			continue
		}
		v.Const, v.Shape = nil, slices.Clone(v.Shape)
		for axis, d := range v.Shape {
			if !d.Static() {
				v.Shape[axis] = (&graph.Symbol{Name: "?"}).Dim()
			}
		}
	}
	return sub
}

// results infers the outputs of a subgraph. A fault in it is reported when it is compiled.
func (e *editor) results(sub *graph.Graph) []*graph.Value {
	if e.probed += len(sub.Nodes) + 1; e.probed > maxProbed {
		return nil
	}
	inner := newEditor(sub, e.folder)
	inner.probed, inner.folder.shared = e.probed, map[string]*graph.Value{}
	err := inner.sweep(inner.settle)
	if e.probed, e.folder.budget, e.folder.flops = inner.probed, inner.folder.budget, inner.folder.flops; err != nil {
		return nil
	}
	results := make([]*graph.Value, len(sub.Outputs))
	for i, port := range sub.Outputs {
		results[i] = port.Value
	}
	return results
}

func (p *patch) Inline(g *graph.Graph, inputs ...*graph.Value) []*graph.Value {
	g = g.Clone()
	g.Prune()
	stand := make(map[*graph.Value]*graph.Value, len(g.Nodes))
	for i, v := range g.Inputs {
		stand[v] = inputs[i]
	}
	for _, n := range g.Nodes {
		for i, v := range n.Inputs {
			n.Inputs[i] = cmp.Or(stand[v], v)
		}
		own, failed := slices.Clone(n.Outputs), p.err != nil
		for i, v := range p.add(n) {
			stand[own[i]] = v
		}
		if p.err != nil && !failed {
			p.err = fmt.Errorf("%v: %w", n, p.err)
		}
	}
	outputs := make([]*graph.Value, len(g.Outputs))
	for i, port := range g.Outputs {
		outputs[i] = cmp.Or(stand[port.Value], port.Value)
	}
	return outputs
}
