package optimize

import (
	"github.com/bevrt/bevrt/graph"
	"github.com/bevrt/bevrt/ops"
	"github.com/bevrt/bevrt/ops/std"
	"github.com/bevrt/bevrt/tensor"
)

// binary returns the operands of v if fn computes it.
func binary(v *graph.Value, fn std.BinaryFn) (a, b *graph.Value, ok bool) {
	op, n, ok := ops.Producer[std.Binary](v)
	if !ok || op.Fn != fn {
		return nil, nil, false
	}
	return n.Inputs[0], n.Inputs[1], true
}

// withConstant is binary for a commutative fn with a constant operand, which comes second.
func withConstant(v *graph.Value, fn std.BinaryFn) (x, constant *graph.Value, ok bool) {
	if x, constant, ok = binary(v, fn); ok && x.Const != nil {
		x, constant = constant, x
	}
	return x, constant, ok && constant.Const != nil
}

// scalar returns the one element of a constant.
func scalar(v *graph.Value) (float32, bool) {
	if v.Const == nil || v.Const.Size() != 1 {
		return 0, false
	}
	return float32(tensor.Values[float64](v.Const)[0]), true
}

// perChannel returns a float32 constant as one value for each place on an axis of x,
// if that is how it broadcasts against x.
func perChannel(constant, x *graph.Value, axis int) ([]float32, bool) {
	channels, ok := x.Dim(axis).Int()
	if !ok || constant.Const == nil || constant.Type != tensor.Float32 || constant.Rank() > x.Rank() {
		return nil, false
	}
	fromEnd, size := (axis+x.Rank())%x.Rank()-x.Rank(), constant.Const.Size()
	if size != 1 && (size != channels || !constant.Dim(fromEnd).Is(channels)) {
		return nil, false
	}
	values, data := make([]float32, channels), tensor.Data[float32](constant.Const.Dense())
	for i := range values {
		values[i] = data[i%size]
	}
	return values, true
}

// maxChannels keeps a rule from allocating by an extent that a file merely declares.
const maxChannels = 1 << 20
