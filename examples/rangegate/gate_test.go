package rangegate_test

import (
	"context"
	"fmt"
	"math"
	"testing"

	"pgregory.net/rapid"

	"example.com/rangegate"
	"github.com/bevrt/bevrt"
	"github.com/bevrt/bevrt/graph"
	"github.com/bevrt/bevrt/plugins/optest"
	"github.com/bevrt/bevrt/tensor"
)

func rows(v ...float32) tensor.List { return tensor.List{tensor.Of(v, len(v)/4, 4)} }

func TestGate(t *testing.T) {
	gate := rangegate.Gate{Radius: 5}
	optest.Run(t, rangegate.Def, []optest.Case{
		{Name: "boundary is inside", Op: gate, In: rows(3, 4, 0, 1, 6, 0, 0, 1), Want: rows(3, 4, 0, 1)},
		{Name: "NaN is outside", Op: gate, In: rows(float32(math.NaN()), 0, 0, 1, 0, 0, 9, 2), Want: rows(0, 0, 9, 2)},
		{Name: "nothing survives", Op: gate, In: rows(9, 9, 0, 1), Want: rows()},
		{Name: "empty sweep", Op: gate, In: rows(), Want: rows()},
		{Name: "wrong rank", Op: gate, In: tensor.List{tensor.Vector[float32](1, 2, 3)}, WantErr: "input 0 is [3], want [N,4]"},
		{Name: "negative radius", Op: rangegate.Gate{Radius: -1}, In: rows(), WantErr: "must not be negative"},
	})
}

func cloud(seed uint64, points int, radius float32) optest.Case {
	return optest.Case{Op: rangegate.Gate{Radius: radius}, In: tensor.List{optest.Random(seed, points, 4)}, Fast: true}
}

func TestKernelsMatchTheReference(t *testing.T) {
	optest.Property(t, rangegate.Def, func(t *rapid.T) optest.Case {
		return cloud(optest.Seed(t), optest.Extent(t, "points", 9000), rapid.Float32Range(0, 4).Draw(t, "radius"))
	})
}

func BenchmarkGate(b *testing.B) { optest.Bench(b, cloud(1, 300_000, 2)) }

// With a file, use bevrt.Open(path, bevrt.WithOps(rangegate.Def)).
func Example() {
	points := graph.Input("points", tensor.Float32, (&graph.Symbol{Name: "N"}).Dim(), graph.Fixed(4))
	g := &graph.Graph{Inputs: []*graph.Value{points}}
	g.Outputs = []graph.Port{{Name: "near", Value: g.Add("gate", rangegate.Gate{Radius: 5}, 1, points)[0]}}
	engine, err := bevrt.New(g)
	if err != nil {
		panic(err)
	}
	defer engine.Close()
	out, err := engine.Run(context.Background(), bevrt.Inputs{"points": rows(30, 0, 0, 1, 1, 2, 0, 7)[0]})
	if err != nil {
		panic(err)
	}
	fmt.Println(out["near"].Shape(), tensor.Data[float32](out["near"]))
	// Output: [1,4] [1 2 0 7]
}
