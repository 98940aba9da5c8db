package cpu

import (
	"bytes"
	"math"
	"slices"

	"github.com/bevrt/bevrt/internal/simd"
	"github.com/bevrt/bevrt/ops"
	"github.com/bevrt/bevrt/ops/std"
)

func topKKernel(b *Build, op std.TopK) ops.Kernel {
	isa, axis := b.ISA, std.Axis(op.Axis, b.In(0).Rank())
	return ops.KernelFunc(func(c *ops.Call) error {
		x := c.In(0)
		j := topK{
			isa: isa, src: ops.Input[float32](c, 0), values: ops.Output[float32](c, 0), indices: ops.Output[int64](c, 1),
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
	isa         ISA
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
	room, s := Scratch[uint64](w, min(2*j.k, j.n)), j.newSieve(w)
	for line, end := Block(len(j.src)/j.n, perTask(j.n), index); line < end; line++ {
		outer, inner := line/j.inner, line%j.inner
		src, best := j.src[outer*j.n*j.inner+inner:], room[:0]
		bar := float32(math.NaN()) // the k-th best so far; nothing compares as worse than NaN
		ruledOut := s.sift(src)
		for i := j.skip(src, ruledOut, 0, bar); i < j.n; i = j.skip(src, ruledOut, i+1, bar) {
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

// skip returns the first position from i on that is not ruled out, and whose value may beat the bar.
func (j *topK) skip(src []float32, ruledOut []byte, i int, bar float32) int {
	sign, n, inner := float32(-1), j.n, j.inner
	if j.largest {
		sign = 1
	}
	for bar *= sign; i < n; i++ {
		if i < len(ruledOut) && ruledOut[i] != 0 {
			i += bytes.IndexByte(ruledOut[i:], 0) - 1
		} else if !(sign*src[i*inner] <= bar) {
			break
		}
	}
	return i
}

// sieve rules out most of a long line with vectors. It deals the line into a few more heaps than k,
// and the k-th best of their extremes is a value that k elements reach.
type sieve struct {
	*topK
	heaps            simd.Taps
	extremes, truths []float32
	keys             []uint64
	ruledOut         []byte // ends with a zero
}

func (j *topK) newSieve(w *Worker) sieve {
	heaps := Blocks(3*j.k/2, lineValues) * lineValues
	if j.inner > 1 || j.n < 8*heaps {
		return sieve{}
	}
	s := sieve{
		j, simd.Taps{Fn: simd.Min, Offsets: Scratch[int](w, j.n/heaps), Scale: 1, Count: 1, N: heaps},
		Scratch[float32](w, heaps), Scratch[float32](w, chainTile), Scratch[uint64](w, heaps), Scratch[byte](w, j.n+1),
	}
	if s.ruledOut[j.n] = 0; j.largest {
		s.heaps.Fn = simd.Max
	}
	for i := range s.heaps.Offsets {
		s.heaps.Offsets[i] = i * heaps
	}
	return s
}

// sift returns a flag for each element, or nil if the line is too short to gain.
func (s *sieve) sift(src []float32) []byte {
	if s.topK == nil {
		return nil
	}
	s.heaps.Run(s.isa, s.extremes, src)
	for i, x := range s.extremes {
		s.keys[i] = s.key(x, i)
	}
	slices.Sort(s.keys)
	bar := s.extremes[uint32(s.keys[s.k-1]):][:1]
	for first := 0; first < s.n; first += chainTile {
		worse, better := src[first:min(first+chainTile, s.n)], bar
		truths := s.truths[:len(worse)]
		if !s.largest {
			worse, better = better, worse
		}
		simd.Map(s.isa, simd.Less, truths, worse, better)
		simd.NarrowToBytes(s.isa, s.ruledOut[first:][:len(truths)], truths)
	}
	return s.ruledOut
}
