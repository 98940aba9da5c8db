package fused

import (
	"strings"

	"github.com/bevrt/bevrt/graph"
	"github.com/bevrt/bevrt/ops"
	"github.com/bevrt/bevrt/tensor"
)

// Chain is a program of element-wise steps over float32 and bool values. The inputs
// broadcast together, and the one output is the last step's result.
type Chain struct {
	Steps []Step
}

// Step is one operation of a [Chain].
type Step struct {
	// Op is a std.Unary, std.Binary, std.Where or std.Cast. Clip is spelled Max and Min.
	Op ops.Op
	// Args number the values read: first the node's inputs, then the results of earlier steps.
	Args []int
	// Type is the result's: float32 or bool.
	Type tensor.Type
}

func (ch Chain) String() string {
	names := make([]string, len(ch.Steps))
	for i, step := range ch.Steps {
		names[i] = graph.OpName(step.Op)
	}
	return strings.Join(names, "+")
}

// Infer broadcasts the inputs.
func (ch Chain) Infer(c *ops.Check) error {
	c.Arity(1, ops.Many)
	var shape graph.Shape
	for i := range c.NumInputs() {
		shape = c.Broadcast(shape, c.Input(i, chainTypes, "").Shape)
	}
	for i, step := range ch.Steps {
		for _, arg := range step.Args {
			c.Require(arg >= 0 && arg < c.NumInputs()+i, "a step reads a value that does not come before it")
		}
	}
	if c.Require(len(ch.Steps) > 0, "the chain has no steps") {
		c.Output(0, ch.Steps[len(ch.Steps)-1].Type, shape...)
	}
	return c.Err()
}

const chainTypes tensor.Types = 1<<tensor.Float32 | 1<<tensor.Bool

// Reference runs each step's own reference on whole tensors.
func (ch Chain) Reference(c *ops.Call) error {
	values := append(tensor.List(nil), c.Inputs()...)
	for _, step := range ch.Steps {
		args := make(tensor.List, len(step.Args))
		for i, arg := range step.Args {
			args[i] = values[arg]
		}
		results, err := ops.Evaluate(step.Op, 1, args...)
		if err != nil {
			return err
		}
		values = append(values, results[0])
	}
	last := values[len(values)-1]
	tensor.Copy(c.Out(0), last.View(last.Window().Broadcast(c.Out(0).Shape())))
	return nil
}
