package gpu

import (
	"cmp"
	"slices"

	"github.com/bevrt/bevrt/accel"
	"github.com/bevrt/bevrt/ops"
	"github.com/bevrt/bevrt/tensor"
)

// Operator is an operator that brings its own GPU kernel.
type Operator interface {
	// GPU returns the kernel for a node, or nil to leave it to the CPU.
	GPU(b *Build) (Kernel, error)
}

// Lowerer is an operator that a GPU runs better as other operators.
type Lowerer interface {
	// LowerForGPU is an ops.Rule that applies only when the Engine has a GPU.
	LowerForGPU(p ops.Patch) error
}

// Positional is an operator that reads coordinates, which 16 bits would spoil.
type Positional interface {
	// Positions lists the inputs that stay in float32 at every precision, together with
	// the arithmetic that leads to them.
	Positions() []int
}

// Kernel records the launches that compute one node. It is shared and never changes.
type Kernel interface {
	Record(r *Recorder) error
}

// KernelFunc is a function as a [Kernel].
type KernelFunc func(r *Recorder) error

// Record calls f.
func (f KernelFunc) Record(r *Recorder) error { return f(r) }

// Build describes one node to a GPU kernel. A constant input that is not Consumed is
// uploaded in the layout and storage type that its operand asks for.
type Build struct {
	*ops.Build
	Info

	device       *Device
	err          error
	quantization *ops.Quantization // set in a layer that sums integers
}

// Half is the type in which features are best stored: bfloat16 at bf16, float16 at
// fp16 and int8, and otherwise float32.
func (b *Build) Half() tensor.Type {
	switch b.Precision {
	case accel.FP16, accel.Int8:
		return tensor.Float16
	case accel.BF16:
		return tensor.BFloat16
	}
	return tensor.Float32
}

// TF32 reports whether products of float32 operands may round them for the tensor cores.
func (b *Build) TF32() bool { return b.Precision == accel.TF32 }

// Narrow suits a layer with weights. It asks for the given float32 inputs in
// [Build.Half], and for out too unless that is Precise. Any operand may be nil.
func (b *Build) Narrow(out *ops.Operand, inputs ...*ops.Operand) {
	for _, in := range inputs {
		if in != nil && in.Type == tensor.Float32 {
			in.Storage = b.Half()
		}
	}
	if out != nil && out.Type == tensor.Float32 && !out.Precise {
		out.Storage = b.Half()
	}
}

// Follow suits a kernel that reads any storage type. It takes the given inputs as they are
// stored, and makes out narrow if one of them is, unless out is Precise. Any operand may be nil.
func (b *Build) Follow(out *ops.Operand, inputs ...*ops.Operand) {
	for _, in := range inputs {
		if in == nil {
			continue
		}
		if in.Storage = in.Stored; in.Stored != in.Type {
			b.Narrow(out)
		}
	}
}

// Padded declares that the kernel takes every symbolic extent from [Recorder.Extent].
func (b *Build) Padded() {
	for _, list := range [][]*ops.Operand{b.AllInputs(), b.Outputs} {
		for _, operand := range list {
			if operand != nil {
				operand.Padded = true
			}
		}
	}
}

// Upload copies a host tensor to the device, dense and row-major, for as long as the
// Engine lives. A nil tensor gives 0. If it fails, so does the load.
func (b *Build) Upload(t *tensor.Tensor) Pointer {
	if t == nil || b.err != nil {
		return 0
	}
	buffer, err := b.device.Place(t)
	if b.err = err; err != nil {
		return 0
	}
	b.Buffers = append(b.Buffers, buffer)
	return Pointer(buffer.Storage().Address())
}

// Kernel returns the GPU kernel for a node, if there is one.
func (d *Device) Kernel(node *ops.Build) (ops.Kernel, error) {
	b := &Build{Build: node, Info: d.info, device: d}
	var kernel Kernel
	var err error
	if op, ok := b.Op.(Operator); ok {
		kernel, err = op.GPU(b)
	} else {
		kernel = standardKernel(b, b.Op)
	}
	if err = cmp.Or(err, b.err); kernel == nil || err != nil {
		return nil, err
	}
	varies := slices.ContainsFunc(slices.Concat(b.Inputs, b.Outputs), func(o *ops.Operand) bool { return o != nil && !o.Static() })
	return ops.KernelFunc(func(c *ops.Call) error { return c.Stream().(*stream).record(c, kernel, varies) }), nil
}
