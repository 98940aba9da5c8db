package cpu

import (
	"errors"
	"slices"

	"github.com/bevrt/bevrt/internal/simd"
	"github.com/bevrt/bevrt/ops"
)

// Prices for the cost model, in vector multiply-adds, as measured.
const (
	transformPrice = 10 // of taking one vector of one point through a transform
	narrowingPrice = 2  // that it costs more if the points are narrowed
	weightPrice    = 1  // of one byte of weights, which each run fetches from memory
	// A form multiplies the memory that weights take, so it must take a quarter off the time, and
	// stay within a limit that lets four outputs serve 512 channels.
	worthwhile          = 0.75
	mostWinogradWeights = 40 << 20 // bytes
	assumedExtent       = 64       // of an image axis that is not known at load
	smallExtent         = 4        // the least that such an axis is likely to have
)

// cheapestForm returns the Winograd form that is fastest for the node, or nil if none beats the
// direct method. The choice sets the result's rounding, so it ignores the thread count.
func (c *convolution) cheapestForm(b *Build) *simd.Winograd {
	if c.transposed || c.groups != 1 || c.kernel[1] != 3 || c.kernel[2] != 3 || max(c.depth(), c.outputs) > simd.MaxChannels ||
		max(c.dilation[1], c.dilation[2]) > assumedExtent {
		return nil
	}
	size, narrow := outputSize(b, assumedExtent), c.narrowsPoints(b)
	var best *simd.Winograd
	least := worthwhile * c.cost(narrow, size, 0, 0, 3)
	for i := range simd.Winograds {
		form := &simd.Winograds[i]
		if c.stride[1] != form.Stride || c.stride[2] != form.Stride || form.Stride > 1 && c.lattices() > 1 {
			continue
		}
		filters, _ := distinctRows(form.Filter)
		cost := c.cost(narrow, size, form.Tile, form.Patch, len(filters))
		if cost < least && len(filters)*len(filters)*4*c.depth()*c.outputs <= mostWinogradWeights {
			best, least = form, cost
		}
	}
	return best
}

// outputSize returns the planes, height and width, with an assumption for the extents not known at load.
func outputSize(b *Build, assumed int) triple {
	extent := func(axis, assumed int) int {
		if n, known := b.Out(0).Shape[axis].Int(); known {
			return n
		}
		return assumed
	}
	rank := b.Out(0).Rank()
	size := triple{extent(0, 1), extent(rank-2, assumed), extent(rank-1, assumed)}
	if rank > 4 {
		size[0] *= extent(2, 1)
	}
	return size
}

// cost prices an output size, given the sides of a form's tile, patch and weights. The direct method has no tile.
func (c *convolution) cost(narrow bool, size triple, tile, patch, filter int) float64 {
	inputs, outputs := c.kernel[0]*Blocks(c.inputs, c.isa.Lanes()), Blocks(c.outputs, c.isa.Lanes())
	product, weights := float64(c.inputs*outputs), float64(filter*filter*weightPrice*4*c.depth()*c.outputs)
	transform := transformPrice
	if narrow {
		product, weights, transform = product/2, weights/2, transform+narrowingPrice
	}
	if tile == 0 {
		if plane := (triple{assumedExtent, size[1], size[2]}); !narrow && c.skipsPadding(plane) {
			product *= c.shareInside(plane)
		}
		return float64(filter*filter*size.size())*product + weights
	}
	tiles := Blocks(c.countTiles(size, tile).size(), 6) * 6
	return float64(tiles*patch*patch)*(product+float64(transform*(inputs+outputs))) + weights
}

// newWinogradOrDirect keeps the direct method too where an image of unknown size may turn out so
// small that fetching the form's larger weights would take most of the time.
func newWinogradOrDirect(b *Build, c *convolution, filters []Matrix, form *simd.Winograd) (ops.Kernel, error) {
	rows, _ := distinctRows(form.Filter)
	narrow := c.narrowsPoints(b)
	pays := func(size triple) bool {
		return c.cost(narrow, size, form.Tile, form.Patch, len(rows)) < c.cost(narrow, size, 0, 0, 3)
	}
	winograd, err := newWinogradConv(b, c, filters[0], form)
	if err != nil || pays(outputSize(b, smallExtent)) {
		return winograd, err
	}
	direct, err := newDirectConv(b, c, filters)
	return ops.KernelFunc(func(call *ops.Call) error {
		if out := call.Out(0); pays(triple{out.Size() / out.Dim(1) / out.Dim(-2) / out.Dim(-1), out.Dim(-2), out.Dim(-1)}) {
			return winograd.Run(call)
		}
		return direct.Run(call)
	}), err
}

// narrowsPoints reports that the precision allows 16-bit products. The transforms magnify their
// rounding up to eight times, so the points are normalised integers, which leaves less error than
// a direct convolution in bfloat16.
func (c *convolution) narrowsPoints(b *Build) bool {
	return b.format(c.kernel.size(), c.inputs, c.outputs) == simd.BFloats && b.ISA.For(simd.Normalised) == b.ISA
}

// distinctRows returns the different rows of a matrix, and the place of each row among them.
func distinctRows(matrix [][]float64) (rows [][]float64, place []int) {
	for _, row := range matrix {
		i := slices.IndexFunc(rows, func(other []float64) bool { return slices.Equal(row, other) })
		if i < 0 {
			i, rows = len(rows), append(rows, row)
		}
		place = append(place, i)
	}
	return rows, place
}

func newWinogradConv(b *Build, c *convolution, filters Matrix, form *simd.Winograd) (ops.Kernel, error) {
	const taps, depth = 9, 16
	rows, place := distinctRows(form.Filter)
	var transform []float32 // from the taps of a filter to its distinct points
	for _, across := range rows {
		for _, down := range rows {
			for tap := range taps {
				transform = append(transform, float32(down[tap/3]*across[tap%3]))
			}
		}
	}
	point := Matrix{K: c.depth(), N: c.outputs}
	point.paired = !c.narrowsPoints(b) && filters.worthPairing(b.ISA, c.depth())
	size := point.PackedSize(b.ISA)
	all := point.layout(b.ISA, Alloc[float32](len(rows)*len(rows)*size))

	k, distinct := &winogradConv{convolution: c, form: form}, make([]Weights, len(rows)*len(rows))
	for _, across := range place {
		for _, down := range place {
			k.weights = append(k.weights, &distinct[across*len(rows)+down])
		}
	}
	parts := triple{Blocks(c.outputs, all.Width), c.kernel[0], Blocks(c.inputs, depth)}
	err := b.For(parts.size(), func(w *Worker, index int) {
		at, plane := parts.unravel(index), filters
		plane.Data, plane.Taps = plane.Data[at[1]*taps*plane.TapStride:], taps
		n, end := Block(c.outputs, all.Width, at[0])
		from, to := Block(c.inputs, depth, at[2])
		count := (to - from) * all.Stride
		block := Scratch[float32](w, taps*count)
		clear(block)
		plane.copyBlock(block, count, all.Stride, from, to, n, end)
		g := Gemm{
			M: len(rows) * len(rows), N: count, K: taps,
			A: Rows{Data: transform, Stride: taps}, B: RowMajor(b.ISA, block, count, count),
			C: Rows{Data: all.From(at[1]*c.inputs+from, n).Data, Stride: size},
		}
		g.Run(b.ISA)
	})
	if err == nil && c.narrowsPoints(b) {
		sources := make([]Panels, len(distinct))
		for i := range sources {
			sources[i] = point.layout(b.ISA, all.Data[i*size:])
		}
		narrowed, err := narrowAll(b, simd.Normalised, sources, 1, c.depth(), c.outputs, nil)
		for i, matrix := range narrowed {
			distinct[i] = (&Narrow{matrix}).weights()
		}
		return k, err
	}
	return k, errors.Join(err, b.For(len(distinct), func(_ *Worker, i int) {
		distinct[i] = point.weights(b.ISA, point.layout(b.ISA, all.Data[i*size:]))
	}))
}
