package simd

import (
	"math"
	"unsafe"
)

// Blend describes weighted sums of rows that are picked by number. For i < Count and j < Columns,
//
//	Dst[i][j] = Σ Weights[i*Terms+t] * Src[i*Terms+t][j] over t < Terms
//
// or that much more, if Accumulate is set. Src must have an Index, and must not overlap Dst.
type Blend struct {
	Count, Terms, Columns int
	Src, Dst              Rows
	Weights               []float32
	Accumulate            bool
}

// Run computes the sums. It panics if Weights or an index is too short.
func (b *Blend) Run(isa ISA) {
	var p blendArgs
	if b.prepare(&p, 1) {
		blendRows(isa, &p)
	}
}

// RunCorners is [Blend.Run] where each term has four rows and weights, as [Corners] lists them.
func (b *Blend) RunCorners(isa ISA) {
	var p blendArgs
	if b.prepare(&p, corners) {
		blendCorners(isa, &p)
	}
}

const corners = 4

// blendArgs is [Blend] as kernels read it. Strides are in bytes.
type blendArgs struct {
	dst                   rowTable
	src, weights, zeros   *float32
	index                 *int32
	srcStride, srcRows    int
	rows, terms, columns  int
	planeStep, accumulate int
}

// prepare reports whether there is anything to do.
func (b *Blend) prepare(p *blendArgs, planes int) bool {
	if b.Count <= 0 || b.Columns <= 0 {
		return false
	}
	if b.Terms < 0 || b.Src.Stride < 0 {
		panic("simd: blend out of range")
	}
	p.rows, p.terms, p.columns, p.planeStep = b.Count, b.Terms, b.Columns, b.Count*b.Terms
	p.src, p.srcStride, p.zeros = unsafe.SliceData(b.Src.Data), b.Src.Stride*floatSize, &zeros[0]
	p.dst.set(&b.Dst, b.Count, b.Columns)
	if last := planes*p.planeStep - 1; last >= 0 {
		_, _ = b.Src.Index[last], b.Weights[last]
		p.index, p.weights = &b.Src.Index[0], &b.Weights[0]
	}
	switch room := len(b.Src.Data) - b.Columns; {
	case room < 0:
	case b.Src.Stride == 0:
		p.srcRows = math.MaxInt
	default:
		p.srcRows = room/b.Src.Stride + 1
	}
	if b.Accumulate {
		p.accumulate = 1
	}
	return true
}

func blendRowsPortable(p *blendArgs)    { blendPortable(p, 1) }
func blendCornersPortable(p *blendArgs) { blendPortable(p, corners) }

func blendPortable(p *blendArgs, planes int) {
	index, weights := unsafe.Slice(p.index, planes*p.planeStep), unsafe.Slice(p.weights, planes*p.planeStep)
	for i := range p.rows {
		row := i
		if p.dst.index != nil {
			row = int(unsafe.Slice(p.dst.index, p.rows)[i])
		}
		if uint(row*p.dst.stride) >= uint(p.dst.limit) {
			continue
		}
		dst := rowOf(p.dst.base, row, p.dst.stride, p.columns)
		if p.accumulate == 0 {
			clear(dst)
		}
		for term := i * p.terms; term < (i+1)*p.terms; term++ {
			for at := term; at < len(index); at += p.planeStep {
				p.addRow(dst, int(index[at]), weights[at])
			}
		}
	}
}

func (p *blendArgs) addRow(dst []float32, row int, weight float32) {
	if uint(row) < uint(p.srcRows) {
		for j, x := range rowOf(p.src, row, p.srcStride, len(dst)) {
			dst[j] += weight * x
		}
	} else if nothing := weight * 0; nothing != 0 { // a weight that is not finite spoils even zeros
		for j := range dst {
			dst[j] += nothing
		}
	}
}

// Prefetch starts loading the first columns of the rows that Index picks. Where a few rows in many
// are far away, this overlaps far more of the waiting than the loads of a [Blend] can.
func (r *Rows) Prefetch(isa ISA, columns int) {
	prefetchRows(isa, unsafe.SliceData(r.Data), unsafe.SliceData(r.Index), len(r.Index), r.Stride*floatSize, columns*floatSize)
}

func prefetchRowsPortable(*float32, *int32, int, int, int) {}

// Corners finds the four pixels around each position (x[i], y[i]) of a map of at most MaxInt32
// pixels. For corner c, index[c*len(x)+i] is its row-major number, or -1 outside the map, and
// weights[c*len(x)+i] is its bilinear weight times scale[i]. A position that is NaN is outside.
func Corners(isa ISA, index []int32, weights, x, y, scale []float32, height, width int) {
	n := len(x)
	if n == 0 {
		return
	}
	_, _, _, _ = y[n-1], scale[n-1], index[corners*n-1], weights[corners*n-1]
	findCorners(isa, &cornerArgs{
		x: &x[0], y: &y[0], scale: &scale[0], index: &index[0], weights: &weights[0],
		count: n, step: n * floatSize, height: int32(height), width: int32(width),
	})
}

type cornerArgs struct {
	x, y, scale, weights *float32
	index                *int32
	count, step          int
	height, width        int32
}

func findCornersPortable(p *cornerArgs) {
	index, weights := unsafe.Slice(p.index, corners*p.count), unsafe.Slice(p.weights, corners*p.count)
	xs, ys := unsafe.Slice(p.x, p.count), unsafe.Slice(p.y, p.count)
	for i, scale := range unsafe.Slice(p.scale, p.count) {
		left, across := neighbours(xs[i], p.width)
		top, down := neighbours(ys[i], p.height)
		for corner := range int32(corners) {
			column, row, at := left+corner%2, top+corner/2, int(corner)*p.count+i
			index[at], weights[at] = -1, down[corner/2]*scale*across[corner%2]
			if uint32(column) < uint32(p.width) && uint32(row) < uint32(p.height) {
				index[at] = row*p.width + column
			}
		}
	}
}

// neighbours returns the first of the two pixels around a position, and the weights of both.
func neighbours(position float32, extent int32) (int32, [2]float32) {
	if inside := position > -1 && position < float32(extent); !inside {
		return -2, [2]float32{1, 0}
	}
	floor := float32(math.Floor(float64(position)))
	return int32(floor), [2]float32{1 - (position - floor), position - floor}
}
