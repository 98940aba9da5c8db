package models_test

import (
	"errors"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/bevrt/bevrt"
	"github.com/bevrt/bevrt/graph"
	"github.com/bevrt/bevrt/models"
	"github.com/bevrt/bevrt/models/internal/probe"
	"github.com/bevrt/bevrt/plugins/boxes"
	"github.com/bevrt/bevrt/tensor"
)

// slow is a feeder that takes 100 ms of the test's clock, and refuses the scene "bad".
type slow struct{}

func (slow) Feed(frame *models.Frame, _ bevrt.Inputs, _ bevrt.Outputs, _ *models.Result) (bool, error) {
	if time.Sleep(100 * time.Millisecond); frame.Scene == "bad" {
		return false, errors.New("a bad frame")
	}
	return false, nil
}
func (slow) Finish(*models.Frame, bevrt.Outputs, *models.Result) {}
func (slow) Reset()                                              {}

// outcomes records what a Live does with numbered messages, each of which takes 30 ms to prepare.
type outcomes struct {
	sync.Mutex
	delivered []int
	latencies []time.Duration
	skipped   map[int]error
}

func (o *outcomes) start(t *testing.T) *models.Live[int] {
	t.Helper()
	none := graph.Constant("none", tensor.New(tensor.Float32, 0, boxes.Columns))
	detector, err := models.New(models.Pipeline{
		Graph:     &graph.Graph{Outputs: []graph.Port{{Name: models.BoxesOutput, Value: none}}},
		NewFeeder: func(*bevrt.Context) (models.Feeder, error) { return slow{}, nil },
	}, bevrt.WithThreads(1))
	probe.Must(t, err)
	t.Cleanup(func() { probe.Must(t, detector.Close()) })
	stream, err := detector.NewStream()
	probe.Must(t, err)
	o.skipped = map[int]error{}
	live, err := models.NewLive(stream, models.Handlers[int]{
		Prepare: func(message int, frame *models.Frame) error {
			time.Sleep(30 * time.Millisecond)
			if frame.Scene = map[int]string{-2: "bad"}[message]; message == -1 {
				return errors.New("a bad message")
			}
			return nil
		},
		Deliver: func(message int, _ *models.Result, timing models.Timing) {
			o.delivered, o.latencies = append(o.delivered, message), append(o.latencies, timing.Latency)
		},
		Skip: func(message int, err error) {
			o.Lock()
			defer o.Unlock()
			o.skipped[message] = err
		},
	})
	probe.Must(t, err)
	return live
}

func submit(live *models.Live[int], period time.Duration, messages ...int) {
	for _, message := range messages {
		live.Submit(message)
		time.Sleep(period * time.Millisecond)
	}
}

func TestLivePreparesWhileItDetects(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var o outcomes
		live := o.start(t)
		submit(live, 101, 0, 1, 2, 3, 4, 5, 6, 7) // one after the other, the two steps would fall behind
		time.Sleep(time.Second)
		live.Close()
		if got := live.Counters(); got != (models.Counters{Submitted: 8, Delivered: 8}) || slices.Max(o.latencies) != 130*time.Millisecond {
			t.Errorf("the counters are %+v and the latencies %v", got, o.latencies)
		}
	})
}

func TestLiveKeepsTheNewest(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var o outcomes
		live := o.start(t)
		// Detection is free again at 130 and 230 ms; message n is prepared at 41n + 30.
		submit(live, 41, 0, 1, 2, 3, 4, 5, 6)
		time.Sleep(time.Second)
		live.Close()
		if got := live.Counters(); got != (models.Counters{Submitted: 7, Delivered: 4, Dropped: 3}) ||
			!slices.Equal(o.delivered, []int{0, 2, 4, 6}) || !errors.Is(o.skipped[3], models.ErrDropped) {
			t.Errorf("the counters are %+v; it delivered %v and skipped %v", got, o.delivered, o.skipped)
		}
	})
}

func TestLiveAccountsForEveryMessage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var o outcomes
		live := o.start(t)
		submit(live, 200, -1, -2, 0)
		submit(live, 1, 1, 2, 3)
		live.Close()
		live.Close()
		live.Submit(4)
		if got := live.Counters(); got != (models.Counters{Submitted: 7, Delivered: 1, Dropped: 4, Failed: 2}) || len(o.skipped) != 6 ||
			!errors.Is(o.skipped[2], models.ErrDropped) || !errors.Is(o.skipped[3], bevrt.ErrClosed) || !errors.Is(o.skipped[4], bevrt.ErrClosed) {
			t.Errorf("the counters are %+v; it skipped %v", got, o.skipped)
		}
		probe.Refused(t, o.skipped[-1], "a bad message")
		probe.Refused(t, o.skipped[-2], "a bad frame")
	})
}
