package sparse_test

import (
	"bytes"
	"math"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/bevrt/bevrt/internal/seeded"
	"github.com/bevrt/bevrt/plugins/optest"
	"github.com/bevrt/bevrt/plugins/sparse"
	"github.com/bevrt/bevrt/plugins/sparse/core"
	"github.com/bevrt/bevrt/plugins/sparse/internal/sparsetest"
	"github.com/bevrt/bevrt/tensor"
)

var (
	ints, floats = sparsetest.Matrix[int32], sparsetest.Matrix[float32]
	near         = sparsetest.Near
	halving      = sparse.Geometry{Stride: []int{2}, Padding: []int{1}}
	submanifold  = sparse.Geometry{Mode: sparse.Submanifold}
	inverse      = sparse.Geometry{Mode: sparse.Inverse}
)

func layer(t sparsetest.T, r *sparse.Runner, c sparse.Conv) *sparse.Layer {
	t.Helper()
	l, err := r.NewLayer(c)
	must(t, err)
	return l
}

func wantRows(t sparsetest.T, x *sparse.Tensor, coords, features *tensor.Tensor, tolerance float64) {
	t.Helper()
	gotCoords, gotFeatures, err := x.Rows()
	must(t, err)
	near(t, "the coordinates", gotCoords, coords, 0)
	near(t, "the features", gotFeatures, features, tolerance)
}

func TestEveryModeEqualsDenseConvolution(t *testing.T) {
	r := sparsetest.Runner(t, 2)
	seeded.Check(t, func(t *rapid.T) {
		p := sparsetest.Draw(t, 300, sparse.Regular, sparse.Submanifold, sparse.Transposed)
		typ, tolerance := tensor.Float32, 1e-4
		if rapid.Bool().Draw(t, "half") {
			typ, tolerance = tensor.Float16, 1e-3
		}
		in, out := rapid.IntRange(1, 5).Draw(t, "in"), rapid.IntRange(1, 5).Draw(t, "out")
		features, weights := optest.Random(optest.Seed(t), p.Coords.Dim(0), in).To(typ), optest.Random(optest.Seed(t), p.WeightShape(in, out)...).To(typ)
		layout := rapid.SampledFrom([]core.Layout{sparse.TapsInOut, sparse.OutTapsIn, sparse.TapsOutIn}).Draw(t, "layout")
		conv := sparse.Conv{Geometry: p.Geometry, Weights: sparsetest.Relayout(weights, layout), Layout: layout, Bias: optest.Random(1, out), Rulebook: "it"}
		y := r.Tensor(p.Coords, features, p.Grid).Conv(layer(t, r, conv))
		coords, want := p.Want(features, weights, conv.Bias)
		wantRows(t, y, coords, want.To(typ), tolerance)
		if got := y.Grid(); !slices.Equal(got.Shape, p.OutputGrid().Shape) || got.Batch != p.Grid.Batch {
			t.Fatalf("the grid is %v, want %v", got, p.OutputGrid())
		}
		if p.Mode != sparse.Regular {
			return
		}
		p.Mode, weights = sparse.Inverse, optest.Uniform(optest.Seed(t), -0.1, 0.1, p.WeightShape(out, 2)...)
		back := sparse.Conv{Geometry: inverse, Weights: weights, Bias: optest.Random(2, 2), Rulebook: "it"}
		want = p.Convolve(sparsetest.Scatter(p.OutputGrid(), coords, want), weights).Read(p.Coords, back.Bias)
		wantRows(t, y.Conv(layer(t, r, back)), p.Coords, want.To(typ), tolerance)
	})
}

func TestWorkedExamples(t *testing.T) {
	r := sparsetest.Runner(t, 1)
	coords, features, weights, grid := sparsetest.ExampleA()
	x := r.Tensor(coords, features, grid)
	wantRows(t, x.Conv(layer(t, r, sparse.Conv{Geometry: submanifold, Weights: weights})), coords, floats(1, 11, 37, 25, 20), 0)
	down := x.Conv(layer(t, r, sparse.Conv{Geometry: halving, Weights: weights, Rulebook: "down"}))
	wantRows(t, down, ints(3, 0, 0, 0, 0, 0, 1, 0, 1, 0, 0, 1, 1), floats(1, 37, 21, 15, 43), 0)
	wantRows(t, down.Conv(layer(t, r, sparse.Conv{Geometry: inverse, Weights: weights, Rulebook: "down"})), coords, floats(1, 262, 185, 568, 387), 0)

	columns, neighbours, err := x.Im2col(sparse.Geometry{Kernel: []int{3}})
	must(t, err)
	near(t, "the neighbours of row 2", tensor.Vector(tensor.Data[int32](neighbours)[18:27]...), tensor.Vector[int32](1, -1, -1, -1, 2, -1, -1, 0, -1), 0)
	near(t, "the columns of row 2", tensor.Vector(tensor.Data[float32](columns)[18:27]...), tensor.Vector[float32](2, 0, 0, 0, 3, 0, 0, 1, 0), 0)

	transposed := sparse.Geometry{Mode: sparse.Transposed, Stride: []int{2}, Padding: []int{1}, OutputPadding: []int{1}}
	up := r.Tensor(ints(3, 0, 0, 0, 0, 1, 1), floats(1, 1, 10), sparse.Grid{Shape: []int{2, 2}}).Conv(layer(t, r, sparse.Conv{Geometry: transposed, Weights: weights}))
	dense, err := up.Dense()
	must(t, err)
	near(t, "the transposed layer", dense, tensor.Of([]float32{5, 6, 0, 0, 8, 19, 20, 30, 0, 40, 50, 60, 0, 70, 80, 90}, 1, 1, 4, 4), 0)
	if rows, _, _ := up.Rows(); rows.Dim(0) != 12 {
		t.Errorf("the transposed layer has %d rows, want 12", rows.Dim(0))
	}
}

func TestIm2colTimesWeightsIsTheConvolution(t *testing.T) {
	r := sparsetest.Runner(t, 2)
	seeded.Check(t, func(t *rapid.T) {
		p := sparsetest.Draw(t, 200, sparse.Submanifold)
		features, weights := optest.Random(optest.Seed(t), p.Coords.Dim(0), 3), optest.Random(optest.Seed(t), p.WeightShape(3, 1)...)
		columns, neighbours, err := r.Tensor(p.Coords, features, p.Grid).Im2col(p.Geometry)
		must(t, err)
		byColumns, byNeighbours, w := make([]float32, p.Coords.Dim(0)), make([]float32, p.Coords.Dim(0)), tensor.Data[float32](weights)
		for i, v := range tensor.Data[float32](columns) {
			byColumns[i/len(w)] += v * w[i%len(w)]
			if row := int(tensor.Data[int32](neighbours)[i/3]); row >= 0 {
				byNeighbours[i/len(w)] += tensor.Data[float32](features)[row*3+i%3] * w[i%len(w)]
			}
		}
		_, want := p.Want(features, weights, nil)
		near(t, "through the columns", floats(1, byColumns...), want, 1e-4)
		near(t, "through the neighbours", floats(1, byNeighbours...), want, 1e-4)
	})
}

func TestMergeAddAndConcat(t *testing.T) {
	r, grid := sparsetest.Runner(t, 1), sparse.Grid{Shape: []int{3, 3}}
	repeated, distinct := ints(3, 0, 2, 2, 0, 0, 1, 0, 2, 2), ints(3, 0, 0, 1, 0, 2, 2)
	for by, want := range map[core.Reduction]float32{sparse.Sum: 8, sparse.Mean: 4, sparse.First: 3} {
		wantRows(t, r.Merge(repeated, floats(1, 3, 1, 5), grid, by), distinct, floats(1, 1, want), 0)
	}
	backwards := ints(3, 0, 2, 2, 0, 0, 1)
	a, b := r.Tensor(backwards, floats(1, -1, 2), grid), r.Tensor(ints(3, 0, 1, 1, 0, 2, 2), floats(1, 10, 20), grid)
	wantRows(t, a.Add(a.ReLU()), backwards, floats(1, -1, 4), 0)
	wantRows(t, a.Add(b), ints(3, 0, 0, 1, 0, 1, 1, 0, 2, 2), floats(1, 2, 10, 19), 0)
	wantRows(t, a.Concat(r.Tensor(distinct, floats(2, 3, 4, 5, 6), grid)), backwards, floats(3, -1, 5, 6, 2, 3, 4), 0)
}

func TestSameBitsForAnyThreadsAndRowOrder(t *testing.T) {
	grid := sparse.Grid{Shape: []int{40, 40, 12}}
	shuffled := tensor.List{sparsetest.Coords(1, grid, 7000), optest.Random(1, 7000, 8)}
	var first []byte
	for threads, in := range map[int]tensor.List{1: shuffled, 2: sparsetest.SortRows(shuffled[0], shuffled[1]), 5: shuffled} {
		r := sparsetest.Runner(t, threads)
		dense, err := r.Tensor(in[0], in[1], grid).Conv(
			layer(t, r, sparse.Conv{Geometry: submanifold, Weights: optest.Random(2, 3, 3, 3, 8, 16), ReLU: true}),
			layer(t, r, sparse.Conv{Geometry: halving, Weights: optest.Random(3, 3, 3, 3, 16, 24)})).Dense()
		if must(t, err); first != nil && !bytes.Equal(dense.Bytes(), first) {
			t.Errorf("the result on %d threads has other bits", threads)
		}
		first = dense.Bytes()
	}
}

func TestAllRowsFallOffAStridedLayer(t *testing.T) {
	r := sparsetest.Runner(t, 2)
	geometry, weights := sparse.Geometry{Stride: []int{2}, Padding: []int{0, 1, 1}}, optest.Random(1, 3, 3, 3, 2, 2)
	coords, bias := ints(4, 0, 7, 100, 100), tensor.Vector[float32](3, 4)
	y := r.Tensor(coords, floats(2, 1, 2), sparse.Grid{Shape: []int{8, 200, 200}}).Conv(
		layer(t, r, sparse.Conv{Geometry: geometry, Weights: weights, Bias: bias, Rulebook: "down"}),
		layer(t, r, sparse.Conv{Geometry: submanifold, Weights: weights, Bias: bias}))
	wantRows(t, y, ints(4), floats(2), 0)
	dense, err := y.Dense()
	must(t, err)
	near(t, "the dense result", dense, tensor.New(tensor.Float32, 1, 2, 3, 100, 100), 0)
	wantRows(t, y.Conv(layer(t, r, sparse.Conv{Geometry: inverse, Weights: weights, Bias: bias, Rulebook: "down"})), coords, floats(2, 3, 4), 0)
}

func TestNaNReachesOnlyItsNeighbours(t *testing.T) {
	r, nan := sparsetest.Runner(t, 1), float32(math.NaN())
	coords, _, weights, grid := sparsetest.ExampleA()
	y := r.Tensor(coords, floats(1, 1, nan, 3, 4), grid).Conv(layer(t, r, sparse.Conv{Geometry: submanifold, Weights: weights, ReLU: true}))
	wantRows(t, y, coords, floats(1, 11, nan, nan, 20), 0)
}

func TestHalvesAccumulateInFloat32(t *testing.T) {
	r, ones := sparsetest.Runner(t, 1), slices.Repeat([]tensor.F16{tensor.ToF16(1)}, 3456) // a float16 sum sticks at 2048
	y := r.Tensor(ints(3, 0, 0, 0), tensor.Of(ones, 1, 3456), sparse.Grid{Shape: []int{1, 1}}).Conv(layer(t, r, sparse.Conv{Weights: tensor.Of(ones, 1, 1, 3456, 1)}))
	wantRows(t, y, ints(3, 0, 0, 0), floats(1, 3456).To(tensor.Float16), 0)
}

func TestLargestKernel(t *testing.T) {
	r := sparsetest.Runner(t, 2)
	for _, mode := range []core.Mode{sparse.Regular, sparse.Submanifold, sparse.Transposed} {
		p := sparsetest.Problem{Grid: sparse.Grid{Shape: []int{5, 6}, Batch: 1}}
		p.Geometry = sparse.Geometry{Mode: mode, Kernel: []int{64, 64}, Stride: one[:2], Padding: []int{31, 31}, Dilation: one[:2], OutputPadding: []int{0, 0}}
		p.Coords = sparsetest.Coords(1, p.Grid, 9)
		features, weights := optest.Random(1, 9, 2), optest.Random(2, 64, 64, 2, 3)
		coords, want := p.Want(features, weights, nil)
		wantRows(t, r.Tensor(p.Coords, features, p.Grid).Conv(layer(t, r, sparse.Conv{Geometry: p.Geometry, Weights: weights})), coords, want, 1e-5)
	}
}

func TestGridOfNearly63Bits(t *testing.T) {
	const side = math.MaxInt32
	r, grid := sparsetest.Runner(t, 2), sparse.Grid{Shape: []int{side, side}, Batch: 2}
	_, features, weights, _ := sparsetest.ExampleA()
	coords := ints(3, 1, side-1, side-1, 1, side-1, side-2, 0, side-1, side-1, 1, 0, 0) // the last two would be neighbours if keys wrapped
	x := r.Tensor(coords, features, grid)
	wantRows(t, x.Conv(layer(t, r, sparse.Conv{Geometry: submanifold, Weights: weights})), coords, floats(1, 13, 16, 15, 20), 0)
	wantRows(t, x.Conv(layer(t, r, sparse.Conv{Geometry: halving, Weights: weights})),
		ints(3, 0, side/2, side/2, 1, 0, 0, 1, side/2, side/2-1, 1, side/2, side/2), floats(1, 15, 20, 12, 13), 0)
}

func TestFeaturesPast2GiB(t *testing.T) {
	if !*large {
		t.Skip("it needs the flag -large")
	}
	const rows, channels = 1 << 19, 1040
	r, grid := sparsetest.Runner(t, 2), sparse.Grid{Shape: []int{1 << 10, 1 << 9}}
	features := optest.Random(1, rows, 1)
	spread := tensor.Of(slices.Repeat([]float32{1}, channels), 1, 1, 1, channels)
	sum := tensor.New(tensor.Float32, 2, 1, channels, 1)
	tensor.Data[float32](sum)[channels-1] = 1 // the last channel of the neighbour before
	coords := sparsetest.SortRows(sparsetest.Coords(1, grid, rows))[0]
	y := r.Tensor(coords, features, grid).Conv(
		layer(t, r, sparse.Conv{Geometry: submanifold, Weights: spread}), layer(t, r, sparse.Conv{Geometry: submanifold, Weights: sum}))
	wantRows(t, y, coords, floats(1, append(make([]float32, 1<<9), tensor.Data[float32](features)...)[:rows]...), 0)
}

func TestBadInput(t *testing.T) {
	r := sparsetest.Runner(t, 2)
	coords, features, weights, grid := sparsetest.ExampleA()
	x := r.Tensor(coords, features, grid)
	at := func(values ...int32) error { return r.Tensor(ints(3, values...), floats(1, 1, 2, 3), grid).Err() }
	on := func(batch int, shape ...int) error {
		return r.Tensor(coords, features, sparse.Grid{Shape: shape, Batch: batch}).Err()
	}
	chain := func(convs ...sparse.Conv) error {
		y := x
		for _, c := range convs {
			if c.Weights == nil {
				c.Weights = weights
			}
			l, err := r.NewLayer(c)
			if err != nil {
				return err
			}
			y = y.Conv(l)
		}
		return y.ReLU().Err()
	}
	with := func(g sparse.Geometry) error { return chain(sparse.Conv{Geometry: g}) }
	down, up := sparse.Conv{Geometry: halving, Rulebook: "a"}, sparse.Conv{Geometry: inverse, Rulebook: "a"}
	wide := optest.Random(1, 5, 5, 1, 1)
	for want, err := range map[string]error{
		"rows 0 and 2 both have coordinate [0 1 2]":                    at(0, 1, 2, 0, 0, 0, 0, 1, 2),
		"row 1 has coordinate [0 0 4], whose axis 1 is 4, want 0 to 3": at(0, 1, 2, 0, 0, 4, 0, 1, 1),
		"row 2 has coordinate [0 -1 0], whose axis 0 is -1":            at(0, 1, 2, 0, 0, 0, 0, -1, 0),
		"row 0 has coordinate [1 1 2], whose batch is 1, want 0 to 0":  at(1, 1, 2, 0, 0, 0, 0, 1, 1),
		"row counts of the features and their coordinates":             at(0, 1, 2),
		"more cells than 63 bits":                                      on(4, math.MaxInt32, math.MaxInt32),
		"the grid has 5 axes":                                          on(1, 4, 4, 4, 4, 4),
		"axis 1 of the grid has 0 cells":                               on(1, 4, 0),
		"the batch size is -1":                                         on(-1, 4, 4),
		"input 0 is [4,3], want [_,4]":                                 on(1, 4, 4, 4),
		"the coordinates are int64":                                    r.Tensor(coords.To(tensor.Int64), features, grid).Err(),
		"the features: the tensor is nil":                              r.Tensor(coords, nil, grid).Err(),
		"the stride is [0]":                                            with(sparse.Geometry{Stride: []int{0}}),
		"the stride is [1 1 1], want 1 or 2 values":                    with(sparse.Geometry{Stride: one}),
		"the padding is [-1 0]":                                        with(sparse.Geometry{Padding: []int{-1, 0}}),
		"the dilation is [0]":                                          with(sparse.Geometry{Dilation: []int{0}}),
		"the kernel size is [5], but the weights":                      with(sparse.Geometry{Kernel: []int{5}}),
		"the kernel size is [0 3]":                                     chain(sparse.Conv{Weights: tensor.New(tensor.Float32, 0, 3, 1, 1)}),
		"more than 4096 taps":                                          chain(sparse.Conv{Weights: tensor.New(tensor.Float32, 65, 64, 1, 1)}),
		"axis 0 has no output cells":                                   chain(sparse.Conv{Weights: wide}),
		"the kernel has 3 axes, but the grid":                          chain(sparse.Conv{Weights: optest.Random(1, 1, 1, 1, 1, 1)}),
		"input channels of the features and the weights":               chain(sparse.Conv{Weights: optest.Random(1, 3, 3, 2, 1)}),
		"the bias is [2], want [1]":                                    chain(sparse.Conv{Bias: optest.Random(1, 2)}),
		"needs the Rulebook name":                                      with(inverse),
		"no earlier layer has that name":                               chain(up),
		`rulebook "a" is submanifold with kernel size [3 3]`:           chain(sparse.Conv{Geometry: submanifold, Rulebook: "a"}, sparse.Conv{Geometry: submanifold, Weights: wide, Rulebook: "a"}),
		"built on other rows":                                          chain(down, down),
		"kernel size [5 5] cannot be the inverse":                      chain(down, sparse.Conv{Geometry: inverse, Weights: wide, Rulebook: "a"}),
		"not on that layer's output rows":                              chain(down, up, up),
		"different grids":                                              x.Add(x.Conv(layer(t, r, sparse.Conv{Weights: weights}))).Err(),
		"do not have the same coordinates":                             x.Concat(r.Tensor(ints(3), floats(1), grid)).Err(),
		"have 1 and 2 channels":                                        x.Add(x.Concat(x)).Err(),
	} {
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got error %v, want one with %q", err, want)
		}
	}
}
