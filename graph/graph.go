// Package graph is the form in which a model is loaded, rewritten and planned.
//
// A [Graph] is a list of [Node]s joined by [Value]s. Each value has one producer, a
// type and a [Shape] whose extents may be symbolic. The package knows nothing of
// what operators mean; package ops does.
package graph

import (
	"fmt"
	"strconv"

	"github.com/bevrt/bevrt/tensor"
)

// Graph is a computation from named inputs to named outputs.
type Graph struct {
	Name  string
	Nodes []*Node
	// Inputs are in the file's order. One that has a Const is a default, which a caller may override.
	Inputs  []*Value
	Outputs []Port
	// Opsets maps each imported domain to its version. The standard domain is "".
	Opsets map[string]int
}

// Port names an output. Several ports may share a value, whose own name may differ.
type Port struct {
	Name  string
	Value *Value
}

// Value is a tensor that flows between nodes.
type Value struct {
	Name string
	// Type is tensor.Undefined until it has been declared or inferred.
	Type tensor.Type
	// Shape is meaningful only if Ranked is set.
	Shape  Shape
	Ranked bool
	// Const holds the contents if they are known before a run. It may be any window
	// on its storage, and is shared: never write to it.
	Const *tensor.Tensor
	// Dims holds the contents of a small integer tensor that is made of extents, not all constant.
	Dims []Dim
	// Producer is nil for inputs and constants.
	Producer *Node
}

// Input returns a value of the given type and shape, to be listed in [Graph.Inputs].
func Input(name string, typ tensor.Type, shape ...Dim) *Value {
	return &Value{Name: name, Type: typ, Shape: shape, Ranked: true}
}

// Constant returns a value that holds t.
func Constant(name string, t *tensor.Tensor) *Value {
	return &Value{Name: name, Type: t.Type(), Shape: ShapeOf(t.Shape()...), Ranked: true, Const: t}
}

// Static reports whether the value's shape is known before a run.
func (v *Value) Static() bool { return v.Ranked && v.Shape.Static() }

// Rank is the number of axes.
func (v *Value) Rank() int { return len(v.Shape) }

// Dim returns the extent of an axis; negative axes count from the end. An axis that
// does not exist gives Unknown, so a shape rule can go on after a failed check.
func (v *Value) Dim(axis int) Dim {
	if axis < 0 {
		axis += len(v.Shape)
	}
	if axis < 0 || axis >= len(v.Shape) {
		return Unknown
	}
	return v.Shape[axis]
}

// String gives the type and shape, such as "float32[N,4]".
func (v *Value) String() string {
	if !v.Ranked {
		return v.Type.String() + "[...]"
	}
	return v.Type.String() + v.Shape.String()
}

// Node applies one operator.
type Node struct {
	Name           string
	Domain, OpType string
	// Opset, if not zero, overrides the graph's version of Domain. Inlined functions bring their own.
	Opset int
	Attrs Attributes
	// Inputs and Outputs hold nil where an optional one is left out.
	Inputs, Outputs []*Value
	// Captured counts the last Inputs that are there only because subgraphs read them.
	// Every subgraph of the node ends its own inputs with one value for each.
	Captured int
	// Op is the parsed operator, or nil until the node has been resolved.
	Op any
	// Sources names the file's nodes that a rewritten node stands for.
	Sources []string
	// Twin, if set, is the same for all copies of a node that differ only in their data.
	Twin *Node
}

// Attributes maps a name to an int64, float32, string, *tensor.Tensor or *Graph, or
// to a slice of one of the first three.
type Attributes map[string]any

// Input returns input i, or nil if it is left out.
func (n *Node) Input(i int) *Value {
	if i >= len(n.Inputs) {
		return nil
	}
	return n.Inputs[i]
}

// SetOutputs makes n the producer of values.
func (n *Node) SetOutputs(values ...*Value) {
	n.Outputs = values
	for _, v := range values {
		if v != nil {
			v.Producer = n
		}
	}
}

// Label is the node's name or, if it has none, that of its first output.
func (n *Node) Label() string {
	if n.Name != "" {
		return n.Name
	}
	for _, v := range n.Outputs {
		if v != nil {
			return v.Name
		}
	}
	return ""
}

// Origins names the file's nodes that n stands for.
func (n *Node) Origins() []string {
	if n.Sources != nil {
		return n.Sources
	}
	return []string{n.Label()}
}

// Subgraphs lists the graphs among the node's attributes, in no particular order.
func (n *Node) Subgraphs() []*Graph {
	var graphs []*Graph
	for _, value := range n.Attrs {
		if g, ok := value.(*Graph); ok {
			graphs = append(graphs, g)
		}
	}
	return graphs
}

// String introduces the node in an error message.
func (n *Node) String() string { return fmt.Sprintf("node %q (%s)", n.Label(), n.OpType) }

// NewNode returns a node that applies an already parsed operator, with fresh outputs.
// It belongs to no graph yet.
func NewNode(name string, op any, outputs int, inputs ...*Value) *Node {
	n := &Node{Name: name, OpType: OpName(op), Op: op, Inputs: inputs}
	values := make([]*Value, outputs)
	for i := range values {
		values[i] = &Value{Name: name + ":" + strconv.Itoa(i)}
	}
	n.SetOutputs(values...)
	return n
}

// Add appends a node that applies an already parsed operator, and returns its outputs.
func (g *Graph) Add(name string, op any, outputs int, inputs ...*Value) []*Value {
	n := NewNode(name, op, outputs, inputs...)
	g.Nodes = append(g.Nodes, n)
	return n.Outputs
}
