package cpu

import (
	"slices"

	"github.com/bevrt/bevrt/internal/simd"
	"github.com/bevrt/bevrt/tensor"
)

// tallFilter applies Winograd's method to a [stagedConv] down the image only: with so few channels,
// transforms along both axes would cost more than they save. Counted in strides the filter is four
// taps tall, as 7x7 is at stride 2, and five lines of output take eight products instead of twenty.
// The transforms are themselves small products.
type tallFilter struct {
	input  []float32 // points × points
	output []Panels  // for each line of a tile: the weight of each point, repeated for all channels
}

// The lines of output in a tile, and its points.
const tallTile, tallPoints = 5, 8

func (c *convolution) suitsTallFilter() bool {
	return Blocks(c.kernel[1], c.stride[1]) == len(simd.FourTaps.Filter[0]) && c.stride[1]*c.kernel[2]*c.inputs >= 32 && c.outputs >= 32
}

// newTallFilter also returns the filters that the points meet: each is one stride tall.
func newTallFilter(c *convolution, filters Matrix) (*tallFilter, Matrix) {
	f, form := &tallFilter{}, &simd.FourTaps
	for _, x := range slices.Concat(form.Input...) {
		f.input = append(f.input, float32(x))
	}
	for _, weights := range form.Output {
		line := Matrix{Data: tensor.Data[float32](tensor.Vector(weights...).To(tensor.Float32)), K: tallPoints, N: c.outputs, KStride: 1}
		f.output = append(f.output, line.PackInto(c.isa, Alloc[float32](line.PackedSize(c.isa))))
	}

	taps := c.stride[1] * c.kernel[2] // of one point
	points := Matrix{Taps: tallPoints * taps, K: c.inputs, N: c.outputs, TapStride: 1, Scale: filters.Scale}
	points.KStride, points.NStride = points.Taps, points.Taps*c.inputs
	for filter := range slices.Chunk(filters.Data[:c.outputs*c.inputs*filters.Taps], filters.Taps) {
		for tap := range points.Taps {
			sum := 0.0
			for i := tap % taps; i < len(filter); i += taps {
				sum += form.Filter[tap/taps][i/taps] * float64(filter[i])
			}
			points.Data = append(points.Data, float32(sum))
		}
	}
	return f, points
}

// convolveTall fills lines of output from staged ones. g is the product for one line of a filter that
// is one stride tall, and first is the first output pixel.
func (j *stagedJob) convolveTall(w *Worker, g Gemm, staged []float32, length, first, lines int) {
	// Products are made a run of pixels at a time, and combined in pieces that fit the first cache.
	const run, piece = 2 * RowMultiple, RowMultiple / 2
	width, starts, step := g.M, g.A.Index, j.stride[1]*length
	points, products := Scratch[float32](w, tallPoints*step), Scratch[float32](w, tallPoints*run*j.outputs)
	combine := Gemm{N: j.outputs, Taps: tallPoints, TapStep: run}
	j.finishing.apply(&combine, 0)
	for top := 0; top < lines; top += tallTile {
		transform := Gemm{
			M: tallPoints, N: step, K: tallPoints,
			A: Rows{Data: j.tall.input, Stride: tallPoints}, B: RowMajor(j.isa, staged[top*step:], step, step), C: Rows{Data: points, Stride: step},
		}
		transform.Run(j.isa)
		for left := 0; left < width; left += run {
			g.M, g.A.Index = min(run, width-left), starts[left:]
			pixel := func(line, x int) int { return first + (top+line)*j.out.extent[2] + left + x }
			for p := range tallPoints {
				g.A.Data, g.B = points[p*step:][:step], j.weights.From(p*g.Taps*g.K, 0)
				g.C = Rows{Data: products[p*run*j.outputs:], Stride: j.outputs}
				g.Fetch = j.out.rows(pixel(p, 0), nil, 0).Data
				if g.Fetch = g.Fetch[:min(g.M*j.out.pitch, len(g.Fetch))]; p >= tallTile {
					g.Fetch = nil
				}
				g.Run(j.isa)
			}
			for x := 0; x < g.M; x += piece {
				combine.M, combine.A = min(piece, g.M-x), Rows{Data: products[x*j.outputs:], Stride: j.outputs}
				for line := range min(tallTile, lines-top) {
					combine.B = j.tall.output[line]
					combine.C, combine.Residual = j.out.rows(pixel(line, x), nil, 0), j.residual.rows(pixel(line, x), nil, 0)
					combine.RunDepthwise(j.isa)
				}
			}
		}
	}
}
