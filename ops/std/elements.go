package std

import (
	"math"

	"github.com/bevrt/bevrt/ops"
	"github.com/bevrt/bevrt/tensor"
)

// block is the number of elements that an element-wise kernel widens at a time.
const block = 256

// widened returns the elements of a dense tensor in scratch memory, or nil for a nil tensor.
func widened[W tensor.Wide](c *ops.Call, t *tensor.Tensor) []W {
	if t == nil {
		return nil
	}
	values := ops.Scratch[W](c, t.Size())
	tensor.Load(values, t, 0)
	return values
}

// floats is [widened] for input i.
func floats(c *ops.Call, i int) []float64 { return widened[float64](c, c.In(i)) }

func zeros[T any](c *ops.Call, n int) []T {
	values := ops.Scratch[T](c, n)
	clear(values)
	return values
}

func fill[T any](values []T, value T) {
	for i := range values {
		values[i] = value
	}
}

// element returns one element of a dense tensor.
func element[W tensor.Wide](t *tensor.Tensor, at int) W {
	var value [1]W
	tensor.Load(value[:], t, at)
	return value[0]
}

// store writes to an output, unless it is left out.
func store[W tensor.Wide](t *tensor.Tensor, at int, values ...W) {
	if t != nil {
		tensor.Store(t, at, values)
	}
}

// view returns another window on t's storage. Unlike t.View, it stays off the heap.
func view(t *tensor.Tensor, w tensor.Window) (v tensor.Tensor) {
	v.Bind(t.Type(), w, t.Storage())
	return v
}

func scratchTensor(c *ops.Call, typ tensor.Type, shape tensor.Shape) (t tensor.Tensor) {
	t.Bind(typ, tensor.RowMajor(shape...), tensor.HostStorage(ops.Scratch[byte](c, shape.Size()*typ.Size())))
	return t
}

// spread returns t broadcast to shape and dense, in scratch memory if that takes a copy.
func spread(c *ops.Call, t *tensor.Tensor, shape tensor.Shape) (dense tensor.Tensor) {
	if t.Size() == shape.Size() {
		return *t
	}
	dense = scratchTensor(c, t.Type(), shape)
	repeated := view(t, t.Window().Broadcast(shape))
	tensor.Copy(&dense, &repeated)
	return dense
}

// operand is [spread] for use with [loadOperand], which repeats a single element itself.
func operand(c *ops.Call, t *tensor.Tensor, shape tensor.Shape) tensor.Tensor {
	if t.Size() == 1 {
		return *t
	}
	return spread(c, t, shape)
}

func loadOperand[W tensor.Wide](values []W, t *tensor.Tensor, at int) {
	if t.Size() == 1 {
		fill(values, element[W](t, 0))
	} else {
		tensor.Load(values, t, at)
	}
}

// byClass runs the instance of a kernel whose wide type holds every value of typ.
func byClass[Op any](op Op, c *ops.Call, typ tensor.Type, float, signed, unsigned func(Op, *ops.Call) error) error {
	switch {
	case tensor.Floats.Has(typ):
		return float(op, c)
	case typ == tensor.Uint64:
		return unsigned(op, c)
	}
	return signed(op, c)
}

// limits returns the least and the greatest value of a type.
func limits[W tensor.Wide](typ tensor.Type) (least, greatest W) {
	bits := 8 * typ.Size()
	switch {
	case tensor.Floats.Has(typ):
		return W(math.Inf(-1)), W(math.Inf(1))
	case tensor.Signed.Has(typ):
		return W(int64(-1) << (bits - 1)), W(int64(1)<<(bits-1) - 1)
	case typ == tensor.Bool:
		return 0, 1
	}
	return 0, W(uint64(1)<<bits - 1)
}

// saturate rounds values to the nearest that an integer type holds. NaN becomes 0.
func saturate(values []float64, typ tensor.Type) {
	least, greatest := limits[float64](typ)
	for i, v := range values {
		switch {
		case v < least:
			values[i] = least
		case v > greatest:
			values[i] = greatest
		case math.IsNaN(v):
			values[i] = 0
		default:
			values[i] = math.RoundToEven(v)
		}
	}
}

func truth[W tensor.Number](b bool) W {
	var bit uint8 // so written, it takes no branch
	if b {
		bit = 1
	}
	return W(bit)
}

func isNaN[W tensor.Wide](v W) bool { return math.IsNaN(float64(v)) }

// around splits a shape into the sizes before, along and after an axis, which may be negative.
func around(shape tensor.Shape, axis int) (outer, extent, inner int) {
	axis = Axis(axis, len(shape))
	return shape[:axis].Size(), shape[axis], shape[axis+1:].Size()
}

// Axis counts a negative axis from the end. The shape rule has checked its range.
func Axis(axis, rank int) int {
	if axis < 0 {
		return axis + rank
	}
	return axis
}

// ceilDiv divides by a positive b, rounding up.
func ceilDiv(a, b int) int {
	if a > 0 {
		return (a-1)/b + 1
	}
	return a / b
}

// at returns list[i], or fallback if the list is too short.
func at(list []int, i, fallback int) int {
	if i < len(list) {
		return list[i]
	}
	return fallback
}
