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

// quantizedModel draws networks with Q/DQ pairs in the places where exporters put them.
// Its steps are powers of two, so every sum is exact and no rounding depends on the order.
type quantizedModel struct {
	*graph.Graph
	t        *rapid.T
	channels int
	complete bool // every tensor has a pair
}

func newQuantizedModel(t *rapid.T, complete bool) *quantizedModel {
	m := &quantizedModel{t: t, channels: optest.Extent(t, "channels", 40), complete: complete}
	m.Graph = &graph.Graph{Inputs: []*graph.Value{graph.Input("x", tensor.Float32, graph.ShapeOf(1, m.channels, 6, 4)...)}}
	return m
}

func (m *quantizedModel) add(op any, inputs ...*graph.Value) *graph.Value {
	return m.Add(strconv.Itoa(len(m.Nodes)), op, 1, inputs...)[0]
}

func (*quantizedModel) constant(c *tensor.Tensor) *graph.Value { return graph.Constant("", c) }

func (m *quantizedModel) pair(x *graph.Value, step float32) *graph.Value {
	zero := m.constant(tensor.Scalar(rapid.Uint8Range(0, 160).Draw(m.t, "unsigned zero")))
	if rapid.Bool().Draw(m.t, "signed") {
		zero = m.constant(tensor.Scalar(rapid.Int8Range(-128, 30).Draw(m.t, "signed zero")))
	}
	scale := m.constant(tensor.Scalar(step))
	return m.add(std.DequantizeLinear{}, m.add(std.QuantizeLinear{}, x, scale, zero), scale, zero)
}

func (m *quantizedModel) perhaps(x *graph.Value) *graph.Value {
	if m.complete {
		x = m.pair(x, 0x1p-6)
	}
	switch after := rapid.IntRange(0, 4).Draw(m.t, "after"); {
	case after == 0:
		x = m.add(std.Unary{Fn: std.Relu}, x)
	case after == 1:
		x = m.add(std.Binary{Fn: std.Mul}, x, m.constant(tensor.Scalar[float32](-0.5)))
	case after > 2 && !m.complete:
		return m.pair(x, rapid.SampledFrom([]float32{0x1p-5, 0x1p-7}).Draw(m.t, "step"))
	}
	if m.complete {
		return m.pair(x, 0x1p-5)
	}
	return x
}

func (m *quantizedModel) conv(x *graph.Value, inputs, groups, kernel int) *graph.Value {
	weights := optest.Random(optest.Seed(m.t), m.channels, inputs/groups, kernel, kernel)
	for i := range m.channels { // the largest level then gives the step itself
		tensor.Data[float32](weights)[i*weights.Stride(0)] = -1e3
	}
	scale, zero := m.constant(tensor.Scalar[float32](0x1p-9)), m.constant(tensor.Scalar[int8](0))
	levels := m.add(std.QuantizeLinear{}, m.constant(weights), m.constant(tensor.Scalar[float32](0x1p-5)), zero)
	op := std.Conv{Window: std.Window{Pads: slices.Repeat([]int{kernel / 2}, 4)}, Group: groups}
	return m.perhaps(m.perhaps(m.add(op, m.pair(x, 0x1p-6), m.add(std.DequantizeLinear{}, levels, scale, zero))))
}

// block is a residual block, of two integer layers.
func (m *quantizedModel) block(x *graph.Value) *graph.Value {
	body := m.conv(m.conv(x, m.channels, 1, 3), m.channels, 1, 1)
	return m.perhaps(m.perhaps(m.add(std.Binary{Fn: std.Add}, body, m.pair(x, 0x1p-4))))
}

// pyramid joins x to a coarser map of itself, with two integer layers.
func (m *quantizedModel) pyramid(x *graph.Value) *graph.Value {
	coarse := m.perhaps(m.add(std.MaxPool{Pool: std.Pool{Window: std.Window{KernelShape: []int{2, 2}, Strides: []int{2, 2}}}}, x))
	gains := tensor.Of(slices.Repeat([]float32{1, -2}, m.channels)[:m.channels], m.channels, 1, 1)
	coarse = m.perhaps(m.add(std.Binary{Fn: std.Mul}, m.conv(coarse, m.channels, m.channels, 3), m.constant(gains)))
	coarse = m.perhaps(m.add(std.Binary{Fn: std.Mul}, coarse, m.perhaps(m.add(std.Unary{Fn: std.Abs}, coarse)))) // a gated activation
	fine := m.perhaps(m.add(std.Resize{Mode: "linear"}, coarse, nil, m.constant(tensor.Vector[float32](1, 1, 2, 2))))
	joined := m.conv(m.perhaps(m.add(std.Concat{Axis: 1}, x, fine)), 2*m.channels, 1, 1)
	return m.perhaps(m.add(std.Transpose{Perm: []int{0, 2, 3, 1}}, joined))
}

func integerLayers(steps []bevrt.Step) int {
	return len(slices.DeleteFunc(steps, func(s bevrt.Step) bool { return !s.Fast || !strings.HasPrefix(s.Op, "Int8Conv") }))
}

// check compares every device and instruction set with the file's own nodes, and hands the CPU's steps to inspect.
func (m *quantizedModel) check(y *graph.Value, inspect func(steps []bevrt.Step)) {
	m.Outputs = []graph.Port{{Name: "y", Value: y}}
	in := bevrt.Inputs{"x": optest.Random(optest.Seed(m.t), 1, m.channels, 6, 4)}
	run := func(option bevrt.Option) ([]float32, []bevrt.Step) {
		engine, err := bevrt.New(m.Graph, option)
		if err != nil {
			m.t.Fatal(err)
		}
		defer engine.Close()
		out, err := engine.Run(m.t.Context(), in)
		if err != nil {
			m.t.Fatal(err)
		}
		return tensor.Data[float32](out["y"]), engine.Steps()
	}
	want, _ := run(bevrt.WithReference())
	if device, err := cudatest.Shared(); err == nil {
		got, steps := run(bevrt.WithDevice(device))
		if layers := integerLayers(steps); !slices.Equal(got, want) || layers < 3 {
			m.t.Fatalf("the GPU, with %d integer layers: got %v, want %v", layers, got, want)
		}
	}
	for _, isa := range cpu.ISAs()[1:] {
		device, err := cpu.NewWithISA(2, isa)
		if err != nil {
			m.t.Fatal(err)
		}
		got, steps := run(bevrt.WithDevice(device))
		if _ = device.Close(); !slices.Equal(got, want) {
			m.t.Fatalf("%v: got %v, want %v", isa, got, want)
		}
		inspect(steps)
	}
}

func TestQuantizedModelsMatchTheirOwnNodesExactly(t *testing.T) {
	optest.Need(t, accel.Int8)
	seeded.Check(t, func(t *rapid.T) {
		m := newQuantizedModel(t, false)
		m.check(m.pyramid(m.block(m.perhaps(m.Inputs[0]))), func(steps []bevrt.Step) {
			if layers := integerLayers(steps); layers != 4 {
				t.Fatalf("%d layers sum integers, want 4", layers)
			}
		})
	})
}

func TestFullyQuantizedModelsKeepBytesBetweenLayers(t *testing.T) {
	optest.Need(t, accel.Int8)
	seeded.Check(t, func(t *rapid.T) {
		m := newQuantizedModel(t, true)
		m.check(m.pair(m.add(std.Unary{Fn: std.Relu}, m.pyramid(m.block(m.pair(m.Inputs[0], 0x1p-7)))), 0x1p-5), func(steps []bevrt.Step) {
			for _, s := range steps[:len(steps)-1] {
				if !s.Fast || s.Outputs[0].Type != tensor.Uint8 {
					t.Fatalf("step %s for %v writes %v, and is fast: %t", s.Op, s.Nodes, s.Outputs[0].Type, s.Fast)
				}
			}
		})
	})
}
