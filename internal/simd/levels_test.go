package simd

import (
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/bevrt/bevrt/tensor"
)

// tileSums convolves patches, which follow each other in pixels, with the filters of each column.
func tileSums(isa ISA, paired bool, input Quantizer, pixels []byte, filters [][]int8) []float32 {
	k, n := len(filters[0])/9, len(filters)
	count, weights := len(pixels)/(patchPoints*k), NewLevelTiles(isa, paired, input, k, n, tensor.Aligned[int16])
	for column, filter := range filters {
		weights.SetColumn(column, filter)
	}
	work := weights.Work(count, func(size int) []byte { return slices.Repeat([]byte{0xa5}, size) })
	for tile := range count {
		work.Input(tile, pixels[tile*patchPoints*k:], k, LevelPatch*k, 0)
	}
	sums, infinity := make([]float32, count*tilePixels*n), float32(math.Inf(1))
	finish := NewFinish(isa, Ending{Scale: slices.Repeat([]float64{1. / TileGain}, n), Lo: -infinity, Hi: infinity})
	work.Output(LevelBlock{M: count * tilePixels, N: n, C: ByteRows{tensor.Cast[byte](sums), n * floatSize}}, finish)
	return sums
}

func checkTiles(t *testing.T, input Quantizer, pixels []byte, filters [][]int8) {
	t.Helper()
	k := len(filters[0]) / 9
	var want []float32
	for i := range len(pixels) / (patchPoints * k) * tilePixels {
		for _, filter := range filters {
			var sum int32
			for j, weight := range filter {
				y, x := i/LevelTile%LevelTile+j/k/3, i%LevelTile+j/k%3
				sum += int32(weight) * (int32(pixels[(i/tilePixels*patchPoints+y*LevelPatch+x)*k+j%k]) + input.Low)
			}
			want = append(want, float32(sum))
		}
	}
	for _, isa := range Available() {
		for _, paired := range []bool{false, true} {
			if got := tileSums(isa.ForLevels(), paired, input, pixels, filters); !slices.Equal(got, want) {
				t.Errorf("%v, paired %t, %d channels to %d: the sums differ from the direct ones", isa, paired, k, len(filters))
			}
		}
	}
}

// Values at the ends of their ranges take the points, and the sums of their pairs, furthest.
func TestLevelTilesGiveTheDirectSums(t *testing.T) {
	r := rand.New(rand.NewPCG(1, 2))
	for _, size := range []struct{ tiles, k, n int }{{1, 32, 1}, {9, 50, 70}, {17, 96, 33}} {
		for _, low := range []int32{0, -255, -100} {
			pixels, filters := make([]byte, size.tiles*patchPoints*size.k), make([][]int8, size.n)
			for i := range pixels {
				if pixels[i] = []byte{0, 255, byte(r.Int())}[r.IntN(3)]; i%size.k >= 32 && i > len(pixels)/3 {
					pixels[i] = byte(-low) // these chunks are left out
				}
			}
			for column := range filters {
				for range 9 * size.k {
					filters[column] = append(filters[column], []int8{-128, 127, int8(r.Int())}[r.IntN(3)])
				}
			}
			checkTiles(t, Quantizer{Step: 1, Low: low, High: low + 255}, pixels, filters)
		}
	}
}

func TestLevelTilesAreExactUpToTheirLimit(t *testing.T) {
	const k = 114 // 9·114·128·255 is just under 2²⁵
	for _, low := range []int32{0, -255} {
		input := Quantizer{Step: 1, Low: low, High: low + 255}
		filters := [][]int8{slices.Repeat([]int8{-128}, 9*k), slices.Repeat([]int8{127}, 9*k)}
		if !FitsTiles(input, filters[0]) || FitsTiles(input, slices.Repeat([]int8{-128}, 9*(k+1))) {
			t.Errorf("the limit is not at %d channels", k)
		}
		var pixels []byte
		for pattern := range 2 * (1 + patchPoints) { // both flat patches, and those that take each point to either end
			for pixel := range patchPoints {
				point, factor := pattern/2, int16(1)
				if point < patchPoints {
					factor = patchTransform[point%LevelPatch][pixel/LevelPatch] * patchTransform[point/LevelPatch][pixel%LevelPatch]
				}
				pixels = append(pixels, slices.Repeat([]byte{byte(255 * (flag(factor > 0) ^ pattern%2))}, k)...)
			}
		}
		checkTiles(t, input, pixels, filters)
	}
}
