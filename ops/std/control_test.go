package std_test

import (
	"context"
	"errors"
	"slices"
	"testing"
	"time"

	"github.com/bevrt/bevrt"
	"github.com/bevrt/bevrt/graph"
)

// sketch builds a graph from ONNX nodes.
type sketch struct{ *graph.Graph }

func newSketch(inputs int) sketch {
	s := sketch{&graph.Graph{Opsets: map[string]int{"": 17}}}
	for i := range inputs {
		s.Inputs = append(s.Inputs, &graph.Value{Name: string(rune('a' + i))})
	}
	return s
}

// feeding returns a sketch whose inputs are declared like the given tensors.
func feeding(text string) (sketch, bevrt.Inputs) {
	list, inputs := tensors(text), bevrt.Inputs{}
	s := newSketch(len(list))
	for i, v := range s.Inputs {
		*v, inputs[v.Name] = *graph.Input(v.Name, list[i].Type(), graph.ShapeOf(list[i].Shape()...)...), list[i]
	}
	return s, inputs
}

func (s sketch) node(op string, attrs graph.Attributes, outputs int, inputs ...*graph.Value) *graph.Node {
	n := &graph.Node{OpType: op, Attrs: attrs, Inputs: inputs}
	for i := range outputs {
		n.Outputs = append(n.Outputs, &graph.Value{Name: string([]rune{'a' + rune(len(s.Nodes)), '0' + rune(i)}), Producer: n})
	}
	s.Nodes = append(s.Nodes, n)
	return n
}

func (s sketch) op(op string, inputs ...*graph.Value) *graph.Value {
	return s.node(op, nil, 1, inputs...).Outputs[0]
}

func (s sketch) concat(inputs ...*graph.Value) *graph.Value {
	return s.node("Concat", graph.Attributes{"axis": int64(0)}, 1, inputs...).Outputs[0]
}

func (s sketch) returning(values ...*graph.Value) *graph.Graph {
	for _, v := range values {
		s.Outputs = append(s.Outputs, graph.Port{Name: v.Name, Value: v})
	}
	return s.Graph
}

func constant(text string) *graph.Value { return graph.Constant(text, tensors(text)[0]) }

func outputPorts(t *testing.T, g *graph.Graph) (ports []string) {
	t.Helper()
	engine, err := bevrt.New(g, bevrt.WithThreads(1))
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = engine.Close() }()
	for _, port := range engine.Outputs() {
		ports = append(ports, port.String())
	}
	return ports
}

// choosing negates x if the condition holds, and otherwise stacks it on itself.
func choosing(s sketch, condition, x *graph.Value) *graph.Graph {
	then, otherwise := newSketch(1), newSketch(1)
	n := s.node("If", graph.Attributes{
		"then_branch": then.returning(then.op("Neg", then.Inputs[0])),
		"else_branch": otherwise.returning(otherwise.concat(otherwise.Inputs[0], otherwise.Inputs[0])),
	}, 1, condition, x)
	n.Captured = 1
	return s.returning(n.Outputs...)
}

func TestIf(t *testing.T) {
	for condition, want := range map[string]string{"bool[]=1": "f32[1,2]=-1,-2", "bool[]=0": "f32[2,2]=1,2,1,2"} {
		s, inputs := feeding(condition + " f32[1,2]=1,2")
		g := choosing(s, s.Inputs[0], s.Inputs[1])
		got, err := run(g, inputs)
		judge(t, got, err, tensors(want), "")
		if ports := outputPorts(t, g); ports[0] != "float32[?,2]" {
			t.Errorf("the output is %v, want what both branches share", ports)
		}
		if n := warmAllocations(t, g, inputs); n > 0 {
			t.Errorf("a warm run makes %v allocations", n)
		}

		s, inputs = feeding("f32[1,2]=1,2")
		g = choosing(s, constant(condition), s.Inputs[0])
		got, err = run(g, inputs)
		judge(t, got, err, tensors(want), "")
		if ports := outputPorts(t, g); ports[0] != tensors(want)[0].String() {
			t.Errorf("with a constant condition the output is %v, want %s", ports, want)
		}
	}
}

// doubling doubles a vector's length and adds up the trip numbers while their sum is below 3.
// It gathers each sum.
func doubling(s sketch, count, condition *graph.Value) *graph.Graph {
	body := newSketch(4)
	sum := body.op("Add", body.Inputs[3], body.Inputs[0])
	body.returning(body.op("Less", sum, constant("i64[]=3")), body.concat(body.Inputs[2], body.Inputs[2]), sum, sum)
	return s.returning(s.node("Loop", graph.Attributes{"body": body.Graph}, 3, count, condition, constant("f32[1]=7"), constant("i64[]=0")).Outputs...)
}

func TestLoop(t *testing.T) {
	for _, c := range []struct{ name, count, condition, want string }{
		{"the count ends it", "i64[]=2", "bool[]=1", "f32[4]=7,7,7,7 i64[]=1 i64[2]=0,1"},
		{"the condition ends it", "i64[]=9223372036854775807", "bool[]=1", "f32[8]=7,7,7,7,7,7,7,7 i64[]=3 i64[3]=0,1,3"},
		{"no trip", "i64[]=5", "bool[]=0", "f32[1]=7 i64[]=0 i64[0]"},
	} {
		t.Run(c.name, func(t *testing.T) {
			s, inputs := feeding(c.count + " " + c.condition)
			g := doubling(s, s.Inputs[0], s.Inputs[1])
			got, err := run(g, inputs)
			judge(t, got, err, tensors(c.want), "")
			if ports, want := outputPorts(t, g), []string{"float32[?]", "int64[]", "int64[?]"}; !slices.Equal(ports, want) {
				t.Errorf("the outputs are %v, want %v", ports, want)
			}
		})
	}
}

func endless() (*graph.Graph, bevrt.Inputs) {
	s, inputs := feeding("bool[]=1")
	body := newSketch(2)
	body.returning(body.Inputs[1], body.Inputs[0])
	return s.returning(s.node("Loop", graph.Attributes{"body": body.Graph}, 1, nil, s.Inputs[0]).Outputs...), inputs
}

func TestAnEndlessLoopIsStopped(t *testing.T) {
	g, inputs := endless()
	_, err := run(g, inputs, bevrt.WithMemoryLimit(1<<12))
	judge(t, nil, err, nil, "above the memory limit")
	if !testing.Short() {
		_, err = run(g, inputs)
		judge(t, nil, err, nil, "more than the limit of 1048576 trips")
	}

	engine := must(bevrt.New(g, bevrt.WithThreads(1)))
	defer func() { _ = engine.Close() }()
	ctx, cancel := context.WithTimeout(context.Background(), time.Millisecond)
	defer cancel()
	if _, err := engine.Run(ctx, inputs); !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("the error is %v, want the deadline's", err)
	}
}

func TestScan(t *testing.T) {
	one := []int64{1}
	for _, c := range []struct {
		name, in string
		opset    int
		attrs    graph.Attributes
		want     string
	}{
		{"rows", "f32[2]=0,100 f32[2,2]=1,2,3,4", 17, graph.Attributes{}, "f32[2]=4,106 f32[2,2]=1,102,4,106"},
		{"no rows", "f32[2]=0,100 f32[0,2]", 17, graph.Attributes{}, "f32[2]=0,100 f32[0,2]"},
		{
			"columns from the last", "f32[2]=0,100 f32[2,2]=1,2,3,4", 17,
			graph.Attributes{"scan_input_axes": []int64{-1}, "scan_input_directions": one}, "f32[2]=3,107 f32[2,2]=2,104,3,107",
		},
		{
			"into columns from the last", "f32[2]=0,100 f32[2,2]=1,2,3,4", 17,
			graph.Attributes{"scan_output_axes": one, "scan_output_directions": one}, "f32[2]=4,106 f32[2,2]=4,1,106,102",
		},
		{"a batch", "f32[2]=0,100 f32[2,2]=1,2,3,4", 8, graph.Attributes{}, "f32[2]=3,107 f32[2,2]=1,3,103,107"},
	} {
		t.Run(c.name, func(t *testing.T) {
			s, inputs := feeding(c.in)
			body, operands := newSketch(2), s.Inputs
			sum := body.op("Add", body.Inputs...)
			c.attrs["body"], c.attrs["num_scan_inputs"] = body.returning(sum, sum), int64(1)
			if s.Opsets[""] = c.opset; c.opset == 8 {
				operands = slices.Concat([]*graph.Value{nil}, operands)
			}
			got, err := run(s.returning(s.node("Scan", c.attrs, 2, operands...).Outputs...), inputs)
			judge(t, got, err, tensors(c.want), "")
		})
	}
}
