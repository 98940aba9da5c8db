package std

import (
	"fmt"
	"slices"

	"github.com/bevrt/bevrt/graph"
	"github.com/bevrt/bevrt/ops"
	"github.com/bevrt/bevrt/tensor"
)

// MaxTrips bounds the trips of one Loop or Scan.
const MaxTrips = 1 << 20

var errTooManyTrips = fmt.Errorf("it makes more than the limit of %d trips", MaxTrips)

func controlOps() []ops.Def {
	return []ops.Def{
		define("If", branch{}),
		define("Loop", loop{}),
		composite("Scan", batchScan{}).Since(8),
		define("Scan", scan{}).Since(9),
	}
}

// outline is what holds of a value whichever branch or trip makes it: at most its type,
// rank and constant extents. The zero value knows nothing.
type outline struct {
	typ    tensor.Type
	ranked bool
	shape  graph.Shape
}

func outlineOf(v *graph.Value) outline {
	if v == nil {
		return outline{}
	}
	o := outline{v.Type, known(v), slices.Clone(v.Shape)}
	for axis, d := range o.shape {
		if !d.Static() {
			o.shape[axis] = graph.Unknown
		}
	}
	return o
}

// outlines returns n of them, for results that may be missing.
func outlines(values []*graph.Value, n int) []outline {
	list := make([]outline, n)
	for i, v := range values[:min(n, len(values))] {
		list[i] = outlineOf(v)
	}
	return list
}

// or keeps what is true of both.
func (o outline) or(other outline) outline {
	switch {
	case o.typ != other.typ:
		return outline{}
	case !o.ranked || !other.ranked || len(o.shape) != len(other.shape):
		return outline{typ: o.typ}
	}
	o.shape = slices.Clone(o.shape)
	for axis, d := range other.shape {
		if d != o.shape[axis] {
			o.shape[axis] = graph.Unknown
		}
	}
	return o
}

func (o outline) equal(other outline) bool {
	return o.typ == other.typ && o.ranked == other.ranked && slices.Equal(o.shape, other.shape)
}

func (o outline) describe(v *graph.Value) { v.Type, v.Ranked, v.Shape = o.typ, o.ranked, o.shape }

// declare declares output i, or, given an extent, a stack of that many along an axis.
func (o outline) declare(c *ops.Check, i, axis int, extent ...graph.Dim) {
	if o.ranked {
		c.Output(i, o.typ, slices.Insert(c.CloneShape(o.shape), c.Axis(axis, len(o.shape)+1), extent...)...)
	} else {
		c.Unranked(i, o.typ)
	}
}

func condition(t *tensor.Tensor) (bool, error) {
	if t.Type() != tensor.Bool || t.Size() != 1 {
		return false, fmt.Errorf("the condition is %s, want one bool", t.String())
	}
	return element[int64](t, 0) != 0, nil
}

// setOutputs copies results to the first outputs.
func setOutputs(c *ops.Call, results tensor.List) error {
	for i, t := range results {
		if err := c.Set(i, t); err != nil {
			return err
		}
	}
	return nil
}

// branch is If. Its inputs after the condition are those that the subgraphs capture.
type branch struct {
	Then    *graph.Graph `attr:"then_branch,required"`
	Else    *graph.Graph `attr:"else_branch,required"`
	results []outline
}

func (branch) String() string { return "If" }
func (branch) KeepsHalves()   {}

func (op branch) taken(yes bool) *graph.Graph {
	if yes {
		return op.Then
	}
	return op.Else
}

func (op branch) Specialize(n *graph.Node, results func(*graph.Graph) []*graph.Value) ops.Op {
	op.results = make([]outline, len(op.Then.Outputs))
	if test := n.Input(0); test != nil && test.Const == nil {
		otherwise := outlines(results(op.Else), len(op.results))
		for i, o := range outlines(results(op.Then), len(op.results)) {
			op.results[i] = o.or(otherwise[i])
		}
	}
	return op
}

func (op branch) Infer(c *ops.Check) error {
	c.In(0)
	single(c, 0, tensor.Bool)
	c.Require(len(op.Then.Inputs) == c.NumInputs()-1 && len(op.Else.Inputs) == c.NumInputs()-1, "a branch has inputs of its own")
	c.Require(len(op.Then.Outputs) == len(op.Else.Outputs), "the branches differ in their number of outputs")
	for i, o := range op.results {
		o.declare(c, i, 0)
	}
	return c.Err()
}

// Expand puts the branch in the node's place if the condition is constant.
func (op branch) Expand(p ops.Patch) error {
	in := p.Node().Inputs
	if in[0].Const == nil {
		return nil
	}
	yes, err := condition(in[0].Const)
	if err != nil {
		return err
	}
	return builder{p}.result(p.Inline(op.taken(yes), in[1:]...)...)
}

func (op branch) Reference(c *ops.Call) error {
	yes, err := condition(c.In(0))
	if err != nil {
		return err
	}
	results, err := c.RunGraph(op.taken(yes), c.Inputs()[1:])
	if err != nil {
		return err
	}
	return setOutputs(c, results)
}

// settleStates describes the inputs of a body that carry state from trip to trip. It starts
// from their first values and loosens that until the body's results, from first on, agree.
// It returns the outlines of those results.
func settleStates(body *graph.Graph, states, initial []*graph.Value, first int, results func(*graph.Graph) []*graph.Value) []outline {
	carried := outlines(initial, len(states))
	for {
		for i, o := range carried {
			o.describe(states[i])
		}
		next := outlines(results(body), len(body.Outputs))[first:]
		for i, o := range carried {
			next[i] = next[i].or(o)
		}
		if slices.EqualFunc(carried, next[:len(carried)], outline.equal) {
			return next
		}
		carried = next[:len(carried)]
	}
}
