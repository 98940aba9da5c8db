package simd

import (
	"math"
	"unsafe"
)

// tileRow returns a normalised row. Portable tiles have one row, so nothing is interleaved.
func (p *gemmArgs) tileRow(i, bytes int) []float32 {
	return unsafe.Slice((*float32)(unsafe.Add(unsafe.Pointer(p.tiles), i*p.tileStep)), bytes/floatSize)
}

func normaliseRowsPortable(p *gemmArgs) {
	weights, factors := unsafe.Slice(p.rowScale, p.wholeDepth/floatSize), unsafe.Slice(p.factors, p.rows)
	for i := range factors {
		row := p.tileRow(i, p.wholeDepth)
		clear(row)
		for tap := range p.taps {
			copy(row[tap*p.depth/floatSize:], p.a.row(tap*p.tapStep+i, p.depth/floatSize))
		}
		var total, largest float32
		for k, x := range row {
			row[k] = x * weights[k]
			size := max(row[k], -row[k])
			total, largest = total+size, max(largest, size)
		}
		exponent := (math.Float32bits(total*p.perTerm) + math.Float32bits(largest)) / 2 & 0x7f800000
		f := rowFactors{scale: math.Float32frombits(exponent)}
		for k := range row {
			if row[k] *= math.Float32frombits(0x7f000000 - exponent); k > 0 && startsPair(k-1) {
				f.start -= row[k-1] * row[k]
			}
		}
		factors[i] = rowFactors{f.start * f.scale, f.scale}
	}
}

func pairedPanelPortable(p *gemmArgs) {
	width := p.columns
	b, starts, scales := unsafe.Slice(p.b, p.depth/floatSize*width), unsafe.Slice(p.columnStart, width), unsafe.Slice(p.columnScale, width)
	for i, f := range unsafe.Slice(p.factors, p.rows) {
		var tile [16]float32
		c := p.c.row(i, width)
		sums := p.begin(tile[:width], c)
		for n := range sums {
			sums[n] += ((starts[n]+sumPairs(p.tileRow(i, p.depth), b[n:], width))*f.scale + f.start) * scales[n]
		}
		p.finish(sums, i)
		copy(c, sums)
	}
}

func sumPairs(a, b []float32, stride int) (total float32) {
	for first := 0; first < len(a); first += pairGroup {
		var sum float32
		for k := first; k < first+pairGroup; k++ {
			if !startsPair(k) {
				sum += a[k] * b[k*stride]
				continue
			}
			sum += (a[k] + b[(k+1)*stride]) * (a[k+1] + b[k*stride])
			k++
		}
		total += sum
	}
	return total
}

func scalePanelPortable(b *float32, rows int, byColumn, byRow, squares *float32) {
	width := Portable.PairedWidth()
	panel, columns, totals := unsafe.Slice(b, rows*width), unsafe.Slice(byColumn, width), unsafe.Slice(squares, rows)
	for i := range panel {
		panel[i] = panel[i] * columns[i%width] * unsafe.Slice(byRow, rows)[i/width]
		totals[i/width] += panel[i] * panel[i]
	}
}
