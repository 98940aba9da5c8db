package rulebook_test

import (
	"encoding/json"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/bevrt/bevrt/internal/seeded"
	"github.com/bevrt/bevrt/plugins/optest"
	"github.com/bevrt/bevrt/plugins/sparse"
	"github.com/bevrt/bevrt/plugins/sparse/core"
	"github.com/bevrt/bevrt/plugins/sparse/internal/sparsetest"
	"github.com/bevrt/bevrt/plugins/sparse/rulebook"
	"github.com/bevrt/bevrt/tensor"
)

var (
	must, near   = sparsetest.Must, sparsetest.Near
	ints, floats = sparsetest.Matrix[int32], sparsetest.Matrix[float32]
	halving      = sparse.Geometry{Kernel: []int{3}, Stride: []int{2}, Padding: []int{1}}
)

func TestWorkedExample(t *testing.T) {
	r := sparsetest.Runner(t, 2)
	coords, features, weights, grid := sparsetest.ExampleA()
	for _, c := range []struct {
		sparse.Geometry
		pairs     map[int][]int32 // input, output, input, output, ...
		y, dx, dw []float32
	}{
		{
			sparse.Geometry{Mode: sparse.Submanifold, Kernel: []int{3}},
			map[int][]int32{0: {1, 2}, 1: {2, 0}, 4: {0, 0, 1, 1, 2, 2, 3, 3}, 7: {0, 2}, 8: {2, 1}},
			[]float32{11, 37, 25, 20}, []float32{29, 13, 35, 20}, []float32{6, 3, 0, 0, 30, 0, 0, 3, 6},
		},
		{
			halving,
			map[int][]int32{0: {2, 3}, 2: {2, 2}, 3: {0, 3}, 4: {1, 0}, 5: {0, 2}, 6: {2, 1}, 8: {2, 0, 3, 3}},
			[]float32{37, 21, 15, 43}, []float32{34, 5, 36, 36}, []float32{12, 0, 9, 4, 2, 3, 6, 0, 19},
		},
	} {
		pairs, counts := slices.Repeat([]int32{-1}, 9*2*4), make([]int32, 9)
		for tap, list := range c.pairs {
			for i, row := range list {
				pairs[(2*tap+i%2)*4+i/2], counts[tap] = row, int32(len(list)/2)
			}
		}
		book, err := rulebook.IndicePairs(r, coords, grid, c.Geometry)
		must(t, err)
		near(t, "the pairs", book.Pairs, tensor.Of(pairs, 9, 2, 4), 0)
		near(t, "the counts", book.Counts, tensor.Vector(counts...), 0)
		for _, typ := range []tensor.Type{tensor.Float32, tensor.Float16} {
			y, err := book.Forward(r, features.To(typ), weights.To(typ), 4)
			must(t, err)
			near(t, "y", y, floats(1, c.y...).To(typ), 0)
			dx, dw, err := book.Backward(r, features.To(typ), weights.To(typ), floats(1, 1, 2, 3, 4).To(typ))
			must(t, err)
			near(t, "dx", dx, floats(1, c.dx...).To(typ), 0)
			near(t, "dW", dw, tensor.Of(c.dw, 3, 3, 1, 1).To(typ), 0)
		}
	}
}

// The loss is Σ y·dy by dense convolution in float64, so nothing under test computes it.
func TestGradientsEqualFiniteDifferences(t *testing.T) {
	r := sparsetest.Runner(t, 2)
	seeded.Check(t, func(t *rapid.T) {
		p := sparsetest.Draw(t, 81, sparse.Regular, sparse.Submanifold, sparse.Transposed)
		book, err := rulebook.IndicePairs(r, p.Coords, p.Grid, p.Geometry)
		must(t, err)
		near(t, "the output coordinates", book.Coords, p.OutputCoords(), 0)
		grid, from, to := p.Grid, p.Coords, book.Coords
		if book.Inverse = p.Mode == sparse.Regular && rapid.Bool().Draw(t, "inverse"); book.Inverse {
			p.Mode, grid, from, to = sparse.Inverse, book.Grid, to, from
		}
		in, out := rapid.IntRange(1, 3).Draw(t, "in"), rapid.IntRange(1, 3).Draw(t, "out")
		x, w, dy := optest.Random(optest.Seed(t), from.Dim(0), in), optest.Random(optest.Seed(t), p.WeightShape(in, out)...), optest.Random(1, to.Dim(0), out)
		y, err := book.Forward(r, x, w, to.Dim(0))
		must(t, err)
		dx, dw, err := book.Backward(r, x, w, dy)
		must(t, err)

		x, w = x.To(tensor.Float64), w.To(tensor.Float64)
		dense := func() *tensor.Tensor { return p.Convolve(sparsetest.Scatter(grid, from, x), w).Read(to, nil) }
		near(t, "y", y, dense().To(tensor.Float32), 1e-4)
		loss := func() (sum float64) {
			for i, v := range tensor.Data[float64](dense()) {
				sum += v * float64(tensor.Data[float32](dy)[i])
			}
			return sum
		}
		for _, c := range []struct{ of, gradient *tensor.Tensor }{{x, dx}, {w, dw}} {
			for probe := 0; probe < 4 && c.of.Size() > 0; probe++ {
				const step = 1.0 / 64
				i := int(optest.Seed(t) % uint64(c.of.Size()))
				value := &tensor.Data[float64](c.of)[i]
				*value += step
				above := loss()
				*value -= 2 * step
				slope := (above - loss()) / (2 * step)
				*value += step
				near(t, fmt.Sprintf("element %d of the gradient of %v", i, c.of), tensor.Scalar(tensor.Data[float32](c.gradient)[i]), tensor.Scalar(float32(slope)), 1e-4)
			}
		}
	})
}

func TestAgreesWithSpconv(t *testing.T) {
	var cases []struct {
		Kind                             string
		Shape, Stride, Padding, Dilation []int
		Kernel                           []int `json:"kernel_size"`
		OutShape                         []int `json:"out_shape"`
		Coords                           []int32
		OutCoords                        []int32   `json:"out_coords"`
		OutFeatures                      []float32 `json:"out_features"`
		Features, Weights, DY, DX, DW    []float32
	}
	data, err := os.ReadFile("../testdata/layers.json")
	must(t, err)
	must(t, json.Unmarshal(data, &cases))
	r, modes := sparsetest.Runner(t, 2), map[string]core.Mode{"SubMConv": sparse.Submanifold, "SparseConvTranspose": sparse.Transposed}
	for _, c := range cases {
		t.Run(fmt.Sprint(c.Kind, c.Kernel), func(t *testing.T) {
			width, grid, shape := 1+len(c.Shape), sparse.Grid{Shape: c.Shape, Batch: 2}, slices.Concat([]int{3}, c.Kernel, []int{2})
			geometry := sparse.Geometry{Mode: modes[c.Kind], Kernel: c.Kernel, Stride: c.Stride, Padding: c.Padding, Dilation: c.Dilation}
			layer, err := r.NewLayer(sparse.Conv{Geometry: geometry, Weights: tensor.Of(c.Weights, shape...), Layout: sparse.OutTapsIn})
			must(t, err)
			coords, y, err := r.Tensor(ints(width, c.Coords...), floats(2, c.Features...), grid).Conv(layer).Rows()
			must(t, err)
			sorted := sparsetest.SortRows(coords, y)
			near(t, "the coordinates", sorted[0], ints(width, c.OutCoords...), 0)
			near(t, "the features", sorted[1], floats(3, c.OutFeatures...), 0)

			in := sparsetest.SortRows(ints(width, c.Coords...), floats(2, c.Features...), floats(2, c.DX...))
			book, err := rulebook.IndicePairs(r, in[0], grid, geometry)
			if must(t, err); !slices.Equal(book.Grid.Shape, c.OutShape) {
				t.Errorf("the output grid is %v, want %v", book.Grid.Shape, c.OutShape)
			}
			outLast := func(values []float32) *tensor.Tensor {
				w := tensor.Of(values, shape...)
				return w.View(w.Window().Transpose(tensor.Innermost(len(shape), 0)))
			}
			dx, dw, err := book.Backward(r, in[1], outLast(c.Weights), floats(3, c.DY...))
			must(t, err)
			near(t, "dx", dx, in[2], 0)
			near(t, "dW", dw, outLast(c.DW), 0)
		})
	}
}

func TestNoOutputRowsGiveZeroGradients(t *testing.T) {
	r, weights := sparsetest.Runner(t, 2), optest.Random(1, 3, 3, 2, 4)
	book, err := rulebook.IndicePairs(r, ints(3, 0, 7, 3), sparse.Grid{Shape: []int{8, 8}}, sparse.Geometry{Kernel: []int{3}, Stride: []int{2}})
	must(t, err)
	dx, dw, err := book.Backward(r, floats(2, 1, 2), weights, floats(4))
	must(t, err)
	near(t, "the output coordinates", book.Coords, ints(3), 0)
	near(t, "dx", dx, floats(2, 0, 0), 0)
	near(t, "dW", dw, tensor.New(tensor.Float32, 3, 3, 2, 4), 0)
}

func TestBadRulebook(t *testing.T) {
	r := sparsetest.Runner(t, 2)
	forward := func(count int32, rows int, pairs ...int32) error {
		book := rulebook.Rulebook{Pairs: tensor.Of(pairs, 1, 2, 2), Counts: tensor.Vector(count)}
		_, err := book.Forward(r, floats(1, 1, 2), optest.Random(1, 1, 1, 1, 1), rows)
		return err
	}
	coords, features, weights, grid := sparsetest.ExampleA()
	book, err := rulebook.IndicePairs(r, coords, grid, halving)
	must(t, err)
	_, taps := book.Forward(r, features, optest.Random(1, 2, 2, 1, 1), 4)
	_, _, channels := book.Backward(r, features, weights, optest.Random(1, 4, 2))
	_, missing := rulebook.Rulebook{}.Forward(r, features, weights, 4)
	_, outside := rulebook.IndicePairs(r, coords, sparse.Grid{Shape: []int{4, 3}}, halving)
	for want, err := range map[string]error{
		"tap 0 has 3 pairs, want 0 to 2":                 forward(3, 2, 0, 1, 0, 1),
		"tap 0 has -1 pairs":                             forward(-1, 2, 0, 1, 0, 1),
		"pair 1 of tap 0 joins row 2 of 2 to row 1 of 2": forward(2, 2, 0, 2, 0, 1),
		"pair 0 of tap 0 joins row 0 of 2 to row -1":     forward(2, 2, 0, 1, -1, 1),
		"joins row 0 of 2 to row 0 of 0":                 forward(2, 0, 0, 1, 0, 1),
		"reaches row 1 a second time":                    forward(2, 2, 0, 1, 1, 1),
		"number of output rows is negative":              forward(2, -1, 0, 1, 0, 1),
		"taps of the kernel map and the weights":         taps,
		"want [N,Cin], [k...,Cin,Cout] and [M,Cout]":     channels,
		"the pairs: the tensor is nil":                   missing,
		"row 3 has coordinate [0 3 3], whose axis 1":     outside,
	} {
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got error %v, want one with %q", err, want)
		}
	}
}
