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
		return newRepackingConv(b, op, groups), nil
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
	c := newConvolution(b, op, groups, weights.Const.Shape())
	if c == nil {
		return nil, nil
	}
	var ownBias []float32
	if weights.Consumed = true; bias != nil {
		ownBias, bias.Consumed = tensor.Data[float32](bias.Const.Dense()), true
	}
	c.finishing = newFinishing(b.Epilogue, ownBias, c.groups*c.outputs)
	data, filters := tensor.Data[float32](weights.Const.Dense()), make([]Matrix, groups)
	for group := range filters {
		filters[group] = c.filters(data, b.Epilogue.Scale, group)
	}
	return c, filters
}

// newConvolution states the node's needs, given the shape of its weights. It returns nil beyond [maxPhases].
func newConvolution(b *Build, op sliding, groups int, weights tensor.Shape) *convolution {
	c := &convolution{isa: b.ISA, op: op, rank: len(weights) - 2, groups: groups}
	for axis, span := range op.Geometry(b.In(0).Window.Shape(), weights) {
		c.kernel[axis], c.stride[axis], c.dilation[axis] = span.Kernel, span.Stride, span.Dilation
	}
	if _, c.transposed = op.(std.ConvTranspose); c.transposed && (slices.Max(c.stride[:]) > maxPhases || c.stride.size() > maxPhases) {
		return nil
	}
	c.countChannels(weights)
	layOut(b, ops.Layout{Order: tensor.ChannelsLast(c.rank + 2), Slack: ops.Pitched})
	return c
}

func (c *convolution) countChannels(weights tensor.Shape) {
	if c.inputs, c.outputs = weights[1], weights[0]/c.groups; c.transposed {
		c.inputs, c.outputs = c.outputs, c.inputs
	}
}

// pads returns the padding before each axis, which may depend on the input's shape.
func (c *convolution) pads(call *ops.Call) triple {
	g := c.op.Geometry(call.In(0).Shape(), call.In(1).Shape())
	return triple{g[0].PadBegin, g[1].PadBegin, g[2].PadBegin}
}

// filters describes the weights of one group.
func (c *convolution) filters(weights, scale []float32, group int) Matrix {
	taps := c.kernel.size()
	m := Matrix{
		Data: weights[group*c.inputs*c.outputs*taps:], Scale: tail(scale, group*c.outputs),
		Taps: taps, K: c.inputs, N: c.outputs, TapStride: 1, KStride: taps, NStride: c.inputs * taps,
	}
	if c.transposed {
		m.KStride, m.NStride = c.outputs*taps, taps
	}
	return m
}
