package ops

import (
	"math"

	"github.com/bevrt/bevrt/graph"
	"github.com/bevrt/bevrt/tensor"
)

// Fusable is an [Op] with one float32 output whose fast kernels apply an [Epilogue].
// The optimiser then folds the normalisation, bias, residual and ReLU after it.
type Fusable interface {
	Op
	// ChannelAxis is the output's channel axis; a negative one counts from the end.
	ChannelAxis() int
}

// Epilogue is the work done on each result before it is stored:
//
//	y = clamp(x·Scale[channel] + Shift[channel] + residual)
//
// Its zero value does nothing.
type Epilogue struct {
	// Scale and Shift have one value per channel, or are nil.
	Scale, Shift []float32
	// Residual says that a tensor of the output's shape is added: see [Call.Residual].
	Residual bool
	// Clamp limits the result to [Min, Max]. NaN stays NaN.
	Clamp    bool
	Min, Max float32
	// Each of these applies if it has a step, and only to a [Quantized] or a [Dequantize] operator.
	// Round rounds before the residual is added. The others make the residual and the output levels.
	Round, ResidualLevels, OutputLevels Quantizer
}

// Bounds returns the limits of the clamp, which are infinite if there is none.
func (e Epilogue) Bounds() (low, high float32) {
	if e.Clamp {
		return e.Min, e.Max
	}
	return float32(math.Inf(-1)), float32(math.Inf(1))
}

// Bias returns what to add to each channel once Scale is folded into the weights,
// given the operator's own bias, which may be nil.
func (e Epilogue) Bias(own []float32, channels int) []float32 {
	return e.BiasInto(make([]float32, channels), own)
}

// BiasInto is [Epilogue.Bias] in the caller's memory, for a bias that arrives at run time.
func (e Epilogue) BiasInto(bias, own []float32) []float32 {
	clear(bias[copy(bias, own):])
	for i := range bias {
		if e.Scale != nil {
			bias[i] *= e.Scale[i]
		}
		if e.Shift != nil {
			bias[i] += e.Shift[i]
		}
	}
	return bias
}

// Fused is an operator and its epilogue. A residual is the node's last input.
type Fused struct {
	Op Fusable
	Epilogue
}

func (f Fused) String() string {
	name := graph.OpName(f.Op)
	if f.Residual {
		name += "+Add"
	}
	if f.Clamp {
		name += "+Clip"
	}
	if f.OutputLevels.Step != 0 {
		name += "+Quantize"
	}
	return name
}

// Infer is the operator's own rule, with the residual held to the output's shape.
func (f Fused) Infer(c *Check) error {
	var residual *graph.Value
	if last := len(c.inputs) - 1; f.Residual {
		c.inputs, residual = c.inputs[:last], c.inputs[last]
	}
	if err := f.Op.Infer(c); err != nil {
		return err
	}
	out := c.outputs[0]
	if f.Residual && c.Require(residual.Type == f.ResidualLevels.Type() && residual.Rank() == out.Rank(), "the residual does not match the output") {
		for axis, d := range residual.Shape {
			out.Shape[axis] = c.Same(out.Shape[axis], d, "the extents of the output and the residual")
		}
	}
	if f.OutputLevels.Step != 0 {
		out.Type = tensor.Uint8
	}
	return c.Err()
}

// Reference runs the operator's reference kernel, then the epilogue.
func (f Fused) Reference(c *Call) error {
	given, levels := c.outputs, Output[uint8](c, 0)
	if f.OutputLevels.Step != 0 {
		c.outputs = tensor.List{tensor.Of(Scratch[float32](c, len(levels)), c.Out(0).Shape()...)}
		defer func() { c.outputs = given }()
	}
	if err := f.Op.Reference(c); err != nil {
		return err
	}
	out, residual := Output[float32](c, 0), f.ResidualLevels.values(c, c.Residual())
	channels, stride := c.Out(0).Dim(f.Op.ChannelAxis()), c.Out(0).Stride(f.Op.ChannelAxis())
	low, high := f.Bounds()
	for i, y := range out {
		if f.Scale != nil {
			y *= f.Scale[i/stride%channels]
		}
		if f.Shift != nil {
			y += f.Shift[i/stride%channels]
		}
		if y = f.Round.Round(y); f.Residual {
			y += residual[i]
		}
		if out[i] = min(max(y, low), high); f.OutputLevels.Step != 0 {
			levels[i] = f.OutputLevels.Level(out[i])
		}
	}
	return nil
}
