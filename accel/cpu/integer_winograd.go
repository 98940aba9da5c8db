package cpu

import (
	"bytes"

	"github.com/bevrt/bevrt/internal/simd"
	"github.com/bevrt/bevrt/ops"
)

// integerTiles is a 3x3 convolution of levels by the exact form of Winograd's method.
type integerTiles struct {
	*convolution
	weights *simd.LevelTiles
	finish  *simd.Finish
	padding []byte // a line of a patch
}

// Prices in vector products, as measured.
const (
	spreadPrice      = 300  // of transforming one chunk of a patch
	gatherPrice      = 120  // of transforming one vector of a tile
	levelWeightPrice = 0.25 // of one byte of weights, which each run fetches from memory
)

// suitsTiles reports that the method is exact for these weights, and faster. It changes no result.
func (l *integerLayer) suitsTiles(b *Build) bool {
	ones := triple{1, 1, 1}
	if l.transposed || l.groups != 1 || l.rank != 2 || l.kernel != (triple{1, 3, 3}) || l.stride != ones || l.dilation != ones ||
		l.inputs < simd.LevelChunk || l.inputs > simd.MaxTileChannels {
		return false
	}
	const points = simd.LevelPatch * simd.LevelPatch
	size, vectors, chunks := outputSize(b, assumedExtent), Blocks(l.outputs, l.isa.Lanes()), Blocks(l.inputs, simd.LevelChunk)
	tiles := Blocks(size[0]*Blocks(size[1], simd.LevelTile)*Blocks(size[2], simd.LevelTile), l.isa.TileGroup()) * l.isa.TileGroup()
	direct, products := float64(size.size()*9*l.inputs*vectors), float64(points*chunks*simd.LevelChunk/2*Blocks(vectors, 2)*2)
	if direct /= 4; l.isa.WidensLevels() {
		direct *= 2
	} else if l.isa.PairingPays() {
		products *= 0.75
	}
	weights := chunks * simd.LevelChunk * Blocks(l.outputs, simd.TileColumns) * simd.TileColumns * points * 2
	cost := float64(tiles)*(products+float64(chunks*spreadPrice+vectors*gatherPrice)) + levelWeightPrice*float64(weights)
	if weights > mostWinogradWeights || cost > direct+levelWeightPrice*float64(len(l.weights)) {
		return false
	}
	for n := range l.columns {
		if !simd.FitsTiles(l.input, l.column(n)) {
			return false
		}
	}
	return true
}

func newIntegerTiles(b *Build, l *integerLayer) (ops.Kernel, error) {
	for n := range l.ending.Scale {
		l.ending.Scale[n] /= simd.TileGain
	}
	k := &integerTiles{
		convolution: l.convolution, finish: simd.NewFinish(l.isa, l.ending),
		weights: simd.NewLevelTiles(l.isa, l.isa.PairingPays(), l.input, l.inputs, l.outputs, Alloc[int16]),
		padding: bytes.Repeat([]byte{byte(-l.input.Low)}, simd.LevelPatch*l.inputs),
	}
	return k, b.For(Blocks(l.columns, lineValues), func(_ *Worker, index int) {
		for n, end := Block(l.columns, lineValues, index); n < end; n++ {
			k.weights.SetColumn(n, l.column(n))
		}
	})
}

type integerTilesJob struct {
	*integerTiles
	in, out, residual   simd.ByteRows
	inExtent, outExtent triple
	pads                triple
	tiles               triple // images, and tiles down and across one
	split               split
}

// tilesPerTask keeps a task within the second-level cache if the weights fit there too. Otherwise it
// takes more tiles, to read the weights fewer times.
func (k *integerTiles) tilesPerTask() int { return min(max(k.inputs*k.outputs/256, 24), 96) }

func (k *integerTiles) Run(c *ops.Call) error {
	x, y := c.In(0), c.Out(0)
	j := integerTilesJob{
		integerTiles: k, in: byteRows(x, 1), out: byteRows(y, 1), residual: byteRows(c.Residual(), 1),
		inExtent: newTriple(x.Shape()[2:]), outExtent: newTriple(y.Shape()[2:]), pads: k.pads(c),
	}
	if err := checkPixels(x.Dim(0), j.inExtent, j.outExtent); err != nil {
		return err
	}
	j.tiles = triple{x.Dim(0), Blocks(j.outExtent[1], simd.LevelTile), Blocks(j.outExtent[2], simd.LevelTile)}
	j.split = newBandSplit(grain{k.isa.TileGroup(), simd.TileColumns}, Threads(c), 1, j.tiles.size(), 64*k.inputs, k.outputs, k.tilesPerTask())
	return forBands(c, j.split.tasks(), j)
}

func (j *integerTilesJob) Do(w *Worker, index int) {
	const side, pixels = simd.LevelTile, simd.LevelTile * simd.LevelTile
	first, count, column, columns := j.split.bandTask(index)
	work := j.weights.Work(count, func(size int) []byte { return Scratch[byte](w, size) })
	patch, targets := Scratch[byte](w, simd.LevelPatch*len(j.padding)), Scratch[int32](w, count*pixels+simd.LevelRows)
	for i := range count {
		at := j.tiles.unravel(first + i)
		top, left := at[1]*side, at[2]*side
		j.transform(&work, i, at[0], top-j.pads[1], left-j.pads[2], patch)
		for y := range side {
			line := (at[0]*j.outExtent[1]+top+y)*j.outExtent[2] + left
			for x := range side {
				pixel := line + x
				if top+y >= j.outExtent[1] || left+x >= j.outExtent[2] {
					pixel = -1
				}
				targets[i*pixels+y*side+x] = int32(pixel)
			}
		}
	}
	work.Output(simd.LevelBlock{M: count * pixels, Column: column, N: columns, C: j.out, Residual: j.residual, Targets: targets}, j.finish)
}

// transform takes in the patch with the given corner. One that crosses the border is copied to room, padded.
func (j *integerTilesJob) transform(work *simd.TileWork, tile, image, top, left int, room []byte) {
	height, width, pitch := j.inExtent[1], j.inExtent[2], j.in.Stride
	corner := (image*height+top)*width + left
	if top >= 0 && left >= 0 && top+simd.LevelPatch <= height && left+simd.LevelPatch <= width {
		work.Input(tile, j.in.Data[corner*pitch:], pitch, width*pitch, simd.LevelPatch*pitch)
		return
	}
	from, to := max(-left, 0), min(width-left, simd.LevelPatch)
	for y := range simd.LevelPatch {
		line := room[y*len(j.padding):]
		if copy(line, j.padding); top+y >= 0 && top+y < height {
			src := simd.Grid{Offset: (corner + y*width + from) * pitch, Row: pitch, Column: 1}
			simd.Move(j.isa, line, simd.Grid{Offset: from * j.inputs, Row: j.inputs, Column: 1}, j.in.Data, src, to-from, j.inputs)
		}
	}
	work.Input(tile, room, j.inputs, len(j.padding), 0)
}
