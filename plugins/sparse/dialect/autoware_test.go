package dialect_test

import (
	"maps"
	"math"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/bevrt/bevrt/graph"
	"github.com/bevrt/bevrt/internal/seeded"
	"github.com/bevrt/bevrt/plugins/optest"
	"github.com/bevrt/bevrt/plugins/sparse"
	"github.com/bevrt/bevrt/plugins/sparse/internal/sparsetest"
	"github.com/bevrt/bevrt/tensor"
)

func pairing(p sparsetest.Problem) attrs {
	flag := map[bool]int64{true: 1}
	return attrs{
		"spatial_shape": list(p.Grid.Shape...), "batch_size": int64(p.Grid.Batch), "algo": int64(1),
		"ksize": list(p.Kernel...), "stride": list(p.Stride...), "padding": list(p.Padding...), "dilation": list(p.Dilation...),
		"out_padding": list(p.OutputPadding...), "subm": flag[p.Mode == sparse.Submanifold], "transpose": flag[p.Mode == sparse.Transposed],
	}
}

// Each pair of nodes runs joined, and then with the first one's results supplied as graph inputs.
func TestAutowareNodes(t *testing.T) {
	seeded.Check(t, func(t *rapid.T) {
		p := sparsetest.Draw(t, 100, sparse.Regular, sparse.Submanifold, sparse.Transposed)
		features, weights := optest.Random(optest.Seed(t), p.Coords.Dim(0), 3), optest.Random(optest.Seed(t), p.WeightShape(3, 2)...)
		coords, want := p.Want(features, weights, nil)
		a, w := pairing(p), constant(sparsetest.Relayout(weights, sparse.OutTapsIn))
		pairs, conv, outputs := "autoware.GetIndicePairsImplicitGemm", "autoware.ImplicitGemm", 5
		if odd := tensor.Shape(p.Kernel).Size()%2 == 1; (odd || p.Mode != sparse.Submanifold) && rapid.Bool().Draw(t, "native") {
			pairs, conv, outputs = "autoware.GetIndicePairs", "autoware.IndiceConv", 4
		}
		m, rows := newModel(), &graph.Symbol{Name: "N"}
		built := m.node(pairs, a, outputs, m.input("at", p.Coords, rows))
		y := m.node(conv, attrs{"is_subm": a["subm"]}, 1, m.input("x", features, rows), w, built[1], built[2], built[3])
		got, steps, err := m.run(t, y...)
		must(t, err)
		near(t, "the features", got[0], want, 1e-4)
		if count(steps, "SparseTable") > 0 {
			t.Fatal("the plan spells out a table that nothing else reads")
		}
		results, _, err := m.run(t, built...)
		must(t, err)
		near(t, "the output indices", results[0], coords, 0)
		near(t, "their count", results[outputs-1], tensor.Scalar(int32(coords.Dim(0))), 0)

		m = newModel()
		y = m.node(conv, attrs{"is_subm": a["subm"]}, 1, m.input("x", features, rows), w,
			m.input("1", results[1], nil), m.input("2", results[2], nil), m.input("3", results[3], nil))
		got, _, err = m.run(t, y...)
		must(t, err)
		near(t, "the features from supplied tables", got[0], want, 1e-4)
	})
}

func exampleA(extra attrs) (m *model, x, w *graph.Value, built []*graph.Value) {
	coords, features, weights, _ := sparsetest.ExampleA()
	m, a := newModel(), attrs{"spatial_shape": list(4, 4), "ksize": list(3, 3), "subm": int64(1), "is_train": int64(1)}
	maps.Copy(a, extra)
	built = m.node("autoware.GetIndicePairsImplicitGemm", a, 5, m.input("at", coords, nil))
	return m, m.input("x", features, nil), constant(sparsetest.Relayout(weights, sparse.OutTapsIn)), built
}

func TestTablesAndMasks(t *testing.T) {
	for sorted, order := range [][]int32{{0, 1, 2, 3}, {3, 0, 2, 1}} {
		m, _, _, built := exampleA(attrs{"do_sort": int64(sorted)})
		got, _, err := m.run(t, built[1:4]...)
		must(t, err)
		table := slices.Repeat([]int32{-1}, 9*4)
		table[0*4+2], table[1*4+0], table[7*4+2], table[8*4+1] = 1, 2, 0, 2
		copy(table[4*4:], []int32{0, 1, 2, 3})
		near(t, "the table", got[0], ints(4, table...), 0)
		near(t, "the masks", got[1], ints(1, 0b000010010, 0b100010000, 0b010010001, 0b000010000), 0)
		near(t, "their order", got[2], tensor.Vector(order...), 0)
	}
}

func TestFoldedBiasAndActivation(t *testing.T) {
	sigmoid := func(x float64) float32 { return float32(1 / (1 + math.Exp(-x))) }
	for activation, want := range [][]float32{{-11, 15, 3, -2}, {0, 15, 3, 0}, {sigmoid(-11), sigmoid(15), sigmoid(3), sigmoid(-2)}, {-5.5, 15, 3, -1}} {
		m, x, w, built := exampleA(nil)
		a := attrs{"act_type": int64(activation), "act_alpha": float32(0.5), "act_beta": float32(0), "output_scale": float32(1), "output_add_scale": float32(0)}
		got, _, err := m.run(t, m.node("autoware.ImplicitGemm", a, 1, x, w, built[1], built[2], built[3], constant(tensor.Vector[float32](-22)))...)
		must(t, err)
		near(t, "the result", got[0], floats(1, want...), 1e-6)
	}
}

func TestAutowareErrors(t *testing.T) {
	gemm := func(pair, conv attrs, table *tensor.Tensor, extra ...*graph.Value) error {
		m, x, w, built := exampleA(pair)
		if table != nil {
			built = []*graph.Value{1: m.input("table", table, nil), 3: nil}
		}
		_, _, err := m.run(t, m.node("autoware.ImplicitGemm", conv, 1, slices.Concat([]*graph.Value{x, w}, built[1:4], extra)...)...)
		return err
	}
	table, scale := func(entry int32) *tensor.Tensor { return ints(1, 0, 1, entry, -1, 3, 3, 3, 3, 3) }, constant(tensor.Vector[float32](1))
	for want, err := range map[string]error{
		"tap 2 of output row 0 reads row 4":      gemm(nil, nil, table(4)),
		"tap 2 of output row 0 reads row -2":     gemm(nil, nil, table(-2)),
		"taps of the kernel map and the weights": gemm(nil, nil, ints(1, 0, 1)),
		"the int8 form":                          gemm(nil, nil, nil, scale, scale),
		`"act_type" is 4`:                        gemm(nil, attrs{"act_type": int64(4)}, nil),
		`"output_scale" is 2`:                    gemm(nil, attrs{"output_scale": float32(2)}, nil),
		"only one of submanifold":                gemm(attrs{"transpose": int64(1)}, nil, nil),
		"row 3 has coordinate [0 3 3]":           gemm(attrs{"spatial_shape": list(3, 4)}, nil, nil),
	} {
		wantError(t, err, want)
	}
}
