package core

import (
	"fmt"

	"github.com/bevrt/bevrt/accel/cpu"
	"github.com/bevrt/bevrt/graph"
	"github.com/bevrt/bevrt/ops"
	"github.com/bevrt/bevrt/tensor"
)

// Gather picks rows of features [N, C] by int32 indices of any shape; -1 picks zeros.
type Gather struct {
	// Permutes says that the indices are the order or rank from a [Sort], one for each row.
	Permutes bool
}

func (Gather) String() string { return "SparseGather" }

// Infer implements [ops.Op].
func (g Gather) Infer(c *ops.Check) error {
	c.Arity(2, 2)
	features, indices := c.Input(0, tensor.Any, "[N,C]"), c.Input(1, tensor.Int32, "")
	if g.Permutes {
		sameRows(c, features, indices)
	}
	c.Output(0, features.Type, append(c.CloneShape(indices.Shape), features.Dim(1))...)
	return c.Err()
}

func sameRows(c *ops.Check, features, coords *graph.Value) {
	c.Same(features.Dim(0), coords.Dim(0), "the row counts of the features and their coordinates")
}

// Reference implements [ops.Op].
func (Gather) Reference(c *ops.Call) error {
	job := newGatherRows(c)
	for _, row := range job.indices {
		if row < -1 || int(row) >= c.In(0).Dim(0) {
			return fmt.Errorf("row %d is asked for, but there are %d", row, c.In(0).Dim(0))
		}
	}
	job.gather(0, len(job.indices))
	return nil
}

// CPU implements [cpu.Operator].
func (Gather) CPU(*cpu.Build) (ops.Kernel, error) {
	return ops.KernelFunc(func(c *ops.Call) error {
		job := newGatherRows(c)
		return cpu.For(c, cpu.Blocks(len(job.indices), rowsPerJob), job)
	}), nil
}

// rowsPerJob is the share of a loop that does a few nanoseconds of work on each row.
const rowsPerJob = 2048

type gatherRows struct {
	from, to []byte
	indices  []int32
	rowBytes int
}

func newGatherRows(c *ops.Call) gatherRows {
	return gatherRows{c.In(0).Bytes(), c.Out(0).Bytes(), ops.Input[int32](c, 1), c.In(0).Dim(1) * c.In(0).Type().Size()}
}

func (j *gatherRows) Do(_ *cpu.Worker, block int) {
	j.gather(cpu.Block(len(j.indices), rowsPerJob, block))
}

func (j *gatherRows) gather(from, to int) {
	for i := from; i < to; i++ {
		if out, row := rowOf(j.to, j.rowBytes, i), int(j.indices[i]); row < 0 {
			clear(out)
		} else {
			copy(out, rowOf(j.from, j.rowBytes, row))
		}
	}
}
