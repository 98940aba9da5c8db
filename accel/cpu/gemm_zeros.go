package cpu

import "github.com/bevrt/bevrt/internal/simd"

// skipBelow is the percentage of non-zero values under which skipping the zeros is faster.
const skipBelow = 70

// WorthSkipping reports whether a product with constant weights should skip the zeros in its input,
// as a ReLU leaves them. It looks at a sample of the rows, the same for any number of threads.
func WorthSkipping(isa ISA, a Rows, rows, depth, columns int) bool {
	const samples, spread = 24, 0x9e3779b9 // the golden ratio: samples fall into no column of an image
	const run = 64
	if isa == simd.Portable || rows < 2*leastRows || !isa.CanSkipZeros(depth, columns) {
		return false
	}
	zeros := 0
	for i := range uint32(samples) {
		row := int(uint64(i*spread) * uint64(rows) >> 32)
		for _, x := range a.Data[row*a.Stride+int(i)*run%depth:][:run] {
			if x == 0 {
				zeros++
			}
		}
	}
	return zeros > samples*run*(100-skipBelow)/100
}
