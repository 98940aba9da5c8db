// Package plan turns an optimised graph into a flat list of steps over planned memory.
//
// Every value becomes a [Tensor]: a window on a [Buffer]. Layout follows from the
// kernels: each says how its outputs lie and what it can read, views cost nothing, and a
// copy appears only where a reader cannot take a tensor as it lies.
package plan

import (
	"fmt"
	"slices"

	"github.com/bevrt/bevrt/graph"
	"github.com/bevrt/bevrt/ops"
	"github.com/bevrt/bevrt/tensor"
)

// Plan is immutable, and holds no reference to the graph that it came from.
type Plan struct {
	Steps   []*Step
	Tensors []*Tensor
	// Inputs and Outputs follow the graph's. An output is dense and row-major.
	Inputs, Outputs []*Tensor
	// ArenaSize is the bytes that hold all InArena buffers.
	ArenaSize int
	// Slots is the number of growing blocks that hold all InSlot buffers.
	Slots int
	// RemoteArenaSize and RemoteSlots are the same for the buffers on a remote device.
	RemoteArenaSize, RemoteSlots int
	// Symbols lists the symbolic extents of a plan for a remote device.
	Symbols []Symbol
}

// Step is one call of a kernel, or a view that can only be taken at run time.
type Step struct {
	// Label introduces the step in errors. OpType and Sources describe it in profiles.
	Label, OpType string
	Sources       []string
	Op            ops.Op
	// Kernel is nil for a view, whose Op is an [ops.Viewer].
	Kernel ops.Kernel
	// Fast says that a backend supplied the kernel.
	Fast bool
	// Dynamic says that the shape rule runs before the step.
	Dynamic         bool
	Inputs, Outputs []*Tensor
	// Kind is OnHost throughout a plan without a remote device.
	Kind Kind
	// Terms are the contents that an Extents step writes.
	Terms []Term
	// Counted lists the symbols whose values the step's kernel leaves on a remote device.
	Counted []int

	overwritable, padded []bool // padded lists the inputs and then the outputs
	dims                 []graph.Dim
}

// Tensor is one way in which a value lies in memory.
type Tensor struct {
	// ID is the tensor's place in Plan.Tensors.
	ID   int
	Name string
	// Type is how the elements are stored, which on a remote device may be narrower than Logical.
	Type, Logical tensor.Type
	Shape         graph.Shape
	// Terms is Shape for a Late tensor of a plan for a remote device.
	Terms []Term
	// Ranked says that Shape is meaningful.
	Ranked bool
	// Buffer is nil for a constant that its reader has consumed.
	Buffer *Buffer
	// Late says that the window is set at run time, as dense in Order for a kernel's output.
	// Window then has 2 for each symbol.
	Late   bool
	Order  []int
	Window tensor.Window

	// layouts are what its producer and readers can handle.
	layouts []ops.Layout
	// narrowable says that its type may still change, since nothing has read it.
	narrowable bool
}

// Admits explains why a type and shape are not what was planned for t, or returns nil.
func (t *Tensor) Admits(typ tensor.Type, shape tensor.Shape) error {
	matches := func(d graph.Dim, extent int) bool { return !d.Static() || d.Is(extent) }
	if (typ == t.Logical || t.Logical == tensor.Undefined) && (!t.Ranked || slices.EqualFunc(t.Shape, shape, matches)) {
		return nil
	}
	return fmt.Errorf("is %v%s, want %v", typ, shape.String(), &graph.Value{Type: t.Logical, Shape: t.Shape, Ranked: t.Ranked})
}

// Home says where a buffer's memory comes from.
type Home int

// The homes.
const (
	InArena    Home = iota // at Offset in the Context's arena
	InSlot                 // the Context's block number Slot, which grows as needed
	InInput                // the caller's input
	InOutput               // the caller's output
	InConstant             // Storage, which all Contexts share
)

// Buffer is a stretch of memory with a lifetime.
type Buffer struct {
	Home Home
	// Remote says that it is in a remote device's memory.
	Remote bool
	// Size is in bytes. It is 0 for a buffer whose size is only known at run time.
	Size    int
	Offset  int
	Slot    int
	Storage tensor.Storage
	// Tensors are the windows on it. The first is the one for which it was made.
	Tensors []*Tensor

	first, last int // the steps between which it is live
	// opens and closes are the same in a schedule that starts each step as soon as it can. Only remote buffers have them.
	opens, closes int
}

// absorb moves all of other's tensors into b, shifted by some elements.
func (b *Buffer) absorb(other *Buffer, shift int) {
	for _, t := range other.Tensors {
		t.Buffer, t.Window = b, tensor.Strided(t.Window.Shape(), t.Window.Strides(), t.Window.Offset()+shift)
	}
	b.Tensors, other.Tensors = append(b.Tensors, other.Tensors...), nil
	b.first, b.last = min(b.first, other.first), max(b.last, other.last)
}

// fillsBuffer reports whether t covers its whole buffer, each element once.
func (t *Tensor) fillsBuffer() bool {
	return !t.Late && t.Window.Size()*t.Type.Size() == t.Buffer.Size && t.Window.Dense(t.Window.Order())
}

// fits reports whether a reader that needs layout can take t. A tensor of unknown
// rank is always dense and row-major.
func (t *Tensor) fits(layout ops.Layout) bool { return !t.Ranked || layout.Fits(&t.Window) }
