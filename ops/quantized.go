package ops

import (
	"math"
	"slices"

	"github.com/bevrt/bevrt/graph"
	"github.com/bevrt/bevrt/tensor"
)

// Quantizer rounds a value to a whole number of steps, with ties to even, and limits that level to
// [Low, High]. NaN becomes Low. A tensor of levels is uint8, and counts from Low.
type Quantizer struct {
	Step      float32
	Low, High int32
}

// Valid reports that the step is positive and finite, and that the levels include zero and fit 8 bits.
func (q Quantizer) Valid() bool {
	return q.Step > 0 && q.Step <= math.MaxFloat32 && q.Low <= 0 && q.High >= 0 && q.High <= q.Low+math.MaxUint8
}

// Type is that of a tensor of its levels, or float32 if it has no step.
func (q Quantizer) Type() tensor.Type {
	if q.Step == 0 {
		return tensor.Float32
	}
	return tensor.Uint8
}

// Level returns the byte that stands for x.
func (q Quantizer) Level(x float32) uint8 {
	if x /= q.Step; !(x > float32(q.Low)) {
		return 0
	}
	return uint8(int32(math.RoundToEven(float64(min(x, float32(q.High))))) - q.Low)
}

// Value returns what a byte stands for.
func (q Quantizer) Value(level uint8) float32 { return float32(int32(level)+q.Low) * q.Step }

// Round returns the value of x's level. With no step it returns x.
func (q Quantizer) Round(x float32) float32 {
	if q.Step == 0 {
		return x
	}
	return q.Value(q.Level(x))
}

// values returns the elements of a tensor of q's type, dequantised in scratch memory if they are levels.
func (q Quantizer) values(c *Call, t *tensor.Tensor) []float32 {
	if q.Step == 0 {
		return tensor.Data[float32](t)
	}
	values := Scratch[float32](c, t.Size())
	for i, level := range tensor.Data[uint8](t) {
		values[i] = q.Value(level)
	}
	return values
}

func (q Quantizer) check(c *Check, input tensor.Type) *graph.Value {
	c.Require(q.Valid(), "its quantisation is out of range")
	return c.Input(0, input, "")
}

// Quantize makes levels of a float32 tensor.
type Quantize struct{ To Quantizer }

// Infer keeps the shape.
func (q Quantize) Infer(c *Check) error {
	c.Output(0, tensor.Uint8, q.To.check(c, tensor.Float32).Shape...)
	return c.Err()
}

// Reference rounds each element.
func (q Quantize) Reference(c *Call) error {
	levels := Output[uint8](c, 0)
	for i, x := range Input[float32](c, 0) {
		levels[i] = q.To.Level(x)
	}
	return nil
}

// Dequantize gives the values of a tensor of levels. With an [Epilogue] it is whatever else turns
// levels into levels element by element: a change of scale, a batch norm, a sum or a clamp.
type Dequantize struct {
	From Quantizer
	Axis int // of the channels
}

// ChannelAxis is Axis.
func (d Dequantize) ChannelAxis() int { return d.Axis }

// Infer keeps the shape.
func (d Dequantize) Infer(c *Check) error {
	c.Output(0, tensor.Float32, d.From.check(c, tensor.Uint8).Shape...)
	return c.Err()
}

// Reference scales each element.
func (d Dequantize) Reference(c *Call) error {
	copy(Output[float32](c, 0), d.From.values(c, c.In(0)))
	return nil
}

// Quantization says how the two factors of a layer's product become 8-bit integers.
type Quantization struct {
	Input Quantizer
	// WeightSteps has a step for each output channel. A weight is from -128 to 127 of those.
	WeightSteps []float32
}

// Quantized is a convolution or a product whose input 0 is levels, and whose float32 weights are
// whole steps. A kernel can thus sum integers. The optimiser makes it from the QuantizeLinear and
// DequantizeLinear nodes before such a layer. On the CPU the layer may also be a Resize, with no weights.
type Quantized struct {
	Fusable
	Quantization
}

func (q Quantized) String() string { return "Int8" + graph.OpName(q.Fusable) }

// Infer is the layer's own rule, for the values of its input.
func (q Quantized) Infer(c *Check) error {
	x := q.Input.check(c, tensor.Uint8)
	if c.Err() != nil {
		return c.Err()
	}
	x.Type = tensor.Float32 // in place, since a rule may not allocate
	defer func() { x.Type = tensor.Uint8 }()
	return q.Fusable.Infer(c)
}

// Reference runs the layer's reference kernel on the values of its input.
func (q Quantized) Reference(c *Call) error {
	given := c.inputs
	defer func() { c.inputs = given }()
	c.inputs = slices.Clone(given)
	c.inputs[0] = tensor.Of(q.Input.values(c, given[0]), given[0].Shape()...)
	return q.Fusable.Reference(c)
}

// Flops is that of the layer.
func (q Quantized) Flops(inputs, outputs tensor.List) float64 {
	return Flops(q.Fusable, inputs, outputs)
}
