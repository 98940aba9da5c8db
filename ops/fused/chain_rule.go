package fused

import (
	"slices"

	"github.com/bevrt/bevrt/graph"
	"github.com/bevrt/bevrt/ops"
	"github.com/bevrt/bevrt/ops/std"
	"github.com/bevrt/bevrt/tensor"
)

// Limits on the chains that the rule builds, so that their values fit in cache or in registers.
const (
	MaxSteps  = 24
	MaxInputs = 16
)

// AsChain describes one element-wise node as a chain over the same inputs, some of which may be
// absent, so that a backend needs one kernel for them all.
func AsChain(op any, inputs []*graph.Value, output *graph.Value) (Chain, bool) {
	foreign := func(v *graph.Value) bool { return v != nil && !chainTypes.Has(v.Type) }
	if output == nil || foreign(output) || slices.ContainsFunc(inputs, foreign) {
		return Chain{}, false
	}
	whole := func(op ops.Op) Chain {
		return Chain{[]Step{{op, []int{0, 1, 2}[:len(inputs)], output.Type}}}
	}
	switch op := op.(type) {
	case Chain:
		return op, true
	case std.Binary:
		return whole(op), op.Fn != std.Mod && op.Fn != std.FMod
	case std.Unary, std.Where, std.Cast:
		return whole(op.(ops.Op)), true
	case std.Clip:
		var chain Chain
		x := 0
		for i, bound := range inputs[1:] {
			if bound != nil {
				chain.Steps = append(chain.Steps, Step{std.Binary{Fn: []std.BinaryFn{std.Max, std.Min}[i]}, []int{x, 1 + i}, output.Type})
				x = len(inputs) + len(chain.Steps) - 1
			}
		}
		return chain, x > 0 && !slices.ContainsFunc(inputs, func(v *graph.Value) bool { return v != nil && v.Rank() > output.Rank() })
	}
	return Chain{}, false
}

func chainOf(n *graph.Node) (Chain, bool) {
	if n == nil || len(n.Outputs) != 1 {
		return Chain{}, false
	}
	return AsChain(n.Op, n.Inputs, n.Outputs[0])
}

// fuseChain joins an element-wise node with those before it that nothing else reads.
func fuseChain(p ops.Patch) error {
	root := p.Node()
	chain, ok := chainOf(root)
	if !ok {
		return nil
	}
	g := group{members: map[*graph.Node]Chain{}, reads: map[*graph.Value]int{}}
	g.join(root, chain)
	for grown := true; grown; {
		grown = false
		for _, v := range slices.Clone(g.inputs) {
			chain, ok := chainOf(v.Producer)
			if ok && g.reads[v] == p.Uses(v) && worthRepeating(v, root.Outputs[0]) &&
				g.steps+len(chain.Steps) <= MaxSteps && len(g.inputs)+len(v.Producer.Inputs) <= MaxInputs {
				g.join(v.Producer, chain)
				grown = true
			}
		}
	}
	if len(g.members) > 1 {
		g.number(root.Outputs[0], map[*graph.Value]int{})
		p.Replace(p.Add(g.chain, g.inputs...))
	}
	return nil
}

// worthRepeating reports whether v may be computed once for each element of out: it has at least
// half as many, or out is so small that a step of its own would cost more.
func worthRepeating(v, out *graph.Value) bool {
	const small = 256
	size, static := out.Shape.Size().Int()
	own, _ := v.Shape.Size().Int()
	return static && size <= max(small, 2*own) || slices.Equal(v.Shape, out.Shape)
}

// group is a set of nodes that become one chain.
type group struct {
	members map[*graph.Node]Chain
	reads   map[*graph.Value]int // by members
	inputs  []*graph.Value       // read by members, and made by none
	steps   int
	chain   Chain
}

func (g *group) join(n *graph.Node, chain Chain) {
	g.members[n], g.steps = chain, g.steps+len(chain.Steps)
	g.inputs = slices.DeleteFunc(g.inputs, func(v *graph.Value) bool { return v.Producer == n })
	for _, v := range n.Inputs {
		if g.reads[v]++; v != nil && g.reads[v] == 1 {
			g.inputs = append(g.inputs, v)
		}
	}
}

// number returns v's number in the joined chain, after appending the steps that make it.
func (g *group) number(v *graph.Value, numbers map[*graph.Value]int) int {
	if v == nil || slices.Contains(g.inputs, v) {
		return slices.Index(g.inputs, v)
	}
	if number, ok := numbers[v]; ok {
		return number
	}
	var renumbered []int
	for _, in := range v.Producer.Inputs {
		renumbered = append(renumbered, g.number(in, numbers))
	}
	for _, step := range g.members[v.Producer].Steps {
		step.Args = slices.Clone(step.Args)
		for i, arg := range step.Args {
			step.Args[i] = renumbered[arg]
		}
		numbers[v] = len(g.inputs) + len(g.chain.Steps)
		g.chain.Steps, renumbered = append(g.chain.Steps, step), append(renumbered, numbers[v])
	}
	return numbers[v]
}

// scalar returns the one element of a float32 constant.
func scalar(v *graph.Value) (float32, bool) {
	if v.Const == nil || v.Type != tensor.Float32 || v.Const.Size() != 1 {
		return 0, false
	}
	return tensor.Data[float32](v.Const)[0], true
}
