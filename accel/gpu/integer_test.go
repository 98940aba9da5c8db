package gpu_test

import (
	"cmp"
	"math"
	"slices"
	"strings"
	"testing"

	"github.com/bevrt/bevrt/accel"
	"github.com/bevrt/bevrt/accel/cuda/cudatest"
	"github.com/bevrt/bevrt/accel/gpu"
	"github.com/bevrt/bevrt/ops"
	"github.com/bevrt/bevrt/ops/std"
	"github.com/bevrt/bevrt/plugins/optest"
	"github.com/bevrt/bevrt/tensor"
)

// Every step here is a power of two, so results are exact whatever the order of the work.

func levels(step float32, low int32) ops.Quantizer {
	return ops.Quantizer{Step: step, Low: low, High: low + math.MaxUint8}
}

func rounded(t *tensor.Tensor, q ops.Quantizer) *tensor.Tensor {
	t = t.Clone()
	for i, x := range tensor.Data[float32](t) {
		tensor.Data[float32](t)[i] = q.Round(x)
	}
	return t
}

func bytesLike(shape ...int) *tensor.Tensor { return optest.Indices[uint8](1, 256, shape...) }

var weightLevels = levels(0x1p-9, math.MinInt8)

// integer makes an integer layer of a case. A finished one has a whole epilogue, and gives levels.
func integer(c optest.Case, low int32, finished bool) optest.Case {
	layer := c.Op.(ops.Fusable)
	out, _ := ops.Evaluate(layer, 1, c.In...)
	filters := out[0].Dim(layer.ChannelAxis())
	for i := range c.In[1:] {
		c.In[1+i] = rounded(c.In[1+i], weightLevels)
	}
	op := ops.Quantized{Fusable: layer, Quantization: ops.Quantization{Input: levels(0x1p-7, low), WeightSteps: slices.Repeat([]float32{weightLevels.Step}, filters)}}
	if c.Name, c.Op, c.In[0] = "integer "+c.Name, op, bytesLike(c.In[0].Shape()...); finished {
		c.Op, c.In = ops.Fused{Op: op, Epilogue: wholeEpilogue(filters)}, append(c.In, bytesLike(out[0].Shape()...))
	}
	return c
}

func wholeEpilogue(channels int) ops.Epilogue {
	return ops.Epilogue{
		Scale: slices.Repeat([]float32{1, -0.5, 2}, channels)[:channels], Shift: slices.Repeat([]float32{0.25, -0.125}, channels)[:channels],
		Round: levels(0x1p-5, -100), Residual: true, ResidualLevels: levels(0x1p-8, -50), Clamp: true, Min: -0.5, Max: 3, OutputLevels: levels(0x1p-6, -20),
	}
}

// calibrated has features that the layer must round, and their rounded values for the reference.
func calibrated(channels, filters, taps int) optest.Case {
	c, input := gathered(channels, filters, taps), levels(0x1p-6, math.MinInt8)
	c.Name, c.Precision = "calibrated "+c.Name, accel.Int8
	c.In[0] = c.In[0].To(tensor.Float16).To(tensor.Float32)
	c.Want, _ = ops.Evaluate(gathering{}, 1, rounded(c.In[0], input), rounded(c.In[1], weightLevels), c.In[2])
	c.Op = gathering{&ops.Quantization{Input: input, WeightSteps: slices.Repeat([]float32{weightLevels.Step}, filters)}}
	return c
}

// productCases reach the tensor cores, and otherIntegerCases the generated kernels.
func productCases() []optest.Case {
	return []optest.Case{
		integer(conv("3x3", 32, 40, 3, 1, 1), -128, true), integer(conv("pointwise", 160, 136, 1, 1, 1), 0, false),
		integer(conv("few filters", 16, 27, 3, 2, 1), -7, true), integer(conv("first layer", 3, 16, 7, 2, 1), -128, false),
		integer(layer("transposed", std.ConvTranspose{Window: window(3, 2, 1), Group: 1}, random(2, 16, 4, 3), weights(32, 16, 8, 3, 3), random(8)), -3, true),
		integer(layer("linear", std.MatMul{}, random(3, 50, 64), weights(64, 64, 10)), -255, true),
		calibrated(5, 16, 27), calibrated(64, 32, 7), calibrated(48, 72, 7),
	}
}

func otherIntegerCases() []optest.Case {
	rescale := ops.Fused{Op: ops.Dequantize{From: levels(0x1p-7, -128), Axis: 1}, Epilogue: wholeEpilogue(24)}
	return []optest.Case{
		integer(conv("depthwise", 24, 24, 3, 2, 24), -9, true), integer(conv("short sums", 1, 8, 3, 1, 1), -128, true),
		integer(layer("linear of odd depth", std.MatMul{}, random(20, 19), weights(19, 19, 24)), -128, false),
		use("to levels", ops.Quantize{To: levels(0.013, -100)}, random(2, 24, 5, 8)),
		use("from levels", ops.Dequantize{From: levels(0.013, -100)}, bytesLike(7, 9)),
		use("levels to levels", rescale, bytesLike(2, 24, 5, 8), optest.Indices[uint8](2, 256, 2, 24, 5, 8)),
		use("pool of levels", std.MaxPool{Pool: std.Pool{Window: window(3, 2, 1)}}, bytesLike(2, 16, 9, 8)),
	}
}

func TestIntegerKernelsAreExact(t *testing.T) {
	device := cudatest.GPU(t)
	for _, c := range slices.Concat(productCases(), otherIntegerCases()) {
		t.Run(c.Name, func(t *testing.T) {
			got, err := run(t, c, device, cmp.Or(c.Precision, accel.Native))
			if check(t, err); c.Want == nil {
				c.Want, err = ops.Evaluate(c.Op.(ops.Op), 1, c.In...)
				check(t, err)
			}
			_, err = tensor.Tolerance{}.Compare(got[0], c.Want[0])
			check(t, err)
		})
	}
}

func TestIntegerLayersMultiplyBytes(t *testing.T) {
	fake := new(cudatest.Fake)
	device := fake.Open(t, gpu.Options{})
	for _, c := range productCases() {
		_, err := run(t, c, device, cmp.Or(c.Precision, accel.Native))
		check(t, err)
		if events := strings.Join(fake.Events(), "\n"); !strings.Contains(events, "_product<uint8") && !strings.Contains(events, "_product<int8") {
			t.Errorf("%s gave\n%s", c.Name, events)
		}
	}
}
