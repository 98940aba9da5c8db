package core

import (
	"fmt"

	"github.com/bevrt/bevrt/accel/cpu"
	"github.com/bevrt/bevrt/graph"
	"github.com/bevrt/bevrt/ops"
	"github.com/bevrt/bevrt/tensor"
)

// Permute takes features [N, C] and the order from [Sort], and puts the rows in the order of
// their sites, or with Back returns them to where they were.
type Permute struct{ Back bool }

func (Permute) String() string { return "SparsePermute" }

// Infer implements [ops.Op].
func (Permute) Infer(c *ops.Check) error {
	c.Arity(2, 2)
	features, order := c.Input(0, tensor.Any, "[_,_]"), c.Input(1, tensor.Int32, "[_]")
	sameRows(c, features, order)
	c.Output(0, features.Type, order.Dim(0), features.Dim(1))
	return c.Err()
}

func sameRows(c *ops.Check, features, coords *graph.Value) {
	c.Same(features.Dim(0), coords.Dim(0), "the row counts of the features and their coordinates")
}

// Reference implements [ops.Op].
func (p Permute) Reference(c *ops.Call) error { return newMoveRows(c, p.Back).serially(c) }

// CPU implements [cpu.Operator].
func (p Permute) CPU(*cpu.Build) (ops.Kernel, error) { return moveKernel{p.Back}, nil }

// Gather picks rows of features [N, C] by int32 indices of any shape; -1 picks zeros.
type Gather struct{}

func (Gather) String() string { return "SparseGather" }

// Infer implements [ops.Op].
func (Gather) Infer(c *ops.Check) error {
	c.Arity(2, 2)
	features, indices := c.Input(0, tensor.Any, "[_,_]"), c.Input(1, tensor.Int32, "")
	c.Output(0, features.Type, append(c.CloneShape(indices.Shape), features.Dim(1))...)
	return c.Err()
}

// Reference implements [ops.Op].
func (Gather) Reference(c *ops.Call) error { return newMoveRows(c, false).serially(c) }

// CPU implements [cpu.Operator].
func (Gather) CPU(*cpu.Build) (ops.Kernel, error) { return moveKernel{}, nil }

// rowsPerJob is the share of a loop that does a few nanoseconds of work on each row.
const rowsPerJob = 2048

type moveKernel struct{ scatter bool }

func (k moveKernel) Run(c *ops.Call) error {
	return cpu.For(c, cpu.Blocks(c.In(1).Size(), rowsPerJob), newMoveRows(c, k.scatter))
}

type moveRows struct {
	from, to []byte
	indices  []int32
	rowBytes int
	scatter  bool // the indices address the output
}

func newMoveRows(c *ops.Call, scatter bool) moveRows {
	return moveRows{c.In(0).Bytes(), c.Out(0).Bytes(), ops.Input[int32](c, 1), c.In(0).Dim(1) * c.In(0).Type().Size(), scatter}
}

func (j moveRows) serially(c *ops.Call) error {
	for _, row := range j.indices {
		if row < -1 || int(row) >= c.In(0).Dim(0) {
			return fmt.Errorf("row %d is asked for, but there are %d", row, c.In(0).Dim(0))
		}
	}
	j.move(0, len(j.indices))
	return nil
}

func (j moveRows) Do(_ *cpu.Worker, block int) { j.move(cpu.Block(len(j.indices), rowsPerJob, block)) }

func (j moveRows) move(from, to int) {
	for i := from; i < to; i++ {
		switch row := int(j.indices[i]); {
		case j.scatter:
			copy(rowOf(j.to, j.rowBytes, row), rowOf(j.from, j.rowBytes, i))
		case row < 0:
			clear(rowOf(j.to, j.rowBytes, i))
		default:
			copy(rowOf(j.to, j.rowBytes, i), rowOf(j.from, j.rowBytes, row))
		}
	}
}
