package camera_test

import (
	"math"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/bevrt/bevrt/ops"
	"github.com/bevrt/bevrt/plugins/camera"
	"github.com/bevrt/bevrt/plugins/optest"
	"github.com/bevrt/bevrt/tensor"
)

var unit = [3]float32{1, 1, 1}

func picture(format camera.Format, pixels ...byte) tensor.List {
	return tensor.List{camera.Formats([]camera.Format{format}), tensor.Vector(pixels...)}
}

func TestPrepare(t *testing.T) {
	halve := camera.Axis{Source: 2, Size: 1, Filled: 1, Step: 2}
	same := camera.Axis{Source: 1, Size: 1, Filled: 1, Step: 1}
	grey := func(width int32) camera.Format { return camera.Format{RowStep: width, PixelStep: 1} }
	planes := func(height int, values ...float32) tensor.List {
		return tensor.List{tensor.Of(slices.Repeat(values, 3), 1, 3, height, len(values)/height)}
	}
	optest.Run(t, ops.Def{}, []optest.Case{
		{Name: "halving takes the mean of four", Op: camera.Prepare{X: halve, Y: halve, Std: unit}, In: picture(grey(2), 10, 20, 30, 43), Want: planes(1, 25.75), Fast: true},
		{Name: "fixed point rounds", Op: camera.Prepare{X: halve, Y: halve, Std: unit, FixedPoint: true}, In: picture(grey(2), 10, 20, 30, 43), Want: planes(1, 26)},
		{
			Name: "doubling repeats the edges", Op: camera.Prepare{X: camera.Axis{Source: 2, Size: 4, Filled: 4, Step: 0.5}, Y: same, Std: unit},
			In: picture(grey(2), 0, 100), Want: planes(1, 0, 25, 75, 100),
		},
		{
			Name: "cropped, and padded with zeros after normalising",
			Op:   camera.Prepare{X: camera.Axis{Source: 3, Size: 2, Filled: 1, Origin: 2, Step: 1}, Y: camera.Axis{Source: 1, Size: 2, Filled: 1, Step: 1}, Mean: unit, Std: unit},
			In:   picture(grey(3), 5, 6, 7), Want: planes(2, 6, 0, 0, 0),
		},
		{
			Name: "channels are picked and normalised", Op: camera.Prepare{X: same, Y: same, Mean: [3]float32{10, 0, 4}, Std: [3]float32{2, 4, 1}},
			In: picture(camera.Format{RowStep: 4, PixelStep: 4, Channels: [3]int32{2, 1, 0}}, 1, 2, 30, 255), Want: tensor.List{tensor.Of([]float32{10, 0.5, -3}, 1, 3, 1, 1)},
		},
		{Name: "cut off", Op: camera.Prepare{X: halve, Y: halve, Std: unit}, In: picture(grey(2), 1, 2, 3), WantErr: "picture 0: 2×2 pixels need 4 bytes"},
		{Name: "rows overlap", Op: camera.Prepare{X: halve, Y: halve, Std: unit}, In: picture(grey(1), 1, 2, 3, 4), WantErr: "rows of 1 bytes cannot hold"},
		{Name: "no deviation", Op: camera.Prepare{X: same, Y: same}, In: picture(grey(1), 1), WantErr: "must be positive"},
	})
}

func TestPrepareAnyFormat(t *testing.T) {
	optest.Property(t, ops.Def{}, func(t *rapid.T) optest.Case {
		axis := func(label string) camera.Axis {
			filled := optest.Extent(t, label, 40)
			return camera.Axis{
				Source: rapid.IntRange(1, 50).Draw(t, "source"), Filled: filled, Size: filled + rapid.IntRange(0, 3).Draw(t, "padding"),
				Origin: rapid.IntRange(0, 3).Draw(t, "origin"), Step: rapid.Float32Range(0.2, 3).Draw(t, "step"),
			}
		}
		op := camera.Prepare{X: axis("width"), Y: axis("height"), Mean: [3]float32{120, 110, 100}, Std: [3]float32{58, 57, 56}, FixedPoint: rapid.Bool().Draw(t, "fixed")}
		formats, in := make([]camera.Format, rapid.IntRange(1, 3).Draw(t, "pictures")), tensor.List{nil}
		for i := range formats {
			step := rapid.Int32Range(1, 4).Draw(t, "pixel")
			channels := rapid.SliceOfN(rapid.Int32Range(0, step-1), 3, 3).Draw(t, "channels")
			formats[i] = camera.Format{RowStep: step*int32(op.X.Source) + rapid.Int32Range(0, 5).Draw(t, "slack"), PixelStep: step, Channels: [3]int32(channels)}
			in = append(in, optest.Indices[uint8](optest.Seed(t), 256, (op.Y.Source-1)*int(formats[i].RowStep)+op.X.Source*int(step)))
		}
		in[0] = camera.Formats(formats)
		return optest.Case{Op: op, In: in}
	})
}

func TestDepth(t *testing.T) {
	nan := float32(math.NaN())
	// Both cameras look along z; the second sits one metre to the left.
	cameras := tensor.Of([]float32{1, 0, 0, 0, 0, 1, 0, 0, 0, 0, 1, 0, 0, 0, 0, 1, 1, 0, 0, 1, 0, 1, 0, 0, 0, 0, 1, 0, 0, 0, 0, 1}, 2, 4, 4)
	points := func(v ...float32) tensor.List { return tensor.List{tensor.Of(v, len(v)/3, 3), cameras} }
	images := func(v ...float32) tensor.List { return tensor.List{tensor.Of(v, 2, 1, 3)} }
	op := camera.Depth{Width: 3, Height: 1, Scale: [2]float32{2, 1}, Origin: [2]float32{1, 0}}
	optest.Run(t, ops.Def{}, []optest.Case{
		{Name: "each camera has its own view", Op: op, In: points(2, 1, 2), Want: images(0, 2, 0, 0, 0, 2), Fast: true},
		{Name: "the last point wins", Op: op, In: points(2, 1, 2, 5, 1, 5), Want: images(0, 5, 0, 0, 5, 2)},
		{Name: "just left of the edge is outside", Op: op, In: points(1, 1, 4), Want: images(0, 0, 0, 4, 0, 0)},
		{Name: "behind, or not a number", Op: op, In: points(-2, -1, -2, nan, 0, 1, 1, 0, nan), Want: images(0, 0, 0, 0, 0, 0)},
		{
			Name: "each product is rounded", Op: camera.Depth{Width: 1, Height: 1, Scale: [2]float32{1, 1}},
			In:   tensor.List{tensor.Of([]float32{4097, 4097, 1}, 1, 3), tensor.Of([]float32{4097, -4097, 0, 0, -4097, 4097, 0, 0, 0, 0, 1, 0, 0, 0, 0, 1}, 1, 4, 4)},
			Want: tensor.List{tensor.Of([]float32{1}, 1, 1, 1)}, // 4097² needs 25 bits, so a fused product misses by a pixel
		},
		{Name: "no points", Op: op, In: points(), Want: images(0, 0, 0, 0, 0, 0)},
	})
}

// BenchmarkPrepare takes six RGB pictures of 1600×900 to the input of each published model.
func BenchmarkPrepare(b *testing.B) {
	in := tensor.List{camera.Formats(slices.Repeat([]camera.Format{{RowStep: 4800, PixelStep: 3, Channels: [3]int32{0, 1, 2}}}, 6))}
	for i := range uint64(6) {
		in = append(in, optest.Indices[uint8](i, 256, 900*4800))
	}
	whole := func(width, height, padded int) camera.Prepare {
		step := 1600 / float32(width)
		return camera.Prepare{X: camera.Axis{Source: 1600, Size: width, Filled: width, Origin: 0, Step: step}, Y: camera.Axis{Source: 900, Size: padded, Filled: height, Origin: 0, Step: step}, Std: unit}
	}
	for name, op := range map[string]camera.Prepare{
		"BEVFusion": {X: camera.Axis{Source: 1600, Size: 704, Filled: 704, Origin: 32, Step: 1 / 0.48}, Y: camera.Axis{Source: 900, Size: 256, Filled: 256, Origin: 176, Step: 1 / 0.48}, Std: unit, FixedPoint: true},
		"tiny":      whole(800, 450, 480), "small": whole(1280, 720, 736), "base": whole(1600, 900, 928),
	} {
		b.Run(name, func(b *testing.B) { optest.Bench(b, optest.Case{Op: op, In: in}) })
	}
}
