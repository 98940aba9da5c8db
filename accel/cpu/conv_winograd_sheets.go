package cpu

import "github.com/bevrt/bevrt/internal/simd"

// depth is the number of terms in the product at one point.
func (c *convolution) depth() int { return c.kernel[0] * c.inputs }

func (c *convolution) lattices() int { return c.dilation[1] * c.dilation[2] }

// countTiles returns the sheets of so many output planes, and the tiles down and across each.
func (c *convolution) countTiles(planes triple, tile int) triple {
	return triple{planes[0] * c.lattices(), Blocks(planes[1], tile*c.dilation[1]), Blocks(planes[2], tile*c.dilation[2])}
}

// sheet is where the outputs of one lie: an image, a depth in it, and the first pixel there.
type sheet struct {
	image int
	first triple
}

func (j *winogradJob) locateSheet(number int) sheet {
	at := triple{0, j.dilation[1], j.dilation[2]}.unravel(number)
	return sheet{at[0] / j.out.extent[0], triple{at[0] % j.out.extent[0], at[1], at[2]}}
}

// lattice returns the pixels of one plane that lie whole dilations past first, from a given channel.
// A plane that does not exist has none.
func (j *winogradJob) lattice(p *pixels, image int, first triple, channel int) simd.Plane {
	if uint(first[0]) >= uint(p.extent[0]) {
		return simd.Plane{}
	}
	line := p.extent[2] * p.pitch
	plane := simd.Plane{
		Data:   tail(p.data, ((image*p.extent[0]+first[0])*p.extent[1]+first[1])*line+first[2]*p.pitch+channel),
		Height: p.extent[1], Width: p.extent[2], RowStride: j.dilation[1] * line, PixelStride: j.dilation[2] * p.pitch,
	}
	if j.lattices() > 1 {
		plane.Height, plane.Width = Blocks(plane.Height-first[1], j.dilation[1]), Blocks(plane.Width-first[2], j.dilation[2])
	}
	return plane
}

// target returns a tile's sheet in the output or the residual.
func (j *winogradJob) target(p *pixels, t *winogradTile) simd.Plane {
	return j.lattice(p, t.image, t.first, 0)
}

// source returns the input that a tile reads with one tap in depth, and the corner of its patch there.
func (j *winogradJob) source(t *winogradTile, tap, channel int) (src simd.Plane, y, x int) {
	first := triple{t.first[0]*j.stride[0] + tap*j.dilation[0] - j.pads[0]}
	corner := triple{0, t.y*j.form.Stride - j.pads[1], t.x*j.form.Stride - j.pads[2]}
	for axis := 1; axis < len(first); axis++ {
		if dilation := j.dilation[axis]; dilation > 1 {
			start := t.first[axis] - j.pads[axis]
			first[axis] = (start%dilation + dilation) % dilation
			corner[axis] += j.pads[axis] + (start-first[axis])/dilation
		}
	}
	return j.lattice(&j.in, t.image, first, channel), corner[1], corner[2]
}
