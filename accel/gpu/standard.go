package gpu

import (
	"github.com/bevrt/bevrt/ops"
	"github.com/bevrt/bevrt/ops/fused"
	"github.com/bevrt/bevrt/ops/std"
)

// standardKernel returns the kernel of a standard or fused operator, or nil.
func standardKernel(b *Build, op any) Kernel {
	switch op := op.(type) {
	case ops.Quantized:
		b.quantization = &op.Quantization
		return standardKernel(b, op.Fusable)
	case ops.Quantize:
		return levelsKernel(b, ops.Quantizer{}, op.To, 0)
	case ops.Dequantize:
		return levelsKernel(b, op.From, ops.Quantizer{}, op.Axis)
	case std.Unary, std.Binary, std.Where, std.Cast, std.Clip, fused.Chain:
		return elementwiseKernel(b)
	case ops.Copy:
		return copyKernel(b)
	case ops.Viewer:
		return viewKernel(b, op)
	case std.Concat:
		return concatKernel(b, op)
	case std.Softmax:
		return softmaxKernel(b, op.Axis, false)
	case std.LogSoftmax:
		return softmaxKernel(b, op.Axis, true)
	case std.LayerNormalization:
		return layerNormKernel(b, op)
	case normOfSum:
		return layerNormKernel(b, op.norm)
	case std.Reduce:
		return reduceKernel(b, op)
	case std.ArgReduce:
		return argReduceKernel(b, op)
	case std.MaxPool:
		return poolKernel(b, op.Pool, nil)
	case std.AveragePool:
		return poolKernel(b, op.Pool, &op)
	case std.Resize:
		return resizeKernel(b, op)
	case std.MatMul:
		return matMulKernel(b)
	case std.Conv:
		return convKernel(b, op)
	case std.ConvTranspose:
		return convTransposeKernel(b, op)
	case fused.Attention:
		return attentionKernel(b, op)
	case std.Gather:
		return gatherKernel(b, op)
	case std.GatherElements:
		return gatherElementsKernel(b, op)
	case std.GatherND:
		return gatherNDKernel(b, op)
	case std.ScatterND:
		return scatterNDKernel(b, op)
	case std.ScatterElements:
		return scatterElementsKernel(b, op)
	case std.TopK:
		return topKKernel(b, op)
	case std.NonZero:
		return nonZeroKernel(b)
	case std.Tile:
		return tileKernel(b)
	case std.Pad:
		return padKernel(b, op)
	case std.Range:
		return rangeKernel(b)
	case std.OneHot:
		return oneHotKernel(b, op)
	case std.GridSample:
		return gridSampleKernel(b, op)
	case std.QuantizeLinear:
		return quantizeKernel(b, op.Granularity)
	case std.DequantizeLinear:
		return quantizeKernel(b, op.Granularity)
	}
	return nil
}

// Rules lists the rewrites that suit the GPU's kernels, those of each [Lowerer] included.
func (*Device) Rules() []ops.Def {
	return []ops.Def{ops.Rule("lower-attention", lowerAttention), ops.Rule("norm-of-sum", fuseNormOfSum), ops.Rule("lower-for-gpu", lower)}
}

func lower(p ops.Patch) error {
	if op, ok := unfused(p.Node().Op).(Lowerer); ok {
		return op.LowerForGPU(p)
	}
	return nil
}

func unfused(op any) any {
	if fused, ok := op.(ops.Fused); ok {
		return fused.Op
	}
	return op
}
