package cpu

import (
	"github.com/bevrt/bevrt/internal/simd"
	"github.com/bevrt/bevrt/ops"
	"github.com/bevrt/bevrt/ops/std"
)

// filter lists the taps of each output along one axis, without those of zero weight.
type filter struct {
	starts, offsets []int
	weights         []float32
	widest          int // the most taps of one output
}

func newFilter(c *ops.Call, s std.Sampling, stride int) filter {
	width := s.Width()
	f := filter{ops.Scratch[int](c, s.Out+1), ops.Scratch[int](c, s.Out*width)[:0], ops.Scratch[float32](c, s.Out*width)[:0], 0}
	positions, weights := ops.Scratch[int](c, width), ops.Scratch[float64](c, width)
	f.starts[0] = 0
	for output := range s.Out {
		s.Taps(output, positions, weights)
		for k, weight := range weights {
			if weight != 0 {
				f.offsets, f.weights = append(f.offsets, positions[k]*stride), append(f.weights, float32(weight))
			}
		}
		f.starts[output+1], f.widest = len(f.offsets), max(f.widest, len(f.offsets)-f.starts[output])
	}
	return f
}

func (f *filter) taps(output, channels int) simd.Taps {
	from, to := f.starts[output], f.starts[output+1]
	return simd.Taps{Offsets: f.offsets[from:to], Weights: f.weights[from:to], Scale: 1, Count: 1, N: channels}
}

// blend spells the filter for a whole row of pixels. Outputs with fewer taps get absent ones.
func (f filter) blend(c *ops.Call, channels int) Blend {
	b := Blend{Count: len(f.starts) - 1, Terms: f.widest, Columns: channels}
	b.Src, b.Weights = Rows{Stride: channels, Index: ops.Scratch[int32](c, b.Count*b.Terms)}, ops.Scratch[float32](c, b.Count*b.Terms)
	for i := range b.Weights {
		b.Src.Index[i], b.Weights[i] = -1, 0
		if tap := f.starts[i/b.Terms] + i%b.Terms; tap < f.starts[i/b.Terms+1] {
			b.Src.Index[i], b.Weights[i] = int32(f.offsets[tap]), f.weights[tap]
		}
	}
	return b
}
