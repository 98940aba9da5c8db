package rangegate

import (
	"slices"

	"github.com/bevrt/bevrt/accel/cpu"
	"github.com/bevrt/bevrt/ops"
)

// blockValues is a piece of work: 4096 points, or some tens of microseconds.
const blockValues = 4096 * fields

// CPU runs once, at load, and returns the kernel. That counts each block's survivors, and then
// copies them to their places, so their order does not depend on the threads.
func (g Gate) CPU(*cpu.Build) (ops.Kernel, error) {
	return ops.KernelFunc(func(c *ops.Call) error {
		points := ops.Input[float32](c, 0)
		blocks := cpu.Blocks(len(points), blockValues)
		count := countJob{g, points, ops.Scratch[int](c, blocks)}
		if err := cpu.For(c, blocks, count); err != nil {
			return err
		}
		total := 0
		for block, kept := range count.rows {
			count.rows[block], total = total, total+kept
		}
		if err := cpu.For(c, blocks, copyJob{count, ops.Output[float32](c, 0)}); err != nil {
			return err
		}
		return c.Shrink(0, total, fields)
	}), nil
}

type countJob struct {
	Gate
	points []float32
	rows   []int // for each block: how many it keeps, and later where they go
}

func (j *countJob) Do(_ *cpu.Worker, block int) {
	from, to := cpu.Block(len(j.points), blockValues, block)
	kept := 0
	for p := range slices.Chunk(j.points[from:to], fields) {
		if j.keeps(p) {
			kept++
		}
	}
	j.rows[block] = kept
}

type copyJob struct {
	countJob
	out []float32
}

func (j *copyJob) Do(_ *cpu.Worker, block int) {
	from, to := cpu.Block(len(j.points), blockValues, block)
	j.appendKept(j.out[:j.rows[block]*fields], j.points[from:to])
}
