package simd

import (
	"fmt"
	"math"
	"math/rand/v2"
	"testing"
)

// Between the two transforms the test multiplies by one filter, making a depthwise convolution.
func TestWinogradConvolves(t *testing.T) {
	r := rand.New(rand.NewPCG(3, 4))
	for _, isa := range Available() {
		for _, w := range Winograds {
			t.Run(fmt.Sprintf("%v/tile%d/stride%d", isa, w.Tile, w.Stride), func(t *testing.T) {
				for channels := 1; channels < 40; channels += 3 {
					checkWinogradTile(t, r, isa, &w, channels)
				}
			})
		}
	}
}

func checkWinogradTile(t *testing.T, r *rand.Rand, isa ISA, w *Winograd, channels int) {
	plane := func(height, width int) Plane {
		return Plane{smallIntegers(r, height*width*(channels+1)), height, width, width * (channels + 1), channels + 1}
	}
	value := func(p Plane, y, x, c int) float32 {
		if y < 0 || x < 0 || y >= p.Height || x >= p.Width {
			return 0
		}
		return p.Data[y*p.RowStride+x*p.PixelStride+c]
	}
	src, dst, filter := plane(1+r.IntN(w.Patch), w.Patch-1), plane(w.Tile, 1+r.IntN(w.Tile)), smallIntegers(r, 9)
	e := TileEpilogue{Bias: smallIntegers(r, channels), Residual: plane(dst.Height, dst.Width), Lo: -30, Hi: 25}
	before := dst
	before.Data = append([]float32(nil), dst.Data...)

	points := Points{make([]float32, w.Patch*w.Patch*channels), channels, channels}
	w.Input(isa, points, &src, -1, -1)
	for i := range points.Data {
		p, u := i/channels, 0.0
		for tap, f := range filter {
			u += w.Filter[p%w.Patch][tap/3] * w.Filter[p/w.Patch][tap%3] * float64(f)
		}
		points.Data[i] *= float32(u)
	}
	w.Output(isa, &dst, 0, 0, points, &e)

	for i, got := range dst.Data {
		y, x, c := i/dst.RowStride, i%dst.RowStride/dst.PixelStride, i%dst.PixelStride
		want := before.Data[i] // the gap between pixels
		if c < channels {
			want = e.Bias[c] + value(e.Residual, y, x, c)
			for tap, f := range filter {
				want += f * value(src, y*w.Stride+tap/3-1, x*w.Stride+tap%3-1, c)
			}
			want = min(max(want, e.Lo), e.Hi)
		}
		if !(math.Abs(float64(got-want)) < 1e-3) {
			t.Fatalf("%d channels, (%d,%d,%d): got %v, want %v", channels, y, x, c, got, want)
		}
	}
}
