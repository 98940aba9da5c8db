// Package minkowski has MinkowskiEngine's geometry: regions, tensor strides, kernel maps between
// any two sets of coordinates, and the layers that they define.
//
// Coordinates are int32 [N, 1+D], batch first. They are signed, lie on no grid, and keep their
// original units at every tensor stride. The box around them may have up to 2^63 cells.
package minkowski

import (
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/bevrt/bevrt/plugins/sparse/core"
	"github.com/bevrt/bevrt/tensor"
)

// Region is the set of offsets that a kernel covers. A list has one value for each axis, or one
// for all of them. Dilation and TensorStride default to 1.
type Region struct {
	// Cross keeps only the centre and the arms along the axes, and needs odd sizes. Otherwise
	// the region is a cube, centred on an axis of odd size and starting at zero on an even one.
	Cross                          bool
	Kernel, Dilation, TensorStride []int
}

// Offsets lists the region's taps for coordinates with rank axes. In a cube the first axis runs
// fastest. A cross has the centre, then axis by axis the positive arm and the negative one.
func (r Region) Offsets(rank int) ([]core.Axes, error) {
	w, err := core.Geometry{Kernel: r.Kernel, Dilation: r.Dilation, Stride: r.TensorStride}.Window(rank)
	if err != nil {
		return nil, err
	}
	offsets := []core.Axes{{}}
	for axis, size := range w.Kernel[:rank] {
		step := w.Dilation[axis] * w.Stride[axis]
		switch {
		case step > math.MaxUint32/size:
			return nil, fmt.Errorf("on axis %d the region is wider than int32 coordinates", axis)
		case !r.Cross:
			offsets = extendCube(offsets, axis, size, step)
		case size%2 == 0:
			return nil, fmt.Errorf("the kernel size is %v, but a cross needs odd sizes", r.Kernel)
		default:
			for tap := 1; tap < size; tap++ {
				var offset core.Axes
				offset[axis] = ((tap+size/2)%size - size/2) * step
				offsets = append(offsets, offset)
			}
		}
	}
	return offsets, nil
}

func extendCube(offsets []core.Axes, axis, size, step int) (cube []core.Axes) {
	for tap := range size {
		for _, offset := range offsets {
			offset[axis] = (tap - size%2*(size/2)) * step
			cube = append(cube, offset)
		}
	}
	return cube
}

// Iterate returns the region around every coordinate: row n·K+t is coordinate n plus offset t.
func (r Region) Iterate(coords *tensor.Tensor) (*tensor.Tensor, error) {
	rows, rank, err := rowsOf(coords)
	if err != nil {
		return nil, err
	}
	offsets, err := r.Offsets(rank)
	if err != nil {
		return nil, err
	}
	regions := make([]int32, 0, len(rows)*len(offsets))
	for row := range slices.Chunk(rows, 1+rank) {
		for _, offset := range offsets {
			regions = append(regions, row[0])
			for axis, c := range row[1:] {
				moved := int(c) + offset[axis]
				if moved != int(int32(moved)) {
					return nil, fmt.Errorf("the region around %v leaves the range of int32", row)
				}
				regions = append(regions, int32(moved))
			}
		}
	}
	return tensor.Of(regions, coords.Dim(0)*len(offsets), 1+rank), nil
}

// rowsOf checks a caller's coordinates.
func rowsOf(coords *tensor.Tensor) (rows []int32, rank int, err error) {
	switch {
	case coords.Err() != nil:
		return nil, 0, fmt.Errorf("the coordinates: %w", coords.Err())
	case coords.Storage().Device() != "":
		return nil, 0, errors.New("the coordinates are on a device: download them first")
	case coords.Type() != tensor.Int32 || coords.Rank() != 2 || coords.Dim(1) <= core.MinRank || coords.Dim(1) > 1+core.MaxRank:
		return nil, 0, fmt.Errorf("the coordinates are %v, want int32[N,1+D] with D from %d to %d", coords, core.MinRank, core.MaxRank)
	}
	return tensor.Data[int32](coords.Dense()), coords.Dim(1) - 1, nil
}
