package optimize_test

import (
	"cmp"
	"math"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/bevrt/bevrt/graph"
	"github.com/bevrt/bevrt/internal/optimize"
	"github.com/bevrt/bevrt/ops"
	"github.com/bevrt/bevrt/ops/std"
	"github.com/bevrt/bevrt/tensor"
)

type net struct {
	graph.Graph
	memoryLimit int
}

func (n *net) input(typ tensor.Type, shape ...graph.Dim) *graph.Value {
	n.Inputs = append(n.Inputs, graph.Input("x", typ, shape...))
	return n.Inputs[len(n.Inputs)-1]
}

func (n *net) floats(shape ...int) *graph.Value {
	return n.input(tensor.Float32, graph.ShapeOf(shape...)...)
}

func (n *net) op(op any, inputs ...*graph.Value) *graph.Value {
	return n.Add("n"+strconv.Itoa(len(n.Nodes)), op, 1, inputs...)[0]
}

func (n *net) binary(fn std.BinaryFn, a, b *graph.Value) *graph.Value {
	return n.op(std.Binary{Fn: fn}, a, b)
}

func (n *net) relu(x *graph.Value) *graph.Value { return n.op(std.Unary{Fn: std.Relu}, x) }

func vector[T tensor.Element](values ...T) *graph.Value {
	return graph.Constant("", tensor.Vector(values...))
}

func (n *net) run(outputs ...*graph.Value) error {
	for _, v := range outputs {
		n.Outputs = append(n.Outputs, graph.Port{Name: v.Name, Value: v})
	}
	limit := cmp.Or(n.memoryLimit, math.MaxInt)
	return optimize.Run(&n.Graph, optimize.Options{Registry: ops.NewRegistry(), MemoryLimit: limit, Evaluate: func(n *graph.Node) (tensor.List, error) {
		var inputs tensor.List
		for _, v := range n.Inputs {
			inputs = append(inputs, v.Const)
		}
		return ops.Evaluate(n.Op.(ops.Op), len(n.Outputs), inputs...)
	}})
}

// want optimises the graph for the given outputs, and checks the operators that are left.
func (n *net) want(t *testing.T, operators string, outputs ...*graph.Value) {
	t.Helper()
	if err := n.run(outputs...); err != nil {
		t.Fatal(err)
	}
	var got []string
	for _, node := range n.Nodes {
		got = append(got, node.OpType)
	}
	if strings.Join(got, " ") != operators {
		t.Fatalf("got\n%vwant %s", &n.Graph, operators)
	}
}

func TestFoldingMergingAndPruning(t *testing.T) {
	var n net
	x := n.floats(2)
	n.relu(x)
	three := n.binary(std.Add, vector[float32](1), vector[float32](2))
	other := n.binary(std.Sub, vector[float32](4), vector[float32](1))
	n.want(t, "Mul Add", n.binary(std.Add, n.binary(std.Mul, x, three), n.binary(std.Mul, x, other)))
	if got := tensor.Data[float32](n.Nodes[0].Inputs[1].Const); got[0] != 3 {
		t.Errorf("folded to %v", got)
	}
}

func TestFoldingIsBounded(t *testing.T) {
	var n net
	vast := n.op(std.Expand{}, vector[float32](1), vector[int64](1<<18, 1<<18))
	n.want(t, "Relu", n.relu(vast))
}

func TestFoldingSkipsEmptyResults(t *testing.T) {
	var n net
	empty := graph.Constant("", tensor.New(tensor.Float32, 1<<36, 0))
	n.want(t, "", n.op(std.LayerNormalization{Axis: 1}, empty, graph.Constant("", tensor.New(tensor.Float32, 0))))
}

func TestFoldingKeepsToTheMemoryLimit(t *testing.T) {
	for limit, left := range map[int]string{1 << 20: "Relu", 16 << 20: ""} {
		n := net{memoryLimit: limit}
		n.want(t, left, n.relu(n.op(std.Expand{}, vector[float32](1), vector[int64](1<<10, 1<<10))))
	}
}

func TestFoldingIsBoundedInArithmetic(t *testing.T) {
	var n net
	square := n.op(std.Expand{}, vector[float32](1), vector[int64](1<<12, 1<<12))
	n.want(t, "MatMul", n.op(std.MatMul{}, square, square))
}

func TestSymbolsSurviveShapeArithmetic(t *testing.T) {
	var n net
	x := n.input(tensor.Float32, (&graph.Symbol{Name: "N"}).Dim(), graph.Fixed(6))
	shape := n.op(std.Shape{}, x)
	rows, columns := n.op(std.Gather{}, shape, vector[int64](0)), n.op(std.Gather{}, shape, vector[int64](1))
	target := n.op(std.Concat{}, n.binary(std.Mul, rows, vector[int64](2)), n.binary(std.Div, columns, vector[int64](2)))
	target = n.op(std.Where{}, n.binary(std.Equal, target, vector[int64](-1, -1)), vector[int64](1, 1), target)
	if err := n.run(n.op(std.Reshape{}, x, target), columns); err != nil {
		t.Fatal(err)
	}
	if got := n.Outputs[0].Value.String(); got != "float32[2*N,3]" || n.Outputs[1].Value.Const == nil {
		t.Errorf("got %s from\n%v", got, &n.Graph)
	}
}

func TestEpilogue(t *testing.T) {
	var n net
	x, weight := n.floats(3, 2), graph.Constant("", tensor.New(tensor.Float32, 2, 2))
	y := n.binary(std.Add, vector[float32](1, 2), n.op(std.MatMul{}, x, weight))
	y = n.op(std.BatchNormalization{}, y, vector[float32](4, 6), vector[float32](1, 1), vector[float32](0, 1), vector[float32](4, 4))
	n.want(t, "MatMul+Add+Clip", n.relu(n.binary(std.Add, x, y)))
	fused := n.Nodes[0].Op.(ops.Fused)
	if !slices.Equal(fused.Scale, []float32{2, 3}) || !slices.Equal(fused.Shift, []float32{3, 4}) {
		t.Errorf("got %+v", fused.Epilogue)
	}
	if got := n.Nodes[0].Sources; !reflect.DeepEqual(got, []string{"n0", "n1", "n2", "n3", "n4"}) {
		t.Errorf("it stands for %q", got)
	}
}

func TestEpilogueKeepsTheOrderOfOperations(t *testing.T) {
	for want, tail := range map[string]func(n *net, x, y *graph.Value) []*graph.Value{
		"MatMul Relu": func(n *net, _, y *graph.Value) []*graph.Value { return []*graph.Value{y, n.relu(y)} },
		"MatMul Sub": func(n *net, _, y *graph.Value) []*graph.Value {
			return []*graph.Value{n.binary(std.Sub, vector[float32](1), y)}
		},
		"MatMul+Clip Add": func(n *net, x, y *graph.Value) []*graph.Value { return []*graph.Value{n.binary(std.Add, n.relu(y), x)} },
		"MatMul+Add Mul": func(n *net, x, y *graph.Value) []*graph.Value {
			return []*graph.Value{n.binary(std.Mul, n.binary(std.Add, y, x), vector[float32](2))}
		},
	} {
		var n net
		x := n.floats(2, 2)
		n.want(t, want, tail(&n, x, n.op(std.MatMul{}, x, x))...)
	}
}

func TestSpelledOutLayerNorm(t *testing.T) {
	for axis, want := range []string{"ReduceMean Sub Pow ReduceMean Add Sqrt Div Mul Add", "LayerNormalization"} {
		var n net
		x, mean := n.floats(3, 2), std.Reduce{Fn: std.ReduceMean, Axes: []int{axis}, KeepDims: true}
		centred := n.binary(std.Sub, x, n.op(mean, x))
		variance := n.op(mean, n.binary(std.Pow, centred, vector[float32](2)))
		y := n.binary(std.Div, centred, n.op(std.Unary{Fn: std.Sqrt}, n.binary(std.Add, variance, vector[float32](0.5))))
		n.want(t, want, n.binary(std.Add, n.binary(std.Mul, y, vector[float32](2, 3)), vector[float32](4, 5)))
		if norm, ok := n.Nodes[0].Op.(std.LayerNormalization); ok {
			scale, bias := tensor.Data[float32](n.Nodes[0].Inputs[1].Const), tensor.Data[float32](n.Nodes[0].Inputs[2].Const)
			if norm.Epsilon != 0.5 || !slices.Equal(scale, []float32{2, 3}) || !slices.Equal(bias, []float32{4, 5}) {
				t.Errorf("got %+v, %v, %v", norm, scale, bias)
			}
		}
	}
}

func TestSliceAssignmentBecomesCopies(t *testing.T) {
	for want, indices := range map[string][]int64{
		"Slice Reshape Slice Concat Slice Concat": {1, 0, 1, 1},
		"ScatterND": {1, 1, 1, 0},
	} {
		var n net
		n.want(t, want, n.op(std.ScatterND{}, n.floats(2, 3), graph.Constant("", tensor.Of(indices, 2, 2)), n.floats(2)))
	}
}

func TestHalvesAreWidenedBetweenExplicitCasts(t *testing.T) {
	var n net
	x := n.relu(n.relu(n.input(tensor.Float16, graph.Fixed(2))))
	rounded := n.op(std.Cast{To: tensor.Float16}, n.floats(2))
	n.want(t, "Cast Relu Relu Cast Cast Add Cast", n.binary(std.Add, x, rounded))
	if got := n.Outputs[0].Value.Type; got != tensor.Float16 {
		t.Errorf("the output is %v", got)
	}
}

type endless struct{}

func (endless) Expand(p ops.Patch) error {
	p.Replace(p.Add(endless{}, p.Node().Inputs...))
	return nil
}

func TestEndlessExpansionIsAnError(t *testing.T) {
	var n net
	if err := n.run(n.op(endless{}, n.floats())); err == nil || !strings.Contains(err.Error(), "does not end") {
		t.Errorf("got %v", err)
	}
}
