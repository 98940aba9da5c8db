package core

import (
	"cmp"
	"fmt"
	"math"
	"slices"

	"github.com/bevrt/bevrt/accel/cpu"
	"github.com/bevrt/bevrt/graph"
	"github.com/bevrt/bevrt/ops"
	"github.com/bevrt/bevrt/tensor"
)

// ChunkRows is the number of output rows between the entries of a kernel map's starts.
const ChunkRows = 128

// Map is a view of a kernel map's two tensors.
type Map struct {
	in, out, starts []int32
	taps, chunks    int
}

// MapOf views the pairs and starts of a kernel map.
func MapOf(pairs, starts *tensor.Tensor) Map {
	rows, count := tensor.Data[int32](pairs), pairs.Dim(1)
	return Map{rows[:count], rows[count:], tensor.Data[int32](starts), starts.Dim(0), starts.Dim(1) - 1}
}

// Taps is the number of kernel positions.
func (m *Map) Taps() int { return m.taps }

// Pairs returns a tap's input rows and output rows.
func (m *Map) Pairs(tap int) (in, out []int32) { return m.block(tap, 0, m.chunks) }

// block is Pairs for the outputs in a range of chunks.
func (m *Map) block(tap, fromChunk, toChunk int) (in, out []int32) {
	starts := m.startsOf(tap)
	return m.in[starts[fromChunk]:starts[toChunk]], m.out[starts[fromChunk]:starts[toChunk]]
}

func (m *Map) startsOf(tap int) []int32 { return rowOf(m.starts, m.chunks+1, tap) }

// declareMap makes a kernel map of the first two outputs.
func declareMap(c *ops.Check, taps graph.Dim) {
	c.Output(0, tensor.Int32, graph.Fixed(2), c.Fresh())
	c.Output(1, tensor.Int32, taps, c.Fresh())
}

// inputMap checks the kernel map in inputs first and first+1, and returns its number of taps.
func inputMap(c *ops.Check, first int) graph.Dim {
	c.Input(first, tensor.Int32, "[2,_]")
	return c.Input(first+1, tensor.Int32, "[_,_]").Dim(0)
}

func checkPairCount(pairs int) error {
	if pairs > math.MaxInt32 {
		return fmt.Errorf("the kernel map needs room for %d pairs, above the limit of %d", pairs, math.MaxInt32)
	}
	return nil
}

// newMap sizes the first two outputs for a kernel map.
func newMap(c *ops.Call, taps, pairs, outputRows int) (Map, error) {
	if err := checkPairCount(pairs); err != nil {
		return Map{}, err
	}
	if err := cmp.Or(c.Resize(0, 2, pairs), c.Resize(1, taps, cpu.Blocks(outputRows, ChunkRows)+1)); err != nil {
		return Map{}, err
	}
	return MapOf(c.Out(0), c.Out(1)), nil
}

// layOut gives each tap the pairs from its first to the next tap's.
func (m *Map) layOut(firsts []int32) {
	end := int32(len(m.in))
	for tap := m.taps - 1; tap >= 0; tap-- {
		starts := m.startsOf(tap)
		starts[0], starts[m.chunks], end = firsts[tap], end, firsts[tap]
	}
}

// index fills in the starts of a map that has been laid out and has its pairs.
func (m *Map) index(c *ops.Call) error { return cpu.For(c, m.taps, indexChunks{*m}) }

type indexChunks struct{ Map }

func (j *indexChunks) Do(_ *cpu.Worker, tap int) {
	starts := j.startsOf(tap)
	at, end := int(starts[0]), int(starts[j.chunks])
	for chunk := 1; chunk < j.chunks; chunk++ {
		at += countBelow(j.out[at:min(at+ChunkRows, end)], int32(chunk*ChunkRows))
		starts[chunk] = int32(at)
	}
}

// countBelow is a binary search without branches to mispredict.
func countBelow[T int32 | int](sorted []T, limit T) (count int) {
	for n := len(sorted); n > 0; {
		half := (n + 1) / 2
		count, n = count+half&-oneIf(sorted[count+half-1] < limit), n-half
	}
	return count
}

// pair joins an input row to an output row.
type pair struct{ in, out int32 }

// writeMap is how reference kernels output a map, given each tap's pairs in any order.
func writeMap(c *ops.Call, lists [][]pair, outputRows int) error {
	total := 0
	for _, list := range lists {
		total += len(list)
	}
	m, err := newMap(c, len(lists), total, outputRows)
	if err != nil {
		return err
	}
	at := 0
	for tap, list := range lists {
		slices.SortFunc(list, func(a, b pair) int { return cmp.Compare(a.out, b.out) })
		for chunk := range m.chunks + 1 {
			for ; len(list) > 0 && int(list[0].out) < chunk*ChunkRows; list, at = list[1:], at+1 {
				m.in[at], m.out[at] = list[0].in, list[0].out
			}
			m.startsOf(tap)[chunk] = int32(at)
		}
	}
	return nil
}

// Reverse runs a kernel map backwards. It takes the map and its input sites, and gives the map
// with every pair swapped. The map must be from [Neighbours] or [Spread], whose input rows
// ascend with their output rows.
type Reverse struct{}

func (Reverse) String() string { return "SparseReverse" }

// Infer implements [ops.Op].
func (Reverse) Infer(c *ops.Check) error {
	c.Arity(3, 3)
	c.Input(2, tensor.Int32, "[_,_]")
	declareMap(c, inputMap(c, 0))
	return c.Err()
}

// Reference implements [ops.Op].
func (Reverse) Reference(c *ops.Call) error {
	forward := MapOf(c.In(0), c.In(1))
	lists := make([][]pair, forward.taps)
	for tap := range lists {
		in, out := forward.Pairs(tap)
		for i := range in {
			lists[tap] = append(lists[tap], pair{in: out[i], out: in[i]})
		}
	}
	return writeMap(c, lists, c.In(2).Dim(0))
}

// CPU implements [cpu.Operator].
func (Reverse) CPU(*cpu.Build) (ops.Kernel, error) {
	return ops.KernelFunc(func(c *ops.Call) error {
		forward := MapOf(c.In(0), c.In(1))
		backward, err := newMap(c, forward.taps, len(forward.in), c.In(2).Dim(0))
		if err != nil {
			return err
		}
		return cpu.For(c, forward.taps, swapPairs{forward, indexChunks{backward}})
	}), nil
}

type swapPairs struct {
	forward  Map
	backward indexChunks
}

func (j *swapPairs) Do(w *cpu.Worker, tap int) {
	from, to := j.forward.startsOf(tap), j.backward.startsOf(tap)
	to[0], to[j.backward.chunks] = from[0], from[j.forward.chunks]
	in, out := j.forward.Pairs(tap)
	copy(j.backward.in[to[0]:], out)
	copy(j.backward.out[to[0]:], in)
	j.backward.Do(w, tap)
}
