package runtime_test

import (
	"io"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/bevrt/bevrt/accel/cpu"
	"github.com/bevrt/bevrt/graph"
	"github.com/bevrt/bevrt/ops/fused"
	"github.com/bevrt/bevrt/ops/std"
	"github.com/bevrt/bevrt/runtime"
	"github.com/bevrt/bevrt/tensor"
)

// net builds a graph by hand.
type net struct{ graph.Graph }

var rows = (&graph.Symbol{Name: "rows"}).Dim()

func (n *net) input(name string, shape ...graph.Dim) *graph.Value {
	n.Inputs = append(n.Inputs, graph.Input(name, tensor.Float32, shape...))
	return n.Inputs[len(n.Inputs)-1]
}

func (n *net) op(op any, inputs ...*graph.Value) *graph.Value {
	return n.Add("n"+strconv.Itoa(len(n.Nodes)), op, 1, inputs...)[0]
}

func (n *net) binary(fn std.BinaryFn, a, b *graph.Value) *graph.Value {
	return n.op(std.Binary{Fn: fn}, a, b)
}

func (n *net) output(name string, v *graph.Value) {
	n.Outputs = append(n.Outputs, graph.Port{Name: name, Value: v})
}

func constant(t *tensor.Tensor) *graph.Value { return graph.Constant("constant", t) }
func ints(values ...int64) *graph.Value      { return constant(tensor.Vector(values...)) }

type failer interface {
	Helper()
	Fatal(args ...any)
}

func (n *net) compile(config runtime.Config) (*runtime.Engine, error) {
	host, err := cpu.New(2)
	if err != nil {
		return nil, err
	}
	config.Host, config.Owned, config.Ops = host, []io.Closer{host}, slices.Concat(std.Ops(), config.Ops, fused.Ops())
	return runtime.New(&n.Graph, config)
}

func (n *net) engine(t *testing.T) *runtime.Engine {
	t.Helper()
	engine, err := n.compile(runtime.Config{})
	check(t, err)
	t.Cleanup(func() { check(t, engine.Close()) })
	return engine
}

func check(t failer, err error) {
	if t.Helper(); err != nil {
		t.Fatal(err)
	}
}

func wantError(t *testing.T, err error, want string) {
	if t.Helper(); err == nil || !strings.Contains(err.Error(), want) {
		t.Errorf("got error %v, want %s", err, want)
	}
}

func wantFloats(t *testing.T, got *tensor.Tensor, want ...float32) {
	if t.Helper(); !slices.Equal(tensor.Data[float32](got), want) {
		t.Errorf("got %v, want %v", tensor.Data[float32](got), want)
	}
}
