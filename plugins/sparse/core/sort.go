package core

import (
	"fmt"
	"slices"

	"github.com/bevrt/bevrt/accel/cpu"
	"github.com/bevrt/bevrt/graph"
	"github.com/bevrt/bevrt/ops"
	"github.com/bevrt/bevrt/tensor"
)

// Sort checks coordinates [N, 1+D] and makes sites of them. It gives the sites [N, 1+D] and
// the order [N], which is each site's original row.
type Sort struct{ Grid Grid }

func (Sort) String() string { return "SparseSort" }

// Infer implements [ops.Op].
func (s Sort) Infer(c *ops.Check) error {
	c.Arity(1, 1)
	rows := s.Grid.input(c, 0).Dim(0)
	c.Output(0, tensor.Int32, rows, graph.Fixed(s.Grid.width()))
	c.Output(1, tensor.Int32, rows)
	return c.Err()
}

// Reference implements [ops.Op].
func (s Sort) Reference(c *ops.Call) error {
	coords, width := ops.Input[int32](c, 0), s.Grid.width()
	sites, order := ops.Output[int32](c, 0), ops.Output[int32](c, 1)
	if err := orderRows(&s.Grid, coords, order); err != nil {
		return err
	}
	for site, row := range order {
		at := rowOf(coords, width, int(row))
		if site > 0 && slices.Equal(at, rowOf(sites, width, site-1)) {
			return fmt.Errorf("rows %d and %d both have coordinate %v; merge duplicates first", order[site-1], row, at)
		}
		copy(rowOf(sites, width, site), at)
	}
	return nil
}

// orderRows checks the rows of coords and lists them in ascending order, equal ones as they came.
func orderRows(g *Grid, coords, order []int32) error {
	for row := range order {
		order[row] = int32(row)
	}
	slices.SortStableFunc(order, func(a, b int32) int {
		return slices.Compare(rowOf(coords, g.width(), int(a)), rowOf(coords, g.width(), int(b)))
	})
	return g.checkRows(coords)
}

// CPU implements [cpu.Operator].
func (s Sort) CPU(*cpu.Build) (ops.Kernel, error) { return ops.KernelFunc(s.run), nil }

func (s Sort) run(c *ops.Call) error {
	coords := ops.Input[int32](c, 0)
	sorted, err := sortRows(c, s.Grid, coords)
	if err != nil {
		return err
	}
	if sorted.distinct() < len(sorted.entries) {
		return s.Reference(c) // which names the duplicate
	}
	return cpu.For(c, len(sorted.parts), writeSites{
		runs: sorted, width: s.Grid.width(), coords: coords,
		sites: ops.Output[int32](c, 0), order: ops.Output[int32](c, 1),
	})
}

func sortRows(c *ops.Call, g Grid, coords []int32) (runs, error) {
	parts := split(c, len(coords)/g.width())
	job := numberRows{g, coords, ops.Scratch[entry](c, len(coords)/g.width()), parts, ops.Scratch[rowState](c, len(parts))}
	err := cpu.For(c, len(parts), job)
	if err != nil {
		return runs{}, err
	}
	switch slices.Max(job.states) {
	case outOfRange:
		err = g.checkRows(coords)
	case shuffled:
		job.entries, err = radixSort(c, job.entries, parts, g.keyBits())
	case ascending:
	}
	if err != nil {
		return runs{}, err
	}
	return findRuns(c, job.entries, parts)
}

// rowState is the worst that was found among some rows.
type rowState uint8

const (
	ascending rowState = iota
	shuffled
	outOfRange
)

type numberRows struct {
	grid    Grid
	coords  []int32
	entries []entry
	parts   []span
	states  []rowState
}

func (j *numberRows) Do(_ *cpu.Worker, part int) {
	g, rows := &j.grid, j.parts[part]
	previous, descents := 0, 0
	if rows.from > 0 {
		previous = g.key(rowOf(j.coords, g.width(), rows.from-1))
	}
	for i := rows.from; i < rows.to; i++ {
		row := rowOf(j.coords, g.width(), i)
		if g.outside(row) >= 0 {
			j.states[part] = outOfRange
			return
		}
		key := g.key(row)
		j.entries[i] = entry{key: uint64(key), row: int32(i)}
		descents, previous = descents+oneIf(key < previous), key
	}
	if j.states[part] = ascending; descents > 0 {
		j.states[part] = shuffled
	}
}

// writeSites writes the outputs of [Sort] and [Unique]. Only the latter has groups.
type writeSites struct {
	runs
	width                        int
	coords, sites, order, groups []int32
}

func (j *writeSites) Do(_ *cpu.Worker, part int) {
	site, previous := int(j.firsts[part])-1, noKey
	for i := j.parts[part].from; i < j.parts[part].to; i++ {
		e := j.entries[i]
		if j.order[i] = e.row; e.key == previous {
			continue
		}
		site, previous = site+1, e.key
		copy(rowOf(j.sites, j.width, site), rowOf(j.coords, j.width, int(e.row)))
		if j.groups != nil {
			j.groups[site] = int32(i)
		}
	}
}
