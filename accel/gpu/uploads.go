package gpu

import (
	"cmp"
	"errors"
	"slices"

	"github.com/bevrt/bevrt/tensor"
)

// upload is a copy to the device that has been put off.
type upload struct{ dst, src tensor.Storage }

func spanOf(s tensor.Storage) span {
	return span{start: Pointer(s.Address()), end: Pointer(s.Address()) + Pointer(s.Size())}
}

func (u upload) neededBy(t *task) bool {
	at := []span{spanOf(u.dst)}
	return overlap(at, t.reads) || overlap(at, t.writes)
}

// Upload only notes the copy. [recording.Replay] sends it just before the work that needs it.
func (s *stream) Upload(dst, src tensor.Storage) error {
	if src.Size() > 0 {
		s.uploads = append(s.uploads, upload{dst, src})
	}
	return nil
}

// send queues the uploads that are due on a lane.
func (s *stream) send(lane Lane, due func(upload) bool) (err error) {
	s.device.movers.Begin() // they stay awake from one input to the next
	defer s.device.movers.End()
	s.uploads = slices.DeleteFunc(s.uploads, func(u upload) bool {
		if err != nil || !due(u) {
			return false
		}
		err = s.staging.copy(lane, u.dst, u.src)
		return true
	})
	return err
}

func (s *stream) sendAll() error { return s.send(s.lane, func(upload) bool { return true }) }

// sendBeside is send for uploads that need not wait for the work in flight. Later work waits for them.
func (s *stream) sendBeside(due func(upload) bool) (err error) {
	if s.device.options.Stream != 0 { // the caller's own work there may still be writing a source
		return s.send(s.lane, due)
	}
	if s.side == nil {
		side, err := s.device.driver.NewLane(0)
		if err != nil {
			return err
		}
		s.side = side
	}
	err = s.send(s.side, due)
	if failure := s.lane.Await(s.side); failure != nil {
		return errors.Join(failure, s.side.Sync())
	}
	return err
}

// leastWaveBytes is the smallest upload for which a recording is cut in two. It takes about 0.2 ms,
// which outweighs a second launch, and branches that no longer overlap across the cut.
const leastWaveBytes = 4 << 20

func bytesOf(uploads []upload) (size int) {
	for _, u := range uploads {
		size += u.src.Size()
	}
	return size
}

// wave is a part of a recording that is launched as one graph.
type wave struct {
	tasks []*task
	graph Graph
}

// wavesOf cuts tasks before each that is the first to need leastWaveBytes of the uploads. A task
// goes in the earliest wave by which all that it needs has arrived or run.
func wavesOf(tasks []*task, uploads []upload) []wave {
	arrivals := slices.Repeat([]int{-1}, len(uploads))
	waves, places := make([]wave, 1), make([]int, len(tasks))
	for i, t := range tasks {
		fresh, arrival := 0, 0
		for j, u := range uploads {
			if arrivals[j] < 0 && u.neededBy(t) {
				fresh += u.src.Size()
			}
		}
		for _, earlier := range t.after {
			arrival = max(arrival, places[earlier])
		}
		if fresh >= leastWaveBytes {
			arrival, waves = len(waves), append(waves, wave{})
		}
		places[i] = arrival
		for j, u := range uploads {
			if u.neededBy(t) {
				if arrivals[j] < 0 {
					arrivals[j] = arrival
				}
				places[i] = max(places[i], arrivals[j])
			}
		}
		waves[places[i]].tasks = append(waves[places[i]].tasks, t)
	}
	return slices.DeleteFunc(waves, func(w wave) bool { return len(w.tasks) == 0 })
}

func (w *wave) needs(u upload) bool { return slices.ContainsFunc(w.tasks, u.neededBy) }

// capture leaves out waits for earlier waves, which the lane's order covers.
func (w *wave) capture(lane Lane) (err error) {
	after := make([][]int, len(w.tasks))
	for i, t := range w.tasks {
		for _, place := range t.after {
			if at, own := slices.BinarySearchFunc(w.tasks, place, func(t *task, place int) int { return cmp.Compare(t.place, place) }); own {
				after[i] = append(after[i], at)
			}
		}
	}
	w.graph, err = lane.Capture(after, func(i int) error { return w.tasks[i].issue(lane) })
	return err
}
