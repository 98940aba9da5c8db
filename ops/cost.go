package ops

import (
	"slices"

	"github.com/bevrt/bevrt/graph"
	"github.com/bevrt/bevrt/tensor"
)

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

// StaticFlops is [Flops] before a run. It returns false if a shape is not static.
func StaticFlops(op Op, inputs, outputs []*graph.Value) (float64, bool) {
	values := slices.Concat(inputs, outputs)
	if slices.ContainsFunc(values, func(v *graph.Value) bool { return v != nil && !v.Static() }) {
		return 0, false
	}
	shapes := make(tensor.List, len(values))
	for i, v := range values {
		if v != nil {
			shapes[i] = new(tensor.Tensor)
			shapes[i].Bind(v.Type, tensor.RowMajor(v.Shape.Ints(0)...), tensor.Storage{})
		}
	}
	return Flops(op, shapes[:len(inputs)], shapes[len(inputs):]), true
}
