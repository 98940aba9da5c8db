package deformconv

import (
	"github.com/bevrt/bevrt/ops"
	"github.com/bevrt/bevrt/ops/std"
	"github.com/bevrt/bevrt/tensor"
)

// adoptStandard replaces ONNX's DeformConv where it is 2-D, float32, static and evenly padded.
func adoptStandard(p ops.Patch) error {
	n := p.Node()
	op, ok := n.Op.(std.DeformConv)
	if !ok {
		return nil
	}
	image, weight, offset, bias, mask := n.Input(0), n.Input(1), n.Input(2), n.Input(3), n.Input(4)
	if image.Rank() != 4 || image.Type != tensor.Float32 || !image.Shape[1:].Static() || weight.Const == nil || weight.Const.Size() == 0 ||
		mask == nil && !offset.Static() {
		return nil
	}
	geometry := std.Conv{Window: op.Window, Group: op.Group}.Geometry(image.Shape.Ints(1), weight.Const.Shape())
	h, w := geometry[std.Height], geometry[std.Width]
	if h.PadBegin != h.PadEnd || w.PadBegin != w.PadEnd || h.Out == 0 || w.Out == 0 {
		return nil
	}
	if mask == nil {
		shape, one := offset.Shape.Ints(0), tensor.Scalar[float32](1)
		shape[1] /= 2
		mask = p.Const(one.View(one.Window().Broadcast(shape)))
	}
	p.Replace(p.Add(DeformConv{
		Stride: []int{h.Stride, w.Stride}, Padding: []int{h.PadBegin, w.PadBegin}, Dilation: []int{h.Dilation, w.Dilation},
		Groups: op.Group, DeformGroups: op.OffsetGroup,
	}, image, offset, mask, weight, bias))
	return nil
}
