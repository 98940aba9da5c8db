package simd

import (
	"fmt"
	"math/rand/v2"
	"testing"
)

func BenchmarkGemm(b *testing.B) {
	for _, isa := range Available() {
		for _, s := range [][3]int{{96, 16, 16}, {96, 32, 32}, {96, 48, 64}, {120, 64, 64}, {120, 256, 64}, {120, 64, 256}, {120, 128, 128}, {120, 256, 256}, {120, 128, 1024}} {
			m, n, k := s[0], s[1], s[2]
			b.Run(fmt.Sprintf("%v/%dx%dx%d", isa, m, n, k), func(b *testing.B) {
				r, width := rand.New(rand.NewPCG(1, 2)), isa.PanelWidth(n)
				g := Gemm{
					M: m, N: n, K: k,
					A: Rows{Data: smallIntegers(r, m*k), Stride: k},
					B: Panels{Data: smallIntegers(r, k*n), Width: width, Stride: width, Step: k * width},
					C: Rows{Data: make([]float32, m*n), Stride: n},
				}
				measure := func(name string, run func()) {
					b.Run(name, func(b *testing.B) {
						for b.Loop() {
							run()
						}
						b.ReportMetric(2*float64(m*n*k*b.N)/float64(b.Elapsed().Nanoseconds()), "GFLOP/s")
					})
				}
				measure("plain", func() { g.Run(isa) })
				if isa.CanPair(k, n) {
					width := isa.PairedWidth()
					paired, room := Pair(isa, Panels{g.B.Data, width, width, k * width}, k, n), make([]float32, PairedRoom(m, k))
					measure("paired", func() { g.RunPaired(isa, paired, room) })
				}
			})
		}
	}
}
