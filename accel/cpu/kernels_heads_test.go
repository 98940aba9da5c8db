package cpu_test

import (
	"math"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/bevrt/bevrt/ops"
	"github.com/bevrt/bevrt/ops/std"
	"github.com/bevrt/bevrt/plugins/optest"
	"github.com/bevrt/bevrt/tensor"
)

// drawCoarse draws whole numbers below a limit, so that many are equal and their products are exact.
func drawCoarse(t *rapid.T, limit int, shape ...int) *tensor.Tensor {
	return optest.Indices[int32](optest.Seed(t), limit, shape...).To(tensor.Float32)
}

func TestLogSoftmaxAndArgReduce(t *testing.T) {
	optest.Property(t, ops.Def{}, func(t *rapid.T) optest.Case {
		x := drawCoarse(t, oneOf(t, "levels", 3, 200), drawShape(t, 1, 4)...)
		axis, flag := rapid.IntRange(-x.Rank(), x.Rank()-1).Draw(t, "axis"), rapid.Bool()
		if flag.Draw(t, "log-softmax") {
			return fast(std.LogSoftmax{Axis: axis}, shuffled(t, x))
		}
		tensor.Data[float32](x)[rapid.IntRange(0, x.Size()-1).Draw(t, "NaN")] = float32(math.NaN())
		return fast(std.ArgReduce{Axis: axis, Min: flag.Draw(t, "min"), KeepDims: flag.Draw(t, "keep"), SelectLastIndex: flag.Draw(t, "last")}, shuffled(t, x))
	})
}

func TestPad(t *testing.T) {
	optest.Property(t, ops.Def{}, func(t *rapid.T) optest.Case {
		x := drawTensor(t, drawType(t), drawShape(t, 1, 3)...)
		pads := rapid.SliceOfN(rapid.Int64Range(-2, 3), 2*x.Rank(), 2*x.Rank()).Draw(t, "pads")
		for axis, extent := range x.Shape() {
			pads[axis] = max(pads[axis], 1-int64(extent)-pads[x.Rank()+axis])
		}
		c := fast(std.Pad{}, x, tensor.Vector(pads...), oneOf(t, "value", nil, drawTensor(t, x.Type())))
		c.Const = []int{1}
		return c
	})
}

func TestScatterElements(t *testing.T) {
	optest.Property(t, ops.Def{}, func(t *rapid.T) optest.Case {
		x := drawTensor(t, tensor.Float32, drawShape(t, 1, 4)...)
		axis, shape := rapid.IntRange(0, x.Rank()-1).Draw(t, "axis"), slices.Clone(x.Shape())
		other := rapid.IntRange(0, x.Rank()-1).Draw(t, "shorter axis")
		shape[other], shape[axis] = max(shape[other]-oneOf(t, "by", 0, 0, 1), 1), rapid.IntRange(1, 5).Draw(t, "updates")
		indices := optest.Indices[int64](optest.Seed(t), 2*x.Dim(axis), shape...)
		for i, data := 0, tensor.Data[int64](indices); i < len(data); i++ {
			data[i] -= int64(x.Dim(axis))
		}
		return fast(std.ScatterElements{Axis: axis}, x, indices, drawTensor(t, tensor.Float32, shape...))
	})
	stray := fast(std.ScatterElements{}, optest.Random(1, 3), tensor.Vector[int64](0, -4), optest.Random(2, 2))
	stray.WantErr = "-4"
	optest.Run(t, ops.Def{}, []optest.Case{stray})
}

func TestNonMaxSuppression(t *testing.T) {
	optest.Property(t, ops.Def{}, func(t *rapid.T) optest.Case {
		images, classes, boxes := rapid.IntRange(1, 2).Draw(t, "images"), rapid.IntRange(1, 3).Draw(t, "classes"), optest.Extent(t, "boxes", 100)
		return fast(std.NonMaxSuppression{Centred: rapid.Bool().Draw(t, "centred")},
			drawCoarse(t, 12, images, boxes, 4), drawCoarse(t, 30, images, classes, boxes), tensor.Vector(oneOf[int64](t, "most", 1000, 3)),
			tensor.Vector(oneOf[float32](t, "overlap", 0.5, 0.25, 0, 1)), tensor.Vector[float32](2))
	})
}

func TestRoiAlign(t *testing.T) {
	optest.Property(t, ops.Def{}, func(t *rapid.T) optest.Case {
		side, regions := rapid.IntRange(1, 7), rapid.IntRange(1, 4).Draw(t, "regions")
		op := std.RoiAlign{
			Mode: "avg", Coordinates: oneOf(t, "coordinates", "half_pixel", "output_half_pixel"), Scale: oneOf[float32](t, "scale", 1, 0.5),
			Height: side.Draw(t, "bins down"), Width: side.Draw(t, "bins across"), Samples: rapid.IntRange(0, 3).Draw(t, "samples"),
		}
		x := optest.Random(optest.Seed(t), 2, optest.Extent(t, "channels", 70), side.Draw(t, "height"), side.Draw(t, "width"))
		return fast(op, x, optest.Uniform(optest.Seed(t), -3, 10, regions, 4), optest.Indices[int64](optest.Seed(t), 2, regions))
	})
}
