package cpu

import "github.com/bevrt/bevrt/internal/simd"

// Blend is weighted sums of rows on one thread, for use inside a [Job]. Fill it in and call Run(isa):
//
//	Dst[i][j] = Σ Weights[i*Terms+t] * Src[i*Terms+t][j] over t < Terms
//
// for i < Count and j < Columns, or that much more if Accumulate is set. Src and Dst are [Rows] that
// do not overlap, and Src has an Index. A row's result never depends on the other rows.
type Blend = simd.Blend

// Softmax works on each row of n values, on the calling thread. Neither slice is empty; dst may be src.
func Softmax(isa ISA, dst, src []float32, n int) { simd.Softmax(isa, dst, src, n) }

// Image is a channels-last map of at most MaxInt32 pixels: pixel (x, y) is the Channels values
// from Data[(y*Width+x)*Stride].
type Image struct {
	Data                            []float32
	Height, Width, Channels, Stride int
}

// Sampler reads an [Image] between its pixels. Fill in the points, then call [Sampler.Sample].
type Sampler struct {
	// X and Y are in pixel indices. What lies outside the image, or at NaN, reads as zeros.
	X, Y, Weight []float32

	isa     ISA
	index   []int32
	weights []float32
}

// NewSampler returns room for a number of points, in a worker's scratch memory.
func NewSampler(w *Worker, isa ISA, points int) Sampler {
	return Sampler{
		X: Scratch[float32](w, points), Y: Scratch[float32](w, points), Weight: Scratch[float32](w, points),
		isa: isa, index: Scratch[int32](w, 4*points), weights: Scratch[float32](w, 4*points),
	}
}

// Sample sets each of count rows of dst to the weighted sum of the bilinear samples at its points,
// of which row i has those from i*points on. With accumulate it adds to the rows instead.
func (s *Sampler) Sample(dst Rows, count, points int, image Image, accumulate bool) {
	simd.Corners(s.isa, s.index, s.weights, s.X[:count*points], s.Y, s.Weight, image.Height, image.Width)
	blend := Blend{
		Count: count, Terms: points, Columns: image.Channels, Weights: s.weights,
		Src: Rows{Data: image.Data, Stride: image.Stride, Index: s.index}, Dst: dst, Accumulate: accumulate,
	}
	blend.RunCorners(s.isa)
}
