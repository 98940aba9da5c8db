// Package onnxgo is bevrt as a backend for github.com/owulveryck/onnx-go. A program that
// uses that package changes one line:
//
//	backend := onnxgo.NewGraph() // was gorgonnx.NewGraph()
//
// onnx-go's decoder does not pass on opsets or domains, and refuses float16 and subgraphs.
// New code should use bevrt.Open, which has none of those limits.
package onnxgo

import (
	"errors"
	"fmt"
	"slices"

	onnx "github.com/owulveryck/onnx-go"
	gonum "gonum.org/v1/gonum/graph"
	"gonum.org/v1/gonum/graph/simple"
	gt "gorgonia.org/tensor"

	"github.com/bevrt/bevrt"
	"github.com/bevrt/bevrt/compat/gorgonia"
	"github.com/bevrt/bevrt/graph"
	"github.com/bevrt/bevrt/ops"
)

// Graph receives a model from onnx-go's decoder, and runs it. It is not safe for
// concurrent use. Set its fields before the first Run.
type Graph struct {
	*simple.WeightedDirectedGraph

	// Opset is the model's version of the standard operators. If it is 0, Run takes the newest
	// that fits the nodes, and returns [ErrOpsetNeeded] where two that fit would disagree.
	Opset int
	// Ops adds operators. They are found by name alone.
	Ops []ops.Def

	options    []bevrt.Option
	nodes      int64
	values     []*value
	byName     map[string]*value
	operands   []*value // of the operation that is being decoded
	operations []operation

	engine *bevrt.Engine
	opset  int
	// last holds a copy of the last run's inputs, if a caller may yet ask for another tensor.
	last bevrt.Inputs
}

// NewGraph returns an empty backend. Close it to stop its threads.
func NewGraph(options ...bevrt.Option) *Graph {
	return &Graph{WeightedDirectedGraph: simple.NewWeightedDirectedGraph(0, -1), options: options, byName: map[string]*value{}}
}

// value is a named tensor. The decoder makes a node for each declaration of a name, so several may share one.
type value struct {
	name   string
	tensor gt.Tensor
	// dtype is the type that the file gives it.
	dtype gt.Dtype
	// declared says that the file gives it a type or contents, initialized that it gives both,
	// and fed that the program has set it.
	declared, initialized, fed bool
	produced, read, wanted     bool
	// stale says that the last run did not return it.
	stale bool
	// input is how the Engine takes it, if it does.
	input *graph.Value
}

type operation struct {
	name            string
	attrs           graph.Attributes
	inputs, outputs []*value
}

// node is what onnx-go names, and sets and gets tensors on.
type node struct {
	id    int64
	graph *Graph
	value *value
	set   bool
}

// firstID leaves the lower IDs to [Graph.Node].
const firstID = 1 << 32

// NewNode returns a node for the decoder to add.
func (g *Graph) NewNode() gonum.Node {
	g.nodes++
	return &node{id: firstID + g.nodes, graph: g, value: new(value)}
}

// Node returns the node with an ID, or nil. Model.SetInput passes an input's position in
// place of its ID, which would set a weight in a file that lists one first; so a small
// number stands for the input at that position.
func (g *Graph) Node(id int64) gonum.Node {
	if id >= 0 && id < firstID {
		if inputs := g.inputs(); id < int64(len(inputs)) {
			return &node{id: id, graph: g, value: inputs[id]}
		}
	}
	return g.WeightedDirectedGraph.Node(id)
}

func (n *node) ID() int64       { return n.id }
func (n *node) GetName() string { return n.value.name }

func (n *node) SetName(name string) {
	g := n.graph
	if g.byName[name] == nil {
		g.byName[name] = &value{name: name}
		g.values = append(g.values, g.byName[name])
	}
	n.value = g.byName[name]
}

// SetTensor is called by the decoder, before any operation, and later by the program.
func (n *node) SetTensor(t gt.Tensor) error {
	v := n.value
	if v.tensor = t; n.graph.operations != nil {
		v.fed = true
		return nil
	}
	if t == nil {
		return errors.New("no model has been decoded into the backend")
	}
	v.dtype, v.declared, v.initialized, n.set = t.Dtype(), true, n.set, true
	return nil
}

// GetTensor returns nil if the tensor cannot be computed.
func (n *node) GetTensor() gt.Tensor {
	if v := n.value; v.stale {
		v.wanted = true
		if n.graph.Close() != nil || n.graph.run(n.graph.last) != nil {
			v.wanted = false
			return nil
		}
	}
	return n.value.tensor
}

// SetWeightedEdge records that e's target is the operand whose place is its weight.
// The edges alone cannot tell, since an operation may read one tensor twice.
func (g *Graph) SetWeightedEdge(e gonum.WeightedEdge) {
	if target, ok := e.To().(*node); ok && int(e.Weight()) == len(g.operands) {
		g.operands = append(g.operands, target.value)
	}
	if e.From().ID() != e.To().ID() { // both may be left out, and then share the empty name
		g.WeightedDirectedGraph.SetWeightedEdge(e)
	}
}

// ApplyOperation records an operation whose operands' edges have just been set.
func (g *Graph) ApplyOperation(o onnx.Operation, outputs ...gonum.Node) error {
	op := operation{name: o.Name, attrs: graph.Attributes{}, inputs: slices.Clone(g.operands)}
	g.operands = g.operands[:0]
	for name, attribute := range o.Attributes {
		if t, ok := attribute.(gt.Tensor); ok {
			var err error
			if attribute, err = gorgonia.From(t); err != nil {
				return fmt.Errorf("%s, attribute %q: %w", o.Name, name, err)
			}
		}
		op.attrs[name] = attribute
	}
	for _, v := range op.inputs {
		v.read = true
	}
	for _, output := range outputs {
		n, ok := output.(*node)
		if !ok {
			return fmt.Errorf("%s: node %d is not from this backend", o.Name, output.ID())
		}
		n.value.produced = n.value.name != ""
		op.outputs = append(op.outputs, n.value)
	}
	g.operations = append(g.operations, op)
	return nil
}

// Close frees the compiled model. A later Run compiles it again.
func (g *Graph) Close() error {
	engine := g.engine
	if g.engine = nil; engine == nil {
		return nil
	}
	return engine.Close()
}
