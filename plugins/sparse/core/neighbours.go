package core

import (
	"math"
	"slices"

	"github.com/bevrt/bevrt/accel/cpu"
	"github.com/bevrt/bevrt/graph"
	"github.com/bevrt/bevrt/ops"
)

// Neighbours builds the kernel map whose pairs have in = out + Offsets[tap]. It takes the input
// sites and the output sites; without the second they are the same, as in a submanifold layer.
type Neighbours struct {
	Grid    Grid
	Offsets []Axes
}

func (Neighbours) String() string { return "SparseNeighbours" }

// Conv returns the operator that applies the map from sites to themselves.
func (n Neighbours) Conv() Conv {
	centre := slices.Index(n.Offsets, Axes{})
	return Conv{Submanifold: centre >= 0, Centre: max(centre, 0)}
}

// Infer implements [ops.Op].
func (n Neighbours) Infer(c *ops.Check) error {
	c.Arity(1, 2)
	c.Require(len(n.Offsets) > 0 && len(n.Offsets) <= MaxTaps, "the kernel has no taps, or too many")
	if n.Grid.input(c, 0); c.Has(1) {
		n.Grid.input(c, 1)
	}
	declareMap(c, graph.Fixed(len(n.Offsets)))
	return c.Err()
}

// Reference implements [ops.Op].
func (n Neighbours) Reference(c *ops.Call) error {
	width, outputs := n.Grid.width(), ops.Input[int32](c, oneIf(c.In(1) != nil))
	inputs, lists := rowsByCell(ops.Input[int32](c, 0), width), make([][]pair, len(n.Offsets))
	for out := range len(outputs) / width {
		for tap, offset := range n.Offsets {
			at := cellOf(rowOf(outputs, width, out))
			for axis, step := range offset {
				at[1+axis] += step
			}
			if in, ok := inputs[at]; ok {
				lists[tap] = append(lists[tap], pair{in, int32(out)})
			}
		}
	}
	return writeMap(c, lists, len(outputs)/width)
}

// CPU implements [cpu.Operator].
func (n Neighbours) CPU(b *cpu.Build) (ops.Kernel, error) {
	k := &neighbourKernel{padded: n.Grid, searched: len(n.Offsets)}
	offsets := slices.Clone(n.Offsets)
	for axis, extent := range n.Grid.Shape[:n.Grid.Rank] {
		for i := range offsets {
			step := min(max(offsets[i][axis], -extent), extent) // any farther misses just the same
			offsets[i][axis] = step
			k.padded.Shape[axis] = max(k.padded.Shape[axis], extent+step, extent-step)
		}
	}
	if cells, ok := k.padded.cells(); !ok || cells > math.MaxInt64/2 {
		return nil, nil
	}
	mirrored := b.In(1) == nil && len(offsets)%2 == 1
	for _, offset := range offsets {
		step := 0
		for axis, extent := range k.padded.Shape[:n.Grid.Rank] {
			step = step*extent + offset[axis]
		}
		k.steps = append(k.steps, step)
	}
	for tap, step := range k.steps {
		mirrored = mirrored && step == -k.steps[len(k.steps)-1-tap]
	}
	if mirrored {
		k.searched /= 2
	}
	return k, nil
}

// neighbourKernel numbers the cells of a grid with a margin on every axis. A tap then adds a
// constant to a key, never wraps into another line, and keeps the keys in order, so each tap is
// one merge of two sorted lists.
type neighbourKernel struct {
	padded Grid
	steps  []int
	// searched counts the taps that need a search. In a symmetric kernel those are the first
	// half: the centre is the identity, and the rest have the same pairs swapped.
	searched int
}

func (k *neighbourKernel) Run(c *ops.Call) error {
	s := search{neighbourKernel: k}
	var err error
	if s.inputs, err = k.keys(c, 0); err != nil {
		return err
	}
	if s.outputs = s.inputs; c.In(1) != nil {
		if s.outputs, err = k.keys(c, 1); err != nil {
			return err
		}
	}
	s.outputs = s.outputs[:len(s.outputs)-lookahead]
	taps, parts := len(k.steps), max(1, cpu.Blocks(len(s.outputs), searchRows))
	s.found = ops.Scratch[pair](c, k.searched*len(s.outputs))
	s.counts, s.places = ops.Scratch[int32](c, parts*taps), ops.Scratch[int32](c, parts*taps)
	if err := cpu.For(c, parts, s); err != nil {
		return err
	}
	copy(s.places, s.counts)
	m, err := newMap(c, taps, countsToPlaces(s.places, taps), len(s.outputs))
	if err != nil {
		return err
	}
	if err := cpu.For(c, parts, collectPairs{s, m}); err != nil {
		return err
	}
	m.layOut(s.places)
	return m.index(c)
}

const (
	searchRows = 1024 // outputs in one part of a search
	lookahead  = 4    // keys that a cursor examines at once
)

// keys numbers the sites of an input, and appends lookahead keys that are above all others.
func (k *neighbourKernel) keys(c *ops.Call, input int) ([]int, error) {
	rows := c.In(input).Dim(0)
	keys := ops.Scratch[int](c, rows+lookahead)
	for i := range lookahead {
		keys[rows+i] = math.MaxInt64
	}
	return keys, cpu.For(c, cpu.Blocks(rows, rowsPerJob), numberSites{k.padded, ops.Input[int32](c, input), keys[:rows]})
}

type numberSites struct {
	grid  Grid
	sites []int32
	keys  []int
}

func (j *numberSites) Do(_ *cpu.Worker, block int) {
	from, to := cpu.Block(len(j.keys), rowsPerJob, block)
	for i := from; i < to; i++ {
		j.keys[i] = j.grid.key(rowOf(j.sites, j.grid.width(), i))
	}
}

type search struct {
	*neighbourKernel
	inputs, outputs []int
	found           []pair  // for each part, one searched tap's pairs after another's
	counts, places  []int32 // [parts, taps]
}

func (s *search) Do(w *cpu.Worker, part int) {
	from, to := cpu.Block(len(s.outputs), searchRows, part)
	outputs, found, counts := s.outputs[from:to], s.found[from*s.searched:], rowOf(s.counts, len(s.steps), part)
	cursors := cpu.Scratch[int32](w, len(outputs))
	for tap, step := range s.steps[:s.searched] {
		if tap == 0 || step != s.steps[tap-1]+1 { // else the previous tap left the cursors in place
			seek(cursors, s.inputs, outputs, step)
		}
		count := match(found, cursors, s.inputs, outputs, step, from)
		counts[tap], found = int32(count), found[count:]
	}
	if s.searched < len(counts) {
		counts[s.searched] = int32(len(outputs))
		for tap := range s.searched {
			counts[len(counts)-1-tap] = counts[tap]
		}
	}
}

// seek points each output's cursor at the first input that is not below its key plus step.
func seek(cursors []int32, inputs, outputs []int, step int) {
	if len(outputs) == 0 {
		return
	}
	// Each move waits for the one before, so two halves go side by side.
	half := len(outputs) / 2
	a, b := countBelow(inputs, outputs[0]+step), countBelow(inputs, outputs[half]+step)
	for i, key := range outputs[half:] {
		wantA, wantB := outputs[i]+step, key+step
		a, b = advance(inputs, a, wantA), advance(inputs, b, wantB)
		if inputs[a] < wantA {
			a = gallop(inputs, a, wantA)
		}
		if inputs[b] < wantB {
			b = gallop(inputs, b, wantB)
		}
		cursors[i], cursors[half+i] = int32(a), int32(b)
	}
}

func advance(keys []int, at, want int) int {
	next := (*[lookahead]int)(keys[at:])
	return at + oneIf(next[0] < want) + oneIf(next[1] < want) + oneIf(next[2] < want) + oneIf(next[3] < want)
}

// gallop finds the first key from at that is not below want, in time that follows the distance's logarithm.
func gallop(keys []int, at, want int) int {
	reach := lookahead
	for at+reach < len(keys) && keys[at+reach] < want {
		at, reach = at+reach, 2*reach
	}
	return at + countBelow(keys[at:min(at+reach, len(keys))], want)
}

// match lists the outputs whose cursor is on their neighbour, and moves those cursors on.
func match(found []pair, cursors []int32, inputs, outputs []int, step, firstOutput int) (count int) {
	cursors = cursors[:len(outputs)]
	for i, key := range outputs {
		at := cursors[i]
		hit := oneIf(inputs[at] == key+step)
		found[count] = pair{at, int32(firstOutput + i)}
		count, cursors[i] = count+hit, at+int32(hit)
	}
	return count
}

type collectPairs struct {
	search
	m Map
}

func (j *collectPairs) Do(_ *cpu.Worker, part int) {
	from, _ := cpu.Block(len(j.outputs), searchRows, part)
	found, counts, places := j.found[from*j.searched:], rowOf(j.counts, j.m.taps, part), rowOf(j.places, j.m.taps, part)
	list := func(tap int) (in, out []int32) {
		return j.m.in[places[tap]:][:counts[tap]], j.m.out[places[tap]:][:counts[tap]]
	}
	for tap := range j.searched {
		in, out := list(tap)
		for i, p := range found[:len(in)] {
			in[i], out[i] = p.in, p.out
		}
		if found = found[len(in):]; j.searched < j.m.taps {
			mirrorIn, mirrorOut := list(j.m.taps - 1 - tap)
			copy(mirrorIn, out)
			copy(mirrorOut, in)
		}
	}
	if j.searched < j.m.taps {
		in, out := list(j.searched)
		for i := range in {
			in[i] = int32(from + i)
		}
		copy(out, in)
	}
}
