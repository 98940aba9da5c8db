package main

import (
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/bevrt/bevrt/graph"
	"github.com/bevrt/bevrt/loaders/onnx"
	"github.com/bevrt/bevrt/tensor"
)

const (
	testdata = "../../testdata/"
	valid    = testdata + "awkward/valid/"
	invalid  = testdata + "awkward/invalid/"
	fuser    = testdata + "bevfusion-nvidia-micro/fuser"
)

// printed is what a call of the command wrote.
type printed struct {
	t              *testing.T
	stdout, stderr string
}

func call(t *testing.T, wantStatus int, args ...string) printed {
	t.Helper()
	var stdout, stderr strings.Builder
	if status := execute(t.Context(), args, &stdout, &stderr); status != wantStatus {
		t.Fatalf("bevrt %q exits with %d, want %d\n%s%s", args, status, wantStatus, &stdout, &stderr)
	}
	return printed{t, stdout.String(), stderr.String()}
}

func (p printed) says(phrases ...string) {
	p.t.Helper()
	for _, phrase := range phrases {
		if !strings.Contains(p.stdout+p.stderr, phrase) {
			p.t.Errorf("%q is not in:\n%s%s", phrase, p.stdout, p.stderr)
		}
	}
}

func (p printed) decode(into any) {
	p.t.Helper()
	noError(p.t, json.Unmarshal([]byte(p.stdout), into))
}

func noError(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func saveTensor(t *testing.T, path string, value *tensor.Tensor) {
	t.Helper()
	data, err := onnx.EncodeTensor("", value)
	noError(t, err)
	noError(t, os.MkdirAll(filepath.Dir(path), 0o700))
	noError(t, os.WriteFile(path, data, 0o600))
}

// sketch builds a small case, whose one input is x, in a temporary folder.
type sketch struct {
	graph.Graph
	t           *testing.T
	folder, set string
	x           *graph.Value
}

func newSketch(t *testing.T, x ...float32) *sketch {
	s := &sketch{t: t, folder: t.TempDir(), x: graph.Input("x", tensor.Float32, graph.Fixed(len(x)))}
	s.Inputs, s.Opsets, s.set = []*graph.Value{s.x}, map[string]int{"": 17}, filepath.Join(s.folder, "test_data_set_0")
	saveTensor(t, filepath.Join(s.set, "input_0.pb"), tensor.Vector(x...))
	return s
}

func (s *sketch) node(name, op string, inputs ...*graph.Value) *graph.Value {
	n := &graph.Node{Name: name, OpType: op, Inputs: inputs}
	if n.SetOutputs(&graph.Value{Name: name + ".out"}); op == "TopK" {
		n.SetOutputs(n.Outputs[0], &graph.Value{Name: name + ".indices"})
	}
	s.Nodes = append(s.Nodes, n)
	return n.Outputs[len(n.Outputs)-1]
}

// save writes the model and returns its path.
func (s *sketch) save(outputs ...*graph.Value) string {
	for _, v := range outputs {
		s.Outputs = append(s.Outputs, graph.Port{Name: v.Name, Value: v})
	}
	data, err := onnx.Encode(&s.Graph)
	noError(s.t, err)
	path := filepath.Join(s.folder, "model.onnx")
	noError(s.t, os.WriteFile(path, data, 0o600))
	return path
}

func TestWrongCalls(t *testing.T) {
	model := fuser + ".onnx"
	for _, args := range [][]string{
		{}, {"fly"}, {"verify"}, {"run", model}, {"run", model, "--outputs", "unused"},
		{"run", model, "--outputs", "unused", "--input", "camera"},
		{"run", model, "--outputs", "unused", "--inputs", fuser, "--input", "a=b"},
		{"bench", model, "--runs", "0"}, {"bench", model, "--dim", "N=3"}, {"bench", model, "--threads=-1"},
		{"bench", model, "--device", "tpu"}, {"bench", model, "--precision", "fp4"}, {"verify", fuser, "--atol", "NaN"},
	} {
		if out := call(t, exitWrongCall, args...); out.stdout != "" || out.stderr == "" {
			t.Errorf("bevrt %q prints %q, and %q as its error", args, out.stdout, out.stderr)
		}
	}
}

func TestHelp(t *testing.T) {
	call(t, 0, "--help").says("verify", "bench")
	call(t, 0, "run", "--help").says("--outputs")
}
