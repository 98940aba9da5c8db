package core

import (
	"math"
	"slices"

	"github.com/bevrt/bevrt/accel/cpu"
	"github.com/bevrt/bevrt/ops"
	"github.com/bevrt/bevrt/tensor"
)

// CPU implements [cpu.Operator].
func (s Spread) CPU(*cpu.Build) (ops.Kernel, error) {
	out, err := s.Window.Output(s.Grid)
	w, k := &s.Window, &spreadKernel{window: s.Window, out: out}
	divide := func(axis, position int) (phase, shift int) {
		offset := position * w.Dilation[axis]
		if w.Mode == Transposed {
			return 0, offset
		}
		return offset % w.Stride[axis], -(offset / w.Stride[axis])
	}
	classes := 1
	for axis := range w.Rank {
		a := &k.axes[axis]
		for position := range w.Kernel[axis] {
			phase, shift := divide(axis, position)
			a.phases, a.low, a.high = append(a.phases, phase), min(a.low, shift), max(a.high, shift)
		}
		slices.Sort(a.phases)
		a.phases = append(slices.Compact(a.phases), math.MaxInt)
		classes *= len(a.phases)
	}
	k.classes = make([][]step, classes)
	for tap := range w.Taps() {
		class, to, position := 0, step{tap: int32(tap)}, w.position(tap)
		for axis := range w.Rank {
			phase, shift := divide(axis, position[axis])
			class = class*len(k.axes[axis].phases) + slices.Index(k.axes[axis].phases, phase)
			to.key, to.shift[axis] = to.key*out.Shape[axis]+shift, shift
		}
		k.classes[class] = append(k.classes[class], to)
		k.fanOut = max(k.fanOut, min(len(k.classes[class]), tensor.Shape(out.Shape[:out.Rank]).Size()))
	}
	return k, err
}

// spreadKernel lists the cells that each input reaches and sorts the list, which yields the
// output sites and the pairs together. Its work follows the pairs, not the taps or the grid.
//
// On each axis an input has a base on the output grid, and a phase: its remainder by the stride.
// Its phases put it in a class, whose taps each lead to the base plus a fixed step.
type spreadKernel struct {
	window  Window
	out     Grid
	axes    [MaxRank]spreadAxis
	classes [][]step
	fanOut  int // the most cells that one input reaches
}

type spreadAxis struct {
	phases    []int // those that have a tap, ascending, and then one that no input has
	low, high int   // the extreme shifts
}

type step struct {
	key   int
	tap   int32
	shift Axes
}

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

func (j *reachCells) Do(_ *cpu.Worker, part int) {
	rows, width := j.parts[part], j.out.width()
	reached := j.entries[rows.from*j.fanOut:][:0]
	var base Axes
	for row := rows.from; row < rows.to; row++ {
		key, steps, nearEdge := j.anchor(rowOf(j.sites, width, row), &base)
		for i := range steps {
			if to := &steps[i]; !nearEdge || j.lands(&base, &to.shift) {
				reached = append(reached, entry{uint64(key + to.key), int32(row), to.tap})
			}
		}
	}
	j.parts[part] = span{rows.from * j.fanOut, rows.from*j.fanOut + len(reached)}
}

// anchor finds an input's base, with its key, and the steps of its class.
func (k *spreadKernel) anchor(site []int32, base *Axes) (key int, steps []step, nearEdge bool) {
	key = int(site[0])
	class, edges := 0, 0
	for axis, c := range site[1:] {
		a, stride, padding, extent := &k.axes[axis], k.window.Stride[axis], k.window.Padding[axis], k.out.Shape[axis]
		at, phase := int(c)*stride-padding, 0
		if padded := uint32(int(c) + padding); k.window.Mode == Regular {
			at, phase = int(padded/uint32(stride)), int(padded%uint32(stride))
		}
		index := 0
		for _, other := range a.phases {
			index += oneIf(other < phase)
		}
		if a.phases[index] != phase {
			return 0, nil, false
		}
		base[axis], key, class = at, key*extent+at, class*len(a.phases)+index
		edges |= (at + a.low) | (extent - 1 - at - a.high)
	}
	return key, k.classes[class], edges < 0
}

func (k *spreadKernel) lands(base, shift *Axes) bool {
	for axis, extent := range k.out.Shape[:k.out.Rank] {
		if uint(base[axis]+shift[axis]) >= uint(extent) {
			return false
		}
	}
	return true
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
