package gpu

import (
	"fmt"
	"math"
	"reflect"
	"strings"
	"unsafe"

	"github.com/bevrt/bevrt/ops"
	"github.com/bevrt/bevrt/tensor"
)

// Recorder notes one node's work, which runs in the order recorded. Its tensors are in
// device memory, except for inputs that are OnHost. The first failure sticks and fails
// the run, so its methods return no errors.
type Recorder struct {
	*ops.Call
	Info

	stream *stream
	task   *task
	varies bool // the node has symbolic extents
	err    error
}

// Function names a __global__ function in CUDA C++ source. Each is compiled on first use,
// on its own, and cached on disk; templates that it does not use cost nothing.
type Function struct {
	Source string
	// Name is a C++ expression such as "gate" or "gate<half, 4>".
	Name string
}

// Instance returns a function template's instance. A tensor.Type, or a tensor for its
// type, becomes the C++ type; any other argument is printed.
func Instance(source, template string, args ...any) Function {
	texts := make([]string, len(args))
	for i, arg := range args {
		switch arg := arg.(type) {
		case tensor.Type:
			texts[i] = TypeName(arg)
		case *tensor.Tensor:
			texts[i] = TypeName(arg.Type())
		default:
			texts[i] = fmt.Sprint(arg)
		}
	}
	return Function{source, template + "<" + strings.Join(texts, ", ") + ">"}
}

var typeNames = map[tensor.Type]string{
	tensor.Float32: "float", tensor.Float64: "double", tensor.Float16: "half", tensor.BFloat16: "bfloat16",
}

// TypeName is the prelude's name for an element type.
func TypeName(t tensor.Type) string {
	if name, ok := typeNames[t]; ok {
		return name
	}
	return t.String()
}

// Grid is the shape of a launch. A trailing 0 in Blocks counts as 1; if Blocks[0] is 0, nothing is launched.
type Grid struct {
	Blocks  [3]int
	Threads int
	// Shared is the bytes of dynamic shared memory, up to Info.SharedMemory.
	Shared int
}

// Blocks returns the grid of count blocks.
func Blocks(count, threads int) Grid { return Grid{Blocks: [3]int{count}, Threads: threads} }

// Threads returns a grid with at least count threads, in blocks of 256.
func Threads(count int) Grid { return Blocks(Ceil(count, 256), 256) }

// Ceil divides and rounds up.
func Ceil(n, by int) int { return (n + by - 1) / by }

// Width returns the largest number of elements, a power of two of at most 16 bytes in the
// narrowest tensor, in which all the tensors can be read along an axis with the prelude's
// load and store. Views make any address and stride possible. Nil tensors are skipped.
func Width(axis int, tensors ...*tensor.Tensor) int {
	bits, most := 0, 1
	for _, t := range tensors {
		if t == nil {
			continue
		}
		if t.Stride(axis) != 1 {
			return 1
		}
		most = max(most, 16/t.Type().Size())
		bits |= t.Dim(axis) | int(Address(t))/t.Type().Size()
		for other, stride := range t.Window().Strides() {
			if other != (axis+t.Rank())%t.Rank() && t.Dim(other) > 1 {
				bits |= stride
			}
		}
	}
	bits |= most
	return bits & -bits
}

// Address is where a device tensor's first element lies, or 0 for nil.
func Address(t *tensor.Tensor) Pointer {
	if t == nil {
		return 0
	}
	return Pointer(t.Storage().Address()) + Pointer(t.Window().Offset()*t.Type().Size())
}

// Extent is the true length of an axis, as an argument for a parameter of the prelude's
// type Extent. It serves fixed and padded axes alike.
type Extent struct {
	count            Pointer
	factor, capacity int32
}

// Fixed returns the Extent that is always n.
func Fixed(n int) Extent { return Extent{capacity: int32(n)} }

// Counted returns the Extent whose count is the int32 at an address, such as one in scratch memory.
func Counted(count Pointer, capacity int) Extent { return Extent{count, 1, int32(capacity)} }

// Capacity is the most that the extent can be.
func (e Extent) Capacity() int { return int(e.capacity) }

// Times returns the Extent that is n times e.
func (e Extent) Times(n int) Extent {
	return Extent{e.count, e.factor * int32(n), e.capacity * int32(n)}
}

// Extent returns the true length of an axis of one of the node's tensors. Negative axes
// count from the end. Tensors have fewer than 2³¹ elements. A nil tensor gives Fixed(0).
func (r *Recorder) Extent(t *tensor.Tensor, axis int) Extent {
	if t == nil {
		return Extent{}
	}
	count := r.Count(t, (axis+t.Rank())%t.Rank())
	return Extent{Pointer(count.Address), int32(count.Factor), int32(t.Dim(axis))}
}

// Fault lets a function report bad data, as an argument for a parameter of the prelude's type Fault.
type Fault struct {
	word Pointer
	site uint64
}

// Fault returns an argument whose raise(detail) fails the run with the error that describe
// makes of the detail, a signed number of 48 bits. Of all that are raised, the Fault made
// first wins, with its least detail. If the node's reference kernel also refuses the data, its
// error is given instead, so describe may be nil. The run goes on to its end, so the function must
// still leave results that later ones can read without leaving their memory.
func (r *Recorder) Fault(describe func(detail int64) error) Fault {
	s := r.stream
	s.sites = append(s.sites, site{s.label, describe})
	return Fault{s.faultWord, uint64(len(s.sites) - 1)}
}

// Scratch returns bytes, aligned to 256 and of arbitrary contents, that last until the node's work is done.
func (r *Recorder) Scratch(size int) Pointer {
	p, err := r.stream.scratch.take(r.task, size)
	r.fail(err)
	r.task.writes = append(r.task.writes, span{start: p, end: p + Pointer(size)})
	return p
}

// Table uploads bytes that depend on the shapes. They last as long as the recording.
func (r *Recorder) Table(data []byte) Pointer {
	buffer, err := r.stream.device.Place(tensor.Vector(data...))
	if r.fail(err); err != nil {
		return 0
	}
	r.stream.tables = append(r.stream.tables, buffer)
	return Pointer(buffer.Storage().Address())
}

// Fill sets size bytes to a value.
func (r *Recorder) Fill(dst Pointer, value byte, size int) {
	if size > 0 {
		r.queue(func(lane Lane) error { return lane.Fill(dst, value, size) })
	}
}

// Launch runs a function. Arguments become parameters thus:
//
//	*tensor.Tensor, Pointer   a pointer; nil and 0 are null
//	int, bool                 int (an int that does not fit is an error)
//	Extent, Fault             the prelude's types of those names
//	any other                 its bytes: int64, float32, or a struct or array of sized numbers and Pointers
func (r *Recorder) Launch(f Function, grid Grid, args ...any) {
	if grid.Blocks[0] == 0 {
		return
	}
	params, err := encode(args...)
	r.fail(err)
	compiled := r.stream.device.functions.get(f)
	r.task.functions = append(r.task.functions, compiled)
	r.queue(func(lane Lane) error { return compiled.launch(lane, grid, params) })
}

func encode(args ...any) (params [][]byte, err error) {
	for _, arg := range args {
		switch v := arg.(type) {
		case nil:
			arg = Pointer(0)
		case *tensor.Tensor:
			if v != nil && v.Size() > 0 && v.Storage().Device() == "" {
				err = fmt.Errorf("the argument %v is not in device memory", v)
			}
			arg = Address(v)
		case int:
			if v < math.MinInt32 || v > math.MaxInt32 {
				err = fmt.Errorf("the argument %d does not fit in 32 bits", v)
			}
			arg = int32(v)
		case bool:
			if arg = int32(0); v {
				arg = int32(1)
			}
		}
		value := reflect.New(reflect.TypeOf(arg))
		value.Elem().Set(reflect.ValueOf(arg))
		params = append(params, unsafe.Slice((*byte)(value.UnsafePointer()), value.Elem().Type().Size()))
	}
	return params, err
}

// Library runs a [Product] or a [Convolution] through the fastest routine of cuBLASLt, cuDNN
// or this package, which is found by timing once and then cached. It returns false, and
// records nothing, if there is none. There always is for one Transposed matrix of Weights, or
// for one group, if In's rows or channels are whole multiples of 16 bytes.
func (r *Recorder) Library(problem any, on Operands) bool {
	chosen, err := r.stream.device.routines.choose(problem)
	if r.fail(err); chosen.Routine == nil {
		return err != nil
	}
	if chosen.workspace > 0 {
		on.Workspace = r.Scratch(chosen.workspace)
	}
	r.queue(func(lane Lane) error { return chosen.Run(lane, on) })
	return true
}

func (r *Recorder) queue(command func(Lane) error) {
	r.task.commands = append(r.task.commands, command)
}

func (r *Recorder) fail(err error) {
	if r.err == nil {
		r.err = err
	}
}
