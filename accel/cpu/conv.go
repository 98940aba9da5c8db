package cpu

import (
	"slices"

	"github.com/bevrt/bevrt/ops"
	"github.com/bevrt/bevrt/ops/std"
	"github.com/bevrt/bevrt/tensor"
)

// convolution is what all methods of convolving share.
type convolution struct {
	op                       sliding
	isa                      ISA
	rank                     int // spatial axes
	kernel, stride, dilation triple
	groups, inputs, outputs  int // channels are per group
	transposed               bool
	finishing                finishing
}

// maxPhases limits the product of a transposed convolution's strides.
const maxPhases = 1 << 12

// sliding is [std.Conv] or [std.ConvTranspose].
type sliding interface {
	Geometry(x, w tensor.Shape) std.Geometry
}

// newConv picks the method for a convolution.
func newConv(b *Build, op sliding, groups int) (ops.Kernel, error) {
	c, filters := describeConv(b, op, groups)
	if c == nil {
		return nil, nil
	}
	if filters = c.joinGroups(filters); c.suitsLines() {
		return newLineConv(b, c, filters), nil
	}
	if c.suitsStaging() {
		return newStagedConv(b, c, filters[0])
	}
	if form := c.cheapestForm(b); form != nil {
		return newWinogradOrDirect(b, c, filters, form)
	}
	return newDirectConv(b, c, filters)
}

// describeConv states the node's needs and returns the weights of each group. It returns nil
// unless they are constant float32.
func describeConv(b *Build, op sliding, groups int) (*convolution, []Matrix) {
	weights, bias := b.In(1), b.In(2)
	if weights.Type != tensor.Float32 || weights.Const == nil || weights.Const.Size() == 0 || bias != nil && bias.Const == nil {
		return nil, nil
	}
	shape := weights.Const.Shape()
	c := &convolution{isa: b.ISA, op: op, rank: len(shape) - 2, groups: groups, inputs: shape[1], outputs: shape[0] / groups}
	for axis, span := range op.Geometry(b.In(0).Window.Shape(), shape) {
		c.kernel[axis], c.stride[axis], c.dilation[axis] = span.Kernel, span.Stride, span.Dilation
	}
	if _, c.transposed = op.(std.ConvTranspose); c.transposed {
		if slices.Max(c.stride[:]) > maxPhases || c.stride.size() > maxPhases {
			return nil, nil
		}
		c.inputs, c.outputs = c.outputs, c.inputs
	}
	var ownBias []float32
	if weights.Consumed = true; bias != nil {
		ownBias, bias.Consumed = tensor.Data[float32](bias.Const.Dense()), true
	}
	c.finishing = newFinishing(b.Epilogue, ownBias, c.groups*c.outputs)

	layout := ops.Layout{Order: tensor.ChannelsLast(c.rank + 2), Slack: ops.Pitched}
	b.In(0).Layout, b.Out(0).Layout = layout, layout
	if b.Residual != nil {
		b.Residual.Layout, b.Residual.Overwritable = layout, true
	}
	return c, c.filters(weights.Const.Dense(), b.Epilogue.Scale)
}

// pads returns the padding before each axis, which may depend on the input's shape.
func (c *convolution) pads(call *ops.Call) triple {
	g := c.op.Geometry(call.In(0).Shape(), call.In(1).Shape())
	return triple{g[0].PadBegin, g[1].PadBegin, g[2].PadBegin}
}

// filters describes the weights of each group.
func (c *convolution) filters(weights *tensor.Tensor, scale []float32) []Matrix {
	taps, list := c.kernel.size(), make([]Matrix, c.groups)
	for group := range list {
		list[group] = Matrix{
			Data: tensor.Data[float32](weights)[group*c.inputs*c.outputs*taps:], Scale: tail(scale, group*c.outputs),
			Taps: taps, K: c.inputs, N: c.outputs, TapStride: 1, KStride: taps, NStride: c.inputs * taps,
		}
		if c.transposed {
			list[group].KStride, list[group].NStride = c.outputs*taps, taps
		}
	}
	return list
}
