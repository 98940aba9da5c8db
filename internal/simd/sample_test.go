package simd

import (
	"math"
	"slices"
	"testing"
)

// The plugins' property tests cover sizes and layouts. These cases cover what they never ask for.

func TestBlendSkipsAbsentRows(t *testing.T) {
	for _, isa := range Available() {
		dst := []float32{100, 200, 300, 400}
		blend := Blend{
			Count: 3, Terms: 2, Columns: 2, Accumulate: true, Weights: []float32{1, 2, 3, 4, 5, 6},
			Src: Rows{Data: []float32{1, 2, 10, 20, 99}, Stride: 2, Index: []int32{0, 1, 0, 0, 2, 1}},
			Dst: Rows{Data: dst, Stride: 2, Index: []int32{1, 2, 0}},
		}
		blend.Run(isa)
		if want := []float32{160, 320, 321, 442}; !slices.Equal(dst, want) {
			t.Errorf("%v: got %v, want %v", isa, dst, want)
		}
	}
}

func TestCorners(t *testing.T) {
	x, y, scale := []float32{1.25, 2.5, float32(math.NaN()), 3e9}, []float32{0.5, -0.25, 0, 0}, []float32{8, 1, 1, 1}
	wantIndex := []int32{1, -1, -1, -1, 2, -1, -1, -1, 4, 2, -1, -1, 5, -1, -1, -1}
	for _, isa := range Available() {
		index, weights := make([]int32, 16), make([]float32, 16)
		Corners(isa, index, weights, x, y, scale, 2, 3)
		present := []float32{weights[0], weights[4], weights[8], weights[12], weights[9]}
		if !slices.Equal(index, wantIndex) || !slices.Equal(present, []float32{3, 1, 3, 1, 0.375}) {
			t.Errorf("%v: got pixels %v with weights %v", isa, index, weights)
		}
	}
}
