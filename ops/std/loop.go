package std

import (
	"errors"
	"fmt"

	"github.com/bevrt/bevrt/graph"
	"github.com/bevrt/bevrt/ops"
	"github.com/bevrt/bevrt/tensor"
)

// loop is Loop. Its inputs, like its body's, are a count, a condition, the states and what is captured.
type loop struct {
	Body    *graph.Graph `attr:"body,required"`
	states  int
	results []outline
}

func (loop) String() string { return "Loop" }
func (loop) KeepsHalves()   {}

func (op loop) Specialize(n *graph.Node, results func(*graph.Graph) []*graph.Value) ops.Op {
	op.states = len(n.Inputs) - n.Captured - 2
	if own := op.Body.Inputs; op.fits(len(n.Inputs)) {
		outline{typ: tensor.Int64, ranked: true}.describe(own[0])
		outline{typ: tensor.Bool, ranked: true}.describe(own[1])
		op.results = settleStates(op.Body, own[2:2+op.states], n.Inputs[2:], 1, results)
	}
	return op
}

func (op loop) fits(inputs int) bool {
	return op.states >= 0 && len(op.Body.Inputs) == inputs && len(op.Body.Outputs) > op.states
}

const bodyMisfit = "the inputs and outputs of its body do not match its own"

func (op loop) Infer(c *ops.Check) error {
	c.Require(op.fits(c.NumInputs()), bodyMisfit)
	single(c, 0, tensor.Int64)
	single(c, 1, tensor.Bool)
	c.Require(c.Has(0) || c.Has(1), "it has neither a count nor a condition, so it never ends")
	trips := c.Fresh()
	for i, o := range op.results {
		if i < op.states {
			c.In(2 + i)
			o.declare(c, i, 0)
		} else {
			o.declare(c, i, 0, trips)
		}
	}
	return c.Err()
}

// looping is what a Loop keeps between runs, so that a warm one allocates nothing.
type looping struct {
	arguments tensor.List
	stacks    []stack
}

func (op loop) Reference(c *ops.Call) error {
	l := ops.State[looping](c)
	if l.arguments == nil {
		l.arguments, l.stacks = tensor.List{tensor.Scalar[int64](0), tensor.Scalar(true)}, make([]stack, len(op.results)-op.states)
	}
	l.arguments = append(l.arguments[:2], c.Inputs()[2:]...)
	most, more := int64(MaxTrips+1), c.In(1) == nil || element[int64](c.In(1), 0) != 0
	if c.In(0) != nil {
		most = element[int64](c.In(0), 0)
	}
	for i := range l.stacks {
		l.stacks[i].reset(op.results[op.states+i])
	}
	for trip := int64(0); more && trip < most; trip++ {
		if trip == MaxTrips {
			return errTooManyTrips
		}
		store(l.arguments[0], 0, trip)
		results, err := c.RunGraph(op.Body, l.arguments)
		if err == nil && c.In(1) != nil {
			more, err = condition(results[0])
		}
		for i := 0; i < len(l.stacks) && err == nil; i++ {
			err = l.stacks[i].push(c, op.states+i, results[1+op.states+i])
		}
		if err != nil {
			return fmt.Errorf("trip %d: %w", trip, err)
		}
		copy(l.arguments[2:2+op.states], results[1:])
	}
	for i := range l.stacks {
		if err := l.stacks[i].flush(c, op.states+i); err != nil {
			return err
		}
	}
	return setOutputs(c, l.arguments[2:2+op.states])
}

// stack gathers one tensor from each trip.
type stack struct {
	typ   tensor.Type
	shape tensor.Shape // the number of trips first
	data  []byte
}

func (s *stack) reset(o outline) {
	s.typ, s.shape, s.data = o.typ, append(s.shape[:0], 0), s.data[:0]
	for _, d := range o.shape {
		extent, _ := d.Int()
		s.shape = append(s.shape, extent)
	}
}

func (s *stack) push(c *ops.Call, output int, t *tensor.Tensor) error {
	if c.Out(output) == nil {
		return nil
	}
	if s.shape[0] == 0 {
		s.typ, s.shape = t.Type(), append(s.shape[:1], t.Shape()...)
	} else if err := sameAsBefore(output, t, s.typ, s.shape[1:]); err != nil {
		return err
	}
	if cap(s.data)-len(s.data) < len(t.Bytes()) && s.shape[0] > 0 {
		if err := s.flush(c, output); err != nil { // which holds the stack to the limit on memory
			return err
		}
	}
	s.shape[0]++
	s.data = append(s.data, t.Dense().Bytes()...)
	return nil
}

func sameAsBefore(output int, t *tensor.Tensor, typ tensor.Type, shape tensor.Shape) error {
	if t.Type() != typ || !t.Shape().Equal(shape) {
		return fmt.Errorf("output %d is given %s, but %v%s before", output, t.String(), typ, shape.String())
	}
	return nil
}

func (s *stack) flush(c *ops.Call, output int) error {
	if c.Out(output) == nil {
		return nil
	}
	if s.typ == tensor.Undefined {
		return errors.New("it makes no trip, and the type of what it gathers is not known")
	}
	if err := s.shape.Validate(); err != nil {
		return err
	}
	var t tensor.Tensor
	t.Bind(s.typ, tensor.RowMajor(s.shape...), tensor.HostStorage(s.data))
	return c.Set(output, &t)
}
