package bevrt_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/bevrt/bevrt"
	"github.com/bevrt/bevrt/graph"
	"github.com/bevrt/bevrt/loaders/tensorfile"
	"github.com/bevrt/bevrt/ops/std"
	"github.com/bevrt/bevrt/tensor"
)

func awkwardCases(t *testing.T, kind string, count int) []string {
	folders, err := filepath.Glob(filepath.Join("testdata", "awkward", kind, "*"))
	if err != nil || len(folders) != count {
		t.Fatalf("found %d %s cases, want %d: %v", len(folders), kind, count, err)
	}
	return folders
}

// Each case's data sets run in order on one Engine.
func TestAwkwardModelsRun(t *testing.T) {
	for _, folder := range awkwardCases(t, "valid", 21) {
		t.Run(filepath.Base(folder), func(t *testing.T) {
			cases, err := tensorfile.FindCases(folder)
			if err != nil {
				t.Fatal(err)
			}
			engine, err := bevrt.Open(cases[0].Model)
			if err != nil {
				t.Fatal(err)
			}
			defer engine.Close()
			for _, set := range cases[0].Sets {
				if err := matchDataSet(t.Context(), engine, set); err != nil {
					t.Errorf("%s: %v", filepath.Base(set), err)
				}
			}
		})
	}
}

func matchDataSet(ctx context.Context, engine *bevrt.Engine, folder string) error {
	files, inputsErr := tensorfile.ReadInputs(folder)
	inputs, bindErr := files.Bind()
	want, outputsErr := tensorfile.ReadOutputs(folder)
	if err := errors.Join(inputsErr, bindErr, outputsErr); err != nil {
		return err
	}
	got, err := engine.Run(ctx, inputs)
	if err != nil {
		return err
	}
	if len(engine.Outputs()) != len(want) {
		return fmt.Errorf("the model has %d outputs, want %d", len(engine.Outputs()), len(want))
	}
	for i, port := range engine.Outputs() {
		if _, err := (tensor.Tolerance{Abs: 1e-5, Rel: 1e-4}).Compare(got[port.Name], want[i].Tensor); err != nil {
			return fmt.Errorf("output %q: %w", port.Name, err)
		}
	}
	return nil
}

func TestBrokenModelsAreRefusedByName(t *testing.T) {
	for _, folder := range awkwardCases(t, "invalid", 12) {
		t.Run(filepath.Base(folder), func(t *testing.T) {
			word, err := os.ReadFile(filepath.Join(folder, "expect.txt"))
			if err != nil {
				t.Fatal(err)
			}
			path := filepath.Join(folder, "model.onnx")
			if allocated := bytesAllocatedBy(func() { _, err = bevrt.Open(path) }); allocated > 16<<20 {
				t.Errorf("refusing it took %d bytes", allocated)
			}
			if err == nil || !strings.Contains(strings.ToLower(strings.ReplaceAll(err.Error(), path, "")), strings.TrimSpace(string(word))) {
				t.Errorf("the error is %v, want one with %q", err, word)
			}
		})
	}
}

func TestMissingOperandBesideOneOfUnknownRank(t *testing.T) {
	g := &graph.Graph{Inputs: []*graph.Value{{Name: "shape"}}}
	g.Outputs = []graph.Port{{Name: "y", Value: g.Add("reshape", std.Reshape{}, 1, nil, g.Inputs[0])[0]}}
	if _, err := bevrt.New(g); err == nil || !strings.Contains(err.Error(), "input 0 is missing") {
		t.Errorf("the error is %v", err)
	}
}

func TestSpareOutputOnAnInputOfUnknownRank(t *testing.T) {
	g := &graph.Graph{Inputs: []*graph.Value{{Name: "x"}}}
	g.Outputs = []graph.Port{{Name: "y", Value: g.Add("flatten", std.Flatten{}, 2, g.Inputs[0])[1]}}
	if err := runBriefly(g, bevrt.Inputs{"x": tensor.Vector[float32](1)}); err == nil || !strings.Contains(err.Error(), "no output 1") {
		t.Errorf("the error is %v", err)
	}
}

func TestBroadcastWeightsAreRefusedBeforePacking(t *testing.T) {
	const side = 1 << 19
	g := &graph.Graph{Inputs: []*graph.Value{graph.Input("x", tensor.Float32, graph.ShapeOf(1, side)...)}}
	one, shape := graph.Constant("one", tensor.Scalar[float32](1)), graph.Constant("shape", tensor.Vector[int64](side, side))
	weights := g.Add("spread", std.Expand{}, 1, one, shape)[0]
	g.Outputs = []graph.Port{{Name: "y", Value: g.Add("project", std.MatMul{}, 1, g.Inputs[0], weights)[0]}}
	if _, err := bevrt.New(g); err == nil || !strings.Contains(err.Error(), "memory limit") {
		t.Errorf("the error is %v", err)
	}
}

func bytesAllocatedBy(work func()) uint64 {
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	work()
	runtime.ReadMemStats(&after)
	return after.TotalAlloc - before.TotalAlloc
}
