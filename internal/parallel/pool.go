// Package parallel runs loops on a persistent pool of goroutines.
//
// A network is hundreds of short loops in a row. Waking a parked goroutine for each
// would cost more than many of them take, so during a run the workers spin briefly
// between loops. They park soon after a run ends.
package parallel

import (
	"context"
	"fmt"
	"math"
	"runtime"
	"sync"
	"sync/atomic"
	"time"
)

// How long a worker waits for the next loop before it parks: during a run, and after one. The
// second is about what parking and waking would cost a run that follows at once.
const spinInRun, spinAfterRun = 2 * time.Millisecond, 100 * time.Microsecond

// Body is the work of a loop.
type Body interface {
	// Do handles one index. No two calls at a time have the same worker number.
	Do(worker, index int)
}

// Pool is a set of workers. The goroutine that starts a loop is worker 0.
type Pool struct {
	size    int
	current atomic.Pointer[Loop]
	runs    atomic.Int32
	parked  atomic.Int32
	wake    chan struct{}
	closed  chan struct{}
	close   sync.Once
	workers sync.WaitGroup
}

// NewPool returns a pool of size workers, the caller included.
func NewPool(size int) *Pool {
	p := &Pool{size: size, wake: make(chan struct{}, size), closed: make(chan struct{})}
	for worker := 1; worker < size; worker++ {
		p.workers.Go(func() { p.serve(worker) })
	}
	return p
}

// Size is the number of workers, the caller included.
func (p *Pool) Size() int { return p.size }

// Close stops the workers and waits for them. Later loops run on their callers alone.
func (p *Pool) Close() {
	p.close.Do(func() { close(p.closed) })
	p.workers.Wait()
}

// Begin announces a series of loops, between which workers stay awake until End.
func (p *Pool) Begin() { p.runs.Add(1) }

// End ends what Begin started.
func (p *Pool) End() { p.runs.Add(-1) }

func (p *Pool) serve(worker int) {
	for {
		p.spin(worker)
		p.parked.Add(1)
		if l := p.current.Load(); l == nil || !l.open() { // else it came before we counted as parked
			select {
			case <-p.wake:
			case <-p.closed:
				return
			}
		}
		p.parked.Add(-1)
	}
}

// spin works on loops until none has come for a while.
func (p *Pool) spin(worker int) {
	idleSince := time.Now()
	for tries := 1; ; tries++ {
		if l := p.current.Load(); l != nil && l.open() {
			l.work(worker, math.MaxInt)
			idleSince = time.Now()
		} else if tries%spinsPerYield == 0 {
			if idle := time.Since(idleSince); idle > spinInRun || idle > spinAfterRun && p.runs.Load() == 0 {
				return
			}
			runtime.Gosched()
		}
	}
}

// spinsPerYield spaces out the yields that let a spinning goroutine share its core.
const spinsPerYield = 4096

// Loop runs one loop at a time for one goroutine. Reusing it avoids allocation.
type Loop struct {
	// Done, once closed, makes loops skip their remaining indices.
	Done <-chan struct{}

	body    Body
	count   int
	failure atomic.Pointer[error]
	// Indices are claimed by counting down, so a worker that is late for one loop
	// either finds nothing or validly joins the next.
	unclaimed  atomic.Int64
	unfinished atomic.Int64
}

func (l *Loop) open() bool { return l.unclaimed.Load() > 0 }

// Run calls body for every index below count, in roughly ascending order, and returns
// when all have finished. A panic in the body comes back as an error, and
// cancellation as context.Canceled. While the pool serves another goroutine's loop,
// the caller works alone.
func (p *Pool) Run(l *Loop, count int, body Body) error {
	l.body, l.count = body, count
	l.failure.Store(nil)
	l.unfinished.Store(int64(count))
	l.unclaimed.Store(int64(count))
	shared := false
	for !shared && l.open() {
		if shared = p.size > 1 && l.unclaimed.Load() > 1 && p.current.CompareAndSwap(nil, l); !shared {
			l.work(0, 1)
		}
	}
	if shared {
		p.rouse(count - 1)
		l.work(0, count)
		p.current.Store(nil)
	}
	for tries := 1; l.unfinished.Load() > 0; tries++ {
		if tries%spinsPerYield == 0 {
			runtime.Gosched()
		}
	}
	if failure := l.failure.Load(); failure != nil {
		return *failure
	}
	return nil
}

func (p *Pool) rouse(wanted int) {
	for range min(wanted, int(p.parked.Load())) {
		select {
		case p.wake <- struct{}{}:
		default:
		}
	}
}

// work handles up to most indices, and reports them together, since each report takes a cache line from another core.
func (l *Loop) work(worker, most int) {
	done := 0
	for ; done < most; done++ {
		left := l.unclaimed.Add(-1)
		if left < 0 {
			break
		}
		l.step(worker, l.count-1-int(left))
	}
	l.unfinished.Add(-int64(done))
}

func (l *Loop) step(worker, index int) {
	defer func() {
		if cause := recover(); cause != nil {
			l.fail(fmt.Errorf("the kernel panicked: %v", cause))
		}
	}()
	select {
	case <-l.Done:
		l.fail(context.Canceled)
	default:
		if l.failure.Load() == nil {
			l.body.Do(worker, index)
		}
	}
}

func (l *Loop) fail(err error) { l.failure.CompareAndSwap(nil, &err) }
