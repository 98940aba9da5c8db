package simd

import (
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"pgregory.net/rapid"
)

// smallIntegers makes values whose products and sums are exact, so results compare bit for bit.
func smallIntegers(r *rand.Rand, n int) []float32 {
	v := make([]float32, n)
	for i := range v {
		v[i] = float32(r.IntN(9) - 4)
	}
	return v
}

func drawRows(t *rapid.T, r *rand.Rand, count, width int) Rows {
	stride := width + rapid.IntRange(1, 3).Draw(t, "gap")
	rows := Rows{Data: smallIntegers(r, (count-1)*stride+width), Stride: stride}
	if rapid.Bool().Draw(t, "indexed") {
		for _, i := range r.Perm(count + 2)[:count] {
			rows.Index = append(rows.Index, int32(i-1)) // includes one before and one past the end
		}
	}
	return rows
}

func rowAt(r Rows, i, width int) []float32 {
	if r.Index != nil {
		i = int(r.Index[i])
	}
	if i < 0 || i*r.Stride+width > len(r.Data) {
		return make([]float32, width)
	}
	return r.Data[i*r.Stride:][:width]
}

func TestGemmMatchesDefinition(t *testing.T) {
	for _, isa := range Available() {
		t.Run(isa.String(), rapid.MakeCheck(func(t *rapid.T) {
			r := rand.New(rand.NewPCG(rapid.Uint64().Draw(t, "seed"), 0))
			g := Gemm{M: 1 + r.IntN(26), N: 1 + r.IntN(140), K: r.IntN(19), Taps: 1 + r.IntN(3), Lo: -9, Hi: 20}
			run, depthwise := g.Run, false
			switch r.IntN(8) {
			case 0, 1:
				run, depthwise, g.K = g.RunDepthwise, true, 1
			case 2:
				run, g.Taps, g.K, g.N = g.RunSkippingZeros, 1, skipDepth*(1+r.IntN(3)), isa.SkipColumns()*(1+r.IntN(2))
			case 3: // deep enough for several passes
				g.K = 200 + r.IntN(700)
			}
			width := g.K
			if depthwise {
				width = g.N
			}
			g.Blocked = r.IntN(2) == 0
			g.TapStep, g.Accumulate, g.Clamp = g.M+r.IntN(2), r.IntN(2) == 0, r.IntN(2) == 0
			g.A, g.C = drawRows(t, r, g.Taps*g.TapStep, width), drawRows(t, r, g.M, g.N)
			g.B = RowMajor(isa, smallIntegers(r, g.Taps*g.K*g.N), g.N, g.N)
			if w := g.B.Width; isa.CanSkipZeros(g.K, g.N) || r.IntN(2) == 0 {
				g.B = Panels{smallIntegers(r, g.Taps*g.K*(g.N+w)), w, w, g.Taps * g.K * w}
			}
			if r.IntN(2) == 0 {
				g.Bias = smallIntegers(r, g.N)
			}
			if r.IntN(2) == 0 {
				g.Residual = drawRows(t, r, g.M, g.N)
			}
			want := Rows{slices.Clone(g.C.Data), g.C.Stride, g.C.Index}
			for i := range g.M {
				c := rowAt(want, i, g.N)
				if !g.Accumulate {
					clear(c)
					copy(c, g.Bias)
				}
				for n := range c {
					for tap := range g.Taps {
						row := rowAt(g.A, tap*g.TapStep+i, width)
						if depthwise {
							row = row[n : n+1]
						}
						for k, a := range row {
							c[n] += a * g.B.Data[n/g.B.Width*g.B.Step+(tap*g.K+k)*g.B.Stride+n%g.B.Width]
						}
					}
					c[n] += rowAt(g.Residual, i, g.N)[n]
					if g.Clamp {
						c[n] = min(max(c[n], g.Lo), g.Hi)
					}
				}
			}
			run(isa)
			if !slices.Equal(g.C.Data, want.Data) {
				t.Fatalf("%dx%dx%d: got %v, want %v", g.M, g.N, g.K, g.C.Data, want.Data)
			}
		}))
	}
}

// After 2^24, a plain sum no longer notices ones; the later blocks of a blocked sum still count.
func TestBlockedGemmKeepsSmallTerms(t *testing.T) {
	const depth = 4 * blockDepth
	ones := slices.Repeat([]float32{1}, depth)
	for _, isa := range Available() {
		c := []float32{0}
		g := Gemm{M: 1, N: 1, K: depth, Blocked: true, A: Rows{Data: slices.Clone(ones)}, B: RowMajor(isa, ones, 1, 1), C: Rows{Data: c}}
		g.A.Data[0] = 1 << 24
		if g.Run(isa); c[0] != 1<<24+3*blockDepth {
			t.Errorf("%v: got %v, want %v", isa, c[0], 1<<24+3*blockDepth)
		}
	}
}

func TestGemmClampPassesNaN(t *testing.T) {
	for _, isa := range Available() {
		c := make([]float32, 2)
		g := Gemm{
			M: 2, N: 1, K: 1, Clamp: true, Hi: 6,
			A: Rows{Data: []float32{float32(math.NaN()), 7}, Stride: 1},
			B: RowMajor(isa, []float32{1}, 1, 1),
			C: Rows{Data: c, Stride: 1},
		}
		if g.Run(isa); !math.IsNaN(float64(c[0])) || c[1] != 6 {
			t.Errorf("%v: got %v, want [NaN 6]", isa, c)
		}
	}
}
