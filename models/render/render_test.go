package render

import (
	"image"
	"image/color"
	"math"
	"testing"

	"github.com/bevrt/bevrt/loaders/pointcloud"
	"github.com/bevrt/bevrt/models"
	"github.com/bevrt/bevrt/models/internal/probe"
)

// The lidar's +x is ahead. The car is 20 m ahead and 5 m to the left, with its back 18 m away.
var (
	car   = models.Box{Label: "car", Center: [3]float32{20, 5, 0}, Size: [3]float32{4, 2, 2}}
	front = models.Camera{
		Image:      models.Image{Pix: make([]byte, 160*90), Width: 160, Height: 90, Encoding: models.Mono},
		Intrinsics: [3][3]float64{{90, 0, 80}, {0, 90, 45}, {0, 0, 1}}, LidarToCamera: models.Matrix{{0, -1}, {0, 0, -1}, {1}, {0, 0, 0, 1}},
	}
)

func amber(c color.RGBA) bool { return c.R > 200 && c.G > 150 && c.B < 80 }
func blue(c color.RGBA) bool  { return c.B > 120 && c.R < 80 }

func expect(t *testing.T, picture *image.RGBA, what string, x, y int, is func(color.RGBA) bool) {
	t.Helper()
	for i := range 9 {
		if is(picture.RGBAAt(x+i%3-1, y+i/3-1)) {
			return
		}
	}
	t.Errorf("%s is not at (%d, %d)", what, x, y)
}

func TestThingsAreDrawnWhereTheyAre(t *testing.T) {
	frame := &models.Frame{LidarToEgo: models.Identity, Cloud: pointcloud.Of([]float32{-7, -13, 0}, "x", "y", "z")}
	picture, err := Picture(frame, []models.Box{car}, Options{Reach: 54}) // 10 pixels a metre
	probe.Must(t, err)
	expect(t, picture, "the car's back", wide/2+180, side/2-50, amber)
	expect(t, picture, "the point", wide/2-70, side/2+130, blue)

	frame.Cameras = []models.Camera{front}
	picture, err = Picture(frame, []models.Box{car}, Options{Reach: 54})
	probe.Must(t, err)
	expect(t, picture, "the car's back, facing up,", 640+side/2-50, side/2-180, amber)
	expect(t, picture, "its left edge in the camera, 30 pixels off the axis,", 320-30*636/160, side/2, amber)
}

func TestOddBoxesAndPointsDoNoHarm(t *testing.T) {
	nan := float32(math.NaN())
	frame := &models.Frame{Cameras: []models.Camera{front, front, front}, Cloud: pointcloud.Of([]float32{nan, 0, 0, 1e30, 0, 0, 1, 1, nan}, "x", "y", "z")}
	boxes := []models.Box{{}, {Size: [3]float32{5, 5, 5}, Class: 99}, {Size: [3]float32{1e30, 1, 1}}, {Center: [3]float32{nan}, Class: -1}, {Center: [3]float32{1e9}}}
	_, err := Picture(frame, boxes, Options{Title: "路\x00"})
	probe.Must(t, err)
	frame.Cameras[1].Image.Pix = nil
	_, err = Picture(frame, nil, Options{})
	probe.Refused(t, err, "pixels need")
}
