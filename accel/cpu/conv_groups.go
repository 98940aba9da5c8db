package cpu

// joinGroups makes groups that are narrower than a vector into fewer and wider ones, whose filters
// are zero between the channels of different groups. An infinite input may then give NaN in a neighbour.
func (c *convolution) joinGroups(filters []Matrix) []Matrix {
	joined := min(c.isa.Lanes()/c.outputs, c.groups)
	for joined > 1 && c.groups%joined != 0 {
		joined--
	}
	if joined < 2 || c.depthwise() {
		return filters
	}
	taps, inputs, outputs := c.kernel.size(), joined*c.inputs, joined*c.outputs
	wide := make([]Matrix, c.groups/joined)
	for group := range wide {
		m := Matrix{Data: make([]float32, taps*inputs*outputs), Taps: taps, K: inputs, N: outputs, TapStride: inputs * outputs, KStride: outputs, NStride: 1}
		for i, part := range filters[group*joined:][:joined] {
			part.copyBlock(m.Data[i*(c.inputs*outputs+c.outputs):], m.TapStride, m.KStride, 0, part.K, 0, part.N)
		}
		wide[group] = m
	}
	c.groups, c.inputs, c.outputs = len(wide), inputs, outputs
	return wide
}
