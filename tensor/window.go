package tensor

import (
	"cmp"
	"slices"
)

// Window says where a tensor's elements lie in its storage: element i is at
// Offset + Σ i[axis]·Strides[axis], counted in elements. It is a plain value
// whose methods never allocate. They trust their arguments, as indexing does.
type Window struct {
	rank, offset   int
	shape, strides [MaxRank]int
}

// RowMajor returns the dense window whose last axis varies fastest.
func RowMajor(shape ...int) Window { return Ordered(shape, nil) }

// Ordered returns the dense window whose axes lie in memory in the given order,
// outermost first: {0,2,3,1} stores [N,C,H,W] channels-last. A nil order is row-major.
func Ordered(shape Shape, order []int) Window {
	w := Window{rank: len(shape)}
	copy(w.shape[:], shape)
	stride := 1
	for i := w.rank - 1; i >= 0; i-- {
		axis := axisAt(order, i)
		w.strides[axis] = stride
		stride *= max(shape[axis], 1)
	}
	return w
}

// Strided returns the window with the given extents, strides and offset.
func Strided(shape Shape, strides []int, offset int) Window {
	w := Window{rank: len(shape), offset: offset}
	copy(w.shape[:], shape)
	copy(w.strides[:], strides)
	return w
}

// ChannelsLast returns the order that stores axis 1 innermost.
func ChannelsLast(rank int) []int { return Innermost(rank, 1) }

// Innermost returns the order that stores one axis innermost and the rest row-major.
func Innermost(rank, axis int) []int {
	order := make([]int, 0, rank)
	for other := range rank {
		if other != axis {
			order = append(order, other)
		}
	}
	return append(order, axis)
}

func axisAt(order []int, i int) int {
	if order == nil {
		return i
	}
	return order[i]
}

// Rank is the number of axes.
func (w *Window) Rank() int { return w.rank }

// Shape returns the extents. The slice belongs to w.
func (w *Window) Shape() Shape { return w.shape[:w.rank:w.rank] }

// Strides returns the step along each axis, in elements. The slice belongs to w.
func (w *Window) Strides() []int { return w.strides[:w.rank:w.rank] }

// Offset is the position of the first element.
func (w *Window) Offset() int { return w.offset }

// Size is the number of elements.
func (w *Window) Size() int { return w.Shape().Size() }

// Span is the distance from the first element to just past the farthest one ahead of it.
func (w *Window) Span() int {
	span := 1
	for axis, extent := range w.Shape() {
		if extent == 0 {
			return 0
		}
		span += (extent - 1) * max(w.strides[axis], 0)
	}
	return span
}

// Reversed reports whether an axis runs backwards through memory.
func (w Window) Reversed() bool {
	return slices.ContainsFunc(w.Strides(), func(stride int) bool { return stride < 0 })
}

// At returns how far the element with the given leading coordinates lies from the first one.
func (w *Window) At(index ...int) int {
	at := 0
	for axis, i := range index {
		at += i * w.strides[axis]
	}
	return at
}

// Dense reports whether the elements lie without gaps in the given order; nil is row-major.
func (w *Window) Dense(order []int) bool {
	stride := 1
	for i := w.rank - 1; i >= 0; i-- {
		axis := axisAt(order, i)
		if w.shape[axis] > 1 && w.strides[axis] != stride {
			return w.Size() == 0
		}
		stride *= w.shape[axis]
	}
	return true
}

// Order returns the axes as they lie in memory, outermost first. Axes without a
// meaningful stride, those of extent 1 and broadcast ones, keep their places.
func (w *Window) Order() []int {
	var order [MaxRank]int
	w.order(&order)
	return slices.Clone(order[:w.rank])
}

func (w *Window) order(order *[MaxRank]int) {
	placed := func(axis int) bool { return w.shape[axis] > 1 && w.strides[axis] != 0 }
	var buffer [MaxRank]int
	sorted := buffer[:0]
	for axis := range w.rank {
		if order[axis] = axis; placed(axis) {
			sorted = append(sorted, axis)
		}
	}
	slices.SortStableFunc(sorted, func(a, b int) int {
		return cmp.Compare(max(w.strides[b], -w.strides[b]), max(w.strides[a], -w.strides[a]))
	})
	for axis := range w.rank {
		if placed(axis) {
			order[axis], sorted = sorted[0], sorted[1:]
		}
	}
}

// Slice keeps count elements of an axis, from start and step apart.
func (w *Window) Slice(axis, start, count, step int) Window {
	out := *w
	out.shape[axis] = count
	if count > 0 {
		out.offset += start * w.strides[axis]
	}
	if count > 1 {
		out.strides[axis] *= step
	}
	return out
}

// Transpose makes axis i of the result from axis perm[i] of w.
func (w *Window) Transpose(perm []int) Window {
	out := *w
	for i, axis := range perm {
		out.shape[i], out.strides[i] = w.shape[axis], w.strides[axis]
	}
	return out
}

// Broadcast repeats w to fill shape, aligning the last axes as NumPy does.
func (w *Window) Broadcast(shape Shape) Window {
	out := Strided(shape, nil, w.offset)
	for axis, extent := range w.Shape() {
		if extent != 1 {
			out.strides[len(shape)-w.rank+axis] = w.strides[axis]
		}
	}
	return out
}

// Reshape regroups the elements, read in row-major order, into a shape of the
// same size. It returns false if no strides describe the result.
func (w *Window) Reshape(shape Shape) (Window, bool) {
	out := RowMajor(shape...)
	out.offset = w.offset
	if w.Dense(nil) {
		return out, true
	}
	runs := *w
	Merge(&runs)
	run, left, stride := runs.rank, 1, 1
	for axis := len(shape) - 1; axis >= 0; axis-- {
		if left == 1 && shape[axis] != 1 {
			run--
			left, stride = runs.shape[run], runs.strides[run]
		}
		if left%shape[axis] != 0 {
			return Window{}, false
		}
		out.strides[axis] = stride
		left, stride = left/shape[axis], stride*shape[axis]
	}
	return out, true
}

// Merge rewrites windows of one shape with as few axes as they can all share, and
// at least one. The row-major sequence of elements stays the same.
func Merge(windows ...*Window) {
	first, rank := windows[0], 0
	for axis := range first.rank {
		extent := first.shape[axis]
		if extent == 1 {
			continue
		}
		joins := rank > 0
		for _, w := range windows {
			joins = joins && w.strides[rank-1] == extent*w.strides[axis]
		}
		if joins {
			rank--
			extent *= first.shape[rank]
		}
		for _, w := range windows {
			w.shape[rank], w.strides[rank] = extent, w.strides[axis]
		}
		rank++
	}
	for _, w := range windows {
		if w.rank = max(rank, 1); rank == 0 {
			w.shape[0], w.strides[0] = 1, 1
		}
	}
}

// Coalesce prepares windows of one shape for a joint walk in any order: it sorts
// their axes as the first one lies in memory, then merges them.
func Coalesce(windows ...*Window) {
	var order [MaxRank]int
	windows[0].order(&order)
	for _, w := range windows {
		*w = w.Transpose(order[:w.rank])
	}
	Merge(windows...)
}
