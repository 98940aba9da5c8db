package optimize

import (
	"fmt"
	"slices"

	"github.com/bevrt/bevrt/graph"
	"github.com/bevrt/bevrt/ops"
	"github.com/bevrt/bevrt/ops/fused"
	"github.com/bevrt/bevrt/ops/std"
	"github.com/bevrt/bevrt/tensor"
)

const (
	// A run of nodes is split if a tensor inside it is larger than this, which is about
	// what a last-level cache keeps from one node to the next.
	cacheBytes = 16 << 20
	// Each item reads a node's weights anew, so its own data must outweigh them this much.
	dataPerWeight = 3
	// maxItems bounds the growth of the plan.
	maxItems = 64
)

// DepthFirst takes a batch through a run of image operators one item at a time. The
// tensors between them then shrink by the batch size, in memory and in cache. The
// copies of a node are twins, which share one kernel.
func DepthFirst(g *graph.Graph) error {
	uses := g.Uses()
	var nodes []*graph.Node
	for rest := g.Nodes; len(rest) > 0; {
		items, length := itemsOf(rest[0]), 1
		for items > 0 && length < len(rest) && itemsOf(rest[length]) == items {
			length++
		}
		run := rest[:length]
		if items > 0 && slices.ContainsFunc(run[:length-1], func(n *graph.Node) bool { return mostBytes(n.Outputs[0]) > cacheBytes }) {
			var err error
			if run, err = split(run, items, uses); err != nil {
				return err
			}
		}
		nodes, rest = append(nodes, run...), rest[length:]
	}
	g.Nodes = nodes
	return nil
}

// itemsOf returns the size of a batch whose items n treats apart and is worth running
// apart for, or 0.
func itemsOf(n *graph.Node) int {
	op, declared, narrowing := n.Op, len(n.Inputs), 1
	if f, ok := op.(ops.Fused); ok {
		if op = f.Op; f.Residual {
			declared--
		}
	}
	if q, ok := op.(ops.Quantized); ok {
		op, narrowing = q.Fusable, 4 // its kernel keeps the weights as bytes
	}
	weights := func(int) bool { return false }
	switch op.(type) {
	case std.Conv, std.ConvTranspose:
		weights = func(i int) bool { return i > 0 && i < declared }
	case std.MaxPool, std.AveragePool, std.Unary, std.Binary, std.Clip, fused.Chain, ops.Quantize, ops.Dequantize, fused.Lookup:
	default:
		return 0
	}
	out := n.Outputs[0]
	if len(n.Outputs) != 1 || !out.Static() || out.Rank() < 4 {
		return 0
	}
	items, _ := out.Dim(0).Int()
	data, shared := mostBytes(out), 0
	for i, v := range n.Inputs {
		switch {
		case v == nil:
		case !v.Static() || weights(i) && v.Const == nil:
			return 0
		case !weights(i) && v.Const == nil && v.Rank() == out.Rank() && v.Dim(0).Is(items):
			data += mostBytes(v)
		case weights(i) || v.Const != nil && (v.Rank() < out.Rank() || v.Dim(0).Is(1)):
			shared += mostBytes(v)
		default:
			return 0
		}
	}
	if items < 2 || items > maxItems || data/items < dataPerWeight*shared/narrowing {
		return 0
	}
	return items
}

// split returns a run of nodes once for each item, then the nodes that join the results.
func split(run []*graph.Node, items int, uses map[*graph.Value]int) ([]*graph.Node, error) {
	var nodes []*graph.Node
	parts := make(map[*graph.Value][]*graph.Value)
	add := func(n *graph.Node, whole *graph.Value, item int) error {
		n.SetOutputs(&graph.Value{Name: fmt.Sprintf("%s[%d]", whole.Name, item)})
		nodes, parts[whole] = append(nodes, n), append(parts[whole], n.Outputs[0])
		return ops.Infer(n.Op.(ops.Op), n.Inputs, n.Outputs)
	}
	index := func(i int) *graph.Value { return graph.Constant("", tensor.Vector(int64(i))) }
	for item := range items {
		for _, original := range run {
			twin := *original
			twin.Inputs, twin.Twin = slices.Clone(original.Inputs), original
			for i, v := range original.Inputs {
				if v == nil || v.Const != nil {
					continue
				}
				if len(parts[v]) == item {
					if err := add(graph.NewNode(v.Name, std.Slice{}, 1, v, index(item), index(item+1)), v, item); err != nil {
						return nil, err
					}
				}
				twin.Inputs[i] = parts[v][item]
			}
			if err := add(&twin, original.Outputs[0], item); err != nil {
				return nil, err
			}
		}
	}
	inner := (&graph.Graph{Nodes: run}).Uses()
	for _, original := range run {
		if whole := original.Outputs[0]; uses[whole] > inner[whole] {
			join := graph.NewNode(original.Label(), std.Concat{}, 0, parts[whole]...)
			join.Sources = original.Sources
			join.SetOutputs(whole)
			nodes = append(nodes, join)
		}
	}
	return nodes, nil
}
