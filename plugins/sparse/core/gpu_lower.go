package core

import (
	"github.com/bevrt/bevrt/graph"
	"github.com/bevrt/bevrt/ops"
)

// A GPU wants a kernel map as a table, whose size follows from the row count alone. So each
// operator that builds a map becomes a table and a FromTable, and each Conv then reads the table's schedule.
// FromTable runs only if something else needs the pairs.

// LowerForGPU implements [gpu.Lowerer].
func (s Sort) LowerForGPU(p ops.Patch) error {
	if coords := p.Node().Inputs[0]; s.Grid.indexable() {
		p.Replace(p.AddN(arrange(s), 2, coords, p.Add(occupy(s), coords))...)
	}
	return nil
}

// LowerForGPU implements [gpu.Lowerer].
func (n Neighbours) LowerForGPU(p ops.Patch) error {
	if in, out := p.Node().Inputs[0], p.Node().Input(1); n.Grid.indexable() {
		if out == nil {
			out = in
		}
		p.Replace(tabulate(p, stepping{n.Grid, n.Grid, unitSteps, unitSteps, n.Offsets}, out, in)...)
	}
	return nil
}

// LowerForGPU implements [gpu.Lowerer].
func (s Spread) LowerForGPU(p ops.Patch) error {
	grid, err := s.Window.Output(s.Grid)
	if err != nil || !s.Grid.indexable() || !grid.indexable() {
		return err
	}
	forward, in := s.Window.stepping(s.Grid, grid), p.Node().Inputs[0]
	out := p.AddN(reach{forward}, 2, in)[0]
	p.Replace(append(tabulate(p, forward.reversed(), out, in), out)...)
	return nil
}

// LowerForGPU implements [gpu.Lowerer].
func (Reverse) LowerForGPU(p ops.Patch) error {
	if op, forward, ok := ops.Producer[lookUp](tableOf(p.Node().Inputs[0])); ok {
		p.Replace(tabulate(p, op.Stepping.reversed(), p.Node().Inputs[2], forward.Inputs[0])...)
	}
	return nil
}

// LowerForGPU implements [gpu.Lowerer].
func (v Conv) LowerForGPU(p ops.Patch) error {
	n := p.Node()
	table := tableOf(n.Inputs[convPairs])
	if _, _, own := ops.Producer[lookUp](table); !own || n.Inputs[convWeights].Const == nil || n.Inputs[convBias] != nil && n.Inputs[convBias].Const == nil {
		return nil
	}
	inputs := []*graph.Value{n.Inputs[convFeatures], n.Inputs[convWeights], n.Inputs[convBias], p.Add(schedule{}, table)}
	fused, _ := n.Op.(ops.Fused)
	fused.Op = scheduledConv{v.Layout, v.Calibration}
	p.Replace(p.Add(fused, append(inputs, n.Inputs[convOutputSites+1:]...)...))
	return nil
}

// tabulate returns the map whose output sites step to its input sites.
func tabulate(p ops.Patch, s stepping, out, in *graph.Value) []*graph.Value {
	return p.AddN(FromTable{}, 3, p.Add(lookUp{s}, out, indexOf(p, in, s.To), in), in)[:2:2]
}

// indexOf returns the index of sites, which whatever made them may have built already.
func indexOf(p ops.Patch, sites *graph.Value, grid Grid) *graph.Value {
	if op, n, ok := ops.Producer[arrange](sites); ok && op.Grid == grid {
		return n.Inputs[1]
	}
	if op, n, ok := ops.Producer[reach](sites); ok && op.Stepping.To == grid {
		return n.Outputs[1]
	}
	return p.Add(occupy{grid}, sites)
}

// tableOf returns the table from which a map's pairs come, or nil.
func tableOf(pairs *graph.Value) *graph.Value {
	if _, n, ok := ops.Producer[FromTable](pairs); ok {
		return n.Inputs[0]
	}
	return nil
}
