package std

import (
	"fmt"

	"github.com/bevrt/bevrt/graph"
	"github.com/bevrt/bevrt/ops"
	"github.com/bevrt/bevrt/tensor"
)

func integerOps() []ops.Def {
	return []ops.Def{
		composite("MatMulInteger", matMulInteger{}).Since(10),
		composite("ConvInteger", convInteger{Group: 1}).Since(10),
		composite("QLinearMatMul", qLinearMatMul{}).Since(10),
		composite("QLinearConv", qLinearConv{Group: 1}).Since(10),
		composite("DynamicQuantizeLinear", dynamicQuantize{}).Since(11),
	}
}

// centred converts x and subtracts its optional zero point.
func (b builder) centred(x, zero *graph.Value, typ tensor.Type) *graph.Value {
	if zero == nil {
		return b.cast(x, typ)
	}
	return b.binary(Sub, b.cast(x, typ), b.cast(zero, typ))
}

// byteOperands is [rankedOperands] for an operator whose inputs 0 and weights are bytes.
func byteOperands(p ops.Patch, least, most, weights int) (builder, []*graph.Value, error) {
	b, in, err := rankedOperands(p, least, most)
	for _, i := range []int{0, weights} {
		if err == nil && !bytes.Has(in[i].Type) {
			err = fmt.Errorf("input %d is %v, want %v", i, in[i].Type, bytes)
		}
	}
	return b, in, err
}

// leading makes a vector of parameters run along the first of the last rank axes.
func (b builder) leading(parameter *graph.Value, rank int) *graph.Value {
	if parameter == nil || parameter.Rank() != 1 {
		return parameter
	}
	return b.along(parameter, 0, rank)
}

type matMulInteger struct{}

func (matMulInteger) Expand(p ops.Patch) error {
	b, in, err := byteOperands(p, 2, 4, 1)
	if err != nil {
		return err
	}
	rows := b.leading(in[2], min(in[0].Rank(), 2))
	return become(p, MatMul{}, b.centred(in[0], rows, tensor.Int32), b.centred(in[1], in[3], tensor.Int32))
}

// convInteger sums in float64, which is exact for bytes.
type convInteger Conv

func (k convInteger) Expand(p ops.Patch) error {
	b, in, err := byteOperands(p, 2, 4, 1)
	if err != nil {
		return err
	}
	weights := b.centred(in[1], b.leading(in[3], in[1].Rank()), tensor.Float64)
	return b.result(b.cast(b.Add(Conv(k), b.centred(in[0], in[2], tensor.Float64), weights), tensor.Int32))
}

type qLinearMatMul struct{}

func (qLinearMatMul) Expand(p ops.Patch) error {
	b, in, err := byteOperands(p, 8, 8, 3)
	if err != nil {
		return err
	}
	dequantized := func(x, scale, zero *graph.Value) *graph.Value {
		return b.binary(Mul, b.centred(x, zero, tensor.Float32), scale)
	}
	rank := min(in[0].Rank(), 2)
	y := b.Add(MatMul{}, dequantized(in[0], b.leading(in[1], rank), b.leading(in[2], rank)), dequantized(in[3], in[4], in[5]))
	return become(p, QuantizeLinear{Granularity: Granularity{Axis: -2}}, y, in[6], in[7])
}

type qLinearConv Conv

func (k qLinearConv) Expand(p ops.Patch) error {
	b, in, err := byteOperands(p, 8, 9, 3)
	if err != nil {
		return err
	}
	operands := []*graph.Value{b.Add(DequantizeLinear{}, in[0:3]...), b.Add(DequantizeLinear{}, in[3:6]...)}
	if bias := in[8]; bias != nil {
		operands = append(operands, b.Add(DequantizeLinear{}, bias, b.binary(Mul, in[1], in[4])))
	}
	return become(p, QuantizeLinear{}, b.Add(Conv(k), operands...), in[6], in[7])
}

// dynamicQuantize spreads the range of its input, with 0 included, over uint8.
type dynamicQuantize struct{}

func (dynamicQuantize) Expand(p ops.Patch) error {
	b, in, err := operands(p, 1, 1)
	if err != nil {
		return err
	}
	x := in[0]
	above := b.unary(Relu, b.Add(Reduce{Fn: ReduceMax}, x))
	below := b.unary(Relu, b.unary(Neg, b.Add(Reduce{Fn: ReduceMin}, x)))
	scale := b.binary(Div, b.plus(above, below), b.number(255, x))
	scale = b.keep(b.binary(Greater, scale, b.number(0, x)), scale, 1)
	zero := b.Add(QuantizeLinear{}, below, scale)
	return b.result(b.Add(QuantizeLinear{}, x, scale, zero), scale, zero)
}
