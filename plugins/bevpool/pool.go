// Package bevpool sums camera features into the cells of a bird's-eye-view grid.
package bevpool

import (
	"fmt"
	"math"

	"github.com/bevrt/bevrt/graph"
	"github.com/bevrt/bevrt/ops"
	"github.com/bevrt/bevrt/tensor"
)

// The inputs of [Pool], for K points in I intervals. The indices are int32.
const (
	Features    = iota // [...,C], read as rows of C
	Cells              // each interval's cell: [I] row-major numbers, or [I,len(Grid)] coordinates
	Starts             // [I]: each interval's first point
	Lengths            // [I]
	FeatureRows        // optional [K]: each point's row of Features; without it point i has row i
	Weights            // optional, of any shape; without it every weight is 1
	WeightIndex        // [K], with Weights: each point's row-major place in it
)

// Pool sets each interval's cell to the weighted sum of its points' features, and all other
// cells to zero, giving [Grid...,C]. Of intervals that name the same cell, the last counts.
// An index that is out of range is an error.
type Pool struct{ Grid []int }

func (Pool) String() string { return "BEVPool" }

// Infer checks that the tables agree.
func (p Pool) Infer(c *ops.Check) error {
	c.Arity(Lengths+1, WeightIndex+1)
	c.Input(Features, tensor.Float32, "[...,C]")
	if c.In(Cells).Rank() == 2 {
		c.Same(c.Input(Cells, tensor.Int32, "[I,_]").Dim(1), graph.Fixed(len(p.Grid)), "the ranks of the cells and the grid")
	} else {
		c.Input(Cells, tensor.Int32, "[I]")
	}
	c.Input(Starts, tensor.Int32, "[I]")
	c.Input(Lengths, tensor.Int32, "[I]")
	if c.Has(FeatureRows) {
		c.Input(FeatureRows, tensor.Int32, "[K]")
	}
	if c.Has(Weights) || c.Has(WeightIndex) {
		c.Input(Weights, tensor.Float32, "")
		c.Input(WeightIndex, tensor.Int32, "[K]")
	}
	if grid := tensor.Shape(p.Grid); grid.Validate() != nil || grid.Size() == 0 || grid.Size() > math.MaxInt32 {
		return c.Failf("the grid is %v, want 1 to %d cells", grid, math.MaxInt32)
	}
	shape := c.NewShape(0)
	for _, extent := range p.Grid {
		shape = append(shape, graph.Fixed(extent))
	}
	c.Output(0, tensor.Float32, append(shape, c.Named("C"))...)
	return c.Err()
}

// Reference defines the result.
func (p Pool) Reference(c *ops.Call) error {
	t, err := p.tables(c)
	if err != nil {
		return err
	}
	features, out := ops.Input[float32](c, Features), ops.Output[float32](c, 0)
	sums := ops.Scratch[float64](c, c.Out(0).Dim(-1))
	for cell := range t.owners {
		clear(sums)
		for point, end := t.points(cell); point < end; point++ {
			row, weight, ok := t.term(point)
			if !ok {
				return t.outOfRange(point)
			}
			for i := range sums {
				sums[i] += float64(weight) * float64(features[row*len(sums)+i])
			}
		}
		for i, sum := range sums {
			out[cell*len(sums)+i] = float32(sum)
		}
	}
	return nil
}

// tables is the inputs that say what goes where.
type tables struct {
	owners                   []int32 // each cell's interval, or -1
	starts, lengths          []int32
	featureRows, weightIndex []int32 // nil if left out
	weights                  []float32
	rows                     int // of the features
}

// tables checks the intervals and assigns them to their cells.
func (p Pool) tables(c *ops.Call) (tables, error) {
	t := tables{
		owners: ops.Scratch[int32](c, tensor.Shape(p.Grid).Size()),
		starts: ops.Input[int32](c, Starts), lengths: ops.Input[int32](c, Lengths),
		featureRows: ops.Input[int32](c, FeatureRows), weightIndex: ops.Input[int32](c, WeightIndex),
		weights: ops.Input[float32](c, Weights), rows: c.In(Features).Shape()[:c.In(Features).Rank()-1].Size(),
	}
	points := t.rows
	if t.featureRows != nil {
		points = len(t.featureRows)
	} else if t.weightIndex != nil {
		points = len(t.weightIndex)
	}
	for cell := range t.owners {
		t.owners[cell] = -1
	}
	cells, grid := ops.Input[int32](c, Cells), p.Grid
	if c.In(Cells).Rank() == 1 {
		grid = append(ops.Scratch[int](c, 1)[:0], len(t.owners))
	}
	for i, start := range t.starts {
		if length := t.lengths[i]; start < 0 || length < 0 || int(start)+int(length) > points {
			return t, fmt.Errorf("interval %d has %d points from point %d, but there are %d", i, length, start, points)
		}
		cell, coordinates := 0, cells[i*len(grid):][:len(grid)]
		for axis, at := range coordinates {
			if at < 0 || int(at) >= grid[axis] {
				return t, fmt.Errorf("interval %d is in cell %v, outside the grid %v", i, coordinates, grid)
			}
			cell = cell*grid[axis] + int(at)
		}
		t.owners[cell] = int32(i)
	}
	return t, nil
}

// points returns the range of points that a cell sums.
func (t *tables) points(cell int) (from, to int) {
	i := t.owners[cell]
	if i < 0 {
		return 0, 0
	}
	return int(t.starts[i]), int(t.starts[i]) + int(t.lengths[i])
}

// term returns a point's row of the features and its weight, or false if either does not exist.
func (t *tables) term(point int) (row int, weight float32, ok bool) {
	row, weight = point, 1
	if t.featureRows != nil {
		row = int(t.featureRows[point])
	}
	if t.weightIndex != nil {
		at := int(t.weightIndex[point])
		if uint(at) >= uint(len(t.weights)) {
			return row, 0, false
		}
		weight = t.weights[at]
	}
	return row, weight, uint(row) < uint(t.rows)
}

// outOfRange explains why a point has no term.
func (t *tables) outOfRange(point int) error {
	if row, _, _ := t.term(point); row < 0 || row >= t.rows {
		return fmt.Errorf("point %d reads feature row %d, but there are %d", point, row, t.rows)
	}
	return fmt.Errorf("point %d reads weight %d, but there are %d", point, t.weightIndex[point], len(t.weights))
}
