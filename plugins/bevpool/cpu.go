package bevpool

import (
	"github.com/bevrt/bevrt/accel/cpu"
	"github.com/bevrt/bevrt/ops"
)

const (
	blockCells = 128 // cells in a piece of work; those near a camera are far fuller than others
	blockTerms = 512 // points that are summed in one go
)

// CPU visits the cells in their order, so each is written once and by one thread.
func (p Pool) CPU(b *cpu.Build) (ops.Kernel, error) {
	isa := b.ISA
	return ops.KernelFunc(func(c *ops.Call) error {
		t, err := p.tables(c)
		if err != nil {
			return err
		}
		blocks := cpu.Blocks(len(t.owners), blockCells)
		j := job{t, isa, ops.Input[float32](c, Features), ops.Output[float32](c, 0), c.Out(0).Dim(-1), ops.Scratch[int](c, blocks)}
		if err := cpu.For(c, blocks, j); err != nil {
			return err
		}
		for _, point := range j.faults {
			if point >= 0 {
				return t.outOfRange(point)
			}
		}
		return nil
	}), nil
}

type job struct {
	tables
	isa           cpu.ISA
	features, out []float32
	channels      int
	faults        []int // each block's first point with an index out of range, or -1
}

func (j *job) Do(w *cpu.Worker, block int) {
	rows, weights := cpu.Scratch[int32](w, blockTerms), cpu.Scratch[float32](w, blockTerms)
	blend := cpu.Blend{Count: 1, Columns: j.channels, Src: cpu.Rows{Data: j.features, Stride: j.channels, Index: rows}, Weights: weights}
	j.faults[block] = -1
	for cell, end := cpu.Block(len(j.owners), blockCells, block); cell < end; cell++ {
		blend.Dst.Data = j.out[cell*j.channels:][:j.channels]
		from, to := j.points(cell)
		if from == to {
			clear(blend.Dst.Data)
		}
		for first := from; first < to; first += blockTerms {
			blend.Terms, blend.Accumulate = min(blockTerms, to-first), first > from
			for i := range blend.Terms {
				row, weight, ok := j.term(first + i)
				if !ok {
					j.faults[block] = first + i
					return
				}
				rows[i], weights[i] = int32(row), weight
			}
			blend.Run(j.isa)
		}
	}
}
