package cpu

import (
	"sync/atomic"

	"github.com/bevrt/bevrt/ops"
)

// forBands is [For] where each worker starts on its own run of the indices. In a series of light
// layers a core then mostly reads what it has just written, instead of fetching it from another.
func forBands[J any, P interface {
	*J
	Job
}](c *ops.Call, count int, job J) error {
	s := c.Stream().(*stream)
	for i := range s.workers {
		s.workers[i].band.set(evenPart(count, 1, len(s.workers), i))
	}
	s.banded = true
	defer func() { s.banded = false }()
	return For[J, P](c, count, job)
}

// band is a worker's run of indices. It takes them from the front, and others help from the back.
type band struct {
	front      int
	back, left atomic.Int64
}

func (b *band) set(first, count int) {
	b.front = first
	b.back.Store(int64(first + count))
	b.left.Store(int64(count))
}

func (b *band) reserve() bool { return b.left.Load() > 0 && b.left.Add(-1) >= 0 }

// claim returns an index that nobody has taken. The pool asks once for each, so there is one.
func (s *stream) claim(worker int) int {
	if own := &s.workers[worker].band; own.reserve() {
		own.front++
		return own.front - 1
	}
	for other := worker + 1; ; other++ {
		if b := &s.workers[other%len(s.workers)].band; b.reserve() {
			return int(b.back.Add(-1))
		}
	}
}
