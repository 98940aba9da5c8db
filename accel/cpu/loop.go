package cpu

import (
	"github.com/bevrt/bevrt/accel"
	"github.com/bevrt/bevrt/internal/parallel"
	"github.com/bevrt/bevrt/ops"
)

// Worker is one thread's share of a Context.
type Worker struct {
	// Index is below the device's thread count.
	Index int
	arena ops.Arena
	band  band
	_     [64]byte // keeps neighbours off one cache line
}

// Scratch returns n values, free of pointers and arbitrary, that last until the job's Do returns.
func Scratch[T any](w *Worker, n int) []T { return ops.Take[T](&w.arena, n) }

// Job is a loop's arguments, with its body as a method.
type Job interface {
	// Do handles one index. Its result must not depend on the worker.
	Do(w *Worker, index int)
}

// For calls job.Do for every index below count on the device's threads, and waits.
// The job is a struct, not a closure, so that a warm run allocates nothing. An index
// should be worth 5 µs to 1 ms: a run is cancelled between indices. Loops do not nest.
func For[J any, P interface {
	*J
	Job
}](c *ops.Call, count int, job J) error {
	kept := ops.State[J](c)
	*kept = job
	err := c.Stream().(*stream).run(count, P(kept))
	*kept = *new(J) // it may point into the caller's buffers
	return err
}

// Threads is the number of workers that [For] has.
func Threads(c *ops.Call) int { return len(c.Stream().(*stream).workers) }

// Blocks is the number of blocks of size that cover total.
func Blocks(total, size int) int { return (total + size - 1) / size }

// Block returns the range of block index among those.
func Block(total, size, index int) (from, to int) {
	return index * size, min((index+1)*size, total)
}

// stream runs kernels as they are called.
type stream struct {
	pool    *parallel.Pool
	loop    parallel.Loop
	workers []Worker
	job     Job
	banded  bool // see forBands
}

// NewStream returns the scratch memory of one Context.
func (d *Device) NewStream() (accel.Stream, error) { return d.newStream(), nil }

func (d *Device) newStream() *stream {
	s := &stream{pool: d.pool, workers: make([]Worker, d.Threads())}
	for i := range s.workers {
		s.workers[i].Index = i
	}
	return s
}

func (s *stream) run(count int, job Job) error {
	s.job = job
	return s.pool.Run(&s.loop, count, s)
}

func (s *stream) Do(worker, index int) {
	w := &s.workers[worker]
	w.arena.Reset()
	if s.banded {
		index = s.claim(worker)
	}
	s.job.Do(w, index)
}

func (s *stream) Begin(done <-chan struct{}) error {
	s.loop.Done = done
	s.pool.Begin()
	return nil
}

// End readies every worker for any job of this run, since the next may deal them differently.
func (s *stream) End() error {
	s.pool.End()
	first := &s.workers[0].arena
	for i := range s.workers {
		first.Match(&s.workers[i].arena)
	}
	for i := range s.workers {
		s.workers[i].arena.Match(first)
	}
	return nil
}

func (*stream) Sync() error  { return nil }
func (*stream) Close() error { return nil }
