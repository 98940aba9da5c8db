package optest

import (
	"math"
	"math/rand/v2"
	"testing"

	"pgregory.net/rapid"

	"github.com/bevrt/bevrt/internal/seeded"
	"github.com/bevrt/bevrt/ops"
	"github.com/bevrt/bevrt/tensor"
)

// Random returns float32 values from the standard normal distribution. A seed fixes them.
func Random(seed uint64, shape ...int) *tensor.Tensor {
	return generate(seed, shape, func(r *rand.Rand) float32 { return float32(r.NormFloat64()) })
}

// Uniform returns float32 values from low to high. A seed fixes them.
func Uniform(seed uint64, low, high float32, shape ...int) *tensor.Tensor {
	return generate(seed, shape, func(r *rand.Rand) float32 { return low + (high-low)*r.Float32() })
}

// Indices returns integers from 0 up to, but not including, limit. A seed fixes them.
func Indices[T tensor.Integer](seed uint64, limit int, shape ...int) *tensor.Tensor {
	return generate(seed, shape, func(r *rand.Rand) T { return T(r.IntN(limit)) })
}

func generate[T tensor.Element](seed uint64, shape []int, next func(*rand.Rand) T) *tensor.Tensor {
	t, r := tensor.New(tensor.TypeOf[T](), shape...), rand.New(rand.NewPCG(seed, 0))
	data := tensor.Data[T](t)
	for i := range data {
		data[i] = next(r)
	}
	return t
}

// Seed draws a seed for [Random] and its kin. Shrinking then works on shapes, not on every element.
func Seed(t *rapid.T) uint64 { return rapid.Uint64Range(0, 1<<20).Draw(t, "seed") }

// Extent draws a size from 1 to most. Half of them lie at, or next to, a multiple of a vector.
func Extent(t *rapid.T, label string, most int) int {
	const lanes = 8
	nearEdge := rapid.Custom(func(t *rapid.T) int {
		return min(most, lanes*rapid.IntRange(1, most/lanes+1).Draw(t, "vectors")+rapid.IntRange(-1, 1).Draw(t, "beyond"))
	})
	return rapid.OneOf(rapid.IntRange(1, most), nearEdge).Draw(t, label)
}

// WildPositions are coordinates that catch out sampling kernels: edges, and what no integer holds.
var WildPositions = []float32{-1, -0.5, 0, 1, 7e6, -7e6, 3e9, -3e9, float32(math.Inf(1)), float32(math.NaN())}

// Sprinkle overwrites a few elements of a dense float32 tensor with draws from values.
func Sprinkle(t *rapid.T, x *tensor.Tensor, values ...float32) {
	data := tensor.Data[float32](x)
	for range rapid.IntRange(0, min(len(data), 4)).Draw(t, "sprinkles") {
		data[rapid.IntRange(0, len(data)-1).Draw(t, "at")] = rapid.SampledFrom(values).Draw(t, "value")
	}
}

// Property checks the cases that draw makes, and shrinks one that fails. They are the same in
// every run, unless the flags -rapid.seed or -rapid.checks ask for others or more.
func Property(t *testing.T, def ops.Def, draw func(t *rapid.T) Case) {
	t.Helper()
	seeded.Check(t, func(t *rapid.T) { Check(t, def, draw(t)) })
}
