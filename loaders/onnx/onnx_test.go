package onnx

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/bevrt/bevrt/graph"
	"github.com/bevrt/bevrt/tensor"
)

func TestExportedModel(t *testing.T) {
	g := must(t)(Load(testdata + "bevformer-micro/model.onnx"))
	var required []string
	for _, v := range g.Inputs {
		if v.Const == nil {
			required = append(required, v.Name+" "+v.String())
		}
	}
	const want = "image float32[1,6,3,64,96], prev_bev float32[320,1,24], use_prev_bev float32[1], " +
		"can_bus float32[18], lidar2img float32[1,6,4,4]"
	if got := strings.Join(required, ", "); got != want || len(g.Inputs) == len(required) {
		t.Errorf("of %d inputs, the required ones are %s", len(g.Inputs), got)
	}
	if out := g.Outputs[0]; out.Name != "bev_embed" || out.Value.Ranked {
		t.Errorf("output 0 is %q %v, want bev_embed without its declared shape", out.Name, out.Value)
	}
}

func TestSpelledOutDomain(t *testing.T) {
	g := must(t)(Load(testdata + "bevfusion-nvidia-micro/lidar.backbone.xyz.onnx"))
	if len(g.Opsets) != 1 || g.Opsets[""] != 11 {
		t.Errorf("opsets are %v", g.Opsets)
	}
}

func TestSymbols(t *testing.T) {
	input := func(name string, dims ...*dimProto) span {
		declared := &tensorTypeProto{Type: 1, Shape: new(pack(&shapeProto{Dims: dims}))}
		return pack(&valueInfoProto{Name: name, Type: &typeProto{Tensor: declared}})
	}
	dims := []*dimProto{{Param: new("N")}, {Value: new(int64(0))}, {}, {Value: new(int64(-1))}, {Param: new("?")}}
	message := body("", "a")
	message.Inputs = []span{input("a", dims...), input("b", dims...), input("scalar")}
	inputs := must(t)(Decode(model(message))).Inputs
	for axis, shared := range []bool{true, true, false, false, false} {
		if a, b := inputs[0].Dim(axis), inputs[1].Dim(axis); (a == b) != shared || a.Static() != (axis == 1) {
			t.Errorf("axis %d is %v and %v", axis, a, b)
		}
	}
	if got := inputs[2].String(); got != "float32[]" {
		t.Errorf("the scalar is %s", got)
	}
}

func TestWiring(t *testing.T) {
	twice := unary("Twice", node("Once", "x", "h"), node("Once", "h", "y"))
	echo := &functionProto{Name: "Echo", Inputs: []string{"x", "unused"}, Outputs: []string{"x", "y", "y"},
		Nodes: []span{node("Clip", "x,unused", "y")}}
	for name, c := range map[string]struct {
		data []byte
		want string
	}{
		"unsorted": {model(body("x", "y", node("B", "h", "y"), node("A", "x", "h"))), "h = A(x); y = B(h)"},
		"left out": {model(body("x", "y", node("A", "x,,x", ",y"))), ", y = A(x, , x)"},
		"nested functions": {
			model(body("h", "out", node("Twice", "h", "out")), twice, unary("Once", node("Neg", "x", "y"))),
			"out/h = Neg(h); out = Neg(out/h)",
		},
		"a function returns its input and one value twice": {
			model(body("in", "a,b,c", node("Echo", "in", "a,b,c")), echo),
			"c = Clip(in, ); a = Identity(in); b = Identity(c)",
		},
	} {
		t.Run(name, func(t *testing.T) {
			if got := wiring(must(t)(Decode(c.data))); got != c.want {
				t.Errorf("got %s, want %s", got, c.want)
			}
		})
	}
}

func TestFunctionAttributes(t *testing.T) {
	var slopes []any
	for _, n := range must(t)(Load(testdata + "awkward/valid/local_functions/model.onnx")).Nodes {
		if n.OpType == "LeakyRelu" {
			slopes = append(slopes, n.Attrs["alpha"], n.Opset)
		}
	}
	if got := fmt.Sprint(slopes); got != "[0.5 17 0.25 17]" {
		t.Errorf("slopes and opsets are %s, want the given one and then the default", got)
	}
}

func TestCaptures(t *testing.T) {
	inner := node("If", "a", "r", branch("then", body("", "s", node("Add", "late,w", "s"))), branch("else", body("", "b")))
	message := body("a,b", "y", node("Loop", "a", "y", branch("body", body("i", "r", inner))), node("Neg", "b", "late"))
	message.Initializers = []span{pack(&tensorProto{Name: "w", Type: 1, Floats: []float32{3}})}
	check := func(g *graph.Graph) {
		if got, want := wiring(g), "late = Neg(b); y = Loop(a, a, late, b)"; got != want || g.Nodes[1].Captured != 3 {
			t.Fatalf("got %s, want %s", got, want)
		}
		loop := g.Nodes[1].Attrs["body"].(*graph.Graph)
		choice := loop.Nodes[0]
		then, otherwise := choice.Attrs["then"].(*graph.Graph), choice.Attrs["else"].(*graph.Graph)
		switch {
		case len(loop.Inputs) != 4 || choice.Captured != 2 || choice.Inputs[1] != loop.Inputs[2] || choice.Inputs[2] != loop.Inputs[3]:
			t.Errorf("the loop body does not pass its captures on: %s", wiring(loop))
		case len(then.Inputs) != 2 || then.Nodes[0].Inputs[0] != then.Inputs[0]:
			t.Error("the first branch does not read capture 0")
		case len(otherwise.Inputs) != 2 || otherwise.Outputs[0].Value != otherwise.Inputs[1]:
			t.Error("the second branch does not return capture 1")
		}
		wantTensor(t, then.Nodes[0].Inputs[1].Const, tensor.Scalar[float32](3))
	}
	check(must(t)(Decode(model(message))))
}

func TestGraphPassedToFunctionReadsItsAuthorsNames(t *testing.T) {
	run := unary("Run", node("If", "x", "y", &attributeProto{Name: "then", Reference: new("code")}))
	g := must(t)(Decode(model(body("c,x", "out", node("Run", "c", "out", branch("code", body("", "x")))), run)))
	if got, want := wiring(g), "out = If(c, x)"; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

func TestRefusals(t *testing.T) {
	deep := body("", "x")
	for range MaxNesting + 1 {
		deep = body("", "y", node("If", "x", "y", branch("then", deep)))
	}
	deep.Inputs = body("x", "").Inputs
	doubling := []*functionProto{unary("F0", node("Neg", "x", "y"))}
	for i := range 40 {
		callee := fmt.Sprint("F", i)
		doubling = append(doubling, unary(fmt.Sprint("F", i+1), node(callee, "x", "h"), node(callee, "h", "y")))
	}
	sequence := body("", "x")
	sequence.Inputs = []span{pack(&valueInfoProto{Name: "x", Type: &typeProto{Sequence: new(span{})}})}
	one := &attributeProto{Name: "a", Int: new(int64(1))}
	call := body("x", "y", node("F", "x", "y"))
	for want, data := range map[string][]byte{
		"Git LFS":                       []byte("\ufeffVersion https://git-lfs.github.com/spec/v1\r\noid sha256:0\r\n"),
		"web page":                      []byte("\r\n  <!doctype HTML>"),
		"gzip":                          {0x1f, 0x8b, 8, 0},
		"TensorRT":                      []byte("ftrt\x00\x00\x00\x00"),
		"safetensors":                   []byte("\x10\x00\x00\x00\x00\x00\x00\x00{\"w\":1}"),
		`it starts with "Not Found"`:    []byte("Not Found"),
		"not an ONNX model":             make([]byte, 100),
		"no outputs":                    model(body("x", "")),
		`"z" is not an input`:           model(body("x", "y", node("Neg", "z", "y"))),
		`"x" is defined twice`:          model(body("x", "x", node("Neg", "x", "x"))),
		`"a" is given twice`:            model(body("x", "y", node("Neg", "x", "y", one, one))),
		"outside a function":            model(body("x", "y", node("Neg", "x", "y", &attributeProto{Name: "a", Reference: new("b")}))),
		"only dense tensors":            model(sequence),
		"nest deeper":                   model(deep),
		"calls itself":                  model(call, unary("F", node("F", "x", "y"))),
		"never computes":                model(call, unary("F")),
		"function calls":                model(body("x", "y", node("F40", "x", "y")), doubling...),
		"protobuf fields":               model(&graphProto{Nodes: []span{bytes.Repeat([]byte{5<<3 | 2, 0}, MaxFields)}}),
		"element type string":           returning(&tensorProto{Type: 8}),
		"negative extent":               returning(&tensorProto{Type: 1, Dims: []int64{-1}}),
		"but the data has 4 bytes":      returning(&tensorProto{Type: 1, Dims: []int64{1 << 39}, Floats: []float32{1}}),
		"loaded from a path or a file ": returning(external("w.bin", "0")),
	} {
		t.Run(want, func(t *testing.T) {
			_, err := Decode(data)
			wantError(t, err, want)
		})
	}
}

func TestEveryCutIsCalledTruncated(t *testing.T) {
	data, err := os.ReadFile(testdata + "awkward/valid/if_outer_scope/model.onnx")
	if err != nil {
		t.Fatal(err)
	}
	for size := 1; size < len(data); size++ {
		_, err := Decode(data[:size])
		wantError(t, err, "truncated")
	}
}

func TestRoundTrip(t *testing.T) {
	paths, _ := filepath.Glob(testdata + "awkward/valid/*/model.onnx")
	micro, _ := filepath.Glob(testdata + "*/*.onnx")
	for _, path := range append(paths, micro...) {
		g := must(t)(Load(path))
		data, err := Encode(g)
		if err != nil {
			t.Fatalf("%s: %v", path, err)
		}
		again := must(t)(Decode(data))
		if second, _ := Encode(again); g.String() != again.String() || !bytes.Equal(data, second) {
			t.Errorf("%s changes on its way through Encode and Decode", path)
		}
	}
}

func TestEncodeKeepsPortNames(t *testing.T) {
	x := graph.Input("x", tensor.Float32)
	g := &graph.Graph{Inputs: []*graph.Value{x}, Opsets: map[string]int{"": 17}}
	n := &graph.Node{OpType: "Neg", Inputs: g.Inputs}
	n.SetOutputs(&graph.Value{Name: "x"})
	g.Nodes = []*graph.Node{n}
	g.Outputs = []graph.Port{{Name: "a", Value: n.Outputs[0]}, {Name: "b", Value: n.Outputs[0]}}
	data, err := Encode(g)
	if err != nil {
		t.Fatal(err)
	}
	if got, want := wiring(must(t)(Decode(data))), "a = Neg(x float32[]); b = Identity(a)"; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

func FuzzDecode(f *testing.F) {
	paths, _ := filepath.Glob(testdata + "awkward/*/*/model.onnx")
	for _, path := range paths {
		data, _ := os.ReadFile(path)
		f.Add(data)
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		g, err := Decode(data)
		if err != nil {
			return
		}
		if data, err = Encode(g); err == nil {
			must(t)(Decode(data))
		}
	})
}

func BenchmarkLoad(b *testing.B) {
	path := filepath.Join(b.TempDir(), "model.onnx")
	data := returning(&tensorProto{Type: 2, Dims: []int64{128 << 20}, Raw: new(make(span, 128<<20))})
	if err := os.WriteFile(path, data, 0o600); err != nil {
		b.Fatal(err)
	}
	b.SetBytes(int64(len(data)))
	for b.Loop() {
		must(b)(Load(path))
	}
}
