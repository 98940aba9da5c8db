package lidar

import (
	"math"

	"github.com/bevrt/bevrt/graph"
	"github.com/bevrt/bevrt/ops"
	"github.com/bevrt/bevrt/tensor"
)

// The outputs of [Voxelize], for V voxels.
const (
	Voxels  = iota // float32 [V,MaxPoints,F], padded with zeros, or their means [V,F]
	Cells          // int32 [V,3], or [V,4] with a batch column
	Counts         // int32 [V]: the points that each voxel keeps
	Dropped        // int32 [2]: points in the grid that no voxel keeps, and voxels beyond MaxVoxels
)

// Voxelize groups points, float32 [P,F] with x, y and z first, by the cell of a grid that holds
// them: floor((p − Min) / Size) in float32. Voxels are numbered by their first points. The first
// MaxVoxels are kept, each with its first MaxPoints points. Points outside the grid are left out.
type Voxelize struct {
	Min, Size            [3]float32
	Grid                 [3]int
	MaxPoints, MaxVoxels int
	// Mean replaces a voxel's points by their sum, taken in order, divided by their number.
	Mean bool
	// ZYX lists a cell's coordinates backwards, and Batch puts a zero before them.
	ZYX, Batch bool
}

// Infer bounds the number of voxels.
func (v Voxelize) Infer(c *ops.Check) error {
	c.Arity(1, 1)
	points := c.Input(0, tensor.Float32, "[P,F]")
	fields, _ := points.Dim(1).Int()
	c.Require(fields >= 3, "a point must have at least x, y and z")
	c.Require(v.MaxPoints > 0 && v.MaxPoints <= math.MaxInt16, "a voxel must hold 1 to 32767 points")
	c.Require(v.MaxVoxels > 0 && v.MaxVoxels <= math.MaxInt32/max(v.MaxPoints, 1), "the voxels must have room for 1 to 2147483647 points in all")
	c.Require(min(v.Size[X], v.Size[Y], v.Size[Z]) > 0, "a voxel's size must be positive")
	c.Require(min(v.Grid[X], v.Grid[Y], v.Grid[Z]) > 0 && float64(v.Grid[X])*float64(v.Grid[Y])*float64(v.Grid[Z]) <= math.MaxInt32,
		"the grid must have 1 to 2147483647 cells")
	most := v.MaxVoxels
	if count, ok := points.Dim(0).Int(); ok {
		most = min(most, count)
	}
	voxels := c.AtMost(graph.Fixed(most))
	if v.Mean {
		c.Output(Voxels, tensor.Float32, voxels, points.Dim(1))
	} else {
		c.Output(Voxels, tensor.Float32, voxels, graph.Fixed(v.MaxPoints), points.Dim(1))
	}
	c.Output(Cells, tensor.Int32, voxels, graph.Fixed(v.cellColumns()))
	c.Output(Counts, tensor.Int32, voxels)
	c.Output(Dropped, tensor.Int32, graph.Fixed(2))
	return c.Err()
}

func (v *Voxelize) cellColumns() int {
	if v.Batch {
		return 4
	}
	return 3
}

// rows is the number of rows that a voxel has in the output.
func (v *Voxelize) rows() int {
	if v.Mean {
		return 1
	}
	return v.MaxPoints
}

// Cell returns the cell that holds a position, or false if it is outside the grid or not a number.
func (v *Voxelize) Cell(x, y, z float32) (i, j, k int32, ok bool) {
	x, y, z = (x-v.Min[X])/v.Size[X], (y-v.Min[Y])/v.Size[Y], (z-v.Min[Z])/v.Size[Z]
	ok = x >= 0 && x < float32(v.Grid[X]) && y >= 0 && y < float32(v.Grid[Y]) && z >= 0 && z < float32(v.Grid[Z])
	return int32(x), int32(y), int32(z), ok
}

// Reference defines the result.
func (v Voxelize) Reference(c *ops.Call) error {
	out := v.outputs(c)
	clear(out.voxels)
	numbers, dropped := map[[3]int32]int{}, 0
	var cells [][3]int32
	var counts []int
	for point := range c.In(0).Dim(0) {
		p := out.points[point*out.fields:][:out.fields]
		i, j, k, ok := v.Cell(p[X], p[Y], p[Z])
		if !ok {
			continue
		}
		voxel, seen := numbers[[3]int32{i, j, k}]
		if !seen {
			voxel, cells, counts = len(cells), append(cells, [3]int32{i, j, k}), append(counts, 0)
			numbers[[3]int32{i, j, k}] = voxel
		}
		if voxel >= v.MaxVoxels || counts[voxel] == v.MaxPoints {
			dropped++
			continue
		}
		row := voxel
		if !v.Mean {
			row = voxel*v.MaxPoints + counts[voxel]
		}
		counts[voxel]++
		for field := 0; field < len(p) && out.voxels != nil; field++ {
			out.voxels[row*len(p)+field] += p[field]
		}
	}
	for voxel, cell := range cells[:min(len(cells), v.MaxVoxels)] {
		out.complete(voxel, cell[X], cell[Y], cell[Z], int32(counts[voxel]))
	}
	return out.finish(c, len(cells), dropped)
}

// outputs is a call's tensors. Those that the node leaves out are nil.
type outputs struct {
	Voxelize
	points, voxels []float32
	cells, counts  []int32
	fields         int
}

func (v Voxelize) outputs(c *ops.Call) outputs {
	return outputs{
		Voxelize: v, points: ops.Input[float32](c, 0), fields: c.In(0).Dim(1),
		voxels: ops.Output[float32](c, Voxels), cells: ops.Output[int32](c, Cells), counts: ops.Output[int32](c, Counts),
	}
}

// complete writes a voxel's cell and count, and turns its sum into a mean.
func (o *outputs) complete(voxel int, i, j, k, count int32) {
	if o.Mean && o.voxels != nil {
		sums := o.voxels[voxel*o.fields:][:o.fields]
		for field := range sums {
			sums[field] /= float32(count)
		}
	}
	if o.cells != nil {
		if o.ZYX {
			i, k = k, i
		}
		columns := o.cellColumns()
		cell := o.cells[voxel*columns:][:columns]
		cell[0] = 0
		cell[columns-3], cell[columns-2], cell[columns-1] = i, j, k
	}
	if o.counts != nil {
		o.counts[voxel] = count
	}
}

func (o *outputs) finish(c *ops.Call, found, droppedPoints int) error {
	kept := min(found, o.MaxVoxels)
	if dropped := ops.Output[int32](c, Dropped); dropped != nil {
		dropped[0], dropped[1] = int32(droppedPoints), int32(found-kept)
	}
	for i := range Dropped {
		if c.Out(i) == nil {
			continue
		}
		var buffer [3]int
		shape := append(append(buffer[:0], kept), c.Out(i).Shape()[1:]...)
		if err := c.Shrink(i, shape...); err != nil {
			return err
		}
	}
	return nil
}
