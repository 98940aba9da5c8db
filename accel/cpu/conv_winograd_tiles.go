package cpu

import (
	"cmp"
	"slices"

	"github.com/bevrt/bevrt/tensor"
)

// winogradTile is a tile's place, and the input channels that it needs.
type winogradTile struct {
	sheet
	y, x     int // of its first output, in the sheet
	from, to int
}

// listTiles describes the tiles from first on.
func (j *winogradJob) listTiles(tiles []winogradTile, first int) {
	for i := range tiles {
		at := j.tiles.unravel(first + i)
		tiles[i] = winogradTile{sheet: j.locateSheet(at[0]), y: at[1] * j.form.Tile, x: at[2] * j.form.Tile}
		j.findChannels(&tiles[i])
	}
}

// groupTiles puts the tiles that need the same channels together.
func groupTiles(tiles []winogradTile) {
	slices.SortStableFunc(tiles, func(a, b winogradTile) int { return cmp.Or(b.to-a.to, a.from-b.from) })
}

// alike counts the leading tiles that need the same channels.
func alike(tiles []winogradTile) int {
	n := len(tiles)
	for tiles[n-1].from != tiles[0].from || tiles[n-1].to != tiles[0].to {
		n--
	}
	return n
}

// findChannels leaves out the leading and trailing channels that are zero all over a tile's patch,
// if they are at least half. Most of a map made from points is empty. A dense tile is recognised
// at its first pixel.
func (j *winogradJob) findChannels(t *winogradTile) {
	if j.kernel[0] > 1 {
		t.to = j.depth()
		return
	}
	src, top, left := j.source(t, 0, 0)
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

// stretch is a range of a tensor's data.
type stretch struct{ from, to int }

// stretches lists, within the list's capacity, the lines of p under count tiles from first on. Tiles are
// step pixels apart, and the lines begin shift pixels down and across.
func (j *winogradJob) stretches(list []stretch, p *pixels, first, count, step, shift int) {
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
}

// planFetches gives each point's product something to fetch, because the transforms would wait for
// memory: first the input of the tiles that come next, then the output of those at hand.
func (j *winogradJob) planFetches(fetch []stretch, first, count, nextFirst, nextCount int) {
	if clear(fetch); j.lattices() > 1 { // a sheet's pixels are scattered
		return
	}
	room, stride := j.inputFetches(), j.form.Stride
	j.stretches(fetch[:0:room], &j.in, nextFirst, nextCount, j.form.Tile*stride, 2-stride)
	j.stretches(fetch[room:room:len(fetch)], &j.out, first, count, j.form.Tile, 0)
}

// inputFetches is the number of points that fetch input.
func (j *winogradJob) inputFetches() int {
	area := j.form.Stride * j.form.Stride
	return len(j.weights) * area / (area + 1)
}

// fetched returns the data of a point's stretch.
func (j *winogradJob) fetched(fetch []stretch, point int) []float32 {
	if point < j.inputFetches() {
		return j.in.data[fetch[point].from:fetch[point].to]
	}
	return j.out.data[fetch[point].from:fetch[point].to]
}
