package optimize

import (
	"errors"
	"fmt"
	"slices"

	"github.com/bevrt/bevrt/graph"
	"github.com/bevrt/bevrt/ops"
	"github.com/bevrt/bevrt/tensor"
)

// maxExpansionDepth stops composites that expand into each other for ever.
const maxExpansionDepth = 64

// patch is the editor's [ops.Patch] for one node.
type patch struct {
	e    *editor
	node *graph.Node
	// held are the values handed out so far. Each counts as read until the patch is
	// applied, so that nothing is dropped while its author may still use it.
	held []*graph.Value
	with []*graph.Value
	err  error
}

// patch lets edit replace n, and reports whether it did.
func (e *editor) patch(n *graph.Node, edit func(ops.Patch) error) (bool, error) {
	if e.depth++; e.depth > maxExpansionDepth {
		return false, errors.New("its expansion does not end")
	}
	p, firstNew := &patch{e: e, node: n}, len(e.kept)
	err := guard(func() error { return edit(p) })
	e.depth--
	if p.err != nil { // what edit did after a failed Add is beside the point
		return false, p.err
	}
	if err != nil {
		return false, err
	}
	var dropped []*graph.Node
	if p.with != nil {
		if err := p.inherit(e.kept[firstNew:]); err != nil {
			return false, err
		}
		dropped = e.replace(n, p.with)
	}
	for _, v := range p.held {
		e.uses[v]--
		e.release(v.Producer, nil)
	}
	if len(e.kept) > firstNew && len(dropped) > 0 {
		creditSources(e.kept[len(e.kept)-1], dropped)
	}
	return p.with != nil, nil
}

// inherit gives new values the names and symbols of those that they replace.
func (p *patch) inherit(added []*graph.Node) error {
	for i, old := range p.node.Outputs {
		if old == nil {
			continue
		}
		if i >= len(p.with) || p.with[i] == nil {
			return fmt.Errorf("the operator has no output %d", i)
		}
		v := p.with[i]
		if v == old {
			return fmt.Errorf("output %d is replaced by itself", i)
		}
		if !slices.Contains(added, v.Producer) {
			continue
		}
		v.Name = old.Name
		if !old.Ranked || !v.Ranked || old.Rank() != v.Rank() {
			continue
		}
		for axis, d := range v.Shape {
			if known := old.Shape[axis]; !d.Static() && d != known {
				p.identify(d, known, v, added)
			}
		}
	}
	return nil
}

// identify gives v the extent known in place of its equal, d. If the patch made d's symbol, then
// all that it added follow, and the known symbol gains its bound.
func (p *patch) identify(d, known graph.Dim, v *graph.Value, added []*graph.Node) {
	values := []*graph.Value{v}
	factor, symbol := d.Terms()
	inherited := slices.ContainsFunc(added, func(n *graph.Node) bool {
		return slices.ContainsFunc(n.Inputs, func(in *graph.Value) bool {
			return in != nil && slices.Contains(in.Shape, d) && !slices.Contains(added, in.Producer)
		})
	})
	if knownFactor, knownSymbol := known.Terms(); !inherited && factor == 1 && knownFactor == 1 && knownSymbol != nil {
		if symbol.Bounded {
			knownSymbol.Bounded, knownSymbol.Bound = true, symbol.Bound
		}
		for _, n := range added {
			values = append(values, n.Outputs...)
		}
	}
	for _, value := range values {
		for axis := 0; value != nil && axis < value.Rank(); axis++ {
			if value.Shape[axis] == d {
				value.Shape[axis] = known
			}
		}
	}
}

// creditSources names n after the dropped nodes, which are listed last first.
func creditSources(n *graph.Node, dropped []*graph.Node) {
	var sources []string
	for _, old := range slices.Backward(dropped) {
		sources = append(sources, old.Origins()...)
	}
	n.Name, n.Sources = sources[0], slices.Compact(sources)
}

func (p *patch) Node() *graph.Node                   { return p.node }
func (p *patch) Uses(v *graph.Value) int             { return p.e.uses[v] }
func (p *patch) Replace(values ...*graph.Value)      { p.with = slices.Clone(values) }
func (p *patch) Const(t *tensor.Tensor) *graph.Value { return p.e.folder.constant(p.node.Label(), t) }

func (p *patch) Add(op any, inputs ...*graph.Value) *graph.Value { return p.AddN(op, 1, inputs...)[0] }

func (p *patch) AddN(op any, outputs int, inputs ...*graph.Value) []*graph.Value {
	return p.add(graph.NewNode(p.node.Label(), op, outputs, slices.Clone(inputs)...))
}

func (p *patch) add(n *graph.Node) []*graph.Value {
	if p.err != nil {
		return n.Outputs
	}
	n.Sources = p.node.Sources
	for _, v := range slices.Concat(n.Inputs, n.Outputs) {
		p.e.uses[v]++
	}
	if err := p.e.settle(n); err != nil {
		if p.err = err; n.OpType != p.node.OpType {
			p.err = fmt.Errorf("as %s: %w", n.OpType, err)
		}
	}
	outputs := make([]*graph.Value, len(n.Outputs))
	for i, v := range n.Outputs {
		if outputs[i] = p.e.current(v); v != nil {
			p.held = append(p.held, outputs[i])
		}
	}
	return outputs
}
