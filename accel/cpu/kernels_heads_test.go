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
		op := std.Pad{}
		if slices.Min(pads) >= 0 || rapid.Bool().Draw(t, "only widen") {
			op.Mode = oneOf(t, "mode", "constant", "reflect", "edge", "wrap")
			for i := range pads {
				pads[i] = max(pads[i], 0)
			}
		}
		c := fast(op, x, tensor.Vector(pads...), oneOf(t, "value", nil, drawTensor(t, x.Type())))
		c.Const = []int{1}
		return c
	})
}

func drawReduction(t *rapid.T) std.Reduction {
	return oneOf[std.Reduction](t, "reduction", "none", "add", "mul", "min", "max")
}

func TestGatherAndScatterRows(t *testing.T) {
	optest.Property(t, ops.Def{}, func(t *rapid.T) optest.Case {
		side, count, length := optest.Extent(t, "side", 40), oneOf(t, "count", 0, 7, 7, 1200), oneOf(t, "length", 1, 3, 8, 33)
		indices := func(shape ...int) *tensor.Tensor { return optest.Indices[int64](optest.Seed(t), side, shape...) }
		switch x := drawTensor(t, drawType(t), side, side, length); oneOf(t, "operator", "Gather", "GatherND", "ScatterND") {
		case "Gather":
			return fast(std.Gather{Axis: oneOf(t, "axis", 1, -2)}, x, indices(count/4))
		case "GatherND":
			return fast(std.GatherND{}, x, indices(count, 2))
		}
		updates := optest.Uniform(optest.Seed(t), 0.99, 1.01, count, length)
		return fast(std.ScatterND{Reduction: drawReduction(t)}, drawTensor(t, tensor.Float32, side, side, length), indices(count, 2), updates)
	})
	x, stray := optest.Random(1, 3, 8), tensor.Of([]int64{0, 3}, 2, 1)
	optest.Run(t, ops.Def{}, []optest.Case{
		{Op: std.Gather{}, In: tensor.List{x, stray}, WantErr: "index 3 is out of range"},
		{Op: std.GatherND{}, In: tensor.List{x, stray}, WantErr: "index 3 is out of range"},
		{Op: std.ScatterND{}, In: tensor.List{x, stray, optest.Random(2, 2, 8)}, WantErr: "index 3 is out of range"},
	})
}

func TestCumSum(t *testing.T) {
	optest.Property(t, ops.Def{}, func(t *rapid.T) optest.Case {
		x := drawTensor(t, tensor.Float32, drawShape(t, 1, 3)...)
		op := std.Cumulative{Exclusive: rapid.Bool().Draw(t, "exclusive"), Reverse: rapid.Bool().Draw(t, "reverse")}
		c := fast(op, x, tensor.Scalar(int64(rapid.IntRange(-x.Rank(), x.Rank()-1).Draw(t, "axis"))))
		c.Const = []int{1}
		return c
	})
}

func TestIndexArithmetic(t *testing.T) {
	optest.Property(t, ops.Def{}, func(t *rapid.T) optest.Case {
		typ, shape := oneOf(t, "type", tensor.Int32, tensor.Int64), drawShape(t, 0, 4)
		operand := func() *tensor.Tensor {
			own := slices.Clone(shape)
			for axis := range own {
				own[axis] = oneOf(t, "extent", own[axis], own[axis], 1)
			}
			x := optest.Indices[int64](optest.Seed(t), 12, own...)
			for i, data := 0, tensor.Data[int64](x); i < len(data); i++ {
				data[i] = []int64{math.MinInt32, math.MaxInt32, -9, -2, -1, 1, 2, 3, 5, 7, 40, 1 << 20}[data[i]]
			}
			return shuffled(t, x.To(typ))
		}
		fn := oneOf(t, "fn", std.Add, std.Sub, std.Mul, std.Div, std.Pow, std.Min, std.Mod, std.FMod, std.BitwiseXor, std.Equal, std.Less, std.GreaterOrEqual)
		return fast(std.Binary{Fn: fn}, operand(), operand())
	})
	optest.Check(t, ops.Def{}, optest.Case{
		Op: std.Binary{Fn: std.Div}, In: tensor.List{tensor.Vector[int64](4, 2), tensor.Vector[int64](2, 0)}, WantErr: "division by zero",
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
		return fast(std.ScatterElements{Axis: axis, Reduction: drawReduction(t)}, x, indices, drawTensor(t, tensor.Float32, shape...))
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
