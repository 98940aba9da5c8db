package runtime

import (
	"fmt"
	"slices"

	"github.com/bevrt/bevrt/graph"
	"github.com/bevrt/bevrt/internal/plan"
	"github.com/bevrt/bevrt/tensor"
)

// boundSymbol is the extent that a named dimension has in this run, and the input that set it.
type boundSymbol struct {
	symbol        *graph.Symbol
	extent, input int
}

func (p *program) unknownInput(name string) error {
	return fmt.Errorf("the model has no input %q; it takes %q", name, names(p.inputs))
}

func names(ports []Port) []string {
	list := make([]string, len(ports))
	for i, port := range ports {
		list[i] = port.Name
	}
	return list
}

// bindInputs checks the arguments and points the plan's input tensors at them.
func (s *session) bindInputs() error {
	s.symbols = s.symbols[:0]
	for i, planned := range s.Inputs {
		t := s.arguments[i]
		if err := s.checkInput(i, t); err != nil {
			return fmt.Errorf("input %q %w", planned.Name, err)
		}
		t = t.Dense()
		s.attach(planned.Buffer, t.Extent())
		if planned.Late {
			s.tensors[planned.ID].Bind(t.Type(), tensor.RowMajor(t.Shape()...), t.Extent())
		}
	}
	return nil
}

func (s *session) checkInput(i int, t *tensor.Tensor) error {
	if err := s.usable(t); err != nil {
		return err
	}
	planned := s.Inputs[i]
	if err := planned.Admits(t.Type(), t.Shape()); err != nil {
		return err
	}
	for axis, d := range planned.Shape {
		factor, symbol := d.Terms()
		if symbol == nil || factor != 1 || d == graph.Unknown {
			continue
		}
		at := slices.IndexFunc(s.symbols, func(b boundSymbol) bool { return b.symbol == symbol })
		if at < 0 {
			s.symbols = append(s.symbols, boundSymbol{symbol, t.Dim(axis), i})
		} else if bound := s.symbols[at]; bound.extent != t.Dim(axis) {
			return fmt.Errorf("is %v, want %v with %s = %d as in input %q", t, s.inputs[i], symbol.Name, bound.extent, s.inputs[bound.input].Name)
		}
	}
	return nil
}

func (s *session) usable(t *tensor.Tensor) error {
	if err := t.Err(); err != nil {
		return fmt.Errorf("is not usable: %w", err)
	}
	switch device := t.Storage().Device(); {
	case device == "":
	case s.remote == nil:
		return fmt.Errorf("is on %s, but the engine runs on the CPU", device)
	case device != s.remote.Name():
		return fmt.Errorf("is on %s, but the engine runs on %s", device, s.remote.Name())
	case !t.Window().Dense(nil):
		return fmt.Errorf("is on %s, where it must be dense and row-major", device)
	}
	return nil
}

// attach points the tensors of a buffer that the caller owns at storage.
func (s *session) attach(b *plan.Buffer, storage tensor.Storage) {
	for _, planned := range b.Tensors {
		s.tensors[planned.ID].Bind(planned.Type, planned.Window, storage)
	}
}

// checkOutputs refuses tensors in out that cannot take their results.
func (s *session) checkOutputs(out Outputs) error {
	for name, t := range out {
		i := slices.IndexFunc(s.outputs, func(p Port) bool { return p.Name == name })
		if i < 0 {
			return fmt.Errorf("the model has no output %q; it has %q", name, names(s.outputs))
		}
		if t == nil {
			continue
		}
		if err := s.usable(t); err != nil {
			return fmt.Errorf("the tensor for output %q %w", name, err)
		}
		port := s.outputs[i]
		size, static := port.Shape.Size().Int()
		if port.Type != tensor.Undefined && t.Type() != port.Type || static && port.Ranked && t.Size() != size || !t.Window().Dense(nil) {
			return fmt.Errorf("the tensor for output %q is %v, want a dense %v", name, t, port)
		}
		for other, u := range out {
			if other != name && u != nil && u.Err() == nil && (u == t || u.Extent().Overlaps(t.Extent())) {
				return fmt.Errorf("the tensors for outputs %q and %q share memory", min(name, other), max(name, other))
			}
		}
	}
	return nil
}

// bindOutputs has outputs of static shape written straight to the caller's tensors. One
// that is also an input must not be, since its old contents may still be needed.
func (s *session) bindOutputs(out Outputs) error {
	s.destination = out
	for i, planned := range s.Outputs {
		if planned.Buffer.Home != plan.InOutput {
			continue
		}
		name := s.outputs[i].Name
		if out != nil && out[name] == nil {
			buffer, err := s.space.device.Alloc(planned.Buffer.Size)
			if err != nil {
				return err
			}
			out[name] = tensor.Wrap(planned.Type, buffer.Storage(), planned.Window.Shape()...)
		}
		if t := out[name]; t != nil && !s.reads(t) && s.firstOutput(name) == i {
			s.attach(planned.Buffer, t.Extent())
			continue
		}
		if err := s.space.reserve(&s.spares[i], planned.Buffer.Size); err != nil {
			return err
		}
		s.attach(planned.Buffer, s.spares[i].storage.Slice(0, planned.Buffer.Size))
	}
	return nil
}

// callersRoom returns the caller's memory for an output of varying size, if it can be written there at once.
func (s *session) callersRoom(planned *plan.Tensor, size int) (tensor.Storage, bool) {
	i := slices.Index(s.Outputs, planned)
	if i < 0 || !slices.IsSorted(planned.Order) || s.destination[s.outputs[i].Name] == nil {
		return tensor.Storage{}, false
	}
	t := s.destination[s.outputs[i].Name]
	shares := func(other *tensor.Tensor) bool { return other != nil && other.Storage().Overlaps(t.Storage()) }
	for _, other := range s.destination {
		if other != t && shares(other) {
			return tensor.Storage{}, false
		}
	}
	if t.Window().Offset() != 0 || t.Storage().Size() < size || slices.ContainsFunc(s.arguments, shares) {
		return tensor.Storage{}, false
	}
	return t.Storage().Slice(0, size), true
}

func (s *session) reads(t *tensor.Tensor) bool {
	return slices.ContainsFunc(s.arguments, func(in *tensor.Tensor) bool { return in.Extent().Overlaps(t.Extent()) })
}

// firstOutput finds a name that a model may list more than once.
func (s *session) firstOutput(name string) int {
	return slices.IndexFunc(s.outputs, func(p Port) bool { return p.Name == name })
}

// deliver copies the results that are not in the caller's tensors yet.
func (s *session) deliver(out Outputs) {
	if s.offloaded != nil {
		return // it has done so itself
	}
	for i, result := range s.results {
		name := s.outputs[i].Name
		t, size := out[name], result.Size()*result.Type().Size()
		if s.firstOutput(name) != i {
			continue
		}
		if t == nil {
			out[name] = result.Clone()
			continue
		}
		room := roomIn(t, size)
		t.Bind(result.Type(), tensor.RowMajor(result.Shape()...), room)
		if room.Address() != result.Extent().Address() {
			tensor.Copy(t, result)
		}
	}
}

// roomIn returns t's memory if that has size bytes, and otherwise new host memory. It
// reaches to the end of t's storage, however little the last result needed.
func roomIn(t *tensor.Tensor, size int) tensor.Storage {
	start := t.Window().Offset() * t.Type().Size()
	if room := t.Storage().Slice(start, t.Storage().Size()-start); room.Size() >= size {
		return room
	}
	return tensor.HostStorage(tensor.Aligned[byte](size + size/4))
}

// forget drops the references to the caller's memory.
func (s *session) forget() {
	if clear(s.arguments); s.offloaded != nil {
		return // its tensors never point at host memory
	}
	for _, planned := range s.Inputs {
		s.attach(planned.Buffer, tensor.Storage{})
	}
	for _, planned := range s.Outputs {
		if planned.Buffer.Home == plan.InOutput || planned.Buffer.Home == plan.InSlot {
			s.attach(planned.Buffer, tensor.Storage{})
		}
	}
	s.destination = nil
}
