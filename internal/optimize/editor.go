package optimize

import (
	"fmt"
	"reflect"
	"slices"

	"github.com/bevrt/bevrt/graph"
	"github.com/bevrt/bevrt/ops"
	"github.com/bevrt/bevrt/tensor"
)

// editor rebuilds a graph's node list, keeping count of every value's readers.
type editor struct {
	g        *graph.Graph
	kept     []*graph.Node
	replaced map[*graph.Value]*graph.Value
	uses     map[*graph.Value]int
	dropped  map[*graph.Node]bool
	seen     map[signature][]computed
	// narrowed maps a half that only stands in for a float32 value to that value.
	narrowed map[*graph.Value]*graph.Value
	folder   folder
	depth    int
	probed   int // nodes of subgraphs inferred so far
}

func newEditor(g *graph.Graph, f folder) *editor {
	g.Prune()
	return &editor{g: g, folder: f, narrowed: map[*graph.Value]*graph.Value{}}
}

// sweep calls visit for each node, with its inputs up to date. Visit keeps or replaces it.
func (e *editor) sweep(visit func(*graph.Node) error) error {
	e.kept, e.uses = make([]*graph.Node, 0, len(e.g.Nodes)), e.g.Uses()
	e.replaced, e.dropped, e.seen = map[*graph.Value]*graph.Value{}, map[*graph.Node]bool{}, make(map[signature][]computed, len(e.g.Nodes))
	for _, n := range e.g.Nodes {
		for i, v := range n.Inputs {
			n.Inputs[i] = e.current(v)
		}
		if err := visit(n); err != nil {
			return fmt.Errorf("%v: %w", n, err)
		}
	}
	for i, port := range e.g.Outputs {
		e.g.Outputs[i].Value = e.current(port.Value)
	}
	e.g.Nodes = e.kept
	e.g.Prune()
	return nil
}

func (e *editor) current(v *graph.Value) *graph.Value {
	for e.replaced[v] != nil {
		v = e.replaced[v]
	}
	return v
}

// settle brings a node that has not been inferred yet to its final form.
func (e *editor) settle(n *graph.Node) error {
	if nesting, ok := n.Op.(ops.Nesting); ok {
		n.Op = nesting.Specialize(n, func(sub *graph.Graph) []*graph.Value { return e.results(Subgraph(sub, n)) })
	}
	op, isOp := n.Op.(ops.Op)
	composite, isComposite := n.Op.(ops.Composite)
	if _, keeps := n.Op.(ops.KeepsHalves); isOp && !keeps && slices.ContainsFunc(n.Inputs, isHalf) {
		_, err := e.patch(n, e.widen)
		return err
	}
	if e.merge(n) {
		return nil
	}
	if isOp {
		if err := ops.Infer(op, n.Inputs, n.Outputs); err != nil {
			return err
		}
	}
	if isComposite && (!isOp || Typed(n.Inputs)) {
		if done, err := e.patch(n, composite.Expand); done || err != nil {
			return err
		}
	}
	if !isOp {
		return fmt.Errorf("%T is no operator, or its expansion replaced nothing", n.Op)
	}
	constants, err := e.folder.fold(n)
	if constants != nil {
		e.replace(n, constants)
	} else {
		e.kept = append(e.kept, n)
	}
	e.remember(n)
	return err
}

// try offers a settled node to a rule.
func (e *editor) try(rule func(ops.Patch) error, n *graph.Node) error {
	if e.merge(n) {
		return nil
	}
	if Typed(n.Inputs) && Typed(n.Outputs) {
		if done, err := e.patch(n, rule); done || err != nil {
			return err
		}
	}
	e.kept = append(e.kept, n)
	e.remember(n)
	return nil
}

// Typed reports whether all the values that are present have a type and a rank.
func Typed(values []*graph.Value) bool {
	return !slices.ContainsFunc(values, func(v *graph.Value) bool {
		return v != nil && (!v.Ranked || v.Type == tensor.Undefined)
	})
}

// replace hands the readers of n's outputs to other values, and returns the nodes that
// this leaves unread, last first.
func (e *editor) replace(n *graph.Node, with []*graph.Value) []*graph.Node {
	for i, old := range n.Outputs {
		if old != nil {
			e.replaced[old] = with[i]
			e.uses[with[i]] += e.uses[old]
			e.uses[old] = 0
		}
	}
	return e.release(n, nil)
}

// release drops n if nothing reads it, and then in turn its inputs' producers.
func (e *editor) release(n *graph.Node, dropped []*graph.Node) []*graph.Node {
	if n == nil || e.dropped[n] || slices.ContainsFunc(n.Outputs, func(v *graph.Value) bool { return v != nil && e.uses[v] > 0 }) {
		return dropped
	}
	e.dropped[n], dropped = true, append(dropped, n)
	for _, v := range n.Inputs {
		if v != nil {
			e.uses[v]--
			dropped = e.release(v.Producer, dropped)
		}
	}
	return dropped
}

// signature narrows the search for a node that computes the same thing.
type signature struct {
	kind   reflect.Type
	inputs [3]*graph.Value
}

// computed is a node and the values that now stand for its outputs.
type computed struct {
	node    *graph.Node
	outputs []*graph.Value
}

// maxAlike bounds the search among nodes of one signature, which keeps a sweep linear.
const maxAlike = 32

func signatureOf(n *graph.Node) signature {
	s := signature{kind: reflect.TypeOf(n.Op)}
	copy(s.inputs[:], n.Inputs)
	return s
}

func (e *editor) remember(n *graph.Node) {
	if s := signatureOf(n); len(n.Inputs) > 0 && len(n.Subgraphs()) == 0 && len(e.seen[s]) < maxAlike {
		outputs := make([]*graph.Value, len(n.Outputs))
		for i, v := range n.Outputs {
			outputs[i] = e.current(v)
		}
		e.seen[s] = append(e.seen[s], computed{n, outputs})
	}
}

// merge replaces n by an earlier node with the same operator and inputs, if there is one.
func (e *editor) merge(n *graph.Node) bool {
	serves := func(have, need *graph.Value) bool { return need == nil || have != nil && !e.dropped[have.Producer] }
	for _, earlier := range e.seen[signatureOf(n)] {
		if slices.Equal(earlier.node.Inputs, n.Inputs) && slices.EqualFunc(earlier.outputs, n.Outputs, serves) &&
			reflect.DeepEqual(earlier.node.Op, n.Op) {
			e.replace(n, earlier.outputs)
			return true
		}
	}
	return false
}
