package gpu

import (
	"errors"
	"fmt"
	"slices"

	"github.com/bevrt/bevrt/ops"
	"github.com/bevrt/bevrt/tensor"
)

// way is one of several kernels for a node that is not padded.
type way struct {
	name   string
	kernel KernelFunc
}

// fastest records the way that is found by timing once, and then cached. The problem tells the
// node from others whose tensors lie alike.
func (r *Recorder) fastest(problem any, ways []way) error {
	key, rs := fmt.Sprintf("%#v", problem), &r.stream.device.routines
	for _, t := range slices.Concat(operandsOf(r.Call), r.Outputs()) {
		if t != nil {
			key += fmt.Sprint(t.Type(), t.Shape(), t.Window().Strides())
		}
	}
	rs.racingWays.Lock()
	defer rs.racingWays.Unlock()
	name := rs.ways[key]
	named := func(w way) bool { return w.name == name }
	if name == "" && (!rs.cache.read(key, &name) || !slices.ContainsFunc(ways, named)) {
		var err error
		if name, err = r.race(ways); err != nil {
			return err
		}
		rs.cache.write(key, name)
	}
	rs.ways[key] = name
	return ways[slices.IndexFunc(ways, named)].kernel(r)
}

// race times ways on a stream and tensors of its own, since a run's memory may hold live data.
func (r *Recorder) race(ways []way) (winner string, err error) {
	s, err := r.stream.device.newStream(0)
	if err != nil {
		return "", err
	}
	defer func() { err = errors.Join(err, s.Close()) }()
	inputs, outputs := operandsOf(r.Call), slices.Clone(r.Outputs())
	if err := errors.Join(s.standIn(inputs), s.standIn(outputs)); err != nil {
		return "", err
	}
	call := ops.NewCall(ops.Fused{Epilogue: ops.Epilogue{Residual: true}}, inputs, outputs, nil)
	var entrants []choice
	for _, w := range ways {
		if err := s.record(call, w.kernel, r.varies); err != nil {
			return "", err
		}
		entrants = append(entrants, choice{Routine: recordedWay{w.name, s.tasks[len(s.tasks)-1]}})
	}
	if err := s.device.functions.compile(s.tasks); err != nil {
		return "", err
	}
	best, err := s.device.routines.quickest(s.lane, entrants, Operands{})
	if best.Routine == nil {
		return "", err
	}
	return best.Name(), nil
}

// standIn replaces the device tensors of a list by new ones that last as long as the stream.
func (s *stream) standIn(list tensor.List) error {
	for i, t := range list {
		if t == nil || t.Storage().Device() == "" {
			continue
		}
		buffer, err := s.device.Alloc(t.Storage().Size())
		if err != nil {
			return err
		}
		s.tables, list[i] = append(s.tables, buffer), new(tensor.Tensor)
		list[i].Bind(t.Type(), *t.Window(), buffer.Storage())
		if err := s.lane.Fill(Pointer(buffer.Storage().Address()), smallNumber, t.Storage().Size()); err != nil {
			return err
		}
	}
	return nil
}

// recordedWay is a [Routine] that has its operands already.
type recordedWay struct {
	name string
	task *task
}

func (w recordedWay) Name() string                    { return w.name }
func (recordedWay) Prepare() (int, error)             { return 0, nil }
func (w recordedWay) Run(lane Lane, _ Operands) error { return w.task.issue(lane) }
func (recordedWay) Close() error                      { return nil }
