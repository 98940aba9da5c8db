package simd

import (
	"math"
	"slices"
	"unsafe"
)

// LogSoftmax works on each row of n values. dst may be src.
func LogSoftmax(isa ISA, dst, src []float32, n int) {
	p := denseRows(dst, src, n, n)
	logSoftmaxRows(isa, &p)
}

func logSoftmaxRowsPortable(p *rowArgs) {
	for i := range p.rows {
		dst, src := rowOf(p.dst, i, p.dstStride, p.n), rowOf(p.src, i, p.srcStride, p.n)
		largest, sum := slices.Max(src), 0.0
		for _, x := range src {
			sum += math.Exp(float64(x - largest))
		}
		shift := float32(math.Log(sum))
		for j, x := range src {
			dst[j] = x - largest - shift
		}
	}
}

type overlapArgs struct {
	sides [4]*float32
	box   [4]float32
	n     int
}

// LargestOverlap returns the largest intersection over union between a box and others, of which
// there is at least one. Both list the two least coordinates, then the two greatest. NaN counts as 0.
func LargestOverlap(isa ISA, box [4]float32, others *[4][]float32) float32 {
	p := overlapArgs{box: box, n: len(others[0])}
	for i, side := range others {
		p.sides[i] = &side[:p.n][0]
	}
	return largestOverlap(isa, &p)
}

func largestOverlapPortable(p *overlapArgs) (largest float32) {
	side := func(i int) []float32 { return unsafe.Slice(p.sides[i], p.n) }
	left, top, right, bottom, box := side(0), side(1), side(2), side(3), p.box
	area := float32((box[2] - box[0]) * (box[3] - box[1]))
	for i := range left {
		both := float32(max(min(right[i], box[2])-max(left[i], box[0]), 0) * max(min(bottom[i], box[3])-max(top[i], box[1]), 0))
		if ratio := both / (area + float32((right[i]-left[i])*(bottom[i]-top[i])) - both); ratio > largest {
			largest = ratio
		}
	}
	return largest
}
