package lidar

import (
	"cmp"
	_ "embed" // for the CUDA source
	"math/bits"

	"github.com/bevrt/bevrt/accel/gpu"
)

//go:embed lidar.cu
var source string

func function(name string) gpu.Function { return gpu.Function{Source: source, Name: name} }

// GPU unpacks a point in each thread.
func (u Unpack) GPU(b *gpu.Build) (gpu.Kernel, error) {
	b.Padded()
	return gpu.KernelFunc(func(r *gpu.Recorder) error {
		data, layouts, out := r.In(0), r.In(1), r.Out(0)
		r.Launch(function("unpack"), gpu.Threads(out.Dim(0)), out, r.Extent(out, 0), data, r.Extent(data, 0),
			layouts, r.In(2), r.Extent(layouts, 0), u.MaxPoints, u.Columns(), r.Fault(nil))
		return nil
	}), nil
}

// Positions keeps the points in float32.
func (Voxelize) Positions() []int { return []int{0} }

// GPU finds the voxels through a hash table, and numbers them with a scan.
func (v Voxelize) GPU(b *gpu.Build) (gpu.Kernel, error) {
	if cmp.Or(b.Out(Voxels), b.Out(Cells), b.Out(Counts)) == nil {
		return nil, nil
	}
	b.Padded()
	return gpu.KernelFunc(v.record), nil
}

func (v Voxelize) record(r *gpu.Recorder) error {
	points := r.In(0)
	count, voxels := r.Extent(points, 0), r.Extent(cmp.Or(r.Out(Voxels), r.Out(Cells), r.Out(Counts)), 0)
	settings := struct {
		least, size                             [3]float32
		grid                                    [3]int32
		fields, mostPoints, mostVoxels, columns int32
		mean, zyx                               bool
	}{
		v.Min, v.Size, [3]int32{int32(v.Grid[X]), int32(v.Grid[Y]), int32(v.Grid[Z])},
		int32(points.Dim(1)), int32(v.MaxPoints), int32(v.MaxVoxels), int32(v.cellColumns()), v.Mean, v.ZYX,
	}
	eachPoint := gpu.Threads(max(count.Capacity(), 1))
	slotBits := bits.Len(uint(count.Capacity() + count.Capacity()/4 + 1))

	// The table and the lists start out vacant, with one fill.
	tableBytes, listBytes := 8<<slotBits, 4*voxels.Capacity()*v.MaxPoints
	slots := r.Scratch(tableBytes + listBytes)
	lists := slots + gpu.Pointer(tableBytes)
	slotOf, voxelOf, totals := r.Scratch(4*count.Capacity()), r.Scratch(4<<slotBits), r.Scratch(4*eachPoint.Blocks[0])
	dropped := gpu.Address(r.Out(Dropped))
	if dropped == 0 {
		dropped = r.Scratch(8)
	}
	r.Fill(slots, 0xff, tableBytes+listBytes)
	r.Fill(dropped, 0, 8)
	r.Launch(function("find_cells"), eachPoint, slotOf, slots, slotBits, points, count, settings)
	r.Launch(function("count_firsts"), eachPoint, totals, dropped, slotOf, slots, count)
	r.Launch(function("number_voxels"), eachPoint, voxelOf, r.Out(Cells), voxels, dropped, totals, slotOf, slots, count, settings)
	r.Launch(function("list_points"), eachPoint, lists, voxels, voxelOf, slotOf, count, v.MaxPoints)
	r.Launch(function("fill_voxels"), gpu.Threads(voxels.Capacity()*points.Dim(1)), r.Out(Voxels), r.Out(Counts), dropped, voxels, lists, points, settings)
	return nil
}
