package fused_test

import (
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/bevrt/bevrt/internal/seeded"
	"github.com/bevrt/bevrt/ops/std"
	"github.com/bevrt/bevrt/tensor"
)

func TestConvolvesBeforeUpsampling(t *testing.T) {
	seeded.Check(t, func(t *rapid.T) {
		resize := std.Resize{
			Mode:        rapid.SampledFrom([]string{"nearest", "linear", "cubic"}).Draw(t, "mode"),
			Coordinates: rapid.SampledFrom([]string{"half_pixel", "align_corners", "asymmetric"}).Draw(t, "coordinates"),
			NearestMode: "floor", AspectPolicy: "stretch", CubicA: -0.75,
		}
		kernel := rapid.SampledFrom([]int{1, 1, 2}).Draw(t, "kernel")
		steps := compare(t, func(m *model) values {
			inputs := values{m.input(2, 5, 3, 4), nil, nil, ints(2, 5, 6, 8)}
			if rapid.Bool().Draw(t, "by scales") {
				inputs = values{inputs[0], nil, constant(tensor.Vector[float32](1, 1, 2, 2))}
			}
			parts := values{m.apply(resize, inputs...), m.input(2, 3, 6, 8)}
			if rapid.Bool().Draw(t, "coarse last") {
				slices.Reverse(parts)
			}
			inputs = values{m.apply(std.Concat{Axis: 1}, parts...), constant(m.random(7, 8, kernel, kernel)), constant(m.random(7))}
			y := m.apply(std.Conv{Group: 1}, inputs[:rapid.IntRange(2, 3).Draw(t, "inputs")]...)
			if rapid.Bool().Draw(t, "epilogue") {
				y = m.unary(std.Relu, m.binary(std.Add, m.binary(std.Mul, y, constant(m.random(7, 1, 1))), constant(m.random(7, 1, 1))))
			}
			return values{y}
		})
		early := slices.ContainsFunc(steps, func(step string) bool { return strings.HasPrefix(step, "Conv[2,7,3,4]") })
		if early != (kernel == 1) {
			t.Fatalf("the steps are %v", steps)
		}
	})
}
