package plan

import (
	"slices"

	"github.com/bevrt/bevrt/graph"
	"github.com/bevrt/bevrt/ops"
	"github.com/bevrt/bevrt/ops/std"
	"github.com/bevrt/bevrt/tensor"
)

// read returns a tensor that holds v in the given layout and site, copying if it must.
func (b *builder) read(v *graph.Value, layout ops.Layout, at site) (t *Tensor, err error) {
	if err := b.bring(v, at.remote); err != nil {
		return nil, err
	}
	forms := b.forms[v]
	if len(forms) == 1 && forms[0].narrowable && at.remote {
		forms[0].storeAs(at.stored)
	}
	switch i := slices.IndexFunc(forms, func(t *Tensor) bool { return t.site() == at && t.fits(layout) }); {
	case i >= 0:
		t = forms[i]
	case v.Const != nil:
		t, err = b.constant(v, layout, at)
	case b.pliable[forms[0]] && forms[0].site() == at:
		t = forms[0]
		t.Order, t.Window = layout.Order, tensor.Ordered(t.Window.Shape(), layout.Order)
	default:
		t, err = b.copy(v, layout.Order, at)
	}
	if err != nil {
		return nil, err
	}
	delete(b.pliable, t)
	t.layouts, t.narrowable = append(t.layouts, layout), false
	return t, nil
}

// copy adds a step that writes v to a new buffer, dense in the given order.
func (b *builder) copy(v *graph.Value, order []int, to site) (*Tensor, error) {
	n := &graph.Node{Name: v.Name, OpType: "Copy", Op: ops.Copy{}, Inputs: []*graph.Value{v}, Outputs: []*graph.Value{v}}
	if v.Producer != nil {
		n.Sources = v.Producer.Origins()
	}
	from := b.siteOn(v, to.remote)
	source, err := b.read(v, ops.Layout{Slack: ops.Strided}, from)
	if err != nil {
		return nil, err
	}
	step, err := b.kernel(n, []tensor.Window{source.Window}, &layoutChange{order, from, to})
	if err != nil {
		return nil, err
	}
	return step.Outputs[0], nil
}

// constant gives a constant memory of the plan's own: the graph's may be misaligned,
// and would keep the whole model file alive.
func (b *builder) constant(v *graph.Value, layout ops.Layout, at site) (*Tensor, error) {
	if at.remote {
		return b.remoteConstant(v, layout, at.stored)
	}
	from := v.Const
	if b.Borrow && layout.Fits(from.Window()) && from.Extent().Address()%uint64(v.Type.Size()) == 0 {
		return b.describe(v, &Buffer{Home: InConstant, Size: from.Storage().Size(), Storage: from.Storage()}, *from.Window(), v.Type), nil
	}
	w := tensor.Ordered(from.Shape(), layout.Order)
	asItLies := layout.Fits(from.Window()) && from.Window().Span() <= from.Size()
	if asItLies {
		w = tensor.Strided(from.Shape(), from.Window().Strides(), 0)
	}
	storage, err := b.Alloc(w.Span() * v.Type.Size())
	if err != nil {
		return nil, err
	}
	if asItLies {
		copy(storage.Bytes(), from.Bytes())
	} else {
		var to tensor.Tensor
		to.Bind(v.Type, w, storage)
		tensor.Copy(&to, from)
	}
	return b.describe(v, &Buffer{Home: InConstant, Size: storage.Size(), Storage: storage}, w, v.Type), nil
}

// view makes n's outputs windows on its input, and reports whether that was possible.
func (b *builder) view(n *graph.Node, op ops.Viewer) (bool, error) {
	if b.staticView(n, op) {
		return true, nil
	}
	_, reshapes := op.(ops.Reshaper)
	transpose, transposes := op.(std.Transpose)
	if !reshapes && (!transposes || !n.Inputs[0].Ranked) {
		return false, nil
	}
	if len(n.Outputs) != 1 { // its shape rule will refuse it, once the ranks are known
		return false, nil
	}
	if b.Remote != nil && !n.Outputs[0].Ranked { // only the host can copy a tensor of unknown rank
		return false, nil
	}
	layout := ops.Layout{Slack: ops.Strided}
	if reshapes {
		layout = ops.Layout{}
	}
	step, at := newStep(n), b.firstSite(n.Inputs[0])
	if at.remote {
		step.Kind = OnRemote
	}
	for i, v := range n.Inputs {
		if v == nil {
			continue
		}
		if i > 0 {
			layout, at = ops.Layout{}, site{stored: v.Type}
		}
		var err error
		if step.Inputs[i], err = b.read(v, layout, at); err != nil {
			return false, err
		}
	}
	if b.staticView(n, op) { // the dense copy allows it
		return true, nil
	}
	from, out := step.Inputs[0], n.Outputs[0]
	w := tensor.RowMajor(out.Shape.Ints(probe)...)
	if transposes {
		var in tensor.Tensor
		in.Bind(from.Type, from.Window, tensor.Storage{})
		w, _ = transpose.View(ops.Detached(op, tensor.List{&in}, 1), 0, &from.Window)
	}
	step.Outputs[0] = b.describe(out, from.Buffer, w, from.storing(out))
	step.Outputs[0].Late = true
	b.append(step)
	return true, nil
}

// staticView takes the views now, from any form of the input that allows it.
func (b *builder) staticView(n *graph.Node, op ops.Viewer) bool {
	for _, from := range b.forms[n.Inputs[0]] {
		if from.Late {
			continue
		}
		windows, ok := ops.Views(op, n, from.Window)
		if !ok || slices.ContainsFunc(windows, tensor.Window.Reversed) {
			continue
		}
		delete(b.pliable, from)
		from.narrowable = false
		for i, v := range n.Outputs {
			if v != nil {
				b.describe(v, from.Buffer, windows[i], from.Type)
			}
		}
		return true
	}
	return false
}

// output returns the tensor from which the caller gets v. One of static shape is
// written straight into the caller's memory, and any other is copied there after the run.
func (b *builder) output(v *graph.Value) (*Tensor, error) {
	t, err := b.read(v, ops.Layout{}, b.edge(v))
	if err != nil {
		return nil, err
	}
	if t.Buffer.Home != InSlot && (t.Buffer.Home != InArena || !t.fillsBuffer()) {
		if t, err = b.copy(v, nil, b.edge(v)); err != nil {
			return nil, err
		}
		t.layouts = append(t.layouts, ops.Layout{})
	}
	if t.Buffer.Home == InArena {
		t.Buffer.Home = InOutput
	}
	return t, nil
}

// concatInPlace lets the producers of a Concat's inputs write straight into its output.
// Later steps go first, so that nested ones end up in the outermost.
func (p *Plan) concatInPlace() {
	for i, step := range slices.Backward(p.Steps) {
		concat, ok := step.Op.(std.Concat)
		if !ok || step.Dynamic {
			continue
		}
		out := step.Outputs[0]
		axis, start, placed := (concat.Axis+out.Window.Rank())%out.Window.Rank(), 0, 0
		for _, in := range step.Inputs {
			extent := in.Window.Shape()[axis]
			if in.site() == out.site() && in.moveTo(out.Buffer, out.Window.Slice(axis, start, extent, 1)) {
				placed++
			}
			start += extent
		}
		if placed == len(step.Inputs) {
			p.Steps[i] = nil
		}
	}
	p.Steps = slices.DeleteFunc(p.Steps, func(step *Step) bool { return step == nil })
}

// moveTo rehouses t as a window of another buffer, if all who touch it can follow.
func (t *Tensor) moveTo(buffer *Buffer, w tensor.Window) bool {
	own := t.Buffer
	if own == nil || own == buffer || own.Home != InArena || !t.fillsBuffer() {
		return false
	}
	order := t.Window.Order()
	if w.Dense(order) { // the strides stay, so views of t can come along
		buffer.absorb(own, w.Offset())
		return true
	}
	misfit := func(layout ops.Layout) bool { return !layout.Fits(&w) }
	if len(own.Tensors) > 1 || misfit(ops.Layout{Order: order, Slack: ops.Rows}) || slices.ContainsFunc(t.layouts, misfit) ||
		w.Shape()[order[len(order)-1]]*t.Type.Size() < tensor.Alignment { // short rows would share cache lines
		return false
	}
	buffer.absorb(own, 0)
	t.Window = w
	return true
}
