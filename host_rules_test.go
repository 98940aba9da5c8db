package bevrt_test

import (
	"context"
	"fmt"
	"math"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/bevrt/bevrt"
	"github.com/bevrt/bevrt/graph"
	"github.com/bevrt/bevrt/internal/seeded"
	"github.com/bevrt/bevrt/ops/std"
	"github.com/bevrt/bevrt/plugins/optest"
	"github.com/bevrt/bevrt/tensor"
)

// sketch builds a graph as a file would have it, along with its inputs.
type sketch struct {
	graph.Graph
	data bevrt.Inputs
}

func (s *sketch) input(t *tensor.Tensor) *graph.Value {
	v := graph.Input(fmt.Sprint("in", len(s.Inputs)), t.Type(), graph.ShapeOf(t.Shape()...)...)
	s.Inputs, s.data[v.Name] = append(s.Inputs, v), t
	return v
}

func (s *sketch) add(op any, inputs ...*graph.Value) *graph.Value {
	return s.Add(fmt.Sprint("node", len(s.Nodes)), op, 1, inputs...)[0]
}

// named adds a standard operator that has no exported type.
func (s *sketch) named(opType string, attributes graph.Attributes, outputs int, inputs ...*graph.Value) []*graph.Value {
	results := s.Add(fmt.Sprint("node", len(s.Nodes)), std.Unary{Fn: std.Abs}, outputs, inputs...)
	n := results[0].Producer
	n.Op, n.OpType, n.Attrs, n.Opset = nil, opType, attributes, 20
	return results
}

// fastAndRight requires that the outputs match the reference's, with no reference kernel, and returns the steps.
func fastAndRight(t optest.T, tolerance tensor.Tolerance, build func(s *sketch) []*graph.Value) (steps string) {
	t.Helper()
	s := &sketch{data: bevrt.Inputs{}}
	for i, v := range build(s) {
		s.Outputs = append(s.Outputs, graph.Port{Name: fmt.Sprint("out", i), Value: v})
	}
	reference, engine := must(bevrt.New(&s.Graph, bevrt.WithReference())), must(bevrt.New(&s.Graph))
	defer reference.Close()
	defer engine.Close()
	for _, step := range engine.Steps() {
		if steps += step.Op + " "; !step.Fast {
			t.Fatal("a reference kernel runs ", step.Op)
		}
	}
	want := must(reference.Run(context.Background(), s.data))
	for name, got := range must(engine.Run(context.Background(), s.data)) {
		if _, err := tolerance.Compare(got, want[name]); err != nil {
			t.Fatal(name, steps, err)
		}
	}
	return steps
}

func TestEveryReductionIsFast(t *testing.T) {
	x, infinity := optest.Uniform(1, -1, 90, 5, 3, 20), float32(math.Inf(1))
	data := tensor.Data[float32](x)
	data[3], data[70], data[130] = infinity, -infinity, infinity-infinity
	copy(data[200:], slices.Repeat([]float32{-infinity}, 20))
	for fn := std.ReduceSumSquare; fn <= std.ReduceLogSumExp; fn++ {
		for _, op := range []std.Reduce{{Fn: fn, Axes: []int{-1}}, {Fn: fn, Axes: []int{0, 1}, KeepDims: true}, {Fn: fn}} {
			fastAndRight(t, optest.DefaultTolerance, func(s *sketch) []*graph.Value { return []*graph.Value{s.add(op, s.input(x))} })
		}
	}
}

func TestAnIntegerExponentJoinsAChain(t *testing.T) {
	steps := fastAndRight(t, optest.DefaultTolerance, func(s *sketch) []*graph.Value {
		cube := s.add(std.Binary{Fn: std.Pow}, s.input(optest.Random(1, 40)), graph.Constant("", tensor.Scalar[int64](3)))
		return []*graph.Value{s.add(std.Unary{Fn: std.Abs}, cube)}
	})
	if steps != "Pow+Abs " {
		t.Errorf("the steps are %s", steps)
	}
}

func TestInstancesOfAnySizeAreNormalized(t *testing.T) {
	for _, width := range []graph.Dim{graph.Fixed(70), (&graph.Symbol{Name: "width"}).Dim()} {
		fastAndRight(t, optest.DefaultTolerance, func(s *sketch) []*graph.Value {
			x, perChannel := s.input(optest.Uniform(1, 5, 7, 2, 3, 90, 70)), graph.Constant("", optest.Random(2, 3))
			x.Shape[3] = width
			return s.named("InstanceNormalization", nil, 1, x, perChannel, perChannel)
		})
	}
}

func TestComputedGainsIndicesAndChannelsLastImagesAreFast(t *testing.T) {
	fastAndRight(t, optest.DefaultTolerance, func(s *sketch) []*graph.Value {
		image, indices := s.input(optest.Random(1, 1, 3, 5, 6)), s.input(optest.Indices[int64](2, 9, 30))
		bound := func(value int64) *graph.Value { return graph.Constant("", tensor.Scalar(value)) }
		return []*graph.Value{
			s.add(std.LayerNormalization{Axis: -1, Epsilon: 0.01}, image, s.input(optest.Random(3, 6)), s.input(optest.Random(4, 5, 6))),
			s.add(std.Clip{}, s.add(std.Unary{Fn: std.Neg}, indices), bound(-6), bound(-2)),
			s.add(std.Clip{}, indices, nil, bound(4)),
			s.add(std.Resize{Mode: "linear"}, image, nil, graph.Constant("", tensor.Vector[float32](1, 2, 3, 1))),
			s.add(std.Resize{}, image, nil, nil, graph.Constant("", tensor.Vector[int64](1, 2, 7, 6))),
		}
	})
}

func TestRepeatedIndicesMoveWholeRows(t *testing.T) {
	for columns, want := range map[int]string{16: "GatherND ScatterND ", 9: "GatherElements ScatterElements "} {
		steps := fastAndRight(t, optest.DefaultTolerance, func(s *sketch) []*graph.Value {
			x, column := s.input(optest.Random(1, 5, 16)), s.input(optest.Indices[int64](2, 5, 30, 1))
			indices := s.add(std.Expand{}, column, graph.Constant("", tensor.Vector(1, int64(columns))))
			return []*graph.Value{s.add(std.ScatterElements{Axis: -2, Reduction: "add"}, x, indices, s.add(std.GatherElements{}, x, indices))}
		})
		if strings.ReplaceAll(steps, "Copy ", "") != want {
			t.Errorf("with %d columns the steps are %s", columns, steps)
		}
	}
}

func TestWidePoolsGoOneAxisAtATime(t *testing.T) {
	seeded.Check(t, func(t *rapid.T) {
		list := func(label string, least, most, n int) []int {
			return rapid.SliceOfN(rapid.IntRange(least, most), n, n).Draw(t, label)
		}
		pool := std.Pool{Window: std.Window{KernelShape: list("kernel", 5, 7, 2), Dilations: list("dilations", 1, 2, 2)}}
		if pool.AutoPad = rapid.SampledFrom([]string{"", "", "VALID", "SAME_LOWER"}).Draw(t, "auto_pad"); pool.AutoPad == "" {
			pool.Pads = list("pads", 0, 6, 4)
		}
		op := rapid.SampledFrom([]any{std.MaxPool{Pool: pool}, std.AveragePool{Pool: pool}, std.AveragePool{Pool: pool, CountIncludePad: true}}).Draw(t, "op")
		steps := fastAndRight(t, optest.DefaultTolerance, func(s *sketch) []*graph.Value {
			return []*graph.Value{s.add(op, s.input(optest.Random(optest.Seed(t), 1, optest.Extent(t, "channels", 18), 13, 15)))}
		})
		if strings.Count(steps, "Pool") != 2 {
			t.Errorf("the steps are %s", steps)
		}
	})
}

func TestDynamicQuantizationIsFast(t *testing.T) {
	seeded.Check(t, func(t *rapid.T) {
		levels := func(typ tensor.Type, shape ...int) *tensor.Tensor {
			return optest.Indices[int32](optest.Seed(t), 256, shape...).To(typ)
		}
		bytes := rapid.SampledFrom([]tensor.Type{tensor.Uint8, tensor.Int8})
		inputType, weightType := bytes.Draw(t, "input type"), bytes.Draw(t, "weight type")
		inputs, outputs := optest.Extent(t, "inputs", 70), optest.Extent(t, "outputs", 40)
		opType, x, w := "MatMulInteger", levels(inputType, 2, 5, inputs), levels(weightType, inputs, outputs)
		if rapid.Bool().Draw(t, "convolution") {
			opType, x, w = "ConvInteger", levels(inputType, 1, inputs, 5, 4), levels(weightType, outputs, inputs, 3, 3)
		}
		// A sum's terms are up to 65025, so this is a few units in the last place of one.
		fastAndRight(t, tensor.Tolerance{Abs: 0.5, Rel: 1e-5}, func(s *sketch) []*graph.Value {
			weightZero := rapid.SampledFrom([]*graph.Value{nil, graph.Constant("", levels(weightType))}).Draw(t, "weights' zero")
			sums := s.named(opType, nil, 1, s.input(x), graph.Constant("", w), s.input(levels(inputType)), weightZero)[0]
			return []*graph.Value{s.add(std.Cast{To: tensor.Float32}, sums)}
		})
	})
}

func TestRecurrentCellsAreFast(t *testing.T) {
	seeded.Check(t, func(t *rapid.T) {
		direction := rapid.SampledFrom([]string{"forward", "reverse", "bidirectional"}).Draw(t, "direction")
		directions, size, batch := 1+strings.Count(direction, "bi"), optest.Extent(t, "hidden", 20), optest.Extent(t, "batch", 20)
		opType, gates, states := "GRU", 3, 1
		attributes := graph.Attributes{"direction": direction, "linear_before_reset": int64(rapid.IntRange(0, 1).Draw(t, "linear before reset"))}
		if rapid.Bool().Draw(t, "LSTM") {
			opType, gates, states, attributes = "LSTM", 4, 2, graph.Attributes{"direction": direction}
		}
		random := func(shape ...int) *tensor.Tensor { return optest.Uniform(optest.Seed(t), -0.5, 0.5, shape...) }
		weights := func(shape ...int) *graph.Value {
			return graph.Constant("", random(append([]int{directions}, shape...)...))
		}
		fastAndRight(t, optest.DefaultTolerance, func(s *sketch) []*graph.Value {
			time := optest.Extent(t, "time", 4)
			inputs := []*graph.Value{s.input(random(time, batch, 3)), weights(gates*size, 3), weights(gates*size, size), weights(2 * gates * size), nil}
			if rapid.Bool().Draw(t, "packed") {
				shortest := int32(rapid.IntRange(0, time).Draw(t, "shortest"))
				inputs[4] = s.input(tensor.Vector(rapid.SliceOfN(rapid.Int32Range(shortest, int32(time)), batch, batch).Draw(t, "lengths")...))
			}
			for range states {
				inputs = append(inputs, s.input(random(directions, batch, size)))
			}
			results := s.named(opType, attributes, 1+states, inputs[:rapid.IntRange(3, len(inputs)).Draw(t, "inputs")]...)
			return results[rapid.IntRange(0, 1).Draw(t, "first output"):]
		})
	})
}
