package cpu

import (
	"cmp"
	"slices"

	"github.com/bevrt/bevrt/internal/simd"
	"github.com/bevrt/bevrt/ops"
	"github.com/bevrt/bevrt/tensor"
)

// winogradConv is a 3x3 convolution with a quarter or less of the products. Each task takes a block
// of tiles through all three stages, so what is transformed never leaves the cache.
type winogradConv struct {
	*convolution
	form    *simd.Winograd
	weights []*Weights // for each point
}

type winogradJob struct {
	*winogradConv
	in, out, residual pixels
	pads              triple
	tiles             triple // images, and tiles down and across one
	threads           int
	split             split
}

// A task takes as many tiles as fit its budget, within limits: the more, the fewer times the
// weights are read.
const (
	winogradBudget        = 1 << 20 // values
	leastTiles, mostTiles = 48, 96
)

// lineFloats is the values in a cache line.
const lineFloats = tensor.Alignment / 4

func (k *winogradConv) Run(c *ops.Call) error {
	j := winogradJob{
		winogradConv: k, pads: k.pads(c), threads: Threads(c),
		in: pixelsOf(c.In(0)), out: pixelsOf(c.Out(0)), residual: pixelsOf(c.Residual()),
	}
	j.tiles = triple{c.In(0).Dim(0), Blocks(j.out.extent[1], k.form.Tile), Blocks(j.out.extent[2], k.form.Tile)}
	block := min(max(winogradBudget/(len(k.weights)*max(k.inputs, k.outputs)), leastTiles), mostTiles)
	j.split = newSplit(k.isa, j.threads, 1, j.tiles.size(), len(k.weights)*k.inputs, k.outputs, block)
	return For(c, j.split.tasks(), j)
}

// plane returns one image of a 2-D batch, from a given channel.
func (p *pixels) plane(image, channel int) simd.Plane {
	return simd.Plane{
		Data:   tail(p.data, image*p.extent.size()*p.pitch+channel),
		Height: p.extent[1], Width: p.extent[2], RowStride: p.extent[2] * p.pitch, PixelStride: p.pitch,
	}
}

// winogradTile is a tile's place, and the input channels that it needs.
type winogradTile struct {
	image, y, x int // of its first output
	from, to    int
}

// winogradBlock is the state of one task.
type winogradBlock struct {
	tiles           []winogradTile
	column, columns int
	// Each point has a slot with a row for each tile. The products of a point overwrite the slot
	// before its own, which has just been read and is still in cache.
	slots                   []float32
	slot, inPitch, outPitch int
}

func (j *winogradJob) Do(w *Worker, index int) {
	first, count, column, columns := j.split.task(index)
	b := winogradBlock{
		tiles: j.listTiles(w, first, count), column: column, columns: columns,
		inPitch: Blocks(j.inputs, lineFloats) * lineFloats, outPitch: Blocks(columns, lineFloats) * lineFloats,
	}
	b.slot = count*max(b.inPitch, b.outPitch) | lineFloats // an odd number of lines spreads slots over the cache
	b.slots = Scratch[float32](w, (len(j.weights)+1)*b.slot)

	for i, t := range b.tiles {
		if t.from < t.to {
			src := j.in.plane(t.image, t.from)
			points := simd.Points{Data: b.slots[b.slot+i*b.inPitch:], Step: b.slot, Channels: t.to - t.from}
			j.form.Input(j.isa, points, &src, t.y*j.form.Stride-j.pads[1], t.x*j.form.Stride-j.pads[2])
		}
	}
	j.multiply(w, index, &b)
	e := simd.TileEpilogue{Bias: tail(j.finishing.bias, column), Lo: j.finishing.low, Hi: j.finishing.high}
	for i, t := range b.tiles {
		dst := j.out.plane(t.image, column)
		e.Residual = j.residual.plane(t.image, column)
		j.form.Output(j.isa, &dst, t.y, t.x, simd.Points{Data: b.slots[i*b.outPitch:], Step: b.slot, Channels: columns}, &e)
	}
}

// listTiles returns a task's tiles, with those that need the same channels together.
func (j *winogradJob) listTiles(w *Worker, first, count int) []winogradTile {
	tiles := Scratch[winogradTile](w, count)
	for i := range tiles {
		at := j.tiles.unravel(first + i)
		tiles[i] = winogradTile{image: at[0], y: at[1] * j.form.Tile, x: at[2] * j.form.Tile}
		j.findChannels(&tiles[i])
	}
	slices.SortStableFunc(tiles, func(a, b winogradTile) int { return cmp.Or(b.to-a.to, a.from-b.from) })
	return tiles
}

// findChannels leaves out the leading and trailing channels that are zero all over a tile's patch,
// if they are at least half. Most of a map made from points is empty. A dense tile is recognised
// at its first pixel.
func (j *winogradJob) findChannels(t *winogradTile) {
	src := j.in.plane(t.image, 0)
	top, left := t.y*j.form.Stride-j.pads[1], t.x*j.form.Stride-j.pads[2]
	from, to := j.inputs, 0
	for y := max(top, 0); y < min(top+j.form.Patch, src.Height); y++ {
		for x := max(left, 0); x < min(left+j.form.Patch, src.Width); x++ {
			pixel := src.Data[y*src.RowStride+x*src.PixelStride:][:j.inputs]
			if from, to = widenToNonZero(pixel, from, to); 2*(to-from) > j.inputs {
				t.from, t.to = 0, j.inputs
				return
			}
		}
	}
	t.from, t.to = min(from, to), to
}

// widenToNonZero widens [from, to), by whole cache lines, to cover the values that are not zero.
func widenToNonZero(values []float32, from, to int) (int, int) {
	zero := func(first int) bool {
		if first+lineFloats > len(values) {
			return !slices.ContainsFunc(values[first:], func(v float32) bool { return v != 0 })
		}
		w := tensor.Cast[uint64](values[first : first+lineFloats])[:8]
		return w[0]|w[1]|w[2]|w[3]|w[4]|w[5]|w[6]|w[7] == 0
	}
	first := 0
	for first < from && zero(first) {
		first += lineFloats
	}
	if first >= len(values) {
		return from, to
	}
	last := (len(values) - 1) / lineFloats * lineFloats
	for last >= to && zero(last) {
		last -= lineFloats
	}
	return min(first, from), max(min(last+lineFloats, len(values)), to)
}

// multiply does the products of every point. The transforms would wait for memory, so the products
// fetch for them: first the input of the task that this worker is likely to get next, then this
// task's output.
func (j *winogradJob) multiply(w *Worker, index int, b *winogradBlock) {
	points, stride := len(j.weights), j.form.Stride
	fetch, room := Scratch[stretch](w, points), points*stride*stride/(stride*stride+1)
	inputs, outputs := fetch[:0:room], j.stretches(fetch[room:room:points], &j.out, index, j.form.Tile, 0)
	if next := index + j.threads; next < j.split.tasks() {
		inputs = j.stretches(inputs, &j.in, next, j.form.Tile*stride, 2-stride)
	}
	// The output transform magnifies the rounding of these sums. Blocked, they leave about the error
	// of a direct convolution.
	g := Gemm{N: b.columns, Blocked: true}
	scratch := Scratch[float32](w, MultiplyRoom(len(b.tiles), j.inputs)+b.columns)
	for p, weights := range j.weights {
		switch {
		case p < len(inputs):
			g.Fetch = j.in.data[inputs[p].from:inputs[p].to]
		case p >= room && p-room < len(outputs):
			g.Fetch = j.out.data[outputs[p-room].from:outputs[p-room].to]
		}
		g.Next = j.weights[(p+1)%points].panels.From(0, b.column).Data
		if weights.preparesRows() && p+1 < points {
			g.NextRows = b.slots[(p+2)*b.slot:][:len(b.tiles)*b.inPitch]
		}
		for i := 0; i < len(b.tiles); i += g.M {
			t := b.tiles[i]
			g.M, g.K = alike(b.tiles[i:]), t.to-t.from
			g.A = Rows{Data: b.slots[(p+1)*b.slot+i*b.inPitch:], Stride: b.inPitch}
			g.C = Rows{Data: b.slots[p*b.slot+i*b.outPitch:], Stride: b.outPitch}
			weights.multiplyPart(&g, t.from, b.column, scratch)
			g.Fetch, g.Next, g.NextRows = nil, nil, nil
		}
	}
}

// alike counts the leading tiles that need the same channels.
func alike(tiles []winogradTile) int {
	n := len(tiles)
	for tiles[n-1].from != tiles[0].from || tiles[n-1].to != tiles[0].to {
		n--
	}
	return n
}

// stretch is a range of a tensor's data.
type stretch struct{ from, to int }

// stretches lists, as far as there is room, the lines of p under a task's tiles. Tiles are step
// pixels apart, and the lines begin shift pixels down and across.
func (j *winogradJob) stretches(list []stretch, p *pixels, task, step, shift int) []stretch {
	first, count, _, _ := j.split.task(task)
	longest := Blocks(count*step*3/2, cap(list)) // in tiles; ends of lines make some shorter
	for count > 0 {
		at := j.tiles.unravel(first)
		run := min(count, j.tiles[2]-at[2], longest)
		left, right := min(at[2]*step, p.extent[2]), min((at[2]+run)*step+shift, p.extent[2])
		for y := at[1]*step + shift; y < min((at[1]+1)*step+shift, p.extent[1]) && len(list) < cap(list); y++ {
			line := (at[0]*p.extent[1] + y) * p.extent[2]
			list = append(list, stretch{min((line+left)*p.pitch, len(p.data)), min((line+right)*p.pitch, len(p.data))})
		}
		first, count = first+run, count-run
	}
	return list
}
