package runtime_test

import (
	"context"
	"errors"
	"slices"
	"sync"
	"testing"

	"github.com/bevrt/bevrt/graph"
	"github.com/bevrt/bevrt/ops"
	"github.com/bevrt/bevrt/ops/std"
	"github.com/bevrt/bevrt/runtime"
	"github.com/bevrt/bevrt/tensor"
)

func floats(values ...float32) *tensor.Tensor { return tensor.Vector(values...) }

// sum is y = a + b over vectors of one varying length.
func sum() *net {
	var n net
	n.output("y", n.binary(std.Add, n.input("a", rows), n.input("b", rows)))
	return &n
}

func TestBadInputsAreNamed(t *testing.T) {
	engine, one := sum().engine(t), floats(1)
	for want, in := range map[string]runtime.Inputs{
		`input "b" (float32[rows]) is missing`:             {"a": one},
		`no input "B"; it takes ["a" "b"]`:                 {"a": one, "B": one},
		`input "b" is int64[1], want float32[rows]`:        {"a": one, "b": tensor.Vector[int64](1)},
		`input "a" is float32[1,1], want float32[rows]`:    {"a": tensor.New(tensor.Float32, 1, 1), "b": one},
		`want float32[rows] with rows = 1 as in input "a"`: {"a": one, "b": floats(1, 2)},
		`input "a" is not usable: shape [2] needs 2`:       {"a": tensor.Of([]float32{1}, 2), "b": one},
	} {
		_, err := engine.Run(t.Context(), in)
		wantError(t, err, want)
	}
	out, err := engine.Run(t.Context(), runtime.Inputs{"a": one, "b": one})
	check(t, err)
	wantFloats(t, out["y"], 2)
}

func TestBadModelsAreNamed(t *testing.T) {
	var unknown net
	x := unknown.input("x", graph.Fixed(2))
	for _, name := range []string{"Lift", "Splat", "Lift"} {
		node := &graph.Node{Name: "my " + name, Domain: "vendor", OpType: name, Inputs: []*graph.Value{x}}
		x = &graph.Value{Name: name}
		node.SetOutputs(x)
		unknown.Nodes = append(unknown.Nodes, node)
	}
	unknown.output("y", x)
	_, err := unknown.compile(runtime.Config{})
	var unsupported *runtime.UnsupportedError
	if !errors.As(err, &unsupported) || len(unsupported.Operators) != 2 || unsupported.Operators[0].Count != 2 {
		t.Errorf("got %v", err)
	}
	wantError(t, err, `"Splat" (domain "vendor", opset 0) at node "my Splat"`)

	unknown.Nodes = unknown.Nodes[:1]
	unknown.Outputs[0].Value = unknown.Nodes[0].Outputs[0]
	unknown.Nodes[0].Domain, unknown.Nodes[0].OpType, unknown.Nodes[0].Attrs = "", "Relu", graph.Attributes{"slope": int64(1)}
	_, err = unknown.compile(runtime.Config{})
	wantError(t, err, `node "my Lift" (Relu): unknown attribute "slope"`)

	var clash net
	clash.output("y", clash.binary(std.Add, clash.input("a", graph.Fixed(2)), clash.input("b", graph.Fixed(3))))
	_, err = clash.compile(runtime.Config{})
	wantError(t, err, `node "n0" (Add): shapes [2] and [3] do not broadcast`)

	var huge net
	huge.output("y", huge.binary(std.Add, huge.input("a", graph.Fixed(1<<18), graph.Fixed(1)), huge.input("b", graph.Fixed(1<<18))))
	_, err = huge.compile(runtime.Config{})
	wantError(t, err, "needs 262144 MiB, above the memory limit")
}

func TestCallerOwnedOutputs(t *testing.T) {
	c, err := sum().engine(t).NewContext()
	check(t, err)
	mine := make([]float32, 3)
	out := runtime.Outputs{"y": floats(mine...)}
	check(t, c.Run(t.Context(), runtime.Inputs{"a": floats(1, 2), "b": floats(10, 20)}, out))
	wantFloats(t, out["y"], 11, 22)
	check(t, c.Run(t.Context(), runtime.Inputs{"a": floats(), "b": floats()}, out))
	wantFloats(t, out["y"])
	check(t, c.Run(t.Context(), runtime.Inputs{"a": floats(1, 2, 3), "b": floats(1, 1, 1)}, out))
	wantFloats(t, floats(mine...), 2, 3, 4)
	long := runtime.Inputs{"a": floats(1, 2, 3, 4), "b": floats(0, 0, 0, 1)}
	check(t, c.Run(t.Context(), long, out))
	wantFloats(t, out["y"], 1, 2, 3, 5)

	short := runtime.Inputs{"a": floats(1), "b": floats(1)}
	if allocations := testing.AllocsPerRun(10, func() {
		check(t, errors.Join(c.Run(context.Background(), short, out), c.Run(context.Background(), long, out)))
	}); allocations > 0 {
		t.Errorf("warm runs of changing size allocate %v times", allocations)
	}
	wantError(t, c.Run(t.Context(), long, runtime.Outputs{"z": floats()}), `no output "z"; it has ["y"]`)
	wantError(t, c.Run(t.Context(), long, runtime.Outputs{"y": tensor.Vector[int32]()}), `"y" is int32[0], want a dense float32[rows]`)
}

func TestAnOutputCanFeedTheNextRun(t *testing.T) {
	var n net
	state := n.input("state", graph.Fixed(2), graph.Fixed(2))
	n.output("next", n.op(std.Transpose{}, state))
	n.output("twice", n.binary(std.Add, state, state))
	c, err := n.engine(t).NewContext()
	check(t, err)
	out := runtime.Outputs{"next": tensor.Of([]float32{1, 2, 3, 4}, 2, 2)}
	check(t, c.Run(t.Context(), runtime.Inputs{"state": out["next"]}, out))
	wantFloats(t, out["next"], 1, 3, 2, 4)
	wantFloats(t, out["twice"], 2, 4, 6, 8)
	wantError(t, c.Run(t.Context(), runtime.Inputs{"state": out["next"]}, runtime.Outputs{"next": out["twice"], "twice": out["twice"]}), "share memory")
	wantError(t, c.Run(t.Context(), runtime.Inputs{"state": out["next"]}, runtime.Outputs{"next": floats(1)}), "want a dense float32[2,2]")
}

func TestDefaultsCanBeOverridden(t *testing.T) {
	var n net
	x, gain := n.input("x", graph.Fixed(1)), graph.Constant("gain", floats(3))
	n.Inputs = append(n.Inputs, gain)
	n.output("y", n.binary(std.Mul, x, n.op(std.Unary{Fn: std.Neg}, gain)))
	engine := n.engine(t)
	if len(engine.Steps()) != 1 || !engine.Inputs()[1].Optional {
		t.Errorf("the default is not folded: %v", engine.Steps())
	}
	for _, c := range []struct {
		in   runtime.Inputs
		want float32
	}{{runtime.Inputs{"x": floats(2)}, -6}, {runtime.Inputs{"x": floats(2), "gain": floats(5)}, -10}, {runtime.Inputs{"x": floats(2)}, -6}} {
		out, err := engine.Run(t.Context(), c.in)
		check(t, err)
		wantFloats(t, out["y"], c.want)
	}
}

// hook copies its input after calling a function.
type hook struct{ Before func(*ops.Call) error }

func (hook) Infer(c *ops.Check) error { return ops.Copy{}.Infer(c) }

func (h hook) Reference(c *ops.Call) error {
	return errors.Join(h.Before(c), ops.Copy{}.Reference(c))
}

func hooked(before func(*ops.Call) error) *net {
	var n net
	n.output("y", n.op(hook{before}, n.input("x", graph.Fixed(1))))
	return &n
}

func TestAContextSurvivesPanicsAndCancellation(t *testing.T) {
	var action func()
	c, err := hooked(func(*ops.Call) error { action(); return nil }).engine(t).NewContext()
	check(t, err)
	in, out := runtime.Inputs{"x": floats(7)}, runtime.Outputs{}

	action = func() { panic("bad plugin") }
	wantError(t, c.Run(t.Context(), in, out), `node "n0" (hook): the kernel panicked: bad plugin`)

	ctx, cancel := context.WithCancel(t.Context())
	action = cancel
	if err := c.Run(ctx, in, out); !errors.Is(err, context.Canceled) {
		t.Errorf("got %v", err)
	}

	action = func() { wantError(t, c.Run(t.Context(), in, out), "already running") }
	check(t, c.Run(t.Context(), in, out))
	wantFloats(t, out["y"], 7)
}

func TestCloseStopsARunInProgress(t *testing.T) {
	started := make(chan struct{})
	engine := hooked(func(c *ops.Call) error {
		close(started)
		for c.Err() == nil {
			continue
		}
		return c.Err()
	}).engine(t)
	go func() {
		<-started
		_ = engine.Close()
	}()
	for range 2 {
		if _, err := engine.Run(t.Context(), runtime.Inputs{"x": floats(1)}); !errors.Is(err, runtime.ErrClosed) {
			t.Errorf("got %v", err)
		}
	}
}

func TestConcurrentRuns(t *testing.T) {
	engine := sum().engine(t)
	var callers sync.WaitGroup
	for caller := range 8 {
		callers.Go(func() {
			for length := range 50 {
				x := tensor.New(tensor.Float32, 1000*length+1)
				tensor.Data[float32](x)[1000*length] = float32(caller)
				out, err := engine.Run(t.Context(), runtime.Inputs{"a": x, "b": x})
				if err != nil || tensor.Data[float32](out["y"])[1000*length] != float32(2*caller) {
					t.Errorf("caller %d got another's result: %v", caller, err)
				}
			}
		})
	}
	callers.Wait()
}

func TestChosenOutputs(t *testing.T) {
	var n net
	n.output("y", n.op(hook{func(*ops.Call) error { return errors.New("not wanted") }}, n.op(std.Unary{Fn: std.Neg}, n.input("x", graph.Fixed(1)))))
	engine, err := n.compile(runtime.Config{Outputs: []string{"n0:0"}})
	check(t, err)
	out, err := engine.Run(t.Context(), runtime.Inputs{"x": floats(4)})
	check(t, errors.Join(err, engine.Close()))
	wantFloats(t, out["n0:0"], -4)
}

func BenchmarkOneNode(b *testing.B) {
	var n net
	n.output("y", n.op(std.Unary{Fn: std.Relu}, n.input("x", graph.Fixed(4))))
	engine, err := n.compile(runtime.Config{})
	check(b, err)
	c, err := engine.NewContext()
	check(b, err)
	in, out := runtime.Inputs{"x": floats(1, 2, 3, 4)}, runtime.Outputs{}
	b.ReportAllocs()
	for b.Loop() {
		check(b, c.Run(context.Background(), in, out))
	}
	check(b, engine.Close())
}

func TestAVaryingOutputGoesStraightToTheCaller(t *testing.T) {
	var n net
	x := n.input("x", rows)
	n.output("y", n.op(std.Concat{}, n.binary(std.Add, x, x), x))
	c, err := n.engine(t).NewContext()
	check(t, err)
	var written uint64
	c.Observe(func(e runtime.Event) { written = e.Outputs[0].Extent().Address() })
	out := runtime.Outputs{"y": tensor.New(tensor.Float32, 8)}
	check(t, c.Run(t.Context(), runtime.Inputs{"x": tensor.Vector[float32](1, 2)}, out))
	if written != out["y"].Extent().Address() {
		t.Error("the result was computed elsewhere and copied")
	}
	check(t, c.Run(t.Context(), runtime.Inputs{"x": out["y"]}, out)) // now it must not be, or it would overwrite the input
	if got, want := tensor.Data[float32](out["y"]), []float32{4, 8, 2, 4, 2, 4, 1, 2}; !slices.Equal(got, want) {
		t.Errorf("the result is %v, want %v", got, want)
	}
}
