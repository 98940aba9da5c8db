package dialect_test

import (
	"maps"
	"math"
	"slices"
	"strings"
	"testing"

	"github.com/bevrt/bevrt"
	"github.com/bevrt/bevrt/accel"
	"github.com/bevrt/bevrt/accel/cuda/cudatest"
	"github.com/bevrt/bevrt/graph"
	"github.com/bevrt/bevrt/plugins/optest"
	"github.com/bevrt/bevrt/plugins/sparse"
	"github.com/bevrt/bevrt/plugins/sparse/dialect"
	"github.com/bevrt/bevrt/plugins/sparse/internal/sparsetest"
	"github.com/bevrt/bevrt/tensor"
)

func TestNVIDIAInputs(t *testing.T) {
	g, _ := loadCase(t, "unet")
	engine, err := bevrt.New(g)
	must(t, err)
	defer engine.Close()
	var got []string
	for _, port := range engine.Inputs() {
		got = append(got, port.Name+" "+port.String())
	}
	if want := []string{"0 float16[voxels,4]", "indices int32[voxels,4]"}; !slices.Equal(got, want) {
		t.Errorf("the inputs are %q, want %q", got, want)
	}
}

func TestNVIDIAAddOnDifferentRows(t *testing.T) {
	m, shape := newModel(), list(2, 2)
	x := m.input("0", floats(1, 1, 10), nil)
	m.in[dialect.IndicesInput] = ints(3, 0, 1, 1, 0, 0, 0)
	weights := constant(sparsetest.Relayout(floats(1, 1, 2, 3).View(tensor.RowMajor(1, 3, 1, 1)), sparse.OutTapsIn))
	y := m.node("SparseConvolution", attrs{"input_spatial_shape": shape, "padding": list(0, 1)}, 1, x, weights)
	dense := m.node("ScatterDense", attrs{"output_shape": list(1, 1, 2, 2)}, 1, m.node("QuantAdd", nil, 1, x, y[0])...)
	got, _, err := m.run(t, m.node("Reshape", attrs{"dims": list(2, 2)}, 1, dense...)...)
	must(t, err)
	near(t, "the sum", got[0], floats(2, 30, 10, 3, 3), 0)
}

func TestNVIDIAErrors(t *testing.T) {
	set := func(node int, name string, value any) func(*graph.Graph) {
		return func(g *graph.Graph) { g.Nodes[(node+len(g.Nodes))%len(g.Nodes)].Attrs[name] = value }
	}
	const block, firstAdd, firstInverse, firstConcat = 2, 4, 11, 12
	for file, edits := range map[string]map[string]func(*graph.Graph){
		"unet": {
			`rulebook "subm1" is submanifold`:        set(block+1, "dilation", list(2, 2, 2)),
			`"subm0" was built on other rows`:        set(block, "rulebook", "subm0"),
			"no earlier layer has that name":         set(firstInverse, "rulebook", "down3"),
			"cannot be the inverse of rulebook":      set(firstInverse, "rulebook", "down1"),
			"needs the name of an earlier":           set(firstInverse, "rulebook", ""),
			`"activation" is "LeakyReLU"`:            set(block, "activation", "LeakyReLU"),
			`"groups" is 2`:                          set(block, "groups", int64(2)),
			`unknown attribute "colour"`:             set(block, "colour", "red"),
			"but the layers so far give [8 7 5]":     set(block, "input_spatial_shape", list(5, 7, 8)),
			"the kernel size is [1 3 9], but":        set(block, "kernel_size", list(1, 3, 9)),
			`"axis" is 0`:                            set(firstConcat, "axis", int64(0)),
			`"input_spatial_shape": the grid has 0`:  func(g *graph.Graph) { delete(g.Nodes[0].Attrs, "input_spatial_shape") },
			"not supported on a sparse tensor":       func(g *graph.Graph) { g.Nodes[firstAdd].OpType = "Mul" },
			"adds tensors on different grids":        func(g *graph.Graph) { g.Nodes[firstAdd].Inputs[1] = g.Inputs[0] },
			"tensors that are not on the same rows":  func(g *graph.Graph) { g.Nodes[firstConcat].Inputs[1] = g.Inputs[0] },
			"input 0 is not a sparse tensor":         func(g *graph.Graph) { g.Nodes[block].Inputs[0] = g.Nodes[block].Inputs[1] },
			"must have features [N,C] as its first":  func(g *graph.Graph) { g.Inputs[0].Shape = nil },
			"channels of the features and the weigh": func(g *graph.Graph) { g.Inputs[0].Shape = graph.ShapeOf(1, 5) },
		},
		"centerpoint-backbone": {
			`"output_layout" is "NHWzC"`:      set(-2, "output_layout", "NHWzC"),
			"want 1, the channels and then":   set(-2, "output_shape", list(1, 4, 6, 4, 2)),
			"channels of the features and th": set(-2, "output_shape", list(1, 5, 2, 6, 4)),
		},
	} {
		for want, edit := range edits {
			g, _ := loadCase(t, file)
			edit(g)
			_, err := bevrt.New(g)
			wantError(t, err, want)
		}
	}
}

// FuzzNVIDIA changes one attribute and one edge of a file, which must then run or give an error.
func FuzzNVIDIA(f *testing.F) {
	f.Add(uint8(1), uint8(3), uint8(0), int64(2), uint8(0))
	f.Add(uint8(11), uint8(5), uint8(2), int64(-1), uint8(4))
	f.Add(uint8(0), uint8(1), uint8(1), int64(math.MaxInt32), uint8(0))
	f.Fuzz(func(t *testing.T, node, attribute, axis uint8, value int64, source uint8) {
		g, in := loadCase(t, "unet")
		n := g.Nodes[int(node)%len(g.Nodes)]
		if names := slices.Sorted(maps.Keys(n.Attrs)); len(names) > 0 {
			name := names[int(attribute)%len(names)]
			if list, ok := n.Attrs[name].([]int64); ok {
				list[int(axis)%len(list)] = value
			} else {
				n.Attrs[name] = value
			}
		}
		if source > 0 {
			n.Inputs[int(axis)%len(n.Inputs)] = g.Nodes[int(source)%len(g.Nodes)].Outputs[0]
		}
		for _, n := range g.Nodes { // it would catch most changes of geometry early
			delete(n.Attrs, "output_spatial_shape")
		}
		engine, err := bevrt.New(g, bevrt.WithThreads(1))
		if err == nil {
			_, err = engine.Run(t.Context(), in)
			must(t, engine.Close())
		}
		if err != nil && strings.Contains(err.Error(), "panicked") {
			t.Fatal(err)
		}
	})
}

func TestNVIDIACalibration(t *testing.T) {
	optest.Need(t, accel.Int8)
	checkCalibration(t, 1e-5)
}

func TestNVIDIACalibrationOnAGPU(t *testing.T) {
	checkCalibration(t, 5e-4, bevrt.WithDevice(cudatest.GPU(t))) // it stores float16
}

func checkCalibration(t *testing.T, tolerance float64, options ...bevrt.Option) {
	// Steps are 0.1 for the input and 0.01 for the weight, and 20 is beyond the input's range.
	for precision, want := range map[accel.Precision]*tensor.Tensor{
		accel.Native: floats(2, 0.26*0.514, 0, 0, 20*0.514),
		accel.Int8:   floats(2, 0.3*0.51, 0, 0, 12.7*0.51),
	} {
		m := newModel()
		x := m.input("0", floats(1, 0.26, 20), nil)
		m.in[dialect.IndicesInput] = ints(3, 0, 0, 0, 0, 1, 1)
		y := m.node("SparseConvolution", attrs{
			"input_spatial_shape": list(2, 2), "precision": "int8", "input_dynamic_range": float32(12.7), "weight_dynamic_ranges": []float32{1.27},
		}, 1, x, constant(tensor.Of([]float32{0.514}, 1, 1, 1, 1)))
		dense := m.node("Reshape", attrs{"dims": list(2, 2)}, 1, m.node("ScatterDense", attrs{"output_shape": list(1, 1, 2, 2)}, 1, y...)...)
		m.options = append(options, bevrt.WithPrecision(precision))
		got, _, err := m.run(t, dense...)
		must(t, err)
		near(t, string(precision), got[0], want, tolerance)
	}
}
