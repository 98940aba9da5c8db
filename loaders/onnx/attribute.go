package onnx

import (
	"fmt"

	"github.com/bevrt/bevrt/graph"
)

// attribute is an attribute's value with the scope in which it was written, where the
// names in a subgraph are looked up even if a function passes it on.
type attribute struct {
	name    string
	message *attributeProto
	scope   *scope
	size    int
}

// bindAttributes decodes attributes, and replaces references by the values that the call gave.
func (d *decoder) bindAttributes(list []span, s *scope) ([]attribute, error) {
	var bound []attribute
	for _, data := range list {
		message := new(attributeProto)
		if err := d.unmarshal(data, message); err != nil {
			return nil, err
		}
		a := attribute{message.Name, message, s, len(data)}
		if reference := value(message.Reference); reference != "" {
			if s.call.attributes == nil {
				return nil, fmt.Errorf("attribute %q refers to %q outside a function", message.Name, reference)
			}
			if a = s.call.attributes[reference]; a.message == nil {
				continue
			}
			a.name = message.Name
			if err := d.inline(a.size); err != nil {
				return nil, err
			}
		}
		bound = append(bound, a)
	}
	return bound, nil
}

func (d *decoder) setAttributes(n *graph.Node, attributes []attribute, s *scope) (err error) {
	if len(attributes) == 0 {
		return nil
	}
	n.Attrs = make(graph.Attributes, len(attributes))
	h := &holder{frame: s.frame}
	for _, a := range attributes {
		if _, taken := n.Attrs[a.name]; taken {
			return fmt.Errorf("attribute %q is given twice", a.name)
		}
		if a.message.kind() == kindGraph {
			n.Attrs[a.name], err = d.subgraph(a, h, s.depth+1)
		} else {
			n.Attrs[a.name], err = d.attributeValue(a.message)
		}
		if err != nil {
			return nested(fmt.Sprintf("attribute %q", a.name), err)
		}
	}
	if len(h.captured) > 0 {
		if err := d.spend(len(h.captured) * len(h.subgraphs)); err != nil {
			return err
		}
		h.attach(n)
	}
	return nil
}

var errTooDeep = overLimit("subgraphs and function calls nest deeper than the limit of %d, or a function calls itself", MaxNesting)

func (d *decoder) subgraph(a attribute, h *holder, depth int) (*graph.Graph, error) {
	if depth > MaxNesting {
		return nil, errTooDeep
	}
	f := &frame{holder: h, standIns: map[*graph.Value]*graph.Value{}}
	if h.subgraphs = append(h.subgraphs, f); h.seen == nil {
		h.seen = map[*graph.Value]bool{}
	}
	return d.graph(value(a.message.Graph), &scope{frame: f, parent: a.scope, depth: depth, call: a.scope.call})
}

func (d *decoder) attributeValue(a *attributeProto) (any, error) {
	switch a.kind() {
	case kindFloat:
		return value(a.Float), nil
	case kindInt:
		return value(a.Int), nil
	case kindText:
		return value(a.Text), nil
	case kindTensor:
		_, t, err := d.tensor(value(a.Tensor))
		return t, err
	case kindFloats:
		return a.Floats, nil
	case kindInts:
		return a.Ints, nil
	case kindTexts:
		return a.Texts, nil
	}
	return nil, fmt.Errorf("its kind (%d) is not supported: want numbers, strings, a dense tensor or a graph", a.Kind)
}

// kind falls back on the field that is set, since the oldest files declare none.
func (a *attributeProto) kind() int32 {
	if a.Kind != 0 {
		return a.Kind
	}
	for kind, set := range [...]bool{
		kindFloat: a.Float != nil, kindInt: a.Int != nil, kindText: a.Text != nil, kindTensor: a.Tensor != nil,
		kindGraph: a.Graph != nil, kindFloats: a.Floats != nil, kindInts: a.Ints != nil, kindTexts: a.Texts != nil,
	} {
		if set {
			return int32(kind)
		}
	}
	return 0
}
