package core

import (
	"math/bits"

	"github.com/bevrt/bevrt/accel/cpu"
	"github.com/bevrt/bevrt/ops"
)

// entry is what gets sorted: a cell's number, and the row and tap that led to it.
type entry struct {
	key      uint64
	row, tap int32
}

// span is a range of indices.
type span struct{ from, to int }

// split cuts n items into a few equal parts for each thread, none too small to pay for itself.
func split(c *ops.Call, n int) []span {
	const smallest = 2048
	parts := ops.Scratch[span](c, max(1, min(2*cpu.Threads(c), n/smallest)))
	spreadEvenly(parts, n)
	return parts
}

func spreadEvenly(parts []span, n int) {
	for i := range parts {
		parts[i] = span{n * i / len(parts), n * (i + 1) / len(parts)}
	}
}

// radixSort orders the entries that parts cover by their keys of the given width, keeping the
// order of equal ones. It overwrites entries, and leaves parts dividing the result evenly.
func radixSort(c *ops.Call, entries []entry, parts []span, keyBits int) ([]entry, error) {
	total := 0
	for _, part := range parts {
		total += part.to - part.from
	}
	// Far fewer buckets than entries keep the one serial step, the sum of the counts, short.
	widest := min(max(bits.Len(uint(total/len(parts)))-4, 6), 12)
	passes := max(1, cpu.Blocks(keyBits, widest))
	digitBits := cpu.Blocks(keyBits, passes)
	pass := radixPass{from: entries, to: ops.Scratch[entry](c, total), parts: parts, buckets: 1 << digitBits}
	pass.places = ops.Scratch[int32](c, len(parts)*pass.buckets)
	for range passes {
		if err := cpu.For(c, len(parts), countDigits{pass}); err != nil {
			return nil, err
		}
		countsToPlaces(pass.places, pass.buckets)
		if err := cpu.For(c, len(parts), moveByDigit{pass}); err != nil {
			return nil, err
		}
		spreadEvenly(parts, total)
		pass.from, pass.to, pass.shift = pass.to, pass.from[:total], pass.shift+digitBits
	}
	return pass.from, nil
}

// countsToPlaces turns counts [parts, buckets] into the place of each part's first item in each
// bucket, and returns the total. The first row then holds where the buckets start.
func countsToPlaces(counts []int32, buckets int) (total int) {
	for bucket := range buckets {
		for i := bucket; i < len(counts); i += buckets {
			counts[i], total = int32(total), total+int(counts[i])
		}
	}
	return total
}

type radixPass struct {
	from, to       []entry
	parts          []span
	places         []int32 // [parts, buckets]
	buckets, shift int
}

type countDigits struct{ radixPass }

func (j *countDigits) Do(_ *cpu.Worker, part int) {
	counts, shift, mask := rowOf(j.places, j.buckets, part), j.shift&63, uint64(j.buckets-1)
	clear(counts)
	for _, e := range j.from[j.parts[part].from:j.parts[part].to] {
		counts[e.key>>shift&mask]++
	}
}

type moveByDigit struct{ radixPass }

func (j *moveByDigit) Do(_ *cpu.Worker, part int) {
	places, shift, mask, to := rowOf(j.places, j.buckets, part), j.shift&63, uint64(j.buckets-1), j.to
	for _, e := range j.from[j.parts[part].from:j.parts[part].to] {
		place := &places[e.key>>shift&mask]
		to[*place] = e
		*place++
	}
}

// runs divides sorted entries among the threads without parting equal keys.
type runs struct {
	entries []entry
	parts   []span
	// firsts numbers each part's first key among the distinct ones, and ends with their count.
	firsts []int32
}

func findRuns(c *ops.Call, sorted []entry, parts []span) (runs, error) {
	for i := 1; i < len(parts); i++ {
		edge := max(parts[i].from, parts[i-1].from)
		for edge > 0 && edge < len(sorted) && sorted[edge].key == sorted[edge-1].key {
			edge++
		}
		parts[i-1].to, parts[i].from = edge, edge
	}
	r := runs{sorted, parts, ops.Scratch[int32](c, len(parts)+1)}
	r.firsts[len(parts)] = 0
	err := cpu.For(c, len(parts), countKeys{r})
	countsToPlaces(r.firsts, 1)
	return r, err
}

func (r *runs) distinct() int         { return int(r.firsts[len(r.parts)]) }
func (r *runs) part(part int) []entry { return r.entries[r.parts[part].from:r.parts[part].to] }

// noKey differs from the number of every cell.
const noKey = ^uint64(0)

type countKeys struct{ runs }

func (j *countKeys) Do(_ *cpu.Worker, part int) {
	count, previous := 0, noKey
	for _, e := range j.part(part) {
		count, previous = count+oneIf(e.key != previous), e.key
	}
	j.firsts[part] = int32(count)
}

// oneIf compiles to a flag, not a branch. Whether a cell is occupied cannot be predicted.
func oneIf(condition bool) int {
	if condition {
		return 1
	}
	return 0
}
