package sparse_test

import (
	"fmt"
	"math"
	"runtime"
	"testing"

	"github.com/bevrt/bevrt"
	"github.com/bevrt/bevrt/graph"
	"github.com/bevrt/bevrt/plugins/optest"
	"github.com/bevrt/bevrt/plugins/sparse"
	"github.com/bevrt/bevrt/plugins/sparse/dialect"
	"github.com/bevrt/bevrt/plugins/sparse/internal/sparsetest"
	"github.com/bevrt/bevrt/tensor"
)

// BenchmarkScaling runs a submanifold layer, a strided one and another submanifold one on shuffled
// rolling ground, which grows in area on a grid of 16 billion cells.
func BenchmarkScaling(b *testing.B) {
	for _, rows := range []int{100_000, 300_000, 1_000_000} {
		b.Run(fmt.Sprint(rows), func(b *testing.B) {
			side := int(math.Sqrt(float64(rows) / 0.7))
			coords := sparsetest.Coords(1, sparse.Grid{Shape: []int{side, side, 1}}, rows)
			for at := tensor.Data[int32](coords); len(at) > 0; at = at[4:] {
				at[3] = int32(20 + 8*math.Sin(float64(at[1])/9) + 8*math.Cos(float64(at[2])/13))
			}
			in, out := bevrt.Inputs{"x": optest.Random(1, rows, 16), "at": coords}, bevrt.Outputs{}
			before := liveBytes()
			context := newContext(b, scalingGraph())
			for range 2 {
				must(b, context.Run(b.Context(), in, out))
			}
			memory := liveBytes() - before
			for b.Loop() {
				must(b, context.Run(b.Context(), in, out))
			}
			b.ReportMetric(float64(b.Elapsed())/float64(b.N*rows), "ns/voxel")
			b.ReportMetric(memory/float64(rows), "B/voxel")
		})
	}
}

func liveBytes() float64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return float64(stats.HeapAlloc)
}

func scalingGraph() *graph.Graph {
	g := sparseGraph(tensor.Float32, 16)
	x := g.Inputs
	for i, op := range []dialect.Conv{
		{Mode: sparse.Submanifold, SpatialShape: vast},
		{Mode: sparse.Regular, SpatialShape: vast, Stride: two, Padding: one},
		{Mode: sparse.Submanifold, SpatialShape: []int{1786, 2126, 531}},
	} {
		op.Rank, op.BatchSize = 3, 1
		weights := optest.Random(1, 3, 3, 3, []int{16, 16, 32}[i], []int{16, 32, 32}[i])
		x = g.Add(fmt.Sprint("conv", i), op, 2, x[0], x[1], graph.Constant("w", weights))
	}
	g.Outputs = []graph.Port{{Name: "y", Value: x[0]}}
	return g
}

// sparseGraph starts a graph whose inputs are features "x" and 3-D coordinates "at".
func sparseGraph(typ tensor.Type, channels int) *graph.Graph {
	rows := (&graph.Symbol{Name: "N"}).Dim()
	return &graph.Graph{Inputs: []*graph.Value{graph.Input("x", typ, rows, graph.Fixed(channels)), graph.Input("at", tensor.Int32, rows, graph.Fixed(4))}}
}

func newContext(t testing.TB, g *graph.Graph) *bevrt.Context {
	engine, err := bevrt.New(g)
	must(t, err)
	t.Cleanup(func() { must(t, engine.Close()) })
	context, err := engine.NewContext()
	must(t, err)
	return context
}
