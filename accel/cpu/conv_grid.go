package cpu

import "github.com/bevrt/bevrt/tensor"

// triple has a value for depth, height and width. Convolutions of lower rank lack leading axes.
type triple [3]int

// newTriple aligns values with the last axes, and makes the others 1.
func newTriple(values []int) triple {
	t := triple{1, 1, 1}
	copy(t[3-len(values):], values)
	return t
}

func (t triple) size() int { return t[0] * t[1] * t[2] }

// unravel returns the coordinates of a row-major position in a box of extents t.
func (t triple) unravel(i int) triple { return triple{i / t[2] / t[1], i / t[2] % t[1], i % t[2]} }

// pixels is a batch of images stored channels-last, with one step between all pixels.
type pixels struct {
	data   []float32
	extent triple
	pitch  int
}

// pixelsOf views a tensor [N,C,...] of [ops.Pitched] layout. A nil tensor gives no data.
func pixelsOf(t *tensor.Tensor) pixels {
	if t == nil {
		return pixels{}
	}
	p := pixels{data: tensor.Data[float32](t), extent: newTriple(t.Shape()[2:]), pitch: t.Dim(1)}
	for axis, extent := range t.Shape() {
		if axis != 1 && extent > 1 {
			p.pitch = t.Stride(axis)
		}
	}
	return p
}

// rows returns the pixels from first on, or those in index if it is not nil, from a given channel.
func (p *pixels) rows(first int, index []int32, channel int) Rows {
	if index != nil {
		first = 0
	}
	return Rows{Data: tail(p.data, first*p.pitch+channel), Stride: p.pitch, Index: index}
}

// mapping sends point j of a grid to the pixel at j*step+offset of an image.
type mapping struct {
	grid, step, offset, image triple
}

// identity reports that every point is the pixel of the same number.
func (m *mapping) identity() bool {
	return m.grid == m.image && m.step == triple{1, 1, 1} && m.offset == triple{}
}

// fill writes the pixel numbers of the points from first on, counted across the batch, and -1 for
// points that fall outside the image.
func (m *mapping) fill(index []int32, first int) {
	line, x := first/m.grid[2], first%m.grid[2]
	plane, y := line/m.grid[1], line%m.grid[1]
	n, z := plane/m.grid[0], plane%m.grid[0]
	for len(index) > 0 {
		run := index[:min(m.grid[2]-x, len(index))]
		iz, iy, ix := z*m.step[0]+m.offset[0], y*m.step[1]+m.offset[1], x*m.step[2]+m.offset[2]
		width, step := m.image[2], m.step[2]
		if uint(iz) >= uint(m.image[0]) || uint(iy) >= uint(m.image[1]) {
			width = 0
		}
		start := ((n*m.image[0]+iz)*m.image[1] + iy) * width
		fillLine(run, start, ix, step, width)
		index, x = index[len(run):], 0
		if y++; y == m.grid[1] {
			if y, z = 0, z+1; z == m.grid[0] {
				z, n = 0, n+1
			}
		}
	}
}

// fillLine numbers the pixels of a line from column x on. Only those at its ends can be outside.
//
//go:noinline // the loop would lose its registers to the caller
func fillLine(run []int32, start, x, step, width int) {
	for ; len(run) > 0 && x < 0; run, x = run[1:], x+step {
		run[0] = -1
	}
	for len(run) > 0 && x+(len(run)-1)*step >= width {
		run, run[len(run)-1] = run[:len(run)-1], -1
	}
	for i, pixel := 0, int32(start+x); i < len(run); i, pixel = i+1, pixel+int32(step) {
		run[i] = pixel
	}
}
