package dialect

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/bevrt/bevrt/graph"
	"github.com/bevrt/bevrt/ops"
	"github.com/bevrt/bevrt/ops/std"
	"github.com/bevrt/bevrt/plugins/sparse/core"
	"github.com/bevrt/bevrt/tensor"
)

// IndicesInput names the input that NVIDIA's sparse file gains: int32 [N, 4], batch first.
const IndicesInput = "indices"

// nvidiaHints are attributes that change no result: the calibration of what stays in float32,
// capacities, and notes on the one dummy voxel that was traced.
var nvidiaHints = []string{
	"precision", "output_precision", "input_dynamic_range", "input0_dynamic_range", "input1_dynamic_range",
	"output_bound", "fixed_launch_points", "ndim", "in_channels", "out_channels", "input_shape", "output_shape", "format",
}

type nvidiaConv struct {
	InputShape    []int  `attr:"input_spatial_shape"`
	OutputShape   []int  `attr:"output_spatial_shape"`
	KernelSize    []int  `attr:"kernel_size"`
	Stride        []int  `attr:"stride"`
	Padding       []int  `attr:"padding"`
	Dilation      []int  `attr:"dilation"`
	OutputPadding []int  `attr:"output_padding"`
	Submanifold   bool   `attr:"subm"`
	Transposed    bool   `attr:"transposed"`
	Inverse       bool   `attr:"inverse"`
	Groups        int    `attr:"groups,oneof=1"`
	Rulebook      string `attr:"rulebook"`
	// The file does not record the slope of a LeakyReLU.
	Activation string `attr:"activation,oneof=None|ReLU|Sigmoid"`

	// The largest magnitudes, from calibration.
	Precision    string    `attr:"precision"`
	InputRange   float32   `attr:"input_dynamic_range"`
	WeightRanges []float32 `attr:"weight_dynamic_ranges"`
}

// nvidiaFile follows the sites that travel, unwritten, along the edges of NVIDIA's sparse file.
type nvidiaFile struct {
	g         *graph.Graph
	node      *graph.Node // the one being rewritten
	replaced  map[*graph.Value]*graph.Value
	sites     map[*graph.Value]*sites
	rulebooks core.Rulebooks[*graph.Value]
}

func rewriteNVIDIA(g *graph.Graph) error {
	first := slices.IndexFunc(g.Nodes, func(n *graph.Node) bool { return n.Op == nil && n.Domain == "" && n.OpType == "SparseConvolution" })
	if first < 0 {
		return nil
	}
	nodes := g.Nodes
	f := &nvidiaFile{g, nodes[first], map[*graph.Value]*graph.Value{}, map[*graph.Value]*sites{}, core.Rulebooks[*graph.Value]{}}
	g.Nodes = nil
	if err := f.attachIndices(); err != nil {
		return fmt.Errorf("%v: %w", f.node, err)
	}
	for _, f.node = range nodes {
		for i, v := range f.node.Inputs {
			f.node.Inputs[i] = cmp.Or(f.replaced[v], v)
		}
		if err := f.rewrite(f.node); err != nil {
			return fmt.Errorf("%v: %w", f.node, err)
		}
	}
	f.finishOutputs()
	return nil
}

// AddN implements [core.Applier]. New nodes take the name of the file's node.
func (f *nvidiaFile) AddN(op any, outputs int, inputs ...*graph.Value) []*graph.Value {
	return f.g.Add(f.node.Label(), op, outputs, inputs...)
}

// attachIndices gives the graph its second input, on the grid of the first convolution.
func (f *nvidiaFile) attachIndices() error {
	var conv nvidiaConv
	if err := ops.Decode(&conv, f.node.Attrs, nvidiaHints...); err != nil {
		return err
	}
	grid, err := core.NewGrid(1, conv.InputShape)
	if err != nil {
		return fmt.Errorf("attribute \"input_spatial_shape\": %w", err)
	}
	at := slices.IndexFunc(f.g.Inputs, func(v *graph.Value) bool { return v.Const == nil })
	if at < 0 || f.g.Inputs[at].Rank() != 2 || slices.ContainsFunc(f.g.Inputs, func(v *graph.Value) bool { return v.Name == IndicesInput }) {
		return fmt.Errorf("the file must have features [N,C] as its first input, and no input named %q", IndicesInput)
	}
	features, rows := f.g.Inputs[at], (&graph.Symbol{Name: "voxels"}).Dim()
	features.Shape = graph.Shape{rows, features.Dim(1)}
	indices := graph.Input(IndicesInput, tensor.Int32, rows, graph.Fixed(1+grid.Rank))
	f.g.Inputs = slices.Insert(f.g.Inputs, at+1, indices)
	s := core.SortSites(f, grid, indices)
	f.replaced[features] = s.Enter(f, features)
	f.sites[f.replaced[features]] = s
	return nil
}

// finishOutputs follows each sparse output NAME on new rows by NAME.indices, after the file's own.
func (f *nvidiaFile) finishOutputs() {
	for i, port := range f.g.Outputs {
		v := cmp.Or(f.replaced[port.Value], port.Value)
		if s := f.sites[v]; s != nil {
			if v = s.Leave(f, v); s.Given == nil {
				f.g.Outputs = append(f.g.Outputs, graph.Port{Name: port.Name + "." + IndicesInput, Value: s.Coords})
			}
		}
		f.g.Outputs[i].Value = v
	}
}

func (f *nvidiaFile) rewrite(n *graph.Node) error {
	onSites := slices.ContainsFunc(n.Inputs, func(v *graph.Value) bool { return f.sites[v] != nil })
	_, hasDims := n.Attrs["dims"]
	var rewrite func(*graph.Node, *sites) (*graph.Value, *sites, error)
	switch {
	case n.OpType == "SparseConvolution":
		rewrite = f.convolution
	case n.OpType == "ScatterDense":
		rewrite = f.scatterDense
	case onSites:
		rewrite = f.rowWise
	case hasDims && (n.OpType == "Transpose" || n.OpType == "Reshape"):
		rewrite = f.rearrange
	default:
		f.g.Nodes = append(f.g.Nodes, n)
		return nil
	}
	if len(n.Outputs) != 1 || n.Outputs[0] == nil || n.Input(0) == nil {
		return errors.New("it must have an input and one output")
	}
	if dense := n.OpType == "Transpose" || n.OpType == "Reshape"; !dense && f.sites[n.Inputs[0]] == nil {
		return errors.New("input 0 is not a sparse tensor")
	}
	v, s, err := rewrite(n, f.sites[n.Inputs[0]])
	if err == nil {
		v.Name, f.replaced[n.Outputs[0]], f.sites[v] = n.Outputs[0].Name, v, s
	}
	return err
}

var nvidiaActivations = map[string]std.UnaryFn{"ReLU": std.Relu, "Relu": std.Relu, "Sigmoid": std.Sigmoid}

func (f *nvidiaFile) convolution(n *graph.Node, s *sites) (*graph.Value, *sites, error) {
	var conv nvidiaConv
	if err := cmp.Or(needInputs(n, 2, 3), ops.Decode(&conv, n.Attrs, nvidiaHints...)); err != nil {
		return nil, nil, err
	}
	window, err := conv.window(n.Inputs[1], s.Grid.Rank)
	if err != nil {
		return nil, nil, err
	}
	m, err := f.rulebooks.Map(f, conv.Rulebook, s, window)
	if err != nil {
		return nil, nil, err
	}
	if err := cmp.Or(sameGrid("input_spatial_shape", conv.InputShape, s), sameGrid("output_spatial_shape", conv.OutputShape, m.To)); err != nil {
		return nil, nil, err
	}
	layer := *m
	if layer.Conv.Calibration, err = conv.calibration(n.Inputs[1]); err != nil {
		return nil, nil, err
	}
	y := layer.Convolve(f, core.OutTapsIn, n.Inputs[0], n.Inputs[1], n.Input(2))
	if fn, ok := nvidiaActivations[conv.Activation]; ok {
		y = f.AddN(std.Unary{Fn: fn}, 1, y)[0]
	}
	return y, m.To, nil
}

func (v nvidiaConv) window(weights *graph.Value, rank int) (core.Window, error) {
	mode, modeErr := modeOf(v.Submanifold, v.Transposed, v.Inverse)
	kernel, kernelErr := kernelSize(v.KernelSize, weights, core.OutTapsIn, rank)
	if err := cmp.Or(modeErr, kernelErr); err != nil {
		return core.Window{}, err
	}
	return core.Geometry{Mode: mode, Kernel: kernel, Stride: v.Stride, Padding: v.Padding, Dilation: v.Dilation, OutputPadding: v.OutputPadding}.Window(rank)
}

// calibration returns the steps of a layer that is marked for int8, or nil. One whose input was
// never seen to differ from zero has no step, and stays in floating point.
func (v nvidiaConv) calibration(weights *graph.Value) (*ops.Quantization, error) {
	const levels = 127
	q := &ops.Quantization{Input: ops.Quantizer{Step: v.InputRange / levels, Low: -levels - 1, High: levels}}
	if v.Precision != "int8" || !q.Input.Valid() || v.WeightRanges == nil {
		return nil, nil
	}
	if !weights.Dim(0).Is(len(v.WeightRanges)) {
		return nil, fmt.Errorf("attribute \"weight_dynamic_ranges\" has %d values, want one for each of %v output channels", len(v.WeightRanges), weights.Dim(0))
	}
	for _, magnitude := range v.WeightRanges {
		q.WeightSteps = append(q.WeightSteps, magnitude/levels)
	}
	return q, nil
}

func sameGrid(attribute string, declared []int, s *sites) error {
	if declared != nil && !slices.Equal(declared, s.Grid.Extents()) {
		return fmt.Errorf("attribute %q is %v, but the layers so far give %v", attribute, declared, s.Grid.Extents())
	}
	return nil
}

// rowWise rewrites the nodes that work on the features of sparse tensors.
func (f *nvidiaFile) rowWise(n *graph.Node, s *sites) (*graph.Value, *sites, error) {
	if slices.ContainsFunc(n.Inputs, func(v *graph.Value) bool { return f.sites[v] == nil }) {
		return nil, nil, errors.New("it mixes sparse tensors with others")
	}
	switch n.OpType {
	case "Relu", "Sigmoid":
		if err := cmp.Or(needInputs(n, 1, 1), ops.Decode(&struct{}{}, n.Attrs, nvidiaHints...)); err != nil {
			return nil, nil, err
		}
		return f.AddN(std.Unary{Fn: nvidiaActivations[n.OpType]}, 1, n.Inputs...)[0], s, nil
	case "Add", "QuantAdd":
		if err := cmp.Or(needInputs(n, 2, 2), ops.Decode(&struct{}{}, n.Attrs, nvidiaHints...)); err != nil {
			return nil, nil, err
		}
		union, sum, err := s.Add(f, n.Inputs[0], f.sites[n.Inputs[1]], n.Inputs[1])
		return sum, union, err
	case "Concat":
		var concat struct {
			Axis int `attr:"axis,oneof=1|-1"`
		}
		if slices.ContainsFunc(n.Inputs, func(v *graph.Value) bool { return f.sites[v].Coords != s.Coords }) {
			return nil, nil, errors.New("it joins sparse tensors that are not on the same rows")
		}
		return f.AddN(std.Concat{Axis: 1}, 1, n.Inputs...)[0], s, ops.Decode(&concat, n.Attrs, nvidiaHints...)
	}
	return nil, nil, errors.New("it is not supported on a sparse tensor; those take SparseConvolution, Add, Concat, Relu, Sigmoid and ScatterDense")
}

func (f *nvidiaFile) scatterDense(n *graph.Node, s *sites) (*graph.Value, *sites, error) {
	var scatter struct {
		InputShape  []int  `attr:"input_spatial_shape"`
		OutputShape []int  `attr:"output_shape,required"`
		Layout      string `attr:"output_layout,oneof=NCHW"`
	}
	if err := cmp.Or(needInputs(n, 1, 1), ops.Decode(&scatter, n.Attrs, nvidiaHints...)); err != nil {
		return nil, nil, err
	}
	if shape := scatter.OutputShape; len(shape) < 2 || shape[0] != 1 || !slices.Equal(shape[2:], s.Grid.Extents()) {
		return nil, nil, fmt.Errorf("attribute \"output_shape\" is %v, want 1, the channels and then %v", shape, s.Grid.Extents())
	}
	dense := f.AddN(core.NewDensify(s.Grid, scatter.OutputShape[1]), 1, n.Inputs[0], s.Coords)[0]
	return dense, nil, sameGrid("input_spatial_shape", scatter.InputShape, s)
}

// rearrange rewrites Transpose and Reshape, which here have only an attribute "dims".
func (f *nvidiaFile) rearrange(n *graph.Node, _ *sites) (*graph.Value, *sites, error) {
	var attrs struct {
		Dims []int `attr:"dims"`
	}
	if err := cmp.Or(needInputs(n, 1, 1), ops.Decode(&attrs, n.Attrs)); err != nil {
		return nil, nil, err
	}
	if n.OpType == "Transpose" {
		return f.AddN(std.Transpose{Perm: attrs.Dims}, 1, n.Inputs[0])[0], nil, nil
	}
	shape := graph.Constant(n.Label()+".dims", tensor.Vector(tensor.Cast[int64](attrs.Dims)...))
	return f.AddN(std.Reshape{}, 1, n.Inputs[0], shape)[0], nil, nil
}
