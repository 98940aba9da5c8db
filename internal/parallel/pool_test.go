package parallel_test

import (
	"context"
	"errors"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/bevrt/bevrt/internal/parallel"
)

type body func(worker, index int)

func (b body) Do(worker, index int) { b(worker, index) }

func TestEveryIndexRunsOnceOnAnExclusiveWorker(t *testing.T) {
	const size = 4
	pool := parallel.NewPool(size)
	defer pool.Close()
	var callers sync.WaitGroup
	for range 3 {
		callers.Go(func() {
			var loop parallel.Loop
			pool.Begin()
			defer pool.End()
			for count := range 300 {
				visits := make([]int, count)
				var occupied [size]atomic.Bool
				err := pool.Run(&loop, count, body(func(worker, index int) {
					if occupied[worker].Swap(true) {
						t.Errorf("worker %d is in two places", worker)
					}
					visits[index]++
					occupied[worker].Store(false)
				}))
				for index, n := range visits {
					if n != 1 || err != nil {
						t.Errorf("index %d of %d ran %d times: %v", index, count, n, err)
					}
				}
			}
		})
	}
	callers.Wait()
}

func TestParkedWorkersJoinIn(t *testing.T) {
	pool := parallel.NewPool(3)
	defer pool.Close()
	for range 20 {
		var all sync.WaitGroup
		all.Add(3)
		// It hangs unless the three indices run at once.
		if err := pool.Run(new(parallel.Loop), 3, body(func(int, int) { all.Done(); all.Wait() })); err != nil {
			t.Fatal(err)
		}
	}
}

func TestFailuresLeaveThePoolUsable(t *testing.T) {
	pool := parallel.NewPool(2)
	var loop parallel.Loop
	if err := pool.Run(&loop, 100, body(func(int, int) { panic("bad row") })); err == nil || !strings.Contains(err.Error(), "bad row") {
		t.Errorf("a panic gave %v", err)
	}
	var ran atomic.Int32
	done := make(chan struct{})
	loop.Done = done
	err := pool.Run(&loop, 1000, body(func(_, index int) {
		if ran.Add(1) == 1 {
			close(done)
		}
		<-done
	}))
	if !errors.Is(err, context.Canceled) || ran.Load() > 2 {
		t.Errorf("cancelling gave %v after %d indices", err, ran.Load())
	}
	pool.Close()
	pool.Close()
	ran.Store(0)
	if err := pool.Run(new(parallel.Loop), 5, body(func(int, int) { ran.Add(1) })); err != nil || ran.Load() != 5 {
		t.Errorf("a closed pool ran %d of 5: %v", ran.Load(), err)
	}
}

func BenchmarkEmptyLoop(b *testing.B) {
	pool := parallel.NewPool(2)
	defer pool.Close()
	pool.Begin()
	defer pool.End()
	var loop parallel.Loop
	for b.Loop() {
		_ = pool.Run(&loop, 8, body(func(int, int) {}))
	}
}
