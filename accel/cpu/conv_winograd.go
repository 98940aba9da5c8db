package cpu

import (
	"github.com/bevrt/bevrt/internal/simd"
	"github.com/bevrt/bevrt/ops"
	"github.com/bevrt/bevrt/tensor"
)

// winogradConv is a 3x3 convolution with a quarter or less of the products. Tiles go through its three
// stages a block at a time. With few weights each task has a block of its own, which stays near its
// core. With many, all threads share one: see [winogradRound].
//
// It works on sheets. A sheet is one depth of one image or, under dilation, one of the interleaved
// lattices in that. A filter's taps in depth count as further input channels.
type winogradConv struct {
	*convolution
	form    *simd.Winograd
	weights []*Weights // for each point
}

type winogradJob struct {
	*winogradConv
	in, out, residual pixels
	pads              triple
	tiles             triple // sheets, and tiles down and across one
	pitch             int    // of a tile's row in a slot
	threads           int
}

const (
	// A task's own block has as many tiles as fit this many values, within limits: the more, the fewer
	// times the weights are read.
	ownBudget             = 1 << 19
	leastTiles, mostTiles = 48, 96
	// mostOwnWeights is the number of weights from which reading them once for each task costs too much.
	mostOwnWeights = 1 << 20
)

// lineFloats is the values in a cache line.
const lineFloats = tensor.Alignment / 4

func (k *winogradConv) Run(c *ops.Call) error {
	j := winogradJob{
		winogradConv: k, pads: k.pads(c), threads: Threads(c), pitch: Blocks(max(k.depth(), k.outputs), lineFloats) * lineFloats,
		in: pixelsOf(c.In(0)), out: pixelsOf(c.Out(0)), residual: pixelsOf(c.Residual()),
	}
	j.tiles = k.countTiles(triple{c.In(0).Dim(0) * j.out.extent[0], j.out.extent[1], j.out.extent[2]}, k.form.Tile)
	most := mostOwnWeights
	if j.tiles.size() < 2*j.threads*mostTiles { // tasks would be few, or small
		most /= 2
	}
	if len(k.weights)*k.depth()*k.outputs > most {
		return j.runInRounds(c)
	}
	block := min(max(ownBudget/(len(k.weights)*j.pitch), leastTiles), mostTiles)
	unit := grain{k.weights[0].grain(k.isa, k.outputs).rows, k.outputs} // sections would each transform the same input
	tasks := winogradTasks{j, newSplit(unit, j.threads, 1, j.tiles.size(), len(k.weights)*k.depth(), k.outputs, block)}
	return For(c, tasks.split.tasks(), tasks)
}

// slots holds a block between its stages. Each point has a slot, with a row for each tile.
type slots struct {
	data []float32
	size int
}

// slotSize is an odd number of lines, which spreads the slots over the cache.
func (j *winogradJob) slotSize(tiles int) int { return tiles*j.pitch | lineFloats }

func (s slots) from(offset int) slots { return slots{s.data[offset:], s.size} }

func (j *winogradJob) transformInput(to slots, t winogradTile) {
	if t.from == t.to {
		return
	}
	channels := (t.to - t.from) / j.kernel[0]
	for tap := range j.kernel[0] {
		src, y, x := j.source(&t, tap, t.from)
		j.form.Input(j.isa, simd.Points{Data: to.data[tap*channels:], Step: to.size, Channels: channels}, &src, y, x)
	}
}

func (j *winogradJob) transformOutput(from slots, t winogradTile) {
	dst := j.target(&j.out, &t)
	e := simd.TileEpilogue{Bias: j.finishing.bias, Residual: j.target(&j.residual, &t), Lo: j.finishing.low, Hi: j.finishing.high}
	j.form.Output(j.isa, &dst, t.y, t.x, simd.Points{Data: from.data, Step: from.size, Channels: j.outputs}, &e)
}

// multiply does one point's products. g has the rows and what to fetch, and room is from [winogradJob.room].
func (j *winogradJob) multiply(g Gemm, point int, tiles []winogradTile, room []float32) {
	// The output transform magnifies the rounding of these sums. Blocked, they leave about the error
	// of a direct convolution.
	g.N, g.Blocked, g.A.Stride, g.C.Stride = j.outputs, true, j.pitch, j.pitch
	g.Next = j.weights[(point+1)%len(j.weights)].Data()
	for len(tiles) > 0 {
		g.M, g.K = alike(tiles), tiles[0].to-tiles[0].from
		j.weights[point].multiplyPart(&g, tiles[0].from, 0, room)
		g.A.Data, g.C.Data, tiles = tail(g.A.Data, g.M*j.pitch), tail(g.C.Data, g.M*j.pitch), tiles[g.M:]
		g.Fetch, g.Next, g.NextRows = nil, nil, nil
	}
}

func (j *winogradJob) room(w *Worker, tiles int) []float32 {
	return Scratch[float32](w, MultiplyRoom(tiles, j.depth())+j.outputs)
}

// winogradTasks takes a block through all three stages in each task.
type winogradTasks struct {
	winogradJob
	split split
}

func (j *winogradTasks) Do(w *Worker, index int) {
	first, count, _, _ := j.split.task(index)
	tiles, fetch := Scratch[winogradTile](w, count), Scratch[stretch](w, len(j.weights))
	j.listTiles(tiles, first)
	groupTiles(tiles)
	nextFirst, nextCount := 0, 0
	if next := index + j.threads; next < j.split.tasks() { // the one that this worker is likely to get
		nextFirst, nextCount, _, _ = j.split.task(next)
	}
	j.planFetches(fetch, first, count, nextFirst, nextCount)

	// The products of a point overwrite the slot before its own, which has just been read.
	size := j.slotSize(count)
	products := slots{Scratch[float32](w, (len(j.weights)+1)*size), size}
	points, room := products.from(size), j.room(w, count)
	for i, t := range tiles {
		j.transformInput(points.from(i*j.pitch), t)
	}
	for p := range j.weights {
		j.multiply(Gemm{A: Rows{Data: points.data[p*size:]}, C: Rows{Data: products.data[p*size:]}, Fetch: j.fetched(fetch, p)}, p, tiles, room)
	}
	for i, t := range tiles {
		j.transformOutput(products.from(i*j.pitch), t)
	}
}
