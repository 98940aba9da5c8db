package std_test

import (
	"archive/zip"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"slices"
	"strings"
	"testing"

	"github.com/bevrt/bevrt"
	"github.com/bevrt/bevrt/accel/cuda/cudatest"
	"github.com/bevrt/bevrt/graph"
	"github.com/bevrt/bevrt/loaders/onnx"
	"github.com/bevrt/bevrt/tensor"
)

const conformanceArchive = "../../../shared/data/onnx-backend-tests.zip"

// exceptions are the conformance cases whose expected values we knowingly do not give.
// In each, ONNX Runtime and PyTorch agree with us, so exported models depend on our answer.
var exceptions = map[string]string{
	"test_resize_downsample_scales_linear_align_corners": fractionalCorner,
	"test_resize_downsample_scales_cubic_align_corners":  fractionalCorner,
}

const fractionalCorner = "the case aligns to the corner of a fractional output length, and not to the last output element"

// TestConformance runs ONNX's own cases three ways: as written, by the reference kernels
// alone, and with every input but the first a constant, as in a real model.
func TestConformance(t *testing.T) {
	eachConformanceCase(t, func(files fs.FS, name string) error {
		return errors.Join(
			label("as written", conform(files, name, false)),
			label("reference", conform(files, name, false, bevrt.WithReference())),
			label("with constants", conform(files, name, true)),
		)
	})
}

func TestConformanceOnGPU(t *testing.T) {
	device := bevrt.WithDevice(cudatest.GPU(t))
	eachConformanceCase(t, func(files fs.FS, name string) error {
		return errors.Join(
			label("as written", conform(files, name, false, device)),
			label("with constants", conform(files, name, true, device)),
		)
	})
}

func eachConformanceCase(t *testing.T, check func(files fs.FS, name string) error) {
	archive, err := zip.OpenReader(conformanceArchive)
	if errors.Is(err, fs.ErrNotExist) {
		t.Skipf("ONNX's test cases are not at %s", conformanceArchive)
	} else if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = archive.Close() })
	list, err := fs.ReadFile(archive, "in-scope.txt")
	if err != nil {
		t.Fatal(err)
	}
	for _, name := range strings.Fields(string(list)) {
		t.Run(path.Base(name), func(t *testing.T) {
			err := check(archive, name)
			switch reason, excepted := exceptions[path.Base(name)]; {
			case excepted && err == nil:
				t.Error("it passes, so it is no exception")
			case excepted:
				t.Skip(reason)
			case err != nil:
				t.Error(err)
			}
		})
	}
}

func label(way string, err error) error {
	if err != nil {
		return fmt.Errorf("%s: %w", way, err)
	}
	return nil
}

func conform(files fs.FS, folder string, constants bool, options ...bevrt.Option) error {
	g, err := onnx.LoadFS(files, folder+"/model.onnx")
	if err != nil {
		return err
	}
	inputs := bevrt.Inputs{}
	for i, v := range slices.DeleteFunc(slices.Clone(g.Inputs), func(v *graph.Value) bool { return v.Const != nil }) {
		t, err := readTensor(files, folder, "input", i)
		if err != nil {
			return err
		}
		if constants && i > 0 {
			*v = *graph.Constant(v.Name, t)
		} else {
			inputs[v.Name] = t
		}
	}
	outputs, err := run(g, inputs, options...)
	if err != nil {
		return err
	}
	for i, port := range g.Outputs {
		want, err := readTensor(files, folder, "output", i)
		if err != nil {
			return err
		}
		if _, err := toleranceFor(want.Type()).Compare(outputs[i], want); err != nil {
			return fmt.Errorf("output %q: %w", port.Name, err)
		}
	}
	return nil
}

// toleranceFor is that of ONNX's own runner.
func toleranceFor(typ tensor.Type) tensor.Tolerance {
	if typ == tensor.BFloat16 {
		return tensor.Tolerance{Abs: 1e-7, Rel: 1.0 / 64}
	}
	return tensor.Tolerance{Abs: 1e-7, Rel: 1e-3}
}

func readTensor(files fs.FS, folder, kind string, i int) (*tensor.Tensor, error) {
	data, err := fs.ReadFile(files, fmt.Sprintf("%s/test_data_set_0/%s_%d.pb", folder, kind, i))
	if err != nil {
		return nil, err
	}
	_, t, err := onnx.DecodeTensor(data)
	return t, err
}
