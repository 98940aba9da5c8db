package ops

import (
	"fmt"
	"slices"

	"github.com/bevrt/bevrt/accel"
	"github.com/bevrt/bevrt/graph"
	"github.com/bevrt/bevrt/tensor"
)

// Call is what a kernel works with: one node's tensors in one Context. It is reused
// from run to run. Outputs and scratch memory arrive holding arbitrary values.
type Call struct {
	op              Op
	inputs, outputs tensor.List
	declared        int // inputs before the residual of a fused operator
	executor        Executor
	states          []any
	shape           []int

	check                   Check
	inputViews, outputViews []*graph.Value
}

// Executor is the runtime's side of a [Call].
type Executor interface {
	// Place gives an output its type, shape and memory.
	Place(output int, typ tensor.Type, shape tensor.Shape) error
	// Stream is the queue of the device on which the kernel runs. It is nil outside a Context.
	Stream() accel.Stream
	// Arena is host scratch memory, reset before every node.
	Arena() *Arena
	// RunGraph runs a subgraph of the node. The results last until it is run again.
	RunGraph(g *graph.Graph, inputs tensor.List) (tensor.List, error)
	// Err reports that the run has been cancelled.
	Err() error
}

// NewCall joins an operator to its tensors, which hold nil where one is left out.
func NewCall(op Op, inputs, outputs tensor.List, executor Executor) *Call {
	c := &Call{op: op, inputs: inputs, outputs: outputs, declared: len(inputs), executor: executor}
	if fused, ok := op.(Fused); ok && fused.Residual {
		c.declared--
	}
	return c
}

// Prepare applies the shape rule to the inputs as they are now, and places the outputs.
func (c *Call) Prepare() error {
	if c.outputViews == nil {
		c.inputViews, c.outputViews, c.check.running = placeholders(c.inputs), placeholders(c.outputs), true
	}
	for i, t := range c.inputs {
		if t == nil {
			continue
		}
		v := c.inputViews[i]
		v.Type, v.Shape, v.Const = t.Type(), v.Shape[:0], nil
		for _, extent := range t.Shape() {
			v.Shape = append(v.Shape, graph.Fixed(extent))
		}
		if t.Size() == 0 || t.Storage().Bytes() != nil {
			v.Const = t
		}
	}
	if err := c.check.run(c.op, c.inputViews, c.outputViews); err != nil {
		return err
	}
	for i, v := range c.outputViews {
		if v == nil || !v.Ranked {
			continue
		}
		c.shape = c.shape[:0]
		for _, d := range v.Shape {
			extent, _ := d.Int()
			c.shape = append(c.shape, extent)
		}
		if err := c.executor.Place(i, v.Type, c.shape); err != nil {
			return err
		}
	}
	return nil
}

// Idle reports, after [Call.Prepare], that the outputs have no elements and cannot grow.
func (c *Call) Idle() bool {
	return !slices.ContainsFunc(c.outputViews, func(v *graph.Value) bool {
		return v != nil && (!v.Static() || !v.Shape.Size().Is(0))
	})
}

// Settled reports, after [Call.Prepare], that the shape rule gave every extent of every output.
func (c *Call) Settled() bool {
	return !slices.ContainsFunc(c.outputViews, func(v *graph.Value) bool { return v != nil && !v.Static() })
}

func placeholders(tensors tensor.List) []*graph.Value {
	values := make([]*graph.Value, len(tensors))
	for i, t := range tensors {
		if t != nil {
			values[i] = &graph.Value{Ranked: true}
		}
	}
	return values
}

// Inputs lists the inputs, with nil for those left out.
func (c *Call) Inputs() tensor.List { return c.inputs[:c.declared] }

// Outputs lists the outputs, with nil for those left out.
func (c *Call) Outputs() tensor.List { return c.outputs }

// In returns input i, or nil if it is left out.
func (c *Call) In(i int) *tensor.Tensor { return at(c.Inputs(), i) }

// Out returns output i, or nil if it is left out.
func (c *Call) Out(i int) *tensor.Tensor { return at(c.outputs, i) }

// Residual returns the tensor that the [Epilogue] adds, or nil.
func (c *Call) Residual() *tensor.Tensor { return at(c.inputs, c.declared) }

func at[T any](list []*T, i int) *T {
	if i >= len(list) {
		return nil
	}
	return list[i]
}

// Input returns the elements of input i, or nil if it is left out or of another type.
func Input[T tensor.Element](c *Call, i int) []T { return tensor.Data[T](c.In(i)) }

// Output returns the elements of output i, or nil if it is left out or of another type.
func Output[T tensor.Element](c *Call, i int) []T { return tensor.Data[T](c.Out(i)) }

// Ints returns the contents of integer input i in scratch memory, or nil if it is left out.
func (c *Call) Ints(i int) []int {
	t := c.In(i)
	if t == nil {
		return nil
	}
	ints := Scratch[int](c, t.Size())
	tensor.Load(tensor.Cast[int64](ints), t.Dense(), 0)
	return ints
}

// Shrink sets the final shape of an output that was declared with [Check.AtMost].
// The result is the first elements written, row-major in that shape.
func (c *Call) Shrink(i int, shape ...int) error {
	out := c.Out(i)
	if out == nil {
		return nil
	}
	if final := tensor.Shape(shape); len(final) != out.Rank() || final.Validate() != nil || final.Size() > out.Size() {
		return fmt.Errorf("output %d cannot shrink from %v to %s", i, out.Shape(), final.String())
	}
	out.Bind(out.Type(), tensor.RowMajor(shape...), out.Extent())
	return nil
}

// Resize gives an output of unknown size its shape and enough memory. Call it before
// writing: earlier contents are lost.
func (c *Call) Resize(i int, shape ...int) error {
	if c.Out(i) == nil {
		return nil
	}
	return c.place(i, c.Out(i).Type(), shape)
}

// Set makes output i a copy of the host tensor t, whatever its type and shape.
func (c *Call) Set(i int, t *tensor.Tensor) error {
	if c.Out(i) == nil {
		return nil
	}
	if err := c.place(i, t.Type(), t.Shape()); err != nil {
		return err
	}
	tensor.Copy(c.Out(i), t)
	return nil
}

func (c *Call) place(i int, typ tensor.Type, shape []int) error {
	c.shape = append(c.shape[:0], shape...) // so that the caller's slice stays on its stack
	if err := tensor.Shape(c.shape).Validate(); err != nil {
		return fmt.Errorf("output %d: %w", i, err)
	}
	return c.executor.Place(i, typ, c.shape)
}

// Stream is the queue of the device on which the kernel runs.
func (c *Call) Stream() accel.Stream { return c.executor.Stream() }

// RunGraph runs a subgraph of the node. The results last until it is run again.
func (c *Call) RunGraph(g *graph.Graph, inputs tensor.List) (tensor.List, error) {
	return c.executor.RunGraph(g, inputs)
}

// Err reports that the run has been cancelled. A long kernel asks now and then.
func (c *Call) Err() error { return c.executor.Err() }

// Scratch returns n values, free of pointers, that last until the kernel returns.
func Scratch[T any](c *Call, n int) []T { return Take[T](c.executor.Arena(), n) }

// State returns this node's own T in this Context. It is zero at first and kept between
// runs, for whatever would otherwise be allocated in each.
func State[T any](c *Call) *T {
	if i := slices.IndexFunc(c.states, func(state any) bool { _, ok := state.(*T); return ok }); i >= 0 {
		return c.states[i].(*T)
	}
	state := new(T)
	c.states = append(c.states, state)
	return state
}

// Run calls a kernel, and returns a panic in it as an error.
func (c *Call) Run(kernel Kernel) (err error) {
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("the kernel panicked: %v", cause)
		}
	}()
	c.executor.Arena().Reset()
	return kernel.Run(c)
}
