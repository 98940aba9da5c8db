package cpu_test

import (
	"fmt"
	"math"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/bevrt/bevrt/accel/cpu"
	"github.com/bevrt/bevrt/internal/simd"
	"github.com/bevrt/bevrt/ops"
	"github.com/bevrt/bevrt/ops/std"
	"github.com/bevrt/bevrt/plugins/optest"
	"github.com/bevrt/bevrt/tensor"
)

// convCase gives a convolution weights that keep its results near 1.
func convCase(op any, seed uint64, x, w tensor.Shape, biases int) optest.Case {
	limit := float32(1 / math.Sqrt(float64(w.Size()/w[0])))
	c := optest.Case{Op: op, In: tensor.List{optest.Random(seed, x...), optest.Uniform(seed+1, -limit, limit, w...)}, Const: []int{1}, Fast: true}
	if biases > 0 {
		c.In, c.Const = append(c.In, optest.Random(seed+2, biases)), []int{1, 2}
	}
	return c
}

// drawWindow draws the window of any convolution, with an input that it fits.
func drawWindow(t *rapid.T) (w std.Window, extents []int) {
	rank := rapid.SampledFrom([]int{2, 2, 2, 1, 3}).Draw(t, "rank")
	draw := func(label string, low, high int) []int {
		return rapid.SliceOfN(rapid.IntRange(low, high), rank, rank).Draw(t, label)
	}
	w = std.Window{KernelShape: draw("kernel", 1, 6-rank), Strides: draw("strides", 1, 3)}
	if w.Dilations = draw("dilations", 1, 2); rapid.Bool().Draw(t, "undilated") {
		w.Dilations = draw("dilations", 1, 1)
	}
	if w.AutoPad = rapid.SampledFrom([]string{"", "", "VALID", "SAME_UPPER", "SAME_LOWER"}).Draw(t, "auto_pad"); w.AutoPad == "" {
		w.Pads = append(draw("pads before", 0, 2), draw("pads after", 0, 2)...)
	}
	extents = draw("extents", 1, []int{30, 6, 2}[rank-1])
	for axis := range extents {
		extents[axis] += (w.KernelShape[axis] - 1) * w.Dilations[axis]
	}
	return w, extents
}

// perhapsComputed may make the weights and the bias arrive at run time.
func perhapsComputed(t *rapid.T, c optest.Case) optest.Case {
	c.Const = oneOf(t, "constants", c.Const, c.Const, c.Const[:1], c.Const[1:])
	return c
}

func drawChannels(t *rapid.T) (groups, inputs, outputs int) {
	switch rapid.IntRange(0, 3).Draw(t, "grouping") {
	case 0:
		return optest.Extent(t, "depthwise channels", 70), 1, 1
	case 1:
		return rapid.IntRange(2, 3).Draw(t, "groups"), optest.Extent(t, "inputs", 9), optest.Extent(t, "outputs", 17)
	}
	return 1, optest.Extent(t, "inputs", 24), optest.Extent(t, "outputs", 70)
}

func TestConvMatchesReference(t *testing.T) {
	optest.Property(t, ops.Def{}, func(t *rapid.T) optest.Case {
		window, extents := drawWindow(t)
		groups, inputs, outputs := drawChannels(t)
		x := append(tensor.Shape{rapid.IntRange(1, 2).Draw(t, "batch"), groups * inputs}, extents...)
		w := append(tensor.Shape{groups * outputs, inputs}, window.KernelShape...)
		return perhapsComputed(t, convCase(std.Conv{Window: window, Group: groups}, optest.Seed(t), x, w, rapid.IntRange(0, 1).Draw(t, "bias")*w[0]))
	})
}

func TestDepthwiseAndNarrowGroupsMatchReference(t *testing.T) {
	optest.Property(t, ops.Def{}, func(t *rapid.T) optest.Case {
		draw := func(label string, n int, values ...int) []int {
			return rapid.SliceOfN(rapid.SampledFrom(values), n, n).Draw(t, label)
		}
		window := std.Window{
			KernelShape: draw("kernel", 2, 3, 3, 3, 5, 7), Strides: draw("strides", 2, 1, 2), Dilations: draw("dilations", 2, 1, 1, 1, 2, 3), Pads: draw("pads", 4, 0, 1, 1, 2, 4),
		}
		groups, each := optest.Extent(t, "channels", 40), draw("group width", 1, 1, 1, 3, 4, 16)[0]
		groups = cpu.Blocks(groups, each)
		x := tensor.Shape{rapid.IntRange(1, 2).Draw(t, "batch"), groups * each, rapid.IntRange(1, 3).Draw(t, "height"), rapid.IntRange(1, 20).Draw(t, "width")}
		for axis, taps := range window.KernelShape {
			x[2+axis] += max((taps-1)*window.Dilations[axis]-window.Pads[axis]-window.Pads[2+axis], 0)
		}
		w := append(tensor.Shape{x[1], each}, window.KernelShape...)
		return convCase(std.Conv{Window: window, Group: groups}, optest.Seed(t), x, w, rapid.IntRange(0, 1).Draw(t, "bias")*w[0])
	})
}

func TestConvTransposeMatchesReference(t *testing.T) {
	optest.Property(t, ops.Def{}, func(t *rapid.T) optest.Case {
		window, extents := drawWindow(t)
		groups, inputs, outputs := drawChannels(t)
		op := std.ConvTranspose{Window: window, Group: groups}
		for axis := range extents {
			extents[axis] = extents[axis]/2 + 1
			op.OutputPadding = append(op.OutputPadding, rapid.IntRange(0, window.Strides[axis]-1).Draw(t, "output_padding"))
		}
		x := append(tensor.Shape{rapid.IntRange(1, 2).Draw(t, "batch"), groups * inputs}, extents...)
		w := append(tensor.Shape{groups * inputs, outputs}, window.KernelShape...)
		for _, span := range op.Geometry(x, w) {
			if span.Out < 1 || span.Out*outputs*groups > 2000/len(extents)/len(extents) {
				t.Skip("the output is empty, or large")
			}
		}
		return perhapsComputed(t, convCase(op, optest.Seed(t), x, w, rapid.IntRange(0, 1).Draw(t, "bias")*groups*outputs))
	})
}

// winogradTolerance is a quarter of what the models' feature maps are held to.
var winogradTolerance = tensor.Tolerance{Abs: 5e-5, Rel: 2.5e-4}

func TestWinogradMatchesReference(t *testing.T) {
	optest.Property(t, ops.Def{}, func(t *rapid.T) optest.Case {
		form := rapid.IntRange(0, len(simd.Winograds)-1).Draw(t, "form")
		stride, sides := simd.Winograds[form].Stride, rapid.IntRange(3, 14)
		window := std.Window{Strides: []int{stride, stride}, Pads: rapid.SliceOfN(rapid.IntRange(0, 2), 4, 4).Draw(t, "pads")}
		x := tensor.Shape{rapid.IntRange(1, 2).Draw(t, "batch"), optest.Extent(t, "inputs", 50), sides.Draw(t, "height"), sides.Draw(t, "width")}
		w := tensor.Shape{optest.Extent(t, "outputs", 70), x[1], 3, 3}
		if window.Dilations = []int{1, 1}; stride == 1 && rapid.Bool().Draw(t, "dilated") {
			window.Dilations = rapid.SliceOfN(rapid.IntRange(1, 3), 2, 2).Draw(t, "dilations")
			x[2], x[3] = max(x[2], 7), max(x[3], 7)
		}
		if rapid.IntRange(0, 3).Draw(t, "flatness") == 0 {
			small := func(label string) int { return rapid.IntRange(1, 2).Draw(t, label) }
			taps, spread, pad := rapid.IntRange(1, 3).Draw(t, "taps in depth"), small("dilation in depth"), small("pad in depth")-1
			x[0], w[0] = min(x[0], 4-taps), cpu.Blocks(w[0], 4)
			x, w = slices.Insert(x, 2, (taps-1)*spread+small("depth")), slices.Insert(w, 2, taps)
			window.Strides, window.Dilations = slices.Insert(window.Strides, 0, small("stride in depth")), slices.Insert(window.Dilations, 0, spread)
			window.Pads = slices.Insert(slices.Insert(window.Pads, 2, pad), 0, pad)
		}
		c := convCase(cpu.WinogradConv{Conv: std.Conv{Window: window, Group: 1}, Form: form}, optest.Seed(t), x, w, w[0])
		c.Tolerance = winogradTolerance
		if rapid.Bool().Draw(t, "mostly empty") {
			from, every := rapid.IntRange(0, x[1]).Draw(t, "first dense channel"), rapid.IntRange(1, 2000).Draw(t, "every")
			to := rapid.IntRange(from, x[1]).Draw(t, "last dense channel")
			for i, data := 0, tensor.Data[float32](c.In[0]); i < len(data); i++ {
				if channel := i / x[2:].Size() % x[1]; (channel < from || channel >= to) && i%every != every-1 {
					data[i] = 0
				}
			}
		}
		return c
	})
}

// layer is a square convolution that keeps the size of its input, but for the stride.
func layer(batch, inputs, height, width, outputs, kernel, stride int) optest.Case {
	pad := kernel / 2
	op := std.Conv{Group: 1, Window: std.Window{Strides: []int{stride, stride}, Pads: []int{pad, pad, pad, pad}}}
	c := convCase(op, 1, tensor.Shape{batch, inputs, height, width}, tensor.Shape{outputs, inputs, kernel, kernel}, outputs)
	c.Name = fmt.Sprintf("%dx%dx%dx%d to %d, k%d s%d", batch, inputs, height, width, outputs, kernel, stride)
	c.Flops = 2 * batch * cpu.Blocks(height, stride) * cpu.Blocks(width, stride) * c.In[1].Size()
	c.Tolerance = winogradTolerance
	return c
}

// firstIfShort spares the race detector, under which large cases take minutes.
func firstIfShort(cases ...optest.Case) []optest.Case {
	if testing.Short() {
		return cases[:1]
	}
	return cases
}

// These are large enough to be cut into blocks, sections of columns and passes over the depth.
func TestConvInManyTasks(t *testing.T) {
	optest.Run(t, ops.Def{}, []optest.Case{
		layer(2, 20, 30, 31, 70, 1, 1),
		layer(1, 90, 4, 5, 130, 3, 1),
		layer(1, 32, 50, 40, 17, 3, 1),
		layer(1, 48, 12, 13, 130, 3, 1),
		layer(2, 3, 25, 20, 17, 7, 2),
		layer(2, 3, 23, 110, 33, 7, 2),
		layer(1, 9, 6, 5, 70, 4, 1),
		layer(1, 2, 3, 2100, 5, 3, 2),
	})
}

// These have so many weights that the threads share each block, and the second has two blocks of tiles.
// Every third image is empty but for a few channels.
func TestWinogradInRoundsWithLargeWeights(t *testing.T) {
	inRounds := func(form int, c optest.Case) optest.Case {
		c.Op = cpu.WinogradConv{Conv: c.Op.(std.Conv), Form: form}
		for image := range slices.Chunk(tensor.Data[float32](c.In[0]), 3*c.In[0].Size()/c.In[0].Dim(0)) {
			clear(image[len(image)/15 : len(image)/3])
		}
		return c
	}
	optest.Run(t, ops.Def{}, firstIfShort(inRounds(1, layer(3, 140, 6, 3, 160, 3, 1)), inRounds(2, layer(160, 128, 2, 1, 128, 3, 2))))
}

// Most taps of these lie in the padding, and some never meet the image.
func TestWideDilationWithLargeWeights(t *testing.T) {
	dilated := func(dilation int, c optest.Case) optest.Case {
		c.Op = std.Conv{Group: 1, Window: std.Window{Dilations: []int{dilation, dilation}, Pads: slices.Repeat([]int{dilation}, 4)}}
		return c
	}
	optest.Run(t, ops.Def{}, firstIfShort(dilated(4, layer(2, 128, 3, 7, 20, 3, 1)), dilated(6, layer(1, 144, 8, 13, 128, 3, 1))))
}

// With symbolic extents these keep two methods, and the two sizes take one each.
func TestConvOfUnknownSize(t *testing.T) {
	optest.Run(t, ops.Def{}, []optest.Case{layer(1, 40, 3, 4, 33, 3, 1), layer(1, 40, 24, 24, 33, 3, 1)})
}

func BenchmarkConv(b *testing.B) {
	for _, shape := range [][7]int{
		{1, 3, 480, 800, 64, 7, 2},
		{1, 64, 120, 200, 256, 1, 1},
		{6, 1024, 30, 50, 256, 1, 1},
		{1, 64, 120, 200, 64, 3, 1},
		{1, 256, 90, 90, 256, 3, 1},
		{1, 128, 180, 180, 256, 3, 2},
	} {
		c := layer(shape[0], shape[1], shape[2], shape[3], shape[4], shape[5], shape[6])
		b.Run(c.Name, func(b *testing.B) { optest.Bench(b, c) })
	}
}
