package cpu

import "github.com/bevrt/bevrt/internal/simd"

// PixelRow resamples a picture of bytes, one row at a time, for use inside a [Job]. Fill it in and
// call Run(isa). Each output blends the two pixels that Columns names in the rows Upper and Lower,
// the latter with the weight Down. Plane k of Dst gets (level − Mean[k])·Scale[k] for the byte at
// Channels[k], which is below [PixelWord]. Both rows must have Columns.Reach() bytes.
type PixelRow = simd.PixelRow

// PixelColumns says which two pixels of a row each output of a [PixelRow] blends.
type PixelColumns = simd.PixelColumns

// PixelWord is the most bytes that a pixel may have.
const PixelWord = simd.PixelWord

// NewPixelColumns takes the byte offsets of each output's two pixels, and the weight of the
// second. The slices have one length, which is not zero, and it keeps them.
func NewPixelColumns(near, far []int32, across []float32) PixelColumns {
	return simd.NewPixelColumns(near, far, across)
}
