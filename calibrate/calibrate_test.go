package calibrate_test

import (
	"math"
	"slices"
	"strings"
	"testing"

	"github.com/bevrt/bevrt"
	"github.com/bevrt/bevrt/accel"
	"github.com/bevrt/bevrt/calibrate"
	"github.com/bevrt/bevrt/graph"
	"github.com/bevrt/bevrt/loaders/onnx"
	"github.com/bevrt/bevrt/plugins/optest"
	"github.com/bevrt/bevrt/tensor"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// network has one layer of each kind. The input of "sensitive" has a huge channel that its weights
// ignore, so rounding wipes out all that it reads. "dead" reads only zeros.
func network(opset int) *graph.Graph {
	g := &graph.Graph{Opsets: map[string]int{"": opset}, Inputs: []*graph.Value{graph.Input("x", tensor.Float32, graph.ShapeOf(1, 32, 4, 8)...)}}
	add := func(name, opType string, attrs graph.Attributes, inputs ...*graph.Value) *graph.Value {
		n := &graph.Node{Name: name, OpType: opType, Attrs: attrs, Inputs: inputs}
		n.SetOutputs(&graph.Value{Name: name})
		g.Nodes = append(g.Nodes, n)
		return n.Outputs[0]
	}
	weights := func(shape ...int) *graph.Value {
		return graph.Constant("w", optest.Uniform(uint64(len(g.Nodes)), -0.2, 0.2, shape...))
	}
	y := add("relu", "Relu", nil, add("conv", "Conv", graph.Attributes{"pads": []int64{1, 1, 1, 1}}, g.Inputs[0], weights(32, 32, 3, 3)))
	y = add("up", "ConvTranspose", graph.Attributes{"strides": []int64{2, 2}}, y, weights(32, 16, 2, 2))
	y = add("rows", "Reshape", nil, y, graph.Constant("shape", tensor.Vector[int64](-1, 64)))
	y = add("product", "MatMul", nil, add("linear", "Gemm", graph.Attributes{"transB": int64(1)}, y, weights(48, 64)), weights(48, 32))

	spike, blind := tensor.New(tensor.Float32, 32), weights(32, 32)
	tensor.Data[float32](spike)[0] = 1e4
	clear(tensor.Data[float32](blind.Const)[:32])
	y = add("sensitive", "MatMul", nil, add("spike", "Add", nil, y, graph.Constant("spike", spike)), blind)
	dead := add("dead", "MatMul", nil, add("nothing", "Sub", nil, y, y), weights(32, 32))
	g.Outputs = []graph.Port{{Name: "y", Value: add("small", "MatMul", nil, add("sum", "Add", nil, y, dead), weights(32, 3))}}
	return g
}

func sample(seed uint64) bevrt.Inputs { return bevrt.Inputs{"x": optest.Random(seed, 1, 32, 4, 8)} }

func samples(all ...bevrt.Inputs) calibrate.Samples {
	return func(yield func(bevrt.Inputs, error) bool) {
		for i := 0; i < len(all) && yield(all[i], nil); i++ {
			continue
		}
	}
}

func run(t *testing.T, g *graph.Graph, options ...bevrt.Option) (y []float32, integerSteps int) {
	t.Helper()
	engine, err := bevrt.New(g, options...)
	must(t, err)
	defer func() { must(t, engine.Close()) }()
	for _, step := range engine.Steps() {
		if strings.HasPrefix(step.Op, "Int8") && step.Fast {
			integerSteps++
		}
	}
	out, err := engine.Run(t.Context(), sample(99))
	must(t, err)
	return tensor.Data[float32](out["y"]), integerSteps
}

func relativeError(got, want []float32) float64 {
	var difference, length float32
	for i, x := range want {
		difference, length = difference+(got[i]-x)*(got[i]-x), length+x*x
	}
	return math.Sqrt(float64(difference / length))
}

func TestOnlyRobustLayersAreQuantized(t *testing.T) {
	for _, opset := range []int{11, 13} {
		g := network(opset)
		quantized, layers, err := calibrate.Model(t.Context(), g, samples(sample(1), sample(2), sample(3)), calibrate.Options{MaxError: calibrate.DefaultMaxError})
		must(t, err)
		var chosen, kept []string
		for _, layer := range layers {
			if layer.Quantized {
				chosen = append(chosen, layer.Name)
			} else {
				kept = append(kept, layer.Name)
			}
		}
		if !slices.Equal(chosen, []string{"conv", "up", "linear", "product"}) || !slices.Equal(kept, []string{"sensitive", "dead"}) {
			t.Fatalf("opset %d: the layers are %v", opset, layers)
		}
		if got := quantized.Outputs[0].Value.String(); got != "float32[32,3]" {
			t.Errorf("opset %d: the output is declared as %s", opset, got)
		}
		file, err := onnx.Encode(quantized)
		must(t, err)
		loaded, err := onnx.Decode(file)
		must(t, err)
		exact, _ := run(t, g)
		defined, _ := run(t, loaded, bevrt.WithReference())
		got, integerSteps := run(t, loaded)
		if miss := relativeError(got, exact); !(miss > 1e-3 && miss < 0.05) {
			t.Errorf("opset %d: the result is %v from that in float32", opset, miss)
		}
		if miss := relativeError(got, defined); !(miss < 2e-3) { // a value at a tie may round the other way
			t.Errorf("opset %d: the result is %v from that of the file's own nodes", opset, miss)
		}
		t.Run("integer kernels", func(t *testing.T) {
			if optest.Need(t, accel.Int8); integerSteps != len(chosen) {
				t.Errorf("%d steps sum integers, want %d", integerSteps, len(chosen))
			}
		})
	}
}

func TestKeep(t *testing.T) {
	_, layers, err := calibrate.Model(t.Context(), network(13), samples(sample(1)), calibrate.Options{MaxError: 1, Keep: []string{"up"}})
	if must(t, err); !layers[0].Quantized || layers[1].Quantized {
		t.Errorf("the layers are %v", layers)
	}
}

func TestErrors(t *testing.T) {
	infinite, empty := sample(1), network(13)
	tensor.Data[float32](infinite["x"])[5], empty.Nodes = float32(math.Inf(1)), nil
	for want, c := range map[string]struct {
		g       *graph.Graph
		samples []bevrt.Inputs
		keep    []string
	}{
		"has opset 9":                   {g: network(9)},
		"no samples":                    {g: network(13)},
		"no convolution":                {g: empty},
		`no node "typo"`:                {g: network(13), keep: []string{"typo"}},
		`sample 2: input "x"`:           {g: network(13), samples: []bevrt.Inputs{sample(1), {}}},
		`"conv" (Conv): its input is N`: {g: network(13), samples: []bevrt.Inputs{infinite}},
	} {
		if _, _, err := calibrate.Model(t.Context(), c.g, samples(c.samples...), calibrate.Options{Keep: c.keep}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("the error is %v, want %q", err, want)
		}
	}
}
