package cpu

import (
	"github.com/bevrt/bevrt/ops"
	"github.com/bevrt/bevrt/ops/std"
	"github.com/bevrt/bevrt/tensor"
)

// cumSumKernel sums in float64, since models take differences of sums that have grown large.
func cumSumKernel(b *Build, op std.Cumulative) ops.Kernel {
	if op.Product || b.In(1).Const == nil {
		return nil
	}
	axis := std.Axis(int(tensor.Values[int64](b.In(1).Const)[0]), b.In(0).Rank())
	return ops.KernelFunc(func(c *ops.Call) error {
		shape := c.In(0).Shape()
		j := cumSum{op, ops.Output[float32](c, 0), ops.Input[float32](c, 0), shape[axis], shape[axis+1:].Size(), 0}
		outer := shape[:axis].Size()
		j.sections = min(Blocks(Threads(c), outer), Blocks(j.inner, 2*lineValues))
		return For(c, Blocks(outer, perTask(j.n*j.inner))*j.sections, j)
	})
}

// cumSum is a loop over a tensor [outer, n, inner].
type cumSum struct {
	op                 std.Cumulative
	dst, src           []float32
	n, inner, sections int
}

func (j *cumSum) Do(w *Worker, index int) {
	column, columns := evenPart(j.inner, lineValues, j.sections, index%j.sections)
	sums, size := Scratch[float64](w, columns), j.n*j.inner
	for slab, end := Block(len(j.src)/size, perTask(size), index/j.sections); slab < end; slab++ {
		at, step, n := slab*size+column, j.inner, j.n
		if j.op.Reverse {
			at, step = at+size-j.inner, -step
		}
		shift := 0 // from a term to its sum
		if j.op.Exclusive {
			clear(j.dst[at:][:columns])
			n, shift = n-1, step
		}
		if columns == 1 {
			for sum := 0.0; n > 0; n, at = n-1, at+step {
				sum += float64(j.src[at])
				j.dst[at+shift] = float32(sum)
			}
		}
		for clear(sums); n > 0; n, at = n-1, at+step {
			addRow(j.dst[at+shift:], j.src[at:], sums)
		}
	}
}

func addRow(dst, src []float32, sums []float64) {
	dst = dst[:len(sums)]
	for i, x := range src[:len(sums)] {
		sums[i] += float64(x)
		dst[i] = float32(sums[i])
	}
}
