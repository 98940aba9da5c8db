package gpu

import (
	"time"

	"github.com/bevrt/bevrt/tensor"
)

// Pointer is an address in device memory. Add bytes to it as to any integer.
type Pointer uint64

// Driver is one GPU with its compiler and libraries. It is safe for concurrent use.
type Driver interface {
	Info() Info
	// Compile builds one function of a CUDA C++ source for this GPU.
	Compile(source, name string) (Binary, error)
	// Load makes a function ready for launches, until Close.
	Load(b Binary) (Handle, error)
	// Routines lists the libraries' deterministic ways to solve a [Product] or a
	// [Convolution], the likeliest first. There may be none.
	Routines(problem any) ([]Routine, error)

	Alloc(size int) (Pointer, error)
	Free(p Pointer) error
	// AllocPinned returns host memory that the GPU copies at full speed.
	AllocPinned(size int) ([]byte, error)
	FreePinned(data []byte) error
	// Memory returns the free and the total bytes of the GPU.
	Memory() (free, total int, err error)

	// NewLane returns a new CUDA stream or, given a handle other than 0, adopts that one.
	NewLane(stream Handle) (Lane, error)
	Close() error
}

// Handle is an object of the driver, such as a function or a stream.
type Handle uintptr

// Info describes a GPU.
type Info struct {
	Index int
	Model string
	// Arch is the compute capability: 87 is sm_87.
	Arch int
	// Processors counts the multiprocessors, and SharedMemory the bytes that one block may have.
	Processors, SharedMemory int
	// Versions names the releases of the driver, the compiler and the libraries.
	Versions string
}

// Binary is a compiled function.
type Binary struct {
	Code   []byte
	Symbol string
	// Params holds the size of each parameter, if they are known.
	Params []int
}

// Lane is a CUDA stream. Its work runs in order, after the calls have returned.
type Lane interface {
	Handle() Handle
	Launch(function Handle, grid Grid, params [][]byte) error
	Fill(dst Pointer, value byte, size int) error
	// Copy moves bytes between device memory and device or pinned memory.
	Copy(dst, src tensor.Storage) error
	// Await makes later work wait for all that another lane has queued so far.
	Await(other Lane) error
	// Capture makes a CUDA graph of the work that issue queues for each task, in order.
	// Task i waits only for the earlier tasks listed in after[i].
	Capture(after [][]int, issue func(task int) error) (Graph, error)
	// Time returns how long the GPU took over the work that issue queues.
	Time(issue func() error) (time.Duration, error)
	Sync() error
	Close() error
}

// Graph is captured work.
type Graph interface {
	// Launch queues the work on the lane that captured it.
	Launch() error
	Close() error
}

// Routine is one library algorithm for one problem.
type Routine interface {
	// Name tells the routine from the others for its problem, in every process alike.
	Name() string
	// Prepare returns the bytes of workspace needed, or an error if the routine turns out not to apply.
	Prepare() (workspace int, err error)
	Run(lane Lane, on Operands) error
	Close() error
}

// Operands are the addresses for a [Routine]. Those that its problem lacks are 0.
type Operands struct {
	In, Weights, Bias, Residual, Out, Workspace Pointer
}

// Product is the problem Out = relu(In·Weights + Residual + Bias) for a batch of [M,K] and
// [K,N] matrices, summed in float32. Bias has N elements of Out's type. Out and Residual
// are of one type and never transposed, and a Residual of no type is absent.
type Product struct {
	Batch, M, N, K             int
	In, Weights, Residual, Out Matrix
	Bias, Relu, TF32           bool
	// Alignment is a power of two, up to 16, that divides every address.
	Alignment int
}

// Matrix says how the operands of a [Product] lie. Steps count elements.
type Matrix struct {
	Type tensor.Type
	// Step separates the rows or, if Transposed, the columns. The other step is 1.
	Step, BatchStep int
	Transposed      bool
}

// Convolution is the problem Out = relu(In∗Weights + Residual + Bias) in two dimensions,
// summed in float32. Every tensor is dense, channels-last and 16-byte aligned; Weights is
// [Filters, Kernel[0], Kernel[1], Channels/Groups]. In and Weights are of Type, and the rest of OutType.
type Convolution struct {
	Type, OutType                    tensor.Type
	Batch, Channels, Filters, Groups int
	In, Out, Kernel                  [2]int
	Stride, Dilation                 [2]int
	PadBefore, PadAfter              [2]int
	Bias, Residual, Relu, TF32       bool
}
