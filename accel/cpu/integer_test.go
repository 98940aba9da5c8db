package cpu_test

import (
	"math"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/bevrt/bevrt/ops"
	"github.com/bevrt/bevrt/ops/fused"
	"github.com/bevrt/bevrt/ops/std"
	"github.com/bevrt/bevrt/plugins/optest"
	"github.com/bevrt/bevrt/tensor"
)

// Steps here are powers of two and all else is a multiple of one, so no rounding depends on the order of the work.

var exactly = tensor.Tolerance{Abs: 1e-30}

func levels(step float32, low int32) ops.Quantizer {
	return ops.Quantizer{Step: step, Low: low, High: low + 255}
}

func drawLevels(t *rapid.T, label string, step float32) ops.Quantizer {
	return levels(step, rapid.Int32Range(-255, 0).Draw(t, label+"'s lowest level"))
}

func coarse(x *tensor.Tensor) *tensor.Tensor {
	for i, data := 0, tensor.Data[float32](x); i < len(data); i++ {
		data[i] = levels(0x1p-6, -128).Round(data[i])
	}
	return x
}

// quantized rounds a layer's weights and bias, and gives it levels to read.
func quantized(c optest.Case, axis int, low int32) optest.Case {
	op := ops.Quantized{Fusable: c.Op.(ops.Fusable)}
	op.Input, c.In[0] = levels(0x1p-7, low), optest.Indices[uint8](1, 256, c.In[0].Shape()...)
	weights := c.In[1]
	for channel := range weights.Dim(axis) {
		op.WeightSteps = append(op.WeightSteps, 0x1p-10*float32(1+channel%2))
	}
	for i, data := 0, tensor.Data[float32](weights); i < len(data); i++ {
		data[i] = levels(op.WeightSteps[i/weights.Stride(axis)%weights.Dim(axis)], -128).Round(data[i])
	}
	if len(c.In) > 2 {
		coarse(c.In[2])
	}
	c.Op = op
	return c
}

// finished draws any epilogue for a case.
func finished(t *rapid.T, c optest.Case) optest.Case {
	op := c.Op.(ops.Fusable)
	plain, err := ops.Evaluate(op, 1, c.In...)
	if err != nil {
		t.Fatal(err)
	}
	var e ops.Epilogue
	has := func(part string) bool { return rapid.Bool().Draw(t, part) }
	if channels := plain[0].Dim(op.ChannelAxis()); has("scale and shift") {
		e.Shift = tensor.Data[float32](coarse(optest.Random(3, channels)))
		e.Scale = slices.Repeat([]float32{1, -0.5, 2}, channels)[:channels]
	}
	if has("round") {
		e.Round = drawLevels(t, "round", 0x1p-5)
	}
	if e.Residual = has("residual"); e.Residual && has("residual levels") {
		e.ResidualLevels, c.In = drawLevels(t, "residual", 0x1p-7), append(c.In, optest.Indices[uint8](4, 256, plain[0].Shape()...))
	} else if e.Residual {
		c.In = append(c.In, coarse(optest.Random(4, plain[0].Shape()...)))
	}
	if has("clamp") {
		e.Clamp, e.Min, e.Max = true, 0, rapid.SampledFrom([]float32{0.7, float32(math.Inf(1))}).Draw(t, "most")
	}
	if has("output levels") {
		e.OutputLevels = drawLevels(t, "output", rapid.SampledFrom([]float32{0x1p-6, 0x1p-6, 0x1p-40}).Draw(t, "output step"))
	}
	c.Op, c.Tolerance = ops.Fused{Op: op, Epilogue: e}, exactly
	return c
}

func TestIntegerLayersMatchReferenceExactly(t *testing.T) {
	optest.Property(t, ops.Def{}, func(t *rapid.T) optest.Case {
		c, axis := drawLayer(t, 0)
		return finished(t, quantized(c, axis, drawLevels(t, "input", 1).Low))
	})
}

func TestIntegerDepthwiseLayersMatchReferenceExactly(t *testing.T) {
	optest.Property(t, ops.Def{}, func(t *rapid.T) optest.Case {
		window, extents := drawWindow(t)
		channels := 1 + optest.Extent(t, "channels", 80)
		x, w := append(tensor.Shape{1, channels}, extents...), append(tensor.Shape{channels, 1}, window.KernelShape...)
		c := convCase(std.Conv{Window: window, Group: channels}, optest.Seed(t), x, w, channels)
		return finished(t, quantized(c, 0, drawLevels(t, "input", 1).Low))
	})
}

func TestIntegerLayersInManyTasks(t *testing.T) {
	optest.Run(t, ops.Def{}, firstIfShort(
		quantized(layer(2, 40, 15, 16, 66, 3, 1), 0, -100),
		quantized(layer(2, 35, 30, 31, 70, 1, 1), 0, -128),
		quantized(layer(1, 90, 4, 5, 130, 3, 1), 0, -3),
		quantized(layer(2, 3, 45, 40, 17, 7, 2), 0, -128),
		quantized(layer(1, 2, 2, 1100, 5, 3, 1), 0, -7),
	))
}

func TestLevelsConvertExactly(t *testing.T) {
	optest.Property(t, ops.Def{}, func(t *rapid.T) optest.Case {
		shape := tensor.Shape{2, optest.Extent(t, "channels", 140), 3, optest.Extent(t, "width", 20)}[:rapid.IntRange(2, 4).Draw(t, "rank")]
		if rapid.Bool().Draw(t, "from levels") {
			op := ops.Dequantize{From: drawLevels(t, "input", 0x1p-7), Axis: 1}
			return finished(t, optest.Case{Op: op, In: tensor.List{optest.Indices[uint8](1, 256, shape...)}, Fast: true})
		}
		x := optest.Random(optest.Seed(t), shape...)
		copy(tensor.Data[float32](x), []float32{0.5 / 128, 1.5 / 128, float32(math.Inf(-1)), 1e30, float32(math.NaN())})
		step := rapid.SampledFrom([]float32{0x1p-7, 0.0031}).Draw(t, "step")
		return optest.Case{Op: ops.Quantize{To: drawLevels(t, "output", step)}, In: tensor.List{x}, Fast: true}
	})
}

func TestLookupMatchesReference(t *testing.T) {
	op := fused.Lookup{Table: [256]uint8(optest.Indices[uint8](1, 256, 256).Bytes())}
	optest.Run(t, ops.Def{}, []optest.Case{
		{Name: "under a vector", Op: op, In: tensor.List{optest.Indices[uint8](2, 256, 63)}, Fast: true},
		{Name: "many tasks", Op: op, In: tensor.List{optest.Indices[uint8](2, 256, 2, 67, 23, 25)}, Fast: true},
	})
}

func TestScalarLevelsConvert(t *testing.T) {
	q := levels(0.5, -10)
	optest.Run(t, ops.Def{}, []optest.Case{
		{Name: "to", Op: ops.Quantize{To: q}, In: tensor.List{tensor.Scalar[float32](1.25)}, Want: tensor.List{tensor.Scalar[uint8](12)}, Fast: true},
		{Name: "from", Op: ops.Dequantize{From: q}, In: tensor.List{tensor.Scalar[uint8](3)}, Want: tensor.List{tensor.Scalar[float32](-3.5)}, Fast: true},
	})
}

func TestResampledLevelsMatchReferenceExactly(t *testing.T) {
	optest.Property(t, ops.Def{}, func(t *rapid.T) optest.Case {
		resize := std.Resize{Mode: rapid.SampledFrom([]string{"nearest", "linear"}).Draw(t, "mode")}
		op := ops.Fused{Op: ops.Quantized{Fusable: fused.Resample{Resize: resize}, Quantization: ops.Quantization{Input: drawLevels(t, "input", 0x1p-7)}}}
		if op.OutputLevels = drawLevels(t, "output", 0x1p-7); rapid.Bool().Draw(t, "round") {
			op.Round = drawLevels(t, "round", 0x1p-5)
		}
		x := optest.Indices[uint8](1, 256, 2, optest.Extent(t, "channels", 140), 1+optest.Extent(t, "height", 5), 3)
		scales := tensor.Vector(1, 1, rapid.SampledFrom([]float32{0.5, 2, 4}).Draw(t, "scale"), 2)
		return optest.Case{Op: op, In: tensor.List{x, nil, scales}, Const: []int{2}, Fast: true}
	})
}

func TestByteMaximaMatchReference(t *testing.T) {
	optest.Property(t, ops.Def{}, func(t *rapid.T) optest.Case {
		window, extents := drawWindow(t)
		x := optest.Indices[uint8](optest.Seed(t), 256, append([]int{2, optest.Extent(t, "channels", 80)}, extents...)...)
		return optest.Case{Op: std.MaxPool{Pool: std.Pool{Window: window, CeilMode: rapid.Bool().Draw(t, "ceil")}}, In: tensor.List{x}, Fast: true}
	})
}

func TestIntegerConvWithTheLargestStrides(t *testing.T) {
	optest.Run(t, ops.Def{}, []optest.Case{quantized(layer(1, 8, 5, 6, 8, 3, math.MaxInt32), 0, -128)})
}

func TestBytePoolOfNoChannels(t *testing.T) {
	op := std.MaxPool{Pool: std.Pool{Window: std.Window{KernelShape: []int{2, 2}}}}
	optest.Run(t, ops.Def{}, []optest.Case{{Op: op, In: tensor.List{tensor.New(tensor.Uint8, 1, 0, 3, 3)}, Want: tensor.List{tensor.New(tensor.Uint8, 1, 0, 2, 2)}}})
}
