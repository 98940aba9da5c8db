package cpu

import (
	"slices"

	"github.com/bevrt/bevrt/internal/simd"
	"github.com/bevrt/bevrt/tensor"
)

// taskValues is how many elements make a memory-bound loop's index worth handing out.
const taskValues = 1 << 15

// perTask is the number of items of the given size in one such index.
func perTask(size int) int { return max(1, taskValues/max(size, 1)) }

// axes holds one number for each axis.
type axes = [tensor.MaxRank]int

// tiling cuts several windows of one shape into boxes that are walked together. It depends on
// the windows alone, and is kept from run to run while they stay the same.
type tiling struct {
	given   []tensor.Window
	windows []tensor.Window // merged, with their axes in the first one's order
	size    axes            // of a whole tile
	counts  axes
	values  int // in a whole tile
	tiles   int

	pointers []*tensor.Window
}

// plan makes tiles of at most limit elements.
func (t *tiling) plan(limit int, windows []tensor.Window) {
	if slices.Equal(t.given, windows) {
		return
	}
	t.given, t.windows, t.pointers = append(t.given[:0], windows...), append(t.windows[:0], windows...), t.pointers[:0]
	for i := range t.windows {
		t.pointers = append(t.pointers, &t.windows[i])
	}
	tensor.Coalesce(t.pointers...)
	shape := t.windows[0].Shape()
	for axis := range shape {
		t.size[axis] = 1
	}
	t.values, t.tiles = 1, 1
	grow := func(axis, most int) {
		t.values /= t.size[axis]
		if t.size[axis] = max(t.size[axis], min(shape[axis], most, limit/t.values)); t.size[axis] < shape[axis] && t.size[axis] > lineValues {
			t.size[axis] &^= lineValues - 1
		}
		t.values *= t.size[axis]
	}
	last := len(shape) - 1
	grow(last, lineValues)
	for i := range t.windows { // one that lies across the first gets whole cache lines too
		if axis := crossing(t.windows[i].Strides()); axis >= 0 {
			grow(axis, max(lineValues, limit/256))
		}
	}
	for axis := last; axis >= 0; axis-- {
		grow(axis, limit)
		t.counts[axis] = Blocks(shape[axis], t.size[axis])
		t.tiles *= t.counts[axis]
	}
}

// lineValues is the number of float32 values in a cache line.
const lineValues = tensor.Alignment / 4

// crossing returns the contiguous axis of a window whose last axis skips elements, or else -1.
func crossing(strides []int) int {
	if step := strides[len(strides)-1]; step == 0 || step == 1 {
		return -1
	}
	return slices.Index(strides, 1)
}

// tasks is the number of loop indices, and task the tiles of one.
// Tasks are equal, and a few of them come in an even number, so that threads finish together.
func (t *tiling) tasks() int {
	tasks := Blocks(t.tiles, perTask(t.values))
	if tasks > 1 {
		tasks = min(tasks+tasks%2, t.tiles)
	}
	return tasks
}

func (t *tiling) task(index int) (from, to int) {
	from, count := evenPart(t.tiles, 1, t.tasks(), index)
	return from, from + count
}

// tile is one box of a tiling.
type tile struct {
	rank, values   int
	origin, extent axes
	dense          axes // the strides of the box on its own
}

func (t *tiling) locate(index int, box *tile) {
	shape := t.windows[0].Shape()
	box.rank, box.values = len(shape), 1
	tensor.Shape(t.counts[:box.rank]).Unravel(index, box.origin[:])
	for axis := box.rank - 1; axis >= 0; axis-- {
		box.origin[axis] *= t.size[axis]
		box.extent[axis], box.dense[axis] = min(t.size[axis], shape[axis]-box.origin[axis]), box.values
		box.values *= box.extent[axis]
	}
}

// start is where the box begins in a window's storage.
func (box *tile) start(w *tensor.Window) int { return w.Offset() + w.At(box.origin[:box.rank]...) }

// run returns how many consecutive elements of a window are the whole box in order: all its
// values, or one that repeats. It returns 0 if the box is scattered.
func (box *tile) run(w *tensor.Window) int {
	flat, uniform := true, true
	for axis, stride := range w.Strides() {
		if box.extent[axis] > 1 {
			flat, uniform = flat && stride == box.dense[axis], uniform && stride == 0
		}
	}
	switch {
	case flat:
		return box.values
	case uniform:
		return 1
	}
	return 0
}

// strided is a box's place in a slice.
type strided[T any] struct {
	data    []T
	start   int
	strides []int
	cold    bool // see simd.Grid
}

func within[T any](box *tile, data []T, w *tensor.Window) strided[T] {
	return strided[T]{data: data, start: box.start(w), strides: w.Strides()}
}

func alone[T any](box *tile, data []T) strided[T] {
	return strided[T]{data: data, strides: box.dense[:box.rank]}
}

// moveTile copies a box as a series of matrices, whose rows lie along the source's contiguous
// axis if that is not the last, and otherwise along the longest.
func moveTile[T any](isa ISA, box *tile, dst, src strided[T]) {
	last := box.rank - 1
	to, from := simd.Grid{Column: dst.strides[last], Cold: dst.cold}, simd.Grid{Column: src.strides[last]}
	extent, rows := box.extent, 1
	outer := tensor.Shape(extent[:last])
	if last > 0 {
		axis := crossing(src.strides)
		if axis < 0 {
			axis = slices.Index(outer, slices.Max(outer))
		}
		to.Row, from.Row, rows, outer[axis] = dst.strides[axis], src.strides[axis], outer[axis], 1
	}
	var index axes
	for more := true; more; more = outer.Next(index[:last]) {
		to.Offset, from.Offset = dst.start, src.start
		for axis, i := range index[:last] {
			to.Offset, from.Offset = to.Offset+i*dst.strides[axis], from.Offset+i*src.strides[axis]
		}
		simd.Move(isa, dst.data, to, src.data, from, rows, extent[last])
	}
}

// stored returns all the storage that a tensor is a window on.
func stored[T any](t *tensor.Tensor) []T { return tensor.Cast[T](t.Storage().Bytes()) }
