package cpu

import (
	"github.com/bevrt/bevrt/ops"
)

// winogradRound is a block that all threads work on: they divide its transforms by tile, and its
// products by point. So each matrix of weights is read once for many tiles, and tasks stay small.
type winogradRound struct {
	winogradJob
	slots    slots
	finished []winogradTile // of the round before, whose products are in the slots
	block    []winogradTile
	fetch    []stretch
	unit     int // the tiles that a product takes at a time
	parts    int // of one point's products
}

const (
	// roundBudget is the values of a round for each part, which should stay in the shared cache.
	roundBudget = 3 << 19
	// mostRoundTiles keeps the rows of one product in a core's own cache.
	mostRoundTiles = 2 * mostTiles
	// The tiles in a task of transforms, and in one of listing.
	transformTiles, listedTiles = 4, 32
)

func (j *winogradJob) runInRounds(c *ops.Call) error {
	points, tiles := len(j.weights), ops.Scratch[winogradTile](c, j.tiles.size())
	if err := For(c, Blocks(len(tiles), listedTiles), roundListing{winogradJob: *j, block: tiles}); err != nil || len(tiles) == 0 {
		return err
	}
	r := winogradRound{winogradJob: *j, parts: Blocks(8*j.threads, points), fetch: ops.Scratch[stretch](c, points)}
	r.unit = j.weights[0].grain(j.isa, j.outputs).rows
	rounds := Blocks(len(tiles), r.parts*min(max(roundBudget/(points*j.pitch), mostTiles), mostRoundTiles))
	size := j.slotSize(Blocks(Blocks(len(tiles), r.unit), rounds) * r.unit)
	r.slots = slots{ops.Scratch[float32](c, points*size), size}
	locate := func(round int) (first, count int) {
		if round == rounds {
			return 0, 0
		}
		return evenPart(len(tiles), r.unit, rounds, round)
	}
	for round := 0; ; round++ {
		first, count := locate(round)
		r.finished, r.block = r.block, tiles[first:][:count]
		groupTiles(r.block)
		if err := forBands(c, Blocks(max(len(r.finished), count), transformTiles), roundTransforms(r)); err != nil || round == rounds {
			return err
		}
		nextFirst, nextCount := locate(round + 1)
		j.planFetches(r.fetch, first, count, nextFirst, nextCount)
		if err := forBands(c, points*r.parts, roundProducts(r)); err != nil {
			return err
		}
	}
}

type (
	roundListing    winogradRound
	roundTransforms winogradRound
	roundProducts   winogradRound
)

func (r *roundListing) Do(_ *Worker, index int) {
	first, end := Block(len(r.block), listedTiles, index)
	r.listTiles(r.block[first:end], first)
}

// Do refills each row as soon as it has been read, while it is in cache.
func (r *roundTransforms) Do(_ *Worker, index int) {
	for i := index * transformTiles; i < (index+1)*transformTiles; i++ {
		if i < len(r.finished) {
			r.transformOutput(r.slots.from(i*r.pitch), r.finished[i])
		}
		if i < len(r.block) {
			r.transformInput(r.slots.from(i*r.pitch), r.block[i])
		}
	}
}

// Do multiplies in place, from a copy of the rows.
func (r *roundProducts) Do(w *Worker, index int) {
	point, part := index/r.parts, index%r.parts
	first, count := evenPart(len(r.block), r.unit, r.parts, part)
	if count <= 0 {
		return
	}
	start := point*r.slots.size + first*r.pitch
	rows := Rows{Data: r.slots.data[start:][:count*r.pitch]}
	g, next := Gemm{A: rows, C: rows}, r.slots.data[start+len(rows.Data):]
	if g.NextRows = next[:min(len(rows.Data), len(next))]; part == 0 {
		g.Fetch = r.fetched(r.fetch, point)
	}
	if !r.weights[point].preparesRows() { // else the product makes its own
		g.A.Data = Scratch[float32](w, len(rows.Data))
		copy(g.A.Data, rows.Data)
	}
	r.multiply(g, point, r.block[first:][:count], r.room(w, count))
}
