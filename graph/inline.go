package graph

import (
	"cmp"
	"fmt"
)

// Inline appends a copy of another graph's nodes, and returns the values of its outputs by name.
// Its inputs are bound by name; one that has a default may be left out. The copies' names begin
// with prefix, and they keep the other graph's opsets.
func (g *Graph) Inline(prefix string, other *Graph, inputs map[string]*Value) (map[string]*Value, error) {
	other = other.Clone()
	bound := make(map[*Value]*Value, len(inputs))
	for _, v := range other.Inputs {
		if with := inputs[v.Name]; with != nil {
			bound[v] = with
		} else if v.Const == nil {
			return nil, fmt.Errorf("nothing feeds input %q", v.Name)
		}
	}
	if len(bound) < len(inputs) {
		return nil, fmt.Errorf("%d of the %d values given match no input", len(inputs)-len(bound), len(inputs))
	}
	other.Replace(bound)
	for _, n := range other.Nodes {
		n.Name, n.Opset = prefix+n.Label(), cmp.Or(n.Opset, other.Opsets[n.Domain])
		for _, v := range n.Outputs {
			if v != nil {
				v.Name = prefix + v.Name
			}
		}
	}
	g.Nodes = append(g.Nodes, other.Nodes...)
	outputs := make(map[string]*Value, len(other.Outputs))
	for _, port := range other.Outputs {
		outputs[port.Name] = port.Value
	}
	return outputs, nil
}
