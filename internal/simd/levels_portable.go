package simd

import (
	"math"
	"math/bits"
	"unsafe"
)

// The portable kernels' panels.
const portableColumns, portableGroup, portablePointColumns = 16, 8, 8

// after returns the n values that lie offset bytes past p.
func after[T, P any](p *P, offset, n int) []T {
	return unsafe.Slice((*T)(unsafe.Add(unsafe.Pointer(p), offset)), n)
}

// row returns the start of the row for entry i of the index, or absent.
func (t *byteTable) row(i int, absent *byte) *byte {
	if offset := int(after[int32](t.index, 4*i, 1)[0]) * t.stride; uint(offset) < uint(t.limit) {
		return &after[byte](t.base, offset, 1)[0]
	}
	return absent
}

// eachRow finishes the sums that sum makes for each row that is present.
func (p *levelArgs) eachRow(sum func(i int) [portableColumns]int32) {
	for i := range p.rows {
		c, residual := p.c.row(i, nil), (*byte)(unsafe.Pointer(&zeros))
		if c == nil {
			continue
		}
		if p.finishing.residualSize > 0 {
			residual = p.residual.row(i, residual)
		}
		sums := sum(i)
		for n, sum := range sums[:p.columns] {
			p.finishing.finish(p.scaled(sum, n), c, residual, n)
		}
	}
}

func multiplyAdd(a, b, c float32) float32 { return float32(float64(a)*float64(b) + float64(c)) }

func (p *levelArgs) scaled(sum int32, n int) float32 {
	return multiplyAdd(float32(sum), after[float32](p.scale, 4*n, 1)[0], after[float32](p.bias, 4*n, 1)[0])
}

// finish makes x value n of row c.
func (f *finishing) finish(x float32, c, residual *byte, n int) {
	if f.rounds != 0 {
		x = multiplyAdd(nearestLevel(x, f.roundLow, f.roundHigh), f.roundScale, f.roundBias)
	}
	switch f.residualSize {
	case 1:
		x = multiplyAdd(float32(after[byte](residual, n, 1)[0]), f.residualScale, x)
	case floatSize:
		x = multiplyAdd(after[float32](residual, 4*n, 1)[0], f.residualScale, x)
	}
	if f.clamps != 0 {
		x = min(max(x, f.low), f.high)
	}
	if zero := float32(f.outputZero[0]); f.outputSize == 1 {
		after[byte](c, n, 1)[0] = byte(nearestLevel(x, -zero, math.MaxUint8-zero) + zero)
	} else {
		after[float32](c, 4*n, 1)[0] = x
	}
}

// sumTaps finishes each row's sums, which start as the offsets and which add updates for each tap.
func (p *levelArgs) sumTaps(add func(sums []int32, tap, width int, a *byte)) {
	var sums [portableColumns]int32
	p.eachRow(func(i int) [portableColumns]int32 {
		if clear(sums[:]); p.offsets != nil {
			copy(sums[:], unsafe.Slice(p.offsets, p.columns))
		}
		for tap := range p.taps {
			add(sums[:p.columns], tap, roundUp(p.columns, Portable.Lanes()), p.a.row(tap*p.rows+i, p.padding))
		}
		return sums
	})
}

func levelProductsPortable(p *levelArgs) {
	p.sumTaps(func(sums []int32, tap, width int, a *byte) {
		b := after[int8](p.b, tap*p.depth*width, p.depth*width)
		for k, x := range unsafe.Slice(a, p.depth) {
			for n := range sums {
				sums[n] += int32(x) * int32(b[(k/4*width+n)*4+k%4])
			}
		}
	})
}

func levelFiltersPortable(p *levelArgs) {
	p.sumTaps(func(sums []int32, tap, width int, a *byte) {
		b := after[int16](p.b, 4*tap*width, 2*width)
		for n, x := range unsafe.Slice(a, len(sums)) {
			sums[n] += int32(x) * int32(b[2*n])
		}
	})
}

func levelMaximaPortable(p *levelArgs) {
	p.sumTaps(func(sums []int32, _, _ int, a *byte) {
		for n, x := range unsafe.Slice(a, len(sums)) {
			sums[n] = max(sums[n], int32(x))
		}
	})
}

// eachValue finishes what value gives for each place in whole rows.
func (p *levelArgs) eachValue(value func(a *byte, n int) float32) {
	for i := range p.rows {
		row := func(t *byteTable) *byte { return (*byte)(unsafe.Add(unsafe.Pointer(t.base), i*t.stride)) }
		for n := range p.length {
			p.finishing.finish(value(row(&p.a), n), row(&p.c), row(&p.residual), n)
		}
	}
}

func levelsFromBytesPortable(p *levelArgs) {
	p.eachValue(func(a *byte, n int) float32 {
		column := n * p.perColumn
		return p.scaled(int32(after[byte](a, n, 1)[0])+after[int32](p.offsets, 4*column, 1)[0], column)
	})
}

func levelsFromFloatsPortable(p *levelArgs) {
	p.eachValue(func(a *byte, n int) float32 { return after[float32](a, 4*n, 1)[0] / p.finishing.firstStep })
}

func widenLevelsPortable(dst *int16, src *uint8, n int) {
	for i, x := range unsafe.Slice(src, n) {
		unsafe.Slice(dst, n)[i] = int16(x)
	}
}

func lookUpPortable(dst, src *uint8, n int, table *uint8) {
	to, entries := unsafe.Slice(dst, n), (*[256]uint8)(unsafe.Pointer(table))
	for i, x := range unsafe.Slice(src, n) {
		to[i] = entries[x]
	}
}

var (
	patchTransform = [LevelPatch][LevelPatch]int16{
		{4, 0, -5, 0, 1, 0}, {0, -4, -4, 1, 1, 0}, {0, 4, -4, -1, 1, 0}, {0, -2, -1, 2, 1, 0}, {0, 2, -1, -2, 1, 0}, {0, 4, 0, -5, 0, 1},
	}
	// tileTransform gives 24 times each output.
	tileTransform = [LevelTile][LevelPatch]int32{{1, -4, -4, 1, 1, 0}, {0, -4, 4, 2, -2, 0}, {0, -4, -4, 4, 4, 0}, {0, -4, 4, 8, -8, 4}}
)

// chunkOf returns a chunk of the tile that lies some tiles past p.points.
func (p *pointArgs) chunkOf(chunk, tile, point int) *[LevelChunk]int16 {
	return &after[[LevelChunk]int16](p.points, point*p.pointStep+(chunk*portableGroup+tile)*cacheLine, 1)[0]
}

func tilePointsPortable(p *pointArgs) {
	for chunk := 0; chunk*LevelChunk < p.channels; chunk++ {
		seen := &unsafe.Slice(p.seen, chunk+1)[chunk]
		for point := range patchPoints {
			var sums [LevelChunk]int16
			for pixel := range patchPoints {
				y, x := pixel/LevelPatch, pixel%LevelPatch
				factor := patchTransform[point%LevelPatch][y] * patchTransform[point/LevelPatch][x]
				for i, b := range after[byte](p.pixels, y*p.lineStride+x*p.pixelStride+min(chunk*LevelChunk, p.lastChunk), LevelChunk) {
					sums[i] += factor * (int16(b) - p.zero[0]/36)
				}
			}
			for i, sum := range sums {
				seen[i] |= sum
			}
			*p.chunkOf(chunk, 0, point) = sums
		}
	}
}

// The portable products gain nothing from pairs.
func pairTermsPortable(*pointArgs)             {}
func pairedPointProductsPortable(p *pointArgs) { pointProductsPortable(p) }

func pointProductsPortable(p *pointArgs) {
	for group, live := range unsafe.Slice(p.chunks, p.groups) {
		within := pointArgs{points: &after[int16](p.points, group*p.groupStep, 1)[0]}
		for tile := range portableGroup {
			sums := after[int32](p.sums, 4*(group*portableGroup+tile)*TileColumns, portablePointColumns)
			clear(sums)
			for left := live; left != 0; left &= left - 1 {
				chunk := bits.TrailingZeros64(left)
				b := after[int16](p.weights, chunk*portablePointColumns*cacheLine, portablePointColumns*LevelChunk)
				for k, x := range within.chunkOf(chunk, tile, 0) {
					for n := range sums {
						sums[n] += int32(x) * int32(b[(k/2*portablePointColumns+n)*2+k%2])
					}
				}
			}
		}
	}
}

func levelTilesPortable(p *levelArgs) {
	const inverseOfNine = 0x38e38e39
	p.eachRow(func(i int) (sums [portableColumns]int32) {
		for point := range patchPoints {
			factor := tileTransform[i/LevelTile%LevelTile][point%LevelPatch] * tileTransform[i%LevelTile][point/LevelPatch] * inverseOfNine
			for n, sum := range after[int32](p.b, point*p.pointStep+i/tilePixels*TileColumns*floatSize, p.columns) {
				sums[n] += factor * sum
			}
		}
		return sums
	})
}
