package cpu

// shareInside estimates the share of a filter's taps that meet the image, for an output of the given extent.
func (c *convolution) shareInside(out triple) float64 {
	share := 1.0
	for axis, taps := range c.kernel {
		reach, extent := taps/2*c.dilation[axis], max(out[axis], 1)*c.stride[axis]
		outside := float64(taps-1) / float64(taps) * float64(min((reach+c.dilation[axis])/2, extent)) / float64(extent)
		share *= 1 - outside
	}
	return share
}

// skipsPadding reports that so many taps are in the padding, as under wide dilation, that each should
// get a product of its own. The choice sets the result's rounding, so it ignores the thread count.
func (c *convolution) skipsPadding(out triple) bool {
	const leastInputs, mostInside = 128, 0.75
	return !c.transposed && c.groups == 1 && c.inputs >= leastInputs && c.inputs%lineFloats == 0 && c.shareInside(out) < mostInside
}

// multiplyByTap does the product g, whose rows of C are consecutive, with only the rows that each tap finds.
func (j *directJob) multiplyByTap(w *Worker, g Gemm, weights *Weights, column int) {
	pass := Gemm{M: g.M, N: g.N, C: g.C, Bias: g.Bias, Residual: g.Residual} // of no depth
	weights.multiplyPart(&pass, 0, column, nil)
	sources, targets, room := Scratch[int32](w, g.M), Scratch[int32](w, g.M), Scratch[float32](w, MultiplyRoom(g.M, g.K)+g.N)
	for tap := range g.Taps {
		one := Gemm{N: g.N, K: g.K, A: g.A, C: g.C, Accumulate: true}
		for row, pixel := range g.A.Index[tap*g.TapStep:][:g.M] {
			if sources[one.M], targets[one.M] = pixel, int32(row); pixel >= 0 {
				one.M++
			}
		}
		if one.A.Index, one.C.Index = sources, targets; one.M > 0 {
			one.Next = weights.panels.From((tap+1)%g.Taps*g.K, column).Data
			weights.multiplyPart(&one, tap*g.K, column, room)
		}
	}
	if g.Clamp {
		pass = Gemm{M: g.M, N: g.N, C: g.C, Accumulate: true, Clamp: true, Lo: g.Lo, Hi: g.Hi}
		weights.multiplyPart(&pass, 0, column, nil)
	}
}
