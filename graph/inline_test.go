package graph_test

import (
	"strings"
	"testing"

	"github.com/bevrt/bevrt/graph"
	"github.com/bevrt/bevrt/tensor"
)

func TestInline(t *testing.T) {
	x, bias := graph.Input("x", tensor.Float32), graph.Constant("bias", tensor.Scalar[float32](1))
	add := &graph.Node{Name: "add", OpType: "Add", Inputs: []*graph.Value{x, bias}}
	add.SetOutputs(&graph.Value{Name: "sum"})
	inner := &graph.Graph{Nodes: []*graph.Node{add}, Inputs: add.Inputs, Outputs: []graph.Port{{Name: "y", Value: add.Outputs[0]}}, Opsets: map[string]int{"": 11}}

	outer, start := &graph.Graph{Opsets: map[string]int{"": 17}}, graph.Input("start", tensor.Float32)
	once, err := outer.Inline("a:", inner, map[string]*graph.Value{"x": start})
	if err != nil {
		t.Fatal(err)
	}
	twice, err := outer.Inline("b:", inner, map[string]*graph.Value{"x": once["y"], "bias": start})
	if err != nil {
		t.Fatal(err)
	}
	first, second := once["y"].Producer, twice["y"].Producer
	if len(outer.Nodes) != 2 || first.Name != "a:add" || second.Opset != 11 || first.Inputs[0] != start || first.Inputs[1].Const == nil ||
		second.Inputs[0] != once["y"] || second.Inputs[1] != start || add.Name != "add" || add.Inputs[0] != x {
		t.Errorf("the joined graph is\n%v, and the inner one\n%v", outer, inner)
	}
	for want, inputs := range map[string]map[string]*graph.Value{`nothing feeds input "x"`: nil, "match no input": {"x": start, "z": start}} {
		if _, err := outer.Inline("", inner, inputs); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("the error is %v, want %q", err, want)
		}
	}
}
