package core

import (
	"fmt"

	"github.com/bevrt/bevrt/accel/cpu"
	"github.com/bevrt/bevrt/graph"
	"github.com/bevrt/bevrt/ops"
	"github.com/bevrt/bevrt/tensor"
)

// Table writes a kernel map as int32 [K, M]: the input row that each tap of each output row
// reads, or -1. It takes the map, its input and output sites, and for either side the order
// from [Sort], if rows are to be numbered as they were before it.
type Table struct {
	// ByRow gives [M, K] instead.
	ByRow bool
}

// The inputs of [Table] after the map.
const (
	tableOutputSites = iota + 3
	tableInputOrder
	tableOutputOrder
)

func (Table) String() string { return "SparseTable" }

// Infer implements [ops.Op].
func (t Table) Infer(c *ops.Check) error {
	c.Arity(tableOutputSites+1, tableOutputOrder+1)
	taps, rows := inputMap(c, 0), c.Input(tableOutputSites, tensor.Int32, "[_,_]").Dim(0)
	for _, order := range [...]int{tableInputOrder, tableOutputOrder} {
		if c.Has(order) {
			c.Input(order, tensor.Int32, "[_]")
		}
	}
	if t.ByRow {
		c.Output(0, tensor.Int32, rows, taps)
	} else {
		c.Output(0, tensor.Int32, taps, rows)
	}
	return c.Err()
}

// Reference implements [ops.Op].
func (t Table) Reference(c *ops.Call) error {
	job := t.job(c)
	job.write(0, job.m.chunks)
	return nil
}

// CPU implements [cpu.Operator].
func (t Table) CPU(*cpu.Build) (ops.Kernel, error) {
	return ops.KernelFunc(func(c *ops.Call) error {
		job := t.job(c)
		return cpu.For(c, cpu.Blocks(job.m.chunks, rowsPerJob/ChunkRows), job)
	}), nil
}

type writeTable struct {
	m                        Map
	table, inOrder, outOrder []int32
	rows, tapStep, rowStep   int
}

func (t Table) job(c *ops.Call) writeTable {
	j := writeTable{
		m: MapOf(c.In(0), c.In(1)), table: ops.Output[int32](c, 0), rows: c.In(tableOutputSites).Dim(0),
		inOrder: ops.Input[int32](c, tableInputOrder), outOrder: ops.Input[int32](c, tableOutputOrder),
	}
	if j.tapStep, j.rowStep = j.rows, 1; t.ByRow {
		j.tapStep, j.rowStep = 1, j.m.taps
	}
	return j
}

func (j *writeTable) Do(_ *cpu.Worker, block int) {
	j.write(cpu.Block(j.m.chunks, rowsPerJob/ChunkRows, block))
}

func (j *writeTable) write(fromChunk, toChunk int) {
	for tap := range j.m.taps {
		for row := fromChunk * ChunkRows; row < min(toChunk*ChunkRows, j.rows); row++ {
			j.table[tap*j.tapStep+int(renumber(j.outOrder, int32(row)))*j.rowStep] = -1
		}
		in, out := j.m.block(tap, fromChunk, toChunk)
		for i := range in {
			j.table[tap*j.tapStep+int(renumber(j.outOrder, out[i]))*j.rowStep] = renumber(j.inOrder, in[i])
		}
	}
}

func renumber(order []int32, row int32) int32 {
	if len(order) == 0 {
		return row
	}
	return order[row]
}

// FromTable checks a table [K, M] from outside and makes a kernel map of it. Its second input is
// any tensor with a row for each input row. After the map it gives an empty [M, 0] that stands
// for the output sites.
type FromTable struct{}

func (FromTable) String() string { return "SparseFromTable" }

// Infer implements [ops.Op].
func (FromTable) Infer(c *ops.Check) error {
	c.Arity(2, 2)
	table := c.Input(0, tensor.Int32, "[_,_]")
	c.Input(1, tensor.Any, "[_,...]")
	declareMap(c, table.Dim(0))
	c.Output(2, tensor.Int32, table.Dim(1), graph.Fixed(0))
	return c.Err()
}

// Reference implements [ops.Op].
func (FromTable) Reference(c *ops.Call) error {
	lists, rows, inputs := make([][]pair, c.In(0).Dim(0)), c.In(0).Dim(1), c.In(1).Dim(0)
	for tap := range lists {
		for out, in := range rowOf(ops.Input[int32](c, 0), rows, tap) {
			if in < -1 || int(in) >= inputs {
				return fmt.Errorf("tap %d of output row %d reads row %d, want -1 or one of the %d input rows", tap, out, in, inputs)
			}
			if in >= 0 {
				lists[tap] = append(lists[tap], pair{in, int32(out)})
			}
		}
	}
	return writeMap(c, lists, rows)
}

// CPU implements [cpu.Operator].
func (f FromTable) CPU(*cpu.Build) (ops.Kernel, error) { return ops.KernelFunc(f.run), nil }

func (f FromTable) run(c *ops.Call) error {
	taps := c.In(0).Dim(0)
	job := countTable{ops.Input[int32](c, 0), c.In(0).Dim(1), c.In(1).Dim(0), ops.Scratch[int32](c, taps)}
	if err := cpu.For(c, taps, job); err != nil {
		return err
	}
	for _, count := range job.counts {
		if count < 0 {
			return f.Reference(c) // which names the entry
		}
	}
	m, err := newMap(c, taps, countsToPlaces(job.counts, 1), job.rows)
	if err != nil {
		return err
	}
	m.layOut(job.counts)
	return cpu.For(c, taps, compactTable{job, indexChunks{m}})
}

type countTable struct {
	table        []int32
	rows, inputs int
	counts       []int32 // -1 for a tap with an entry out of range
}

func (j *countTable) Do(_ *cpu.Worker, tap int) {
	count := 0
	for _, in := range rowOf(j.table, j.rows, tap) {
		if uint(int(in)+1) > uint(j.inputs) {
			count = -1
			break
		}
		count += oneIf(in >= 0)
	}
	j.counts[tap] = int32(count)
}

type compactTable struct {
	countTable
	m indexChunks
}

func (j *compactTable) Do(w *cpu.Worker, tap int) {
	entries := rowOf(j.table, j.rows, tap)
	in, out := j.m.Pairs(tap)
	for row, count := 0, 0; count < len(in); row++ {
		in[count], out[count] = entries[row], int32(row)
		count += oneIf(entries[row] >= 0)
	}
	j.m.Do(w, tap)
}
