package bevrt_test

import (
	"slices"
	"strconv"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/bevrt/bevrt"
	"github.com/bevrt/bevrt/accel"
	"github.com/bevrt/bevrt/accel/cpu"
	"github.com/bevrt/bevrt/accel/cuda/cudatest"
	"github.com/bevrt/bevrt/graph"
	"github.com/bevrt/bevrt/internal/seeded"
	"github.com/bevrt/bevrt/ops/std"
	"github.com/bevrt/bevrt/plugins/optest"
	"github.com/bevrt/bevrt/tensor"
)

// quantizedBlock draws a residual block with Q/DQ pairs in some of the places where exporters put them.
// Its steps are powers of two, so every sum is exact and no rounding depends on the order.
func quantizedBlock(t *rapid.T, channels int) *graph.Graph {
	g := &graph.Graph{Inputs: []*graph.Value{graph.Input("x", tensor.Float32, graph.ShapeOf(1, channels, 5, 3)...)}}
	add := func(op any, inputs ...*graph.Value) *graph.Value {
		return g.Add(strconv.Itoa(len(g.Nodes)), op, 1, inputs...)[0]
	}
	constant := func(c *tensor.Tensor) *graph.Value { return graph.Constant("", c) }
	pair := func(x *graph.Value, step float32) *graph.Value {
		zero := constant(tensor.Scalar(rapid.Uint8Range(0, 160).Draw(t, "unsigned zero")))
		if rapid.Bool().Draw(t, "signed") {
			zero = constant(tensor.Scalar(rapid.Int8Range(-128, 30).Draw(t, "signed zero")))
		}
		scale := constant(tensor.Scalar(step))
		return add(std.DequantizeLinear{}, add(std.QuantizeLinear{}, x, scale, zero), scale, zero)
	}
	perhaps := func(x *graph.Value) *graph.Value {
		switch rapid.IntRange(0, 4).Draw(t, "after") {
		case 0:
			return add(std.Unary{Fn: std.Relu}, x)
		case 1:
			return add(std.Binary{Fn: std.Mul}, x, constant(tensor.Scalar[float32](-0.5)))
		case 2:
			return x
		}
		return pair(x, rapid.SampledFrom([]float32{0x1p-5, 0x1p-7}).Draw(t, "step"))
	}
	conv := func(x *graph.Value, kernel int) *graph.Value {
		weights := optest.Random(optest.Seed(t), channels, channels, kernel, kernel)
		for i := range channels { // the largest level then gives the step itself
			tensor.Data[float32](weights)[i*weights.Stride(0)] = -1e3
		}
		scale, zero := constant(tensor.Scalar[float32](0x1p-9)), constant(tensor.Scalar[int8](0))
		levels := add(std.QuantizeLinear{}, constant(weights), constant(tensor.Scalar[float32](0x1p-5)), zero)
		window := std.Window{Pads: slices.Repeat([]int{kernel / 2}, 4)}
		return perhaps(perhaps(add(std.Conv{Window: window, Group: 1}, pair(x, 0x1p-6), add(std.DequantizeLinear{}, levels, scale, zero))))
	}
	x := perhaps(g.Inputs[0])
	g.Outputs = []graph.Port{{Name: "y", Value: perhaps(perhaps(add(std.Binary{Fn: std.Add}, conv(conv(x, 3), 1), pair(x, 0x1p-4))))}}
	return g
}

func TestQuantizedModelsMatchTheirOwnNodesExactly(t *testing.T) {
	optest.Need(t, accel.Int8)
	seeded.Check(t, func(t *rapid.T) {
		channels := optest.Extent(t, "channels", 70)
		g, in := quantizedBlock(t, channels), bevrt.Inputs{"x": optest.Random(optest.Seed(t), 1, channels, 5, 3)}
		run := func(option bevrt.Option) (y []float32, integerSteps int) {
			engine, err := bevrt.New(g, option)
			if err != nil {
				t.Fatal(err)
			}
			defer engine.Close()
			out, err := engine.Run(t.Context(), in)
			if err != nil {
				t.Fatal(err)
			}
			fast := slices.DeleteFunc(engine.Steps(), func(s bevrt.Step) bool { return !s.Fast || !strings.HasPrefix(s.Op, "Int8") })
			return tensor.Data[float32](out["y"]), len(fast)
		}
		want, _ := run(bevrt.WithReference())
		if device, err := cudatest.Shared(); err == nil {
			if got, integerSteps := run(bevrt.WithDevice(device)); !slices.Equal(got, want) || integerSteps != 2 {
				t.Fatalf("the GPU, with %d integer steps: got %v, want %v", integerSteps, got, want)
			}
		}
		for _, isa := range cpu.ISAs()[1:] {
			device, err := cpu.NewWithISA(2, isa)
			if err != nil {
				t.Fatal(err)
			}
			got, integerSteps := run(bevrt.WithDevice(device))
			if _ = device.Close(); !slices.Equal(got, want) || integerSteps != 2 {
				t.Fatalf("%v, with %d integer steps: got %v, want %v", isa, integerSteps, got, want)
			}
		}
	})
}
