package lidar_test

import (
	"encoding/binary"
	"math"
	"os"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/bevrt/bevrt/ops"
	"github.com/bevrt/bevrt/plugins/lidar"
	"github.com/bevrt/bevrt/plugins/optest"
	"github.com/bevrt/bevrt/tensor"
)

var nan = float32(math.NaN())

func rows[T tensor.Element](width int, v ...T) *tensor.Tensor {
	return tensor.Of(v, len(v)/width, width)
}

// packed describes count points of five float32 values.
func packed(start, count int32) lidar.Layout {
	l := lidar.Layout{Start: start, Count: count, Width: max(count, 1), RowStep: 20 * max(count, 1), PointStep: 20}
	for i := range l.Fields {
		l.Fields[i] = lidar.Field{Offset: int32(4 * i), Type: int32(tensor.Float32)}
	}
	return l
}

func sweeps(data []byte, layouts []lidar.Layout, motions ...lidar.Motion) tensor.List {
	return tensor.List{tensor.Vector(data...), lidar.Layouts(layouts), lidar.Motions(motions)}
}

func TestUnpack(t *testing.T) {
	two := tensor.Cast[byte]([]float32{1, 2, 3, 40, 0, 5, 6, 7, nan, 0.25})
	turned := lidar.Motion{Transform: [3][4]float32{{0, -1, 0, 10}, {1, 0, 0, 0}, {0, 0, 1, 1}}, Gain: 2, Age: 0.5}
	// Two rows of one point: a byte of intensity, then z, y and x at odd addresses, then padding.
	record := func(x float64, y int16, z float32) []byte {
		b := binary.LittleEndian.AppendUint32([]byte{200}, math.Float32bits(z))
		return append(binary.LittleEndian.AppendUint64(binary.LittleEndian.AppendUint16(b, uint16(y)), math.Float64bits(x)), 0xff, 0xff)
	}
	mixed := lidar.Layout{Count: 2, Width: 1, RowStep: 17, PointStep: 15, Fields: [5]lidar.Field{
		{Offset: 7, Type: int32(tensor.Float64)}, {Offset: 5, Type: int32(tensor.Int16)}, {Offset: 1, Type: int32(tensor.Float32)}, {Type: int32(tensor.Uint8)},
	}}
	outside := packed(0, 1)
	outside.Fields[lidar.Z].Offset = 17
	all, one := lidar.Unpack{MaxPoints: 9, Intensity: true}, func(l lidar.Layout) []lidar.Layout { return []lidar.Layout{l} }
	optest.Run(t, ops.Def{}, []optest.Case{
		{Name: "NaN intensity is zero", Op: all, In: sweeps(two, one(packed(0, 2)), lidar.Still), Want: tensor.List{rows[float32](5, 1, 2, 3, 40, 0, 5, 6, 7, 0, 0.25)}, Fast: true},
		{Name: "without intensity", Op: lidar.Unpack{MaxPoints: 9}, In: sweeps(two, one(packed(20, 1)), lidar.Still), Want: tensor.List{rows[float32](4, 5, 6, 7, 0.25)}},
		{
			Name: "a past sweep is moved, and cut at the cap", Op: lidar.Unpack{MaxPoints: 2, Intensity: true},
			In:   sweeps(two, []lidar.Layout{packed(20, 1), {}, packed(0, 2)}, lidar.Still, lidar.Still, turned),
			Want: tensor.List{rows[float32](5, 5, 6, 7, 0, 0.25, 8, 1, 4, 80, 0.5)},
		},
		{
			Name: "any types and alignment", Op: all, In: sweeps(slices.Concat(record(1.5, -2, 3), record(4, 5, -6)), one(mixed), lidar.Still),
			Want: tensor.List{rows[float32](5, 1.5, -2, 3, 200, 0, 4, 5, -6, 200, 0)},
		},
		{
			Name: "each product is rounded", Op: lidar.Unpack{MaxPoints: 9},
			In:   sweeps(tensor.Cast[byte]([]float32{4097, 4097, 0, 0, 0}), one(packed(0, 1)), lidar.Motion{Transform: [3][4]float32{{4097, -4097}}}),
			Want: tensor.List{rows[float32](4, 0, 0, 0, 0)}, // 4097² needs 25 bits, so a fused product leaves 1
		},
		{Name: "several blocks", Op: lidar.Unpack{MaxPoints: 9000}, In: sweeps(optest.Random(1, 5*9000).Bytes(), one(packed(0, 9000)), turned)},
		{Name: "empty", Op: all, In: sweeps(nil, one(lidar.Layout{}), lidar.Still), Want: tensor.List{rows[float32](5)}},
		{Name: "cut off", Op: all, In: sweeps(two[:39], one(packed(0, 2)), lidar.Still), WantErr: "2 points need 40 bytes, but there are 39"},
		{Name: "field outside the record", Op: all, In: sweeps(two, one(outside), lidar.Still), WantErr: "field 2"},
	})
}

func TestUnpackAnyShapeOfCloud(t *testing.T) {
	optest.Property(t, ops.Def{}, func(t *rapid.T) optest.Case {
		layout := packed(4*rapid.Int32Range(0, 3).Draw(t, "start"), rapid.Int32Range(0, 1500).Draw(t, "count"))
		layout.Width = rapid.Int32Range(1, 700).Draw(t, "width")
		layout.RowStep = 20*layout.Width + 4*rapid.Int32Range(0, 2).Draw(t, "slack")
		op := lidar.Unpack{MaxPoints: rapid.IntRange(1, 3000).Draw(t, "cap"), Intensity: rapid.Bool().Draw(t, "intensity")}
		motion := tensor.Cast[lidar.Motion](optest.Random(optest.Seed(t), 14).Bytes())[0]
		return optest.Case{Op: op, In: sweeps(optest.Random(optest.Seed(t), layout.End()/4).Bytes(), []lidar.Layout{layout, layout}, lidar.Still, motion)}
	})
}

func TestVoxelize(t *testing.T) {
	padded := lidar.Voxelize{Min: [3]float32{-2, 0, 0}, Size: [3]float32{1, 1, 1}, Grid: [3]int{4, 3, 2}, MaxPoints: 2, MaxVoxels: 2}
	mean := padded
	mean.Mean, mean.ZYX, mean.Batch = true, true, true
	// In order: voxel 0; outside twice; voxel 1; voxel 0; a third voxel; voxel 0 once it is full; not a number.
	cloud := tensor.List{rows[float32](3, 1.5, 2, 0, 2, 0, 0, -2.5, 0, 0, -2, 0, 1, 1, 2.5, 0.5, 0, 0, 0, 1, 2, 0, nan, 0, 0)}
	counts, dropped := tensor.Vector[int32](2, 1), tensor.Vector[int32](2, 1)
	huge := padded
	huge.Grid = [3]int{1 << 16, 1 << 16, 2}
	optest.Run(t, ops.Def{}, []optest.Case{
		{
			Name: "first come, first served", Op: padded, In: cloud, Fast: true,
			Want: tensor.List{tensor.Of([]float32{1.5, 2, 0, 1, 2.5, 0.5, -2, 0, 1, 0, 0, 0}, 2, 2, 3), rows[int32](3, 3, 2, 0, 0, 0, 1), counts, dropped},
		},
		{Name: "means", Op: mean, In: cloud, Want: tensor.List{rows[float32](3, 1.25, 2.25, 0.25, -2, 0, 1), rows[int32](4, 0, 0, 2, 3, 0, 1, 0, 0), counts, dropped}},
		{Name: "empty", Op: mean, In: tensor.List{rows[float32](3)}, Want: tensor.List{rows[float32](3), rows[int32](4), tensor.Vector[int32](), tensor.Vector[int32](0, 0)}},
		{Name: "several blocks", Op: mean, In: tensor.List{optest.Random(1, 9000, 4)}, Outputs: 4},
		{Name: "too many cells", Op: huge, In: cloud, WantErr: "the grid must have"},
		{Name: "no z", Op: padded, In: tensor.List{rows[float32](2, 0, 0)}, WantErr: "x, y and z"},
	})
}

func TestVoxelizeAnyCloud(t *testing.T) {
	optest.Property(t, ops.Def{}, func(t *rapid.T) optest.Case {
		size := rapid.Float32Range(0.1, 2).Draw(t, "size")
		op := lidar.Voxelize{
			Min: [3]float32{-2, -1, -1.5}, Size: [3]float32{size, size, 1}, Grid: [3]int{30, 20, 3},
			MaxPoints: rapid.IntRange(1, 12).Draw(t, "points"), MaxVoxels: rapid.IntRange(1, 2000).Draw(t, "voxels"),
			Mean: rapid.Bool().Draw(t, "mean"), ZYX: rapid.Bool().Draw(t, "zyx"), Batch: rapid.Bool().Draw(t, "batch"),
		}
		points := optest.Random(optest.Seed(t), rapid.IntRange(1, 2500).Draw(t, "count"), rapid.IntRange(3, 6).Draw(t, "fields"))
		optest.Sprinkle(t, points, nan, float32(math.Inf(1)))
		return optest.Case{Op: op, In: tensor.List{points}, Outputs: 4}
	})
}

// BenchmarkTenSweeps has 271,156 real points, on the grids of NVIDIA and Autoware.
func BenchmarkTenSweeps(b *testing.B) {
	data, err := os.ReadFile("../../../shared/data/lidar/nuscenes-multisweep.f16.bin")
	if err != nil {
		b.Skip("the real cloud is not beside the checkout:", err)
	}
	points := rows(5, tensor.Cast[tensor.F16](data)...).To(tensor.Float32)
	raw := sweeps(points.Bytes(), []lidar.Layout{packed(0, int32(points.Dim(0)))}, lidar.Still)
	withoutIntensity, err := ops.Evaluate(lidar.Unpack{MaxPoints: 1 << 20}, 1, raw...)
	if err != nil {
		b.Fatal(err)
	}
	for name, c := range map[string]optest.Case{
		"unpack": {Op: lidar.Unpack{MaxPoints: 1 << 20, Intensity: true}, In: raw},
		"means": {In: tensor.List{points}, Outputs: 4, Op: lidar.Voxelize{
			Min: [3]float32{-54, -54, -5}, Size: [3]float32{0.075, 0.075, 0.2}, Grid: [3]int{1440, 1440, 40}, MaxPoints: 10, MaxVoxels: 160_000, Mean: true,
		}},
		"padded": {In: withoutIntensity, Outputs: 4, Op: lidar.Voxelize{
			Min: [3]float32{-122.4, -122.4, -3}, Size: [3]float32{0.17, 0.17, 0.2}, Grid: [3]int{1440, 1440, 40}, MaxPoints: 10, MaxVoxels: 256_000,
		}},
	} {
		b.Run(name, func(b *testing.B) { optest.Bench(b, c) })
	}
}
