package core

import (
	"maps"
	"slices"

	"github.com/bevrt/bevrt/graph"
	"github.com/bevrt/bevrt/ops"
	"github.com/bevrt/bevrt/tensor"
)

// Spread builds the kernel map of a regular or transposed layer. It takes the input sites, and
// gives the map and then the output sites: every cell that a tap reaches.
type Spread struct {
	Grid   Grid
	Window Window
}

func (Spread) String() string { return "SparseSpread" }

// Infer implements [ops.Op].
func (s Spread) Infer(c *ops.Check) error {
	c.Arity(1, 1)
	s.Grid.input(c, 0)
	if !c.Require((s.Window.Mode == Regular || s.Window.Mode == Transposed) && s.Grid.Origin == Axes{},
		"it needs a regular or transposed window, and a grid that starts at zero") {
		return c.Err()
	}
	if _, err := s.Window.Output(s.Grid); err != nil {
		return err
	}
	declareMap(c, graph.Fixed(s.Window.Taps()))
	c.Output(2, tensor.Int32, c.Fresh(), graph.Fixed(s.Grid.width()))
	return c.Err()
}

// Reference implements [ops.Op].
func (s Spread) Reference(c *ops.Call) error {
	grid, err := s.Window.Output(s.Grid)
	if err != nil {
		return err
	}
	width, reachedBy := grid.width(), map[cell][]entry{}
	for in := range c.In(0).Dim(0) {
		from := cellOf(rowOf(ops.Input[int32](c, 0), width, in))
		for tap := range s.Window.Taps() {
			if to, ok := s.Window.reach(from, tap, &grid); ok {
				reachedBy[to] = append(reachedBy[to], entry{row: int32(in), tap: int32(tap)})
			}
		}
	}
	if err := c.Resize(2, len(reachedBy), width); err != nil {
		return err
	}
	sites, lists := ops.Output[int32](c, 2), make([][]pair, s.Window.Taps())
	for out, at := range slices.SortedFunc(maps.Keys(reachedBy), func(a, b cell) int { return slices.Compare(a[:], b[:]) }) {
		for column := range width {
			sites[out*width+column] = int32(at[column])
		}
		for _, e := range reachedBy[at] {
			lists[e.tap] = append(lists[e.tap], pair{e.row, int32(out)})
		}
	}
	return writeMap(c, lists, len(reachedBy))
}

// reach returns the output cell that an input cell feeds through a tap, if there is one.
func (w *Window) reach(from cell, tap int, out *Grid) (cell, bool) {
	to, position := from, w.position(tap)
	for axis := range w.Rank {
		in, stride, offset := from[1+axis], w.Stride[axis], position[axis]*w.Dilation[axis]-w.Padding[axis]
		switch {
		case w.Mode == Transposed:
			to[1+axis] = in*stride + offset
		case (in-offset)%stride == 0:
			to[1+axis] = (in - offset) / stride
		default:
			return to, false
		}
		if to[1+axis] < 0 || to[1+axis] >= out.Shape[axis] {
			return to, false
		}
	}
	return to, true
}
