package minkowski_test

import (
	"math"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"pgregory.net/rapid"

	"github.com/bevrt/bevrt/internal/seeded"
	"github.com/bevrt/bevrt/plugins/optest"
	"github.com/bevrt/bevrt/plugins/sparse/core"
	"github.com/bevrt/bevrt/plugins/sparse/internal/sparsetest"
	"github.com/bevrt/bevrt/plugins/sparse/minkowski"
	"github.com/bevrt/bevrt/tensor"
)

var (
	must, near   = sparsetest.Must, sparsetest.Near
	ints, floats = sparsetest.Matrix[int32], sparsetest.Matrix[float32]
)

func TestWorkedExample(t *testing.T) {
	regions, err := minkowski.Region{Kernel: []int{3, 2, 2}}.Iterate(ints(4, 0, 1, -1, 3))
	if must(t, err); regions.Dim(0) != 12 {
		t.Fatalf("the region is %v, want 12 rows", regions)
	}
	for row, want := range map[int][]int32{0: {0, 0, -1, 3}, 1: {0, 1, -1, 3}, 3: {0, 0, 0, 3}, 6: {0, 0, -1, 4}, 11: {0, 2, 0, 4}} {
		if got := tensor.Data[int32](regions)[4*row:][:4]; !slices.Equal(got, want) {
			t.Errorf("row %d is %v, want %v", row, got, want)
		}
	}
	m, err := minkowski.KernelMap(sparsetest.Runner(t, 2), ints(3, 0, 1, -1, 0, 2, 1), ints(3, 0, 1, 0, 0, 1, 2, 1, 2, 1), minkowski.Region{Kernel: []int{3, 3}})
	must(t, err)
	if diff := cmp.Diff(minkowski.Map{In: [][]int32{1: {0}, 2: {1}, 8: {1}}, Out: [][]int32{1: {0}, 2: {1}, 8: {0}}, Outputs: 3}, m); diff != "" {
		t.Error(diff)
	}
}

func TestCross(t *testing.T) {
	offsets, err := minkowski.Region{Cross: true, Kernel: []int{5, 1, 3}, Dilation: []int{1, 1, 3}, TensorStride: []int{2}}.Offsets(3)
	must(t, err)
	if want := []core.Axes{{}, {2}, {4}, {-4}, {-2}, {0, 0, 6}, {0, 0, -6}}; !slices.Equal(offsets, want) {
		t.Errorf("the offsets are %v, want %v", offsets, want)
	}
}

func TestKernelMapEqualsASearchOfEveryRegion(t *testing.T) {
	r := sparsetest.Runner(t, 2)
	seeded.Check(t, func(t *rapid.T) {
		rank, centre := rapid.IntRange(2, 4).Draw(t, "rank"), rapid.SampledFrom([]int32{0, math.MinInt32 + 20, math.MaxInt32 - 20}).Draw(t, "centre")
		row := rapid.Custom(func(t *rapid.T) []int32 {
			return append([]int32{rapid.Int32Range(0, 1).Draw(t, "batch")}, rapid.SliceOfN(rapid.Int32Range(centre-3, centre+3), rank, rank).Draw(t, "axes")...)
		})
		set := rapid.SliceOfNDistinct(row, 0, 40, func(row []int32) string { return string(tensor.Cast[byte](row)) })
		list := func(label string, values ...int) []int {
			return rapid.SliceOfN(rapid.SampledFrom(values), rank, rank).Draw(t, label)
		}
		in, out := set.Draw(t, "in"), set.Draw(t, "out")
		region := minkowski.Region{Kernel: list("kernel", 3, 2, 1), Dilation: list("dilation", 1, 2), TensorStride: list("tensor stride", 1, 2)}
		if region.Cross = rapid.Bool().Draw(t, "cross"); region.Cross {
			region.Kernel = list("arms", 3, 5, 1)
		}
		got, err := minkowski.KernelMap(r, ints(1+rank, slices.Concat(in...)...), ints(1+rank, slices.Concat(out...)...), region)
		must(t, err)
		regions, err := region.Iterate(ints(1+rank, slices.Concat(out...)...))
		must(t, err)
		taps := len(got.In)
		want := minkowski.Map{In: make([][]int32, taps), Out: make([][]int32, taps), Outputs: len(out)}
		for i, at := range slices.Collect(slices.Chunk(tensor.Data[int32](regions), 1+rank)) {
			if source := slices.IndexFunc(in, func(row []int32) bool { return slices.Equal(row, at) }); source >= 0 {
				want.In[i%taps], want.Out[i%taps] = append(want.In[i%taps], int32(source)), append(want.Out[i%taps], int32(i/taps))
			}
		}
		if diff := cmp.Diff(want, got); diff != "" {
			t.Fatal(diff)
		}
	})
}

func TestTensorStrides(t *testing.T) {
	r, weights := sparsetest.Runner(t, 2), tensor.Of([]float32{1, 2, 3, 4}, 4, 1, 1)
	x := minkowski.Tensor{Coords: ints(3, 0, 1, 0, 0, -1, -3, 0, 0, 1), Features: floats(1, 1, 10, 100)}
	conv := minkowski.Conv{Kernel: []int{2}, Stride: []int{2}, Weights: weights}
	check := func(x minkowski.Tensor, stride int, coords, features *tensor.Tensor) minkowski.Tensor {
		t.Helper()
		y, err := x.Conv(r, conv)
		if must(t, err); !slices.Equal(y.Stride, []int{stride, stride}) {
			t.Errorf("the tensor stride is %v, want %d", y.Stride, stride)
		}
		near(t, "the coordinates", y.Coords, coords, 0)
		near(t, "the features", y.Features, features, 0)
		return y
	}
	half := check(x, 2, ints(3, 0, -2, -4, 0, 0, 0), floats(1, 40, 302))
	check(half, 4, ints(3, 0, -4, -4, 0, 0, 0), floats(1, 80, 302))
	conv.Transposed, conv.Bias = true, tensor.Vector[float32](0.5)
	check(half, 1, x.Coords, floats(1, 604.5, 160.5, 906.5))
	fresh := minkowski.Tensor{Coords: ints(3, 0, -4, 4), Features: floats(1, 10), Stride: []int{4}}
	check(fresh, 2, ints(3, 0, -4, 4, 0, -4, 6, 0, -2, 4, 0, -2, 6), floats(1, 10.5, 30.5, 20.5, 40.5))
}

func TestBadInput(t *testing.T) {
	r, origin, cube := sparsetest.Runner(t, 1), ints(3, 0, 0, 0), minkowski.Region{Kernel: []int{3}}
	between := func(in, out *tensor.Tensor, region minkowski.Region) error {
		_, err := minkowski.KernelMap(r, in, out, region)
		return err
	}
	_, overflow := cube.Iterate(ints(3, 0, math.MaxInt32, 0))
	_, indivisible := minkowski.Tensor{Coords: origin, Features: floats(1, 1)}.Conv(r, minkowski.Conv{Kernel: []int{2}, Stride: []int{2}, Transposed: true, Weights: optest.Random(1, 4, 1, 1)})
	for want, err := range map[string]error{
		"a cross needs odd sizes":           between(origin, origin, minkowski.Region{Cross: true, Kernel: []int{2}}),
		"both have coordinate [0 -5 1]":     between(ints(3, 0, -5, 1, 0, -5, 1), origin, cube),
		"whose batch is -1":                 between(ints(3, -1, 0, 0), origin, cube),
		"have 2 and 3 axes":                 between(origin, ints(4), cube),
		"want int32[N,1+D]":                 between(floats(3), origin, cube),
		"more cells than 63 bits":           between(ints(3, 0, math.MinInt32, math.MinInt32), ints(3, 0, math.MaxInt32, math.MaxInt32), cube),
		"leaves the range of int32":         overflow,
		"does not divide the tensor stride": indivisible,
	} {
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got error %v, want one with %q", err, want)
		}
	}
}
