package render

import (
	"image"
	"image/color"
	"image/draw"
	"math"
	"slices"

	"golang.org/x/image/font"
	"golang.org/x/image/font/gofont/gomedium"
	"golang.org/x/image/font/opentype"
	"golang.org/x/image/math/fixed"
	"golang.org/x/image/vector"
)

// point is a place on a canvas, in pixels: x is the real part, and y, downward, the imaginary one.
type point = complex128

// canvas draws smooth shapes and text on part of a picture.
type canvas struct {
	*image.RGBA
	small, large font.Face
	// taken lists the places that a label must not cover.
	taken []image.Rectangle
}

func newCanvas(width, height int) (*canvas, error) {
	typeface, err := opentype.Parse(gomedium.TTF)
	if err != nil {
		return nil, err
	}
	c := &canvas{RGBA: image.NewRGBA(image.Rect(0, 0, width, height))}
	if c.small, err = opentype.NewFace(typeface, &opentype.FaceOptions{Size: 15, DPI: 72}); err != nil {
		return nil, err
	}
	c.large, err = opentype.NewFace(typeface, &opentype.FaceOptions{Size: 28, DPI: 72})
	return c, err
}

func (c *canvas) part(r image.Rectangle) *canvas {
	return &canvas{RGBA: c.SubImage(r).(*image.RGBA), small: c.small, large: c.large}
}

func (c *canvas) rectangle(r image.Rectangle, paint color.Color) {
	draw.Draw(c.RGBA, r, image.NewUniform(paint), image.Point{}, draw.Over)
}

func at(p image.Point) point { return complex(float64(p.X), float64(p.Y)) }

// bounds returns the pixels that corners span, within the canvas.
func (c *canvas) bounds(corners []point) (r image.Rectangle) {
	for _, p := range corners {
		x, y := int(math.Floor(min(max(real(p), -far), far))), int(math.Floor(min(max(imag(p), -far), far)))
		r = r.Union(image.Rect(x, y, x+1, y+1))
	}
	return r.Intersect(c.Rect)
}

// far is how many pixels off the canvas a shape may reach and still be drawn.
const far = 1 << 17

// fill paints closed outlines. Where they overlap, those that run the same way count once, and
// opposite ones cancel.
func (c *canvas) fill(paint color.Color, outlines ...[]point) {
	corners := slices.Concat(outlines...)
	r := c.bounds(corners)
	if r.Empty() || slices.ContainsFunc(corners, func(p point) bool { return !(math.Abs(real(p))+math.Abs(imag(p)) < far) }) {
		return
	}
	shape := vector.NewRasterizer(r.Dx(), r.Dy())
	for _, outline := range outlines {
		for i, p := range outline {
			if p -= at(r.Min); i == 0 {
				shape.MoveTo(float32(real(p)), float32(imag(p)))
			} else {
				shape.LineTo(float32(real(p)), float32(imag(p)))
			}
		}
		shape.ClosePath()
	}
	shape.Draw(c.RGBA, r, image.NewUniform(paint), image.Point{})
}

// stroke paints segments, with square ends so that they meet in clean corners.
func (c *canvas) stroke(paint color.Color, width float64, segments ...[2]point) {
	var outlines [][]point
	for _, s := range segments {
		if length := math.Hypot(real(s[1]-s[0]), imag(s[1]-s[0])); length > 0 {
			along := (s[1] - s[0]) * complex(width/2/length, 0)
			from, to, across := s[0]-along, s[1]+along, along*1i
			outlines = append(outlines, []point{from + across, to + across, to - across, from - across})
		}
	}
	c.fill(paint, outlines...)
}

func circle(centre point, radius float64) []point {
	outline := make([]point, 240)
	for i := range outline {
		sin, cos := math.Sincos(2 * math.Pi * float64(i) / float64(len(outline)))
		outline[i] = centre + complex(radius*cos, radius*sin)
	}
	return outline
}

func (c *canvas) ring(paint color.Color, centre point, radius float64) {
	inner := circle(centre, radius-0.5)
	slices.Reverse(inner)
	c.fill(paint, circle(centre, radius+0.5), inner)
}

// text writes from a point on the baseline, and keeps labels off what it wrote.
func (c *canvas) text(paint color.Color, face font.Face, x, y int, words string) {
	pen := font.Drawer{Dst: c.RGBA, Src: image.NewUniform(paint), Face: face, Dot: fixed.P(x, y)}
	pen.DrawString(words)
	c.taken = append(c.taken, image.Rect(x, y-face.Metrics().CapHeight.Ceil(), pen.Dot.X.Ceil(), y).Inset(-2))
}

func (c *canvas) width(words string) int { return font.MeasureString(c.small, words).Ceil() }

// label writes beside an area, at the first place that is free. It gives up if there is none.
func (c *canvas) label(paint color.Color, area image.Rectangle, words string) {
	const margin, height, gap = 4, 19, 2
	size := image.Pt(c.width(words)+2*margin, height)
	left, right, above, below := area.Min.X-gap-size.X, area.Max.X+gap, area.Min.Y-gap-size.Y, area.Max.Y+gap
	middle := area.Min.Add(area.Max).Sub(size).Div(2)
	for _, corner := range []image.Point{
		{middle.X, above}, {right, middle.Y}, {left, middle.Y}, {middle.X, below}, {right, above}, {left, above}, {right, below}, {left, below},
	} {
		if r := (image.Rectangle{corner, corner.Add(size)}); r.In(c.Rect) && !slices.ContainsFunc(c.taken, r.Overlaps) {
			c.rectangle(r, faded(night, 0.78))
			c.text(paint, c.small, r.Min.X+margin, r.Max.Y-margin, words)
			c.taken = append(c.taken, r)
			return
		}
	}
}

func faded(paint color.NRGBA, opacity float64) color.NRGBA {
	paint.A = uint8(255 * opacity)
	return paint
}
