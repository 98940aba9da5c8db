package cpu_test

import (
	"math"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/bevrt/bevrt/accel"
	"github.com/bevrt/bevrt/accel/cpu"
	"github.com/bevrt/bevrt/ops"
	"github.com/bevrt/bevrt/ops/std"
	"github.com/bevrt/bevrt/plugins/optest"
	"github.com/bevrt/bevrt/tensor"
)

// drawLayer draws a convolution or a product, and gives the axis of the weights' output channels.
func drawLayer(t *rapid.T, leastChannels int) (c optest.Case, axis int) {
	inputs, outputs := leastChannels+optest.Extent(t, "inputs", 36), leastChannels+optest.Extent(t, "outputs", 56)
	if rapid.Bool().Draw(t, "image") {
		inputs = rapid.IntRange(1, 9).Draw(t, "colours")
	}
	window, extents := drawWindow(t)
	x, biases := append(tensor.Shape{1, inputs}, extents...), rapid.IntRange(0, 1).Draw(t, "bias")*outputs
	switch rapid.IntRange(0, 3).Draw(t, "layer") {
	case 0:
		rows := optest.Extent(t, "rows", 30)
		return convCase(std.MatMul{}, optest.Seed(t), tensor.Shape{2, rows, inputs}, tensor.Shape{inputs, outputs}, 0), 1
	case 1:
		op, w := std.ConvTranspose{Window: window, Group: 1}, append(tensor.Shape{inputs, outputs}, window.KernelShape...)
		for axis := range extents {
			x[2+axis] = min(x[2+axis], 3)
		}
		for _, span := range op.Geometry(x, w) {
			if span.Out < 1 {
				t.Skip("the output is empty")
			}
		}
		return convCase(op, optest.Seed(t), x, w, biases), 1
	}
	return convCase(std.Conv{Window: window, Group: 1}, optest.Seed(t), x, append(tensor.Shape{outputs, inputs}, window.KernelShape...), biases), 0
}

// inBFloats allows a few roundings to 8 bits of results near 1.
func inBFloats(c optest.Case) optest.Case {
	c.Precision, c.Tolerance = accel.BF16, tensor.Tolerance{Abs: 8e-3, Rel: 8e-3}
	return c
}

func TestBFloatLayersMatchReference(t *testing.T) {
	optest.Need(t, accel.BF16)
	optest.Property(t, ops.Def{}, func(t *rapid.T) optest.Case {
		c, _ := drawLayer(t, 15)
		return inBFloats(c)
	})
}

func TestNarrowLayersInManyTasks(t *testing.T) {
	optest.Need(t, accel.BF16)
	optest.Run(t, ops.Def{}, firstIfShort(
		inBFloats(layer(2, 35, 20, 21, 70, 1, 1)),
		inBFloats(layer(1, 33, 40, 40, 17, 3, 1)),
		inBFloats(layer(1, 64, 33, 31, 40, 3, 2)),
		inBFloats(layer(2, 3, 45, 40, 17, 7, 2)),
	))
}

func TestSmallAndRunTimeWeightsStayFloat(t *testing.T) {
	optest.Need(t, accel.BF16)
	product := func(name string, k, n int, constant ...int) optest.Case {
		in := tensor.List{optest.Random(1, 9, k), optest.Random(2, k, n)}
		return optest.Case{Name: name, Op: std.MatMul{}, In: in, Const: constant, Precision: accel.BF16}
	}
	optest.Run(t, ops.Def{}, []optest.Case{product("projection", 4, 4, 1), product("coordinates out", 64, 3, 1), product("points in", 5, 64, 1)})
}

func TestMissingInstructionsAreNamed(t *testing.T) {
	device, err := cpu.NewWithISA(1, cpu.ISAs()[0])
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = device.Close() })
	for precision, want := range map[accel.Precision]string{accel.BF16: "AVX-512 BF16", accel.Int8: "AVX2", accel.FP16: "not available"} {
		if err := device.Supports(precision); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want an error about %s", precision, err, want)
		}
	}
}

func TestQuantizeKernelsMatchReference(t *testing.T) {
	optest.Property(t, ops.Def{}, func(t *rapid.T) optest.Case {
		x := optest.Random(optest.Seed(t), 2, optest.Extent(t, "channels", 40), 3, optest.Extent(t, "width", 9))
		copy(tensor.Data[float32](x), []float32{0.5 / 128, 1.5 / 128, float32(math.Inf(-1)), 1e30})
		scale := tensor.Of([]float32{rapid.SampledFrom([]float32{1. / 128, 0.0031}).Draw(t, "scale")})
		zero := []*tensor.Tensor{nil, tensor.Of([]int8{rapid.Int8().Draw(t, "signed")}), tensor.Of([]uint8{rapid.Uint8().Draw(t, "unsigned")})}
		c := optest.Case{Op: std.QuantizeLinear{}, In: tensor.List{x, scale, rapid.SampledFrom(zero).Draw(t, "zero")}, Const: []int{1}, Fast: true}
		if rapid.Bool().Draw(t, "back") {
			levels, err := ops.Evaluate(std.QuantizeLinear{}, 1, c.In...)
			if err != nil {
				t.Fatal(err)
			}
			c.Op, c.In[0] = std.DequantizeLinear{}, levels[0]
		}
		return c
	})
}
