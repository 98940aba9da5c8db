package std

import (
	"fmt"

	"github.com/bevrt/bevrt/ops"
	"github.com/bevrt/bevrt/tensor"
)

func outOfRange(index, axis, extent int) error {
	return fmt.Errorf("index %d is out of range [%d, %d] for axis %d", index, -extent, extent-1, axis)
}

// Positions checks indices into one axis of a shape, and counts negative ones from its end, in place.
func Positions(indices []int, shape tensor.Shape, axis int) error {
	extent := shape[axis]
	for i, index := range indices {
		if index < -extent || index >= extent {
			return outOfRange(index, axis, extent)
		}
		indices[i] = Axis(index, extent)
	}
	return nil
}

// elementPositions turns the indices of GatherElements or ScatterElements, input 1,
// into flat positions in input 0.
func elementPositions(c *ops.Call, axis int) ([]int, error) {
	x, shape, positions := c.In(0), c.In(1).Shape(), c.Ints(1)
	axis = Axis(axis, x.Rank())
	if err := Positions(positions, x.Shape(), axis); err != nil {
		return nil, err
	}
	var indexBuffer, strides [tensor.MaxRank]int
	dense, last := tensor.RowMajor(x.Shape()...), len(shape)-1
	copy(strides[:], dense.Strides())
	step := strides[axis]
	strides[axis] = 0
	others, index := tensor.Strided(shape, strides[:len(shape)], 0), indexBuffer[:last]
	for rest := positions; len(rest) > 0; rest = rest[shape[last]:] {
		base := others.At(index...)
		for i, position := range rest[:shape[last]] {
			rest[i] = base + i*strides[last] + position*step
		}
		shape[:last].Next(index)
	}
	return positions, nil
}

// TuplePositions turns the indices of GatherND or ScatterND, input 1, into the numbers of
// the rows of input 0 that they select, and gives those rows' length.
func TuplePositions(c *ops.Call, batchAxes int) (rows []int, length int, err error) {
	x, shape, indices := c.In(0).Shape(), c.In(1).Shape(), c.Ints(1)
	width := shape[len(shape)-1]
	perBatch := shape[batchAxes : len(shape)-1].Size()
	rows = ops.Scratch[int](c, shape[:len(shape)-1].Size())
	for i := range rows {
		row := 0
		if batchAxes > 0 {
			row = i / perBatch
		}
		for k, index := range indices[i*width:][:width] {
			extent := x[batchAxes+k]
			if index < -extent || index >= extent {
				return nil, 0, outOfRange(index, batchAxes+k, extent)
			}
			row = row*extent + Axis(index, extent)
		}
		rows[i] = row
	}
	return rows, x[batchAxes+width:].Size(), nil
}

// TakeRows fills dst with the given rows of src, each of size bytes.
func TakeRows(dst, src []byte, rows []int, size int) {
	switch size {
	case 4:
		take(tensor.Cast[[4]byte](dst), tensor.Cast[[4]byte](src), rows)
	case 8:
		take(tensor.Cast[[8]byte](dst), tensor.Cast[[8]byte](src), rows)
	default:
		for i, row := range rows {
			copy(dst[i*size:], src[row*size:][:size])
		}
	}
}

func take[T any](dst, src []T, rows []int) {
	for i, row := range rows {
		dst[i] = src[row]
	}
}

// putRows is the reverse of TakeRows. Of rows with the same number the last one stays.
func putRows(dst, src []byte, rows []int, size int) {
	if size == 4 {
		to, from := tensor.Cast[[4]byte](dst), tensor.Cast[[4]byte](src)
		for i, row := range rows {
			to[row] = from[i]
		}
		return
	}
	for i, row := range rows {
		copy(dst[row*size:], src[i*size:][:size])
	}
}

// repeat fills dst with copies of a pattern.
func repeat(dst, pattern []byte) {
	for done := copy(dst, pattern); done < len(dst); {
		done += copy(dst[done:], dst[:done])
	}
}
