package onnx

import (
	"fmt"

	"github.com/bevrt/bevrt/graph"
)

type functionID struct{ domain, name, overload string }

// function is one of the model's own operators, defined through others.
type function struct {
	functionProto
	opsets map[string]int
	size   int
}

// call is what the nodes of an inlined body inherit. It is zero outside functions.
type call struct {
	prefix     string
	opsets     map[string]int
	attributes map[string]attribute
}

func (d *decoder) declareFunctions(list []span) (err error) {
	d.functions = map[functionID]*function{}
	for _, data := range list {
		f := &function{size: len(data)}
		if err := d.unmarshal(data, &f.functionProto); err != nil {
			return err
		}
		if f.opsets, err = opsets(f.Opsets); err != nil {
			return fmt.Errorf("function %q: %w", f.Name, err)
		}
		id := functionID{domain(f.Domain), f.Name, value(f.Overload)}
		if d.functions[id] != nil {
			return fmt.Errorf("function %q is defined twice", f.Name)
		}
		d.functions[id] = f
	}
	return nil
}

// inline counts bytes against MaxInlined: functions that call each other can grow exponentially.
func (d *decoder) inline(size int) error {
	if d.inlined += size; d.inlined > MaxInlined {
		return overLimit("the model's functions expand beyond the limit of %d MiB", MaxInlined>>20)
	}
	return nil
}

// expand adds the body of f to the caller's graph in place of n.
func (d *decoder) expand(f *function, n *graph.Node, given []attribute, caller *scope) error {
	s, err := d.enter(f, n, given, caller)
	if err != nil {
		return err
	}
	results := map[string]*graph.Value{}
	for i, v := range n.Outputs {
		if v != nil {
			results[f.Outputs[i]] = v
		}
	}
	if err := d.nodes(f.Nodes, s, results); err != nil {
		return nested("in its function", err)
	}
	for i, v := range n.Outputs {
		source := s.values[f.Outputs[i]]
		if v == nil || v == source {
			continue
		}
		if source == nil {
			return fmt.Errorf("its function never computes output %q", f.Outputs[i])
		}
		// The function returns one of its inputs, or one value twice.
		identity := &graph.Node{OpType: "Identity", Inputs: []*graph.Value{source}}
		identity.SetOutputs(v)
		s.frame.graph.Nodes = append(s.frame.graph.Nodes, identity)
	}
	return nil
}

// enter returns the scope of one call, with its inputs and attributes bound.
func (d *decoder) enter(f *function, n *graph.Node, given []attribute, caller *scope) (*scope, error) {
	switch d.calls++; {
	case d.calls > MaxCalls:
		return nil, overLimit("the model is above the limit of %d function calls", MaxCalls)
	case caller.depth >= MaxNesting:
		return nil, errTooDeep
	case len(n.Inputs) > len(f.Inputs) || len(n.Outputs) > len(f.Outputs):
		return nil, fmt.Errorf("it has %d inputs and %d outputs, but its function has %d and %d",
			len(n.Inputs), len(n.Outputs), len(f.Inputs), len(f.Outputs))
	}
	if err := d.inline(f.size + len(n.Label())); err != nil {
		return nil, err
	}
	if err := d.spend(len(f.Inputs)); err != nil {
		return nil, err
	}
	s := &scope{frame: caller.frame, values: map[string]*graph.Value{}, depth: caller.depth + 1}
	s.call = call{prefix: n.Label() + "/", opsets: f.opsets, attributes: map[string]attribute{}}
	defaults, err := d.bindAttributes(f.Defaults, &scope{frame: caller.frame})
	if err != nil {
		return nil, err
	}
	for _, a := range append(defaults, given...) {
		s.call.attributes[a.name] = a
	}
	for i, name := range f.Inputs {
		if err := s.define(name, n.Input(i)); err != nil {
			return nil, err
		}
	}
	return s, nil
}
