package onnx

import (
	"strings"
	"testing"

	"github.com/gogo/protobuf/proto"

	"github.com/bevrt/bevrt/graph"
	"github.com/bevrt/bevrt/tensor"
)

const testdata = "../../testdata/"

func pack(message proto.Message) span {
	data, err := proto.Marshal(message)
	if err != nil {
		panic(err)
	}
	return data
}

// node takes its operands as comma-separated names.
func node(op, inputs, outputs string, attributes ...*attributeProto) span {
	n := &nodeProto{OpType: op, Outputs: strings.Split(outputs, ",")}
	if inputs != "" {
		n.Inputs = strings.Split(inputs, ",")
	}
	for _, a := range attributes {
		n.Attributes = append(n.Attributes, pack(a))
	}
	return pack(n)
}

func body(inputs, outputs string, nodes ...span) *graphProto {
	infos := func(names string) (list []span) {
		for name := range strings.FieldsFuncSeq(names, func(r rune) bool { return r == ',' }) {
			list = append(list, pack(&valueInfoProto{Name: name}))
		}
		return list
	}
	return &graphProto{Nodes: nodes, Inputs: infos(inputs), Outputs: infos(outputs)}
}

func branch(name string, g *graphProto) *attributeProto {
	return &attributeProto{Name: name, Kind: kindGraph, Graph: new(pack(g))}
}

func model(g *graphProto, functions ...*functionProto) []byte {
	m := &modelProto{IRVersion: new(int64(9)), Graph: new(pack(g)), Opsets: []*opsetProto{{Version: 17}}}
	for _, f := range functions {
		m.Functions = append(m.Functions, pack(f))
	}
	return pack(m)
}

// unary is a function from x to y.
func unary(name string, nodes ...span) *functionProto {
	return &functionProto{Name: name, Inputs: []string{"x"}, Outputs: []string{"y"}, Nodes: nodes}
}

// returning is a model whose output is the initializer w.
func returning(w *tensorProto) []byte {
	w.Name = "w"
	g := body("", "w")
	g.Initializers = []span{pack(w)}
	return model(g)
}

func must(t testing.TB) func(*graph.Graph, error) *graph.Graph {
	return func(g *graph.Graph, err error) *graph.Graph {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
		return g
	}
}

func wantError(t *testing.T, err error, want string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), want) {
		t.Errorf("the error is %v, want one with %q", err, want)
	}
}

func wantTensor(t *testing.T, got, want *tensor.Tensor) {
	t.Helper()
	if _, err := (tensor.Tolerance{}).Compare(got, want); err != nil {
		t.Error(err)
	}
}

// wiring lists a graph's nodes without their types.
func wiring(g *graph.Graph) string {
	return strings.NewReplacer(" type 0[...]", "", `"`, "", "\n", "; ").Replace(strings.TrimSpace(g.String()))
}
