package runtime

import (
	"fmt"
	"slices"

	"github.com/bevrt/bevrt/internal/plan"
	"github.com/bevrt/bevrt/tensor"
)

// bind points the plan's inputs and outputs at device memory, and queues the uploads.
func (r *remoteSession) bind(out Outputs) error {
	r.symbols, r.addresses = r.symbols[:0], r.addresses[:0]
	clear(r.counts)
	for i, planned := range r.Inputs {
		if err := r.checkInput(i, r.arguments[i]); err != nil {
			return fmt.Errorf("input %q %w", planned.Name, err)
		}
	}
	for i, planned := range r.Inputs {
		if err := r.bindInput(planned, r.arguments[i].Dense(), &r.staged[i]); err != nil {
			return fmt.Errorf("input %q: %w", planned.Name, err)
		}
	}
	for i, planned := range r.Outputs {
		if planned.Buffer.Home != plan.InOutput {
			continue
		}
		// One that is also an input must keep its old contents until the run has succeeded.
		name := r.outputs[i].Name
		t := out[name]
		if t != nil && (r.reads(t) || r.firstOutput(name) != i) {
			t = nil
		}
		if _, err := r.bindStatic(planned, t, &r.staged[len(r.Inputs)+i]); err != nil {
			return fmt.Errorf("output %q: %w", name, err)
		}
	}
	return r.queue.Copy(r.deviceCounts, tensor.HostStorage(tensor.Cast[byte](r.counts)))
}

func (r *remoteSession) bindInput(planned *plan.Tensor, t *tensor.Tensor, stage *block) error {
	if !planned.Late {
		storage, err := r.bindStatic(planned, t, stage)
		if err != nil || storage.Overlaps(t.Extent()) {
			return err
		}
		return r.load(storage, t.Extent())
	}
	r.shape = append(r.shape[:0], t.Shape()...)
	for axis, term := range planned.Terms {
		if term.Symbol >= 0 && r.Symbols[term.Symbol].Padded {
			count, room := t.Dim(axis)/term.Factor, &r.rooms[term.Symbol]
			if count > *room || *room == 0 {
				*room = roomFor(count)
			}
			r.counts[term.Symbol], r.shape[axis] = int32(count), *room*term.Factor
		}
	}
	r.noteExtents(planned.Terms, r.shape)
	storage, err := r.reserve(stage, t.Type(), r.shape)
	if err != nil {
		return err
	}
	r.tensors[planned.ID].Bind(t.Type(), tensor.RowMajor(r.shape...), storage)
	return r.load(storage.Slice(0, t.Extent().Size()), t.Extent())
}

// load fills an input's stage.
func (r *remoteSession) load(stage, input tensor.Storage) error {
	if input.Device() == "" {
		return r.queue.Upload(stage, input)
	}
	return r.queue.Copy(stage, input)
}

// bindStatic uses the caller's tensor in place if it can, and otherwise memory from stage.
func (r *remoteSession) bindStatic(planned *plan.Tensor, t *tensor.Tensor, stage *block) (storage tensor.Storage, err error) {
	const widestAccess = 16
	late := func(t *plan.Tensor) bool { return t.Late }
	if t != nil && t.Storage().Device() != "" && t.Extent().Address()%widestAccess == 0 && !r.stageAll && !slices.ContainsFunc(planned.Buffer.Tensors, late) {
		storage = t.Extent()
	} else if storage, err = r.reserve(stage, planned.Type, planned.Window.Shape()); err != nil {
		return storage, err
	}
	for _, view := range planned.Buffer.Tensors {
		if !view.Late {
			r.tensors[view.ID].Bind(view.Type, view.Window, storage)
		}
	}
	r.addresses = append(r.addresses, int(storage.Address()))
	return storage, nil
}

// trueShape has counts in place of capacities. It lasts until r.shape is used again.
func (r *remoteSession) trueShape(planned *plan.Tensor) tensor.Shape {
	r.shape = append(r.shape[:0], r.tensors[planned.ID].Shape()...)
	for axis, term := range planned.Terms {
		if term.Symbol >= 0 && r.Symbols[term.Symbol].Padded {
			r.shape[axis] = int(r.counts[term.Symbol]) * term.Factor
		}
	}
	return r.shape
}

// deliver copies the results that are not in the caller's tensors yet. New ones are on the host.
func (r *remoteSession) deliver(out Outputs) error {
	for i, planned := range r.Outputs {
		name, result := r.outputs[i].Name, r.results[i]
		if r.firstOutput(name) != i {
			continue
		}
		shape := r.trueShape(planned)
		if out[name] == nil {
			out[name] = tensor.New(result.Type(), shape...)
		}
		t, size := out[name], shape.Size()*result.Type().Size()
		room := roomIn(t, size)
		if room.Device() != t.Storage().Device() {
			return fmt.Errorf("the tensor for output %q is too small for the result, %v%s, and cannot grow on %s", name, result.Type(), shape.String(), r.remote.Name())
		}
		if t.Bind(result.Type(), tensor.RowMajor(shape...), room); room.Overlaps(result.Extent()) {
			continue
		}
		if err := r.queue.Copy(t.Extent(), result.Extent().Slice(0, size)); err != nil {
			return err
		}
	}
	return r.queue.Sync()
}
