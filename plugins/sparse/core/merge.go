package core

import (
	"slices"

	"github.com/bevrt/bevrt/accel/cpu"
	"github.com/bevrt/bevrt/graph"
	"github.com/bevrt/bevrt/ops"
	"github.com/bevrt/bevrt/tensor"
)

// Unique is [Sort] for coordinates that may repeat. It gives the sites [M, 1+D], the order [N]
// of the rows, equal ones as they came, and the groups [M]: where each site's rows start in it.
type Unique struct{ Grid Grid }

func (Unique) String() string { return "SparseUnique" }

// Infer implements [ops.Op].
func (u Unique) Infer(c *ops.Check) error {
	c.Arity(1, 1)
	rows := u.Grid.input(c, 0).Dim(0)
	distinct := c.AtMost(rows)
	c.Output(0, tensor.Int32, distinct, graph.Fixed(u.Grid.width()))
	c.Output(1, tensor.Int32, rows)
	c.Output(2, tensor.Int32, distinct)
	return c.Err()
}

// Reference implements [ops.Op].
func (u Unique) Reference(c *ops.Call) error {
	coords, width := ops.Input[int32](c, 0), u.Grid.width()
	sites, order, groups := ops.Output[int32](c, 0), ops.Output[int32](c, 1), ops.Output[int32](c, 2)
	if err := orderRows(&u.Grid, coords, order); err != nil {
		return err
	}
	count := 0
	for i, row := range order {
		if at := rowOf(coords, width, int(row)); count == 0 || !slices.Equal(at, rowOf(sites, width, count-1)) {
			copy(rowOf(sites, width, count), at)
			groups[count], count = int32(i), count+1
		}
	}
	return u.shrink(c, count)
}

func (u Unique) shrink(c *ops.Call, count int) error {
	if err := c.Shrink(0, count, u.Grid.width()); err != nil {
		return err
	}
	return c.Shrink(2, count)
}

// CPU implements [cpu.Operator].
func (u Unique) CPU(*cpu.Build) (ops.Kernel, error) { return ops.KernelFunc(u.run), nil }

func (u Unique) run(c *ops.Call) error {
	coords := ops.Input[int32](c, 0)
	sorted, err := sortRows(c, u.Grid, coords)
	if err != nil {
		return err
	}
	job := writeSites{sorted, u.Grid.width(), coords, ops.Output[int32](c, 0), ops.Output[int32](c, 1), ops.Output[int32](c, 2)}
	if err := cpu.For(c, len(sorted.parts), job); err != nil {
		return err
	}
	return u.shrink(c, sorted.distinct())
}

// Reduction says how the rows of one coordinate become one.
type Reduction int

// The reductions.
const (
	Sum Reduction = iota
	Mean
	First
)

// Merge takes features [N, C] and the order and groups from [Unique], and gives a row for each site.
type Merge struct{ By Reduction }

func (Merge) String() string { return "SparseMerge" }

// Infer implements [ops.Op].
func (m Merge) Infer(c *ops.Check) error {
	c.Arity(3, 3)
	c.Require(m.By >= Sum && m.By <= First, "the reduction is unknown")
	features := c.Input(0, tensor.Float32, "[_,_]")
	sameRows(c, features, c.Input(1, tensor.Int32, "[_]"))
	c.Output(0, tensor.Float32, c.Input(2, tensor.Int32, "[_]").Dim(0), features.Dim(1))
	return c.Err()
}

// Reference implements [ops.Op].
func (m Merge) Reference(c *ops.Call) error {
	job := m.job(c)
	job.merge(0, len(job.groups))
	return nil
}

// CPU implements [cpu.Operator].
func (m Merge) CPU(*cpu.Build) (ops.Kernel, error) {
	return ops.KernelFunc(func(c *ops.Call) error {
		return cpu.For(c, cpu.Blocks(c.Out(0).Dim(0), rowsPerJob), m.job(c))
	}), nil
}

type mergeRows struct {
	by            Reduction
	channels      int
	from, to      []float32
	order, groups []int32
}

func (m Merge) job(c *ops.Call) mergeRows {
	return mergeRows{m.By, c.In(0).Dim(1), ops.Input[float32](c, 0), ops.Output[float32](c, 0), ops.Input[int32](c, 1), ops.Input[int32](c, 2)}
}

func (j *mergeRows) Do(_ *cpu.Worker, block int) {
	j.merge(cpu.Block(len(j.groups), rowsPerJob, block))
}

func (j *mergeRows) merge(from, to int) {
	for site := from; site < to; site++ {
		rows, merged := j.order[j.groups[site]:], rowOf(j.to, j.channels, site)
		if site+1 < len(j.groups) {
			rows = j.order[j.groups[site]:j.groups[site+1]]
		}
		if copy(merged, rowOf(j.from, j.channels, int(rows[0]))); j.by == First {
			continue
		}
		for _, row := range rows[1:] {
			for i, v := range rowOf(j.from, j.channels, int(row)) {
				merged[i] += v
			}
		}
		if j.by == Mean {
			for i := range merged {
				merged[i] /= float32(len(rows))
			}
		}
	}
}
