package gpu

import (
	"errors"
	"fmt"
	"slices"

	"github.com/bevrt/bevrt/ops"
	"github.com/bevrt/bevrt/tensor"
)

// task is one node's recorded work, and the memory that orders it among the others.
type task struct {
	node          string
	commands      []func(Lane) error
	functions     []*function
	reads, writes []span

	place     int      // in its recording
	after     []int    // the fewest earlier tasks that it must wait for
	ancestors []uint64 // a bit for each that it waits for, directly or not
}

type span struct {
	start, end Pointer
	count      bool // the true value of an extent
}

func appendSpans(spans []span, c *ops.Call, t *tensor.Tensor) []span {
	if t == nil || t.Storage().Device() == "" || t.Size() == 0 {
		return spans
	}
	first, size := Address(t), t.Type().Size()
	whole := span{start: first, end: first + Pointer(t.Window().Span()*size)}
	for axis, extent := range t.Shape() {
		whole.start -= Pointer((extent - 1) * max(-t.Stride(axis), 0) * size)
		if count := Pointer(c.Count(t, axis).Address); count != 0 {
			spans = append(spans, span{count, count + 4, true})
		}
	}
	return append(spans, whole)
}

func overlap(a, b []span) bool {
	return slices.ContainsFunc(a, func(x span) bool {
		return slices.ContainsFunc(b, func(y span) bool { return x.start < y.end && y.start < x.end })
	})
}

func (t *task) follows(earlier *task) bool {
	return overlap(t.reads, earlier.writes) || overlap(t.writes, earlier.writes) || overlap(t.writes, earlier.reads)
}

func (t *task) descends(earlier *task) bool {
	return t.ancestors[earlier.place/64]>>(earlier.place%64)&1 != 0
}

// link places t after the earlier tasks, free to run beside those that share no memory with it.
func (t *task) link(earlier []*task) {
	t.place, t.after, t.ancestors = len(earlier), nil, make([]uint64, len(earlier)/64+1)
	for i, other := range slices.Backward(earlier) {
		if t.descends(other) || !t.follows(other) {
			continue
		}
		t.after = append(t.after, i)
		t.ancestors[i/64] |= 1 << (i % 64)
		for word, bits := range other.ancestors {
			t.ancestors[word] |= bits
		}
	}
}

func (t *task) issue(lane Lane) error {
	for _, command := range t.commands {
		if err := command(lane); err != nil {
			return fmt.Errorf("%s: %w", t.node, err)
		}
	}
	return nil
}

// recording is an [accel.Recording]. Its first replay launches the work piece by piece,
// which lets the libraries load their code and spares the capture of work that runs only once.
type recording struct {
	stream *stream
	pending
	replayed bool
	// whole is the work as one graph. Cut is several, for runs that have large uploads to hide.
	whole, cut []wave
}

func (r *recording) Replay() error {
	s := r.stream
	s.watched, s.staging.busy = r.sites, true
	if !r.replayed || len(r.tasks) == 0 {
		r.replayed = true
		err := s.sendAll()
		for i := 0; i < len(r.tasks) && err == nil; i++ {
			err = r.tasks[i].issue(s.lane)
		}
		return err
	}
	waves, err := r.waves()
	for i := 0; i < len(waves) && err == nil; i++ {
		due := func(u upload) bool { return i == len(waves)-1 || waves[i].needs(u) }
		if i == 0 {
			err = s.send(s.lane, due)
		} else {
			err = s.sendBeside(due)
		}
		if err == nil {
			err = waves[i].graph.Launch()
		}
	}
	return err
}

// waves returns the graphs for this run. Any cut is right for any uploads, so the first one stays.
func (r *recording) waves() ([]wave, error) {
	waves := &r.whole
	if bytesOf(r.stream.uploads) >= leastWaveBytes {
		waves = &r.cut
	}
	if *waves == nil {
		*waves = wavesOf(r.tasks, r.stream.uploads)
	}
	for i := range *waves {
		if w := &(*waves)[i]; w.graph == nil {
			if err := w.capture(r.stream.lane); err != nil {
				return nil, err
			}
		}
	}
	return *waves, nil
}

func (r *recording) Free() (err error) {
	for _, w := range slices.Concat(r.whole, r.cut) {
		if w.graph != nil {
			err = errors.Join(err, w.graph.Close())
		}
	}
	r.whole, r.cut = nil, nil
	return errors.Join(err, r.drop())
}
