package std

import (
	"math"
	"slices"

	"github.com/bevrt/bevrt/graph"
	"github.com/bevrt/bevrt/ops"
	"github.com/bevrt/bevrt/tensor"
)

func normOps() []ops.Def {
	defs := []ops.Def{
		define("BatchNormalization", BatchNormalization{Epsilon: 1e-5}).Ignoring("momentum", "is_test"),
		define("LayerNormalization", LayerNormalization{Axis: -1, Epsilon: 1e-5}).Ignoring("stash_type"),
	}
	for _, op := range []ops.Op{Softmax{-1}, LogSoftmax{-1}, hardmax{-1}} {
		name := graph.OpName(op)
		defs = append(defs, composite(name, flattened{Op: op, Axis: 1}), define(name, op).Since(13))
	}
	return defs
}

// Softmax is exp(x) / Σ exp(x) along one axis.
type Softmax struct {
	Axis int `attr:"axis"`
}

// Infer keeps the type and shape.
func (s Softmax) Infer(c *ops.Check) error {
	c.Arity(1, 1)
	x := c.Input(0, tensor.Floats, "")
	c.Axis(s.Axis, x.Rank())
	c.Like(0, x)
	return c.Err()
}

// Reference subtracts each line's peak, so that nothing overflows.
func (s Softmax) Reference(c *ops.Call) error {
	mapLines(c, s.Axis, func(line []float64) {
		peak, sum := slices.Max(line), 0.0
		for i, v := range line {
			line[i] = math.Exp(v - peak)
			sum += line[i]
		}
		for i := range line {
			line[i] /= sum
		}
	})
	return nil
}

// LogSoftmax is the logarithm of [Softmax].
type LogSoftmax Softmax

// Infer keeps the type and shape.
func (s LogSoftmax) Infer(c *ops.Check) error { return Softmax(s).Infer(c) }

// Reference subtracts each line's log-sum-exp.
func (s LogSoftmax) Reference(c *ops.Call) error {
	mapLines(c, s.Axis, func(line []float64) {
		shift := total(ReduceLogSumExp, line)
		for i := range line {
			line[i] -= shift
		}
	})
	return nil
}

type hardmax Softmax

func (hardmax) String() string             { return "Hardmax" }
func (h hardmax) Infer(c *ops.Check) error { return Softmax(h).Infer(c) }

func (h hardmax) Reference(c *ops.Call) error {
	mapLines(c, h.Axis, func(line []float64) {
		peak := slices.Max(line)
		first := slices.IndexFunc(line, func(v float64) bool { return v == peak || math.IsNaN(v) })
		clear(line)
		line[first] = 1
	})
	return nil
}

// flattened is the softmax family before opset 13, where all axes from Axis on form one line.
type flattened struct {
	Op   ops.Op
	Axis int `attr:"axis"`
}

func (f flattened) Expand(p ops.Patch) error {
	b, in, err := operands(p, 1, 1)
	if err != nil {
		return err
	}
	x := in[0]
	if f.Axis == -1 || x.Ranked && f.Axis == x.Rank()-1 {
		return b.result(b.Add(f.Op, x))
	}
	return b.result(b.reshapeLike(b.Add(f.Op, b.Add(Flatten{Axis: f.Axis}, x)), x))
}

// BatchNormalization is (x − mean) / √(variance + Epsilon) · scale + bias along axis 1.
// Its inputs are x, scale, bias, mean and variance. Training mode is refused.
type BatchNormalization struct {
	Epsilon  float32 `attr:"epsilon"`
	Training bool    `attr:"training_mode,oneof=0"`
	Spatial  *int    `attr:"spatial,oneof=1"`
}

// Affine returns the scale and shift of each channel to which the four parameters amount.
func (op BatchNormalization) Affine(scale, bias, mean, variance *tensor.Tensor) (factor, shift []float32) {
	parameters := tensor.List{scale.Dense(), bias.Dense(), mean.Dense(), variance.Dense()}
	factor, shift = make([]float32, scale.Size()), make([]float32, scale.Size())
	for channel := range factor {
		a, b := op.affine(parameters, channel)
		factor[channel], shift[channel] = float32(a), float32(b)
	}
	return factor, shift
}

func (op BatchNormalization) affine(parameters tensor.List, channel int) (factor, shift float64) {
	get := func(i int) float64 { return element[float64](parameters[i], channel) }
	factor = get(0) / math.Sqrt(get(3)+float64(op.Epsilon))
	return factor, get(1) - get(2)*factor
}

// Infer requires one of each parameter per channel.
func (BatchNormalization) Infer(c *ops.Check) error {
	c.Arity(5, 5)
	x := c.Input(0, tensor.Floats, "[N,C,...]")
	for i := 1; i < 5; i++ {
		c.Input(i, tensor.Floats, "[C]")
	}
	c.Like(0, x)
	return c.Err()
}

// Reference scales and shifts each plane.
func (op BatchNormalization) Reference(c *ops.Call) error {
	images, channels, size := around(c.In(0).Shape(), 1)
	plane := ops.Scratch[float64](c, size)
	for channel := range channels {
		factor, shift := op.affine(c.Inputs()[1:], channel)
		for image := range images {
			start := (image*channels + channel) * size
			tensor.Load(plane, c.In(0), start)
			for i, v := range plane {
				plane[i] = v*factor + shift
			}
			tensor.Store(c.Out(0), start, plane)
		}
	}
	return nil
}

// LayerNormalization gives the elements from Axis on a mean of 0 and a variance of 1,
// multiplies by input 1 and adds the optional input 2, both broadcast. Its optional
// outputs 1 and 2 are the mean and the inverse of the standard deviation.
type LayerNormalization struct {
	Axis    int     `attr:"axis"`
	Epsilon float32 `attr:"epsilon"`
}

// Infer keeps the type and shape.
func (op LayerNormalization) Infer(c *ops.Check) error {
	c.Arity(2, 3)
	x := c.Input(0, tensor.Floats, "")
	broadcastsTo(c, 1, x)
	broadcastsTo(c, 2, x)
	statistics := reducedShape(c, x.Shape, ^AxisSet(0)<<c.Axis(op.Axis, x.Rank()), true)
	c.Like(0, x)
	c.Output(1, tensor.Float32, statistics...)
	c.Output(2, tensor.Float32, statistics...)
	return c.Err()
}

// Reference takes the variance about the mean, in a second pass.
func (op LayerNormalization) Reference(c *ops.Call) error {
	x := c.In(0)
	rows, extent, inner := around(x.Shape(), op.Axis)
	length := extent * inner
	row, parameter := ops.Scratch[float64](c, length), ops.Scratch[float64](c, length)
	var affine [2]tensor.Tensor
	for i, t := range c.Inputs()[1:] {
		if trailing := x.Shape()[Axis(op.Axis, x.Rank()):]; t != nil && t.Rank() <= len(trailing) {
			affine[i] = spread(c, t, trailing)
		} else if t != nil {
			affine[i] = spread(c, t, x.Shape())
		}
	}
	for r := range rows {
		tensor.Load(row, x, r*length)
		mean := total(ReduceSum, row) / float64(length)
		for i := range row {
			row[i] -= mean
		}
		inverse := 1 / math.Sqrt(total(ReduceSumSquare, row)/float64(length)+float64(op.Epsilon))
		for i := range row {
			row[i] *= inverse
		}
		for i, fn := range [...]BinaryFn{Mul, Add} {
			if c.In(i+1) != nil && length > 0 {
				tensor.Load(parameter, &affine[i], r*length%affine[i].Size())
				numberBlock(fn, row, parameter)
			}
		}
		store(c.Out(0), r*length, row...)
		store(c.Out(1), r, mean)
		store(c.Out(2), r, inverse)
	}
	return nil
}
