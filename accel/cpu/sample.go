package cpu

import (
	"github.com/bevrt/bevrt/internal/simd"
	"github.com/bevrt/bevrt/tensor"
)

// Blend is weighted sums of rows on one thread, for use inside a [Job]. Fill it in and call Run(isa):
//
//	Dst[i][j] = Σ Weights[i*Terms+t] * Src[i*Terms+t][j] over t < Terms
//
// for i < Count and j < Columns, or that much more if Accumulate is set. Src and Dst are [Rows] that
// do not overlap, and Src has an Index. A row's result never depends on the other rows.
type Blend = simd.Blend

// Softmax works on each row of n values, on the calling thread. Neither slice is empty; dst may be src.
func Softmax(isa ISA, dst, src []float32, n int) { simd.Softmax(isa, dst, src, n) }

// Sampler reads a channels-last image between its pixels. Fill in the points and call
// [Sampler.Locate]; then [Sampler.Sample] reads any channels at them.
type Sampler struct {
	// X and Y are in pixel indices. What lies outside the image, or at NaN, reads as zeros.
	X, Y, Weight []float32

	isa     ISA
	index   []int32
	weights []float32
	located int
}

// NewSampler returns room for a number of points, in a worker's scratch memory.
func NewSampler(w *Worker, isa ISA, points int) Sampler {
	return Sampler{
		X: Scratch[float32](w, points), Y: Scratch[float32](w, points), Weight: Scratch[float32](w, points),
		isa: isa, index: Scratch[int32](w, 4*points), weights: Scratch[float32](w, 4*points),
	}
}

// Locate finds the neighbours of the first points, in an image of at most MaxInt32 pixels.
func (s *Sampler) Locate(points, height, width int) {
	s.located = points
	simd.Corners(s.isa, s.index, s.weights, s.X[:points], s.Y, s.Weight, height, width)
}

// Prefetch starts loading what Sample will read. It pays for an image that the cache cannot hold.
func (s *Sampler) Prefetch(image Rows, channels int) {
	image.Index = s.index[:4*s.located]
	image.Prefetch(s.isa, channels)
}

// Sample sets each row of dst to the weighted sum of the samples at the next terms points or, with
// accumulate, adds that. The image has a row for each pixel, in row-major order, and no Index.
func (s *Sampler) Sample(dst, image Rows, channels, terms int, accumulate bool) {
	image.Index = s.index
	blend := Blend{Count: s.located / terms, Terms: terms, Columns: channels, Src: image, Dst: dst, Weights: s.weights, Accumulate: accumulate}
	blend.RunCorners(s.isa)
}

// PixelRows views image n of a pitched channels-last tensor [N,C,H,W] as one row a pixel, from a
// pixel and a channel on. A tensor that is nil or empty has no rows.
func PixelRows(t *tensor.Tensor, n, pixel, channel int) Rows {
	if t == nil || t.Size() == 0 {
		return Rows{}
	}
	pitch := pitchOf(t, []int{2, 3}, t.Dim(1))
	return Rows{Data: tensor.Data[float32](t)[n*t.Stride(0)+pixel*pitch+channel:], Stride: pitch}
}
