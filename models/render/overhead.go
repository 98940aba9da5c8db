package render

import (
	"cmp"
	"fmt"
	"image"
	"image/color"
	"math"
	"slices"

	"github.com/bevrt/bevrt/models"
)

// overhead is the bird's-eye view.
type overhead struct {
	*canvas
	centre point
	turn   complex128 // brings the vehicle's heading to +y
	reach  float64
}

func newOverhead(c *canvas, forward complex128, reach float64) *overhead {
	return &overhead{c, at(c.Rect.Min.Add(c.Rect.Max)) / 2, 1i / forward, reach}
}

func (o *overhead) pixelsPerMetre() float64 { return side / 2 / o.reach }

func (o *overhead) place(x, y float64) point {
	p := complex(x, y) * o.turn * complex(o.pixelsPerMetre(), 0)
	return o.centre + complex(real(p), -imag(p))
}

func (o *overhead) draw(frame *models.Frame, boxes []models.Box, options Options) error {
	o.drawRings()
	if err := o.drawPoints(frame); err != nil {
		return err
	}
	o.fill(white, []point{o.centre - 10i, o.centre + 6.5 + 8i, o.centre + 4i, o.centre - 6.5 + 8i})
	o.taken = append(o.taken, o.bounds([]point{o.centre - 8 - 11i, o.centre + 8 + 9i}))
	areas := make([]image.Rectangle, len(boxes))
	for i := range slices.Backward(boxes) {
		areas[i] = o.drawBox(&boxes[i], options)
	}
	o.taken = append(o.taken, areas...)
	o.text(white, o.large, o.Rect.Min.X+24, 44, options.Title)
	o.text(grey, o.small, o.Rect.Min.X+24, 68, options.Subtitle)
	o.drawLegend(boxes)
	o.drawAxes()
	for i := range boxes {
		if !areas[i].Empty() {
			o.label(colourOf(&boxes[i]), areas[i], captionOf(&boxes[i]))
		}
	}
	return nil
}

func (o *overhead) drawRings() {
	step := 10 * math.Ceil(o.reach/70)
	for i := range 8 { // a faint glow about the vehicle
		o.fill(faded(dusk, 0.16), circle(o.centre, side/2*(1.25-float64(i)/8)))
	}
	for radius := step; radius < o.reach*math.Sqrt2; radius += step {
		pixels := radius * o.pixelsPerMetre()
		o.ring(faded(grey, 0.26), o.centre, pixels)
		if words := fmt.Sprintf("%.0f m", radius); pixels < side/2 {
			o.text(faded(grey, 0.9), o.small, int(real(o.centre)+pixels)-o.width(words)-5, int(imag(o.centre))-6, words)
		}
	}
	o.stroke(faded(grey, 0.13), 1, [2]point{o.centre - side, o.centre + side}, [2]point{o.centre - side*1i, o.centre + side*1i})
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
		if offset := d.at - o.centre; max(math.Abs(real(offset)), math.Abs(imag(offset))) < side/2 && d.z-d.z == 0 {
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
	stops := [...]color.NRGBA{rgb(0x3557a6), rgb(0x3f8fe0), rgb(0x4cc9f0), rgb(0xb4f1ff)}
	t = min(max(t, 0), 0.999) * float64(len(stops)-1)
	from, to, part := stops[int(t)], stops[int(t)+1], t-math.Floor(t)
	return color.NRGBA{mix(from.R, to.R, part), mix(from.G, to.G, part), mix(from.B, to.B, part), 255}
}

func mix(from, to uint8, part float64) uint8 {
	return uint8(float64(from) + (float64(to)-float64(from))*part + 0.5)
}

func (o *overhead) drawDot(p point, paint color.NRGBA) {
	const radius = 1.3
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
		unit := (o.place(float64(1-i), float64(i)) - o.centre) / complex(o.pixelsPerMetre(), 0)
		o.stroke(grey, 1.5, [2]point{origin, origin + 28*unit})
		o.fill(grey, []point{origin + 36*unit, origin + (27+4i)*unit, origin + (27-4i)*unit})
		o.text(grey, o.small, int(real(origin+46*unit))-3, int(imag(origin+46*unit))+4, name)
	}
}
