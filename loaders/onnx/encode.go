package onnx

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"

	"github.com/gogo/protobuf/proto"

	"github.com/bevrt/bevrt/graph"
	"github.com/bevrt/bevrt/tensor"
)

// Encode writes g as an ONNX model, with its weights inside. Nodes are written from their
// Domain, OpType and Attrs, never from a parsed Op. Values whose names clash get a suffix.
func Encode(g *graph.Graph) ([]byte, error) {
	if len(g.Opsets) == 0 {
		return nil, errors.New("the graph imports no opset")
	}
	const irVersion = 10
	e := &encoder{opsets: g.Opsets, taken: map[string]bool{"": true}}
	model := &modelProto{IRVersion: new(int64(irVersion)), Graph: new(e.graph(g, nil, true))}
	for _, name := range slices.Sorted(maps.Keys(g.Opsets)) {
		model.Opsets = append(model.Opsets, &opsetProto{Domain: name, Version: int64(g.Opsets[name])})
	}
	data := e.keep(proto.Marshal(model))
	if e.err != nil {
		return nil, e.err
	}
	return data, nil
}

// encoder remembers its first error.
type encoder struct {
	opsets map[string]int
	taken  map[string]bool
	err    error
}

func (e *encoder) keep(data []byte, err error) span {
	if e.err == nil {
		e.err = err
	}
	return data
}

func (e *encoder) unique(name string) string {
	for base := name; e.taken[name]; {
		name = base + "_" + strconv.Itoa(len(e.taken)+len(name))
	}
	e.taken[name] = true
	return name
}

// graph writes a graph whose last inputs are the outer values called captured.
func (e *encoder) graph(g *graph.Graph, captured []string, isMain bool) span {
	message := &graphProto{Name: g.Name}
	names := map[*graph.Value]string{nil: ""}
	nameOf := func(v *graph.Value) string {
		if _, ok := names[v]; !ok {
			if names[v] = e.unique(v.Name); v.Const != nil && v.Producer == nil {
				message.Initializers = append(message.Initializers, e.keep(EncodeTensor(names[v], v.Const)))
			}
		}
		return names[v]
	}
	own := max(len(g.Inputs)-len(captured), 0)
	for i, v := range g.Inputs[own:] {
		names[v] = captured[i]
	}
	for _, v := range g.Inputs[:own] {
		message.Inputs = append(message.Inputs, e.valueInfo(nameOf(v), v))
	}
	var copies []span
	ports := map[graph.Port]string{}
	for _, port := range g.Outputs {
		if port.Value.Producer == nil {
			nameOf(port.Value)
		}
		if ports[port] == "" {
			ports[port] = e.port(port, names, isMain)
			if source := nameOf(port.Value); source != ports[port] {
				identity := &nodeProto{OpType: "Identity", Inputs: []string{source}, Outputs: []string{ports[port]}}
				copies = append(copies, e.keep(proto.Marshal(identity)))
			}
		}
		message.Outputs = append(message.Outputs, e.valueInfo(ports[port], port.Value))
	}
	for _, n := range g.Nodes {
		message.Nodes = append(message.Nodes, e.node(n, nameOf))
	}
	message.Nodes = append(message.Nodes, copies...)
	return e.keep(proto.Marshal(message))
}

// port chooses an output's name, and gives it to the value if that has none yet.
func (e *encoder) port(port graph.Port, names map[*graph.Value]string, isMain bool) string {
	existing, named := names[port.Value]
	if isMain && named && existing == port.Name {
		return existing
	}
	name := e.unique(port.Name)
	if !named && port.Value.Producer != nil {
		names[port.Value] = name
	}
	return name
}

func (e *encoder) node(n *graph.Node, nameOf func(*graph.Value) string) span {
	if n.Opset != 0 && n.Opset != e.opsets[n.Domain] {
		return e.keep(nil, fmt.Errorf("%v needs opset %d, but the graph imports %d", n, n.Opset, e.opsets[n.Domain]))
	}
	message := &nodeProto{Name: n.Name, Domain: n.Domain, OpType: n.OpType}
	for _, v := range n.Inputs {
		message.Inputs = append(message.Inputs, nameOf(v))
	}
	for _, v := range n.Outputs {
		message.Outputs = append(message.Outputs, nameOf(v))
	}
	own := len(n.Inputs) - n.Captured
	for _, name := range slices.Sorted(maps.Keys(n.Attrs)) {
		message.Attributes = append(message.Attributes, e.attribute(name, n.Attrs[name], message.Inputs[own:]))
	}
	message.Inputs = message.Inputs[:own]
	return e.keep(proto.Marshal(message))
}

func (e *encoder) attribute(name string, content any, captured []string) span {
	a := &attributeProto{Name: name}
	switch content := content.(type) {
	case float32:
		a.Kind, a.Float = kindFloat, &content
	case int64:
		a.Kind, a.Int = kindInt, &content
	case string:
		a.Kind, a.Text = kindText, &content
	case *tensor.Tensor:
		a.Kind, a.Tensor = kindTensor, new(e.keep(EncodeTensor("", content)))
	case *graph.Graph:
		a.Kind, a.Graph = kindGraph, new(e.graph(content, captured, false))
	case []float32:
		a.Kind, a.Floats = kindFloats, content
	case []int64:
		a.Kind, a.Ints = kindInts, content
	case []string:
		a.Kind, a.Texts = kindTexts, content
	default:
		return e.keep(nil, fmt.Errorf("attribute %q is a %T, which ONNX cannot hold", name, content))
	}
	return e.keep(proto.Marshal(a))
}

func (e *encoder) valueInfo(name string, v *graph.Value) span {
	if v.Type == tensor.Undefined && !v.Ranked {
		return e.keep(proto.Marshal(&valueInfoProto{Name: name}))
	}
	declared := &tensorTypeProto{Type: int32(v.Type)}
	if v.Ranked {
		shape := new(shapeProto)
		for _, d := range v.Shape {
			dim := &dimProto{Param: new(d.String())}
			if extent, ok := d.Int(); ok {
				dim = &dimProto{Value: new(int64(extent))}
			}
			shape.Dims = append(shape.Dims, dim)
		}
		declared.Shape = new(e.keep(proto.Marshal(shape)))
	}
	return e.keep(proto.Marshal(&valueInfoProto{Name: name, Type: &typeProto{Tensor: declared}}))
}
