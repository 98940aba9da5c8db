package onnx

import (
	"fmt"
	"slices"

	"github.com/bevrt/bevrt/graph"
)

// frame is a graph under construction.
type frame struct {
	graph *graph.Graph
	// holder is the node whose attribute the graph is; nil for the main graph.
	holder *holder
	// standIns maps each captured value of the enclosing graph to the one that is read here.
	standIns map[*graph.Value]*graph.Value
	// weights are the initializers that no caller can override.
	weights map[*graph.Value]bool
}

// holder gathers what the subgraphs of one node read from around them.
type holder struct {
	frame     *frame
	subgraphs []*frame
	captured  []*graph.Value
	seen      map[*graph.Value]bool
}

// reach returns the value by which f reads v, which belongs to f or to a graph around it.
func (f *frame) reach(v *graph.Value, owner *frame) *graph.Value {
	if f == owner || v == nil {
		return v
	}
	if owner.weights[v] { // as a constant it can be folded and packed
		return f.standIn(v, true)
	}
	outer := f.holder.frame.reach(v, owner)
	if !f.holder.seen[outer] {
		f.holder.seen[outer] = true
		f.holder.captured = append(f.holder.captured, outer)
	}
	return f.standIn(outer, false)
}

func (f *frame) standIn(outer *graph.Value, constant bool) *graph.Value {
	if f.standIns[outer] == nil {
		f.standIns[outer] = &graph.Value{Name: outer.Name}
		if constant {
			f.standIns[outer] = graph.Constant(outer.Name, outer.Const)
		}
	}
	return f.standIns[outer]
}

// attach makes the captured values inputs of n and of each of its subgraphs.
func (h *holder) attach(n *graph.Node) {
	n.Inputs, n.Captured = slices.Concat(n.Inputs, h.captured), len(h.captured)
	for _, sub := range h.subgraphs {
		for _, outer := range h.captured {
			sub.graph.Inputs = append(sub.graph.Inputs, sub.standIn(outer, false))
		}
	}
}

// scope is where names are looked up: a graph, or one call of a function, whose nodes
// join the caller's frame.
type scope struct {
	frame  *frame
	parent *scope
	values map[string]*graph.Value
	depth  int
	call   call
}

func (s *scope) define(name string, v *graph.Value) error {
	if _, taken := s.values[name]; taken {
		return fmt.Errorf("tensor %q is defined twice", name)
	}
	s.values[name] = v
	return nil
}

// lookup returns nil for the empty name, and for a function's input that its caller left out.
func (s *scope) lookup(name string) (*graph.Value, error) {
	if name == "" {
		return nil, nil
	}
	for outer := s; outer != nil; outer = outer.parent {
		if v, ok := outer.values[name]; ok {
			return s.frame.reach(v, outer.frame), nil
		}
	}
	return nil, fmt.Errorf("tensor %q is not an input, an initializer or the output of any node", name)
}
