package cpu

import (
	"github.com/bevrt/bevrt/ops"
)

// split cuts a product into tasks: blocks of rows, and where those are too few, groups of panels.
// It affects only the schedule.
type split struct {
	rows, columns    int
	tileRows, width  int // the units of rows and of columns
	blocks, sections int
	tapered          int // the last blocks, which are cut smaller
	threads          int
	skipping         bool
}

const (
	// blockRows is enough rows to hide the fetching of B, and few enough to stay in cache.
	blockRows = 192
	// leastRows is the block below which it is better to divide the columns.
	leastRows = 48
	// longBlock is the values of A or C in a block of long rows, which shares the cache with the next.
	longBlock = 1 << 16
	// leastWork is the multiply-adds that are worth handing to another thread.
	leastWork = 1 << 18
	// A block is worth tapering from so many rows and multiply-adds.
	taperRows, taperWork = 64, 16 * leastWork
	// fetchRows is the rows whose arithmetic takes as long as fetching B from memory.
	fetchRows = 24
)

// grain is the rows and columns at whose multiples a product may be cut.
type grain struct{ rows, columns int }

// newSplit divides one of count equal products of rows×depth×columns into blocks of at most
// mostRows. Blocks are equal, and as many as keeps all threads busy. Cores seldom keep the same
// pace, so each one's last block is handed out as a half and two quarters.
func newSplit(unit grain, threads, count, rows, depth, columns, mostRows int) split {
	s := split{threads: threads, rows: rows, columns: columns, tileRows: unit.rows, width: unit.columns}
	work := max(rows, fetchRows) * max(depth, 16) * max(columns, 16)
	share := min(Blocks(threads, count), max(work/leastWork, 1))
	// Threads that divide the rows each read all of B, which costs more than reading A if B is the larger.
	s.sections = min(Blocks(columns, s.width), max(share*max(leastRows, columns/2)/rows, 1), share)
	share = Blocks(share, s.sections)
	s.blocks = min(Blocks(Blocks(rows, mostRows), share)*share, Blocks(rows, s.tileRows))
	if threads > 1 && count == 1 && rows >= taperRows*s.blocks && work >= taperWork*s.blocks*s.sections {
		s.tapered = min(share, s.blocks)
	}
	return s
}

// skipZeros makes the tasks run the kernel that skips zeros, if that pays for the input a.
func (s *split) skipZeros(w *Weights, a Rows, rows, depth int) {
	if s.skipping = w.worthSkipping(a, rows, depth, s.columns); s.skipping {
		s.width = w.isa.SkipColumns()
		s.sections = min(s.sections, s.columns/s.width)
	}
}

// multiply does a task's product with the weights from a given column on. The next task most likely
// starts on the same ones.
func (s *split) multiply(g *Gemm, w *Weights, column int, room []float32) {
	if g.Next = w.panels.From(0, column).Data; s.skipping {
		w.multiplySkipping(g, column)
		return
	}
	if w.preparesRows() && s.sections == 1 {
		// Scaling A would wait for memory, and so would a residual, which narrow panels read in short pieces.
		g.NextRows, g.Fetch = s.nextBlock(g.A, g.M, g.K), s.nextBlock(g.Residual, g.M, g.N)
	}
	w.multiplyPart(g, 0, column, room)
}

// nextBlock returns the rows that this worker is likely to get next, if they are mostly one run of memory.
func (s *split) nextBlock(r Rows, rows, length int) []float32 {
	if r.Index != nil || r.Stride > 2*length {
		return nil
	}
	next := tail(r.Data, s.threads*rows*r.Stride)
	return next[:min(rows*r.Stride, len(next))]
}

// rowsFor returns the largest block for an ordinary product: light rows come in longer blocks,
// and very long ones in shorter.
func rowsFor(depth, columns int) int {
	return max(min(blockRows, max(longBlock/max(depth, columns, 1), 2*leastRows)), 4*leastWork/(max(depth, 16)*max(columns, 16)))
}

func (s *split) tasks() int { return (s.blocks + 2*s.tapered) * s.sections }

// task returns the first row and column of a task, and how many of each it has.
func (s *split) task(index int) (row, rows, column, columns int) {
	row = s.firstRow(index / s.sections)
	rows = s.firstRow(index/s.sections+1) - row
	column, columns = evenPart(s.columns, s.width, s.sections, index%s.sections)
	return row, rows, column, columns
}

// firstRow returns where a piece starts. The whole blocks come first, then halves, then quarters.
func (s *split) firstRow(piece int) int {
	whole := s.blocks - s.tapered
	quarters := piece + 2*min(piece, whole) + min(piece, whole+s.tapered)
	return min(Blocks(s.rows, s.tileRows)*quarters/(4*s.blocks)*s.tileRows, s.rows)
}

// evenPart cuts total into parts, at multiples of unit, and returns one of them.
func evenPart(total, unit, parts, index int) (first, count int) {
	units := Blocks(total, unit)
	first = units * index / parts * unit
	return first, min(units*(index+1)/parts*unit, total) - first
}

// finishing is an epilogue whose scale has gone into the weights.
type finishing struct {
	bias      []float32
	clamp     bool
	low, high float32
}

func newFinishing(e ops.Epilogue, ownBias []float32, channels int) finishing {
	f := finishing{clamp: e.Clamp}
	f.low, f.high = e.Bounds()
	if ownBias != nil || e.Shift != nil {
		f.bias = e.Bias(ownBias, channels)
	}
	return f
}

// apply makes g finish the channels from first on.
func (f *finishing) apply(g *Gemm, first int) {
	g.Bias, g.Clamp, g.Lo, g.Hi = tail(f.bias, first), f.clamp, f.low, f.high
}

// tail is values[first:], or nil if there are none.
func tail(values []float32, first int) []float32 {
	if first >= len(values) {
		return nil
	}
	return values[first:]
}
