package trt

import (
	"errors"
	"fmt"

	"github.com/bevrt/bevrt/graph"
	"github.com/bevrt/bevrt/ops"
	"github.com/bevrt/bevrt/ops/std"
	"github.com/bevrt/bevrt/tensor"
)

// Interpolation is how a grid sampler reads between pixels. Nearest rounds halves away from zero.
type Interpolation int

// The interpolations, numbered as in the files.
const (
	Bilinear Interpolation = iota
	Nearest
	Bicubic
)

// Padding is what a grid sampler reads outside its input.
type Padding int

// The paddings, numbered as in the files.
const (
	Zeros Padding = iota
	Border
	Reflection
)

// GridSampler is GridSampler2DTRT and GridSampler3DTRT: ONNX's GridSample, but for a grid that has
// its coordinates on axis 1, and runs from -10 to 10.
type GridSampler struct {
	Axes          int
	Interpolation Interpolation `attr:"interpolation_mode,required"`
	Padding       Padding       `attr:"padding_mode,required"`
	AlignCorners  bool          `attr:"align_corners,required"`
}

// Expand brings the grid into the standard form.
func (g GridSampler) Expand(p ops.Patch) error {
	in, err := Inputs(p, "x", "grid")
	if err != nil {
		return err
	}
	grid, rank := in[1], g.Axes+2
	if coordinates := grid.Dim(1); grid.Rank() != rank || coordinates.Static() && !coordinates.Is(g.Axes) {
		return fmt.Errorf("the grid is %v, want rank %d with %d coordinates on axis 1", grid, rank, g.Axes)
	}
	if g.Axes == 3 && g.Interpolation == Bicubic {
		return errors.New("bicubic interpolation is only defined in 2-D")
	}
	grid = p.Add(std.Transpose{Perm: tensor.ChannelsLast(rank)}, grid)
	grid = p.Add(std.Binary{Fn: std.Div}, grid, p.Const(tensor.Scalar[float32](10).To(grid.Type)))
	return MMCVSampler{g.Interpolation, g.Padding, g.AlignCorners}.sample(p, in[0], grid)
}

// MMCVSampler is mmdeploy's grid_sampler, which has the inputs of ONNX's GridSample.
type MMCVSampler struct {
	Interpolation Interpolation `attr:"interpolation_mode"`
	Padding       Padding       `attr:"padding_mode"`
	AlignCorners  bool          `attr:"align_corners"`
}

// Expand gives the standard operator.
func (s MMCVSampler) Expand(p ops.Patch) error {
	in, err := Inputs(p, "x", "grid")
	if err != nil {
		return err
	}
	if s.Interpolation == Bicubic {
		return errors.New(`attribute "interpolation_mode" is 2, which is bicubic in PyTorch but bilinear in mmdeploy's kernel; ` +
			"set it to 0, or export the standard GridSample")
	}
	return s.sample(p, in[0], in[1])
}

func (s MMCVSampler) sample(p ops.Patch, x, grid *graph.Value) error {
	if s.Interpolation < Bilinear || s.Interpolation > Bicubic || s.Padding < Zeros || s.Padding > Reflection {
		return fmt.Errorf(`attributes "interpolation_mode" and "padding_mode" are %d and %d, want 0, 1 or 2`, s.Interpolation, s.Padding)
	}
	p.Replace(p.Add(std.GridSample{
		Mode:         []string{Bilinear: "linear", Nearest: "nearest", Bicubic: "cubic"}[s.Interpolation],
		PaddingMode:  []string{Zeros: "zeros", Border: "border", Reflection: "reflection"}[s.Padding],
		AlignCorners: s.AlignCorners, TiesAway: s.Interpolation == Nearest,
	}, x, grid))
	return nil
}
