package tensorfile_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/bevrt/bevrt/loaders/tensorfile"
	"github.com/bevrt/bevrt/tensor"
)

const (
	nvidia = "../../testdata/bevfusion-nvidia-micro/"
	former = "../../testdata/bevformer-micro/"
)

// The files were written by NumPy.
func TestNPY(t *testing.T) {
	matrix := tensor.Of([]int32{0, 1, 2, 3, 4, 5}, 2, 3)
	for name, want := range map[string]*tensor.Tensor{
		"float16": matrix.To(tensor.Float16), "fortran-big-endian": matrix, "version2": matrix.To(tensor.Uint8),
		"scalar": tensor.Scalar(2.5), "empty": tensor.New(tensor.Float32, 0, 5), "bool": tensor.Vector(true, false),
	} {
		got, err := tensorfile.Read("testdata/" + name + ".npy")
		if err == nil {
			_, err = tensor.Tolerance{}.Compare(got.Tensor, want)
		}
		if err != nil {
			t.Errorf("%s: %v", name, err)
		}
	}
	if _, err := tensorfile.Read("testdata/record.npy"); err == nil || !strings.Contains(err.Error(), "plain array") {
		t.Errorf("a record array gives %v", err)
	}
}

func TestNVIDIA(t *testing.T) {
	got, err := tensorfile.Read(nvidia + "example-data/img_aug_matrix.tensor")
	if err != nil {
		t.Fatal(err)
	}
	if diff := cmp.Diff([]float32{0.48, 0, 0, -2}, tensor.Data[float32](got.Tensor)[:4]); diff != "" || got.Tensor.String() != "float32[1,6,4,4]" {
		t.Error(got.Tensor, diff)
	}
}

var samples = []string{
	"testdata/fortran-big-endian.npy", "testdata/version2.npy", "testdata/bool.npy",
	nvidia + "example-data/img_aug_matrix.tensor", former + "test_data_set_0/input_3.pb",
}

func TestEveryCutIsRefused(t *testing.T) {
	for _, path := range samples {
		data, err := os.ReadFile(path)
		if err != nil {
			t.Fatal(err)
		}
		for size := range data {
			if got, err := tensorfile.Decode(data[:size]); err == nil {
				t.Errorf("%d bytes of %s read as %v", size, path, got.Tensor)
			}
		}
	}
}

func TestFindCases(t *testing.T) {
	for path, want := range map[string]string{
		former:                "model.onnx test_data_set_0 test_data_set_1",
		former + "model.onnx": "model.onnx test_data_set_0 test_data_set_1",
		nvidia + "head.bbox/": "head.bbox.onnx test_data_set_0",
		nvidia + "fuser.onnx": "fuser.onnx test_data_set_0",
	} {
		cases, err := tensorfile.FindCases(path)
		if err != nil || len(cases) != 1 {
			t.Fatalf("%s: %v, %v", path, cases, err)
		}
		got := filepath.Base(cases[0].Model)
		for _, set := range cases[0].Sets {
			got += " " + filepath.Base(set)
		}
		if got != want {
			t.Errorf("%s gives %s, want %s", path, got, want)
		}
	}
	if cases, err := tensorfile.FindCases(nvidia); len(cases) != 7 {
		t.Errorf("NVIDIA's folder gives %d cases and %v, want 7", len(cases), err)
	}
	if _, err := tensorfile.FindCases("testdata"); err == nil {
		t.Error("a folder without a model is a case")
	}
}

func TestBind(t *testing.T) {
	one, two := tensor.Scalar[int32](1), tensor.Scalar[int32](2)
	bound, err := tensorfile.Set{0: {Name: "z", Tensor: one}, 2: {Tensor: two}}.Bind("a", "b", "c")
	if err != nil || len(bound) != 2 || bound["z"] != one || bound["c"] != two {
		t.Errorf("got %v, %v", bound, err)
	}
	for name, set := range map[string]tensorfile.Set{
		"no such position": {1: {Tensor: one}},
		"a name twice":     {0: {Tensor: one}, 1: {Name: "a", Tensor: two}},
	} {
		if _, err := set.Bind("a"); err == nil {
			t.Errorf("%s is accepted", name)
		}
	}
}

func FuzzDecode(f *testing.F) {
	for _, path := range samples {
		data, _ := os.ReadFile(path)
		f.Add(data)
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		got, err := tensorfile.Decode(data)
		if err == nil && (got.Tensor.Err() != nil || len(got.Tensor.Bytes()) > 8*len(data)) {
			t.Errorf("%d bytes read as %v: %v", len(data), got.Tensor, got.Tensor.Err())
		}
	})
}
