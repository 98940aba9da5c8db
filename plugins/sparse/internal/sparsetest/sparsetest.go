// Package sparsetest makes inputs and expected values for the tests of sparse convolution. It
// shares no arithmetic with the code under test.
package sparsetest

import (
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/bevrt/bevrt/plugins/sparse"
	"github.com/bevrt/bevrt/plugins/sparse/core"
	"github.com/bevrt/bevrt/tensor"
)

// T is the part of a *testing.T or a *rapid.T that the checks need.
type T interface {
	Helper()
	Fatalf(format string, args ...any)
}

// Must stops the test at an error.
func Must(t T, err error) {
	t.Helper()
	if err != nil {
		t.Fatalf("%v", err)
	}
}

// Near requires got to be want, with floats within the tolerance, absolute and relative.
func Near(t T, what string, got, want *tensor.Tensor, tolerance float64) {
	t.Helper()
	if _, err := (tensor.Tolerance{Abs: tolerance, Rel: tolerance}).Compare(got, want); err != nil {
		t.Fatalf("%s: %v", what, err)
	}
}

// Runner returns a runner that is closed with the test.
func Runner(t testing.TB, threads int) *sparse.Runner {
	r, err := sparse.NewRunner(threads)
	Must(t, err)
	t.Cleanup(func() { Must(t, r.Close()) })
	return r
}

// Matrix returns the values as rows of the given width.
func Matrix[E tensor.Element](width int, values ...E) *tensor.Tensor {
	return tensor.Of(values, len(values)/width, width)
}

// Coords returns count distinct coordinates from the whole grid, in no order.
func Coords(seed uint64, grid sparse.Grid, count int) *tensor.Tensor {
	extents := append(tensor.Shape{max(grid.Batch, 1)}, grid.Shape...)
	random, seen, at := rand.New(rand.NewPCG(seed, 1)), make(map[int]bool, count), make([]int, len(extents))
	coords := make([]int32, 0, count*len(extents))
	for len(seen) < count {
		if cell := random.IntN(extents.Size()); !seen[cell] {
			seen[cell] = true
			extents.Unravel(cell, at)
			for _, c := range at {
				coords = append(coords, int32(c))
			}
		}
	}
	return Matrix(len(extents), coords...)
}

// SortRows returns coordinates in ascending order, followed by each of the matrices in that order.
func SortRows(coords *tensor.Tensor, matrices ...*tensor.Tensor) tensor.List {
	rows, order := slices.Collect(slices.Chunk(tensor.Data[int32](coords), coords.Dim(1))), make([]int, coords.Dim(0))
	for i := range order {
		order[i] = i
	}
	slices.SortFunc(order, func(a, b int) int { return slices.Compare(rows[a], rows[b]) })
	var sorted tensor.List
	for _, m := range append(tensor.List{coords}, matrices...) {
		out, size := tensor.New(m.Type(), m.Shape()...), m.Dim(1)*m.Type().Size()
		for to, from := range order {
			copy(out.Bytes()[to*size:], m.Bytes()[from*size:][:size])
		}
		sorted = append(sorted, out)
	}
	return sorted
}

// Problem is a layer's geometry, with every list in full, and its input coordinates.
type Problem struct {
	sparse.Geometry
	Grid   sparse.Grid
	Coords *tensor.Tensor
}

// Draw makes a problem in one of the modes, on a grid of about as many cells as given.
func Draw(t *rapid.T, cells int, modes ...core.Mode) Problem {
	between := func(label string, low, high int) int { return rapid.IntRange(low, high).Draw(t, label) }
	rank := between("rank", 2, 4)
	p := Problem{Grid: sparse.Grid{Batch: between("batch", 1, 3)}}
	p.Mode = rapid.SampledFrom(modes).Draw(t, "mode")
	side := int(math.Pow(float64(cells), 1/float64(rank)))
	for range rank {
		kernel, stride, dilation := between("kernel", 1, 7-rank), between("stride", 1, 3), between("dilation", 1, 2)
		extent, span := side+1-between("shortfall", 0, side), dilation*(kernel-1)+1
		padding := max(between("padding", 0, 2), (span-extent+1)/2)
		if p.Mode == sparse.Transposed {
			padding = min(padding, ((extent-1)*stride+span-1)/2)
		}
		p.Grid.Shape, p.OutputPadding = append(p.Grid.Shape, extent), append(p.OutputPadding, between("output padding", 0, stride-1))
		p.Kernel, p.Stride = append(p.Kernel, kernel), append(p.Stride, stride)
		p.Padding, p.Dilation = append(p.Padding, padding), append(p.Dilation, dilation)
	}
	percent := rapid.SampledFrom([]int{30, 5, 70, 100, 1, 0}).Draw(t, "percent filled")
	p.Coords = Coords(rapid.Uint64().Draw(t, "seed"), p.Grid, (p.Grid.Batch*tensor.Shape(p.Grid.Shape).Size()*percent+99)/100)
	return p
}

// OutputGrid applies the shape formulas of dense convolution.
func (p Problem) OutputGrid() sparse.Grid {
	out := sparse.Grid{Batch: p.Grid.Batch, Shape: slices.Clone(p.Grid.Shape)}
	for axis, n := range out.Shape {
		reach := p.Dilation[axis] * (p.Kernel[axis] - 1)
		if p.Mode == sparse.Transposed {
			out.Shape[axis] = (n-1)*p.Stride[axis] - 2*p.Padding[axis] + reach + p.OutputPadding[axis] + 1
		} else if p.Mode != sparse.Submanifold {
			out.Shape[axis] = (n+2*p.Padding[axis]-reach-1)/p.Stride[axis] + 1
		}
	}
	return out
}

// Dense is a full grid of values: [batch, axes..., channels].
type Dense struct {
	Extents  tensor.Shape // without the channels
	Channels int
	Values   []float64
}

// Scatter makes the dense form of sparse features.
func Scatter(grid sparse.Grid, coords, features *tensor.Tensor) Dense {
	d := newDense(grid, features.Dim(1))
	values := tensor.Values[float64](features)
	for row := range coords.Dim(0) {
		copy(d.at(coords, row), values[row*d.Channels:])
	}
	return d
}

func newDense(grid sparse.Grid, channels int) Dense {
	extents := append(tensor.Shape{max(grid.Batch, 1)}, grid.Shape...)
	return Dense{extents, channels, make([]float64, extents.Size()*channels)}
}

func (d Dense) at(coords *tensor.Tensor, row int) []float64 {
	cell := 0
	for axis, c := range tensor.Data[int32](coords)[row*len(d.Extents):][:len(d.Extents)] {
		cell = cell*d.Extents[axis] + int(c)
	}
	return d.Values[cell*d.Channels:][:d.Channels]
}

// Read returns the values at coordinates, plus a bias that may be nil, as float64 [N, C].
func (d Dense) Read(coords, bias *tensor.Tensor) *tensor.Tensor {
	rows := make([]float64, 0, coords.Dim(0)*d.Channels)
	for row := range coords.Dim(0) {
		rows = append(rows, d.at(coords, row)...)
	}
	if bias != nil {
		for i, values := 0, tensor.Values[float64](bias); i < len(rows); i++ {
			rows[i] += values[i%d.Channels]
		}
	}
	return Matrix(d.Channels, rows...)
}

// Convolve is the dense convolution of x with weights [k..., Cin, Cout]. For an inverse problem it
// is the transposed convolution from the output grid back to the problem's own.
func (p Problem) Convolve(x Dense, weights *tensor.Tensor) Dense {
	transposed := p.Mode == sparse.Transposed || p.Mode == sparse.Inverse
	y := newDense(p.OutputGrid(), weights.Dim(-1))
	if p.Mode == sparse.Inverse {
		y = newDense(p.Grid, weights.Dim(-1))
	}
	coarse, fine := y, x
	if transposed {
		coarse, fine = x, y
	}
	w, at, position := tensor.Values[float64](weights), make([]int, len(x.Extents)), make([]int, len(p.Kernel))
	for cell := range coarse.Extents.Size() {
		for tap := range tensor.Shape(p.Kernel).Size() {
			from, to := p.under(at, position, fine.Extents), cell
			if tensor.Shape(p.Kernel).Next(position); from < 0 {
				continue
			}
			if transposed {
				from, to = to, from
			}
			for i, v := range x.Values[from*x.Channels:][:x.Channels] {
				for o := range y.Channels {
					y.Values[to*y.Channels+o] += v * w[(tap*x.Channels+i)*y.Channels+o]
				}
			}
		}
		coarse.Extents.Next(at)
	}
	return y
}

// under returns the fine cell under a kernel position when the window is at a coarse cell, or -1.
func (p Problem) under(at, position, extents []int) int {
	cell := at[0]
	for axis, t := range position {
		c := at[1+axis]*p.Stride[axis] - p.Padding[axis] + t*p.Dilation[axis]
		if p.Mode == sparse.Submanifold {
			c = at[1+axis] + (t-p.Kernel[axis]/2)*p.Dilation[axis]
		}
		if c < 0 || c >= extents[1+axis] {
			return -1
		}
		cell = cell*extents[1+axis] + c
	}
	return cell
}

// OutputCoords lists the rows of the result: the input's for a submanifold layer, and otherwise
// the cells where a convolution of ones is not zero.
func (p Problem) OutputCoords() *tensor.Tensor {
	if p.Mode == sparse.Submanifold {
		return p.Coords
	}
	ones := func(shape ...int) *tensor.Tensor {
		return tensor.Of(slices.Repeat([]float64{1}, tensor.Shape(shape).Size()), shape...)
	}
	reached := p.Convolve(Scatter(p.Grid, p.Coords, ones(p.Coords.Dim(0), 1)), ones(p.WeightShape(1, 1)...))
	var coords []int32
	at := make([]int, len(reached.Extents))
	for _, count := range reached.Values {
		for i := 0; count > 0 && i < len(at); i++ {
			coords = append(coords, int32(at[i]))
		}
		reached.Extents.Next(at)
	}
	return Matrix(len(at), coords...)
}

// WeightShape is [k..., in, out].
func (p Problem) WeightShape(in, out int) []int { return slices.Concat(p.Kernel, []int{in, out}) }

// Want returns the output's coordinates, and its features in float32, by dense convolution.
func (p Problem) Want(features, weights, bias *tensor.Tensor) (coords, y *tensor.Tensor) {
	coords = p.OutputCoords()
	return coords, p.Convolve(Scatter(p.Grid, p.Coords, features), weights).Read(coords, bias).To(tensor.Float32)
}

// Relayout returns weights [k..., Cin, Cout] in another layout.
func Relayout(weights *tensor.Tensor, layout core.Layout) *tensor.Tensor {
	last := weights.Rank() - 1
	same := tensor.Innermost(last+1, last)
	perm := [][]int{sparse.TapsInOut: same, sparse.OutTapsIn: append([]int{last}, same[:last]...), sparse.TapsOutIn: tensor.Innermost(last+1, last-1)}[layout]
	return weights.View(weights.Window().Transpose(perm)).Clone()
}

// ExampleA is a worked example small enough to check by hand: four rows on a 4×4 grid, and a 3×3
// kernel whose weights are 1 to 9.
func ExampleA() (coords, features, weights *tensor.Tensor, grid sparse.Grid) {
	return Matrix[int32](3, 0, 2, 1, 0, 0, 0, 0, 1, 1, 0, 3, 3), Matrix[float32](1, 1, 2, 3, 4),
		tensor.Of([]float32{1, 2, 3, 4, 5, 6, 7, 8, 9}, 3, 3, 1, 1), sparse.Grid{Shape: []int{4, 4}}
}
