package calibrate

import (
	"math"
	"slices"

	"github.com/bevrt/bevrt/graph"
	"github.com/bevrt/bevrt/tensor"
)

// The opsets that brought QuantizeLinear, and its scales for each channel.
const firstOpset, perChannelOpset = 10, 13

// Smaller layers cost little, and are how models take in points and give out coordinates.
const leastDepth, leastChannels = 32, 16

// candidates lists the places of the layers that may be quantised.
func candidates(g *graph.Graph) (places []int) {
	for i, n := range g.Nodes {
		axis, ok := channelAxis(n)
		if !ok || n.Inputs[1].Const.Type() != tensor.Float32 {
			continue
		}
		if weights := n.Inputs[1].Const; weights.Dim(axis) >= leastChannels && weights.Size() >= leastDepth*weights.Dim(axis) {
			places = append(places, i)
		}
	}
	return places
}

// channelAxis returns the axis of output channels in a layer's constant weights.
func channelAxis(n *graph.Node) (axis int, ok bool) {
	if n.Domain != "" || n.Input(0) == nil || n.Input(1) == nil || n.Inputs[1].Const == nil || len(n.Outputs) != 1 {
		return 0, false
	}
	is := func(name string, want, absent int64) bool {
		return n.Attrs[name] == want || n.Attrs[name] == nil && absent == want
	}
	switch rank := n.Inputs[1].Const.Rank(); {
	case n.OpType == "Conv":
		return 0, rank > 2 && is("group", 1, 1)
	case n.OpType == "ConvTranspose":
		return 1, rank > 2 && is("group", 1, 1)
	case n.OpType == "Gemm" && is("transB", 1, 0):
		return 0, rank == 2
	default:
		return 1, rank == 2 && (n.OpType == "Gemm" || n.OpType == "MatMul")
	}
}

// editor rebuilds a graph's list of nodes.
type editor struct {
	*graph.Graph
	rounded map[*graph.Value]*graph.Value // layers that read one value share its rounding
}

// edit returns a copy of g, in which visit has added whatever stands for each of the layers.
func edit(g *graph.Graph, layers []int, visit func(e *editor, i int, n *graph.Node)) *graph.Graph {
	e := &editor{g.Clone(), map[*graph.Value]*graph.Value{}}
	nodes, used := e.Nodes, e.Uses()
	e.Nodes = nil
	for place, n := range nodes {
		if i, found := slices.BinarySearch(layers, place); found {
			visit(e, i, n)
		} else {
			e.Nodes = append(e.Nodes, n)
		}
	}
	// Older exporters list weights as inputs too.
	uses := e.Uses()
	e.Inputs = slices.DeleteFunc(e.Inputs, func(v *graph.Value) bool { return v.Const != nil && uses[v] == 0 && used[v] > 0 })
	return e.Graph
}

func (e *editor) node(name, opType string, attrs graph.Attributes, inputs ...*graph.Value) *graph.Node {
	n := &graph.Node{Name: name, OpType: opType, Attrs: attrs, Inputs: inputs}
	n.SetOutputs(&graph.Value{Name: name})
	e.Nodes = append(e.Nodes, n)
	return n
}

// twin adds a quantised copy of a layer.
func (e *editor) twin(n *graph.Node, r inputRange) *graph.Node {
	return e.node(n.Label()+"/twin", n.OpType, n.Attrs, e.roundedInputs(n, r)...)
}

// roundedInputs adds the nodes that round a layer's input and weights, and returns its new inputs.
func (e *editor) roundedInputs(n *graph.Node, r inputRange) []*graph.Value {
	inputs, x := slices.Clone(n.Inputs), n.Inputs[0]
	if e.rounded[x] == nil {
		scale, zero := graph.Constant(x.Name+"/scale", tensor.Scalar(r.step)), graph.Constant(x.Name+"/zero", tensor.Scalar[uint8](0))
		if r.signed {
			zero = graph.Constant(zero.Name, tensor.Scalar[int8](0))
		}
		levels := e.node(n.Label()+"/quantize", "QuantizeLinear", nil, x, scale, zero).Outputs[0]
		e.rounded[x] = e.node(n.Label()+"/dequantize", "DequantizeLinear", nil, levels, scale, zero).Outputs[0]
	}
	inputs[0], inputs[1] = e.rounded[x], e.roundedWeights(n)
	return inputs
}

// roundedWeights spreads each channel, or before opset 13 the whole tensor, over ±127.
func (e *editor) roundedWeights(n *graph.Node) *graph.Value {
	weights, name := n.Inputs[1].Const.Dense(), n.Inputs[1].Name
	axis, _ := channelAxis(n)
	scales, attrs := tensor.New(tensor.Float32, weights.Dim(axis)), graph.Attributes{"axis": int64(axis)}
	if e.Opsets[""] < perChannelOpset {
		scales, attrs = tensor.New(tensor.Float32), nil
	}
	data, steps, run := tensor.Data[float32](weights), tensor.Data[float32](scales), weights.Shape()[axis+1:].Size()
	for i, w := range data {
		step := &steps[i/run%len(steps)]
		*step = max(*step, w/math.MaxInt8, -w/math.MaxInt8, 1e-30)
	}
	levels := make([]int8, len(data))
	for i, w := range data {
		levels[i] = int8(math.RoundToEven(float64(w / steps[i/run%len(steps)])))
	}
	return e.node(n.Label()+"/weights", "DequantizeLinear", attrs,
		graph.Constant(name+"/levels", tensor.Of(levels, weights.Shape()...)), graph.Constant(name+"/scale", scales),
		graph.Constant(name+"/zero", tensor.New(tensor.Int8, scales.Shape()...))).Outputs[0]
}
