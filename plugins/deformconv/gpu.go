package deformconv

import (
	_ "embed"
	"slices"

	"github.com/bevrt/bevrt/accel/gpu"
	"github.com/bevrt/bevrt/graph"
	"github.com/bevrt/bevrt/ops"
	"github.com/bevrt/bevrt/ops/std"
	"github.com/bevrt/bevrt/plugins/bilinear"
	"github.com/bevrt/bevrt/tensor"
)

//go:embed patches.cu
var source string

// LowerForGPU samples the patches first. The rest is a pointwise convolution, which has the
// libraries' fastest products and takes over the epilogue.
func (d DeformConv) LowerForGPU(p ops.Patch) error {
	n := p.Node()
	in, weight := n.Inputs, n.Inputs[Weight]
	if !weight.Static() {
		return nil
	}
	shape := weight.Shape.Ints(0)
	filters := p.Add(std.Reshape{}, p.Add(std.Transpose{Perm: []int{0, 2, 3, 1}}, weight), p.Const(tensor.Vector(int64(shape[0]), -1, 1, 1)))
	var product any = std.Conv{Group: d.Groups}
	if fused, ok := n.Op.(ops.Fused); ok {
		product = ops.Fused{Op: std.Conv{Group: d.Groups}, Epilogue: fused.Epilogue}
	}
	sampled := p.Add(patches{d, [4]int(shape)}, in[:Weight]...)
	p.Replace(p.Add(product, slices.Concat([]*graph.Value{sampled, filters}, in[Bias:])...))
	return nil
}

// patches takes the image, the offsets and the mask, and gives what each output pixel sees:
// [N,C·kh·kw,Ho,Wo], ordered by group, then tap, then channel.
type patches struct {
	conv   DeformConv
	weight [4]int // its shape
}

func (patches) String() string { return "DeformablePatches" }

func (patches) Positions() []int { return []int{Offset} }

func (op patches) Infer(c *ops.Check) error {
	c.Arity(Weight, Weight)
	batch, height, width := op.conv.check(c, graph.Input("", tensor.Float32, graph.ShapeOf(op.weight[:]...)...))
	c.Output(0, tensor.Float32, batch, graph.Fixed(op.conv.Groups*tensor.Shape(op.weight[1:]).Size()), height, width)
	return c.Err()
}

func (op patches) Reference(c *ops.Call) error {
	out, depth, area := ops.Output[float32](c, 0), c.Out(0).Dim(1), c.Out(0).Dim(2)*c.Out(0).Dim(3)
	patch, grouped, taps := ops.Scratch[float64](c, depth), op.weight[1], op.weight[2]*op.weight[3]
	for i := range c.Out(0).Dim(0) * area {
		op.conv.samplePatch(c, patch, op.weight[3], i/area, i%area)
		for k, sample := range patch {
			channel, tap := k/taps, k%taps
			out[(i/area*depth+(channel/grouped*taps+tap)*grouped+channel%grouped)*area+i%area] = float32(sample)
		}
	}
	return nil
}

// sampling is the kernel's Sampling.
type sampling struct {
	batch                              int32
	in, out, stride, padding, dilation [2]int32
	pixelStep                          int32
	offset, mask                       [4]int32
}

func (op patches) GPU(b *gpu.Build) (gpu.Kernel, error) {
	b.Follow(nil, b.In(Image), b.In(Mask))
	b.Narrow(b.Out(0))
	b.In(Image).Layout.Order, b.Out(0).Layout.Order = tensor.ChannelsLast(4), tensor.ChannelsLast(4)
	b.In(Offset).Layout.Slack, b.In(Mask).Layout.Slack = ops.Strided, ops.Strided
	return gpu.KernelFunc(func(r *gpu.Recorder) error {
		d, image, out := op.conv, r.In(Image), r.Out(0)
		if image.Size() == 0 {
			r.Fill(gpu.Address(out), 0, out.Extent().Size())
			return nil
		}
		pair := func(v []int) [2]int32 { return [2]int32{int32(v[0]), int32(v[1])} }
		s := sampling{
			batch: int32(out.Dim(0)), in: pair(image.Shape()[2:]), out: pair(out.Shape()[2:]),
			stride: pair(d.Stride), padding: pair(d.Padding), dilation: pair(d.Dilation), pixelStep: int32(image.Dim(1)),
		}
		for axis := range 4 {
			s.offset[axis], s.mask[axis] = int32(r.In(Offset).Stride(axis)), int32(r.In(Mask).Stride(axis))
		}
		steered := image.Dim(1) / d.DeformGroups
		lowestBit := func(n int) int { return n & -n }
		width := lowestBit(gpu.Width(1, image, out) | steered | op.weight[1])
		lanes := lowestBit(steered/width | 8)
		r.Launch(gpu.Instance(bilinear.Source+source, "sample_patches", image, r.In(Mask), out, image.Dim(1), d.Groups, d.DeformGroups, op.weight[2], op.weight[3], width, lanes),
			gpu.Threads(out.Size()/steered*lanes), out, image, r.In(Offset), r.In(Mask), s)
		return nil
	}), nil
}
