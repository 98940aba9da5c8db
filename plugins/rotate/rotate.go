// Package rotate turns an image about a point, as BEVFormer does to align the previous frame's grid.
package rotate

import (
	"math"

	"github.com/bevrt/bevrt/ops"
	"github.com/bevrt/bevrt/plugins/bilinear"
	"github.com/bevrt/bevrt/plugins/trt"
	"github.com/bevrt/bevrt/tensor"
)

// Def binds [Rotate] to RotateTRT.
var Def = trt.Spellings(ops.Define[Rotate]("", "RotateTRT"))

// Ops lists the package's operators.
func Ops() []ops.Def { return []ops.Def{Def} }

// Rotate turns an image [C,H,W] counter-clockwise by an angle in degrees (one element) about a
// centre (x, y), measured from the image's corner. What comes from outside the image is zero.
type Rotate struct {
	// Nearest takes the nearest pixel, rounding halves away from zero, instead of blending four.
	Nearest bool `attr:"interpolation,required"`
}

// Infer gives the output the image's shape.
func (Rotate) Infer(c *ops.Check) error {
	c.Arity(3, 3)
	image, angle := c.Input(0, tensor.Float32, "[C,H,W]"), c.Input(1, tensor.Float32, "")
	c.Input(2, tensor.Float32, "[2]")
	if count, ok := angle.Shape.Size().Int(); ok && count != 1 {
		return c.Failf("input 1 is %v, want one angle", angle.Shape)
	}
	c.Like(0, image)
	return c.Err()
}

// Reference defines the result.
func (r Rotate) Reference(c *ops.Call) error {
	image, out, t := ops.Input[float32](c, 0), ops.Output[float32](c, 0), turnOf(c)
	area := t.height * t.width
	for i := range out {
		plane := image[i/area*area:]
		x, y := t.source(i%t.width, i%area/t.width)
		if !r.Nearest {
			out[i] = float32(bilinear.Map{Data: plane, Height: t.height, Width: t.width, Stride: 1}.At(x, y))
		} else if pixel := t.nearest(x, y); pixel >= 0 {
			out[i] = plane[pixel]
		} else {
			out[i] = 0
		}
	}
	return nil
}

// turn maps output pixels to positions in the image.
type turn struct {
	cos, sin, pivotX, pivotY float32
	height, width            int
}

func turnOf(c *ops.Call) turn {
	sin, cos := math.Sincos(float64(ops.Input[float32](c, 1)[0] * (math.Pi / 180)))
	centre := ops.Input[float32](c, 2)
	return turn{float32(cos), float32(sin), centre[0] - 0.5, centre[1] - 0.5, c.In(0).Dim(1), c.In(0).Dim(2)}
}

// source rounds every product, so that a processor that could fuse them picks the same pixels.
func (t *turn) source(column, row int) (x, y float32) {
	u, v := float32(column)-t.pivotX, float32(row)-t.pivotY
	return float32(u*t.cos) - float32(v*t.sin) + t.pivotX, float32(u*t.sin) + float32(v*t.cos) + t.pivotY
}

// nearest returns the row-major number of the pixel at a position, or -1 outside the image.
func (t *turn) nearest(x, y float32) int {
	column, row := float64(x)+0.5, float64(y)+0.5
	if column > 0 && column < float64(t.width) && row > 0 && row < float64(t.height) {
		return int(row)*t.width + int(column)
	}
	return -1
}
