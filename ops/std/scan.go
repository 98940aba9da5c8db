package std

import (
	"errors"
	"fmt"
	"slices"

	"github.com/bevrt/bevrt/graph"
	"github.com/bevrt/bevrt/ops"
	"github.com/bevrt/bevrt/tensor"
)

// scan is Scan. Its inputs, like its body's, are the states, the sequences and what is captured.
type scan struct {
	Body             *graph.Graph `attr:"body,required"`
	Sequences        int          `attr:"num_scan_inputs,required"`
	InputAxes        []int        `attr:"scan_input_axes"`
	InputDirections  []int        `attr:"scan_input_directions"`
	OutputAxes       []int        `attr:"scan_output_axes"`
	OutputDirections []int        `attr:"scan_output_directions"`
	states           int
	results          []outline
}

func (scan) String() string { return "Scan" }
func (scan) KeepsHalves()   {}

func (op scan) fits(inputs int) bool {
	return op.Sequences > 0 && op.states >= 0 && len(op.Body.Inputs) == inputs && len(op.Body.Outputs) >= op.states
}

func (op scan) Specialize(n *graph.Node, results func(*graph.Graph) []*graph.Value) ops.Op {
	if op.states = len(n.Inputs) - n.Captured - op.Sequences; !op.fits(len(n.Inputs)) {
		return op
	}
	for i, item := range outlines(n.Inputs[op.states:], op.Sequences) {
		if axis, err := checkAxis(at(op.InputAxes, i, 0), len(item.shape)); err == nil {
			item.shape = slices.Delete(item.shape, axis, axis+1)
		}
		item.describe(op.Body.Inputs[op.states+i])
	}
	op.results = settleStates(op.Body, op.Body.Inputs[:op.states], n.Inputs, 0, results)
	return op
}

func (op scan) Infer(c *ops.Check) error {
	if !c.Require(op.fits(c.NumInputs()), bodyMisfit) {
		return c.Err()
	}
	c.Arity(c.NumInputs(), ops.Many)
	stacks := len(op.results) - op.states
	checkList(c, "scan_input_directions", op.InputDirections, op.Sequences, 0)
	checkList(c, "scan_input_axes", op.InputAxes, op.Sequences, -tensor.MaxRank)
	checkList(c, "scan_output_directions", op.OutputDirections, stacks, 0)
	checkList(c, "scan_output_axes", op.OutputAxes, stacks, -tensor.MaxRank)
	trips := graph.Unknown
	for i := range op.Sequences {
		x := c.In(op.states + i)
		trips = c.Same(trips, x.Dim(c.Axis(at(op.InputAxes, i, 0), x.Rank())), "the lengths of the sequences")
	}
	if n, _ := trips.Int(); n > MaxTrips {
		return errTooManyTrips
	}
	for i, o := range op.results {
		if i < op.states {
			o.declare(c, i, 0)
		} else {
			o.declare(c, i, at(op.OutputAxes, i-op.states, 0), trips)
		}
	}
	return c.Err()
}

// item returns what a trip reads or writes of a sequence.
func item(t *tensor.Tensor, axis, direction, trip int) tensor.Tensor {
	if axis = Axis(axis, t.Rank()); direction != 0 {
		trip = t.Dim(axis) - 1 - trip
	}
	w := t.Window().Slice(axis, trip, 1, 1)
	return view(t, tensor.Strided(slices.Delete(w.Shape(), axis, axis+1), slices.Delete(w.Strides(), axis, axis+1), w.Offset()))
}

// scanning is what a Scan keeps between runs.
type scanning struct {
	arguments tensor.List
	items     []tensor.Tensor
}

func (op scan) Reference(c *ops.Call) error {
	s := ops.State[scanning](c)
	s.arguments, s.items = append(s.arguments[:0], c.Inputs()...), slices.Grow(s.items[:0], op.Sequences)[:op.Sequences]
	trips := c.In(op.states).Dim(at(op.InputAxes, 0, 0))
	if trips == 0 && slices.ContainsFunc(op.results[op.states:], func(o outline) bool { return !o.ranked }) {
		return errors.New("it makes no trip, and the shape of what it gathers is not known")
	}
	for trip := range trips {
		for i := range s.items {
			from := item(c.In(op.states+i), at(op.InputAxes, i, 0), at(op.InputDirections, i, 0), trip)
			if trip == 0 {
				s.items[i], s.arguments[op.states+i] = scratchTensor(c, from.Type(), from.Shape()), &s.items[i]
			}
			tensor.Copy(&s.items[i], &from)
		}
		results, err := c.RunGraph(op.Body, s.arguments)
		for i := op.states; i < len(results) && err == nil; i++ {
			err = op.gather(c, i, results[i], trip, trips)
		}
		if err != nil {
			return fmt.Errorf("trip %d: %w", trip, err)
		}
		copy(s.arguments[:op.states], results)
	}
	return setOutputs(c, s.arguments[:op.states])
}

// gather writes one trip's result to an output, which the first trip places.
func (op scan) gather(c *ops.Call, output int, t *tensor.Tensor, trip, trips int) error {
	axis, err := checkAxis(at(op.OutputAxes, output-op.states, 0), t.Rank()+1)
	switch {
	case err != nil || c.Out(output) == nil:
		return err
	case t.Rank() == tensor.MaxRank:
		return fmt.Errorf("output %d is above the limit on rank", output)
	case trip == 0:
		one := withUnitAxis(t.Window(), axis)
		shape := one
		shape.Shape()[axis] = trips
		repeated := view(t, one.Broadcast(shape.Shape()))
		return c.Set(output, &repeated)
	}
	to := item(c.Out(output), axis, at(op.OutputDirections, output-op.states, 0), trip)
	if err := sameAsBefore(output, t, to.Type(), to.Shape()); err != nil {
		return err
	}
	tensor.Copy(&to, t)
	return nil
}

// batchScan is Scan at opset 8, where every tensor has a batch axis first. It is a scan over
// the batch whose body is the scan over one sample.
type batchScan struct {
	Body       *graph.Graph `attr:"body,required"`
	Sequences  int          `attr:"num_scan_inputs,required"`
	Directions []int        `attr:"directions"`
}

func (op batchScan) Expand(p ops.Patch) error {
	n := p.Node()
	if len(n.Inputs) <= n.Captured || n.Inputs[0] != nil {
		return errors.New("sequence_lens is not supported: export with opset 9 or later")
	}
	sample := scanGraph(n, scan{Body: op.Body, Sequences: op.Sequences, InputDirections: op.Directions})
	batch := scanGraph(n, scan{Body: sample, Sequences: len(sample.Inputs) - n.Captured})
	return builder{p}.result(p.Inline(batch, n.Inputs[1:]...)...)
}

// scanGraph returns a graph that applies op to inputs like those of the opset 8 node.
func scanGraph(like *graph.Node, op scan) *graph.Graph {
	g := new(graph.Graph)
	for range like.Inputs[1:] {
		g.Inputs = append(g.Inputs, new(graph.Value))
	}
	for _, v := range g.Add(like.Label(), op, len(op.Body.Outputs), g.Inputs...) {
		g.Outputs = append(g.Outputs, graph.Port{Name: v.Name, Value: v})
	}
	g.Nodes[0].Attrs, g.Nodes[0].Captured = graph.Attributes{"body": op.Body}, like.Captured
	return g
}
