// Package ops is the contract between an operator and the runtime.
//
// An operator is written once, as a struct whose tagged fields are its attributes,
// with a shape rule and a readable reference kernel: see [Op]. [Define] binds the
// struct to its ONNX name. That is enough to run it on any device. A [Backend] may
// then supply a fast [Kernel], which receives the parsed struct and is tested against
// the reference.
//
// Operators are pure and immutable. The optimiser folds those whose inputs are
// constant and merges equal ones, and many goroutines run one at the same time.
//
// The optimiser widens float16 and bfloat16 to float32 before operators see them,
// unless an operator is a [KeepsHalves].
package ops

import (
	"fmt"

	"github.com/bevrt/bevrt/graph"
	"github.com/bevrt/bevrt/tensor"
)

// Op is an operator.
type Op interface {
	// Infer checks the inputs and declares the outputs. It runs at load with symbolic
	// shapes, and, for a node with any, again before every run with the real ones.
	Infer(c *Check) error
	// Reference defines the result. Inputs and outputs are dense, row-major and in host
	// memory. It must write every output element, and never an input.
	Reference(c *Call) error
}

// Composite is an operator that is expressed through others. An [Op] may be one too,
// and stays as it is whenever Expand replaces nothing.
type Composite interface {
	Expand(p Patch) error
}

// Viewer is an [Op] whose outputs are windows on its first input. A plan spends
// nothing on it where its readers accept the window. Its reference kernel, which
// receives that input with any strides, is [CopyViews].
type Viewer interface {
	Op
	// View returns the window of an output, given that of input 0, or false if there is
	// none. At load c holds the shapes of all tensors, but only the data of constants.
	View(c *Call, output int, of *tensor.Window) (tensor.Window, bool)
}

// Reshaper is a [Viewer] whose one output has the first input's elements in their
// order. Embedding [Reshaping] makes one.
type Reshaper interface {
	Viewer
	keepsOrder()
}

// Reshaping supplies everything but Infer to an operator that only changes a shape.
type Reshaping struct{}

func (Reshaping) keepsOrder() {}

// View regroups the input's axes.
func (Reshaping) View(c *Call, _ int, of *tensor.Window) (tensor.Window, bool) {
	return of.Reshape(c.Out(0).Shape())
}

// Reference copies the elements.
func (Reshaping) Reference(c *Call) error {
	var flat tensor.Tensor
	flat.Bind(c.In(0).Type(), tensor.RowMajor(c.In(0).Shape()...), c.Out(0).Extent())
	tensor.Copy(&flat, c.In(0))
	return nil
}

// CopyViews is the reference kernel of a [Viewer]. It is generic so that op stays off the heap.
func CopyViews[V Viewer](op V, c *Call) error {
	for i, out := range c.Outputs() {
		if out == nil || out.Size() == 0 {
			continue
		}
		window, ok := op.View(c, i, c.In(0).Window())
		if !ok {
			return fmt.Errorf("output %d is not a view of input 0", i)
		}
		var view tensor.Tensor
		view.Bind(out.Type(), window, c.In(0).Storage())
		tensor.Copy(out, &view)
	}
	return nil
}

// Copy repeats its input. The planner uses it to change a tensor's layout, so a
// backend's kernel for it takes any strides on both sides.
type Copy struct{ Reshaping }

// Infer passes the input's type and shape on.
func (Copy) Infer(c *Check) error {
	c.Arity(1, 1)
	c.Like(0, c.Input(0, tensor.Any, ""))
	return c.Err()
}

// KeepsHalves is an [Op] that reads float16 and bfloat16 inputs as they are.
type KeepsHalves interface {
	KeepsHalves()
}

// Nesting is an [Op] whose attributes hold subgraphs, which it runs with [Call.RunGraph].
type Nesting interface {
	Op
	// Specialize returns the operator as it applies to a node whose inputs are inferred. It
	// may set the types and shapes of a subgraph's own inputs, with graph.Unknown for extents
	// that vary. results then infers the subgraph's outputs, or returns nil if it cannot.
	Specialize(n *graph.Node, results func(*graph.Graph) []*graph.Value) Op
}

// Patch is how a [Composite] or a [Rule] replaces a node: it adds nodes, then says which
// values stand for the old node's outputs. Until then the graph is unchanged.
type Patch interface {
	// Node is the node under consideration. Its inputs have types and shapes, and so have
	// its outputs when a Rule is asked.
	Node() *graph.Node
	// Add applies an Op or a Composite and returns its first output, inferred and, if
	// possible, folded. An error surfaces when the patch is applied.
	Add(op any, inputs ...*graph.Value) *graph.Value
	// AddN is Add for a given number of outputs.
	AddN(op any, outputs int, inputs ...*graph.Value) []*graph.Value
	// Inline adds the nodes of one of the node's subgraphs, and returns its outputs.
	Inline(g *graph.Graph, inputs ...*graph.Value) []*graph.Value
	// Const returns a constant value.
	Const(t *tensor.Tensor) *graph.Value
	// Uses counts a value's readers, the graph's outputs included.
	Uses(v *graph.Value) int
	// Replace stands values in for the node's outputs, in order. Nodes that nothing reads
	// any more are dropped, and their names pass to the new ones.
	Replace(values ...*graph.Value)
}

// Producer returns the operator that computes v, and its node, if it is a T.
func Producer[T any](v *graph.Value) (op T, n *graph.Node, ok bool) {
	if v == nil || v.Producer == nil {
		return op, nil, false
	}
	op, ok = v.Producer.Op.(T)
	return op, v.Producer, ok
}
