package runtime

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/bevrt/bevrt/accel"
)

// Context is the working memory for one run at a time. Once it has seen its largest
// inputs, a run into the caller's own outputs allocates nothing.
type Context struct {
	engine   *Engine
	busy     sync.Mutex
	closed   atomic.Bool
	space    *workspace
	resident map[string]accel.Buffer
}

// NewContext returns a Context that shares the Engine's weights. It takes its memory at its first run.
func (e *Engine) NewContext() (*Context, error) {
	e.running.RLock()
	defer e.running.RUnlock()
	if e.closed.Load() {
		return nil, ErrClosed
	}
	c := &Context{engine: e}
	var err error
	if c.space, err = newWorkspace(e.Device, e.MemoryLimit, c.isClosed); err != nil {
		return nil, err
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	e.contexts[c] = struct{}{}
	return c, nil
}

func (c *Context) isClosed() bool { return c.closed.Load() || c.engine.closed.Load() }

// Observe has report called after every step of later runs, or stops that if it is nil.
func (c *Context) Observe(report func(Event)) {
	c.busy.Lock()
	defer c.busy.Unlock()
	c.space.observer = report
}

// Run computes the model's outputs into out.
//
// A tensor that out already holds is filled in place. It must have the output's type
// and number of elements, unless that number varies: then it takes the result's shape,
// and moves to new memory if it is too small. Missing tensors are added, so passing the
// same map again reuses them. An output may also be one of the inputs.
//
// Run keeps no reference to the tensors. After an error, out's contents are arbitrary
// and the Context is still usable.
func (c *Context) Run(ctx context.Context, in Inputs, out Outputs) error {
	if ctx == nil || out == nil {
		return errors.New("a run needs a context and a map for its outputs")
	}
	if !c.busy.TryLock() {
		return errors.New("the context is already running: give each goroutine its own")
	}
	defer c.busy.Unlock()
	c.engine.running.RLock()
	defer c.engine.running.RUnlock()
	if c.isClosed() {
		return ErrClosed
	}
	s, err := c.sessionFor(in)
	if err != nil {
		return err
	}
	defer s.forget()
	for i, port := range s.inputs {
		if s.arguments[i] = in[port.Name]; s.arguments[i] == nil {
			return fmt.Errorf("input %q (%v) is missing", port.Name, port)
		}
	}
	if err := s.checkOutputs(out); err != nil {
		return err
	}
	if err := c.space.run(ctx, s, out); err != nil {
		return err
	}
	s.deliver(out)
	return nil
}

func (c *Context) sessionFor(in Inputs) (*session, error) {
	p, known := c.engine.main, 0
	for _, port := range p.inputs {
		if _, ok := in[port.Name]; ok {
			known++
		}
	}
	if known < len(in) {
		var err error
		if p, err = c.engine.variant(in); err != nil {
			return nil, err
		}
	}
	return c.space.session(p)
}

// Close stops a run in progress, waits for it and frees the Context's memory. It is safe twice.
func (c *Context) Close() error {
	c.closed.Store(true)
	c.busy.Lock()
	defer c.busy.Unlock()
	e := c.engine
	e.running.RLock()
	defer e.running.RUnlock()
	e.mu.Lock()
	delete(e.contexts, c)
	e.mu.Unlock()
	return c.free()
}
