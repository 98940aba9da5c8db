package core

import (
	"errors"
	"fmt"
	"slices"

	"github.com/bevrt/bevrt/accel"
	"github.com/bevrt/bevrt/accel/cpu"
	"github.com/bevrt/bevrt/graph"
	"github.com/bevrt/bevrt/ops"
	"github.com/bevrt/bevrt/ops/std"
	"github.com/bevrt/bevrt/tensor"
)

// Runner runs operators on the CPU one at a time, with their fast kernels and no graph.
// It serves one goroutine at a time.
type Runner struct {
	device *cpu.Device
	stream accel.Stream
	arena  ops.Arena
}

// NewRunner returns a runner that owns the device.
func NewRunner(device *cpu.Device) (*Runner, error) {
	stream, err := device.NewStream()
	return &Runner{device: device, stream: stream}, err
}

// Close stops the device's threads.
func (r *Runner) Close() error { return errors.Join(r.stream.Close(), r.device.Close()) }

// Do runs the operators that steps adds to a script, and returns the first error.
func (r *Runner) Do(steps func(s *Script) error) error {
	if err := r.stream.Begin(nil); err != nil {
		return err
	}
	s := &Script{runner: r}
	if err := steps(s); s.err == nil {
		s.err = err
	}
	return errors.Join(s.err, r.stream.End())
}

// PackConv returns the kernel for a [Conv] with constant float32 weights, packed once.
func (r *Runner) PackConv(op Conv, epilogue ops.Epilogue, weights *tensor.Tensor) (ops.Kernel, error) {
	return r.device.Kernel(&ops.Build{Op: op, Epilogue: epilogue, Inputs: []*ops.Operand{convWeights: {Value: graph.Constant("weights", weights)}}})
}

// Script is an [Applier] for host tensors. After its first error it does nothing and gives nils.
type Script struct {
	runner  *Runner
	outputs tensor.List
	err     error
}

// Err returns the first error.
func (s *Script) Err() error { return s.err }

// AddN runs an [ops.Op] and returns that many fresh outputs.
func (s *Script) AddN(op any, outputs int, inputs ...*tensor.Tensor) []*tensor.Tensor {
	return s.Run(op.(ops.Op), nil, outputs, inputs...)
}

// Add is AddN for one output.
func (s *Script) Add(op ops.Op, inputs ...*tensor.Tensor) *tensor.Tensor {
	return s.Run(op, nil, 1, inputs...)[0]
}

// Run is AddN with a kernel that has been built already, or nil.
func (s *Script) Run(op ops.Op, kernel ops.Kernel, outputs int, inputs ...*tensor.Tensor) []*tensor.Tensor {
	if s.err == nil {
		s.err = s.run(op, kernel, outputs, slices.Clone(inputs))
	}
	if s.err != nil {
		return make(tensor.List, outputs)
	}
	return s.outputs
}

// Check requires a caller's tensor to be in host memory and of one of the types, and returns it dense.
func (s *Script) Check(what string, t *tensor.Tensor, types tensor.TypeSet) *tensor.Tensor {
	switch {
	case s.err != nil:
	case t.Err() != nil:
		s.err = fmt.Errorf("the %s: %w", what, t.Err())
	case t.Storage().Device() != "":
		s.err = fmt.Errorf("the %s are on %s: download them first", what, t.Storage().Device())
	case !types.Has(t.Type()):
		s.err = fmt.Errorf("the %s are %v, want %v", what, t.Type(), types)
	default:
		return t.Dense()
	}
	return nil
}

// Widen is Check for real numbers, which it returns as float32.
func (s *Script) Widen(what string, t *tensor.Tensor) *tensor.Tensor {
	return s.Cast(s.Check(what, t, realTypes), tensor.Float32)
}

// Cast converts t unless it has the type already.
func (s *Script) Cast(t *tensor.Tensor, to tensor.Type) *tensor.Tensor {
	if s.err != nil || t.Type() == to {
		return t
	}
	return s.Add(std.Cast{To: to}, t)
}

func (s *Script) run(op ops.Op, kernel ops.Kernel, outputs int, inputs tensor.List) error {
	values, windows := make([]*graph.Value, len(inputs)), make([]tensor.Window, len(inputs))
	for i, t := range inputs {
		if t != nil {
			values[i], windows[i] = graph.Input("", t.Type(), graph.ShapeOf(t.Shape()...)...), *t.Window()
		}
	}
	node := graph.NewNode("", op, outputs, values...)
	err := ops.Infer(op, values, node.Outputs)
	if err == nil && kernel == nil {
		kernel, err = s.runner.device.Kernel(ops.NewBuild(node, windows, accel.Native))
	}
	if err != nil {
		return err
	}
	if kernel == nil {
		kernel = ops.Reference(op)
	}
	s.outputs = make(tensor.List, outputs)
	for i := range s.outputs {
		s.outputs[i] = new(tensor.Tensor)
	}
	call := ops.NewCall(op, inputs, s.outputs, executor{s})
	if err := call.Prepare(); err != nil {
		return err
	}
	if !slices.ContainsFunc(node.Outputs, func(v *graph.Value) bool { return !v.Shape.Size().Is(0) }) {
		return nil
	}
	return call.Run(kernel)
}

type executor struct{ script *Script }

func (e executor) Place(output int, typ tensor.Type, shape tensor.Shape) error {
	e.script.outputs[output].Bind(typ, tensor.RowMajor(shape...), tensor.HostStorage(cpu.Alloc[byte](shape.Size()*typ.Size())))
	return nil
}

func (e executor) Stream() accel.Stream { return e.script.runner.stream }
func (e executor) Arena() *ops.Arena    { return &e.script.runner.arena }
func (executor) Err() error             { return nil }

func (executor) RunGraph(*graph.Graph, tensor.List) (tensor.List, error) {
	return nil, errors.ErrUnsupported
}
