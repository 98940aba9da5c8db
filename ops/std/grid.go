package std

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/bevrt/bevrt/graph"
	"github.com/bevrt/bevrt/ops"
	"github.com/bevrt/bevrt/tensor"
)

func gridOps() []ops.Def {
	return []ops.Def{
		composite("GridSample", gridSampleNode{}).Since(16),
		define("GridSample", GridSample{Mode: "linear", PaddingMode: "zeros"}).Since(20),
		composite("AffineGrid", affineGrid{}).Since(20),
	}
}

// GridSample reads an input [N,C,...] at the positions in a grid [N,...,axes], each given
// from -1 to 1 and with the last axis first. Empty strings mean "linear" and "zeros".
type GridSample struct {
	Mode         string `attr:"mode,oneof=linear|nearest|cubic"`
	PaddingMode  string `attr:"padding_mode,oneof=zeros|border|reflection"`
	AlignCorners bool   `attr:"align_corners"`
	// TiesAway makes "nearest" round halves away from zero, as TensorRT plugins do, and not to even.
	TiesAway bool
}

// Infer gives the channels the grid's extents.
func (GridSample) Infer(c *ops.Check) error {
	c.Arity(2, 2)
	x, grid := c.Input(0, tensor.Floats, "[N,C,_,...]"), c.Input(1, tensor.Floats, "[N,_,...,_]")
	if !(Window{}).check(c, x.Rank()) || !c.Require(grid.Rank() == x.Rank(), "the input and the grid differ in rank") {
		return c.Err()
	}
	c.Same(grid.Dim(-1), graph.Fixed(x.Rank()-2), "the grid's last extent and the number of spatial axes")
	c.Require(!x.Shape[2:].Size().Is(0), "the input has no positions to sample")
	c.Output(0, x.Type, append(append(c.NewShape(0), c.Named("N"), x.Dim(1)), grid.Shape[1:grid.Rank()-1]...)...)
	return c.Err()
}

// tap is one term of an interpolation.
type tap struct {
	position int
	weight   float64
}

func interpolate(x []float64, taps []tap) (sum float64) {
	for _, t := range taps {
		sum += t.weight * x[t.position]
	}
	return sum
}

// Reference finds the taps of a block of positions, then applies them to every channel.
func (op GridSample) Reference(c *ops.Call) error {
	spatial, channels := c.In(0).Shape()[2:], c.In(0).Dim(1)
	inSize, outSize, most := spatial.Size(), c.Out(0).Shape()[2:].Size(), 1<<(2*len(spatial))
	x, y := ops.Scratch[float64](c, channels*inSize), ops.Scratch[float64](c, block)
	grid := ops.Scratch[float64](c, block*len(spatial))
	taps, ends := ops.Scratch[tap](c, block*most), ops.Scratch[int](c, block+1)
	for image := range c.In(0).Dim(0) {
		tensor.Load(x, c.In(0), image*len(x))
		for start := 0; start < outSize; start += block {
			n := min(block, outSize-start)
			tensor.Load(grid[:n*len(spatial)], c.In(1), (image*outSize+start)*len(spatial))
			ends[0] = 0
			for i := range n {
				ends[i+1] = ends[i] + op.taps(taps[ends[i]:], op.pixels(grid[i*len(spatial):][:len(spatial)], spatial), spatial)
			}
			for channel := range channels {
				for i := range n {
					y[i] = interpolate(x[channel*inSize:], taps[ends[i]:ends[i+1]])
				}
				tensor.Store(c.Out(0), (image*channels+channel)*outSize+start, y[:n])
			}
		}
	}
	return nil
}

// pixels rewrites a point of the grid in pixels and with the first axis first.
func (op GridSample) pixels(point []float64, spatial tensor.Shape) []float64 {
	slices.Reverse(point)
	for axis, extent := range spatial {
		point[axis] = op.axis(extent).pixel(point[axis])
	}
	return point
}

// gridAxis takes a grid's coordinates to pixels.
type gridAxis struct{ scale, shift float64 }

func (a gridAxis) pixel(coordinate float64) float64 { return float64((coordinate+1)*a.scale) - a.shift }

func (op GridSample) axis(extent int) gridAxis {
	if op.AlignCorners {
		return gridAxis{float64(extent-1) / 2, 0}
	}
	return gridAxis{float64(extent) / 2, 0.5}
}

// Sources replaces coordinates of the grid by the positions, in pixels, that they read in linear or nearest
// mode, with the padding applied. In nearest mode those are whole. What is still outside reads zero.
func (op GridSample) Sources(coordinates []float32, extent int) {
	axis := op.axis(extent)
	nearest, folds := op.Mode == "nearest", op.PaddingMode != "" && op.PaddingMode != "zeros"
	for i, coordinate := range coordinates {
		x := axis.pixel(float64(coordinate))
		if nearest {
			x = op.nearest(x, extent)
		} else if folds {
			x = op.fold(x, extent)
		}
		coordinates[i] = float32(x)
	}
}

func (op GridSample) nearest(x float64, extent int) float64 {
	if x = float64(float32(op.fold(x, extent))); op.TiesAway {
		return math.Round(x)
	}
	return math.RoundToEven(x)
}

// taps writes the products of each axis's taps for a point in pixels, and returns their number.
func (op GridSample) taps(taps []tap, point []float64, spatial tensor.Shape) int {
	taps[0] = tap{0, 1}
	n := 1
	for axis, extent := range spatial {
		var buffer [4]tap
		along := op.axisTaps(buffer[:0], point[axis], extent)
		for k := len(along) - 1; k >= 0; k-- {
			for i, t := range taps[:n] {
				taps[k*n+i] = tap{t.position*extent + along[k].position, t.weight * along[k].weight}
			}
		}
		n *= len(along)
	}
	return n
}

func (op GridSample) axisTaps(taps []tap, x float64, extent int) []tap {
	first, width := math.Floor(x), 2
	switch op.Mode {
	case "nearest":
		first, width = op.nearest(x, extent), 1
	case "cubic":
		first, width = first-1, 4
	}
	for k := range width {
		position, weight := first+float64(k), 1.0
		switch distance := math.Abs(position - x); {
		case math.IsInf(x, 0):
			weight = 1 / float64(width)
		case width == 2:
			weight = 1 - distance
		case width == 4:
			weight = cubic(distance, -0.75)
		}
		if position = op.fold(position, extent); position >= 0 && position < float64(extent) {
			taps = append(taps, tap{int(position), weight})
		}
	}
	return taps
}

// fold brings a position inside the input, unless the padding is zeros.
func (op GridSample) fold(x float64, extent int) float64 {
	last := float64(extent - 1)
	switch op.PaddingMode {
	case "reflection":
		margin := 0.5 * truth[float64](!op.AlignCorners)
		if period := 2 * (last + 2*margin); period > 0 {
			x = math.Abs(math.Remainder(x+margin, period)) - margin
		}
	case "border":
	default:
		return x
	}
	return min(max(x, 0), last)
}

// gridSampleNode is GridSample before opset 20, whose modes have other names.
type gridSampleNode struct {
	Mode         string `attr:"mode,oneof=bilinear|nearest|bicubic"`
	PaddingMode  string `attr:"padding_mode,oneof=zeros|border|reflection"`
	AlignCorners bool   `attr:"align_corners"`
}

func (n gridSampleNode) Expand(p ops.Patch) error {
	mode := strings.TrimPrefix(cmp.Or(n.Mode, "linear"), "bi")
	return become(p, GridSample{Mode: mode, PaddingMode: cmp.Or(n.PaddingMode, "zeros"), AlignCorners: n.AlignCorners}, p.Node().Inputs...)
}

// affineGrid makes the grid on which GridSample applies the matrices [N,axes,axes+1] to an image of a given shape.
type affineGrid struct {
	AlignCorners bool `attr:"align_corners"`
}

func (a affineGrid) Expand(p ops.Patch) error {
	b, in, err := rankedOperands(p, 2, 2)
	if err != nil {
		return err
	}
	theta, size := in[0], in[1]
	length, _ := size.Dim(0).Int()
	spatial := length - 2
	if spatial != 2 && spatial != 3 || theta.Rank() != 3 || theta.Dim(2).Static() && !theta.Dim(2).Is(spatial+1) {
		return fmt.Errorf("its inputs are %v and %v, want [N,2,3] and [4], or [N,3,4] and [5]", theta.Shape, size.Shape)
	}
	theta = b.unsqueeze(theta, count(1, spatial+1)...)
	grid := b.pick(theta, -1, spatial)
	for axis := range spatial {
		extent := b.cast(b.pick(size, 0, axis+2), arithmeticType(theta))
		one := b.number(1, extent)
		last := b.binary(Sub, extent, one)
		centred := b.binary(Sub, b.scaled(b.upTo(extent), 2), last)
		if a.AlignCorners {
			extent = b.binary(Max, last, one)
		}
		coordinate := b.along(b.binary(Div, centred, extent), axis, spatial+1)
		grid = b.plus(grid, b.binary(Mul, b.pick(theta, -1, spatial-1-axis), coordinate))
	}
	return b.result(grid)
}
