package fused

import (
	"slices"

	"github.com/bevrt/bevrt/graph"
	"github.com/bevrt/bevrt/ops"
	"github.com/bevrt/bevrt/ops/std"
	"github.com/bevrt/bevrt/tensor"
)

// convolveBeforeUpsampling serves the merges of a feature pyramid: a 1x1 convolution of a fine map
// joined to an enlarged coarse one. Mixing channels commutes with interpolating, so the coarse part
// is convolved while it is still small, and then enlarged to be the fine part's residual.
func convolveBeforeUpsampling(p ops.Patch) error {
	n := p.Node()
	layer, ok := pointwiseConv(n)
	if !ok {
		return nil
	}
	concat, joined, ok := ops.Producer[std.Concat](n.Inputs[0])
	if !ok || len(joined.Inputs) != 2 || std.Axis(concat.Axis, n.Inputs[0].Rank()) != 1 || p.Uses(n.Inputs[0]) != 1 {
		return nil
	}
	side := slices.IndexFunc(joined.Inputs, func(v *graph.Value) bool { return p.Uses(v) == 1 && enlargesImage(v) })
	if side < 0 {
		return nil
	}
	boundary, _ := joined.Inputs[0].Dim(1).Int()
	channels := []int{0, boundary, n.Inputs[1].Const.Dim(1)}
	weights := func(side int) *graph.Value {
		return p.Add(std.Slice{}, n.Inputs[1], integers(p, channels[side]), integers(p, channels[side+1]), integers(p, 1))
	}

	resize := joined.Inputs[side].Producer
	inputs := slices.Clone(resize.Inputs)
	inputs[0] = p.Add(ops.Fused{Op: layer.Op, Epilogue: ops.Epilogue{Scale: layer.Scale}}, inputs[0], weights(side))
	if resize.Input(resizeSizes) != nil {
		inputs[resizeSizes] = integers(p, n.Outputs[0].Shape.Ints(0)...)
	}
	layer.Residual = true
	p.Replace(p.Add(layer, slices.Concat(
		[]*graph.Value{joined.Inputs[1-side], weights(1 - side)}, n.Inputs[2:], []*graph.Value{p.Add(resize.Op, inputs...)})...))
	return nil
}

// pointwiseConv recognises a float32 convolution of static shape that only mixes channels, by
// constant weights, and has no residual.
func pointwiseConv(n *graph.Node) (ops.Fused, bool) {
	layer, ok := n.Op.(ops.Fused)
	if !ok {
		layer.Op, _ = n.Op.(ops.Fusable)
	}
	conv, ok := layer.Op.(std.Conv)
	if !ok || layer.Residual || conv.Group != 1 || n.Inputs[0].Type != tensor.Float32 || !n.Inputs[0].Static() || n.Inputs[1].Const == nil {
		return layer, false
	}
	spans := conv.Geometry(n.Inputs[0].Shape.Ints(0), n.Inputs[1].Const.Shape())
	return layer, !slices.ContainsFunc(spans[:], func(s std.Span) bool { return s.Kernel != 1 || s.Stride != 1 || s.In != s.Out })
}

// The optional inputs of Resize.
const resizeScales, resizeSizes = 2, 3

// enlargesImage reports that v is interpolated, channel by channel, from at most half as many pixels.
func enlargesImage(v *graph.Value) bool {
	op, n, ok := ops.Producer[std.Resize](v)
	if !ok || !v.Static() || !n.Inputs[0].Static() || len(op.Axes) > 0 || op.AspectPolicy != "stretch" ||
		op.Coordinates == "tf_crop_and_resize" || op.Coordinates == "tf_half_pixel_for_nn" {
		return false
	}
	from, to := n.Inputs[0].Shape.Ints(0), v.Shape.Ints(0)
	if from[1] != to[1] || from.Size() == 0 || to.Size() < 2*from.Size() {
		return false
	}
	if sizes := n.Input(resizeSizes); sizes != nil {
		return sizes.Const != nil && sizes.Const.Size() > 0
	}
	scales := n.Inputs[resizeScales].Const
	return scales != nil && tensor.Data[float64](scales.To(tensor.Float64))[1] == 1
}
