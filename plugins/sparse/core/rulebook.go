package core

import (
	"fmt"
	"math"
	"sync/atomic"

	"github.com/bevrt/bevrt/accel/cpu"
	"github.com/bevrt/bevrt/graph"
	"github.com/bevrt/bevrt/ops"
	"github.com/bevrt/bevrt/tensor"
)

// RulebookFormat is how another library stores a kernel map: for each tap, a count, and lists of
// input rows and output rows padded with -1 to the number of input rows, N.
type RulebookFormat int

// The formats.
const (
	MMCV              RulebookFormat = iota // pairs [K, 2, N]
	Spconv                                  // pairs [2, K, N]
	SpconvSubmanifold                       // the same, but only the taps before the centre are counted
)

// lists returns a tap's input rows and output rows.
func (f RulebookFormat) lists(pairs *tensor.Tensor, tap int) (in, out []int32) {
	data, rows := tensor.Data[int32](pairs), pairs.Dim(2)
	if f == MMCV {
		return rowOf(data, rows, 2*tap), rowOf(data, rows, 2*tap+1)
	}
	return rowOf(data, rows, tap), rowOf(data, rows, pairs.Dim(1)+tap)
}

// tapStep is one tap's share of an operator, which serves as its reference and its fast kernel.
type tapStep interface {
	tap(c *ops.Call, tap int) error
}

func eachTap(c *ops.Call, step tapStep, taps int) error {
	for tap := range taps {
		if err := step.tap(c, tap); err != nil {
			return err
		}
	}
	return nil
}

// tapKernel runs the taps side by side. Output counted has one row for each.
type tapKernel struct {
	step    tapStep
	counted int
}

func (k tapKernel) Run(c *ops.Call) error {
	taps, failed := c.Out(k.counted).Dim(0), ops.State[atomic.Bool](c)
	failed.Store(false)
	if err := cpu.For(c, taps, runTaps{c, k.step, failed}); err != nil || !failed.Load() {
		return err
	}
	return eachTap(c, k.step, taps) // so that the error is always the first tap's
}

type runTaps struct {
	call   *ops.Call
	step   tapStep
	failed *atomic.Bool
}

func (j *runTaps) Do(_ *cpu.Worker, tap int) {
	if j.step.tap(j.call, tap) != nil {
		j.failed.Store(true)
	}
}

func markAbsent(rows []int32) {
	for i := range rows {
		rows[i] = -1
	}
}

// Rulebook takes a [Table] and the input sites, and gives pairs, by ascending input row, and counts [K].
type Rulebook struct{ Format RulebookFormat }

func (Rulebook) String() string { return "SparseRulebook" }

// Infer implements [ops.Op].
func (r Rulebook) Infer(c *ops.Check) error {
	c.Arity(2, 2)
	taps, rows := c.Input(0, tensor.Int32, "[_,_]").Dim(0), c.Input(1, tensor.Int32, "[_,_]").Dim(0)
	if r.Format == MMCV {
		c.Output(0, tensor.Int32, taps, graph.Fixed(2), rows)
	} else {
		c.Output(0, tensor.Int32, graph.Fixed(2), taps, rows)
	}
	c.Output(1, tensor.Int32, taps)
	return c.Err()
}

// Reference implements [ops.Op].
func (r Rulebook) Reference(c *ops.Call) error { return eachTap(c, r, c.In(0).Dim(0)) }

// CPU implements [cpu.Operator].
func (r Rulebook) CPU(*cpu.Build) (ops.Kernel, error) { return tapKernel{r, 1}, nil }

func (r Rulebook) tap(c *ops.Call, tap int) error {
	in, out := r.Format.lists(c.Out(0), tap)
	markAbsent(out)
	for row, source := range rowOf(ops.Input[int32](c, 0), c.In(0).Dim(1), tap) {
		if source >= 0 {
			out[source] = int32(row)
		}
	}
	count := 0
	for source, row := range out {
		in[count], out[count] = int32(source), row
		count += oneIf(row >= 0)
	}
	markAbsent(in[count:])
	markAbsent(out[count:])
	if r.Format == SpconvSubmanifold && tap >= c.In(0).Dim(0)/2 {
		count = 0
	}
	ops.Output[int32](c, 1)[tap] = int32(count)
	return nil
}

// FromRulebook checks a rulebook from outside and gives its [Table]. It takes the pairs, the
// counts, any tensor with a row for each input row, and the number of output rows.
type FromRulebook struct {
	Format RulebookFormat
	// Swap exchanges the two sides of every pair first.
	Swap bool
}

func (FromRulebook) String() string { return "SparseFromRulebook" }

// Infer implements [ops.Op].
func (f FromRulebook) Infer(c *ops.Check) error {
	c.Arity(4, 4)
	if f.Format == MMCV {
		c.Input(0, tensor.Int32, "[K,2,_]")
	} else {
		c.Input(0, tensor.Int32, "[2,K,_]")
	}
	c.Input(1, tensor.Int32, "[K]")
	c.Input(2, tensor.Any, "[_,...]")
	c.Input(3, tensor.Indices, "")
	taps, known := c.Named("K").Int()
	c.Require(f.Format != SpconvSubmanifold || !known || taps%2 == 1, "a submanifold rulebook needs an odd number of taps")
	if rows, _ := c.Dims(3); c.Require(len(rows) == 1, "the number of output rows must be one integer") {
		count, _ := rows[0].Int()
		c.Require(count >= 0 && count <= math.MaxInt32, "the number of output rows is negative or past int32")
		c.Output(0, tensor.Int32, c.Named("K"), rows[0])
	}
	return c.Err()
}

// Reference implements [ops.Op].
func (f FromRulebook) Reference(c *ops.Call) error { return eachTap(c, f, c.Out(0).Dim(0)) }

// CPU implements [cpu.Operator].
func (f FromRulebook) CPU(*cpu.Build) (ops.Kernel, error) { return tapKernel{f, 0}, nil }

func (f FromRulebook) tap(c *ops.Call, tap int) error {
	counts, inputs := ops.Input[int32](c, 1), c.In(2).Dim(0)
	table, count := rowOf(ops.Output[int32](c, 0), c.Out(0).Dim(1), tap), int(counts[tap])
	if f.Format == SpconvSubmanifold {
		if count = int(counts[min(tap, len(counts)-1-tap)]); tap == len(counts)/2 {
			return identity(table, inputs)
		}
	}
	in, out := f.Format.lists(c.In(0), tap)
	if f.Swap {
		in, out = out, in
	}
	if count < 0 || count > len(in) {
		return fmt.Errorf("tap %d has %d pairs, want 0 to %d", tap, count, len(in))
	}
	markAbsent(table)
	for i := range count {
		if uint(in[i]) >= uint(inputs) || uint(out[i]) >= uint(len(table)) {
			return fmt.Errorf("pair %d of tap %d joins row %d of %d to row %d of %d", i, tap, in[i], inputs, out[i], len(table))
		}
		if table[out[i]] >= 0 {
			return fmt.Errorf("pair %d of tap %d reaches row %d a second time", i, tap, out[i])
		}
		table[out[i]] = in[i]
	}
	return nil
}

func identity(table []int32, inputs int) error {
	if len(table) != inputs {
		return fmt.Errorf("a submanifold layer has %d input rows but %d output rows", inputs, len(table))
	}
	for row := range table {
		table[row] = int32(row)
	}
	return nil
}
