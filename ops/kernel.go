package ops

import (
	"slices"

	"github.com/bevrt/bevrt/accel"
	"github.com/bevrt/bevrt/graph"
	"github.com/bevrt/bevrt/tensor"
)

// Kernel computes one node. It is shared by all Contexts and never changes: what
// varies from run to run lives in the [Call]. It reads shapes and strides from the
// call's tensors, and is not run when every output has no elements and cannot grow.
type Kernel interface {
	Run(c *Call) error
}

// KernelFunc is a function as a [Kernel].
type KernelFunc func(c *Call) error

// Run calls f.
func (f KernelFunc) Run(c *Call) error { return f(c) }

// Reference returns an operator's reference kernel.
func Reference(op Op) Kernel { return KernelFunc(op.Reference) }

// Backend is a device with fast kernels.
type Backend interface {
	accel.Device
	// Supports explains why the device cannot compute at a precision, or returns nil.
	Supports(p accel.Precision) error
	// Kernel returns the kernel for a node, having packed its weights and stated its
	// needs in b. A nil kernel declines, and the reference runs instead.
	Kernel(b *Build) (Kernel, error)
}

// Build describes one node to a [Backend]. Its operands all have a type and a rank.
type Build struct {
	// Op is the parsed operator, never a [Fused]: its Epilogue is given apart, and a
	// kernel must apply all of it or decline.
	Op        Op
	Epilogue  Epilogue
	Precision accel.Precision
	// Inputs and Outputs hold nil where one is left out. Residual is nil without one.
	Inputs, Outputs []*Operand
	Residual        *Operand
	// Buffers collects the device memory that the kernel keeps. The Engine frees it.
	Buffers []accel.Buffer
}

// In returns input i, or nil if it is left out.
func (b *Build) In(i int) *Operand { return at(b.Inputs, i) }

// Out returns output i, or nil if it is left out.
func (b *Build) Out(i int) *Operand { return at(b.Outputs, i) }

// Operand is a kernel's input or output, and what the kernel needs of it.
type Operand struct {
	*graph.Value
	// Window shows how an input lies now. Symbolic extents appear as 2.
	Window tensor.Window
	// Layout is what the kernel can handle; the zero value is dense and row-major. An
	// input that does not fit is copied first. An output is dense in Layout.Order,
	// unless the planner uses the slack to place it inside a larger tensor.
	Layout Layout
	// Consumed says that the kernel has taken what it needs from a constant input.
	// At run time the tensor then has its shape but no data.
	Consumed bool
	// Overwritable says that output 0 may take this input's memory, if it has the same
	// window and no later reader: the kernel reads each element before it writes that one.
	Overwritable bool
	// Placement matters only on a [Remote] device.
	Placement
}

// Layout is a set of ways in which a tensor may lie in memory.
type Layout struct {
	// Order lists the axes, outermost first. Nil is row-major.
	Order []int
	Slack Slack
}

// Slack is how far a tensor's strides may depart from dense ones. None is negative.
type Slack int

// The degrees of slack. A row runs along the last axis of the order.
const (
	Dense   Slack = iota // no gaps
	Pitched              // a matrix: one fixed step, at least their length, between all rows
	Rows                 // contiguous rows; other strides are free, and may be 0 on an input
	Strided              // any strides
)

// Fits reports whether w is one of the layout's ways.
func (l Layout) Fits(w *tensor.Window) bool {
	if l.Slack == Strided || w.Dense(l.Order) {
		return true
	}
	if l.Slack == Dense {
		return false
	}
	ordered := w.Transpose(l.Order)
	last := w.Rank() - 1
	length := ordered.Shape()[last]
	if length > 1 && ordered.Strides()[last] != 1 {
		return false
	}
	starts := ordered.Slice(last, 0, 1, 1)
	tensor.Merge(&starts)
	return l.Slack == Rows || starts.Rank() == 1 && starts.Strides()[0] >= length
}

// NewBuild describes a resolved node whose inputs lie in the given windows.
func NewBuild(n *graph.Node, windows []tensor.Window, precision accel.Precision) *Build {
	operands := func(values []*graph.Value) []*Operand {
		list := make([]*Operand, len(values))
		for i, v := range values {
			if v != nil {
				list[i] = &Operand{Value: v}
			}
		}
		return list
	}
	b := &Build{Op: n.Op.(Op), Precision: precision, Inputs: operands(n.Inputs), Outputs: operands(n.Outputs)}
	for i, operand := range b.Inputs {
		if operand != nil {
			operand.Window = windows[i]
		}
	}
	if fused, ok := b.Op.(Fused); ok {
		b.Op, b.Epilogue = fused.Op, fused.Epilogue
		if last := len(b.Inputs) - 1; fused.Residual {
			b.Inputs, b.Residual = b.Inputs[:last], b.Inputs[last]
		}
	}
	return b
}

// AllInputs lists the inputs and then the residual, as the node does.
func (b *Build) AllInputs() []*Operand {
	if b.Residual == nil {
		return b.Inputs
	}
	return append(slices.Clip(b.Inputs), b.Residual)
}
