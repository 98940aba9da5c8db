// Package runtime compiles a graph for a device and runs it.
//
// An [Engine] holds what never changes: the plan and the packed weights. A [Context]
// holds one goroutine's working memory. Most programs get an Engine from the root
// package, which fills in the [Config].
package runtime

import (
	"cmp"
	"context"
	"errors"
	"io"
	"log/slog"
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/bevrt/bevrt/accel"
	"github.com/bevrt/bevrt/graph"
	"github.com/bevrt/bevrt/internal/optimize"
	"github.com/bevrt/bevrt/ops"
	"github.com/bevrt/bevrt/tensor"
)

// DefaultMemoryLimit is the memory limit of a [Config] that sets none.
const DefaultMemoryLimit = 16 << 30

// ErrClosed is returned by a closed Engine or Context.
var ErrClosed = errors.New("the engine or context is closed")

// UnsupportedError lists every operator of a model that no definition covers.
type UnsupportedError = optimize.UnsupportedError

// Inputs maps the names of a model's inputs to tensors.
type Inputs map[string]*tensor.Tensor

// Outputs maps the names of a model's outputs to tensors.
type Outputs map[string]*tensor.Tensor

// Config says how to compile a graph.
type Config struct {
	// Host is the CPU, which also folds constants. Device is where the graph runs; nil means Host.
	Host, Device ops.Backend
	// Precision is accel.Native if empty.
	Precision accel.Precision
	// Ops defines the operators. Of two definitions for one name, the later wins.
	Ops []ops.Def
	// Outputs, if set, names the tensors to return in place of the graph's own outputs.
	// Whatever they do not depend on is left out.
	Outputs []string
	// Reference runs every node by its reference kernel, with no fusion.
	Reference bool
	// MemoryLimit bounds the bytes of one Context's tensors; 0 means DefaultMemoryLimit.
	MemoryLimit int
	// Logger, if set, receives the optimiser's progress at debug level.
	Logger *slog.Logger
	// Owned is closed with the Engine, or by New if that fails.
	Owned []io.Closer
}

// Engine is a compiled model. It is safe for concurrent use.
type Engine struct {
	compiler
	// The description outlives Close, which drops main and with it the weights.
	inputs, outputs []Port
	steps           []Step
	plannedBytes    int

	main    *program
	closed  atomic.Bool
	running sync.RWMutex // each run holds it for reading, so Close can wait them out

	mu       sync.Mutex
	contexts map[*Context]struct{}
	idle     []*Context

	// A model whose initializers are also inputs keeps its source, to compile a variant
	// for each set of them that a caller supplies.
	compiling sync.Mutex
	source    *graph.Graph
	variants  map[string]*program
}

// New compiles g, which it leaves unchanged.
func New(g *graph.Graph, config Config) (*Engine, error) {
	config.Precision = cmp.Or(config.Precision, accel.Native)
	config.MemoryLimit = cmp.Or(config.MemoryLimit, DefaultMemoryLimit)
	config.Device = cmp.Or(config.Device, config.Host)
	e := &Engine{compiler: compiler{Config: config, registry: ops.NewRegistry(config.Ops...)}, contexts: map[*Context]struct{}{}}
	if err := e.load(g); err != nil {
		return nil, errors.Join(err, e.Close())
	}
	return e, nil
}

func (e *Engine) load(g *graph.Graph) (err error) {
	if g == nil || e.Host == nil {
		return errors.New("an engine needs a graph and a host device")
	}
	if err := e.Device.Supports(e.Precision); err != nil {
		return err
	}
	if remote, ok := e.Device.(ops.Remote); ok {
		e.useRemote(remote)
	}
	if g, err = e.resolve(g); err != nil {
		return err
	}
	for _, v := range g.Inputs {
		if e.inputs = append(e.inputs, portOf(v.Name, v)); v.Const != nil {
			e.source, e.variants = g, map[string]*program{}
		}
	}
	if e.source != nil {
		g = g.Clone()
	}
	if e.main, err = e.compile(g); err != nil {
		return err
	}
	e.outputs, e.steps, e.plannedBytes = e.main.outputs, e.main.steps, e.main.ArenaSize+e.main.RemoteArenaSize
	return nil
}

// variant returns the program that takes every one of the given inputs.
func (e *Engine) variant(in Inputs) (*program, error) {
	var overridden []string
	for _, name := range slices.Sorted(maps.Keys(in)) {
		i := slices.IndexFunc(e.inputs, func(p Port) bool { return p.Name == name })
		if i < 0 {
			return nil, e.main.unknownInput(name)
		}
		if e.inputs[i].Optional {
			overridden = append(overridden, name)
		}
	}
	if overridden == nil {
		return e.main, nil
	}
	e.compiling.Lock()
	defer e.compiling.Unlock()
	key := strings.Join(overridden, "\x00")
	if e.variants[key] == nil {
		g := e.source.Clone()
		for _, v := range g.Inputs {
			if slices.Contains(overridden, v.Name) {
				v.Const = nil
			}
		}
		p, err := e.compile(g)
		if err != nil {
			return nil, err
		}
		e.variants[key] = p
	}
	return e.variants[key], nil
}

// Run computes the outputs, which are the caller's to keep. It borrows a [Context],
// so any number of goroutines may call it at once.
func (e *Engine) Run(ctx context.Context, in Inputs) (Outputs, error) {
	c, err := e.borrow()
	if err != nil {
		return nil, err
	}
	defer e.giveBack(c)
	out := Outputs{}
	if err := c.Run(ctx, in, out); err != nil {
		return nil, err
	}
	return out, nil
}

func (e *Engine) borrow() (*Context, error) {
	e.mu.Lock()
	if last := len(e.idle) - 1; last >= 0 {
		defer e.mu.Unlock()
		c := e.idle[last]
		e.idle = e.idle[:last]
		return c, nil
	}
	e.mu.Unlock()
	return e.NewContext()
}

func (e *Engine) giveBack(c *Context) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.idle = append(e.idle, c)
}

// Close stops the runs in progress, waits for them, and frees the Engine and all its
// Contexts. It is safe twice.
func (e *Engine) Close() error {
	e.closed.Store(true)
	e.running.Lock()
	defer e.running.Unlock()
	var errs []error
	for c := range e.contexts {
		errs = append(errs, c.free())
	}
	for _, owned := range e.Owned {
		errs = append(errs, owned.Close())
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	e.contexts, e.idle, e.Owned, e.main, e.source, e.variants = nil, nil, nil, nil, nil, nil
	return errors.Join(errs...)
}
