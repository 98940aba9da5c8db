package optimize

import (
	"math"
	"slices"

	"github.com/bevrt/bevrt/graph"
	"github.com/bevrt/bevrt/ops"
	"github.com/bevrt/bevrt/ops/std"
	"github.com/bevrt/bevrt/tensor"
)

// lowerIntegerProduct serves dynamic quantisation, in which MatMulInteger or ConvInteger is at once
// cast to float32. The exact sums are then not needed, so the fast kernels can do the product.
func lowerIntegerProduct(p ops.Patch) {
	n := p.Node()
	if n.Outputs[0].Type != tensor.Float32 || n.Inputs[0].Type != tensor.Int32 || p.Uses(n.Inputs[0]) != 1 {
		return
	}
	sums := n.Inputs[0]
	if _, cast, ok := ops.Producer[std.Cast](sums); ok && cast.Inputs[0].Type == tensor.Float64 && p.Uses(cast.Inputs[0]) == 1 {
		sums = cast.Inputs[0]
	}
	_, _, isConv := ops.Producer[std.Conv](sums)
	_, _, isMatMul := ops.Producer[std.MatMul](sums)
	if !isConv && !isMatMul || len(sums.Producer.Inputs) != 2 {
		return
	}
	layer := sums.Producer
	x, xOK := centredBytes(layer.Inputs[0])
	w, wOK := centredBytes(layer.Inputs[1])
	depth := layer.Inputs[0].Dim(-1)
	if isConv {
		depth = layer.Inputs[1].Shape[1:].Size()
	}
	if terms, known := depth.Int(); !xOK || !wOK || !known || terms > math.MaxInt32/(math.MaxUint8*math.MaxUint8) { // the sums might wrap
		return
	}
	weights := w.floats(p)
	oneZero := x.zero != nil && x.zero.Shape.Size().Is(1) && x.zero.Rank() <= x.levels.Rank()
	if !isMatMul || x.levels.Type != tensor.Uint8 || !oneZero || weights.Const == nil || weights.Rank() != 2 {
		p.Replace(p.Add(layer.Op, x.floats(p), weights))
		return
	}
	// With a constant zero point this is a layer that can sum integers. The real one comes after.
	const middle = 128
	product := p.Add(layer.Op, p.Add(std.DequantizeLinear{}, x.levels, number(p, 1), p.Const(tensor.Scalar[uint8](middle))), weights)
	shift := p.Add(std.Binary{Fn: std.Sub}, number(p, middle), p.Add(std.Reshape{}, p.Add(std.Cast{To: tensor.Float32}, x.zero), p.Const(tensor.Vector[int64](1))))
	totals := p.Add(std.Reduce{Fn: std.ReduceSum, Axes: []int{0}}, weights)
	p.Replace(p.Add(std.Binary{Fn: std.Add}, product, p.Add(std.Binary{Fn: std.Mul}, shift, totals)))
}

// centred is a factor of an integer product: levels, less an optional zero point.
type centred struct{ levels, zero *graph.Value }

// centredBytes takes v apart, if it is a difference of bytes.
func centredBytes(v *graph.Value) (c centred, ok bool) {
	if levels, zero, ok := binary(v, std.Sub); ok {
		c = centred{uncast(levels), uncast(zero)}
		low, high, ok := wholeRange(c.levels)
		zeroLow, zeroHigh, zeroOK := wholeRange(c.zero)
		return c, ok && zeroOK && max(high-zeroLow, zeroHigh-low) <= math.MaxUint8
	}
	c.levels = uncast(v)
	_, _, ok = wholeRange(c.levels)
	return c, ok
}

func uncast(v *graph.Value) *graph.Value {
	if _, n, ok := ops.Producer[std.Cast](v); ok {
		return n.Inputs[0]
	}
	return v
}

// wholeRange bounds the elements of v, if they are known to be whole numbers of at most 255 in size.
func wholeRange(v *graph.Value) (low, high float64, ok bool) {
	switch {
	case v.Const != nil && v.Const.Size() > 0 && v.Const.Size() <= v.Const.Window().Span():
		values := tensor.Values[float64](v.Const)
		return slices.Min(values), slices.Max(values), !slices.ContainsFunc(values, func(x float64) bool {
			return x != math.Trunc(x) || math.Abs(x) > math.MaxUint8
		})
	case v.Type == tensor.Int8:
		return math.MinInt8, math.MaxInt8, true
	}
	return 0, math.MaxUint8, v.Type == tensor.Uint8
}

func (c centred) floats(p ops.Patch) *graph.Value {
	values := p.Add(std.Cast{To: tensor.Float32}, c.levels)
	if c.zero == nil {
		return values
	}
	return p.Add(std.Binary{Fn: std.Sub}, values, p.Add(std.Cast{To: tensor.Float32}, c.zero))
}
