package fused_test

import (
	"context"
	"fmt"
	"math"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/bevrt/bevrt"
	"github.com/bevrt/bevrt/graph"
	"github.com/bevrt/bevrt/internal/seeded"
	"github.com/bevrt/bevrt/ops/fused"
	"github.com/bevrt/bevrt/ops/std"
	"github.com/bevrt/bevrt/plugins/optest"
	"github.com/bevrt/bevrt/tensor"
)

// model builds a graph, with random data for its inputs and weights.
type model struct {
	graph.Graph
	data bevrt.Inputs
	seed uint64
}

func (m *model) random(shape ...int) *tensor.Tensor {
	m.seed++
	return optest.Uniform(m.seed, -1, 1, shape...)
}

func (m *model) input(shape ...int) *graph.Value {
	v := graph.Input(fmt.Sprint("in", len(m.Inputs)), tensor.Float32, graph.ShapeOf(shape...)...)
	m.Inputs, m.data[v.Name] = append(m.Inputs, v), m.random(shape...)
	return v
}

func (m *model) apply(op any, inputs ...*graph.Value) *graph.Value {
	return m.Add(fmt.Sprint("node", len(m.Nodes)), op, 1, inputs...)[0]
}

func (m *model) unary(fn std.UnaryFn, x *graph.Value) *graph.Value {
	return m.apply(std.Unary{Fn: fn}, x)
}

func (m *model) binary(fn std.BinaryFn, x, y *graph.Value) *graph.Value {
	return m.apply(std.Binary{Fn: fn}, x, y)
}

func (m *model) product(x, y *graph.Value) *graph.Value { return m.apply(std.MatMul{}, x, y) }

func constant(t *tensor.Tensor) *graph.Value { return graph.Constant("constant", t) }
func number(x float32) *graph.Value          { return constant(tensor.Scalar(x)) }
func ints(values ...int64) *graph.Value      { return constant(tensor.Vector(values...)) }

type values = []*graph.Value

// compare runs a model as written and as optimised, and returns the latter's steps with their shapes.
func compare(t optest.T, build func(m *model) values) (steps []string) {
	t.Helper()
	m := &model{data: bevrt.Inputs{}}
	for i, v := range build(m) {
		m.Outputs = append(m.Outputs, graph.Port{Name: fmt.Sprint("out", i), Value: v})
	}
	run := func(options ...bevrt.Option) bevrt.Outputs {
		engine, err := bevrt.New(&m.Graph, append(options, bevrt.WithThreads(1))...)
		if err != nil {
			t.Fatal(err)
		}
		defer engine.Close()
		out, err := engine.Run(context.Background(), m.data)
		if err != nil {
			t.Fatal(err)
		}
		steps = nil
		for _, step := range engine.Steps() {
			steps = append(steps, step.Op+step.Outputs[0].Shape.String())
		}
		return out
	}
	want := run(bevrt.WithReference())
	for name, got := range run() {
		if _, err := optest.DefaultTolerance.Compare(got, want[name]); err != nil {
			t.Fatal(name, steps, err)
		}
	}
	return steps
}

func TestRules(t *testing.T) {
	attend := func(m *model, scores *graph.Value, axis int) *graph.Value {
		return m.product(m.apply(std.Softmax{Axis: axis}, scores), m.input(2, 9, 3))
	}
	for name, c := range map[string]struct {
		build func(m *model) values
		steps []string
	}{
		"a diamond is one chain": {func(m *model) values {
			x := m.binary(std.Add, m.input(40, 30), m.input(30))
			return values{m.apply(std.Clip{}, m.binary(std.Mul, x, m.unary(std.Tanh, x)), nil, number(0.5))}
		}, []string{"Add+Tanh+Mul+Min[40,30]"}},
		"gates of the value itself are activations": {func(m *model) values {
			x := m.input(40, 30)
			ramp := func(slope float32) *graph.Value {
				return m.apply(std.Unary{Fn: std.HardSigmoid, Alpha: slope, Beta: 0.5}, x)
			}
			return values{
				m.binary(std.Mul, x, m.unary(std.Sigmoid, x)), m.binary(std.Mul, ramp(1.0/6), x),
				m.binary(std.Mul, x, ramp(0.2)), m.binary(std.Mul, x, m.unary(std.Sigmoid, m.input(40, 30))),
			}
		}, []string{"Swish[40,30]", "HardSwish[40,30]", "HardSigmoid+Mul[40,30]", "Sigmoid+Mul[40,30]"}},
		"Mish is a gate too": {func(m *model) values {
			x := m.input(40, 30)
			return values{m.binary(std.Mul, x, m.unary(std.Tanh, m.unary(std.Softplus, x))), m.binary(std.Mul, x, m.unary(std.Tanh, m.unary(std.Exp, x)))}
		}, []string{"Mish[40,30]", "Exp+Tanh+Mul[40,30]"}},
		"Gelu may have its half anywhere": {func(m *model) values {
			gate := func(x *graph.Value, root float32) *graph.Value {
				return m.binary(std.Add, m.unary(std.Erf, m.binary(std.Div, x, number(root))), number(1))
			}
			x, y, z := m.input(40, 30), m.input(40, 30), m.input(40, 30)
			return values{
				m.binary(std.Mul, m.binary(std.Mul, x, gate(x, math.Sqrt2)), number(0.5)),
				m.binary(std.Mul, y, m.binary(std.Mul, number(0.5), gate(y, math.Sqrt2))),
				m.binary(std.Mul, m.binary(std.Mul, z, number(0.5)), gate(z, 1.4)),
			}
		}, []string{"Gelu[40,30]", "Gelu[40,30]", "Mul+Div+Erf+Add+Mul[40,30]"}},
		"a value with another reader stays": {func(m *model) values {
			x := m.unary(std.Exp, m.input(40, 30))
			return values{x, m.unary(std.Sqrt, x)}
		}, []string{"Exp[40,30]", "Sqrt[40,30]"}},
		"a small producer is not repeated": {func(m *model) values {
			return values{m.binary(std.Mul, m.input(40, 30), m.unary(std.Exp, m.input(30)))}
		}, []string{"Exp[30]", "Mul[40,30]"}},
		"a repeated matrix is multiplied once": {func(m *model) values {
			x := m.unary(std.Tanh, m.apply(std.Expand{}, m.input(1, 50, 8), ints(6, 50, 8)))
			y := m.binary(std.Add, m.product(x, constant(m.random(8, 4))), constant(m.random(4)))
			return values{m.binary(std.Mul, y, m.input(6, 50, 4))}
		}, []string{"Tanh[1,50,8]", "MatMul[1,50,4]", "Mul[6,50,4]"}},
		"a repeated depth is multiplied in full": {func(m *model) values {
			return values{m.product(m.apply(std.Expand{}, m.input(5, 1), ints(5, 8)), m.input(8, 4))}
		}, []string{"Copy[5,8]", "MatMul[5,4]"}},
		"a uniform constant keeps its shape": {func(m *model) values {
			return values{m.binary(std.Max, m.input(30), constant(tensor.New(tensor.Float32, 40, 30)))}
		}, []string{"Max[30]", "Copy[40,30]"}},
		"neighbouring parts are not copied": {func(m *model) values {
			parts := m.Add("split", std.Split{Axis: 1}, 3, m.input(2, 9, 4))
			return values{m.unary(std.Exp, m.apply(std.Concat{Axis: -2}, parts[1], parts[2]))}
		}, []string{"Exp[2,6,4]"}},
		"parts out of order, or joined another way, are": {func(m *model) values {
			parts := m.Add("split", std.Split{Axis: 1}, 3, m.input(2, 9, 4))
			return values{m.apply(std.Concat{Axis: 1}, parts[0], parts[2]), m.apply(std.Concat{Axis: 2}, parts[0], parts[1])}
		}, []string{"Concat[2,6,4]", "Concat[2,3,8]"}},
		"attention takes in every factor": {func(m *model) values {
			scores := m.product(m.binary(std.Mul, number(3), m.input(2, 5, 4)), m.binary(std.Div, m.input(2, 4, 9), number(0.5)))
			return values{attend(m, m.binary(std.Div, scores, number(2)), 2)}
		}, []string{"Attention[2,5,3]"}},
		"a softmax over queries is not attention": {func(m *model) values {
			return values{attend(m, m.product(m.input(2, 5, 4), m.input(2, 4, 9)), 1)}
		}, []string{"MatMul[2,5,9]", "Softmax[2,5,9]", "MatMul[2,5,3]"}},
		"biased scores are not attention": {func(m *model) values {
			return values{attend(m, m.binary(std.Add, m.product(m.input(2, 5, 4), m.input(2, 4, 9)), constant(m.random(9))), -1)}
		}, []string{"MatMul[2,5,9]", "Softmax[2,5,9]", "MatMul[2,5,3]"}},
	} {
		t.Run(name, func(t *testing.T) {
			if steps := compare(t, c.build); !slices.Equal(steps, c.steps) {
				t.Errorf("the steps are %q, want %q", steps, c.steps)
			}
		})
	}
}

// Long random programs pass the limits of one chain, and share values between chains and views.
func TestRulesKeepResults(t *testing.T) {
	seeded.Check(t, func(t *rapid.T) {
		compare(t, func(m *model) values {
			const side = 20
			pool := values{m.input(side, side), m.input(side), m.input(side, 1), m.input(), number(0.5)}
			pick := func() *graph.Value { return pool[len(pool)-1-rapid.IntRange(0, len(pool)-1).Draw(t, "back")] }
			square := func() *graph.Value { return m.apply(std.Expand{}, pick(), ints(side, side)) }
			steps := []func() *graph.Value{
				func() *graph.Value { return m.binary(std.Sub, pick(), pick()) },
				func() *graph.Value { return m.binary(std.Mul, pick(), m.input(side)) },
				func() *graph.Value { return m.unary(std.Abs, pick()) },
				func() *graph.Value { return m.apply(std.Clip{}, pick(), number(-1), number(1)) },
				func() *graph.Value { return m.apply(std.Where{}, m.binary(std.Less, pick(), pick()), pick(), pick()) },
				func() *graph.Value { return m.apply(std.Transpose{}, square()) },
				square,
			}
			for range rapid.IntRange(1, 60).Draw(t, "steps") {
				pool = append(pool, steps[rapid.IntRange(0, len(steps)-1).Draw(t, "step")]())
			}
			return values{pool[len(pool)-1], pick()}
		})
	})
}

func TestNewRowCountsAllocateNothing(t *testing.T) {
	m := &model{}
	x := graph.Input("x", tensor.Float32, (&graph.Symbol{Name: "rows"}).Dim(), graph.Fixed(6))
	y := m.apply(std.Concat{Axis: 1}, x, m.unary(std.Tanh, m.binary(std.Mul, x, constant(m.random(6)))))
	y = m.apply(fused.Attention{Scale: 1}, y, m.apply(std.Transpose{}, y), m.apply(std.Softmax{Axis: 0}, y))
	m.Inputs, m.Outputs = values{x}, []graph.Port{{Name: "y", Value: m.apply(std.Reduce{Fn: std.ReduceMean, Axes: []int{0}}, y)}}
	engine, err := bevrt.New(&m.Graph, bevrt.WithThreads(1))
	if err != nil {
		t.Fatal(err)
	}
	defer engine.Close()
	runner, err := engine.NewContext()
	if err != nil {
		t.Fatal(err)
	}
	frames, out := []bevrt.Inputs{{"x": m.random(300, 6)}, {"x": m.random(1, 6)}, {"x": m.random(77, 6)}}, bevrt.Outputs{}
	runAll := func() {
		for _, in := range frames {
			if err := runner.Run(context.Background(), in, out); err != nil {
				t.Fatal(err)
			}
		}
	}
	if runAll(); testing.AllocsPerRun(1, runAll) > 0 {
		t.Error("a warm run allocates")
	}
}
