package calibrate

import (
	"errors"
	"math"

	"github.com/bevrt/bevrt/graph"
	"github.com/bevrt/bevrt/ops"
	"github.com/bevrt/bevrt/tensor"
)

// histogram counts values by their upper 16 bits. Such bins are under 1% wide, and need no first
// pass to find their range.
type histogram struct{}

const bins = 1 << 16

func (histogram) Infer(c *ops.Check) error {
	c.Input(0, tensor.Float32, "")
	c.Output(0, tensor.Float64, graph.Fixed(bins))
	return c.Err()
}

func (histogram) Reference(c *ops.Call) error {
	counts := ops.Output[float64](c, 0)
	clear(counts)
	for _, x := range ops.Input[float32](c, 0) {
		counts[math.Float32bits(x)>>16]++
	}
	return nil
}

// distance gives the squared length of the difference of two tensors, and that of the first.
type distance struct{}

func (distance) Infer(c *ops.Check) error {
	c.Input(0, tensor.Float32, "")
	c.Input(1, tensor.Float32, "")
	c.Output(0, tensor.Float64, graph.Fixed(2))
	return c.Err()
}

func (distance) Reference(c *ops.Call) error {
	var difference, length float64
	other := ops.Input[float32](c, 1)
	for i, x := range ops.Input[float32](c, 0) {
		difference += float64(x-other[i]) * float64(x-other[i])
		length += float64(x) * float64(x)
	}
	copy(ops.Output[float64](c, 0), []float64{difference, length})
	return nil
}

// inputRange is how a layer's input is rounded. Zero is level 0, and an input that is never negative
// is unsigned, which halves its step.
type inputRange struct {
	step           float32
	signed, unseen bool
}

// bestRange finds the range with the least squared error, which weighs a finer step against
// clipping the largest values.
func bestRange(counts []float64) (inputRange, error) {
	type bin struct{ magnitude, count float64 }
	var filled []bin
	var r inputRange
	var largest float64
	for i, count := range counts {
		middle := float64(math.Float32frombits(uint32(i)<<16 | 1<<15))
		switch {
		case count == 0 || math.Abs(middle) < 1e-30:
		case math.IsNaN(middle):
			return r, errors.New("its input is NaN or infinite for some sample")
		default:
			filled = append(filled, bin{math.Abs(middle), count})
			r.signed, largest = r.signed || middle < 0, max(largest, math.Abs(middle))
		}
	}
	if filled == nil {
		return inputRange{step: 1, unseen: true}, nil
	}
	top, least := float64(math.MaxUint8), math.Inf(1)
	if r.signed {
		top = math.MaxInt8
	}
	for limit := largest; limit > largest/16; limit *= 0.98 {
		step, loss := limit/top, 0.0
		for _, b := range filled {
			miss := max(b.magnitude-limit, min(b.magnitude, step/math.Sqrt(12)))
			loss += b.count * miss * miss
		}
		if loss < least {
			least, r.step = loss, float32(step)
		}
	}
	return r, nil
}
