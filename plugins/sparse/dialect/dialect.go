// Package dialect turns the sparse-convolution nodes of ONNX files into the operators of
// package core: the plain SparseConv3d and SubMConv3d, NVIDIA's sparse file, and Autoware's nodes.
package dialect

import (
	"fmt"

	"github.com/bevrt/bevrt/graph"
	"github.com/bevrt/bevrt/ops"
	"github.com/bevrt/bevrt/plugins/sparse/core"
)

type (
	sites   = core.Sites[*graph.Value]
	mapping = core.Mapping[*graph.Value]
)

// Ops lists the operators, and the rewrite and rules that go with them.
func Ops() []ops.Def {
	const autoware = "autoware"
	plain := func(name string, mode core.Mode) ops.Def {
		return ops.DefineComposite("bevrt", name, Conv{Mode: mode, Rank: 3, BatchSize: 1}).In("", "mx_driving")
	}
	return []ops.Def{
		plain("SparseConv3d", core.Regular),
		plain("SubMConv3d", core.Submanifold),
		ops.Rewrite("nvidia-sparse", rewriteNVIDIA),
		ops.DefineComposite(autoware, "GetIndicePairsImplicitGemm", GetIndicePairsImplicitGemm{Pairing{BatchSize: 1}, true}).Ignoring("algo", "is_train"),
		ops.DefineComposite(autoware, "ImplicitGemm", ImplicitGemm{OutputScale: 1}).Ignoring("is_subm", "is_train", "act_beta"),
		ops.DefineComposite(autoware, "GetIndicePairs", GetIndicePairs{Pairing{BatchSize: 1}}).Ignoring("algo"),
		ops.DefineComposite(autoware, "IndiceConv", IndiceConv{}),
		ops.Define[core.Argsort](autoware, "Argsort"),
		ops.Rule("sparse-order", staySorted).Early(),
		ops.Rule("sparse-densify", fuseDensify).Early(),
	}
}

// Conv is the plain node. It takes features [N, Cin], indices [N, 1+D], weights
// [k..., Cin, Cout] and an optional bias, and gives the output's features and indices.
type Conv struct {
	Mode core.Mode
	// Rank is the number of spatial axes.
	Rank         int
	SpatialShape []int `attr:"spatial_shape,required"`
	KernelSize   []int `attr:"kernel_size"`
	Stride       []int `attr:"stride"`
	Padding      []int `attr:"padding"`
	Dilation     []int `attr:"dilation"`
	BatchSize    int   `attr:"batch_size"`
	// OutputPadding is for transposed layers in graphs that are built in Go.
	OutputPadding []int
}

// Expand implements [ops.Composite].
func (v Conv) Expand(p ops.Patch) error {
	n := p.Node()
	if err := needInputs(n, 3, 4); err != nil {
		return err
	}
	if len(v.SpatialShape) != v.Rank {
		return fmt.Errorf("attribute \"spatial_shape\" is %v, want %d extents", v.SpatialShape, v.Rank)
	}
	kernel, err := kernelSize(v.KernelSize, n.Inputs[2], core.TapsInOut, v.Rank)
	if err != nil {
		return err
	}
	geometry := core.Geometry{Mode: v.Mode, Kernel: kernel, Stride: v.Stride, Padding: v.Padding, Dilation: v.Dilation, OutputPadding: v.OutputPadding}
	m, err := mapIndices(p, n.Inputs[1], v.BatchSize, v.SpatialShape, geometry)
	if err != nil {
		return err
	}
	p.Replace(convolve(p, m, core.TapsInOut, n.Inputs[0], n.Inputs[2], n.Input(3)), m.To.Rows())
	return nil
}

func needInputs(n *graph.Node, least, most int) error {
	if len(n.Inputs) > most {
		return fmt.Errorf("it has %d inputs, want at most %d", len(n.Inputs), most)
	}
	for i := range least {
		if n.Input(i) == nil {
			return fmt.Errorf("input %d is missing", i)
		}
	}
	return nil
}

// kernelSize reads the kernel's size from the weights, and holds the node's attribute to it.
func kernelSize(declared []int, weights *graph.Value, layout core.Layout, rank int) ([]int, error) {
	if weights.Rank() > 3 {
		if kernel, _, _ := core.Split(layout, weights.Shape); !graph.Shape(kernel).Static() {
			return nil, fmt.Errorf("the weights are %v, want kernel axes of a fixed size", weights.Shape)
		}
	}
	return layout.KernelSize(declared, weights.Shape.Ints(0), rank)
}

// mapIndices builds a layer's kernel map. Equal maps merge in the optimiser.
func mapIndices(p ops.Patch, indices *graph.Value, batch int, shape []int, geometry core.Geometry) (*mapping, error) {
	grid, err := core.NewGrid(batch, shape)
	if err != nil {
		return nil, err
	}
	window, err := geometry.Window(grid.Rank)
	if err != nil {
		return nil, err
	}
	if areSites(indices, grid) {
		return (&sites{Grid: grid, Coords: indices}).Map(p, window)
	}
	return core.SortSites(p, grid, indices).Map(p, window)
}

// areSites reports whether indices are known to be sorted, distinct and inside the grid.
func areSites(indices *graph.Value, grid core.Grid) bool {
	if spread, n, ok := ops.Producer[core.Spread](indices); ok && indices == n.Outputs[2] {
		out, err := spread.Window.Output(spread.Grid)
		return err == nil && out == grid
	}
	sort, n, ok := ops.Producer[core.Sort](indices)
	return ok && indices == n.Outputs[0] && sort.Grid == grid
}

// convolve takes and gives rows in the file's order. Rule staySorted cancels the reordering between layers.
func convolve(p ops.Patch, m *mapping, layout core.Layout, features, weights, bias *graph.Value) *graph.Value {
	return m.To.Leave(p, m.Convolve(p, layout, m.From.Enter(p, features), weights, bias))
}
