package cpu

import (
	"slices"
	"sync"
	"testing"
)

func TestBandsHandOutEachIndexOnce(t *testing.T) {
	for count := range 40 {
		s, taken := &stream{workers: make([]Worker, 3)}, make([]int, count)
		for i := range s.workers {
			s.workers[i].band.set(evenPart(count, 1, len(s.workers), i))
		}
		var workers sync.WaitGroup
		for worker, share := range []int{count - count/4, 0, count / 4} { // one helps, and one never comes
			workers.Go(func() {
				for range share {
					taken[s.claim(worker)]++
				}
			})
		}
		if workers.Wait(); slices.ContainsFunc(taken, func(times int) bool { return times != 1 }) {
			t.Errorf("the indices were taken %v times", taken)
		}
	}
}
