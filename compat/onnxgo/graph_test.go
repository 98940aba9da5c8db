package onnxgo_test

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	onnx "github.com/owulveryck/onnx-go"
	gt "gorgonia.org/tensor"

	"github.com/bevrt/bevrt/compat/gorgonia"
	"github.com/bevrt/bevrt/compat/onnxgo"
	"github.com/bevrt/bevrt/loaders/tensorfile"
	"github.com/bevrt/bevrt/tensor"
)

const (
	testdata = "../../testdata/"
	sigmoid  = testdata + "awkward/valid/duplicate_outputs/model.onnx"
)

func Example() {
	backend := onnxgo.NewGraph() // was gorgonnx.NewGraph()
	defer backend.Close()

	model := onnx.NewModel(backend)
	data, err := os.ReadFile(sigmoid)
	if err != nil {
		panic(err)
	}
	if err := model.UnmarshalBinary(data); err != nil {
		panic(err)
	}
	if err := model.SetInput(0, gt.New(gt.WithShape(2, 3), gt.WithBacking([]float32{-2, -1, 0, 1, 2, 3}))); err != nil {
		panic(err)
	}
	if err := backend.Run(); err != nil {
		panic(err)
	}
	outputs, err := model.GetOutputTensors()
	if err != nil {
		panic(err)
	}
	fmt.Printf("%v %.2f\n", outputs[0].Shape(), outputs[0].Data())
	// Output: (2, 3) [0.12 0.27 0.50 0.73 0.88 0.95]
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func newBackend(t *testing.T) *onnxgo.Graph {
	backend := onnxgo.NewGraph()
	t.Cleanup(func() { check(t, backend.Close()) })
	return backend
}

func decode(t *testing.T, path string) (*onnxgo.Graph, *onnx.Model) {
	data, err := os.ReadFile(path)
	check(t, err)
	backend := newBackend(t)
	model := onnx.NewModel(backend)
	check(t, model.UnmarshalBinary(data))
	return backend, model
}

func outputs(t *testing.T, model *onnx.Model) []gt.Tensor {
	list, err := model.GetOutputTensors()
	check(t, err)
	return list
}

// Between them these have plugins in other domains, declared inner
// tensors, outputs that nodes read, operands left out and shapes that change.
func TestModels(t *testing.T) {
	for _, path := range []string{
		"bevfusion-autoware-micro", "bevfusion-nvidia-micro/camera.backbone",
		"awkward/valid/outputs_reused", "awkward/valid/omitted_optionals", "awkward/valid/dynamic_batch",
	} {
		t.Run(filepath.Base(path), func(t *testing.T) {
			cases, err := tensorfile.FindCases(testdata + path)
			check(t, err)
			backend, model := decode(t, cases[0].Model)
			if strings.HasSuffix(path, "dynamic_batch") || strings.HasSuffix(path, "backbone") { // their Softmax fits older opsets too
				backend.Opset = 13
			}
			for _, set := range cases[0].Sets {
				runSet(t, backend, model, set)
			}
		})
	}
}

func runSet(t *testing.T, backend *onnxgo.Graph, model *onnx.Model, folder string) {
	inputs, err := tensorfile.ReadInputs(folder)
	check(t, err)
	for i, input := range inputs {
		theirs, err := gorgonia.To(input.Tensor)
		check(t, err)
		check(t, model.SetInput(i, theirs))
	}
	check(t, backend.Run())
	want, err := tensorfile.ReadOutputs(folder)
	check(t, err)
	for i, theirs := range outputs(t, model) {
		got, err := gorgonia.From(theirs)
		check(t, err)
		if _, err := (tensor.Tolerance{Abs: 2e-4, Rel: 1e-3}).Compare(got, want[i].Tensor); err != nil {
			t.Errorf("%s, output %d: %v", folder, i, err)
		}
	}
}

func TestWeightListedBeforeTheInput(t *testing.T) {
	const folder = testdata + "awkward/valid/initializers_as_inputs/"
	backend, model := decode(t, folder+"model.onnx")
	runSet(t, backend, model, folder+"test_data_set_0")
}

func TestInputsAreReadAtRun(t *testing.T) {
	backend, model := decode(t, sigmoid)
	x := model.GetInputTensors()[0].Data().([]float32) // the decoder's placeholder, filled in place
	for input, want := range map[float32]float32{0: 0.5, 100: 1} {
		x[0] = input
		check(t, backend.Run())
		x[0] = -100
		for i, output := range outputs(t, model) {
			if got := output.Data().([]float32)[0]; got != want {
				t.Errorf("output %d of %v is %v, want %v", i, input, got, want)
			}
		}
	}
}

func TestBadInputs(t *testing.T) {
	if newBackend(t).Run() == nil {
		t.Error("an empty backend runs")
	}
	backend, model := decode(t, sigmoid)
	for _, bad := range []gt.Tensor{nil, gt.New(gt.WithBacking([]float64{0.1, 0.2})), gt.New(gt.WithBacking([]string{"a", "b"}))} {
		check(t, model.SetInput(0, bad))
		if err := backend.Run(); err == nil || !strings.Contains(err.Error(), `input "x"`) {
			t.Errorf("%v gives %v", bad, err)
		}
	}
}

func TestNoOtherPackageLinksTheseLibraries(t *testing.T) {
	listing, err := exec.Command("go", "list", "-f", `{{.ImportPath}} {{join .Deps " "}}`, "../../...").Output()
	check(t, err)
	foreign := func(path string) bool {
		return strings.Contains(path, "gorgonia") || strings.Contains(path, "onnx-go") || strings.Contains(path, "gonum")
	}
	var linking []string
	for line := range strings.Lines(string(listing)) {
		if paths := strings.Fields(line); slices.ContainsFunc(paths[1:], foreign) {
			linking = append(linking, strings.TrimPrefix(paths[0], "github.com/bevrt/bevrt/"))
		}
	}
	if !slices.Equal(linking, []string{"compat/gorgonia", "compat/onnxgo"}) {
		t.Errorf("these packages link gorgonia or onnx-go: %v", linking)
	}
}
