package cpu

import (
	"math"
	"slices"

	"github.com/bevrt/bevrt/ops"
	"github.com/bevrt/bevrt/ops/std"
)

func topKKernel(b *Build, op std.TopK) ops.Kernel {
	axis := std.Axis(op.Axis, b.In(0).Rank())
	return ops.KernelFunc(func(c *ops.Call) error {
		x := c.In(0)
		j := topK{
			src: ops.Input[float32](c, 0), values: ops.Output[float32](c, 0), indices: ops.Output[int64](c, 1),
			k: c.Ints(1)[0], n: x.Dim(axis), inner: x.Shape()[axis+1:].Size(), largest: op.Largest,
		}
		if j.n > math.MaxUint32 || j.k == 0 {
			return op.Reference(c)
		}
		return For(c, Blocks(len(j.src)/j.n, perTask(j.n)), j)
	})
}

// topK is a loop over the lines of a tensor [outer, n, inner].
type topK struct {
	src, values []float32
	indices     []int64
	k, n, inner int
	largest     bool
}

// key packs a value and its position into a number that is the smaller the better they rank.
func (j *topK) key(x float32, position int) uint64 {
	bits := math.Float32bits(x + 0) // both zeros are one value
	rank := bits ^ (uint32(int32(bits)>>31) | 1<<31)
	if math.IsNaN(float64(x)) {
		rank = math.MaxUint32
	}
	if j.largest {
		rank = ^rank
	}
	return uint64(rank)<<32 | uint64(position)
}

func (j *topK) Do(w *Worker, index int) {
	room := Scratch[uint64](w, min(2*j.k, j.n))
	for line, end := Block(len(j.src)/j.n, perTask(j.n), index); line < end; line++ {
		outer, inner := line/j.inner, line%j.inner
		src, best := j.src[outer*j.n*j.inner+inner:], room[:0]
		bar := float32(math.NaN()) // the k-th best so far; nothing compares as worse than NaN
		for i := j.skip(src, 0, bar); i < j.n; i = j.skip(src, i+1, bar) {
			if best = append(best, j.key(src[i*j.inner], i)); len(best) == len(room) {
				slices.Sort(best)
				best = best[:j.k]
				bar = src[int(uint32(best[j.k-1]))*j.inner]
			}
		}
		slices.Sort(best)
		for place, key := range best[:j.k] {
			at, position := (outer*j.k+place)*j.inner+inner, int(uint32(key))
			if j.values != nil {
				j.values[at] = src[position*j.inner]
			}
			if j.indices != nil {
				j.indices[at] = int64(position)
			}
		}
	}
}

// skip returns the first position from i on whose value may beat the bar.
func (j *topK) skip(src []float32, i int, bar float32) int {
	sign, n, inner := float32(-1), j.n, j.inner
	if j.largest {
		sign = 1
	}
	for bar *= sign; i < n && sign*src[i*inner] <= bar; {
		i++
	}
	return i
}
