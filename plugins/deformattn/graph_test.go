package deformattn_test

import (
	"errors"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/bevrt/bevrt"
	"github.com/bevrt/bevrt/graph"
	"github.com/bevrt/bevrt/ops/std"
	"github.com/bevrt/bevrt/plugins/deformattn"
	"github.com/bevrt/bevrt/plugins/optest"
	"github.com/bevrt/bevrt/tensor"
)

// model builds a graph along with what to feed it.
type model struct {
	graph.Graph
	feed bevrt.Inputs
}

func newModel(in tensor.List) (*model, []*graph.Value) {
	m := &model{graph.Graph{Opsets: map[string]int{"": 13}}, bevrt.Inputs{}}
	values := make([]*graph.Value, len(in))
	for i, t := range in {
		values[i] = m.input(t)
	}
	return m, values
}

func (m *model) input(t *tensor.Tensor) *graph.Value {
	v := graph.Input("in"+strconv.Itoa(len(m.Inputs)), t.Type(), graph.ShapeOf(t.Shape()...)...)
	m.Inputs, m.feed[v.Name] = append(m.Inputs, v), t
	return v
}

// add applies a parsed operator, or one that is only named, as in a file.
func (m *model) add(op any, inputs ...*graph.Value) *graph.Value {
	out := m.Add("node"+strconv.Itoa(len(m.Nodes)), op, 1, inputs...)[0]
	if name, ok := op.(string); ok {
		out.Producer.OpType, out.Producer.Op = name, nil
	}
	return out
}

func (m *model) reshape(v *graph.Value, extents ...int64) *graph.Value {
	return m.add("Reshape", v, graph.Constant("", tensor.Vector(extents...)))
}

func (m *model) output(v *graph.Value) {
	m.Outputs = append(m.Outputs, graph.Port{Name: "out" + strconv.Itoa(len(m.Outputs)), Value: v})
}

// run returns the first output, and whether the plan pools attention.
func (m *model) run(t *testing.T, options ...bevrt.Option) (*tensor.Tensor, bool) {
	t.Helper()
	engine, err := bevrt.New(m.Clone(), options...)
	if err != nil {
		t.Fatal(err)
	}
	pooled := slices.ContainsFunc(engine.Steps(), func(s bevrt.Step) bool { return s.Operator == deformattn.Attention{Pooled: true} })
	out, err := engine.Run(t.Context(), m.feed)
	if err := errors.Join(err, engine.Close()); err != nil {
		t.Fatal(err)
	}
	return out["out0"], pooled
}

func TestPooling(t *testing.T) {
	sum, mul := std.Reduce{Fn: std.ReduceSum, Axes: []int{0}, KeepDims: true}, std.Binary{Fn: std.Mul}
	shares := tensor.Of([]float32{0, 0.25, 1, 0.75}, 2, 2, 1)
	type value = *graph.Value
	for name, c := range map[string]struct {
		after  func(m *model, attention value) value
		pooled bool
	}{
		"weighted sum":     {func(m *model, a value) value { return m.add(sum, m.add(mul, m.reshape(a, 2, 2, 4), m.input(shares))) }, true},
		"weights first":    {func(m *model, a value) value { return m.add(sum, m.add(mul, m.input(shares), m.reshape(a, 2, 2, 4))) }, true},
		"weights by query": {func(m *model, a value) value { return m.add(sum, m.add(mul, a, m.input(optest.Random(1, 2, 1, 1)))) }, true},
		"mean": {func(m *model, a value) value {
			return m.add(std.Reduce{Fn: std.ReduceMean, Axes: []int{-2}}, m.reshape(a, 2, 8))
		}, true},
		"weights by head": {func(m *model, a value) value { return m.add(sum, m.add(mul, a, m.input(optest.Random(1, 2, 1)))) }, false},
		"regrouped weights": {func(m *model, a value) value {
			return m.add(sum, m.add(mul, m.reshape(a, 2, 4, 2), m.input(optest.Random(1, 4, 1))))
		}, false},
		"regrouped batch": {func(m *model, a value) value { return m.add(sum, m.reshape(a, 4, 4)) }, false},
		"over queries":    {func(m *model, a value) value { return m.add(std.Reduce{Fn: std.ReduceSum, Axes: []int{1}}, a) }, false},
		"maximum":         {func(m *model, a value) value { return m.add(std.Reduce{Fn: std.ReduceMax, Axes: []int{0}}, a) }, false},
		"read twice":      {func(m *model, a value) value { return m.add(mul, m.add(sum, a), a) }, false},
	} {
		t.Run(name, func(t *testing.T) {
			m, in := newModel(twoLevels())
			m.output(c.after(m, m.add("MultiScaleDeformableAttnTRT", in...)))
			got, pooled := m.run(t)
			want, pooledInReference := m.run(t, bevrt.WithReference())
			if _, err := optest.DefaultTolerance.Compare(got, want); err != nil || pooled != c.pooled || pooledInReference {
				t.Errorf("pooled: %v, want %v; difference: %v", pooled, c.pooled, err)
			}
		})
	}
}

func TestSoftmaxOutsideIsNotRepeated(t *testing.T) {
	for _, constant := range []bool{false, true} {
		data := twoLevels()
		m, in := newModel(data)
		if constant {
			in[deformattn.Logits] = graph.Constant("logits", data[deformattn.Logits])
		}
		in[deformattn.Logits] = m.reshape(m.add("Softmax", m.reshape(in[deformattn.Logits], 8, 8)), 2, 2, 2, 8)
		m.output(m.add("MultiScaleDeformableAttnTRT2", in...))
		got, _ := m.run(t)
		if _, err := optest.DefaultTolerance.Compare(got, twoLevelsResult); err != nil {
			t.Errorf("with constant logits %v: %v", constant, err)
		}
	}
}

func TestFourInputsAreRefused(t *testing.T) {
	m, in := newModel(slices.Delete(twoLevels(), 2, 3))
	m.output(m.add("MultiScaleDeformableAttnTRT", in...))
	const want = `node "node0" (MultiScaleDeformableAttnTRT): this is the four-input form`
	if _, err := bevrt.New(&m.Graph); err == nil || !strings.Contains(err.Error(), want) {
		t.Errorf("the error is %v, want %q", err, want)
	}
}
