package optest

import (
	"errors"
	"fmt"
	"slices"
	"strconv"

	"github.com/bevrt/bevrt/accel"
	"github.com/bevrt/bevrt/accel/cpu"
	"github.com/bevrt/bevrt/graph"
	"github.com/bevrt/bevrt/ops"
	"github.com/bevrt/bevrt/tensor"
)

// errDeclined says that there is no fast kernel to try in some form.
var errDeclined = errors.New("no fast kernel takes the case")

// trial is one kernel with its tensors. It stands in for the planner and the Context, so that it
// can choose where every tensor lies.
type trial struct {
	op   ops.Op
	c    *Case
	form form
	node *graph.Node

	build  *ops.Build
	kernel ops.Kernel
	call   *ops.Call
	stream accel.Stream
	arena  *ops.Arena

	grows bool // the kernel alone decides the size of some output
	warm  bool // outputs keep their memory

	poison          byte
	inputs, outputs []*guarded
}

func inputName(i int) string { return "input" + strconv.Itoa(i) }

func newTrial(op ops.Op, c *Case, f form) *trial {
	return &trial{op: op, c: c, form: f, node: graph.NewNode("node", op, c.Outputs, f.values(c)...), arena: new(ops.Arena)}
}

// reference runs the reference kernel.
func (t *trial) reference() (tensor.List, error) {
	if err := ops.Infer(t.op, t.node.Inputs, t.node.Outputs); err != nil {
		return nil, err
	}
	t.build, t.kernel = ops.NewBuild(t.node, make([]tensor.Window, len(t.c.In)), accel.Native), ops.Reference(t.op)
	t.bind()
	return t.run(poisons[0])
}

// load builds the device's kernel.
func (t *trial) load(device *cpu.Device) error {
	if err := ops.Infer(t.op, t.node.Inputs, t.node.Outputs); err != nil {
		if t.form.hides() {
			return errDeclined
		}
		return err
	}
	if slices.ContainsFunc(t.node.Outputs, func(v *graph.Value) bool { return !v.Ranked || v.Type == tensor.Undefined }) {
		return errDeclined
	}
	windows := make([]tensor.Window, len(t.c.In))
	for i, v := range t.node.Inputs {
		if v == nil {
			continue
		}
		windows[i] = t.form.offer(t.c.In[i])
		if v.Const != nil {
			v.Const = newGuarded(v.Type, windows[i], poisons[0]).Tensor
			tensor.Copy(v.Const, t.c.In[i])
		} else if !v.Static() {
			windows[i] = tensor.RowMajor(v.Shape.Ints(2)...)
		}
	}
	t.build = ops.NewBuild(t.node, windows, t.c.hostPrecision())
	var err error
	if t.kernel, err = device.Kernel(t.build); err != nil {
		return err
	}
	if t.kernel == nil || t.form.inPlace && !slices.ContainsFunc(t.build.AllInputs(), overwritable) {
		return errDeclined
	}
	t.bind()
	t.stream, err = device.NewStream()
	return err
}

func overwritable(o *ops.Operand) bool { return o != nil && o.Overwritable && o.Const == nil }

// bind makes the call, whose tensors have no memory yet.
func (t *trial) bind() {
	blanks := func(values []*graph.Value) tensor.List {
		list := make(tensor.List, len(values))
		for i, v := range values {
			if v != nil {
				list[i] = new(tensor.Tensor)
				list[i].Bind(v.Type, tensor.RowMajor(v.Shape.Ints(0)...), tensor.Storage{})
			}
		}
		return list
	}
	t.call = ops.NewCall(t.op, blanks(t.node.Inputs), blanks(t.node.Outputs), t)
	t.grows = t.dynamic() && t.mayGrow()
}

// prepare puts fresh tensors in place, with poison around them.
func (t *trial) prepare(poison byte) error {
	t.poison, t.inputs, t.outputs = poison, make([]*guarded, len(t.c.In)), make([]*guarded, t.c.Outputs)
	for i, operand := range t.build.AllInputs() {
		if operand != nil {
			t.placeInput(i, operand)
		}
	}
	if t.dynamic() {
		return t.call.Prepare()
	}
	for i, v := range t.node.Outputs {
		_ = t.Place(i, v.Type, v.Shape.Ints(0))
	}
	return nil
}

// dynamic reports that the shape rule runs before every run.
func (t *trial) dynamic() bool {
	symbolic := func(v *graph.Value) bool { return v != nil && !v.Static() }
	return slices.ContainsFunc(t.node.Inputs, symbolic) || slices.ContainsFunc(t.node.Outputs, symbolic)
}

func (t *trial) placeInput(i int, operand *ops.Operand) {
	data, bound := t.c.In[i], t.call.In(i)
	if operand == t.build.Residual {
		bound = t.call.Residual()
	}
	if operand.Consumed && operand.Const != nil {
		fill(operand.Const.Bytes(), t.poison) // the kernel must have kept no part of it
		return
	}
	w := t.form.offer(data)
	if !operand.Layout.Fits(&w) || operand.Window.Rank() != w.Rank() || !operand.Layout.Fits(&operand.Window) {
		w = t.form.within(data.Shape(), operand.Layout)
	}
	g := newGuarded(data.Type(), w, t.poison)
	tensor.Copy(g.Tensor, data)
	g.remember()
	t.inputs[i], *bound = g, *g.Tensor
}

// Place gives an output poisoned memory, or that of an input which it may overwrite.
func (t *trial) Place(output int, typ tensor.Type, shape tensor.Shape) error {
	operand := t.build.Out(output)
	w := tensor.Ordered(shape, operand.Layout.Order)
	if g := t.outputs[output]; t.warm && g != nil && w.Span()*typ.Size() <= g.Storage().Size() {
		t.call.Out(output).Bind(typ, w, g.Storage())
		return nil
	}
	if operand.Static() {
		w = t.form.within(shape, operand.Layout)
	}
	g := newGuarded(typ, w, t.poison)
	g.remember()
	for i, input := range t.build.AllInputs() {
		if t.form.inPlace && output == 0 && overwritable(input) && t.inputs[i].Type() == typ && *t.inputs[i].Window() == w {
			g = t.inputs[i]
		}
	}
	t.outputs[output], *t.call.Out(output) = g, *g.Tensor
	return nil
}

// run runs the kernel once on fresh tensors, and checks that it kept within bounds.
func (t *trial) run(poison byte) (tensor.List, error) {
	if err := t.prepare(poison); err != nil {
		return nil, err
	}
	if err := t.call.Run(ops.KernelFunc(t.poisonScratch)); err != nil {
		return nil, err
	}
	if err := t.execute(); err != nil {
		return nil, err
	}
	for i, g := range t.inputs {
		if g != nil && !slices.Contains(t.outputs, g) {
			if err := g.verify(false); err != nil {
				return nil, fmt.Errorf("input %d: %w", i, err)
			}
		}
	}
	results := make(tensor.List, len(t.outputs))
	for i, g := range t.outputs {
		if g == nil {
			return nil, fmt.Errorf("output %d was never given a shape", i)
		}
		results[i] = t.call.Out(i).Clone()
		if err := errors.Join(g.verify(true), agrees(t.node.Outputs[i], results[i])); err != nil {
			return nil, fmt.Errorf("output %d: %w", i, err)
		}
	}
	return results, nil
}

// again repeats a run on the same tensors, as a warm Context does.
func (t *trial) again() error {
	if t.warm = true; t.dynamic() {
		if err := t.call.Prepare(); err != nil {
			return err
		}
	}
	return t.execute()
}

func (t *trial) poisonScratch(c *ops.Call) error {
	ops.Scratch[byte](c, poisonedScratch/8)
	t.arena.Reset() // now it has grown
	fill(ops.Scratch[byte](c, poisonedScratch/8), t.poison)
	if t.stream == nil || cpu.Threads(c) > 1 {
		return nil
	}
	return cpu.For(c, 2, poisonWorker{t.poison})
}

// execute calls the kernel, unless a Context would not: when there is nothing to write.
func (t *trial) execute() error {
	if !t.grows && !slices.ContainsFunc(t.call.Outputs(), func(out *tensor.Tensor) bool { return out.Size() > 0 }) {
		return nil
	}
	return t.call.Run(t.kernel)
}

// mayGrow reports that some output has no bound even once the inputs are known.
func (t *trial) mayGrow() bool {
	known := graph.NewNode("node", t.op, t.c.Outputs, form{constant: func(int) bool { return true }}.values(t.c)...)
	unbounded := func(d graph.Dim) bool {
		_, symbol := d.Terms()
		return symbol != nil && !symbol.Bounded
	}
	return ops.Infer(t.op, known.Inputs, known.Outputs) != nil ||
		slices.ContainsFunc(known.Outputs, func(v *graph.Value) bool { return !v.Ranked || slices.ContainsFunc(v.Shape, unbounded) })
}

// agrees holds a result to what the shape rule said at load.
func agrees(declared *graph.Value, got *tensor.Tensor) error {
	if !declared.Ranked {
		return nil
	}
	fits := func(d graph.Dim, extent int) bool { return !d.Static() || d.Is(extent) }
	if declared.Type != got.Type() || !slices.EqualFunc(declared.Shape, got.Shape(), fits) {
		return fmt.Errorf("it is %v, but the shape rule gave %v", got, declared)
	}
	return nil
}

func (t *trial) Stream() accel.Stream { return t.stream }
func (t *trial) Arena() *ops.Arena    { return t.arena }
func (*trial) Err() error             { return nil }

func (*trial) RunGraph(*graph.Graph, tensor.List) (tensor.List, error) {
	return nil, errors.New("optest cannot run subgraphs")
}
