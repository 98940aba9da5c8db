package rotate_test

import (
	"math"
	"testing"

	"pgregory.net/rapid"

	"github.com/bevrt/bevrt/plugins/optest"
	"github.com/bevrt/bevrt/plugins/rotate"
	"github.com/bevrt/bevrt/tensor"
)

var nearest, bilinear = rotate.Rotate{Nearest: true}, rotate.Rotate{}

func inputs(image *tensor.Tensor, degrees, x, y float32) tensor.List {
	return tensor.List{image, tensor.Scalar(degrees), tensor.Vector(x, y)}
}

func TestRotate(t *testing.T) {
	square := func(values ...float32) *tensor.Tensor { return tensor.Of(values, 1, 2, 2) }
	noise, counting := inputs(optest.Uniform(1, -1, 1, 2, 3, 4), 25, 1.5, 2), square(1, 2, 3, 4)
	optest.Run(t, rotate.Def, []optest.Case{
		{Name: "a quarter turn is counter-clockwise", Op: nearest, In: inputs(counting, 90, 1, 1), Want: tensor.List{square(2, 4, 1, 3)}},
		{Name: "about a corner", Op: nearest, In: inputs(counting, 90, 0, 0), Want: tensor.List{square(0, 0, 0, 0)}},
		{Name: "by NaN", Op: bilinear, In: inputs(counting, float32(math.NaN()), 1, 1), Want: tensor.List{square(0, 0, 0, 0)}},
		{Name: "angle of rank 1", Op: bilinear, In: tensor.List{counting, tensor.Vector[float32](180), tensor.Vector[float32](1, 1)}, Want: tensor.List{square(4, 3, 2, 1)}},
		{Name: "as torchvision's rotate", Op: nearest, In: noise, Want: tensor.List{tensor.Of([]float32{
			0.62523, -0.7375, -0.748584, -0.748584, 0.187504, -0.606856, 0.0288485, -0.627822, -0.307248, 0.322995, 0.529557, 0,
			0.0276659, -0.913178, -0.952572, -0.952572, -0.328943, -0.909657, 0.00402176, 0.221232, -0.214158, 0.209372, 0.751194, 0,
		}, 2, 3, 4)}},
		{Name: "as PyTorch's grid_sample", Op: bilinear, In: noise, Want: tensor.List{tensor.Of([]float32{
			0.191599, -0.233754, -0.575521, -0.415325, -0.142839, -0.433214, 0.151494, -0.625522, -0.0661608, 0.160361, 0.291237, -0.0335444,
			-0.116537, -0.535269, -0.522356, -0.521382, -0.487668, -0.667847, 0.265838, 0.0922956, -0.236519, 0.0773951, 0.365759, 0.0872011,
		}, 2, 3, 4)}},
		{Name: "two angles", Op: nearest, In: tensor.List{counting, noise[2], noise[2]}, WantErr: "input 1 is [2], want one angle"},
		{Name: "a batch", Op: nearest, In: inputs(optest.Random(1, 1, 1, 2, 2), 0, 0, 0), WantErr: "input 0 is [1,1,2,2], want [C,H,W]"},
	})
}

func TestKernelsMatchTheReference(t *testing.T) {
	optest.Property(t, rotate.Def, func(t *rapid.T) optest.Case {
		image := optest.Random(optest.Seed(t), optest.Extent(t, "channels", 150), optest.Extent(t, "height", 5), optest.Extent(t, "width", 18))
		in := inputs(image, rapid.Float32Range(-400, 400).Draw(t, "angle"), rapid.Float32Range(-2, 12).Draw(t, "x"), rapid.Float32Range(-2, 6).Draw(t, "y"))
		if rapid.IntRange(0, 4).Draw(t, "wild") == 4 {
			optest.Sprinkle(t, in[2], optest.WildPositions...)
		}
		return optest.Case{Op: rotate.Rotate{Nearest: rapid.Bool().Draw(t, "nearest")}, In: in, Fast: true}
	})
}

func BenchmarkRotate(b *testing.B) {
	planar := optest.Random(1, 256, 150, 150)
	channelsLast := planar.View(tensor.Ordered(planar.Shape(), tensor.Innermost(3, 0)))
	for _, c := range []optest.Case{
		{Name: "planar", Op: nearest, In: inputs(planar, 3.7, 100, 100)},
		{Name: "channels-last", Op: nearest, In: inputs(channelsLast, 3.7, 100, 100)},
		{Name: "bilinear", Op: bilinear, In: inputs(channelsLast, 3.7, 100, 100)},
	} {
		b.Run(c.Name, func(b *testing.B) { optest.Bench(b, c) })
	}
}
