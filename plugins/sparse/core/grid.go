package core

import (
	"fmt"
	"math"
	"math/bits"
	"slices"

	"github.com/bevrt/bevrt/graph"
	"github.com/bevrt/bevrt/ops"
	"github.com/bevrt/bevrt/tensor"
)

// Limits of the geometry.
const (
	MinRank = 2
	MaxRank = 4
	MaxTaps = 4096
)

// Axes has one value for each spatial axis, and zeros past the last.
type Axes [MaxRank]int

// Grid is the space in which coordinates lie.
type Grid struct {
	Rank, Batch int
	// Each axis has Shape cells, from Origin on.
	Shape, Origin Axes
}

// NewGrid returns the grid with the given extents whose coordinates start at zero.
func NewGrid(batch int, shape []int) (Grid, error) {
	g := Grid{Rank: len(shape), Batch: batch}
	copy(g.Shape[:], shape)
	return g, g.Validate()
}

// Validate requires every coordinate to fit an int32, and every cell's number an int64.
func (g Grid) Validate() error {
	if g.Rank < MinRank || g.Rank > MaxRank {
		return fmt.Errorf("the grid has %d axes, want %d to %d", g.Rank, MinRank, MaxRank)
	}
	if g.Batch < 1 || g.Batch > math.MaxInt32 {
		return fmt.Errorf("the batch size is %d, want 1 to %d", g.Batch, math.MaxInt32)
	}
	for axis, extent := range g.Shape[:g.Rank] {
		if extent < 1 || g.Origin[axis] < math.MinInt32 || extent-1 > math.MaxInt32-g.Origin[axis] {
			return fmt.Errorf("axis %d of the grid has %d cells, want at least 1 and no coordinate past int32", axis, extent)
		}
	}
	if _, ok := g.cells(); !ok {
		return fmt.Errorf("the grid %v has more cells than 63 bits can number", g)
	}
	return nil
}

// Extents lists the spatial extents.
func (g Grid) Extents() []int { return slices.Clone(g.Shape[:g.Rank]) }

func (g Grid) String() string { return fmt.Sprintf("%v with batch size %d", g.Extents(), g.Batch) }

// width is the number of columns in a row of coordinates.
func (g *Grid) width() int { return 1 + g.Rank }

// cells counts the cells of all batches, unless an int64 cannot.
func (g *Grid) cells() (count int, ok bool) {
	count = g.Batch
	for _, extent := range g.Shape[:g.Rank] {
		if count > math.MaxInt64/extent {
			return 0, false
		}
		count *= extent
	}
	return count, true
}

// keyBits is the width of a cell's number.
func (g *Grid) keyBits() int {
	count, _ := g.cells()
	return bits.Len(uint(count - 1))
}

// key numbers a cell in ascending order.
func (g *Grid) key(row []int32) int {
	key := int(row[0])
	for axis, c := range row[1:] {
		key = key*g.Shape[axis] + int(c) - g.Origin[axis]
	}
	return key
}

// locate is the reverse of key.
func (g *Grid) locate(key uint64, row []int32) {
	for axis := g.Rank - 1; axis >= 0; axis-- {
		extent := uint64(g.Shape[axis])
		key, row[1+axis] = key/extent, int32(int(key%extent)+g.Origin[axis])
	}
	row[0] = int32(key)
}

// outside returns the first column of row that is out of range, or -1.
func (g *Grid) outside(row []int32) int {
	if uint(row[0]) >= uint(g.Batch) {
		return 0
	}
	for axis, c := range row[1:] {
		if uint(int(c)-g.Origin[axis]) >= uint(g.Shape[axis]) {
			return 1 + axis
		}
	}
	return -1
}

// checkRows reports the first row of coords that is out of range.
func (g *Grid) checkRows(coords []int32) error {
	for i := range len(coords) / g.width() {
		row := rowOf(coords, g.width(), i)
		switch axis := g.outside(row) - 1; {
		case axis == -1:
			return fmt.Errorf("row %d has coordinate %v, whose batch is %d, want 0 to %d", i, row, row[0], g.Batch-1)
		case axis >= 0:
			return fmt.Errorf("row %d has coordinate %v, whose axis %d is %d, want %d to %d; the columns are the batch, then the axes of the grid %v",
				i, row, axis, row[1+axis], g.Origin[axis], g.Origin[axis]+g.Shape[axis]-1, g.Extents())
		}
	}
	return nil
}

var coordinatePatterns = [MaxRank + 1]string{2: "[_,3]", 3: "[_,4]", 4: "[_,5]"}

// input checks that input i holds coordinates in g.
func (g *Grid) input(c *ops.Check, i int) *graph.Value {
	if err := g.Validate(); err != nil {
		_ = c.Failf("%w", err)
		return c.In(i)
	}
	v := c.Input(i, tensor.Int32, coordinatePatterns[g.Rank])
	rows, _ := v.Dim(0).Int()
	c.Require(rows <= math.MaxInt32, "it has more rows than an int32 can number")
	return v
}

func rowOf[T any](matrix []T, width, row int) []T { return matrix[row*width:][:width] }

// cell is a row of coordinates as a map key, wide enough to step outside any grid.
type cell [1 + MaxRank]int

func cellOf(row []int32) (at cell) {
	for i, c := range row {
		at[i] = int(c)
	}
	return at
}

// rowsByCell indexes coordinates for the reference kernels.
func rowsByCell(coords []int32, width int) map[cell]int32 {
	rows := make(map[cell]int32, len(coords)/width)
	for i := range len(coords) / width {
		rows[cellOf(rowOf(coords, width, i))] = int32(i)
	}
	return rows
}
