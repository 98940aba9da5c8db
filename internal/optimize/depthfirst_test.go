package optimize_test

import (
	"testing"

	"github.com/bevrt/bevrt"
	"github.com/bevrt/bevrt/graph"
	"github.com/bevrt/bevrt/ops"
	"github.com/bevrt/bevrt/ops/std"
	"github.com/bevrt/bevrt/plugins/optest"
	"github.com/bevrt/bevrt/tensor"
)

func TestALargeBatchGoesThroughOneItemAtATime(t *testing.T) {
	const items, channels, side = 3, 32, 256
	def, _ := ops.NewRegistry(std.Ops()...).Lookup("", "Conv", 17)
	conv := func(n *net, x *graph.Value, from, to int) *graph.Value {
		return n.op(def.Prototype(), x, graph.Constant("", optest.Random(uint64(len(n.Nodes)), to, from, 1, 1)))
	}
	run := func(batch int, image []float32) (bevrt.Outputs, int) {
		var n net
		x := n.floats(batch, 2, side, side)
		wide := n.relu(conv(&n, x, 2, channels))
		n.Outputs = []graph.Port{{Name: "y", Value: n.binary(std.Add, x, conv(&n, wide, channels, 2))}}
		engine, err := bevrt.New(&n.Graph)
		if err != nil {
			t.Fatal(err)
		}
		defer engine.Close()
		out, err := engine.Run(t.Context(), bevrt.Inputs{"x": tensor.Of(image, batch, 2, side, side)})
		if err != nil {
			t.Fatal(err)
		}
		return out, engine.PlannedBytes()
	}
	const each = 2 * side * side
	images := tensor.Data[float32](optest.Random(1, items*each))
	together, planned := run(items, images)
	if whole := items * channels * side * side * 4; planned > whole/2 {
		t.Errorf("it plans %d bytes, though the whole batch's widest tensor has %d", planned, whole)
	}
	for item := range items {
		alone, _ := run(1, images[item*each:][:each])
		got := tensor.Of(tensor.Data[float32](together["y"])[item*each:][:each], 1, 2, side, side)
		if _, err := (tensor.Tolerance{}).Compare(got, alone["y"]); err != nil {
			t.Errorf("item %d: %v", item, err)
		}
	}
}
