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
	// RoundFirst rounds before the residual is added, and RoundLast after the clamp, each if it has
	// a step. Only a [Quantized] operator is given them.
	RoundFirst, RoundLast Quantizer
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
	bias := make([]float32, channels)
	copy(bias, own)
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
	if f.RoundFirst.Step != 0 || f.RoundLast.Step != 0 {
		name += "+Round"
	}
	return name
}

// Infer is the operator's own rule, with the residual held to the output's shape.
func (f Fused) Infer(c *Check) error {
	if !f.Residual {
		return f.Op.Infer(c)
	}
	last := len(c.inputs) - 1
	residual := c.inputs[last]
	c.inputs = c.inputs[:last]
	if err := f.Op.Infer(c); err != nil {
		return err
	}
	out := c.outputs[0]
	if c.Require(residual.Type == out.Type && residual.Rank() == out.Rank(), "the residual does not match the output") {
		for axis, d := range residual.Shape {
			out.Shape[axis] = c.Same(out.Shape[axis], d, "the extents of the output and the residual")
		}
	}
	return c.Err()
}

// Reference runs the operator's reference kernel, then the epilogue.
func (f Fused) Reference(c *Call) error {
	if err := f.Op.Reference(c); err != nil {
		return err
	}
	out, residual := Output[float32](c, 0), tensor.Data[float32](c.Residual())
	channels, stride := c.Out(0).Dim(f.Op.ChannelAxis()), c.Out(0).Stride(f.Op.ChannelAxis())
	low, high := f.Bounds()
	for i, y := range out {
		if f.Scale != nil {
			y *= f.Scale[i/stride%channels]
		}
		if f.Shift != nil {
			y += f.Shift[i/stride%channels]
		}
		if y = f.RoundFirst.Round(y); f.Residual {
			y += residual[i]
		}
		out[i] = f.RoundLast.Round(min(max(y, low), high))
	}
	return nil
}
