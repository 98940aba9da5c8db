// Package camera makes a network's image inputs from raw pictures and lidar points.
package camera

import (
	"fmt"
	"math"

	"github.com/bevrt/bevrt/graph"
	"github.com/bevrt/bevrt/ops"
	"github.com/bevrt/bevrt/tensor"
)

// Format says where a picture's samples lie among its bytes: channel k of pixel (x, y) is at
// y·RowStep + x·PixelStep + Channels[k], and a pixel has at most 4 bytes. A slice of them
// is an int32 tensor: see [Formats].
type Format struct {
	RowStep, PixelStep int32
	Channels           [3]int32
}

const maxPixelStep = 4

// Formats wraps formats, without copying them, as input 0 of [Prepare].
func Formats(formats []Format) *tensor.Tensor {
	return tensor.Of(tensor.Cast[int32](formats), len(formats), 5)
}

// Check reports a format that does not describe a picture within size bytes.
func (f Format) Check(width, height, size int) error {
	first, last := min(f.Channels[0], f.Channels[1], f.Channels[2]), max(f.Channels[0], f.Channels[1], f.Channels[2])
	if first < 0 || last >= f.PixelStep || f.PixelStep > maxPixelStep || int(f.RowStep) < width*int(f.PixelStep) {
		return fmt.Errorf("rows of %d bytes cannot hold %d pixels of %d bytes with channels at %v", f.RowStep, width, f.PixelStep, f.Channels)
	}
	if need := (height-1)*int(f.RowStep) + width*int(f.PixelStep); need > size {
		return fmt.Errorf("%d×%d pixels need %d bytes, but there are %d", width, height, need, size)
	}
	return nil
}

// Axis maps the output's columns, or its rows, to the picture's. Output i, for i below Filled,
// samples the picture at (i + Origin + ½)·Step − ½, in float32. The rest up to Size is padding.
type Axis struct {
	Source, Size, Filled, Origin int
	Step                         float32
}

// Tap is the two neighbours that one output blends, and the weight of the second.
type Tap struct {
	Near, Far int32
	Weight    float32
}

// Tap returns what output i reads. Past the picture's edges it repeats them.
func (a Axis) Tap(i int) Tap {
	position := min(max(float32((float32(i+a.Origin)+0.5)*a.Step)-0.5, 0), float32(a.Source-1))
	near := int32(position)
	return Tap{near, min(near+1, int32(a.Source-1)), position - float32(near)}
}

// Fixed is the weight in 11-bit fixed point.
func (t Tap) Fixed() int32 { return int32(math.RoundToEven(float64(t.Weight) * fixedOne)) }

const fixedOne = 1 << 11

// Prepare resizes, crops, normalises and pads pictures. Its inputs are a [Format] for each
// of N pictures, and then the bytes of each, uint8 [B]. The output is float32 [N,3,Y.Size,X.Size]:
// (sample − Mean) / Std, with zeros as padding. Sampling is bilinear, without antialiasing.
type Prepare struct {
	X, Y      Axis
	Mean, Std [3]float32
	// FixedPoint blends with 11-bit weights and rounds to whole levels, as OpenCV does for bytes.
	FixedPoint bool
}

func (Prepare) String() string { return "PrepareImages" }

// MaxSide is the most pixels that a picture or the output may have on a side.
const MaxSide = 1 << 15

// Infer checks that every picture has a format.
func (p Prepare) Infer(c *ops.Check) error {
	c.Arity(2, ops.Many)
	pictures := c.Same(c.Input(0, tensor.Int32, "[N,5]").Dim(0), graph.Fixed(c.NumInputs()-1), "the numbers of formats and pictures")
	for i := 1; i < c.NumInputs(); i++ {
		c.Input(i, tensor.Uint8, "[_]")
	}
	for _, a := range [...]Axis{p.X, p.Y} {
		c.Require(min(a.Source, a.Filled) > 0 && a.Filled <= a.Size && max(a.Source, a.Size) <= MaxSide && a.Step > 0,
			"the pictures and the output must have 1 to 32768 pixels a side, and a positive step between them")
	}
	c.Require(min(p.Std[0], p.Std[1], p.Std[2]) > 0, "the standard deviations must be positive")
	c.Output(0, tensor.Float32, pictures, graph.Fixed(3), graph.Fixed(p.Y.Size), graph.Fixed(p.X.Size))
	return c.Err()
}

// formats returns input 0, checked against the pictures.
func (p *Prepare) formats(c *ops.Call) ([]Format, error) {
	formats := tensor.Cast[Format](ops.Input[int32](c, 0))
	for i, f := range formats {
		if err := f.Check(p.X.Source, p.Y.Source, c.In(1+i).Size()); err != nil {
			return nil, fmt.Errorf("picture %d: %w", i, err)
		}
	}
	return formats, nil
}

// Reference defines the result.
func (p Prepare) Reference(c *ops.Call) error {
	formats, err := p.formats(c)
	if err != nil {
		return err
	}
	out := ops.Output[float32](c, 0)
	clear(out)
	for n, f := range formats {
		for k, offset := range f.Channels {
			samples := ops.Input[byte](c, 1+n)[offset:]
			at := func(x, y int32) int32 { return int32(samples[int(y)*int(f.RowStep)+int(x)*int(f.PixelStep)]) }
			for row := range p.Y.Filled {
				for column := range p.X.Filled {
					x, y := p.X.Tap(column), p.Y.Tap(row)
					corners := [4]int32{at(x.Near, y.Near), at(x.Far, y.Near), at(x.Near, y.Far), at(x.Far, y.Far)}
					out[((n*3+k)*p.Y.Size+row)*p.X.Size+column] = (p.blend(corners, x, y) - p.Mean[k]) / p.Std[k]
				}
			}
		}
	}
	return nil
}

func (p *Prepare) blend(v [4]int32, x, y Tap) float32 {
	if p.FixedPoint {
		wx, wy := x.Fixed(), y.Fixed()
		upper, lower := (v[0]*(fixedOne-wx)+v[1]*wx)>>4, (v[2]*(fixedOne-wx)+v[3]*wx)>>4
		return float32((upper*(fixedOne-wy)>>16 + lower*wy>>16 + 2) >> 2)
	}
	upper, lower := float32(v[0])+float32(v[1]-v[0])*x.Weight, float32(v[2])+float32(v[3]-v[2])*x.Weight
	return upper + (lower-upper)*y.Weight
}
