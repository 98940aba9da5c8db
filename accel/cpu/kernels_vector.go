package cpu

import (
	"github.com/bevrt/bevrt/internal/simd"
	"github.com/bevrt/bevrt/ops"
	"github.com/bevrt/bevrt/ops/fused"
	"github.com/bevrt/bevrt/ops/std"
	"github.com/bevrt/bevrt/tensor"
)

// vectorKernel serves the standard operators that are bound by memory, and the fused ones.
func vectorKernel(b *Build) ops.Kernel {
	if kernel := chainKernel(b); kernel != nil {
		return kernel
	}
	switch op := b.Op.(type) {
	case ops.Copy:
		return copyKernel(b)
	case ops.Viewer:
		return viewKernel(b, op)
	case std.Concat:
		return concatKernel(b, op.Axis)
	case std.Cast:
		return castKernel(b)
	case std.QuantizeLinear, std.DequantizeLinear:
		return linearQuantizeKernel(b)
	case ops.Quantize:
		return quantizeKernel(b, op)
	case fused.Lookup:
		return lookupKernel(b, op)
	case ops.Dequantize:
		return dequantizeKernel(b, op)
	case std.MaxPool:
		if b.In(0).Type == tensor.Uint8 {
			return bytePoolKernel(b, op.Pool)
		}
	case std.Pad:
		return padKernel(b, op)
	case std.Binary:
		return indexArithmeticKernel(b, op)
	case std.Gather:
		return gatherKernel(b, op)
	case std.GatherND:
		return gatherNDKernel(op)
	}
	if b.In(0) == nil || b.In(0).Type != tensor.Float32 {
		return nil
	}
	switch op := b.Op.(type) {
	case fused.Attention:
		return attentionKernel(b, op)
	case std.Softmax:
		return softmaxKernel(b, op.Axis, simd.Softmax)
	case std.LogSoftmax:
		return softmaxKernel(b, op.Axis, simd.LogSoftmax)
	case std.ArgReduce:
		return argReduceKernel(b, op)
	case std.ScatterElements:
		return scatterElementsKernel(b, op)
	case std.ScatterND:
		return scatterNDKernel(b, op)
	case std.Cumulative:
		return cumSumKernel(b, op)
	case std.NonMaxSuppression:
		return suppressionKernel(b, op)
	case std.RoiAlign:
		return roiAlignKernel(b, op)
	case std.LayerNormalization:
		return layerNormKernel(b, op)
	case std.Reduce:
		return reduceKernel(b, op)
	case std.MaxPool:
		if b.Out(0) != nil && (b.Out(1) == nil || !op.ColumnMajor) {
			return poolKernel(b, op.Pool, nil)
		}
	case std.AveragePool:
		return poolKernel(b, op.Pool, &op)
	case std.TopK:
		return topKKernel(b, op)
	case std.GatherElements:
		return gatherElementsKernel(b, op)
	case std.GridSample:
		return gridKernel(b, op)
	case std.Resize:
		return resizeKernel(b, op)
	}
	return nil
}
