package core

import (
	"maps"
	"slices"

	"github.com/bevrt/bevrt/accel/cpu"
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

// CPU implements [cpu.Operator].
func (s Spread) CPU(*cpu.Build) (ops.Kernel, error) {
	out, err := s.Window.Output(s.Grid)
	k := &spreadKernel{window: s.Window, out: out, fanOut: 1}
	for axis := range out.Rank {
		perPhase, most := map[int]int{}, 0
		for position := range s.Window.Kernel[axis] {
			offset, stride := position*s.Window.Dilation[axis], s.Window.Stride[axis]
			tap := axisTap{phase: offset % stride, shift: -(offset / stride)}
			if s.Window.Mode == Transposed {
				tap = axisTap{shift: offset}
			}
			k.taps[axis] = append(k.taps[axis], tap)
			perPhase[tap.phase]++
			most = max(most, perPhase[tap.phase])
		}
		k.fanOut *= most
	}
	return k, err
}

// spreadKernel lists the cells that each input reaches and sorts the list, which yields the
// output sites and the pairs together. Its work follows the pairs, not the taps or the grid.
type spreadKernel struct {
	window Window
	out    Grid
	taps   [MaxRank][]axisTap
	fanOut int // the most cells that one input reaches
}

// axisTap is a kernel position on one axis. It takes an input of its phase to base + shift.
type axisTap struct{ phase, shift int }

// anchor is an input's place on one axis, in terms of the output grid.
type anchor struct{ phase, base int }

func (k *spreadKernel) Run(c *ops.Call) error {
	rows, taps := c.In(0).Dim(0), k.window.Taps()
	if err := checkPairCount(rows * k.fanOut); err != nil {
		return err
	}
	parts := split(c, rows)
	entries := ops.Scratch[entry](c, rows*k.fanOut)
	if err := cpu.For(c, len(parts), reachCells{k, ops.Input[int32](c, 0), entries, parts}); err != nil {
		return err
	}
	entries, err := radixSort(c, entries, parts, k.out.keyBits())
	if err != nil {
		return err
	}
	sorted, err := findRuns(c, entries, parts)
	if err != nil {
		return err
	}
	m, err := newMap(c, taps, len(entries), sorted.distinct())
	if err != nil {
		return err
	}
	if err := c.Resize(2, sorted.distinct(), k.out.width()); err != nil {
		return err
	}
	job := countTaps{sorted, taps, ops.Scratch[int32](c, len(parts)*taps)}
	if err := cpu.For(c, len(parts), job); err != nil {
		return err
	}
	countsToPlaces(job.places, taps)
	m.layOut(job.places)
	if err := cpu.For(c, len(parts), dealPairs{job, m, k.out, ops.Output[int32](c, 2)}); err != nil {
		return err
	}
	return m.index(c)
}

// reachCells turns each part's range of rows into the range of entries that they reach.
type reachCells struct {
	*spreadKernel
	sites   []int32
	entries []entry
	parts   []span
}

func (j *reachCells) Do(w *cpu.Worker, part int) {
	const cachedEntries = 1024
	rows, width, batch := j.parts[part], j.out.width(), max(1, cachedEntries/j.fanOut)
	// An entry is written before it is known to count, hence one to spare.
	partial, next := cpu.Scratch[entry](w, batch*j.fanOut+1), cpu.Scratch[entry](w, batch*j.fanOut+1)
	anchors := cpu.Scratch[anchor](w, batch)
	reached := span{rows.from * j.fanOut, rows.from * j.fanOut}
	for first := rows.from; first < rows.to; first += batch {
		count := min(batch, rows.to-first)
		sites := j.sites[first*width:][:count*width]
		for i := range count {
			partial[i] = entry{key: uint64(sites[i*width]), row: int32(first + i)}
		}
		for axis := range j.out.Rank {
			j.anchor(anchors, sites, axis)
			count = j.extend(next, partial[:count], anchors, first, axis)
			partial, next = next, partial
		}
		reached.to += copy(j.entries[reached.to:], partial[:count])
	}
	j.parts[part] = reached
}

func (k *spreadKernel) anchor(anchors []anchor, sites []int32, axis int) {
	width, stride, padding := k.out.width(), k.window.Stride[axis], k.window.Padding[axis]
	for i := range len(sites) / width {
		if c := int(sites[i*width+1+axis]); k.window.Mode == Transposed {
			anchors[i] = anchor{base: c*stride - padding}
		} else {
			padded, stride := uint32(c+padding), uint32(stride)
			anchors[i] = anchor{phase: int(padded % stride), base: int(padded / stride)}
		}
	}
}

// extend adds an axis to the keys and taps of entries, in every way that lands on the grid.
func (k *spreadKernel) extend(to, from []entry, anchors []anchor, firstRow, axis int) (count int) {
	extent, size := uint64(k.out.Shape[axis]), int32(len(k.taps[axis]))
	for position, tap := range k.taps[axis] {
		for _, e := range from {
			a := anchors[int(e.row)-firstRow]
			at := uint64(a.base + tap.shift)
			to[count] = entry{e.key*extent + at, e.row, e.tap*size + int32(position)}
			count += oneIf(a.phase == tap.phase) & oneIf(at < extent)
		}
	}
	return count
}

type countTaps struct {
	runs
	taps   int
	places []int32 // [parts, taps]
}

func (j *countTaps) Do(w *cpu.Worker, part int) {
	counts := cpu.Scratch[int32](w, j.taps) // the parts' rows share cache lines
	clear(counts)
	for _, e := range j.part(part) {
		counts[e.tap]++
	}
	copy(rowOf(j.places, j.taps, part), counts)
}

// dealPairs hands sorted entries to their taps, and writes the output sites.
type dealPairs struct {
	countTaps
	m     Map
	grid  Grid
	sites []int32
}

func (j *dealPairs) Do(w *cpu.Worker, part int) {
	places := cpu.Scratch[int32](w, j.taps)
	copy(places, rowOf(j.places, j.taps, part))
	entries, first, in, out := j.part(part), int(j.firsts[part]), j.m.in, j.m.out
	last, previous := -1, noKey
	for _, e := range entries {
		last, previous = last+oneIf(e.key != previous), e.key
		entries[last].key = e.key // the distinct keys gather at the front, behind the reading
		at := places[e.tap]
		in[at], out[at], places[e.tap] = e.row, int32(first+last), at+1
	}
	for i, e := range entries[:last+1] {
		j.grid.locate(e.key, rowOf(j.sites, j.grid.width(), first+i))
	}
}
