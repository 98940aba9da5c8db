package simd

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/bevrt/bevrt/internal/seeded"
	"github.com/bevrt/bevrt/tensor"
)

func eachFormat(visit func(name string, isa ISA, f Format)) {
	for _, isa := range Available() {
		for f, name := range []string{BFloats: "bfloats", Bytes: "bytes", Shorts: "shorts", Normalised: "normalised"} {
			if f := Format(f); f != Floats && isa.For(f) == isa {
				visit(fmt.Sprintf("%v/%s", isa, name), isa, f)
			}
		}
	}
}

// narrowed converts a row-major matrix whose weights have steps of 1/4.
func narrowed(isa ISA, f Format, q Quantizer, b []float32, taps, k, n int) *Narrow {
	src := RowMajor(isa, b, n, n)
	w := NewNarrow(isa, f, q, Panels{Width: src.Width, Stride: src.Width}, taps, k, n, func(words int) []float32 { return make([]float32, words) })
	for column := 0; column < n; column += src.Width {
		w.Fill(src, column, slices.Repeat([]float32{0.25}, n), nil)
	}
	return w
}

func uniform(r *rand.Rand, n int, limit float32) []float32 {
	v := make([]float32, n)
	for i := range v {
		v[i] = (2*r.Float32() - 1) * limit
	}
	return v
}

// rounders returns what a format does to a value of A and of B, and the error that it may add,
// relative to the product of their lengths.
func rounders(f Format, q Quantizer) (a, b func(float32) float64, slack float64) {
	level := func(step float32, low, high int32) func(float32) float64 {
		return func(x float32) float64 {
			return min(max(math.RoundToEven(float64(x/step)), float64(low)), float64(high)) * float64(step)
		}
	}
	switch f {
	case BFloats:
		round := func(x float32) float64 { return float64(tensor.ToBF16(x).Float32()) }
		return round, round, 1e-6
	case Normalised:
		keep := func(x float32) float64 { return float64(x) }
		return keep, keep, 7e-5
	}
	return level(q.Step, q.Low, q.High), level(0.25, -128, 127), 2e-7
}

func TestNarrowGemmMatchesDefinition(t *testing.T) {
	eachFormat(func(name string, isa ISA, f Format) {
		t.Run(name, func(t *testing.T) {
			seeded.Check(t, func(t *rapid.T) { checkNarrowGemm(t, isa, f) })
		})
	})
}

func checkNarrowGemm(t *rapid.T, isa ISA, f Format) {
	r := rand.New(rand.NewPCG(rapid.Uint64().Draw(t, "seed"), 0))
	g := Gemm{M: 1 + r.IntN(26), N: 1 + r.IntN(140), K: 1 + r.IntN(40), Taps: 1 + r.IntN(3), Lo: -900, Hi: 2000}
	if r.IntN(16) == 0 { // deep enough for several passes
		g.M, g.N, g.K = 1+r.IntN(7), 1+r.IntN(70), 1281+r.IntN(300)
	}
	firstTap, q := r.IntN(2), Quantizer{Step: 0.3, Low: -r.Int32N(256)}
	if q.High = q.Low + 255; f == Normalised {
		g.Taps, firstTap = 1, 0
	}
	g.TapStep, g.Accumulate, g.Clamp = g.M, r.IntN(2) == 0, r.IntN(2) == 0
	b := uniform(r, (firstTap+g.Taps)*g.K*g.N, 34)
	w := narrowed(isa, f, q, b, firstTap+g.Taps, g.K, g.N)

	count := g.Taps * g.M
	a := drawRows(t, r, count, g.K)
	copy(a.Data, uniform(r, len(a.Data), 80))
	room := slices.Repeat([]float32{float32(math.NaN())}, w.Room(count, g.K))
	if f == Normalised || r.IntN(2) == 0 {
		g.A = w.Convert(room, a, count, g.K)
	} else {
		g.A = w.Convert(room, Rows{Data: a.Data, Stride: a.Stride}, count, g.K)
		g.A.Index = a.Index
	}
	if g.C = drawRows(t, r, g.M, g.N); r.IntN(2) == 0 {
		g.Bias = smallIntegers(r, g.N)
	}
	if r.IntN(2) == 0 {
		g.Residual = drawRows(t, r, g.M, g.N)
	}
	want, allowed := g.C, g.C
	want.Data, allowed.Data = slices.Clone(g.C.Data), make([]float32, len(g.C.Data))
	roundA, roundB, slack := rounders(f, q)
	for i := range g.M {
		c := rowAt(want, i, g.N)
		if !g.Accumulate {
			clear(c)
			copy(c, g.Bias)
		}
		for n := range c {
			var sum, squaresA, squaresB float64
			for tap := range g.Taps {
				for k, x := range rowAt(a, tap*g.M+i, g.K) {
					x, y := roundA(x), roundB(b[((firstTap+tap)*g.K+k)*g.N+n])
					sum, squaresA, squaresB = sum+x*y, squaresA+x*x, squaresB+y*y
				}
			}
			if c[n] += float32(sum) + rowAt(g.Residual, i, g.N)[n]; g.Clamp {
				c[n] = min(max(c[n], g.Lo), g.Hi)
			}
			rowAt(allowed, i, g.N)[n] = float32(2*slack*math.Sqrt(squaresA*squaresB) + 1e-5)
		}
	}
	g.RunNarrow(w, firstTap*g.K, 0)
	for i, got := range g.C.Data {
		if miss := got - want.Data[i]; !(max(miss, -miss) <= allowed.Data[i]) {
			t.Fatalf("%dx%dx%dx%d: value %d is %v, want %v ± %v", g.M, g.N, g.Taps, g.K, i, got, want.Data[i], allowed.Data[i])
		}
	}
}

// The largest sums neither saturate on the way, as pairs of byte products can, nor overflow.
func TestNarrowGemmAtItsLimits(t *testing.T) {
	const k = MaxNarrowDepth
	eachFormat(func(name string, isa ISA, f Format) {
		w := narrowed(isa, f, Quantizer{Step: 1, High: 255}, slices.Repeat([]float32{-32}, k), 1, k, 1)
		g := Gemm{M: 1, N: 1, K: k, C: Rows{Data: []float32{0}}}
		g.A = w.Convert(make([]float32, w.Room(1, k)), Rows{Data: slices.Repeat([]float32{255}, k)}, 1, k)
		g.RunNarrow(w, 0, 0)
		got, want := g.C.Data[0], float32(-32*255*k)
		if got != want && (f != Normalised || math.Abs(float64(got/want-1)) > 0.01) {
			t.Errorf("%s: got %v, want %v", name, got, want)
		}
	})
}

func TestNarrowFloatsPassNaN(t *testing.T) {
	eachFormat(func(name string, isa ISA, f Format) {
		w := narrowed(isa, f, Quantizer{Step: 1, High: 255}, []float32{1, 1}, 1, 2, 1)
		g := Gemm{M: 2, N: 1, K: 2, C: Rows{Data: make([]float32, 2), Stride: 1}}
		g.A = w.Convert(make([]float32, w.Room(2, 2)), Rows{Data: []float32{1, float32(math.NaN()), 0, 0}, Stride: 2}, 2, 2)
		g.RunNarrow(w, 0, 0)
		if c := g.C.Data; math.IsNaN(float64(c[0])) != (f == BFloats || f == Normalised) || c[1] != 0 {
			t.Errorf("%s: got %v", name, c)
		}
	})
}

func BenchmarkNarrowGemm(b *testing.B) {
	eachFormat(func(name string, isa ISA, f Format) {
		for _, s := range [][3]int{{96, 64, 64}, {96, 256, 256}, {96, 128, 1024}} {
			m, n, k := s[0], s[1], s[2]
			b.Run(fmt.Sprintf("%s/%dx%dx%d", name, m, n, k), func(b *testing.B) {
				r := rand.New(rand.NewPCG(1, 2))
				w := narrowed(isa, f, Quantizer{Step: 1, Low: -128, High: 127}, smallIntegers(r, k*n), 1, k, n)
				a, room := Rows{Data: smallIntegers(r, m*k), Stride: k}, tensor.Aligned[float32](w.Room(m, k))
				g := Gemm{M: m, N: n, K: k, C: Rows{Data: tensor.Aligned[float32](m * n), Stride: n}}
				for b.Loop() {
					g.A = w.Convert(room, a, m, k)
					g.RunNarrow(w, 0, 0)
				}
				b.ReportMetric(2*float64(m*n*k*b.N)/float64(b.Elapsed().Nanoseconds()), "GOP/s")
			})
		}
	})
}
