package deformconv_test

import (
	"math"
	"testing"

	"pgregory.net/rapid"

	"github.com/bevrt/bevrt/accel"
	"github.com/bevrt/bevrt/plugins/deformconv"
	"github.com/bevrt/bevrt/plugins/optest"
	"github.com/bevrt/bevrt/tensor"
)

var constants = []int{deformconv.Weight, deformconv.Bias}

func TestDeformConv(t *testing.T) {
	general := deformconv.DeformConv{Stride: []int{2, 1}, Padding: []int{1, 0}, Dilation: []int{2, 1}, Groups: 2, DeformGroups: 2}
	in := tensor.List{
		optest.Uniform(1, -1, 1, 2, 4, 4, 4), optest.Uniform(2, -1, 1, 2, 24, 2, 2), optest.Uniform(3, 0, 1, 2, 12, 2, 2),
		optest.Uniform(4, -1, 1, 2, 2, 2, 3), optest.Uniform(5, -1, 1, 2),
	}
	with := func(change func(*deformconv.DeformConv)) deformconv.DeformConv {
		op := general
		change(&op)
		return op
	}
	nan := float32(math.NaN())
	optest.Run(t, deformconv.Def, []optest.Case{
		{
			Name: "as torchvision's deform_conv2d", Op: general, In: in, Const: constants, Fast: true,
			Want: tensor.List{tensor.Of([]float32{
				-0.631757, -0.446727, -0.539616, -0.406968, 1.04168, 0.914933, 0.86289, 0.414305,
				-0.81612, -0.423546, -0.501428, -0.919013, 0.724702, 0.713389, 0.107966, 0.614713,
			}, 2, 2, 2, 2)},
		},
		{
			Name: "dy comes first, and far or NaN offsets read zero", Const: constants, Fast: true,
			In: tensor.List{
				tensor.Of([]float32{1, 2, 3, 4}, 1, 1, 2, 2), tensor.Of([]float32{0.5, 0, nan, 0, 0, 0.25, 0, 7e6}, 1, 2, 2, 2),
				tensor.Of([]float32{1, 0.5, 1, 1}, 1, 1, 2, 2), tensor.Of([]float32{10}, 1, 1, 1, 1),
			},
			Want: tensor.List{tensor.Of([]float32{20, 7.5, 0, 0}, 1, 1, 2, 2)},
		},
		{Name: "one stride", Op: with(func(d *deformconv.DeformConv) { d.Stride = []int{2} }), In: in, WantErr: `"stride" must be two positive`},
		{Name: "no groups", Op: with(func(d *deformconv.DeformConv) { d.Groups = 0 }), In: in, WantErr: `"groups" must divide`},
		{Name: "wrong groups", Op: with(func(d *deformconv.DeformConv) { d.Groups = 1 }), In: in, WantErr: "channels of the image"},
		{Name: "wrong deformable groups", Op: with(func(d *deformconv.DeformConv) { d.DeformGroups = 1 }), In: in, WantErr: "offset's channels"},
		{Name: "wrong padding", Op: with(func(d *deformconv.DeformConv) { d.Padding = []int{1, 1} }), In: in, WantErr: "widths of the offset and the output differ: 2 and 4"},
		{Name: "kernel too large", Op: with(func(d *deformconv.DeformConv) { d.Dilation = []int{9, 1} }), In: in, WantErr: "larger than the padded image"},
		{Name: "no weight", Op: general, In: in[:3], WantErr: "input 3 is missing"},
	})
}

// layer returns a case with random inputs, whose offsets reach past the image.
func layer(op deformconv.DeformConv, seed uint64, batch, channels, filters int, size, kernel [2]int) optest.Case {
	var out [2]int
	for axis := range out {
		out[axis] = (size[axis]+2*op.Padding[axis]-op.Dilation[axis]*(kernel[axis]-1)-1)/op.Stride[axis] + 1
	}
	taps, depth := op.DeformGroups*kernel[0]*kernel[1], channels/op.Groups*kernel[0]*kernel[1]
	limit := float32(1 / math.Sqrt(float64(depth)))
	return optest.Case{Op: op, Const: constants, Fast: true, Flops: 2 * batch * out[0] * out[1] * filters * depth, In: tensor.List{
		optest.Random(seed, batch, channels, size[0], size[1]),
		optest.Random(seed+1, batch, 2*taps, out[0], out[1]),
		optest.Uniform(seed+2, 0, 1, batch, taps, out[0], out[1]),
		optest.Uniform(seed+3, -limit, limit, filters, channels/op.Groups, kernel[0], kernel[1]),
	}}
}

func TestKernelsMatchTheReference(t *testing.T) {
	optest.Property(t, deformconv.Def, func(t *rapid.T) optest.Case {
		upTo := func(label string, most int) int { return rapid.IntRange(1, most).Draw(t, label) }
		op := deformconv.Default()
		op.Groups, op.DeformGroups = upTo("groups", 2), upTo("deformable groups", 3)
		var size, kernel [2]int
		for axis := range size {
			op.Stride[axis], op.Padding[axis], op.Dilation[axis] = upTo("stride", 2), upTo("padding", 3)-1, upTo("dilation", 2)
			kernel[axis] = upTo("kernel", 3)
			size[axis] = max(op.Dilation[axis]*(kernel[axis]-1)-2*op.Padding[axis], 0) + upTo("size", 6)
		}
		channels, filters := op.Groups*op.DeformGroups*optest.Extent(t, "channels", 9), op.Groups*optest.Extent(t, "filters", 18)
		c := layer(op, optest.Seed(t), upTo("batch", 3), channels, filters, size, kernel)
		optest.Sprinkle(t, c.In[deformconv.Offset], optest.WildPositions...)
		if rapid.Bool().Draw(t, "bias") {
			c.In = append(c.In, optest.Random(0, filters))
		}
		return c
	})
}

func padded() deformconv.DeformConv {
	op := deformconv.Default()
	op.Padding = []int{1, 1}
	return op
}

func TestLayersOfSeveralBlocks(t *testing.T) {
	for _, groups := range [][2]int{{1, 1}, {2, 3}} { // the second cuts the channels into uneven slices
		op := padded()
		op.Groups, op.DeformGroups = groups[0], groups[1]
		optest.Check(t, deformconv.Def, layer(op, 1, 2, 210, 6, [2]int{11, 10}, [2]int{3, 1}))
	}
}

func TestInBFloats(t *testing.T) {
	optest.Need(t, accel.BF16)
	for _, channels := range []int{64, 85} { // the second leaves a slice that stays in float32
		c := layer(padded(), 1, 1, channels, 19, [2]int{7, 5}, [2]int{3, 3})
		c.Precision, c.Tolerance = accel.BF16, tensor.Tolerance{Abs: 4e-3, Rel: 4e-3}
		optest.Check(t, deformconv.Def, c)
	}
}

func BenchmarkDeformConv(b *testing.B) {
	for name, s := range map[string][3]int{"256x46x80": {256, 46, 80}, "512x23x40": {512, 23, 40}} {
		b.Run(name, func(b *testing.B) { optest.Bench(b, layer(padded(), 1, 6, s[0], s[0], [2]int(s[1:]), [2]int{3, 3})) })
	}
}
