package cpu

import (
	"math"
	"slices"

	"github.com/bevrt/bevrt/graph"
	"github.com/bevrt/bevrt/internal/simd"
	"github.com/bevrt/bevrt/ops"
	"github.com/bevrt/bevrt/ops/std"
	"github.com/bevrt/bevrt/tensor"
)

func layerNormKernel(b *Build, op std.LayerNormalization) ops.Kernel {
	x := b.In(0)
	line := x.Shape[std.Axis(op.Axis, x.Rank()):]
	if b.Out(0) == nil || b.Out(1) != nil || b.Out(2) != nil {
		return nil
	}
	f := lineNormalizer(b, line, op.Epsilon)
	if f == nil {
		return nil
	}
	order := tensor.Innermost(x.Rank(), x.Rank()-1)
	if len(line) == 1 {
		order = keepOrder(b)
	}
	at := slices.Index(order, x.Rank()-len(line))
	return linesKernel(b, order, at, at+len(line), f)
}

// lineNormalizer returns nil unless the gain and the bias are constant.
func lineNormalizer(b *Build, line graph.Shape, epsilon float32) lineFunc {
	const longest = 1 << 22 // the gain and bias are spelled out to this length at load
	isa, gain := b.ISA, b.In(1).Const
	n, static := line.Size().Int()
	if gain != nil && gain.Window().Span() == 1 && b.In(2) == nil && (!static || n > 2*alongChunk) {
		factor := tensor.Data[float32](gain)[0]
		b.In(1).Consumed = true
		return func(dst, src []float32, n int) {
			for at := 0; at < len(src); at += n {
				standardize(isa, dst[at:][:n], src[at:][:n], factor, epsilon)
			}
		}
	}
	computed := func(in *ops.Operand) bool { return in != nil && (in.Const == nil || in.Rank() > len(line)) }
	if !static || n > longest || slices.ContainsFunc(b.Inputs[1:], computed) {
		return nil
	}
	var affine [2][]float32
	for i := range affine {
		dense := tensor.New(tensor.Float32, line.Ints(0)...)
		if in := b.In(1 + i); in != nil {
			tensor.Copy(dense, in.Const.View(in.Const.Window().Broadcast(dense.Shape())))
			in.Consumed = true
		}
		affine[i] = tensor.Data[float32](dense)
	}
	return func(dst, src []float32, _ int) { simd.Normalize(isa, dst, src, affine[0], affine[1], epsilon) }
}

// standardize serves the long lines of instance and group normalisation. Their sums go a chunk at a
// time, which keeps them accurate.
func standardize(isa ISA, dst, src []float32, gain, epsilon float32) {
	var buffer [alongChunk]float32
	var sum, mean, scale [1]float32
	var total, squares float64
	for chunk := range slices.Chunk(src, alongChunk) {
		simd.FoldRows(isa, simd.Add, sum[:], chunk, len(chunk), 1)
		total += float64(sum[0])
	}
	mean[0] = float32(total / float64(len(src)))
	centred := func(chunk []float32) []float32 {
		simd.Map(isa, simd.Sub, buffer[:len(chunk)], chunk, mean[:])
		return buffer[:len(chunk)]
	}
	for chunk := range slices.Chunk(src, alongChunk) {
		d := centred(chunk)
		simd.Map(isa, simd.Mul, d, d, d)
		simd.FoldRows(isa, simd.Add, sum[:], d, len(d), 1)
		squares += float64(sum[0])
	}
	scale[0] = gain / float32(math.Sqrt(squares/float64(len(src))+float64(epsilon)))
	for chunk := range slices.Chunk(src, alongChunk) {
		simd.Map(isa, simd.Mul, dst[:len(chunk)], centred(chunk), scale[:])
		dst = dst[len(chunk):]
	}
}
