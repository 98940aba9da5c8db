package ops

import "github.com/bevrt/bevrt/tensor"

// Costed is an [Op] that can count its arithmetic, for profiles.
type Costed interface {
	// Flops counts the operations of the direct algorithm, two for a multiply-add.
	// The tensors have their shapes, but may have no data in host memory.
	Flops(inputs, outputs tensor.List) float64
}

// Flops counts the arithmetic of one call. It is 0 for an operator that is not [Costed].
func Flops(op Op, inputs, outputs tensor.List) float64 {
	if fused, ok := op.(Fused); ok {
		op = fused.Op
	}
	if costed, ok := op.(Costed); ok && outputs[0] != nil {
		return costed.Flops(inputs, outputs)
	}
	return 0
}
