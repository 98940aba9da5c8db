// Package render draws a frame and its boxes: from above, and as each camera sees them.
package render

import (
	"cmp"
	"fmt"
	"image"
	"image/color"
	"math"
	"math/cmplx"
	"slices"
	"strings"

	"github.com/bevrt/bevrt/models"
)

// Options adjusts a picture. The zero value is a good one.
type Options struct {
	Title, Subtitle string
	// Reach is the distance from the lidar to the top edge, in metres. Zero fits it to the boxes.
	Reach float64
	// NoHeadings leaves out the marks on the boxes' fronts, for a model that cannot tell front from back.
	NoHeadings bool
}

// A picture is side pixels high. Its bird's-eye view is square between cameras, and wide without them.
const side, wide = 1080, 1760

var (
	night = rgb(0x0b1120)
	dusk  = rgb(0x131d35)
	grey  = rgb(0x8794ad)
	white = rgb(0xf1f5f9)
)

func rgb(hex uint32) color.NRGBA {
	return color.NRGBA{uint8(hex >> 16), uint8(hex >> 8), uint8(hex), 255}
}

// The usual classes keep their colours from model to model. All stand out from the points' blues.
var (
	usual   = []string{"car", "truck", "construction_vehicle", "bus", "trailer", "barrier", "motorcycle", "bicycle", "pedestrian", "traffic_cone"}
	palette = []uint32{0xfbbf24, 0xfb7a3c, 0xd6b48c, 0xf472b6, 0xc4a1ff, 0xe2e8f0, 0xe461f9, 0xbef264, 0x4ade80, 0xff5d6c}
)

func colourOf(box *models.Box) color.NRGBA {
	i := slices.Index(usual, box.Label)
	if i < 0 {
		i = max(box.Class, 0) % len(palette)
	}
	return rgb(palette[i])
}

func nameOf(box *models.Box) string { return strings.ReplaceAll(box.Label, "_", " ") }

func captionOf(box *models.Box) string { return fmt.Sprintf("%s %.2f", nameOf(box), box.Score) }

// Picture draws the bird's-eye view with the vehicle facing up and its cameras on both sides or,
// if it has none, facing right. Where labels would collide, the earlier box keeps its own.
func Picture(frame *models.Frame, boxes []models.Box, options Options) (*image.RGBA, error) {
	forward := forwardOf(frame)
	cameras := slices.Clone(frame.Cameras)
	// Counter-clockwise from just right of ahead: down the left side, then up the right.
	bearing := func(c *models.Camera) float64 { return cmplx.Phase(-axisOf(c) / forward * cmplx.Rect(1, 0.3)) }
	slices.SortStableFunc(cameras, func(a, b models.Camera) int { return cmp.Compare(bearing(&a), bearing(&b)) })
	rows, left, right := (len(cameras)+1)/2, 0, 0
	if rows > 0 {
		left = side / max(rows, 3) * 16 / 9
		right = left * min(len(cameras)-1, 1)
	}
	width, heading := side, -1i
	if rows == 0 {
		width, heading = wide, 1
	}
	c, err := newCanvas(left+width+right, side)
	if err != nil {
		return nil, err
	}
	c.rectangle(c.Rect, night)
	for i := range cameras {
		cell := image.Rect(0, side*i/rows, left, side*(i+1)/rows)
		if i >= rows {
			cell = image.Rect(left+side, side*(2*rows-i-1)/rows, left+side+right, side*(2*rows-i)/rows)
		}
		if err := drawCamera(c.part(cell.Inset(2)), &cameras[i], boxes, options); err != nil {
			return nil, fmt.Errorf("camera %d (%s): %w", i, cameras[i].Name, err)
		}
	}
	above := newOverhead(c.part(image.Rect(left, 0, left+width, side)), forward, heading)
	if options.Reach > 0 {
		above.scale = side / 2 / min(max(options.Reach, 1), maxReach)
	} else {
		above.fit(boxes)
	}
	return c.RGBA, above.draw(frame, boxes, options)
}

// forwardOf is the vehicle's heading on the lidar's ground plane, as x + iy. With nothing to go by
// it is +y, as in nuScenes.
func forwardOf(frame *models.Frame) complex128 {
	forward := complex(frame.LidarToEgo[0][0], frame.LidarToEgo[0][1])
	if forward == 0 && len(frame.Cameras) > 0 {
		forward = axisOf(&frame.Cameras[0])
	}
	// A lidar is mounted square to the vehicle, near enough.
	return cmplx.Rect(1, math.Round(cmplx.Phase(cmp.Or(forward, 1i))/(math.Pi/2))*math.Pi/2)
}

func axisOf(c *models.Camera) complex128 {
	return complex(c.LidarToCamera[2][0], c.LidarToCamera[2][1])
}
