package runtime_test

import (
	"testing"

	"github.com/bevrt/bevrt/graph"
	"github.com/bevrt/bevrt/ops/std"
	"github.com/bevrt/bevrt/plugins/optest"
	"github.com/bevrt/bevrt/runtime"
	"github.com/bevrt/bevrt/tensor"
)

// The first wide tensor is read as a residual and overwritten, and the last has a reader that needs it dense.
func TestLongRowsBetweenLayersAreSpreadOverTheCache(t *testing.T) {
	const wide, narrow = 256, 20
	var n net
	conv := func(x *graph.Value, from, to int) *graph.Value {
		return n.op(std.Conv{Group: 1}, x, constant(optest.Uniform(uint64(len(n.Nodes)), -0.1, 0.1, to, from, 1, 1)))
	}
	skip := conv(n.input("x", graph.Fixed(1), graph.Fixed(narrow), graph.Fixed(3), graph.Fixed(5)), narrow, wide)
	sum := n.binary(std.Add, conv(conv(skip, wide, narrow), narrow, wide), skip)
	n.output("y", n.op(std.Reshape{}, n.op(std.Transpose{Perm: []int{0, 2, 3, 1}}, conv(sum, wide, wide)), ints(-1)))
	in, got := runtime.Inputs{"x": optest.Random(1, 1, narrow, 3, 5)}, runtime.Outputs{}

	c, err := n.engine(t).NewContext()
	check(t, err)
	spread := 0
	c.Observe(func(e runtime.Event) {
		if out := e.Outputs[0]; out.Rank() == 4 && out.Stride(3) > wide {
			spread++
		}
	})
	check(t, c.Run(t.Context(), in, got))
	if spread != 2 {
		t.Errorf("%d tensors have gaps between their rows, want 2", spread)
	}
	reference, err := n.compile(runtime.Config{Reference: true})
	check(t, err)
	defer reference.Close()
	want, err := reference.Run(t.Context(), in)
	check(t, err)
	_, err = tensor.Tolerance{Abs: 1e-5}.Compare(got["y"], want["y"])
	check(t, err)
}
