package simd

import (
	"bytes"
	"encoding/binary"
	"unsafe"

	"github.com/bevrt/bevrt/tensor"
)

// LevelWeights is a constant matrix of 8-bit integers, for exact sums over rows of levels. Its
// columns come in panels, padded to whole vectors, and its rows in taps, padded to whole words.
type LevelWeights struct {
	isa         ISA
	taps, k, n  int
	words, bits int // in a tap, and in a value
	columnwise  bool
	data        []uint32
	offsets     []int32 // what counting the input from Low leaves out of each column's sum
	low         int32
	padding     []byte // a row of level zero
}

// NewLevelWeights returns a matrix of taps*k rows and n columns, for [LevelWeights.SetColumn] to fill.
// With k of 0 it is a depthwise filter: each tap of a column reads the same column of A.
func NewLevelWeights(isa ISA, input Quantizer, taps, k, n int, alloc func(zeros int) []uint32) *LevelWeights {
	w := &LevelWeights{isa: isa, taps: taps, k: max(k, 1), n: n, bits: 8, columnwise: k == 0, low: input.Low}
	zero := []byte{byte(-input.Low)}
	if w.columnwise {
		w.bits = 16
	} else if isa.WidensLevels() {
		w.bits, zero = 16, append(zero, 0)
	}
	w.words = (w.k*w.bits + 31) / 32
	w.padding, w.offsets = bytes.Repeat(zero, max(k+floatSize, widestLevels)), tensor.Aligned[int32](n+widestLevels)
	w.data = alloc(max(taps*w.words*roundUp(n, isa.Lanes()), 1))
	return w
}

func roundUp(n, unit int) int { return (n + unit - 1) / unit * unit }

// panel returns the panel that starts at a column, and the words in each of its rows.
func (w *LevelWeights) panel(column int) (data []uint32, width int) {
	width = roundUp(min(w.isa.LevelWidth(), w.n-column), w.isa.Lanes())
	return w.data[column*w.taps*w.words:][:width*w.taps*w.words], width
}

// SetColumn packs the taps*k weights of column n.
func (w *LevelWeights) SetColumn(n int, weights []int8) {
	within := n % w.isa.LevelWidth()
	panel, width := w.panel(n - within)
	for tap := range w.taps {
		at, row := tap*w.words*width+within, weights[tap*w.k:][:w.k]
		for ; w.bits == 8 && len(row) >= 4; at, row = at+width, row[4:] {
			panel[at] = binary.LittleEndian.Uint32(tensor.Cast[byte](row[:4]))
		}
		for i, weight := range row {
			panel[at+i*w.bits>>5*width] |= uint32(weight) & (1<<(w.bits&31) - 1) << (i * w.bits & 31)
		}
	}
	var sum int32
	for _, weight := range weights {
		sum += int32(weight)
	}
	w.offsets[n] = sum * w.low
}

// RowBytes is the length of a row of A, which is read in whole words.
func (w *LevelWeights) RowBytes() int { return w.words * floatSize }

// Multiply computes a block and finishes it.
func (w *LevelWeights) Multiply(b *LevelBlock, f *Finish) {
	p := levelArgs{taps: w.taps, depth: w.RowBytes(), padding: &w.padding[0]}
	if w.taps > 0 && !w.columnwise {
		p.a.set(b.A, b.Sources, w.taps*b.M, 0, p.depth)
	} else {
		p.a.index = &inOrder[0]
	}
	// The kernel fetches a little of the next panel and of Fetch with each word of each tile.
	steps := max((b.M+LevelRows-1)/LevelRows*w.taps*w.words, 1)
	p.nextRows = uintptr(unsafe.Pointer(unsafe.SliceData(b.Fetch)))
	p.rowsStep = min(len(b.Fetch)/(steps*((b.N-1)/w.isa.LevelWidth()+1)), cacheLine)
	if b.Fetch == nil {
		p.nextRows = uintptr(unsafe.Pointer(p.padding))
	}
	f.panels(b, &p, rowsAhead, func(n int) {
		panel, _ := w.panel(n)
		p.b, p.offsets = (*byte)(unsafe.Pointer(unsafe.SliceData(panel))), &w.offsets[n]
		if w.columnwise {
			p.a.set(b.A, b.Sources, w.taps*b.M, n, n+p.columns)
			levelFilters(w.isa, &p)
			return
		}
		if n += p.columns; n == b.Column+b.N {
			n = b.Column
		}
		next, _ := w.panel(n)
		p.nextWeights, p.weightsStep = uintptr(unsafe.Pointer(unsafe.SliceData(next))), min((len(next)*floatSize+steps-1)/steps, cacheLine)
		levelProducts(w.isa, &p)
	})
}
