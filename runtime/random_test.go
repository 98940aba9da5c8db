package runtime_test

import (
	"context"
	"slices"
	"strconv"
	"testing"

	"pgregory.net/rapid"

	"github.com/bevrt/bevrt/accel/cuda/cudatest"
	"github.com/bevrt/bevrt/graph"
	"github.com/bevrt/bevrt/internal/seeded"
	"github.com/bevrt/bevrt/ops"
	"github.com/bevrt/bevrt/ops/std"
	"github.com/bevrt/bevrt/plugins/optest"
	"github.com/bevrt/bevrt/runtime"
	"github.com/bevrt/bevrt/tensor"
)

// randomNet grows a graph of rank-4 values, and computes each by its reference kernel as
// it goes. The expected values therefore owe nothing to the optimiser or the planner.
type randomNet struct {
	net
	t      *rapid.T
	values []*graph.Value
	known  map[*graph.Value]*tensor.Tensor
}

func (r *randomNet) apply(op ops.Op, inputs ...*graph.Value) {
	arguments := make(tensor.List, len(inputs))
	for i, v := range inputs {
		if arguments[i] = v.Const; v.Const == nil {
			arguments[i] = r.known[v]
		}
	}
	results, err := ops.Evaluate(op, 1, arguments...)
	check(r.t, err)
	if size := results[0].Size(); size > 0 && size < 1<<14 {
		v := r.op(op, inputs...)
		r.values, r.known[v] = append(r.values, v), results[0]
	}
}

func (r *randomNet) draw(low, high int) int { return rapid.IntRange(low, high).Draw(r.t, "n") }

// weights lie within ±scale, which keeps deep graphs within one tolerance.
func (r *randomNet) weights(scale float32, shape ...int) *graph.Value {
	return constant(optest.Uniform(uint64(len(r.Nodes)), -scale, scale, shape...))
}

// pick favours recent values, which makes the chains that fusions look for.
func (r *randomNet) pick(accept func(tensor.Shape) bool) *graph.Value {
	candidates := slices.DeleteFunc(slices.Clone(r.values), func(v *graph.Value) bool { return !accept(r.known[v].Shape()) })
	return candidates[len(candidates)-1-r.draw(0, len(candidates)-1)]
}

func (r *randomNet) grow() {
	x := r.pick(func(tensor.Shape) bool { return true })
	shape, axis := r.known[x].Shape(), r.draw(0, 3)
	switch r.draw(0, 12) {
	case 0, 1:
		side, filters := 1+2*r.draw(0, 1), rapid.SampledFrom([]int{shape[1], 3, 16}).Draw(r.t, "filters")
		conv, err := registry.parse("Conv", graph.Attributes{"pads": slices.Repeat([]int64{int64(side / 2)}, 4)})
		check(r.t, err)
		r.apply(conv, x, r.weights(1/float32(side*shape[1]), filters, shape[1], side, side), r.weights(1, filters))
	case 2:
		r.apply(std.MatMul{}, x, r.weights(1/float32(shape[3]), shape[3], shape[3]))
	case 3:
		r.apply(std.Unary{Fn: rapid.SampledFrom([]std.UnaryFn{std.Relu, std.Sigmoid}).Draw(r.t, "fn")}, x)
	case 4:
		r.apply(std.Binary{Fn: std.Add}, x, r.pick(shape.Equal))
	case 5:
		along := []int{1, 1, 1, 1}
		along[axis] = shape[axis]
		operands := rapid.Permutation([]*graph.Value{x, r.weights(1, along...)}).Draw(r.t, "operands")
		r.apply(std.Binary{Fn: rapid.SampledFrom([]std.BinaryFn{std.Add, std.Sub, std.Mul}).Draw(r.t, "fn")}, operands...)
	case 6:
		r.apply(std.Transpose{Perm: rapid.Permutation([]int{0, 1, 2, 3}).Draw(r.t, "perm")}, x)
	case 7:
		step := rapid.SampledFrom([]int64{1, 2, -1}).Draw(r.t, "step")
		r.apply(std.Slice{}, x, ints(int64(r.draw(0, shape[axis]-1))), ints(step*1000), ints(int64(axis)), ints(step))
	case 8:
		target := rapid.Permutation(slices.Clone(shape)).Draw(r.t, "shape")
		target[axis] = -1
		r.apply(std.Reshape{}, x, ints(tensor.Cast[int64](target)...))
	case 9, 10:
		r.apply(std.Concat{Axis: axis}, x, r.pick(func(other tensor.Shape) bool {
			return other[:axis].Equal(shape[:axis]) && other[axis+1:].Equal(shape[axis+1:])
		}))
	case 11:
		r.apply(std.Softmax{Axis: axis}, x)
	case 12:
		variance := constant(optest.Uniform(1, 0.5, 2, shape[1]))
		r.apply(std.BatchNormalization{Epsilon: 1e-3}, x, r.weights(1, shape[1]), r.weights(2, shape[1]), r.weights(0.5, shape[1]), variance)
	}
}

type standardOps struct{ *ops.Registry }

var registry = standardOps{ops.NewRegistry(std.Ops()...)}

func (s standardOps) parse(name string, attrs graph.Attributes) (ops.Op, error) {
	def, _ := s.Lookup("", name, 17)
	op, err := def.Parse(attrs, 17)
	return op.(ops.Op), err
}

func TestRandomGraphsMatchNodeByNodeEvaluation(t *testing.T) { checkRandomGraphs(t, runtime.Config{}) }

func TestRandomGraphsOnGPU(t *testing.T) {
	checkRandomGraphs(t, runtime.Config{Device: cudatest.GPU(t)})
}

func checkRandomGraphs(t *testing.T, config runtime.Config) {
	t.Helper()
	seeded.Check(t, func(t *rapid.T) {
		r := &randomNet{t: t, known: map[*graph.Value]*tensor.Tensor{}}
		data := optest.Random(1, r.draw(1, 3), 16, r.draw(1, 6), r.draw(1, 6))
		shape := graph.ShapeOf(data.Shape()...)
		if axis := r.draw(0, 7); axis < 4 {
			shape[axis] = rows
		}
		x := r.input("x", shape...)
		r.values, r.known[x] = []*graph.Value{x}, data
		for range 4 + r.draw(0, 26) {
			r.grow()
		}
		for i := range r.draw(1, 3) {
			r.output(strconv.Itoa(i), r.pick(func(tensor.Shape) bool { return true }))
		}
		engine, err := r.compile(config)
		check(t, err)
		defer func() { check(t, engine.Close()) }()
		for range 2 { // the second run finds the first one's leftovers in its memory
			out, err := engine.Run(context.Background(), runtime.Inputs{"x": data})
			check(t, err)
			for _, port := range r.Outputs {
				if _, err := (tensor.Tolerance{Abs: 2e-4, Rel: 1e-3}).Compare(out[port.Name], r.known[port.Value]); err != nil {
					t.Fatalf("output %s of\n%v%v", port.Name, &r.Graph, err)
				}
			}
		}
	})
}
