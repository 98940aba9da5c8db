package std

import "github.com/bevrt/bevrt/tensor"

// Flops implements [ops.Costed].
func (MatMul) Flops(inputs, outputs tensor.List) float64 {
	return 2 * float64(outputs[0].Size()) * float64(inputs[0].Dim(-1))
}

// Flops implements [ops.Costed].
func (Conv) Flops(inputs, outputs tensor.List) float64 {
	return 2 * float64(outputs[0].Size()) * float64(inputs[1].Shape()[1:].Size())
}

// Flops implements [ops.Costed].
func (ConvTranspose) Flops(inputs, _ tensor.List) float64 {
	return 2 * float64(inputs[0].Size()) * float64(inputs[1].Shape()[1:].Size())
}

// Flops counts the products alone, as for [Conv].
func (DeformConv) Flops(inputs, outputs tensor.List) float64 { return Conv{}.Flops(inputs, outputs) }

// Flops counts one operation for each tap that can lie inside the input.
func (p Pool) Flops(inputs, outputs tensor.List) float64 {
	flops := float64(outputs[0].Size())
	for axis, taps := range p.KernelShape {
		flops *= float64(min(taps, inputs[0].Dim(axis+2)))
	}
	return flops
}
