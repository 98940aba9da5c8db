package core

import (
	"math/bits"

	"github.com/bevrt/bevrt/graph"
	"github.com/bevrt/bevrt/ops"
	"github.com/bevrt/bevrt/tensor"
)

// The operators here are how a GPU builds kernel maps: see gpu_lower.go. They exchange an index
// of a set of sites, int32 [5·G]: a bit for each cell of the grid, in G groups of four words, and
// then the number of sites before each group.

const (
	groupCells = 128
	// maxIndexedCells keeps an index within 160 MiB. Larger grids have their maps built on the CPU.
	maxIndexedCells = 1 << 30
)

func (g *Grid) indexable() bool {
	cells, ok := g.cells()
	return ok && cells <= maxIndexedCells
}

func (g *Grid) groups() int {
	cells, _ := g.cells()
	return (cells + groupCells - 1) / groupCells
}

func (g *Grid) declareIndex(c *ops.Check, output int) {
	c.Output(output, tensor.Int32, graph.Fixed(5*g.groups()))
}

// siteIndex is a view of an index.
type siteIndex []uint32

func (x siteIndex) mark(cell int) { x[cell/32] |= 1 << (cell % 32) }

// rank completes an index whose cells have been marked.
func (x siteIndex) rank() {
	groups, before := len(x)/5, 0
	for i, word := range x[:4*groups] {
		if i%4 == 0 {
			x[4*groups+i/4] = uint32(before)
		}
		before += bits.OnesCount32(word)
	}
}

// row returns the row of a cell's site, or -1.
func (x siteIndex) row(cell int) int32 {
	if cell < 0 || x[cell/32]>>(cell%32)&1 == 0 {
		return -1
	}
	row := int(x[len(x)/5*4+cell/groupCells]) + bits.OnesCount32(x[cell/32]&(1<<(cell%32)-1))
	for _, word := range x[cell/groupCells*4 : cell/32] {
		row += bits.OnesCount32(word)
	}
	return int32(row)
}

func indexIn(t *tensor.Tensor) siteIndex { return tensor.Cast[uint32](t.Bytes()) }

// stepping takes a site through each tap to a cell of another grid: on every axis,
// to = (from·Multiply + Offsets[tap]) / Divide, if that is whole.
type stepping struct {
	From, To         Grid
	Multiply, Divide Axes
	Offsets          []Axes
}

var unitSteps = Axes{1, 1, 1, 1}

// stepping leads from a regular or transposed layer's input sites to its outputs.
func (w Window) stepping(in, out Grid) stepping {
	s := stepping{From: in, To: out, Multiply: unitSteps, Divide: unitSteps, Offsets: make([]Axes, w.Taps())}
	copy(s.Multiply[:], w.Stride[:w.Rank])
	for tap := range s.Offsets {
		for axis, position := range w.position(tap) {
			s.Offsets[tap][axis] = position*w.Dilation[axis] - w.Padding[axis]
		}
	}
	if w.Mode == Transposed {
		return s
	}
	s.From, s.To = out, in
	return s.reversed()
}

func (s stepping) reversed() stepping {
	back := stepping{From: s.To, To: s.From, Multiply: s.Divide, Divide: s.Multiply, Offsets: make([]Axes, len(s.Offsets))}
	for tap, offset := range s.Offsets {
		for axis := range offset {
			back.Offsets[tap][axis] = -offset[axis]
		}
	}
	return back
}

// cell numbers the cell to which a tap takes a site, or gives -1.
func (s *stepping) cell(site []int32, tap int) int {
	cell := int(site[0])
	for axis, c := range site[1:] {
		at := int(c)*s.Multiply[axis] + s.Offsets[tap][axis] - s.To.Origin[axis]
		if at < 0 || at%s.Divide[axis] != 0 || at/s.Divide[axis] >= s.To.Shape[axis] {
			return -1
		}
		cell = cell*s.To.Shape[axis] + at/s.Divide[axis]
	}
	return cell
}

// occupy checks coordinates as [Sort] does, and gives their index.
type occupy struct{ Grid Grid }

func (occupy) String() string { return "SparseOccupy" }

func (o occupy) Infer(c *ops.Check) error {
	o.Grid.input(c, 0)
	o.Grid.declareIndex(c, 0)
	return c.Err()
}

func (o occupy) Reference(c *ops.Call) error {
	if _, err := ops.Evaluate(Sort(o), 2, c.In(0)); err != nil {
		return err
	}
	index := indexIn(c.Out(0))
	clear(index)
	for row := range c.In(0).Dim(0) {
		index.mark(o.Grid.key(rowOf(ops.Input[int32](c, 0), o.Grid.width(), row)))
	}
	index.rank()
	return nil
}

// arrange is [Sort] with the coordinates' index as a second input.
type arrange struct{ Grid Grid }

func (arrange) String() string { return "SparseArrange" }

func (a arrange) Infer(c *ops.Check) error {
	coords := a.Grid.input(c, 0)
	c.Like(0, coords)
	c.Output(1, tensor.Int32, coords.Dim(0))
	return c.Err()
}

func (a arrange) Reference(c *ops.Call) error { return Sort(a).Reference(c) }

// reach takes sites, and gives the sites of every cell that they step to, and their index.
type reach struct{ Stepping stepping }

func (reach) String() string { return "SparseReach" }

func (r reach) Infer(c *ops.Check) error {
	s := &r.Stepping
	s.From.input(c, 0)
	cells, _ := s.To.cells()
	c.Output(0, tensor.Int32, c.AtMost(graph.Fixed(min(cells, maxIndexedCells/s.To.width()))), graph.Fixed(s.To.width()))
	s.To.declareIndex(c, 1)
	return c.Err()
}

func (r reach) Reference(c *ops.Call) error {
	s, index, sites := &r.Stepping, indexIn(c.Out(1)), ops.Output[int32](c, 0)
	clear(index)
	for row := range c.In(0).Dim(0) {
		for tap := range s.Offsets {
			if cell := s.cell(rowOf(ops.Input[int32](c, 0), s.From.width(), row), tap); cell >= 0 {
				index.mark(cell)
			}
		}
	}
	index.rank()
	count := 0
	for cell := range s.To.groups() * groupCells {
		if index.row(cell) >= 0 {
			s.To.locate(uint64(cell), rowOf(sites, s.To.width(), count))
			count++
		}
	}
	return c.Shrink(0, count, s.To.width())
}

// lookUp takes a layer's output sites, the index of its input sites and those sites, and gives
// the table that [FromTable] reads.
type lookUp struct{ Stepping stepping }

func (lookUp) String() string { return "SparseLookUp" }

func (l lookUp) Infer(c *ops.Check) error {
	c.Output(0, tensor.Int32, graph.Fixed(len(l.Stepping.Offsets)), l.Stepping.From.input(c, 0).Dim(0))
	return c.Err()
}

func (l lookUp) Reference(c *ops.Call) error {
	s, rows := &l.Stepping, c.In(0).Dim(0)
	table := ops.Output[int32](c, 0)
	for i := range table {
		table[i] = indexIn(c.In(1)).row(s.cell(rowOf(ops.Input[int32](c, 0), s.From.width(), i%rows), i/rows))
	}
	return nil
}
