package cpu_test

import (
	"fmt"

	"github.com/bevrt/bevrt/accel/cpu"
)

// A filter of two taps reads each sample and the one before it; the first has none before it.
func ExampleGemm() {
	isa := cpu.ISAs()[0]
	filter := cpu.Matrix{Data: []float32{-1, 1, 0.5, 0.5}, Taps: 2, K: 1, N: 2, TapStride: 1, NStride: 2}
	out := make([]float32, 3*2)
	g := cpu.Gemm{
		M: 3, N: 2, K: 1, Taps: 2, TapStep: 3,
		A: cpu.Rows{Data: []float32{2, 6, 4}, Stride: 1, Index: []int32{-1, 0, 1, 0, 1, 2}},
		B: filter.PackInto(isa, make([]float32, filter.PackedSize(isa))),
		C: cpu.Rows{Data: out, Stride: 2},
	}
	g.Run(isa)
	fmt.Println(out)
	// Output: [2 1 4 4 -2 5]
}
