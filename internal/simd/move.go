package simd

import "unsafe"

// Grid locates a matrix in a slice: element (i, j) is at Offset + i*Row + j*Column.
type Grid struct {
	Offset, Row, Column int
	// Cold marks a destination that will have left the caches before it is read.
	Cold bool
}

func (g Grid) transposed() Grid {
	g.Row, g.Column = g.Column, g.Row
	return g
}

// bounds returns the lowest and highest places of a matrix that is not empty.
func (g Grid) bounds(rows, columns int) (low, high int) {
	down, across := (rows-1)*g.Row, (columns-1)*g.Column
	return g.Offset + min(down, 0) + min(across, 0), g.Offset + max(down, 0) + max(across, 0)
}

// Move copies a matrix of values, free of pointers, between any two grids that do not overlap.
func Move[T any](isa ISA, dst []T, to Grid, src []T, from Grid, rows, columns int) {
	if rows <= 0 || columns <= 0 {
		return
	}
	if columns == 1 || to.Row == 1 && rows > 1 {
		to, from, rows, columns = to.transposed(), from.transposed(), columns, rows
	}
	size, kernel := int(unsafe.Sizeof(dst[0])), isa != Portable && to.Column == 1
	p := moveArgs{
		dst: unsafe.Pointer(&dst[to.Offset]), dstStride: to.Row * size, rows: rows,
		src: unsafe.Pointer(&src[from.Offset]), srcStride: from.Row * size, columns: columns * size / floatSize,
	}
	low, high := to.bounds(rows, columns)
	_, _ = dst[low], dst[high]
	low, high = from.bounds(rows, columns)
	_, _ = src[low], src[high]
	switch {
	case kernel && from.Column == 1 && columns*size%floatSize == 0:
		moveRows(isa, &p)
	case kernel && size == floatSize && from.Column == 0:
		fillRows(isa, &p)
	case kernel && size == floatSize && from.Row == 1 && rows > 1:
		if p.srcStride = from.Column * size; to.Cold && (uintptr(p.dst)|uintptr(p.dstStride))%cacheLine == 0 && isa.Lanes()*size == cacheLine {
			streamTransposed(isa, &p)
		} else {
			transposeRows(isa, &p)
		}
	default:
		moveValues(dst, to, src, from, rows, columns)
	}
}

// Fetch starts to load a matrix with contiguous rows, and does nothing for any other.
func Fetch(isa ISA, src []float32, from Grid, rows, columns int) {
	if rows > 0 && columns > 0 && from.Column == 1 {
		fetchRows(isa, &moveArgs{src: unsafe.Pointer(&src[from.Offset]), srcStride: from.Row * floatSize, rows: rows, columns: columns})
	}
}

func fetchRowsPortable(*moveArgs) {}

func moveValues[T any](dst []T, to Grid, src []T, from Grid, rows, columns int) {
	const shortRow = 8 // a loop over fewer values is mostly overhead
	if columns < shortRow && rows > columns {
		to, from, rows, columns = to.transposed(), from.transposed(), columns, rows
	}
	for i := range rows {
		d, s := to.Offset+i*to.Row, from.Offset+i*from.Row
		if to.Column == 1 && from.Column == 1 {
			copy(dst[d:d+columns], src[s:])
			continue
		}
		for range columns {
			dst[d] = src[s]
			d, s = d+to.Column, s+from.Column
		}
	}
}

// moveArgs describes the rows of 32-bit words to write. Strides are in bytes. A transposition's
// source has one line, srcStride apart, for each column.
type moveArgs struct {
	dst, src             unsafe.Pointer
	dstStride, srcStride int
	rows, columns        int
}

func (p *moveArgs) move(srcRow, srcColumn int) {
	for i := range p.rows {
		for j := range p.columns {
			*(*uint32)(unsafe.Add(p.dst, i*p.dstStride+j*floatSize)) = *(*uint32)(unsafe.Add(p.src, i*srcRow+j*srcColumn))
		}
	}
}

func moveRowsPortable(p *moveArgs)         { p.move(p.srcStride, floatSize) }
func fillRowsPortable(p *moveArgs)         { p.move(p.srcStride, 0) }
func transposeRowsPortable(p *moveArgs)    { p.move(floatSize, p.srcStride) }
func streamTransposedPortable(p *moveArgs) { transposeRowsPortable(p) }
