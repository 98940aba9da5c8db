package onnx

import (
	"errors"
	"fmt"
	"strconv"

	"github.com/bevrt/bevrt/graph"
	"github.com/bevrt/bevrt/tensor"
)

// graph decodes a graph into the empty frame of s.
func (d *decoder) graph(data span, s *scope) (*graph.Graph, error) {
	var message graphProto
	if err := d.unmarshal(data, &message); err != nil {
		return nil, err
	}
	if len(message.SparseInitializers) > 0 {
		return nil, errors.New("sparse initializers are not supported: store the weights dense")
	}
	g := &graph.Graph{Name: message.Name, Opsets: d.opsets}
	s.frame.graph, s.values = g, make(map[string]*graph.Value, len(message.Nodes))
	if err := d.initializers(message.Initializers, s); err != nil {
		return nil, err
	}
	if err := d.inputs(message.Inputs, s); err != nil {
		return nil, err
	}
	if err := d.nodes(message.Nodes, s, nil); err != nil {
		return nil, err
	}
	for i, data := range message.Outputs {
		var info valueInfoProto
		if err := d.unmarshal(data, &info); err != nil {
			return nil, err
		}
		v, err := s.lookup(info.Name)
		if err == nil && v == nil {
			err = errors.New("it names no tensor")
		}
		if err != nil {
			return nil, fmt.Errorf("output %d: %w", i, err)
		}
		g.Outputs = append(g.Outputs, graph.Port{Name: info.Name, Value: v})
	}
	if len(g.Outputs) == 0 {
		return nil, errors.New("the graph has no outputs")
	}
	return g, g.Sort()
}

func (d *decoder) initializers(list []span, s *scope) error {
	s.frame.weights = make(map[*graph.Value]bool, len(list))
	for _, data := range list {
		name, t, err := d.tensor(data)
		if err != nil {
			return fmt.Errorf("initializer %q: %w", name, err)
		}
		v := graph.Constant(s.call.prefix+name, t)
		if err := s.define(name, v); err != nil {
			return err
		}
		s.frame.weights[v] = true
	}
	return nil
}

func (d *decoder) inputs(list []span, s *scope) error {
	f := s.frame
	isMain := f.holder == nil
	for _, data := range list {
		var info valueInfoProto
		if err := d.unmarshal(data, &info); err != nil {
			return err
		}
		if v := s.values[info.Name]; f.weights[v] {
			if isMain { // a subgraph's inputs go by position, so nobody can override one
				delete(f.weights, v)
				f.graph.Inputs = append(f.graph.Inputs, v)
			}
			continue
		}
		v := &graph.Value{Name: s.call.prefix + info.Name}
		if err := d.declare(v, value(info.Type), isMain); err != nil {
			return fmt.Errorf("input %q: %w", info.Name, err)
		}
		if err := s.define(info.Name, v); err != nil {
			return err
		}
		f.graph.Inputs = append(f.graph.Inputs, v)
	}
	return nil
}

// declare gives an input its declared type. A subgraph's declared shapes are left out:
// they often hold for the first trip of a loop only.
func (d *decoder) declare(v *graph.Value, declared typeProto, withShape bool) (err error) {
	if declared.Sequence != nil || declared.Map != nil || declared.Optional != nil || declared.Sparse != nil {
		return errors.New("it is a sequence, map, optional or sparse value; only dense tensors are supported")
	}
	dense := value(declared.Tensor)
	if dense.Type != 0 {
		if v.Type, err = elementType(dense.Type); err != nil {
			return err
		}
	}
	if dense.Shape == nil || !withShape {
		return nil
	}
	var shape shapeProto
	if err := d.unmarshal(*dense.Shape, &shape); err != nil {
		return err
	}
	if len(shape.Dims) > tensor.MaxRank {
		return make(tensor.Shape, len(shape.Dims)).Validate()
	}
	v.Ranked = true
	for axis, dim := range shape.Dims {
		v.Shape = append(v.Shape, d.dim(dim, v.Name, axis))
	}
	return v.Shape.Ints(1).Validate()
}

func (d *decoder) dim(dim *dimProto, input string, axis int) graph.Dim {
	if dim.Value != nil && *dim.Value >= 0 {
		return graph.Fixed(int(*dim.Value))
	}
	switch name := value(dim.Param); name {
	case "", "?", "-1", "None": // exporters' words for "any", which tie no two axes together
		return (&graph.Symbol{Name: input + "." + strconv.Itoa(axis)}).Dim()
	default:
		if d.symbols[name] == nil {
			d.symbols[name] = &graph.Symbol{Name: name}
		}
		return d.symbols[name].Dim()
	}
}

// nodes adds nodes to the frame of s. All outputs are defined first, so any order loads.
// An output named in results takes that value, and leaves the map.
func (d *decoder) nodes(list []span, s *scope, results map[string]*graph.Value) error {
	type pending struct {
		nodeProto
		node *graph.Node
	}
	var all []*pending
	for _, data := range list {
		p := new(pending)
		if err := d.unmarshal(data, &p.nodeProto); err != nil {
			return err
		}
		if err := d.inline(len(s.call.prefix) * (1 + len(p.Outputs))); err != nil {
			return err
		}
		p.node = &graph.Node{Domain: domain(p.Domain), OpType: p.OpType, Outputs: make([]*graph.Value, len(p.Outputs))}
		if p.node.Opset = s.call.opsets[p.node.Domain]; p.Name != "" {
			p.node.Name = s.call.prefix + p.Name
		}
		for i, name := range p.Outputs {
			if name == "" {
				continue
			}
			v := results[name]
			if delete(results, name); v == nil {
				v = &graph.Value{Name: s.call.prefix + name}
			}
			p.node.Outputs[i] = v
			if err := s.define(name, v); err != nil {
				return fmt.Errorf("%v: %w", p.node, err)
			}
		}
		if p.OpType == "" {
			return fmt.Errorf("node %q has no operator", p.node.Label())
		}
		all = append(all, p)
	}
	for _, p := range all {
		if err := d.connect(p.node, &p.nodeProto, s); err != nil {
			return fmt.Errorf("%v: %w", p.node, err)
		}
	}
	return nil
}

// connect gives n its inputs and attributes and adds it, or the body that it calls, to the graph.
func (d *decoder) connect(n *graph.Node, message *nodeProto, s *scope) (err error) {
	n.Inputs = make([]*graph.Value, len(message.Inputs))
	for i, name := range message.Inputs {
		if n.Inputs[i], err = s.lookup(name); err != nil {
			return err
		}
	}
	attributes, err := d.bindAttributes(message.Attributes, s)
	if err != nil {
		return err
	}
	if f := d.functions[functionID{n.Domain, n.OpType, value(message.Overload)}]; f != nil {
		return d.expand(f, n, attributes, s)
	}
	if err := d.setAttributes(n, attributes, s); err != nil {
		return err
	}
	n.SetOutputs(n.Outputs...)
	s.frame.graph.Nodes = append(s.frame.graph.Nodes, n)
	return nil
}
