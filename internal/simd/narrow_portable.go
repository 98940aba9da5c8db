package simd

import (
	"math"
	"unsafe"

	"github.com/bevrt/bevrt/tensor"
)

func bfloatPanelPortable(p *gemmArgs) {
	p.eachRow(func(i int, c []float32) {
		var tile [16]float32
		sums := p.begin(tile[:p.columns], c)
		eachWord(p, i, func(a, b []tensor.BF16) {
			for n := range sums {
				sums[n] += a[1].Float32() * b[2*n+1].Float32()
				sums[n] += a[0].Float32() * b[2*n].Float32()
			}
		})
		p.finish(sums, i)
		copy(c, sums)
	})
}

func bytePanelPortable(p *gemmArgs)  { integerPanel[uint8, int8](p) }
func shortPanelPortable(p *gemmArgs) { integerPanel[int16, int16](p) }

func integerPanel[A uint8 | int16, B int8 | int16](p *gemmArgs) {
	first := p.c.skip / floatSize
	end := first + p.columns
	before, after := unsafe.Slice(p.offsetsBefore, end)[first:], unsafe.Slice(p.offsetsAfter, end)[first:]
	p.eachRow(func(i int, c []float32) {
		var levels [16]int32
		eachWord(p, i, func(a []A, b []B) {
			for j, x := range a {
				for n := range levels[:p.columns] {
					levels[n] += int32(x) * int32(b[n*len(a)+j])
				}
			}
		})
		var tile [16]float32
		sums := p.begin(tile[:p.columns], c)
		for n, scale := range unsafe.Slice(p.columnScale, end)[first:] {
			sum := float32(float32(levels[n]+before[n]-after[n]) * scale)
			if p.rowScale != nil {
				sum = float32(sum * unsafe.Slice(p.rowScale, p.rows)[i])
			}
			sums[n] += sum
		}
		p.finish(sums, i)
		copy(c, sums)
	})
}

func nearestLevel(x, low, high float32) float32 {
	if !(x > low) {
		return low
	}
	return float32(math.RoundToEven(float64(min(x, high))))
}

// eachRow visits the rows of C that are present.
func (p *gemmArgs) eachRow(visit func(i int, c []float32)) {
	for i := range p.rows {
		if c := p.c.row(i, p.columns); c != nil {
			visit(i, c)
		}
	}
}

// eachWord visits the values in each word of row i of A, with those in the matching row of B.
func eachWord[A, B any](p *gemmArgs, i int, visit func(a []A, b []B)) {
	depth, per := p.depth/floatSize, floatSize/int(unsafe.Sizeof(*new(A)))
	for t := range p.taps {
		a := tensor.Cast[A](p.rowOfA(p.firstTap+t*p.tapStep+i, depth))
		for k := range depth {
			visit(a[k*per:][:per], unsafe.Slice((*B)(unsafe.Add(unsafe.Pointer(p.b), (t*depth+k)*p.bStride)), p.columns*per))
		}
	}
}

func (p *gemmArgs) rowOfA(i, n int) []float32 {
	if a := p.a.row(i, n); a != nil {
		return a
	}
	return unsafe.Slice(p.padding, n)
}

// convertRows hands each row to convert, with its place in the result.
func convertRows[T any](p *gemmArgs, convert func(i int, dst []T, src []float32)) {
	for i := range p.rows {
		dst := unsafe.Slice((*T)(unsafe.Add(unsafe.Pointer(p.tiles), i*p.tileStep)), max(p.columns, p.tileStep/int(unsafe.Sizeof(*new(T)))))
		clear(dst[p.columns:])
		convert(i, dst, p.rowOfA(i, p.columns))
	}
}

func toBFloatsPortable(p *gemmArgs) {
	convertRows(p, func(_ int, dst []tensor.BF16, src []float32) {
		for k, x := range src {
			dst[k] = tensor.ToBF16(x)
		}
	})
}

func toBytesPortable(p *gemmArgs)  { quantizeRows[uint8](p) }
func toShortsPortable(p *gemmArgs) { quantizeRows[int16](p) }

func quantizeRows[T uint8 | int16](p *gemmArgs) {
	convertRows(p, func(_ int, dst []T, src []float32) {
		for k, x := range src {
			dst[k] = T(int32(nearestLevel(x/p.step, p.lo, p.hi)) + p.offset)
		}
	})
}

func toNormalisedPortable(p *gemmArgs) {
	convertRows(p, func(i int, dst []int16, src []float32) {
		squares := p.lo
		for _, x := range src {
			squares += x * x
		}
		step := math.Sqrt(float64(squares)) / float64(p.hi)
		unsafe.Slice(p.rowScale, p.rows)[i] = float32(step)
		for k, x := range src {
			dst[k] = int16(math.RoundToEven(float64(x) / step))
		}
	})
}

func dequantizePortable(dst *float32, src *uint8, n int, flip, zero, step float32) {
	to := unsafe.Slice(dst, n)
	for i, b := range unsafe.Slice(src, n) {
		to[i] = (float32(b^uint8(flip)) - zero) * step
	}
}
