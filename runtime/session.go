package runtime

import (
	"errors"
	"fmt"
	"time"

	"github.com/bevrt/bevrt/accel"
	"github.com/bevrt/bevrt/graph"
	"github.com/bevrt/bevrt/internal/plan"
	"github.com/bevrt/bevrt/ops"
	"github.com/bevrt/bevrt/tensor"
)

// session is one program's tensors and calls in one workspace.
type session struct {
	*program
	space   *workspace
	scratch *ops.Arena
	tensors []tensor.Tensor // by plan.Tensor.ID
	calls   []*ops.Call
	slots   []block
	spares  []block // by output, for those that cannot be written to the caller's memory
	// arguments are the next run's inputs, and results its outputs, in the program's order.
	arguments, results tensor.List
	symbols            []boundSymbol
	current            *plan.Step
	destination        Outputs // the caller's tensors during a run
	nested             map[*graph.Graph]*session
	offloaded          *remoteSession // runs a plan for a remote device
}

func newSession(w *workspace, p *program, scratch *ops.Arena) (*session, error) {
	s := &session{
		program: p, space: w, scratch: scratch, tensors: make([]tensor.Tensor, len(p.Tensors)), slots: make([]block, p.Slots),
		spares: make([]block, len(p.Outputs)), arguments: make(tensor.List, len(p.Inputs)),
	}
	arena, err := w.storage(p.ArenaSize)
	if err != nil {
		return nil, err
	}
	for i, t := range p.Tensors {
		var storage tensor.Storage
		if b := t.Buffer; b != nil && b.Home == plan.InArena && !b.Remote {
			storage = arena.Slice(b.Offset, b.Size)
		} else if b != nil {
			storage = b.Storage
		}
		s.tensors[i].Bind(t.Type, t.Window, storage)
	}
	for _, step := range p.Steps {
		s.calls = append(s.calls, ops.NewCall(step.Op, s.list(step.Inputs), s.list(step.Outputs), s))
	}
	if s.results = s.list(p.Outputs); p.remote != nil {
		s.offloaded, err = newRemoteSession(s)
	}
	return s, err
}

func (s *session) list(planned []*plan.Tensor) tensor.List {
	list := make(tensor.List, len(planned))
	for i, t := range planned {
		if t != nil {
			list[i] = &s.tensors[t.ID]
		}
	}
	return list
}

func (s *session) run(out Outputs, observer func(Event)) error {
	if s.offloaded != nil {
		return s.offloaded.run(out, observer)
	}
	if err := s.bindInputs(); err != nil {
		return err
	}
	if err := s.bindOutputs(out); err != nil {
		return err
	}
	for i, step := range s.Steps {
		if err := s.space.interruption(); err != nil {
			return err
		}
		var start time.Time
		if observer != nil {
			start = time.Now()
		}
		call := s.calls[i]
		if err := s.step(step, call); err != nil {
			return fmt.Errorf("%s: %w", step.Label, err)
		}
		if observer != nil {
			if err := s.space.stream.Sync(); err != nil {
				return fmt.Errorf("%s: %w", step.Label, err)
			}
			observer(Event{i, &s.steps[i], start, time.Since(start), call.Inputs(), call.Outputs()})
		}
	}
	return s.space.interruption()
}

func (s *session) step(step *plan.Step, call *ops.Call) error {
	s.current = step
	if step.Dynamic {
		if err := call.Prepare(); err != nil || call.Idle() {
			return err
		}
	}
	return compute(step, call)
}

func compute(step *plan.Step, call *ops.Call) error {
	if step.Kernel != nil {
		return call.Run(step.Kernel)
	}
	w, ok := step.Op.(ops.Viewer).View(call, 0, call.In(0).Window())
	if !ok {
		return errors.New("its result is no view of its input")
	}
	call.Out(0).Bind(call.Out(0).Type(), w, call.In(0).Storage())
	return nil
}

// Place implements [ops.Executor].
func (s *session) Place(output int, typ tensor.Type, shape tensor.Shape) error {
	planned := s.current.Outputs[output]
	t := &s.tensors[planned.ID]
	if err := planned.Admits(typ, shape); err != nil {
		return fmt.Errorf("output %d %w", output, err)
	}
	switch {
	case !planned.Late:
	case s.current.Kernel == nil:
		t.Bind(typ, tensor.RowMajor(shape...), tensor.Storage{})
	default:
		slot, size := &s.slots[planned.Buffer.Slot], shape.Size()*typ.Size()
		if room, ok := s.callersRoom(planned, size); ok {
			t.Bind(typ, tensor.RowMajor(shape...), room)
			break
		}
		if err := s.space.reserve(slot, size); err != nil {
			return fmt.Errorf("output %d, %v%v: %w", output, typ, shape, err)
		}
		t.Bind(typ, tensor.Ordered(shape, planned.Order), slot.storage.Slice(0, size))
	}
	return nil
}

// RunGraph implements [ops.Executor].
func (s *session) RunGraph(g *graph.Graph, inputs tensor.List) (tensor.List, error) {
	p := s.subgraphs[g]
	if p == nil {
		return nil, errors.New("the graph is not an attribute of the node")
	}
	if len(inputs) != len(p.inputs) {
		return nil, fmt.Errorf("subgraph %q takes %d inputs, not %d", g.Name, len(p.inputs), len(inputs))
	}
	if s.nested[g] == nil {
		// Its own scratch, since the calling kernel's is in use.
		nested, err := newSession(s.space, p, new(ops.Arena))
		if err != nil {
			return nil, err
		}
		if s.nested == nil {
			s.nested = map[*graph.Graph]*session{}
		}
		s.nested[g] = nested
	}
	nested := s.nested[g]
	for i, t := range inputs {
		if nested.arguments[i] = t; nested.holds(t) { // a result of the last trip, which this one will overwrite
			nested.arguments[i] = t.Clone()
		}
	}
	return nested.results, nested.run(nil, nil)
}

func (s *session) holds(t *tensor.Tensor) bool {
	for _, result := range s.results {
		if t != nil && result.Storage().Overlaps(t.Storage()) {
			return true
		}
	}
	return false
}

// Stream implements [ops.Executor].
func (s *session) Stream() accel.Stream { return s.space.stream }

// Arena implements [ops.Executor].
func (s *session) Arena() *ops.Arena { return s.scratch }

// Err implements [ops.Executor].
func (s *session) Err() error { return s.space.interruption() }
