package main

import (
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/bevrt/bevrt/loaders/tensorfile"
	"github.com/bevrt/bevrt/tensor"
)

func TestRunWritesOutputsInOrder(t *testing.T) {
	const folder = valid + "duplicate_outputs/"
	out := filepath.Join(t.TempDir(), "new", "folder")
	call(t, 0, "run", folder+"model.onnx", "--inputs", folder+"test_data_set_0", "--outputs", out).says("output_3.pb")
	got, err := tensorfile.ReadOutputs(out)
	noError(t, err)
	want, err := tensorfile.ReadOutputs(folder + "test_data_set_0")
	noError(t, err)
	for i, expected := range want {
		if _, err := (tensor.Tolerance{Abs: 1e-6}).Compare(got[i].Tensor, expected.Tensor); err != nil || got[i].Name != expected.Name {
			t.Errorf("output %d is called %q, want %q: %v", i, got[i].Name, expected.Name, err)
		}
	}
}

func TestRunDumpsATensorThatWouldBeFused(t *testing.T) {
	s := newSketch(t, 1, -2)
	s.x.Name = `a,"b"=c`
	model := s.save(s.node("second", "Relu", s.node("first, negated", "Neg", s.x)))
	call(t, 0, "run", model, "--input", s.x.Name+"="+filepath.Join(s.set, "input_0.pb"), "--dump", "first, negated.out", "--outputs", s.set)
	got, err := tensorfile.ReadOutputs(s.set)
	noError(t, err)
	for i, want := range [][]float32{{0, 2}, {-1, 2}} {
		if !slices.Equal(tensor.Data[float32](got[i].Tensor), want) {
			t.Errorf("output %d is %v, want %v", i, tensor.Data[float32](got[i].Tensor), want)
		}
	}
}

func TestFailedRunWritesNothing(t *testing.T) {
	s := newSketch(t, 1, 2)
	model, out := s.save(s.node("a", "Neg", s.x), s.node("b", "Abs", s.x)), filepath.Join(s.folder, "out")
	const bytes = "../../loaders/tensorfile/testdata/version2.npy"
	call(t, 1, "run", model, "--input", "x="+bytes, "--outputs", out).says(`"x"`, "uint8[2,3]", "float32[2]")
	call(t, 1, "run", model, "--input", "y="+bytes, "--outputs", out).says(`no input "y"`)
	call(t, 1, "run", model, "--inputs", s.folder, "--outputs", out).says("no input_N.pb")
	call(t, 1, "run", model, "--inputs", s.set, "--dump", "ghost", "--outputs", out).says(`"ghost"`)
	if _, err := os.Stat(out); err == nil {
		t.Error("the folder was created")
	}
	noError(t, os.MkdirAll(filepath.Join(out, "output_1.pb"), 0o700)) // in the way of the second file
	call(t, 1, "run", model, "--inputs", s.set, "--outputs", out).says("output_1.pb")
	if entries, _ := os.ReadDir(out); len(entries) != 1 {
		t.Errorf("the folder holds %v", entries)
	}
}
