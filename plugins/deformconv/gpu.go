package deformconv

import (
	_ "embed"
	"fmt"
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

// isSampledLayer reports that a node with this image, weight and bias suits a [gpu.SampledLayer].
func (d DeformConv) isSampledLayer(image, weight, bias *graph.Value) bool {
	return d.Groups == 1 && weight.Const != nil && (bias == nil || bias.Const != nil) && weight.Const.Dim(1)%(8*d.DeformGroups) == 0 &&
		image.Ranked && image.Shape[1:].Static() && !image.Shape[1:].Size().Is(0)
}

// Positions implements [gpu.Positional].
func (DeformConv) Positions() []int { return []int{Offset} }

// GPU implements [gpu.Operator].
func (d DeformConv) GPU(b *gpu.Build) (gpu.Kernel, error) {
	var bias *graph.Value
	if b.In(Bias) != nil {
		bias = b.In(Bias).Value
	}
	if !d.isSampledLayer(b.In(Image).Value, b.In(Weight).Value, bias) {
		return nil, nil
	}
	op, layer := patches{d, [4]int(b.In(Weight).Const.Shape())}, b.SampledLayer(b.In(Weight), b.In(Bias))
	takeSteering(b)
	return gpu.KernelFunc(func(r *gpu.Recorder) error { return layer.Apply(r, op.sampler(r)) }), nil
}

// LowerForGPU gives any other node two steps: the patches, and then a pointwise convolution, which takes over the epilogue.
func (d DeformConv) LowerForGPU(p ops.Patch) error {
	n := p.Node()
	in, weight := n.Inputs, n.Inputs[Weight]
	if !weight.Static() || d.isSampledLayer(in[Image], weight, n.Input(Bias)) {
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

func (op patches) GPU(b *gpu.Build) (gpu.Kernel, error) {
	b.Follow(nil, b.In(Image))
	b.Narrow(b.Out(0))
	b.In(Image).Layout.Order, b.Out(0).Layout.Order = tensor.ChannelsLast(4), tensor.ChannelsLast(4)
	takeSteering(b)
	return gpu.KernelFunc(func(r *gpu.Recorder) error {
		op.write(r, r.Out(0))
		return nil
	}), nil
}

// takeSteering reads the offsets and the mask as they lie.
func takeSteering(b *gpu.Build) {
	b.Follow(nil, b.In(Mask))
	b.In(Offset).Layout.Slack, b.In(Mask).Layout.Slack = ops.Strided, ops.Strided
}

func (op patches) sampler(r *gpu.Recorder) gpu.Sampler {
	steered := r.In(Image).Dim(1) / op.conv.DeformGroups
	typ := fmt.Sprintf("Deformed<%s, %d, %d, %d>", gpu.TypeName(r.In(Mask).Type()), steered, op.weight[2], op.weight[3])
	return gpu.Sampler{Source: bilinear.Source + source, Type: typ, Value: op.conv.deformed, Patches: op.write}
}

// deformed returns the kernel's Deformed.
func (d DeformConv) deformed(r *gpu.Recorder) any {
	pair := func(v []int) [2]int32 { return [2]int32{int32(v[0]), int32(v[1])} }
	offset, mask := r.In(Offset), r.In(Mask)
	s := struct {
		offset, mask                       gpu.Pointer
		in, out, stride, padding, dilation [2]int32
		offsetStrides, maskStrides         [4]int32
	}{
		offset: gpu.Address(offset), mask: gpu.Address(mask), in: pair(r.In(Image).Shape()[2:]), out: pair(offset.Shape()[2:]),
		stride: pair(d.Stride), padding: pair(d.Padding), dilation: pair(d.Dilation),
	}
	for axis := range 4 {
		s.offsetStrides[axis], s.maskStrides[axis] = int32(offset.Stride(axis)), int32(mask.Stride(axis))
	}
	return s
}

func (op patches) write(r *gpu.Recorder, out *tensor.Tensor) {
	image := r.In(Image)
	if image.Size() == 0 {
		r.Fill(gpu.Address(out), 0, out.Extent().Size())
		return
	}
	s, steered := op.sampler(r), image.Dim(1)/op.conv.DeformGroups
	lowestBit := func(n int) int { return n & -n }
	width := lowestBit(gpu.Width(1, image, out) | steered | op.weight[1])
	lanes := lowestBit(steered/width | 8)
	r.Launch(gpu.Instance(s.Source, "sample_patches", image, out, s.Type, image.Dim(1), op.conv.Groups, width, lanes),
		gpu.Threads(out.Size()/steered*lanes), out, image, s.Value(r), out.Size()/out.Dim(1))
}
