// Package bevrt runs ONNX models for driving perception, TensorRT's plugins included.
//
// [Open] compiles a file into an [Engine], and [Engine.Run] maps named input tensors
// to named outputs. A [Context] does the same into the caller's own buffers, with no
// allocation. Tensors come from package tensor, and wrap Go slices without copying.
//
// Operators of your own are added with [WithOps]: see package ops.
package bevrt

import (
	"fmt"
	"log/slog"

	"github.com/bevrt/bevrt/accel"
	"github.com/bevrt/bevrt/accel/cpu"
	"github.com/bevrt/bevrt/graph"
	"github.com/bevrt/bevrt/loaders/onnx"
	"github.com/bevrt/bevrt/ops"
	"github.com/bevrt/bevrt/runtime"
)

type (
	// Engine is a compiled model, safe for concurrent use.
	Engine = runtime.Engine
	// Context is the working memory for one run at a time.
	Context = runtime.Context
	// Inputs maps input names to tensors.
	Inputs = runtime.Inputs
	// Outputs maps output names to tensors.
	Outputs = runtime.Outputs
	// Port describes an input or an output.
	Port = runtime.Port
	// Step describes one step of an Engine's plan.
	Step = runtime.Step
	// Event reports a finished step to [Context.Observe].
	Event = runtime.Event
	// UnsupportedError lists every operator of a model that has no definition.
	UnsupportedError = runtime.UnsupportedError
)

// ErrClosed is returned by a closed Engine or Context.
var ErrClosed = runtime.ErrClosed

// Open compiles the ONNX file at path. By default it has the standard operators and
// the bundled plugins, and runs in float32 on every core.
func Open(path string, options ...Option) (*Engine, error) {
	g, err := onnx.Load(path)
	if err != nil {
		return nil, err
	}
	engine, err := New(g, options...)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return engine, nil
}

// New is [Open] for a graph that is already in memory, which it leaves unchanged.
func New(g *graph.Graph, options ...Option) (*Engine, error) {
	s := settings{Config: runtime.Config{Ops: DefaultOps()}}
	for _, option := range options {
		option(&s)
	}
	host, err := cpu.New(s.threads)
	if err != nil {
		return nil, err
	}
	s.Host, s.Owned = host, append(s.Owned, host)
	return runtime.New(g, s.Config)
}

// Option changes how a model is compiled.
type Option func(*settings)

type settings struct {
	runtime.Config
	threads int
}

// WithOps adds operators. They take precedence over bundled ones of the same name and opset.
func WithOps(defs ...ops.Def) Option { return func(s *settings) { s.Ops = append(s.Ops, defs...) } }

// WithThreads sets the number of CPU threads. Results do not depend on it.
func WithThreads(n int) Option { return func(s *settings) { s.threads = n } }

// WithDevice runs the model on a device, which stays the caller's to close.
func WithDevice(device ops.Backend) Option { return func(s *settings) { s.Device = device } }

// WithPrecision allows arithmetic narrower than float32.
func WithPrecision(p accel.Precision) Option { return func(s *settings) { s.Precision = p } }

// WithOutputs returns the named tensors, inner ones too, in place of the model's
// outputs. Whatever they do not depend on is never computed.
func WithOutputs(names ...string) Option { return func(s *settings) { s.Outputs = names } }

// WithReference runs every node by its reference kernel, unfused. It is slow, and
// serves to check the fast path.
func WithReference() Option { return func(s *settings) { s.Reference = true } }

// WithMemoryLimit bounds the bytes of one Context's tensors. The default is 16 GiB.
func WithMemoryLimit(bytes int) Option { return func(s *settings) { s.MemoryLimit = bytes } }

// WithLogger reports the optimiser's work at debug level. Without it nothing is logged.
func WithLogger(logger *slog.Logger) Option { return func(s *settings) { s.Logger = logger } }
