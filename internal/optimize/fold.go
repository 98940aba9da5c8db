package optimize

import (
	"fmt"
	"slices"

	"github.com/bevrt/bevrt/graph"
	"github.com/bevrt/bevrt/ops"
	"github.com/bevrt/bevrt/tensor"
)

const (
	// Folding may touch foldAllowance bytes, plus foldGrowth times the model's own
	// constants. Nodes beyond that stay in the graph.
	foldAllowance = 768 << 20
	foldGrowth    = 16
	// foldFlops bounds the arithmetic of folding, which can far outgrow its bytes.
	foldFlops = 1 << 36
	// Constants up to sharedBytes are shared when equal, so that equal nodes have equal inputs.
	sharedBytes = 128
)

// folder computes what is known before a run.
type folder struct {
	evaluate func(*graph.Node) (tensor.List, error)
	budget   int
	flops    float64
	shared   map[string]*graph.Value
}

func newFolder(g *graph.Graph, options Options) folder {
	f := folder{evaluate: options.Evaluate, budget: min(foldAllowance, options.MemoryLimit), flops: foldFlops, shared: map[string]*graph.Value{}}
	for v := range g.Uses() {
		if v != nil && v.Const != nil {
			f.budget += foldGrowth * v.Const.Extent().Size()
		}
	}
	return f
}

func (f *folder) constant(name string, t *tensor.Tensor) *graph.Value {
	if t.Err() != nil || t.Size()*t.Type().Size() > sharedBytes {
		return graph.Constant(name, t)
	}
	t = t.Dense()
	key := t.String() + string(t.Bytes())
	if f.shared[key] == nil {
		f.shared[key] = graph.Constant(name, t)
	}
	return f.shared[key]
}

// fold returns constants for an inferred node's outputs, or nil if it must run.
func (f *folder) fold(n *graph.Node) ([]*graph.Value, error) {
	results, err := f.results(n)
	if results == nil {
		return nil, err
	}
	constants := make([]*graph.Value, len(n.Outputs))
	for i, v := range n.Outputs {
		if v != nil {
			constants[i] = f.constant(v.Name, results[i])
		}
	}
	return constants, nil
}

func (f *folder) results(n *graph.Node) (tensor.List, error) {
	if slices.ContainsFunc(n.Inputs, func(v *graph.Value) bool { return v != nil && v.Const == nil }) {
		return propagateDims(n), nil
	}
	if viewer, ok := n.Op.(ops.Viewer); ok {
		if windows, ok := ops.Views(viewer, n, *n.Inputs[0].Const.Window()); ok && !slices.ContainsFunc(windows, tensor.Window.Reversed) {
			views := make(tensor.List, len(windows))
			for i, w := range windows {
				views[i] = n.Inputs[0].Const.View(w)
			}
			return views, nil
		}
	}
	cost := 0
	for _, v := range slices.Concat(n.Inputs, n.Outputs) {
		if v != nil {
			cost += mostBytes(v)
		}
	}
	if cost > f.budget || len(n.Subgraphs()) > 0 {
		return nil, nil
	}
	flops, _ := ops.StaticFlops(n.Op.(ops.Op), n.Inputs, n.Outputs)
	if flops > f.flops {
		return nil, nil
	}
	f.budget, f.flops = f.budget-cost, f.flops-flops
	results, err := f.evaluate(n)
	if err != nil {
		return nil, fmt.Errorf("with its constant inputs: %w", err)
	}
	return results, nil
}

// mostBytes bounds a value's size. One without a bound is beyond every budget.
func mostBytes(v *graph.Value) int {
	size := graph.Fixed(1)
	for _, d := range v.Shape {
		if factor, symbol := d.Terms(); symbol != nil && symbol.Bounded {
			d = symbol.Bound.Mul(graph.Fixed(factor))
		}
		size = size.Mul(d)
	}
	if elements, ok := size.Int(); ok && v.Ranked {
		return min(elements, tensor.MaxElements) * v.Type.Size()
	}
	return tensor.MaxElements
}
