package cpu

import "github.com/bevrt/bevrt/ops"

// Operator is an operator that brings its own CPU kernel.
type Operator interface {
	// CPU returns the kernel for a node, or nil to leave it to the reference.
	CPU(b *Build) (ops.Kernel, error)
}

// Build describes one node to a CPU kernel.
type Build struct {
	*ops.Build
	// ISA is the instruction set to use.
	ISA ISA
	// Threads is the number of workers. It may shape the schedule, but never the result.
	Threads int
	// Quantization, if set, makes [PackWeights] and [PackNarrow] pack integers.
	Quantization *ops.Quantization

	device *Device
}

// For is the parallel loop of load time, for packing weights.
func (b *Build) For(count int, body func(w *Worker, index int)) error {
	return b.device.newStream().run(count, jobFunc(body))
}

type jobFunc func(w *Worker, index int)

func (f jobFunc) Do(w *Worker, index int) { f(w, index) }

// Kernel returns the fast kernel for a node, if there is one.
func (d *Device) Kernel(node *ops.Build) (ops.Kernel, error) {
	b := &Build{Build: node, ISA: d.isa, Threads: d.Threads(), device: d}
	if op, ok := b.Op.(Operator); ok {
		return op.CPU(b)
	}
	if op, ok := b.Op.(ops.Quantized); ok {
		return integerKernel(b, op)
	}
	if kernel, err := matrixKernel(b); kernel != nil || err != nil {
		return kernel, err
	}
	return vectorKernel(b), nil
}
