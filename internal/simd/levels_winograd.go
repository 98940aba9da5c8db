package simd

import (
	"math"
	"unsafe"

	"github.com/bevrt/bevrt/tensor"
)

// LevelTiles is a 3x3 convolution of levels by Winograd's method, with the very sums of the direct one.
//
// At the points 0, ±1, ±2 and infinity, the transforms of bytes and of 8-bit weights are integers
// that fit 16 bits. Their products wrap in 32 bits, and the output transform leaves 576 times each sum,
// modulo 2³². The inverse of 9 makes that 64 times the sum, which is right while the sum fits 26 bits.
type LevelTiles struct {
	isa         ISA
	paired      bool
	input       Quantizer
	k, n        int
	chunks      int
	weights     []int16 // [block of columns][point][panel][chunk][word][column][2]
	weightTerms []int32 // what pairing adds, [block of columns][point][panel][chunk][column]
}

// The sizes of the form. Channels are transformed, and left out if they are zero, in chunks.
const (
	LevelTile, LevelPatch = 4, 6
	LevelChunk            = 32
	// MaxTileChannels is the most input channels, and LevelChunk the least.
	MaxTileChannels = 64 * LevelChunk
	// TileColumns is the output channels that go through the output transform together.
	TileColumns = 64
	// TileGain is the factor by which the sums arrive too large.
	TileGain = 64

	tilePixels, patchPoints = LevelTile * LevelTile, LevelPatch * LevelPatch
	pairedWords             = 10 // the first of a chunk
	fetchesPerChunk         = 8
	termsPerTile            = 48
)

// NewLevelTiles returns the filters from k to n channels, for [LevelTiles.SetColumn] to fill. Paired
// products take a third fewer multiplications, and more additions.
func NewLevelTiles(isa ISA, paired bool, input Quantizer, k, n int, alloc func(values int) []int16) *LevelTiles {
	t := &LevelTiles{isa: isa, paired: paired && isa != AVX2, input: input, k: k, n: n, chunks: (k + LevelChunk - 1) / LevelChunk}
	if k < LevelChunk || k > MaxTileChannels {
		panic("simd: the channels do not suit Winograd's method")
	}
	size := roundUp(n, TileColumns) * patchPoints * t.chunks
	t.weights, t.weightTerms = alloc(size*LevelChunk), tensor.Aligned[int32](size)
	return t
}

// TileGroup is the tiles that the products take at a time.
func (isa ISA) TileGroup() int {
	if isa == AVX2 {
		return 6
	}
	return 8
}

func (t *LevelTiles) panelWidth() int { return 2 * t.isa.Lanes() }

// panel returns where the terms of a point start, for the panel from a column on. Its weights start
// a chunk's length times as far in.
func (t *LevelTiles) panel(point, column int) int {
	return ((column/TileColumns*patchPoints+point)*TileColumns + column%TileColumns) * t.chunks
}

// FitsTiles reports that no input can take the sum of a filter beyond 26 bits.
func FitsTiles(input Quantizer, weights []int8) bool {
	var up, down int
	for _, w := range weights {
		up, down = up+max(int(w), 0), down+max(-int(w), 0)
	}
	low, high := -int(input.Low), int(input.Low)+math.MaxUint8
	return max(up*high+down*low, up*low+down*high) < 1<<31/TileGain
}

// filterPoints transforms three taps. The factors that would make fractions are left to the output.
func filterPoints(a, b, c int16) [LevelPatch]int16 {
	return [LevelPatch]int16{6 * a, a + b + c, a - b + c, a + 2*b + 4*c, a - 2*b + 4*c, 6 * c}
}

// SetColumn transforms the nine taps, of k weights each, of output channel n.
func (t *LevelTiles) SetColumn(n int, weights []int8) {
	width := t.panelWidth()
	for chunk := range t.chunks {
		var points [patchPoints][LevelChunk]int16
		first := min(chunk*LevelChunk, t.k-LevelChunk) // the last chunk overlaps the one before
		for i := chunk*LevelChunk - first; i < LevelChunk; i++ {
			var lines [3][LevelPatch]int16
			for y := range lines {
				taps := weights[3*y*t.k+first+i:]
				lines[y] = filterPoints(int16(taps[0]), int16(taps[t.k]), int16(taps[2*t.k]))
			}
			for across := range LevelPatch {
				for down, value := range filterPoints(lines[0][across], lines[1][across], lines[2][across]) {
					points[across*LevelPatch+down][i] = value
				}
			}
		}
		for point := range points {
			at := t.panel(point, n-n%width) + chunk*width
			to := tensor.Cast[uint32](t.weights[at*LevelChunk:])[n%width:]
			for word := range LevelChunk / 2 {
				to[word*width] = uint32(uint16(points[point][2*word])) | uint32(points[point][2*word+1])<<16
			}
			t.weightTerms[at+n%width] = pairTerm(&points[point])
		}
	}
}

// pairTerm is the sum of the products of a chunk's paired words with each other.
func pairTerm(chunk *[LevelChunk]int16) (sum int32) {
	for i := 0; i < 2*pairedWords; i += 4 {
		sum += int32(chunk[i])*int32(chunk[i+2]) + int32(chunk[i+1])*int32(chunk[i+3])
	}
	return sum
}

// pointArgs describes the transform of one patch, or the products of one point. Strides are in bytes.
type pointArgs struct {
	points           *int16 // [point][group][chunk][tile][channel]
	pointStep, ahead int
	terms            *int32 // [tile][point]

	pixels                  *byte
	seen                    *[LevelChunk]int16 // for each chunk, the union of its points' bits
	channels, lastChunk     int
	pixelStride, lineStride int
	zero                    [2]int16

	weights               *int16
	weightTerms, sums     *int32 // the sums are [point][tile][column]
	chunks                *uint64
	groups, groupStep     int
	fetch                 uintptr
	fetchShare, fetchStep int
}

// TileWork is some tiles on their way through the three stages.
type TileWork struct {
	*LevelTiles
	groups             int
	pointStep, sumStep int // an odd number of lines, which spreads the points over the cache
	points             []int16
	terms, sums        []int32
	seen               [][LevelChunk]int16
	live               []uint64 // the chunks of each group that are not zero
}

// Work starts on count tiles, in memory that take gives, aligned and with any contents.
func (t *LevelTiles) Work(count int, take func(bytes int) []byte) TileWork {
	size := t.isa.TileGroup()
	tiles := roundUp(count, size)
	w := TileWork{LevelTiles: t, groups: tiles / size}
	w.pointStep, w.sumStep = (tiles*t.chunks+1)*cacheLine, tiles*TileColumns*floatSize+cacheLine
	w.points = tensor.Cast[int16](take(patchPoints * w.pointStep))
	w.terms = tensor.Cast[int32](take(tiles * termsPerTile * floatSize))
	w.sums = tensor.Cast[int32](take(patchPoints * w.sumStep))
	w.seen = tensor.Cast[[LevelChunk]int16](take(w.groups * t.chunks * cacheLine))
	w.live = tensor.Cast[uint64](take(w.groups * 8))
	clear(w.seen)
	return w
}

func (w *TileWork) groupSize() int { return w.isa.TileGroup() * w.chunks * LevelChunk }

// Input transforms the patch of a tile, and starts to fetch the pixels that lie ahead bytes further on.
func (w *TileWork) Input(tile int, patch []byte, pixelStride, lineStride, ahead int) {
	group, within := tile/w.isa.TileGroup(), tile%w.isa.TileGroup()
	_ = patch[(LevelPatch-1)*(pixelStride+lineStride)+w.k-1]
	zero := int16(-w.input.Low * 36) // the point (1, 1) of a patch of ones
	p := pointArgs{
		points: &w.points[group*w.groupSize()+within*LevelChunk], terms: &w.terms[tile*termsPerTile],
		pixels: &patch[0], seen: &w.seen[group*w.chunks], channels: w.k, lastChunk: w.k - LevelChunk,
		pixelStride: pixelStride, lineStride: lineStride, ahead: ahead, pointStep: w.pointStep, zero: [2]int16{zero, zero},
	}
	if tilePoints(w.isa, &p); w.paired {
		pairTerms(w.isa, &p)
	}
}

// Output computes and finishes a block whose rows are the pixels of each tile in turn. It has no A.
func (w *TileWork) Output(b LevelBlock, f *Finish) {
	clear(w.live)
	for i := range w.seen {
		if w.seen[i] != [LevelChunk]int16{} {
			w.live[i/w.chunks] |= 1 << (i % w.chunks)
		}
	}
	for end := b.Column + b.N; b.Column < end; b.Column += b.N {
		b.N = min(TileColumns, end-b.Column)
		w.multiply(b.Column, b.N)
		p := levelArgs{pointStep: w.sumStep}
		f.panels(&b, &p, 2*LevelTile, func(n int) {
			p.b = (*byte)(unsafe.Pointer(&w.sums[n-b.Column]))
			levelTiles(w.isa, &p)
		})
	}
}

// multiply makes the sums of every point for a block of columns. Each group fetches its share of
// the weights that come next.
func (w *TileWork) multiply(column, columns int) {
	width := w.panelWidth()
	chunkBytes := width * cacheLine
	p := pointArgs{chunks: &w.live[0], groups: w.groups, groupStep: 2 * w.groupSize()}
	p.fetchStep = min((chunkBytes/fetchesPerChunk+w.groups-1)/w.groups, cacheLine)
	p.fetchShare, p.ahead = p.fetchStep*fetchesPerChunk, p.groupStep
	for point := range patchPoints {
		p.points, p.terms = &w.points[point*w.pointStep/2], &w.terms[point]
		for n := 0; n < columns; n += width {
			at := w.panel(point, column+n)
			p.weights, p.weightTerms, p.sums = &w.weights[at*LevelChunk], &w.weightTerms[at], &w.sums[point*w.sumStep/floatSize+n]
			if p.fetch = uintptr(unsafe.Pointer(p.weights)) + uintptr(2*w.chunks*chunkBytes); w.paired {
				pairedPointProducts(w.isa, &p)
			} else {
				pointProducts(w.isa, &p)
			}
		}
	}
}
