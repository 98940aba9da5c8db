package runtime

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"math/bits"
	"slices"

	"github.com/bevrt/bevrt/accel"
	"github.com/bevrt/bevrt/internal/plan"
	"github.com/bevrt/bevrt/ops"
	"github.com/bevrt/bevrt/tensor"
)

// remoteSession runs a session's plan on a remote device. It is the executor of the
// steps that touch that device; those on the host remain the session's.
type remoteSession struct {
	*session
	queue    accel.Queue
	memory   memory
	slots    []block
	segments []*segment
	// moves counts the times that memory has been exchanged, which outdates recordings.
	moves int

	// By symbol: the extent that tensors have, the capacity to ask for, the one that its
	// kernel was given, and the true value, which is mirrored at deviceCounts.
	extents, rooms, capacities []int
	counts                     []int32
	deviceCounts               tensor.Storage

	staged    []block // for each input and then each output that is not used in place
	addresses []int   // of the static ones in this run
	// stageAll is set once the caller has used too many different addresses to record for each.
	stageAll bool
	key      []int
	shape    tensor.Shape
}

func newRemoteSession(s *session) (*remoteSession, error) {
	stream, err := s.remote.NewStream()
	if err != nil {
		return nil, err
	}
	symbols := len(s.Symbols)
	r := &remoteSession{
		session: s, queue: stream.(accel.Queue), memory: memory{device: s.remote, limit: s.space.limit}, slots: make([]block, s.RemoteSlots),
		segments: split(s.Plan), extents: make([]int, symbols), rooms: make([]int, symbols), capacities: make([]int, symbols),
		counts: make([]int32, symbols), staged: make([]block, len(s.Inputs)+len(s.Outputs)),
	}
	arena, err := r.memory.storage(s.RemoteArenaSize)
	if err == nil {
		r.deviceCounts, err = r.memory.storage(4 * symbols)
	}
	if err != nil {
		return nil, errors.Join(err, r.close())
	}
	for i, t := range s.Tensors {
		if b := t.Buffer; b != nil && b.Remote && b.Home == plan.InArena {
			s.tensors[i].Bind(t.Type, t.Window, arena.Slice(b.Offset, b.Size))
		}
	}
	for i, step := range s.Steps {
		if step.Kind != plan.OnHost {
			s.calls[i] = ops.NewCall(step.Op, s.list(step.Inputs), s.list(step.Outputs), r)
		}
	}
	return r, nil
}

// errOverflow ends an attempt in which a kernel needed more rows than it was given.
var errOverflow = errors.New("a capacity was too small")

func (r *remoteSession) run(out Outputs, observer func(Event)) (err error) {
	if err := r.queue.Begin(r.space.done); err != nil {
		return err
	}
	defer func() { err = cmp.Or(err, r.queue.End()) }()
	for err = errOverflow; errors.Is(err, errOverflow); {
		err = r.attempt(out, observer)
	}
	if _, badData := errors.AsType[*accel.DataError](err); badData {
		return cmp.Or(r.explain(out), err)
	}
	if err != nil {
		return err
	}
	return r.deliver(out)
}

func (r *remoteSession) attempt(out Outputs, observer func(Event)) error {
	if err := r.bind(out); err != nil {
		return err
	}
	if observer != nil {
		return r.observe(observer)
	}
	for _, seg := range r.segments {
		if err := r.space.interruption(); err != nil {
			return err
		}
		if err := r.runSegment(seg); err != nil {
			return err
		}
	}
	return r.space.interruption()
}

// step runs step i if it is on the host or a transfer, and otherwise records it.
func (r *remoteSession) step(i int) (err error) {
	step, call := r.Steps[i], r.calls[i]
	r.current = step
	switch step.Kind {
	case plan.OnHost:
		err = r.session.step(step, call)
	case plan.Extents:
		values := r.evaluate(step.Terms, r.extents)
		tensor.Store(call.Out(0), 0, tensor.Cast[int64](values))
	default:
		err = r.record(step, call)
	}
	if err != nil {
		return fmt.Errorf("%s: %w", step.Label, err)
	}
	for _, planned := range step.Outputs {
		if planned != nil && planned.Late {
			r.noteExtents(planned.Terms, r.tensors[planned.ID].Shape())
		}
	}
	return nil
}

func (r *remoteSession) record(step *plan.Step, call *ops.Call) error {
	if step.Dynamic {
		// The shape rule knows only the graph's own types.
		r.retype(step.Inputs, true)
		err := call.Prepare()
		switch r.retype(step.Inputs, false); {
		case err != nil || call.Idle():
			return err
		case !call.Settled():
			return errors.New("its shape depends on an input that its kernel does not ask for OnHost")
		}
	}
	r.queue.Label(step.Label)
	return compute(step, call)
}

func (r *remoteSession) retype(inputs []*plan.Tensor, logical bool) {
	for _, planned := range inputs {
		if planned != nil && planned.Type != planned.Logical {
			t, typ := &r.tensors[planned.ID], planned.Type
			if logical {
				typ = planned.Logical
			}
			t.Bind(typ, *t.Window(), t.Storage())
		}
	}
}

// evaluate returns the terms' values, which last until the next call.
func (r *remoteSession) evaluate(terms []plan.Term, symbols []int) tensor.Shape {
	r.shape = r.shape[:0]
	for _, term := range terms {
		if term.Symbol >= 0 {
			term.Factor *= symbols[term.Symbol]
		}
		r.shape = append(r.shape, term.Factor)
	}
	return r.shape
}

func (r *remoteSession) noteExtents(terms []plan.Term, shape tensor.Shape) {
	for axis, term := range terms {
		if term.Symbol >= 0 && axis < len(shape) {
			r.extents[term.Symbol] = shape[axis] / term.Factor
		}
	}
}

// roomFor returns a capacity with room for frames that are a little larger. It has few
// significant bits, so that nearby counts lead to the same one.
func roomFor(count int) int {
	count += count / 4
	step := 1 << max(bits.Len(uint(count))-4, 0)
	return max((count+step-1)/step*step, 1)
}

// firstRoom guesses a capacity for a count that the current step decides: that of its shortest input.
func (r *remoteSession) firstRoom() int {
	const least, unguided = 1 << 10, 1 << 18
	room := 0
	for _, planned := range r.current.Inputs {
		for axis := 0; planned != nil && axis < len(planned.Terms); axis++ {
			if term := planned.Terms[axis]; term.Symbol >= 0 {
				rows := max(least, r.tensors[planned.ID].Dim(axis)/term.Factor)
				room = min(cmp.Or(room, rows), rows)
			}
		}
	}
	return cmp.Or(room, unguided)
}

// Place implements [ops.Executor]. A bounded extent arrives as its bound, and becomes a capacity.
func (r *remoteSession) Place(output int, typ tensor.Type, shape tensor.Shape) error {
	planned := r.current.Outputs[output]
	if !planned.Buffer.Remote {
		return r.session.Place(output, typ, shape)
	}
	if err := planned.Admits(typ, shape); err != nil {
		return fmt.Errorf("output %d %w", output, err)
	}
	for axis, term := range planned.Terms {
		if slices.Contains(r.current.Counted, term.Symbol) {
			room := &r.rooms[term.Symbol]
			*room = max(*room, r.firstRoom())
			shape[axis] = min(shape[axis], *room*term.Factor)
			r.capacities[term.Symbol] = shape[axis] / term.Factor
		}
	}
	t, stored := &r.tensors[planned.ID], cmp.Or(planned.Type, typ)
	switch {
	case !planned.Late:
	case r.current.Kernel == nil:
		t.Bind(stored, tensor.RowMajor(shape...), tensor.Storage{})
	default:
		storage, err := r.reserve(&r.slots[planned.Buffer.Slot], stored, shape)
		if err != nil {
			return fmt.Errorf("output %d, %v%v: %w", output, typ, shape, err)
		}
		t.Bind(stored, tensor.Ordered(shape, planned.Order), storage)
	}
	return nil
}

// reserve returns memory from b for a dense tensor.
func (r *remoteSession) reserve(b *block, typ tensor.Type, shape tensor.Shape) (tensor.Storage, error) {
	if shape.Size() > math.MaxInt32 {
		clear(r.rooms)
		return tensor.Storage{}, fmt.Errorf("it is above the limit of %d elements on %s", math.MaxInt32, r.remote.Name())
	}
	size := shape.Size() * typ.Size()
	if size > b.storage.Size() && b.buffer != nil {
		r.moves++
	}
	if err := r.memory.reserve(b, size); err != nil {
		clear(r.rooms) // so that a smaller frame can still run
		return tensor.Storage{}, err
	}
	return b.storage.Slice(0, size), nil
}

// Count implements [ops.Counter].
func (r *remoteSession) Count(t *tensor.Tensor, axis int) ops.Count {
	for _, list := range [...][]*plan.Tensor{r.current.Inputs, r.current.Outputs} {
		for _, planned := range list {
			if planned == nil || &r.tensors[planned.ID] != t || !planned.Late {
				continue
			}
			if term := planned.Terms[axis]; term.Symbol >= 0 && (r.Symbols[term.Symbol].Padded || slices.Contains(r.current.Counted, term.Symbol)) {
				return ops.Count{Address: r.deviceCounts.Address() + 4*uint64(term.Symbol), Factor: term.Factor}
			}
		}
	}
	return ops.Count{}
}

// Stream implements [ops.Executor].
func (r *remoteSession) Stream() accel.Stream { return r.queue }

func (r *remoteSession) close() error {
	return errors.Join(r.forgetRecordings(), r.queue.Close(), r.memory.free())
}
