package plan

import (
	"errors"
	"fmt"
	"slices"

	"github.com/bevrt/bevrt/accel"
	"github.com/bevrt/bevrt/graph"
	"github.com/bevrt/bevrt/internal/optimize"
	"github.com/bevrt/bevrt/ops"
	"github.com/bevrt/bevrt/ops/std"
	"github.com/bevrt/bevrt/tensor"
)

// probe stands in for symbolic extents while layouts are decided. Any extent above 1
// gives the same answers for a dense tensor.
const probe = 2

// Options configures [Build].
type Options struct {
	// Backend supplies fast kernels. Without one, every step runs its reference.
	Backend   ops.Backend
	Precision accel.Precision
	// Alloc returns memory for a constant.
	Alloc func(size int) (tensor.Storage, error)
	// Borrow reads constants where the graph has them, which suits a plan that runs once.
	Borrow bool
	// Admit may refuse the bytes of constants that kernels would have packed in all.
	Admit func(size int) error
	// Remote, if set, holds the inputs and outputs and runs every step for which it has a
	// kernel, at Precision. Keep receives the memory that weights take on it.
	Remote ops.Remote
	Keep   func(...accel.Buffer)
}

type builder struct {
	Options
	plan *Plan
	// forms lists the tensors that hold each value, the one first made leading.
	forms map[*graph.Value][]*Tensor
	// pliable holds the outputs whose order may still change, since nothing has read them.
	pliable map[*Tensor]bool
	chosen  map[*graph.Node]choice
	// precise holds the values that a remote device should not narrow.
	precise map[*graph.Value]bool
	// packed counts the bytes of the constants that kernels have consumed.
	packed int
}

// Build plans an optimised graph, all of whose inputs the caller supplies.
func Build(g *graph.Graph, options Options) (*Plan, error) {
	b := &builder{Options: options, plan: &Plan{}, forms: map[*graph.Value][]*Tensor{}, pliable: map[*Tensor]bool{}, chosen: map[*graph.Node]choice{}}
	if b.Remote != nil {
		b.precise = b.Remote.Precise(g)
	}
	for _, v := range g.Inputs {
		t := b.allocate(v, nil, b.edge(v))
		t.Buffer.Home = InInput
		b.plan.Inputs = append(b.plan.Inputs, t)
	}
	for _, n := range g.Nodes {
		if err := b.node(n); err != nil {
			return nil, fmt.Errorf("%v: %w", n, err)
		}
	}
	for _, port := range g.Outputs {
		t, err := b.output(port.Value)
		if err != nil {
			return nil, fmt.Errorf("output %q: %w", port.Name, err)
		}
		b.plan.Outputs = append(b.plan.Outputs, t)
	}
	b.plan.concatInPlace()
	if b.Remote != nil {
		if err := b.settleSymbols(); err != nil {
			return nil, err
		}
	}
	b.plan.assignMemory()
	return b.plan, nil
}

func (b *builder) node(n *graph.Node) error {
	if b.Remote != nil && madeOfExtents(n.Outputs...) {
		return nil // whoever reads it gets an Extents step
	}
	windows := make([]tensor.Window, len(n.Inputs))
	for i, v := range n.Inputs {
		switch {
		case v == nil:
		case v.Const != nil:
			windows[i] = *v.Const.Window()
		case b.Remote != nil && madeOfExtents(v):
			windows[i] = tensor.RowMajor(v.Shape.Ints(0)...)
		case b.forms[v] == nil:
			return fmt.Errorf("nothing produces its input %q", v.Name)
		default:
			windows[i] = b.forms[v][0].Window
		}
	}
	if viewer, ok := n.Op.(ops.Viewer); ok {
		if n.Input(0) == nil { // its shape rule has not run if another input's rank is unknown
			return errors.New("input 0 is missing")
		}
		if done, err := b.view(n, viewer); done || err != nil {
			return err
		}
	}
	_, err := b.kernel(n, windows, nil)
	return err
}

// admitConstants asks before a kernel packs anything: a broadcast constant costs nothing until then.
func (b *builder) admitConstants(n *graph.Node) error {
	size := b.packed
	for _, v := range n.Inputs {
		if v != nil && v.Const != nil {
			size += bytesOf(v.Const)
		}
	}
	return b.Admit(size)
}

func bytesOf(t *tensor.Tensor) int { return t.Size() * t.Type().Size() }

// kernel adds the step that computes n. For a copy, from and order give the two layouts.
func (b *builder) kernel(n *graph.Node, windows []tensor.Window, copying *layoutChange) (*Step, error) {
	step, typed := newStep(n), optimize.Typed(n.Inputs) && optimize.Typed(n.Outputs)
	if err := b.admitConstants(n); err != nil {
		return nil, err
	}
	var build *ops.Build
	if b.Remote != nil && typed && (copying == nil || copying.to.remote) {
		var err error
		if build, err = b.remoteKernel(n, windows, step, copying); err != nil {
			return nil, err
		}
	}
	if step.Kernel == nil && b.Backend != nil && typed {
		build = ops.NewBuild(n, windows, b.hostPrecision())
		kernel, err := b.chooseOnce(n.Twin, build)
		if err != nil {
			return nil, err
		}
		step.Kernel, step.Fast = kernel, kernel != nil
	}
	if step.Kernel == nil {
		build, step.Kernel = ops.NewBuild(n, windows, b.Precision), ops.Reference(step.Op)
		if _, ok := step.Op.(ops.Viewer); ok {
			build.In(0).Layout.Slack = ops.Strided
		}
	}
	if copying != nil {
		build.In(0).Layout, build.Out(0).Layout.Order = ops.Layout{Slack: ops.Strided}, copying.order
		if !step.Fast {
			step.Kernel = ops.KernelFunc(func(c *ops.Call) error { tensor.Copy(c.Out(0), c.In(0)); return nil })
		}
	}
	for i, operand := range build.AllInputs() {
		if operand == nil {
			continue
		}
		var err error
		if operand.Consumed && operand.Const != nil {
			if n.Twin == nil || b.chosen[n.Twin].build == nil || b.chosen[n.Twin].build == build { // twins share one packing
				b.packed += bytesOf(operand.Const)
			}
			step.Inputs[i] = b.describe(operand.Value, nil, tensor.RowMajor(operand.Const.Shape()...), operand.Type)
		} else if step.Inputs[i], err = b.read(operand.Value, operand.Layout, step.siteOf(operand)); err != nil {
			return nil, err
		}
		step.overwritable[i] = operand.Overwritable
	}
	for i, operand := range build.Outputs {
		if operand == nil {
			continue
		}
		t := b.allocate(operand.Value, operand.Layout.Order, step.siteOf(operand))
		t.layouts, step.Outputs[i] = []ops.Layout{operand.Layout}, t
		t.narrowable = operand.Flexible && !operand.Precise && t.Type == tensor.Float32
		switch step.Op.(type) {
		case std.Concat, ops.Quantize, ops.Dequantize:
			b.pliable[t] = operand.Layout.Slack == ops.Strided
		}
	}
	b.append(step)
	return step, nil
}

type layoutChange struct {
	order    []int
	from, to site
}

// choice is a backend's answer for a node.
type choice struct {
	kernel ops.Kernel
	build  *ops.Build
}

// chooseOnce is choose, with one answer, and so one set of packed weights, for all twins.
func (b *builder) chooseOnce(twin *graph.Node, build *ops.Build) (ops.Kernel, error) {
	first, ok := b.chosen[twin]
	if !ok {
		kernel, err := choose(b.Backend, build)
		if twin != nil {
			b.chosen[twin] = choice{kernel, build}
		}
		return kernel, err
	}
	answered := slices.Concat(first.build.AllInputs(), first.build.Outputs)
	for i, operand := range slices.Concat(build.AllInputs(), build.Outputs) {
		if operand != nil {
			value := operand.Value
			*operand = *answered[i]
			operand.Value = value
		}
	}
	return first.kernel, nil
}

// choose asks the backend for a kernel, and returns a panic in a plugin as an error.
func choose(backend ops.Backend, build *ops.Build) (kernel ops.Kernel, err error) {
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("building its kernel panicked: %v", cause)
		}
	}()
	return backend.Kernel(build)
}

func newStep(n *graph.Node) *Step {
	return &Step{
		Label: n.String(), OpType: n.OpType, Sources: n.Origins(), Op: n.Op.(ops.Op),
		Inputs: make([]*Tensor, len(n.Inputs)), Outputs: make([]*Tensor, len(n.Outputs)), overwritable: make([]bool, len(n.Inputs)),
	}
}

// append adds a step, unless it is known to have nothing to write.
func (b *builder) append(step *Step) {
	late := func(t *Tensor) bool { return t != nil && t.Late }
	step.Dynamic = slices.ContainsFunc(step.Inputs, late) || slices.ContainsFunc(step.Outputs, late)
	if step.Dynamic || slices.ContainsFunc(step.Outputs, func(t *Tensor) bool { return t != nil && t.Window.Size() > 0 }) {
		b.plan.Steps = append(b.plan.Steps, step)
	}
}

// describe adds a tensor for v to the plan.
func (b *builder) describe(v *graph.Value, buffer *Buffer, w tensor.Window, stored tensor.Type) *Tensor {
	t := &Tensor{
		ID: len(b.plan.Tensors), Name: v.Name, Type: stored, Logical: v.Type, Shape: v.Shape, Ranked: v.Ranked,
		Buffer: buffer, Late: !v.Static() || v.Type == tensor.Undefined, Window: w,
	}
	b.plan.Tensors = append(b.plan.Tensors, t)
	if buffer != nil {
		buffer.Tensors, b.forms[v] = append(buffer.Tensors, t), append(b.forms[v], t)
	}
	return t
}

// allocate adds a dense tensor for v on a buffer of its own.
func (b *builder) allocate(v *graph.Value, order []int, at site) *Tensor {
	t := b.describe(v, &Buffer{Home: InSlot, Remote: at.remote}, tensor.Ordered(v.Shape.Ints(probe), order), at.stored)
	if t.Order = order; !t.Late {
		t.Buffer.Home, t.Buffer.Size = InArena, t.Window.Size()*t.Type.Size()
	}
	return t
}
