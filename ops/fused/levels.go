package fused

import (
	"github.com/bevrt/bevrt/ops"
	"github.com/bevrt/bevrt/ops/std"
	"github.com/bevrt/bevrt/tensor"
)

// Resample is a Resize as the layer of an [ops.Quantized], which has no weights. Between levels and
// levels, its float32 values then never leave the cache.
type Resample struct{ std.Resize }

// ChannelAxis is that of an image.
func (Resample) ChannelAxis() int { return 1 }

// Lookup is any element-wise function from levels to levels, such as a quantised activation.
type Lookup struct{ Table [256]uint8 }

// Infer keeps the shape.
func (Lookup) Infer(c *ops.Check) error {
	c.Like(0, c.Input(0, tensor.Uint8, ""))
	return c.Err()
}

// Reference looks up each element.
func (l Lookup) Reference(c *ops.Call) error {
	out := ops.Output[uint8](c, 0)
	for i, level := range ops.Input[uint8](c, 0) {
		out[i] = l.Table[level]
	}
	return nil
}
