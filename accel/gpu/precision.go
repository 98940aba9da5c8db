package gpu

import (
	"slices"

	"github.com/bevrt/bevrt/graph"
	"github.com/bevrt/bevrt/ops"
	"github.com/bevrt/bevrt/ops/fused"
	"github.com/bevrt/bevrt/ops/std"
	"github.com/bevrt/bevrt/tensor"
)

// Precise marks the values that the package comment describes.
func (*Device) Precise(g *graph.Graph) map[*graph.Value]bool {
	positions, results := map[*graph.Value]bool{}, map[*graph.Value]bool{}
	for _, port := range g.Outputs {
		results[port.Value] = true
	}
	for _, n := range slices.Backward(g.Nodes) {
		op := unfused(n.Op)
		for _, marked := range []map[*graph.Value]bool{positions, results} {
			if passesOn(op) && slices.ContainsFunc(n.Outputs, func(v *graph.Value) bool { return marked[v] && !tensor.Halves.Has(v.Type) }) {
				for _, v := range n.Inputs {
					marked[v] = v != nil
				}
			}
		}
		for _, i := range positionsOf(op, n) {
			positions[n.Input(i)] = n.Input(i) != nil
		}
		switch op.(type) {
		case std.Conv, std.ConvTranspose: // a map of features, whose one last rounding is not worth twice the traffic
			delete(results, n.Outputs[0])
		}
	}
	for v := range results {
		positions[v] = positions[v] || results[v]
	}
	return positions
}

// passesOn reports whether an operator's outputs are no more precise than its inputs
// because it only moves them or does plain arithmetic on them.
func passesOn(op any) bool {
	switch op.(type) {
	case std.Unary, std.Binary, std.Where, std.Cast, std.Clip, fused.Chain, ops.Viewer, std.Concat, std.Tile, std.Pad,
		std.Gather, std.GatherElements, std.GatherND, std.ScatterND, std.ScatterElements, std.Reduce, std.MaxPool:
		return true
	}
	return false
}

// positionsOf lists the inputs on which a node samples or decides.
func positionsOf(op any, n *graph.Node) (inputs []int) {
	decides := slices.ContainsFunc(n.Outputs, func(v *graph.Value) bool { return v != nil && !tensor.Floats.Has(v.Type) })
	switch op := op.(type) {
	case Positional:
		return op.Positions()
	case std.GridSample:
		return []int{1}
	case fused.Chain:
		decides = slices.ContainsFunc(op.Steps, func(step fused.Step) bool { return step.Type == tensor.Bool })
	case Operator:
		return nil
	}
	for i := 0; decides && i < len(n.Inputs); i++ {
		inputs = append(inputs, i)
	}
	return inputs
}
