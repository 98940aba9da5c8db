// Package bilinear defines the interpolation on which the sampling plugins' kernels agree.
package bilinear

import (
	_ "embed"
	"math"
)

// Source is the same interpolation in CUDA C, to be put before a kernel's own source.
//
//go:embed bilinear.cuh
var Source string

// Map is one channel of an image. Pixel (x, y) is Data[(y*Width+x)*Stride].
type Map struct {
	Data                  []float32
	Height, Width, Stride int
}

// At blends the four pixels around a position, given in pixel indices. Pixels outside the map
// count as zero, and so does everything around a position that is NaN.
func (m Map) At(x, y float32) float64 {
	// Points behind a camera lie far beyond any integer, so the test comes before the conversion.
	if inside := x > -1 && x < float32(m.Width) && y > -1 && y < float32(m.Height); !inside {
		return 0
	}
	left, top := math.Floor(float64(x)), math.Floor(float64(y))
	across, down := float64(x)-left, float64(y)-top
	column, row := int(left), int(top)
	return (1-down)*((1-across)*m.pixel(column, row)+across*m.pixel(column+1, row)) +
		down*((1-across)*m.pixel(column, row+1)+across*m.pixel(column+1, row+1))
}

func (m Map) pixel(x, y int) float64 {
	if x < 0 || x >= m.Width || y < 0 || y >= m.Height {
		return 0
	}
	return float64(m.Data[(y*m.Width+x)*m.Stride])
}
