package runtime

import (
	"errors"
	"fmt"
	"slices"

	"github.com/bevrt/bevrt/accel"
	"github.com/bevrt/bevrt/internal/plan"
	"github.com/bevrt/bevrt/tensor"
)

// segment is a step that the host runs, or a stretch of steps that a remote device replays
// with no help from the host. Most models are one such stretch.
type segment struct {
	first, end int
	recorded   bool
	// Its recordings depend on the shapes and host contents of what enters it, on the
	// symbols that it writes down, and on the capacities of those that it counts.
	entering []*plan.Tensor
	extents  []int // its Extents steps
	counted  []int

	key      []int
	variants []variant
}

// variant is a segment's recording for one choice of the caller's tensors.
type variant struct {
	addresses []int
	recording accel.Recording
}

// maxVariants is how many sets of the caller's tensors are used in place.
const maxVariants = 8

func split(p *plan.Plan) (segments []*segment) {
	var open *segment
	var made map[*plan.Tensor]bool
	for i, step := range p.Steps {
		if step.Kind == plan.OnHost || step.Kind == plan.Transfer {
			segments, open = append(segments, &segment{first: i, end: i + 1}), nil
			continue
		}
		if open == nil {
			open, made = &segment{first: i, recorded: true}, map[*plan.Tensor]bool{}
			segments = append(segments, open)
		}
		for _, t := range step.Inputs {
			if t != nil && !made[t] && t.Buffer != nil && t.Buffer.Home != plan.InConstant && (t.Late || !t.Buffer.Remote) {
				open.entering, made[t] = append(open.entering, t), true
			}
		}
		for _, t := range step.Outputs {
			made[t] = true
		}
		if step.Kind == plan.Extents {
			open.extents = append(open.extents, i)
		}
		open.end, open.counted = i+1, append(open.counted, step.Counted...)
		if slices.ContainsFunc(step.Counted, func(symbol int) bool { return !p.Symbols[symbol].Padded }) {
			open = nil // the host needs that count to go on
		}
	}
	return segments
}

// keyOf sets r.key to the part of a segment's key that is settled before it runs.
func (r *remoteSession) keyOf(seg *segment) {
	r.key = r.key[:0]
	for _, planned := range seg.entering {
		t := &r.tensors[planned.ID]
		r.key = append(append(r.key, t.Shape()...), t.Window().Strides()...)
		for _, b := range t.Bytes() {
			r.key = append(r.key, int(b))
		}
	}
}

// completeKey adds the part that recording the segment may itself change.
func (r *remoteSession) completeKey(seg *segment) []int {
	key := append(r.key, r.moves) //nolint:gocritic // r.key keeps its length, and takes the larger array below
	for _, i := range seg.extents {
		key = append(key, r.evaluate(r.Steps[i].Terms, r.extents)...)
	}
	for _, symbol := range seg.counted {
		key = append(key, r.rooms[symbol])
	}
	r.key = key[:len(r.key)]
	return key
}

func (r *remoteSession) runSegment(seg *segment) error {
	if !seg.recorded {
		return r.step(seg.first)
	}
	r.keyOf(seg)
	if !slices.Equal(r.completeKey(seg), seg.key) {
		if err := seg.forget(); err != nil {
			return err
		}
	}
	at := slices.IndexFunc(seg.variants, func(v variant) bool { return slices.Equal(v.addresses, r.addresses) })
	if at >= 0 {
		for _, i := range seg.extents { // later segments may read them
			if err := r.step(i); err != nil {
				return err
			}
		}
		return r.replay(seg.variants[at].recording, seg.counted, r.Steps[seg.end-1])
	}
	recording, err := r.recordSteps(seg.first, seg.end)
	if err != nil {
		return errors.Join(err, seg.forget())
	}
	seg.key, seg.variants = slices.Clone(r.completeKey(seg)), append(seg.variants, variant{slices.Clone(r.addresses), recording})
	r.stageAll = r.stageAll || len(seg.variants) >= maxVariants
	return r.replay(recording, seg.counted, r.Steps[seg.end-1])
}

func (r *remoteSession) recordSteps(first, end int) (accel.Recording, error) {
	for i := first; i < end; i++ {
		if err := r.space.interruption(); err != nil {
			return nil, err
		}
		if err := r.step(i); err != nil {
			return nil, err
		}
	}
	return r.queue.Finish()
}

// replay runs a recording to its end and reads the counts that it decided.
func (r *remoteSession) replay(recording accel.Recording, counted []int, last *plan.Step) error {
	if err := recording.Replay(); err != nil {
		return err
	}
	if len(counted) > 0 {
		if err := r.queue.Copy(tensor.HostStorage(tensor.Cast[byte](r.counts)), r.deviceCounts); err != nil {
			return err
		}
	}
	err := r.queue.Sync()
	if _, badData := errors.AsType[*accel.DataError](err); err != nil && !badData {
		return err
	}
	// Whatever followed a result that was cut off, faults included, does not count.
	overflows := false
	for _, symbol := range counted {
		count, capacity := int(r.counts[symbol]), r.capacities[symbol]
		if count > capacity && capacity >= r.rooms[symbol] {
			r.rooms[symbol], overflows = roomFor(count), true
		} else if (count > capacity || count < 0) && !overflows && err == nil {
			return fmt.Errorf("a kernel on %s counted %d rows, where its operator allows at most %d", r.remote.Name(), count, capacity)
		}
	}
	if overflows {
		return errOverflow
	}
	r.cutToCounts(last)
	return err
}

// cutToCounts gives a step's outputs their true extents, where those are not padded.
func (r *remoteSession) cutToCounts(step *plan.Step) {
	for _, symbol := range step.Counted {
		if !r.Symbols[symbol].Padded {
			r.extents[symbol] = int(r.counts[symbol])
		}
	}
	for _, planned := range step.Outputs {
		if planned != nil && planned.Late && len(step.Counted) > 0 {
			t := &r.tensors[planned.ID]
			t.Bind(t.Type(), tensor.Strided(r.evaluate(planned.Terms, r.extents), t.Window().Strides(), 0), t.Storage())
		}
	}
}

func (seg *segment) forget() (err error) {
	for _, v := range seg.variants {
		err = errors.Join(err, v.recording.Free())
	}
	seg.key, seg.variants = nil, nil
	return err
}

func (r *remoteSession) forgetRecordings() (err error) {
	for _, seg := range r.segments {
		err = errors.Join(err, seg.forget())
	}
	return err
}
