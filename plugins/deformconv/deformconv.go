// Package deformconv is modulated deformable convolution (DCNv2).
package deformconv

import (
	"math"
	"slices"

	"github.com/bevrt/bevrt/graph"
	"github.com/bevrt/bevrt/ops"
	"github.com/bevrt/bevrt/plugins/bilinear"
	"github.com/bevrt/bevrt/plugins/trt"
	"github.com/bevrt/bevrt/tensor"
)

// Def binds [DeformConv] to ModulatedDeformableConv2dTRT and to mmdeploy's name for it.
var Def = trt.Spellings(ops.DefineAs("", "ModulatedDeformableConv2dTRT", Default())).Alias("MMCVModulatedDeformConv2d")

// Ops lists the package's operator, and the rule that lends its kernels to ONNX's DeformConv.
func Ops() []ops.Def {
	return []ops.Def{Def, ops.Rule("standard-deformable-convolution", adoptStandard).Early()}
}

// The inputs of [DeformConv], where K = kh·kw and G is DeformGroups.
const (
	Image  = iota // [N,C,H,W]
	Offset        // [N,G·K·2,Ho,Wo]: (dy, dx) for each tap, in pixels
	Mask          // [N,G·K,Ho,Wo]
	Weight        // [M,C/Groups,kh,kw]
	Bias          // [M], optional
)

// DeformConv is a 2-D convolution in which every tap of every output pixel is moved by an offset,
// read bilinearly and scaled by a mask. Its output is [N,M,Ho,Wo]. Pairs are (height, width).
type DeformConv struct {
	Stride   []int `attr:"stride"`
	Padding  []int `attr:"padding"`
	Dilation []int `attr:"dilation"`
	Groups   int   `attr:"groups"`
	// DeformGroups splits the input channels into runs that share offsets and masks.
	DeformGroups int `attr:"deform_groups"`
}

// Default returns the operator with no attribute given.
func Default() DeformConv {
	return DeformConv{Stride: []int{1, 1}, Padding: []int{0, 0}, Dilation: []int{1, 1}, Groups: 1, DeformGroups: 1}
}

// ChannelAxis lets the optimiser fuse an epilogue.
func (DeformConv) ChannelAxis() int { return 1 }

// Infer checks that the offsets and the mask cover the output.
func (d DeformConv) Infer(c *ops.Check) error {
	c.Arity(4, 5)
	weight := c.Input(Weight, tensor.Float32, "[M,_,kh,kw]")
	if c.Has(Bias) {
		c.Input(Bias, tensor.Float32, "[M]")
	}
	batch, height, width := d.check(c, weight)
	c.Output(0, tensor.Float32, batch, c.Named("M"), height, width)
	return c.Err()
}

// check holds the attributes and the first three inputs to a weight, and returns the output's extents.
func (d DeformConv) check(c *ops.Check, weight *graph.Value) (batch, height, width graph.Dim) {
	image := c.Input(Image, tensor.Float32, "[N,C,H,W]")
	offset, mask := c.Input(Offset, tensor.Float32, "[N,_,Ho,Wo]"), c.Input(Mask, tensor.Float32, "[N,_,Ho,Wo]")
	c.Require(isPair(d.Stride, 1), `attribute "stride" must be two positive 32-bit integers`)
	c.Require(isPair(d.Dilation, 1), `attribute "dilation" must be two positive 32-bit integers`)
	c.Require(isPair(d.Padding, 0), `attribute "padding" must be two 32-bit integers, neither negative`)
	c.Require(divides(d.Groups, weight.Dim(0)), `attribute "groups" must divide the number of filters`)
	c.Require(divides(d.DeformGroups, image.Dim(1)), `attribute "deform_groups" must divide the number of channels`)
	if !c.Require(!weight.Shape.Size().Is(0), "the weight is empty") {
		return batch, height, width
	}
	taps := weight.Dim(2).Mul(weight.Dim(3)).Mul(graph.Fixed(d.DeformGroups))
	c.Same(image.Dim(1), weight.Dim(1).Mul(graph.Fixed(d.Groups)), "the channels of the image and of the weight's groups")
	c.Same(offset.Dim(1), taps.Mul(graph.Fixed(2)), "the offset's channels and 2·deform_groups·kh·kw")
	c.Same(mask.Dim(1), taps, "the mask's channels and deform_groups·kh·kw")
	height = c.Same(c.Named("Ho"), d.extent(c, 0, image, weight), "the heights of the offset and the output")
	width = c.Same(c.Named("Wo"), d.extent(c, 1, image, weight), "the widths of the offset and the output")
	return c.Named("N"), height, width
}

func isPair(values []int, least int) bool {
	return len(values) == 2 && slices.Min(values) >= least && slices.Max(values) <= math.MaxInt32
}

func divides(parts int, total graph.Dim) bool {
	n, _ := total.Int()
	return parts > 0 && n%parts == 0
}

// extent is the output's size along a spatial axis.
func (d DeformConv) extent(c *ops.Check, axis int, image, weight *graph.Value) graph.Dim {
	size, sized := image.Dim(2 + axis).Int()
	kernel, known := weight.Dim(2 + axis).Int()
	if !sized || !known {
		return graph.Unknown
	}
	room := size + 2*d.Padding[axis] - d.Dilation[axis]*(kernel-1) - 1
	c.Require(room >= 0, "the kernel is larger than the padded image")
	return graph.Fixed(room/d.Stride[axis] + 1)
}

// rest is where a tap lies along an axis before its offset moves it.
func (d *DeformConv) rest(axis, output, tap int) float32 {
	return float32(output*d.Stride[axis] - d.Padding[axis] + tap*d.Dilation[axis])
}

// Reference defines the result.
func (d DeformConv) Reference(c *ops.Call) error {
	weight, bias, out := ops.Input[float32](c, Weight), ops.Input[float32](c, Bias), ops.Output[float32](c, 0)
	filters, area := c.Out(0).Dim(1), c.Out(0).Dim(2)*c.Out(0).Dim(3)
	depth := c.In(Weight).Size() / filters
	patch := ops.Scratch[float64](c, d.Groups*depth)
	for i := range c.Out(0).Dim(0) * area {
		n, pixel := i/area, i%area
		d.samplePatch(c, patch, c.In(Weight).Dim(3), n, pixel)
		for m := range filters {
			var sum float64
			if bias != nil {
				sum = float64(bias[m])
			}
			for k, sample := range patch[m/(filters/d.Groups)*depth:][:depth] {
				sum += float64(weight[m*depth+k]) * sample
			}
			out[(n*filters+m)*area+pixel] = float32(sum)
		}
	}
	return nil
}

// samplePatch fills patch [C,kh,kw] with what one output pixel sees.
func (d DeformConv) samplePatch(c *ops.Call, patch []float64, kernelWidth, n, pixel int) {
	image, offset, mask := ops.Input[float32](c, Image), ops.Input[float32](c, Offset), ops.Input[float32](c, Mask)
	channels, height, width := c.In(Image).Dim(1), c.In(Image).Dim(2), c.In(Image).Dim(3)
	taps := len(patch) / channels
	area, outWidth := c.Out(0).Dim(2)*c.Out(0).Dim(3), c.Out(0).Dim(3)
	for i := range patch {
		channel, tap := i/taps, i%taps
		steer := (n*d.DeformGroups+channel/(channels/d.DeformGroups))*taps + tap
		y := d.rest(0, pixel/outWidth, tap/kernelWidth) + offset[2*steer*area+pixel]
		x := d.rest(1, pixel%outWidth, tap%kernelWidth) + offset[(2*steer+1)*area+pixel]
		plane := bilinear.Map{Data: image[(n*channels+channel)*height*width:], Height: height, Width: width, Stride: 1}
		patch[i] = float64(mask[steer*area+pixel]) * plane.At(x, y)
	}
}

// Flops counts the product with the weights, and not the sampling.
func (DeformConv) Flops(inputs, outputs tensor.List) float64 {
	return 2 * float64(outputs[0].Size()) * float64(inputs[Weight].Shape()[1:].Size())
}
