package models

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/bevrt/bevrt"
)

// ErrDropped is why a [Live] skips a message that a newer one has overtaken.
var ErrDropped = errors.New("a newer frame arrived first")

// Handlers connects a [Live] to a program whose sensor messages are of type T. Each message that
// is submitted reaches either Deliver or Skip, once; after that its memory is the program's again.
type Handlers[T any] struct {
	// Prepare fills in a frame, decoding pictures if it must. It runs beside the detection of the
	// frame before. The frame is one of three that are reused, and still holds what it last held.
	Prepare func(message T, frame *Frame) error
	// Deliver receives the results in order, on one goroutine. A result lasts until it returns.
	Deliver func(message T, result *Result, timing Timing)
	// Skip, if set, receives the other messages with [ErrDropped], bevrt.ErrClosed or their own
	// error. It is called from several goroutines, that of Submit among them.
	Skip func(message T, err error)
	// Logger, if set, hears of failures as warnings, and of drops at debug level.
	Logger *slog.Logger
}

// Timing follows one message through a [Live].
type Timing struct {
	// Prepare is the time in [Handlers.Prepare], and Latency all the time since Submit.
	Prepare, Latency time.Duration
}

// Counters says what has become of a [Live]'s messages. The remainder are on their way.
type Counters struct {
	Submitted, Delivered, Dropped, Failed uint64
}

// Live detects behind a sensor that does not wait. One message is prepared while another is
// detected, and before each of those steps only the newest waits, so results never fall behind.
type Live[T any] struct {
	handlers Handlers[T]
	stream   *Stream
	cancel   context.CancelFunc
	workers  sync.WaitGroup
	closing  sync.Once

	submitting        sync.Mutex
	closed            bool
	arrived, prepared chan job[T]
	frames            chan *Frame // those not in use

	submitted, delivered, dropped, failed atomic.Uint64
}

type job[T any] struct {
	message T
	frame   *Frame
	since   time.Time
	prepare time.Duration
}

// NewLive starts detecting on a stream, which stays the caller's to close afterwards.
func NewLive[T any](stream *Stream, handlers Handlers[T]) (*Live[T], error) {
	if stream == nil || handlers.Prepare == nil || handlers.Deliver == nil {
		return nil, errors.New("live detection needs a stream, and handlers to prepare and to deliver")
	}
	if handlers.Logger == nil {
		handlers.Logger = slog.New(slog.DiscardHandler)
	}
	const frames = 3 // being prepared, waiting and being detected
	ctx, cancel := context.WithCancel(context.Background())
	l := &Live[T]{
		handlers: handlers, stream: stream, cancel: cancel,
		arrived: make(chan job[T], 1), prepared: make(chan job[T], 1), frames: make(chan *Frame, frames),
	}
	for range frames {
		l.frames <- new(Frame)
	}
	l.workers.Go(func() { l.prepare(ctx) })
	l.workers.Go(func() { l.detect(ctx) })
	return l, nil
}

// Submit hands over a message and returns at once. It is safe for concurrent use.
func (l *Live[T]) Submit(message T) {
	l.submitted.Add(1)
	lost, why := job[T]{message: message, since: time.Now()}, bevrt.ErrClosed
	l.submitting.Lock()
	if !l.closed {
		lost, why = replace(l.arrived, lost)
	}
	l.submitting.Unlock()
	if why != nil {
		l.skip(lost, why)
	}
}

// replace puts a job in a place for one, of which the caller is the only sender. It returns
// the job that was there with ErrDropped, if there was one.
func replace[T any](place chan job[T], newest job[T]) (older job[T], why error) {
	select {
	case older = <-place:
		why = ErrDropped
	default:
	}
	place <- newest
	return older, why
}

func (l *Live[T]) prepare(ctx context.Context) {
	defer close(l.prepared)
	for j := range l.arrived {
		if ctx.Err() != nil {
			l.skip(j, bevrt.ErrClosed)
			continue
		}
		j.frame = <-l.frames
		start := time.Now()
		err := l.handlers.Prepare(j.message, j.frame)
		if j.prepare = time.Since(start); err == nil {
			j, err = replace(l.prepared, j)
		}
		if err != nil {
			l.skip(j, err)
		}
	}
}

func (l *Live[T]) detect(ctx context.Context) {
	var result Result
	for j := range l.prepared {
		switch err := l.stream.Detect(ctx, j.frame, &result); {
		case ctx.Err() != nil:
			l.skip(j, bevrt.ErrClosed)
		case err != nil:
			l.skip(j, err)
		default:
			l.delivered.Add(1)
			l.handlers.Deliver(j.message, &result, Timing{j.prepare, time.Since(j.since)})
			l.frames <- j.frame
		}
	}
}

func (l *Live[T]) skip(j job[T], err error) {
	if j.frame != nil {
		l.frames <- j.frame
	}
	if errors.Is(err, ErrDropped) || errors.Is(err, bevrt.ErrClosed) {
		l.handlers.Logger.LogAttrs(context.Background(), slog.LevelDebug, "frame dropped", slog.Uint64("dropped", l.dropped.Add(1)))
	} else {
		l.handlers.Logger.Warn("frame failed", "error", err, "failed", l.failed.Add(1))
	}
	if l.handlers.Skip != nil {
		l.handlers.Skip(j.message, err)
	}
}

// Counters returns the counts so far.
func (l *Live[T]) Counters() Counters {
	return Counters{Delivered: l.delivered.Load(), Dropped: l.dropped.Load(), Failed: l.failed.Load(), Submitted: l.submitted.Load()}
}

// Close cancels the detection in progress, drops what waits, and returns when the handlers have.
// It is safe twice, but a handler must not call it.
func (l *Live[T]) Close() {
	l.closing.Do(func() {
		l.cancel()
		l.submitting.Lock()
		defer l.submitting.Unlock()
		l.closed = true
		close(l.arrived)
	})
	l.workers.Wait()
}
