package ops

import (
	"github.com/bevrt/bevrt/accel"
	"github.com/bevrt/bevrt/graph"
	"github.com/bevrt/bevrt/tensor"
)

// Remote is a [Backend] with memory of its own, such as a GPU. Its streams are
// [accel.Queue]s, on which its kernels record work that is then replayed run after run.
type Remote interface {
	Backend
	// Rules lists the fusions that pay only on this device.
	Rules() []Def
	// Precise lists the float32 values of a sorted graph that no precision may narrow.
	Precise(g *graph.Graph) map[*graph.Value]bool
	// Place copies a host tensor to the device, dense and row-major.
	Place(t *tensor.Tensor) (accel.Buffer, error)
}

// Placement is how an [Operand] is kept on a [Remote] device. The graph's types never
// change: a float32 value may merely be stored in a 16-bit type.
type Placement struct {
	// Stored is the element type in which an input lies now.
	Stored tensor.Type
	// Storage is the element type that the kernel reads or writes. It starts as the
	// value's own type. An input that is stored otherwise is converted first.
	Storage tensor.Type
	// Precise marks a value that feeds a position, a decision or a graph output.
	// Store it in its own type if the kernel can.
	Precise bool
	// Flexible says that the kernel writes an output in whatever type it finds at run time,
	// so that the planner may narrow one that is not Precise for its first reader.
	Flexible bool
	// OnHost asks for an input in host memory, where the kernel reads it as it records.
	// It suits shapes and axes.
	OnHost bool
	// Padded says that the kernel accepts symbolic extents that are capacities, and takes
	// the true counts from [Call.Count]. If every reader of a symbol does, a new count
	// costs nothing. Otherwise the work is recorded again for each.
	Padded bool
}

// Count says where the true value of a padded extent is: it is Factor times the int32
// at Address, in device memory. The zero Count belongs to an extent that is not padded.
type Count struct {
	Address uint64
	Factor  int
}

// Counter is an [Executor] whose tensors may have padded extents.
type Counter interface {
	Count(t *tensor.Tensor, axis int) Count
}

// Count locates the true extent of an axis of one of the call's tensors.
func (c *Call) Count(t *tensor.Tensor, axis int) Count {
	if counter, ok := c.executor.(Counter); ok {
		return counter.Count(t, axis)
	}
	return Count{}
}
