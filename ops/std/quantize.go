package std

import (
	"cmp"
	"math"

	"github.com/bevrt/bevrt/graph"
	"github.com/bevrt/bevrt/ops"
	"github.com/bevrt/bevrt/tensor"
)

func quantizeOps() []ops.Def {
	return []ops.Def{
		// Saturation is only a choice for 8-bit floats, which are not element types here.
		define("QuantizeLinear", QuantizeLinear{Granularity: Granularity{Axis: 1}}).Since(10).Ignoring("saturate"),
		define("DequantizeLinear", DequantizeLinear{Granularity: Granularity{Axis: 1}}).Since(10),
	}
}

const quantized = bytes | 1<<tensor.Int16 | 1<<tensor.Uint16

// Granularity says which elements of input 0 share a scale, input 1, and an optional
// zero point, input 2: all of them, each slice along Axis, or each block along Axis.
type Granularity struct {
	Axis      int `attr:"axis"`
	BlockSize int `attr:"block_size"`
}

func (g Granularity) check(c *ops.Check) (x, scale *graph.Value) {
	c.Arity(2, 3)
	x, scale = c.In(0), c.Input(1, tensor.Floats, "")
	if c.Has(2) {
		c.Same(c.In(2).Shape.Size(), scale.Shape.Size(), "the numbers of zero points and of scales")
	}
	switch {
	case !c.Require(g.BlockSize >= 0, `attribute "block_size" is negative`):
	case scale.Shape.Size().Is(1) || !scale.Static():
	case g.BlockSize == 0:
		c.Same(c.Input(1, tensor.Floats, "[_]").Dim(0), x.Dim(c.Axis(g.Axis, x.Rank())), "the number of scales and the axis")
	case c.Require(scale.Rank() == x.Rank(), "the input and its block scales differ in rank"):
		for axis, d := range x.Shape {
			if axis == c.Axis(g.Axis, x.Rank()) {
				d = d.Map(func(n int) int { return ceilDiv(n, g.BlockSize) })
			}
			c.Same(scale.Dim(axis), d, "the numbers of scales and of blocks")
		}
	}
	return x, scale
}

// apply makes output 0 by having f rewrite stretches of input 0. Element i of a stretch
// has the scale and the zero point at i·step.
func (g Granularity) apply(c *ops.Call, f func(values, scales, points []float64, step int)) {
	x, scales, points := c.In(0), floats(c, 1), floats(c, 2)
	if points == nil {
		points = zeros[float64](c, len(scales))
	}
	extent, inner := 1, x.Size()
	if len(scales) != 1 {
		_, extent, inner = around(x.Shape(), g.Axis)
	}
	buffer := ops.Scratch[float64](c, block)
	for start, size := 0, x.Size(); start < size; {
		row := start / inner
		values, parameter, step := buffer[:min(block, (row+1)*inner-start)], row%extent, 0
		if g.BlockSize > 0 && len(scales) != 1 {
			parameter, step = (row/extent*ceilDiv(extent, g.BlockSize)+row%extent/g.BlockSize)*inner+start%inner, 1
		}
		if g.BlockSize == 0 && inner == 1 { // the scales run along the last axis
			values, step = buffer[:min(block, extent-parameter)], 1
		}
		tensor.Load(values, x, start)
		f(values, scales[parameter:], points[parameter:], step)
		tensor.Store(c.Out(0), start, values)
		start += len(values)
	}
}

// QuantizeLinear is saturate(round(x / scale) + zero point), with ties to even.
type QuantizeLinear struct {
	Granularity
	OutputType tensor.Type `attr:"output_dtype"`
	Precision  tensor.Type `attr:"precision,oneof=0|1"`
}

// Infer takes the type from the zero point, or else from OutputType, or else is uint8.
func (q QuantizeLinear) Infer(c *ops.Check) error {
	x, _ := q.check(c)
	c.Input(0, tensor.Floats|1<<tensor.Int32, "")
	typ := cmp.Or(q.OutputType, tensor.Uint8)
	if c.Has(2) {
		typ = c.In(2).Type
	}
	if !quantized.Has(typ) || q.OutputType != tensor.Undefined && q.OutputType != typ {
		return c.Failf("it quantises to %v, want %v, the same in output_dtype and the zero point", typ, quantized)
	}
	c.Output(0, typ, x.Shape...)
	return c.Err()
}

// Reference divides in float32, since that decides the ties.
func (q QuantizeLinear) Reference(c *ops.Call) error {
	q.apply(c, func(values, scales, points []float64, step int) {
		for i, x := range values {
			values[i] = math.RoundToEven(float64(float32(x/scales[i*step]))) + points[i*step]
		}
		saturate(values, c.Out(0).Type())
	})
	return nil
}

// DequantizeLinear is (x − zero point) · scale.
type DequantizeLinear struct {
	Granularity
	OutputType tensor.Type `attr:"output_dtype,oneof=0|1|10|16"`
}

// Infer takes the type from OutputType, or else from the scale.
func (d DequantizeLinear) Infer(c *ops.Check) error {
	x, scale := d.check(c)
	c.Input(0, quantized|1<<tensor.Int32, "")
	if c.Has(2) {
		typed(c, 2, x, "")
	}
	c.Output(0, cmp.Or(d.OutputType, scale.Type), x.Shape...)
	return c.Err()
}

// Reference scales each element.
func (d DequantizeLinear) Reference(c *ops.Call) error {
	d.apply(c, func(values, scales, points []float64, step int) {
		for i, x := range values {
			values[i] = (x - points[i*step]) * scales[i*step]
		}
	})
	return nil
}
