package runtime

import (
	"context"
	"errors"

	"github.com/bevrt/bevrt/accel"
	"github.com/bevrt/bevrt/ops"
)

// workspace is what the sessions of one Context share.
type workspace struct {
	memory
	stream   accel.Stream
	scratch  ops.Arena
	sessions map[*program]*session
	observer func(Event)
	closing  func() bool
	ctx      context.Context // of the run in progress
	done     <-chan struct{}
}

func newWorkspace(device accel.Device, limit int, closing func() bool) (*workspace, error) {
	stream, err := device.NewStream()
	if err != nil {
		return nil, err
	}
	return &workspace{memory: memory{device: device, limit: limit}, stream: stream, sessions: map[*program]*session{}, closing: closing}, nil
}

func (w *workspace) session(p *program) (*session, error) {
	if w.sessions[p] == nil {
		s, err := newSession(w, p, &w.scratch)
		if err != nil {
			return nil, err
		}
		w.sessions[p] = s
	}
	return w.sessions[p], nil
}

// run executes a session on its arguments, writing into out where it can.
func (w *workspace) run(ctx context.Context, s *session, out Outputs) (err error) {
	w.ctx, w.done = ctx, ctx.Done()
	if err := w.stream.Begin(w.done); err != nil {
		return err
	}
	defer func() {
		if ended := w.stream.End(); err == nil {
			err = ended
		}
		w.ctx = nil
	}()
	if err := s.run(out, w.observer); err != nil {
		if stopped := w.interruption(); stopped != nil {
			return stopped
		}
		return err
	}
	return w.stream.Sync()
}

// interruption says why the run in progress must stop, if it must.
func (w *workspace) interruption() error {
	if w.closing != nil && w.closing() {
		return ErrClosed
	}
	select {
	case <-w.done:
		return w.ctx.Err()
	default:
		return nil
	}
}

func (w *workspace) close() error {
	if w.stream == nil {
		return nil
	}
	err := errors.Join(w.stream.Close(), w.free())
	for _, s := range w.sessions {
		if s.offloaded != nil {
			err = errors.Join(err, s.offloaded.close())
		}
	}
	w.stream, w.sessions, w.scratch = nil, nil, ops.Arena{}
	return err
}
