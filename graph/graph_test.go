package graph_test

import (
	"math"
	"slices"
	"strings"
	"testing"

	"github.com/bevrt/bevrt/graph"
	"github.com/bevrt/bevrt/tensor"
)

func TestDimArithmetic(t *testing.T) {
	n, m, fixed := (&graph.Symbol{Name: "N"}).Dim(), (&graph.Symbol{Name: "M"}).Dim(), graph.Fixed
	got := graph.Shape{
		n.Mul(fixed(4)), fixed(4).Mul(n).Div(fixed(2)), n.Mul(fixed(4)).Div(n), n.Add(n), n.Mul(fixed(0)), fixed(7).Div(fixed(2)),
		n.Mul(m), n.Add(fixed(1)), n.Div(fixed(2)), n.Div(m), fixed(1).Div(fixed(0)), graph.Unknown.Div(graph.Unknown),
	}
	if want := "[4*N,2*N,4,2*N,0,3,?,?,?,?,?,?]"; got.String() != want {
		t.Errorf("got %v, want %s", got, want)
	}
	if size, _ := graph.ShapeOf(math.MaxInt32+1, math.MaxInt32+1, 4).Size().Int(); size <= tensor.MaxElements {
		t.Errorf("a product wrapped to %d", size)
	}
}

type step struct{}

// diamond is a → b, c → d, and an unused node.
func diamond() *graph.Graph {
	g := &graph.Graph{Inputs: []*graph.Value{graph.Input("x", tensor.Float32)}}
	a := g.Add("a", step{}, 1, g.Inputs[0])[0]
	b, c := g.Add("b", step{}, 1, a)[0], g.Add("c", step{}, 1, a, nil)[0]
	g.Add("unused", step{}, 1, c)
	g.Outputs = []graph.Port{{Name: "y", Value: g.Add("d", step{}, 1, b, c)[0]}}
	return g
}

func labels(g *graph.Graph) string {
	var names []string
	for _, n := range g.Nodes {
		names = append(names, n.Label())
	}
	return strings.Join(names, " ")
}

func TestSortAndPrune(t *testing.T) {
	g := diamond()
	if err := g.Sort(); err != nil || labels(g) != "a b c unused d" {
		t.Errorf("a sorted graph became %q: %v", labels(g), err)
	}
	slices.Reverse(g.Nodes)
	if err := g.Sort(); err != nil || labels(g) != "a b c d unused" {
		t.Errorf("a reversed graph became %q: %v", labels(g), err)
	}
	if g.Prune(); labels(g) != "a b c d" {
		t.Errorf("pruning left %q", labels(g))
	}
	g.Nodes[0].Inputs[0] = g.Outputs[0].Value
	if err := g.Sort(); err == nil || !strings.Contains(err.Error(), "cycle") {
		t.Errorf("a cycle gave %v", err)
	}
}

func TestCloneIsIndependent(t *testing.T) {
	g := diamond()
	before, clone := g.String(), g.Clone()
	if clone.String() != before {
		t.Fatalf("the clone is\n%v", clone)
	}
	clone.Inputs[0].Name = "renamed"
	clone.Replace(map[*graph.Value]*graph.Value{clone.Nodes[2].Outputs[0]: clone.Nodes[1].Outputs[0]})
	if clone.Prune(); labels(clone) != "a b d" || g.String() != before {
		t.Errorf("the clone has %q, and the original is\n%v", labels(clone), g)
	}
}

func TestSelect(t *testing.T) {
	g := diamond()
	if err := g.Select("c:0"); err != nil {
		t.Fatal(err)
	}
	if g.Prune(); labels(g) != "a c" {
		t.Errorf("got %q", labels(g))
	}
	if err := g.Select("nowhere"); err == nil || !strings.Contains(err.Error(), `"nowhere"`) {
		t.Errorf("got %v", err)
	}
}
