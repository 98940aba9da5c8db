package bevpool_test

import (
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/bevrt/bevrt/ops"
	"github.com/bevrt/bevrt/plugins/bevpool"
	"github.com/bevrt/bevrt/plugins/optest"
	"github.com/bevrt/bevrt/tensor"
)

var ints = tensor.Vector[int32]

func features() *tensor.Tensor { return tensor.Of([]float32{1, 10, 2, 20, 4, 40}, 3, 2) }

func grid(shape []int, values ...float32) tensor.List {
	return tensor.List{tensor.Of(values, shape...)}
}

func with(in tensor.List, i int, t *tensor.Tensor) tensor.List {
	return slices.Replace(slices.Clone(in), i, i+1, t)
}

func TestPool(t *testing.T) {
	op, shape := bevpool.Pool{Grid: []int{2, 2}}, []int{2, 2, 2}
	plain := tensor.List{features(), ints(3, 1), ints(0, 2), ints(2, 1)}
	weighted := append(slices.Clone(plain), ints(2, 2, 0), tensor.Vector[float32](0.5, 3), ints(1, 0, 1))
	optest.Run(t, ops.Def{}, []optest.Case{
		{Name: "consecutive rows", Op: op, In: plain, Want: grid(shape, 0, 0, 4, 40, 0, 0, 3, 30), Fast: true},
		{Name: "picked and weighted", Op: op, In: weighted, Want: grid(shape, 0, 0, 3, 30, 0, 0, 14, 140)},
		{Name: "coordinates", Op: op, In: with(plain, 1, tensor.Of([]int32{1, 0, 0, 0}, 2, 2)), Want: grid(shape, 4, 40, 0, 0, 3, 30, 0, 0)},
		{Name: "the last interval of a cell counts", Op: op, In: with(plain, 1, ints(0, 0)), Want: grid(shape, 4, 40, 0, 0, 0, 0, 0, 0)},
		{Name: "no points", Op: op, In: tensor.List{tensor.New(tensor.Float32, 0, 2), ints(), ints(), ints()}, Want: grid(shape, make([]float32, 8)...)},
		{Name: "cell out of range", Op: op, In: with(plain, 1, ints(0, 4)), WantErr: "interval 1 is in cell [4], outside the grid [4]"},
		{Name: "coordinate out of range", Op: op, In: with(plain, 1, tensor.Of([]int32{0, 2, 0, 0}, 2, 2)), WantErr: "cell [0 2], outside the grid [2 2]"},
		{Name: "interval out of range", Op: op, In: with(plain, 3, ints(2, 2)), WantErr: "interval 1 has 2 points from point 2, but there are 3"},
		{Name: "row out of range", Op: op, In: with(weighted, 4, ints(0, -1, 0)), WantErr: "point 1 reads feature row -1, but there are 3"},
		{Name: "weight out of range", Op: op, In: with(weighted, 6, ints(0, 0, 2)), WantErr: "point 2 reads weight 2, but there are 2"},
		{Name: "weights without an index", Op: op, In: weighted[:6], WantErr: "input 6 is missing"},
		{Name: "empty grid", Op: bevpool.Pool{Grid: []int{0, 2}}, In: plain, WantErr: "the grid is [0,2]"},
	})
}

// intervals returns the cells, starts and lengths of consecutive intervals, and the points in all.
func intervals(cells *tensor.Tensor, lengths []int32) (tensor.List, int) {
	starts, points := make([]int32, len(lengths)), int32(0)
	for i, length := range lengths {
		starts[i], points = points, points+length
	}
	return tensor.List{cells, ints(starts...), ints(lengths...)}, int(points)
}

func TestKernelsMatchTheReference(t *testing.T) {
	optest.Property(t, ops.Def{}, func(t *rapid.T) optest.Case {
		op, seed := bevpool.Pool{Grid: []int{optest.Extent(t, "height", 20), optest.Extent(t, "width", 20)}}, optest.Seed(t)
		lengths := rapid.SliceOfN(rapid.SampledFrom([]int32{0, 1, 2, 3, 7, 20, 513}), 0, 12).Draw(t, "lengths")
		tables, points := intervals(optest.Indices[int32](seed, op.Grid[0]*op.Grid[1], len(lengths)), lengths)
		rows, picks := points, tensor.List{nil}
		if rapid.Bool().Draw(t, "picked") {
			rows, picks[0] = 9, optest.Indices[int32](seed+1, 9, points)
		}
		if rapid.Bool().Draw(t, "weighted") {
			picks = append(picks, optest.Uniform(seed+2, 0, 1, 3, 5), optest.Indices[int32](seed+3, 15, points))
		}
		x := optest.Uniform(seed+4, 0, 1, rows, optest.Extent(t, "channels", 150))
		return optest.Case{Op: op, In: slices.Concat(tensor.List{x}, tables, picks), Fast: true}
	})
}

// BenchmarkPool has BEVFusion's sizes: 118 depths for each pixel of six 32 by 88 maps. As with
// level cameras, the pixels of one column at one depth share a cell.
func BenchmarkPool(b *testing.B) {
	const cameras, depths, height, width, side = 6, 118, 32, 88, 360
	var rows, weights []int32
	for ray := range int32(cameras * width * depths) {
		camera, column, depth := ray/(width*depths), ray/depths%width, ray%depths
		for y := range int32(height) {
			rows, weights = append(rows, (camera*height+y)*width+column), append(weights, ((camera*depths+depth)*height+y)*width+column)
		}
	}
	lengths := slices.Repeat([]int32{height}, len(rows)/height)
	cells := make([]int32, len(lengths))
	for i := range cells {
		cells[i] = int32(i%depths*cameras*width + i/depths)
	}
	tables, _ := intervals(ints(cells...), lengths)
	optest.Bench(b, optest.Case{Op: bevpool.Pool{Grid: []int{side, side}}, In: slices.Concat(
		tensor.List{optest.Random(1, cameras, height, width, 80)}, tables,
		tensor.List{ints(rows...), optest.Random(2, cameras, depths, height, width), ints(weights...)},
	)})
}
