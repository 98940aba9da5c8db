package ops

import (
	"math"
	"slices"

	"github.com/bevrt/bevrt/graph"
	"github.com/bevrt/bevrt/tensor"
)

// Quantizer rounds a value to a whole number of steps, with ties to even, and limits that level to
// [Low, High]. NaN becomes Low.
type Quantizer struct {
	Step      float32
	Low, High int32
}

// Valid reports that the step is positive and finite, and that the levels include zero and fit 8 bits.
func (q Quantizer) Valid() bool {
	return q.Step > 0 && q.Step <= math.MaxFloat32 && q.Low <= 0 && q.High >= 0 && q.High <= q.Low+math.MaxUint8
}

// Round returns the value of x's level. With no step it returns x.
func (q Quantizer) Round(x float32) float32 {
	if q.Step == 0 {
		return x
	}
	if x /= q.Step; !(x > float32(q.Low)) {
		x = float32(q.Low)
	}
	return float32(math.RoundToEven(float64(min(x, float32(q.High))))) * q.Step
}

// Quantization says how the two factors of a layer's product become 8-bit integers.
type Quantization struct {
	Input Quantizer
	// WeightSteps has a step for each output channel. A weight is from -128 to 127 of those.
	WeightSteps []float32
}

// Quantized is a convolution or a product that first rounds its input 0, and whose weights are
// whole steps already. A kernel can thus sum integers. The optimiser makes it from the
// QuantizeLinear and DequantizeLinear nodes before such a layer.
type Quantized struct {
	Fusable
	Quantization
}

func (q Quantized) String() string { return "Int8" + graph.OpName(q.Fusable) }

// Infer is the layer's own rule.
func (q Quantized) Infer(c *Check) error {
	c.Input(0, tensor.Float32, "")
	c.Require(q.Input.Valid(), "the quantisation of its input is out of range")
	return q.Fusable.Infer(c)
}

// Reference runs the layer's reference kernel on the rounded input.
func (q Quantized) Reference(c *Call) error {
	rounded := Scratch[float32](c, c.In(0).Size())
	for i, x := range Input[float32](c, 0) {
		rounded[i] = q.Input.Round(x)
	}
	given := c.inputs
	defer func() { c.inputs = given }()
	c.inputs = slices.Clone(given)
	c.inputs[0] = tensor.Of(rounded, given[0].Shape()...)
	return q.Fusable.Reference(c)
}

// Flops is that of the layer.
func (q Quantized) Flops(inputs, outputs tensor.List) float64 {
	return Flops(q.Fusable, inputs, outputs)
}
