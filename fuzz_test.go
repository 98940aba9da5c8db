package bevrt_test

import (
	"archive/zip"
	"context"
	"errors"
	"flag"
	"fmt"
	"io/fs"
	"maps"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/bevrt/bevrt"
	"github.com/bevrt/bevrt/graph"
	"github.com/bevrt/bevrt/loaders/onnx"
	"github.com/bevrt/bevrt/tensor"
)

const (
	fuzzMemoryLimit = 32 << 20
	// fuzzAllocations leaves room for the optimiser's own allowance for folding.
	fuzzAllocations = 2 << 30
	fuzzDeadline    = time.Second
)

// FuzzModel loads, compiles and runs a model. Changing bytes seldom gets past the loader,
// so the second argument seeds a few edits of the loaded graph as well.
func FuzzModel(f *testing.F) {
	for i, data := range seedModels(f) {
		f.Add(data, uint64(i))
	}
	f.Fuzz(func(t *testing.T, data []byte, edits uint64) {
		if err := tryModel(data, edits); err != nil {
			t.Fatal(err)
		}
	})
}

// tryModel returns an error for a panic, even one that was caught, or a runaway allocation.
// The fuzzer itself reports a run that outlasts its deadline by far.
func tryModel(data []byte, edits uint64) (err error) {
	allocated := bytesAllocatedBy(func() {
		g, loadErr := onnx.Decode(data)
		if loadErr != nil {
			return
		}
		m := mutator{rand.New(rand.NewPCG(edits, 0)), g}
		for range m.IntN(4) {
			m.edit()
		}
		inputs := m.inputs()
		failure := errors.Join(runBriefly(g, inputs), runBriefly(g, inputs, bevrt.WithReference()))
		if failure != nil && strings.Contains(failure.Error(), "panicked") {
			err = failure
		}
	})
	if err == nil && allocated > fuzzAllocations {
		err = fmt.Errorf("it allocated %d MiB", allocated>>20)
	}
	return err
}

func runBriefly(g *graph.Graph, inputs bevrt.Inputs, options ...bevrt.Option) error {
	engine, err := bevrt.New(g, append(options, bevrt.WithThreads(1), bevrt.WithMemoryLimit(fuzzMemoryLimit))...)
	if err != nil {
		return err
	}
	defer engine.Close()
	ctx, cancel := context.WithTimeout(context.Background(), fuzzDeadline)
	defer cancel()
	_, err = engine.Run(ctx, inputs)
	return err
}

// seedModels returns small models whose inputs have their test data as defaults.
// ONNX's conformance cases join them while fuzzing, if they are at hand.
func seedModels(t testing.TB) (seeds [][]byte) {
	add := func(files fs.FS, pattern string) {
		paths, _ := fs.Glob(files, pattern)
		for _, path := range paths {
			if data, err := withDefaults(files, path); err == nil && len(data) < 1<<15 {
				seeds = append(seeds, data)
			}
		}
	}
	add(os.DirFS("testdata"), "awkward/valid/*/model.onnx")
	if archive, err := zip.OpenReader("../shared/data/onnx-backend-tests.zip"); err == nil {
		defer archive.Close()
		if flag.Lookup("test.fuzz").Value.String() != "" {
			add(archive, "*/*/model.onnx")
		}
	}
	return append(seeds, pluginSeeds(t)...)
}

func withDefaults(files fs.FS, path string) ([]byte, error) {
	g, err := onnx.LoadFS(files, path)
	if err != nil {
		return nil, err
	}
	for i, v := range slices.DeleteFunc(slices.Clone(g.Inputs), func(v *graph.Value) bool { return v.Const != nil }) {
		data, err := fs.ReadFile(files, fmt.Sprintf("%stest_data_set_0/input_%d.pb", strings.TrimSuffix(path, "model.onnx"), i))
		if err != nil {
			return nil, err
		}
		if _, v.Const, err = onnx.DecodeTensor(data); err != nil {
			return nil, err
		}
	}
	return onnx.Encode(g)
}

// pluginSeeds returns a model of a node or two for each family of plugins, and one of quantised layers.
func pluginSeeds(t testing.TB) (seeds [][]byte) {
	type list = []*graph.Value
	random := rand.New(rand.NewPCG(1, 1))
	var g *graph.Graph
	given := func(value *tensor.Tensor) *graph.Value {
		g.Inputs = append(g.Inputs, graph.Constant(fmt.Sprint("in", len(g.Inputs)), value))
		return g.Inputs[len(g.Inputs)-1]
	}
	floats := func(shape ...int) *graph.Value { return given(noise(random, tensor.Float32, shape)) }
	sites := func() *graph.Value { return given(tensor.Of([]int32{0, 1, 2, 3, 0, 1, 1, 3, 0, 0, 0, 0}, 3, 4)) }
	ints := func(values ...int32) *graph.Value { return given(tensor.Vector(values...)) }
	node := func(domain, op string, attrs graph.Attributes, outputs int, inputs ...*graph.Value) list {
		g.Add(fmt.Sprint(op, len(g.Nodes)), op, outputs, inputs...)
		n := g.Nodes[len(g.Nodes)-1]
		n.Domain, n.OpType, n.Attrs, n.Op = domain, op, attrs, nil
		return n.Outputs
	}
	triple := func(n int64) []int64 { return []int64{n, n, n} }
	for _, build := range []func() list{
		func() list {
			return node("", "MultiScaleDeformableAttnTRT", nil, 1,
				floats(1, 6, 2, 4), given(tensor.Of([]int64{2, 3}, 1, 2)), floats(1, 5, 1, 2), floats(1, 5, 2, 8), floats(1, 5, 2, 4))
		},
		func() list {
			attrs := graph.Attributes{"stride": []int64{1, 1}, "padding": []int64{1, 1}, "dilation": []int64{1, 1}, "groups": int64(1), "deform_groups": int64(1)}
			return node("", "ModulatedDeformableConv2dTRT", attrs, 1, floats(1, 2, 3, 4), floats(1, 18, 3, 4), floats(1, 9, 3, 4), floats(2, 2, 3, 3))
		},
		func() list {
			return node("", "RotateTRT", graph.Attributes{"interpolation": int64(1)}, 1, floats(2, 3, 4), floats(), floats(2))
		},
		func() list {
			return node("", "BEVPoolV2TRT", graph.Attributes{"out_height": int64(2), "out_width": int64(2)}, 1,
				floats(1, 2, 2, 2), floats(1, 2, 2, 3), ints(0, 5, 7), ints(0, 1, 3), ints(0, 0, 3), ints(0, 2), ints(2, 1))
		},
		func() list {
			attrs := graph.Attributes{"spatial_shape": triple(4), "stride": triple(2), "padding": triple(1), "dilation": triple(1), "batch_size": int64(1)}
			return node("", "SparseConv3d", attrs, 2, floats(3, 2), sites(), floats(3, 3, 3, 2, 2), floats(2))
		},
		func() list {
			attrs := graph.Attributes{"spatial_shape": triple(4), "ksize": triple(3), "stride": triple(1), "padding": triple(1),
				"dilation": triple(1), "batch_size": int64(1), "subm": int64(1)}
			pairs := node("autoware", "GetIndicePairsImplicitGemm", attrs, 5, sites())
			return node("autoware", "ImplicitGemm", graph.Attributes{"is_subm": int64(1)}, 1, floats(3, 2), floats(2, 3, 3, 3, 2), pairs[1], pairs[2], pairs[3])
		},
		func() list {
			step, window := graph.Constant("step", tensor.Of([]float32{0.125})), graph.Attributes{"kernel_shape": []int64{3, 3}, "pads": []int64{1, 1, 1, 1}}
			dequantized := func(x *graph.Value) *graph.Value { return node("", "DequantizeLinear", nil, 1, x, step)[0] }
			pair := func(x list) *graph.Value { return dequantized(node("", "QuantizeLinear", nil, 1, x[0], step)[0]) }
			x, weights := pair(list{floats(1, 8, 5, 6)}), dequantized(graph.Constant("weights", noise(random, tensor.Int8, tensor.Shape{8, 8, 3, 3})))
			y := pair(node("", "Add", nil, 1, pair(node("", "Conv", maps.Clone(window), 1, x, weights)), x))
			y = pair(node("", "Concat", graph.Attributes{"axis": int64(1)}, 1, pair(node("", "MaxPool", window, 1, y)), pair(node("", "Sigmoid", nil, 1, x))))
			return list{pair(node("", "Resize", graph.Attributes{"mode": "linear"}, 1, y, nil, graph.Constant("scales", tensor.Vector[float32](1, 1, 2, 2))))}
		},
	} {
		g = &graph.Graph{Opsets: map[string]int{"": 17}}
		g.Outputs = []graph.Port{{Name: "out", Value: build()[0]}}
		data, err := onnx.Encode(g)
		if runErr := runBriefly(g, nil); err != nil || runErr != nil {
			t.Fatalf("a seed does not run: %v", errors.Join(err, runErr))
		}
		seeds = append(seeds, data)
	}
	return seeds
}
