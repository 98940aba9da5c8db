package runtime

import (
	"cmp"
	"fmt"
	"time"

	"github.com/bevrt/bevrt/internal/plan"
	"github.com/bevrt/bevrt/ops"
	"github.com/bevrt/bevrt/tensor"
)

// runAlone runs step i to its end, and returns when its work began.
func (r *remoteSession) runAlone(i int) (time.Time, error) {
	step, start := r.Steps[i], time.Now()
	recording, err := r.recordSteps(i, i+1)
	if err != nil {
		return start, err
	}
	if step.Kind == plan.OnRemote {
		start = time.Now()
	}
	return start, cmp.Or(r.replay(recording, step.Counted, step), recording.Free())
}

// observe runs the steps one by one, and reports each with host copies of its outputs.
func (r *remoteSession) observe(observer func(Event)) error {
	if err := r.forgetRecordings(); err != nil {
		return err
	}
	for i, step := range r.Steps {
		start, err := r.runAlone(i)
		if err != nil {
			return err
		}
		event := Event{Index: i, Step: &r.steps[i], Start: start, Elapsed: time.Since(start), Inputs: r.calls[i].Inputs()}
		if event.Outputs, err = r.fetchAll(step.Outputs); err != nil {
			return err
		}
		observer(event)
	}
	return nil
}

// explain repeats a run in which a kernel met bad data up to that step, and returns what the
// step's reference kernel says of the same inputs, if anything. A kernel then needs no
// messages of its own, and the user reads the same ones on every device.
func (r *remoteSession) explain(out Outputs) error {
	err := r.bind(out)
	for i := 0; i < len(r.Steps) && err == nil; i++ {
		step := r.Steps[i]
		if _, err = r.runAlone(i); err == nil || step.Kind != plan.OnRemote || r.space.interruption() != nil {
			continue
		}
		if inputs, err := r.fetchAll(step.Inputs); err == nil {
			if _, err := ops.Evaluate(step.Op, len(step.Outputs), inputs...); err != nil {
				return fmt.Errorf("%s: %w", step.Label, err)
			}
		}
	}
	return nil
}

func (r *remoteSession) fetchAll(planned []*plan.Tensor) (list tensor.List, err error) {
	list = make(tensor.List, len(planned))
	for i := 0; i < len(list) && err == nil; i++ {
		if planned[i] != nil {
			list[i], err = r.fetch(planned[i])
		}
	}
	return list, err
}

// fetch returns a host tensor with the true extents and the graph's type.
func (r *remoteSession) fetch(planned *plan.Tensor) (*tensor.Tensor, error) {
	t := &r.tensors[planned.ID]
	if planned.Buffer == nil {
		return nil, fmt.Errorf("a kernel has consumed %q", planned.Name)
	}
	if !planned.Buffer.Remote {
		return t, nil
	}
	host, data := new(tensor.Tensor), tensor.HostStorage(tensor.Aligned[byte](t.Extent().Size()))
	host.Bind(t.Type(), tensor.Strided(r.trueShape(planned), t.Window().Strides(), 0), data)
	if err := cmp.Or(r.queue.Copy(data, t.Extent()), r.queue.Sync()); err != nil {
		return nil, err
	}
	return host.To(cmp.Or(planned.Logical, t.Type())), nil
}
