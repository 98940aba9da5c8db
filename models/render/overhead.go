package render

import (
	"cmp"
	"fmt"
	"image"
	"image/color"
	"math"
	"math/cmplx"
	"slices"

	"github.com/bevrt/bevrt/models"
)

// overhead is the bird's-eye view.
type overhead struct {
	*canvas
	centre  point
	heading point      // the way that the vehicle faces on the canvas
	turn    complex128 // from the ground, mirrored since a canvas's y runs down
	scale   float64    // pixels in a metre
}

func newOverhead(c *canvas, forward complex128, heading point) *overhead {
	return &overhead{canvas: c, centre: at(c.Rect.Min.Add(c.Rect.Max)) / 2, heading: heading, turn: heading * forward}
}

const minReach, usualReach, maxReach = 20, 55, 300 // metres

// fit chooses the largest scale that shows every box.
func (o *overhead) fit(boxes []models.Box) {
	reach := float64(minReach)
	if len(boxes) == 0 {
		reach = usualReach
	}
	for i := range boxes {
		for _, corner := range boxes[i].Corners() {
			if p := complex(corner[0], -corner[1]) * o.turn; !cmplx.IsNaN(p) {
				reach = max(reach, (math.Abs(real(p))+3)*side/float64(o.Rect.Dx()), math.Abs(imag(p))+3)
			}
		}
	}
	o.scale = side / 2 / min(reach, maxReach)
}

func (o *overhead) place(x, y float64) point { return o.centre + complex(x*o.scale, -y*o.scale)*o.turn }

func (o *overhead) draw(frame *models.Frame, boxes []models.Box, options Options) error {
	o.drawRings()
	if err := o.drawPoints(frame); err != nil {
		return err
	}
	o.fill(white, []point{o.centre + 10*o.heading, o.centre + (-8+6.5i)*o.heading, o.centre - 4*o.heading, o.centre + (-8-6.5i)*o.heading})
	o.taken = append(o.taken, o.bounds([]point{o.centre - 10 - 10i, o.centre + 10 + 10i}))
	areas := make([]image.Rectangle, len(boxes))
	for i := range slices.Backward(boxes) {
		areas[i] = o.drawBox(&boxes[i], options)
	}
	o.taken = append(o.taken, areas...)
	o.text(white, o.large, o.Rect.Min.X+24, 48, options.Title)
	o.text(grey, o.small, o.Rect.Min.X+24, 74, options.Subtitle)
	o.drawLegend(boxes)
	o.drawAxes()
	for i := range boxes {
		if !areas[i].Empty() {
			o.label(colourOf(&boxes[i]), areas[i], captionOf(&boxes[i]))
		}
	}
	o.labelRings()
	return nil
}

// rings lists the radii, in metres, of the rings that cross the canvas.
func (o *overhead) rings() (radii []float64) {
	step := 10 * math.Ceil(side/2/o.scale/70)
	for radius := step; radius*o.scale < cmplx.Abs(at(o.Rect.Size()))/2; radius += step {
		radii = append(radii, radius)
	}
	return radii
}

func (o *overhead) drawRings() {
	for i := range 8 { // a faint glow about the vehicle
		o.fill(faded(dusk, 0.16), circle(o.centre, float64(o.Rect.Dx())/2*(1.125-float64(i)/8)))
	}
	for _, radius := range o.rings() {
		o.ring(faded(grey, 0.26), o.centre, radius*o.scale)
	}
	o.stroke(faded(grey, 0.13), 1, [2]point{o.centre - wide, o.centre + wide}, [2]point{o.centre - side*1i, o.centre + side*1i})
}

// labelRings writes the radii along one ray, where nothing else is.
func (o *overhead) labelRings() {
	for _, radius := range o.rings() {
		words, p := fmt.Sprintf("%.0f m", radius), o.centre+cmplx.Rect(radius*o.scale, -0.45)
		r := image.Rect(0, -12, o.width(words), 0).Add(image.Pt(int(real(p))+5, int(imag(p))))
		if r.In(o.Rect) && !slices.ContainsFunc(o.taken, r.Overlaps) {
			o.text(grey, o.small, r.Min.X, r.Max.Y, words)
		}
	}
}

// drawPoints shades the points by their height above the lowest tenth of them, which is the road.
func (o *overhead) drawPoints(frame *models.Frame) error {
	layout, _, err := models.Layout(&frame.Cloud)
	if err != nil {
		return err
	}
	type dot struct {
		at point
		z  float64
	}
	var dots []dot
	for i := range int(layout.Count) {
		p := layout.Point(frame.Cloud.Data, i)
		d := dot{o.place(float64(p[0]), float64(p[1])), float64(p[2])}
		if offset := d.at - o.centre; math.Abs(real(offset)) < float64(o.Rect.Dx())/2 && math.Abs(imag(offset)) < side/2 && d.z-d.z == 0 {
			dots = append(dots, d)
		}
	}
	slices.SortStableFunc(dots, func(a, b dot) int { return cmp.Compare(a.z, b.z) })
	for _, d := range dots {
		o.drawDot(d.at, shade((d.z-dots[len(dots)/10].z)/3))
	}
	return nil
}

// shade runs from deep blue at 0 to pale cyan at 1.
func shade(t float64) color.NRGBA {
	stops := [...]color.NRGBA{rgb(0x3a62bd), rgb(0x3f8fe0), rgb(0x4cc9f0), rgb(0xb4f1ff)}
	t = min(max(t, 0), 0.999) * float64(len(stops)-1)
	from, to, part := stops[int(t)], stops[int(t)+1], t-math.Floor(t)
	return color.NRGBA{mix(from.R, to.R, part), mix(from.G, to.G, part), mix(from.B, to.B, part), 255}
}

func mix(from, to uint8, part float64) uint8 {
	return uint8(float64(from) + (float64(to)-float64(from))*part + 0.5)
}

func (o *overhead) drawDot(p point, paint color.NRGBA) {
	const radius = 1.45
	r := o.bounds([]point{p - 1 - 1i, p + 1 + 1i})
	for y := r.Min.Y; y < r.Max.Y; y++ {
		for x := r.Min.X; x < r.Max.X; x++ {
			cover := min(max(radius-math.Hypot(float64(x)+0.5-real(p), float64(y)+0.5-imag(p)), 0), 0.9)
			under := o.RGBAAt(x, y)
			o.SetRGBA(x, y, color.RGBA{mix(under.R, paint.R, cover), mix(under.G, paint.G, cover), mix(under.B, paint.B, cover), 255})
		}
	}
}

// drawBox returns the area that the box covers.
func (o *overhead) drawBox(box *models.Box, options Options) image.Rectangle {
	paint, corners := colourOf(box), box.Corners()
	var outline [4]point
	for i := range outline {
		outline[i] = o.place(corners[i][0], corners[i][1])
	}
	edges := [][2]point{{outline[0], outline[1]}, {outline[1], outline[2]}, {outline[2], outline[3]}, {outline[3], outline[0]}}
	o.stroke(faded(paint, 0.16), 6, edges...)
	if !options.NoHeadings {
		edges = append(edges, [2]point{(outline[0] + outline[2]) / 2, (outline[0] + outline[3]) / 2})
	}
	o.fill(faded(paint, 0.2), outline[:])
	o.stroke(paint, 1.8, edges...)
	return o.bounds(outline[:])
}

// drawLegend counts the boxes of each class, in the bottom left corner.
func (o *overhead) drawLegend(boxes []models.Box) {
	const line, margin = 22, 14
	counts, classes, width := map[string]int{}, []*models.Box{}, 0
	for i := range boxes {
		if counts[boxes[i].Label]++; counts[boxes[i].Label] == 1 {
			classes, width = append(classes, &boxes[i]), max(width, o.width(nameOf(&boxes[i])))
		}
	}
	if len(classes) == 0 {
		return
	}
	slices.SortStableFunc(classes, func(a, b *models.Box) int { return counts[b.Label] - counts[a.Label] })
	panel := image.Rect(0, -len(classes)*line-margin, width+60+2*margin, 0).Add(image.Pt(o.Rect.Min.X+24, side-24))
	o.rectangle(panel, faded(dusk, 0.88))
	for i, class := range classes {
		x, y, count := panel.Min.X+margin, panel.Min.Y+(i+1)*line+1, fmt.Sprint(counts[class.Label])
		o.rectangle(image.Rect(x, y-11, x+11, y), colourOf(class))
		o.text(white, o.small, x+20, y, nameOf(class))
		o.text(grey, o.small, panel.Max.X-margin-o.width(count), y, count)
	}
	o.taken = append(o.taken, panel)
}

// drawAxes shows where the lidar's x and y point, in the bottom right corner.
func (o *overhead) drawAxes() {
	origin := at(o.Rect.Max) - 72 - 72i
	for i, name := range []string{"x", "y"} {
		unit := (o.place(float64(1-i), float64(i)) - o.centre) / complex(o.scale, 0)
		o.stroke(grey, 1.5, [2]point{origin, origin + 28*unit})
		o.fill(grey, []point{origin + 36*unit, origin + (27+4i)*unit, origin + (27-4i)*unit})
		o.text(grey, o.small, int(real(origin+46*unit))-3, int(imag(origin+46*unit))+4, name)
	}
}
