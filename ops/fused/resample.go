package fused

import "github.com/bevrt/bevrt/ops/std"

// Resample is a Resize as the layer of an [ops.Quantized], which has no weights. Between levels and
// levels, its float32 values then never leave the cache.
type Resample struct{ std.Resize }

// ChannelAxis is that of an image.
func (Resample) ChannelAxis() int { return 1 }
