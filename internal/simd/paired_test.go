package simd

import (
	"math"
	"math/rand/v2"
	"slices"
	"testing"
)

// pairedProblem is a product whose rows, terms and columns have sizes far apart, as in trained networks.
type pairedProblem struct {
	m, k, n int
	a       []float32
	b       Panels
}

func newPairedProblem(r *rand.Rand, isa ISA, m, k, panels int) pairedProblem {
	width := isa.PairedWidth()
	p := pairedProblem{m, k, panels * width, make([]float32, m*k), Panels{make([]float32, k*panels*width), width, width, k * width}}
	sizes := func(count int, spread float64) []float64 {
		list := make([]float64, count)
		for i := range list {
			list[i] = math.Exp(spread * r.NormFloat64())
		}
		return list
	}
	rows, terms, columns := sizes(m, 10), sizes(k, 2), sizes(p.n, 3)
	rows[0], columns[1] = 0, 0
	for i := range p.a {
		p.a[i] = float32(max(r.NormFloat64()+0.5, 0) * rows[i/k] * terms[i%k])
	}
	for i := range p.b.Data {
		p.b.Data[i] = float32(r.NormFloat64() / terms[i/width%k] * columns[i/p.b.Step*width+i%width])
	}
	return p
}

// exact returns a result in float64, and the size of a sum of its terms with random signs.
func (p *pairedProblem) exact(i, n, from, to int) (sum, size float64) {
	for k := from; k < to; k++ {
		term := float64(p.a[i*p.k+k]) * float64(p.b.From(k, n).Data[n%p.b.Width])
		sum, size = sum+term, size+term*term
	}
	return sum, math.Sqrt(size)
}

func (p *pairedProblem) pair(isa ISA) *Paired {
	b := p.b
	b.Data = slices.Clone(b.Data)
	return Pair(isa, b, p.k, p.n)
}

func TestPairedIsAsAccurateAsAPlainSum(t *testing.T) {
	for _, isa := range Available() {
		r := rand.New(rand.NewPCG(5, 6))
		for _, k := range []int{64, 80, 256, 1312} {
			p := newPairedProblem(r, isa, 13, k, 2)
			rms := func(run func(g *Gemm)) float64 {
				g := Gemm{M: p.m, N: p.n, K: k, A: Rows{Data: p.a, Stride: k}, B: p.b, C: Rows{Data: make([]float32, p.m*p.n), Stride: p.n}}
				run(&g)
				total := 0.0
				for i, got := range g.C.Data {
					if want, size := p.exact(i/p.n, i%p.n, 0, k); float64(got) != want {
						total += math.Pow((float64(got)-want)/size, 2)
					}
				}
				return math.Sqrt(total / float64(len(g.C.Data)))
			}
			plain := rms(func(g *Gemm) { g.Run(isa) })
			paired := rms(func(g *Gemm) { g.RunPaired(isa, p.pair(isa), make([]float32, PairedRoom(p.m, k))) })
			t.Logf("%v, %d terms: the error is %.2g paired and %.2g plain", isa, k, paired, plain)
			if !(paired < 2.5*plain) {
				t.Fail()
			}
		}
	}
}

// Threads divide rows in many ways, so a row's place must not show in its result.
func TestPairedRowsAreAlike(t *testing.T) {
	for _, isa := range Available() {
		p := newPairedProblem(rand.New(rand.NewPCG(3, 4)), isa, 2, 160, 1)
		const rows = 2 * mostTileRows
		g := Gemm{M: rows, N: p.n, K: p.k, A: Rows{Data: p.a[p.k:]}, C: Rows{Data: make([]float32, rows*p.n), Stride: p.n}}
		g.RunPaired(isa, p.pair(isa), make([]float32, PairedRoom(rows, p.k)))
		if !slices.Equal(g.C.Data[p.n:], g.C.Data[:(rows-1)*p.n]) {
			t.Errorf("%v: equal rows give different sums", isa)
		}
	}
}

func TestPairedPartsAndEpilogue(t *testing.T) {
	for _, isa := range Available() {
		r := rand.New(rand.NewPCG(7, 8))
		for m := 1; m < 12; m++ {
			p := newPairedProblem(r, isa, m, 128, 5)
			from, to, first, n := 16*r.IntN(3), 128-16*r.IntN(3), p.b.Width, 4*p.b.Width
			skipping := m%4 == 0
			if skipping {
				from, to = 0, 128
			}
			columns := p.pair(isa).Columns(first, n)
			part, index := columns.Rows(isa, from, to, make([]float32, n)), make([]int32, m)
			for i := range index {
				index[i] = int32(m - 2 - i) // backwards, and the last is absent
			}
			before := smallIntegers(r, m*n)
			g := Gemm{
				M: m, N: n, K: to - from, A: Rows{p.a[from:], p.k, index}, C: Rows{Data: slices.Clone(before), Stride: n},
				Bias: smallIntegers(r, n), Accumulate: m%2 == 0, Blocked: m%3 == 0, Clamp: true, Lo: -6, Hi: math.MaxFloat32,
			}
			g.Residual = g.C
			if skipping {
				g.RunPairedSkippingZeros(isa, &part)
			} else {
				g.RunPaired(isa, &part, slices.Repeat([]float32{float32(math.NaN())}, PairedRoom(m, g.K)))
			}
			for i, got := range g.C.Data {
				want, size := 0.0, 0.0
				if row := int(index[i/n]); row >= 0 {
					want, size = p.exact(row, first+i%n, from, to)
				}
				if want += float64(before[i] + g.Bias[i%n]); g.Accumulate {
					want += float64(before[i] - g.Bias[i%n])
				}
				if want = max(want, -6); !(math.Abs(float64(got)-want) <= 1e-5*size+1e-6) {
					t.Fatalf("%v, %d rows: element %d is %v, want %v", isa, m, i, got, want)
				}
			}
		}
	}
}

// Two taps that each read half of a row are the same product as the whole rows.
func TestPairedTaps(t *testing.T) {
	for _, isa := range Available() {
		p := newPairedProblem(rand.New(rand.NewPCG(11, 12)), isa, 5, 96, 1)
		whole := Gemm{M: 5, N: p.n, K: 96, A: Rows{Data: p.a, Stride: 96}, C: Rows{Data: make([]float32, 5*p.n), Stride: p.n}}
		halves := Gemm{
			M: 5, N: p.n, K: 48, Taps: 2, TapStep: 5,
			A: Rows{p.a, 48, []int32{0, 2, 4, 6, 8, 1, 3, 5, 7, 9}}, C: Rows{Data: make([]float32, 5*p.n), Stride: p.n},
		}
		b, room := p.pair(isa), make([]float32, PairedRoom(5, 96))
		whole.RunPaired(isa, b, room)
		if halves.RunPaired(isa, b, room); !slices.Equal(halves.C.Data, whole.C.Data) {
			t.Errorf("%v: got %v, want %v", isa, halves.C.Data, whole.C.Data)
		}
	}
}

func TestPairDeclinesExtremeWeights(t *testing.T) {
	for _, isa := range Available() {
		for _, extreme := range []float64{math.NaN(), math.Inf(1), 1e30} {
			p := newPairedProblem(rand.New(rand.NewPCG(9, 10)), isa, 1, 16, 1)
			if p.b.Data[7] = float32(extreme); p.pair(isa) != nil {
				t.Errorf("%v paired a matrix that holds %v", isa, extreme)
			}
		}
	}
}
