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
