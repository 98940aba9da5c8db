package render

import (
	"image"
	"slices"

	"golang.org/x/image/draw"

	"github.com/bevrt/bevrt/models"
)

// drawCamera fits a camera's picture to the canvas, and draws the boxes in it.
func drawCamera(c *canvas, camera *models.Camera, boxes []models.Box, options Options) error {
	picture, err := toRGBA(&camera.Image)
	if err != nil {
		return err
	}
	scale := min(float64(c.Rect.Dx())/float64(camera.Image.Width), float64(c.Rect.Dy())/float64(camera.Image.Height))
	size := image.Pt(int(float64(camera.Image.Width)*scale), int(float64(camera.Image.Height)*scale))
	c = c.part(image.Rectangle{Max: size}.Add(c.Rect.Min.Add(c.Rect.Max).Sub(size).Div(2)))
	draw.BiLinear.Scale(c.RGBA, c.Rect, picture, picture.Rect, draw.Src, nil)
	c.rectangle(c.Rect, faded(night, 0.2)) // so that thin lines show on a bright road

	toCanvas := models.Matrix{{scale, 0, float64(c.Rect.Min.X)}, {0, scale, float64(c.Rect.Min.Y)}, {0, 0, 1}, {0, 0, 0, 1}}.Mul(camera.LidarToImage())
	areas := make([]image.Rectangle, len(boxes))
	for i := range slices.Backward(boxes) {
		areas[i] = drawSolid(c, toCanvas, &boxes[i], options)
	}
	if camera.Name != "" {
		c.label(white, image.Rectangle{c.Rect.Min, c.Rect.Min}.Add(image.Pt(6, 17)), camera.Name)
	}
	for i := range boxes {
		if min(areas[i].Dx(), areas[i].Dy()) > 12 {
			c.label(colourOf(&boxes[i]), areas[i], captionOf(&boxes[i]))
		}
	}
	return nil
}

// drawSolid draws the part of a box that is ahead of the camera, and returns the area that it covers.
func drawSolid(c *canvas, toCanvas models.Matrix, box *models.Box, options Options) image.Rectangle {
	const nearest = 0.5 // metres
	corners := box.Corners()
	for i := range corners {
		corners[i] = toCanvas.Apply(corners[i])
	}
	// flatten projects a corner, or where its edge to another comes into view.
	flatten := func(p, toward [3]float64) point {
		var part float64
		if p[2] < nearest {
			part = (nearest - p[2]) / (toward[2] - p[2])
		}
		return complex(p[0]+part*(toward[0]-p[0]), p[1]+part*(toward[1]-p[1])) / complex(max(p[2], nearest), 0)
	}
	var edges [][2]point
	var ends []point
	for i := range 4 {
		for _, edge := range [][2]int{{i, (i + 1) % 4}, {4 + i, 4 + (i+1)%4}, {i, 4 + i}} {
			if a, b := corners[edge[0]], corners[edge[1]]; max(a[2], b[2]) > nearest {
				edges, ends = append(edges, [2]point{flatten(a, b), flatten(b, a)}), append(ends, flatten(a, b), flatten(b, a))
			}
		}
	}
	paint, front := colourOf(box), [][3]float64{corners[0], corners[3], corners[7], corners[4]}
	if !options.NoHeadings && !slices.ContainsFunc(front, func(p [3]float64) bool { return p[2] < nearest }) {
		var face []point
		for _, p := range front {
			face = append(face, flatten(p, p))
		}
		c.fill(faded(paint, 0.25), face)
	}
	c.stroke(paint, 1.6, edges...)
	return c.bounds(ends)
}

func toRGBA(m *models.Image) (*image.RGBA, error) {
	format, err := m.Format()
	if err != nil {
		return nil, err
	}
	picture := image.NewRGBA(image.Rect(0, 0, m.Width, m.Height))
	for y := range m.Height {
		for x := range m.Width {
			from, to := m.Pix[y*int(format.RowStep)+x*int(format.PixelStep):], (*[4]byte)(picture.Pix[y*picture.Stride+4*x:])
			*to = [4]byte{from[format.Channels[0]], from[format.Channels[1]], from[format.Channels[2]], 255}
		}
	}
	return picture, nil
}
