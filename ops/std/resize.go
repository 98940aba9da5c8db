package std

import (
	"math"
	"slices"

	"github.com/bevrt/bevrt/graph"
	"github.com/bevrt/bevrt/ops"
	"github.com/bevrt/bevrt/tensor"
)

func resizeOps() []ops.Def {
	return []ops.Def{
		composite("Upsample", upsample{Mode: "nearest"}).Since(7),
		composite("Resize", upsample{Mode: "nearest"}).Since(10),
		define("Resize", Resize{
			Mode: "nearest", Coordinates: "half_pixel", NearestMode: "round_prefer_floor", CubicA: -0.75, AspectPolicy: "stretch",
		}).Since(11),
	}
}

// Resize resamples input 0, axis by axis. Its optional inputs are a region of interest,
// and either scales or sizes. Kernels read each axis's [Sampling]. An empty string
// means ONNX's default.
type Resize struct {
	Mode           string  `attr:"mode,oneof=nearest|linear|cubic"`
	Coordinates    string  `attr:"coordinate_transformation_mode,oneof=half_pixel|half_pixel_symmetric|pytorch_half_pixel|align_corners|asymmetric|tf_half_pixel_for_nn|tf_crop_and_resize"`
	NearestMode    string  `attr:"nearest_mode,oneof=round_prefer_floor|round_prefer_ceil|floor|ceil"`
	AspectPolicy   string  `attr:"keep_aspect_ratio_policy,oneof=stretch|not_larger|not_smaller"`
	Axes           []int   `attr:"axes"`
	Antialias      bool    `attr:"antialias"`
	ExcludeOutside bool    `attr:"exclude_outside"`
	CubicA         float32 `attr:"cubic_coeff_a"`
	Extrapolation  float32 `attr:"extrapolation_value"`
}

const (
	resizeROI = iota + 1
	resizeScales
	resizeSizes
)

func (r Resize) crops() bool { return r.Coordinates == "tf_crop_and_resize" }

func (r Resize) keepsAspect() bool {
	return r.AspectPolicy == "not_larger" || r.AspectPolicy == "not_smaller"
}

// place returns where an axis is in the lists of scales and sizes, or -1, and their length.
func (r Resize) place(axis, rank int) (i, length int) {
	if len(r.Axes) == 0 {
		return axis, rank
	}
	return slices.IndexFunc(r.Axes, func(a int) bool { return Axis(a, rank) == axis }), len(r.Axes)
}

// Infer scales the extents or takes them from the sizes.
func (r Resize) Infer(c *ops.Check) error {
	c.Arity(1, 4)
	x := c.Input(0, tensor.Numbers, "")
	checkAxes(c, r.Axes, x.Rank())
	_, length := r.place(0, x.Rank())
	given := func(i int) bool { return c.Has(i) && !c.In(i).Shape.Size().Is(0) }
	if r.crops() {
		c.Same(c.Input(resizeROI, tensor.Floats, "[_]").Dim(0), graph.Fixed(2*length), "the length of roi and twice the number of axes")
	}
	shape := c.CloneShape(x.Shape)
	switch {
	case given(resizeSizes):
		c.Require(!given(resizeScales) || !c.In(resizeScales).Static(), "it has both scales and sizes")
		c.Same(c.Input(resizeSizes, tensor.Indices, "[_]").Dim(0), graph.Fixed(length), "the numbers of sizes and of axes")
		r.inferSizes(c, shape)
	case given(resizeScales):
		c.Same(c.Input(resizeScales, tensor.Floats, "[_]").Dim(0), graph.Fixed(length), "the numbers of scales and of axes")
		r.inferScales(c, shape)
	default:
		return c.Failf("it has neither scales nor sizes")
	}
	c.Require(!x.Shape.Size().Is(0) || !shape.Static() || shape.Size().Is(0), "an empty input cannot be enlarged")
	c.Output(0, x.Type, shape...)
	return c.Err()
}

func (r Resize) inferScales(c *ops.Check, shape graph.Shape) {
	scales := c.Const(resizeScales)
	for axis, d := range shape {
		i, _ := r.place(axis, len(shape))
		if i < 0 || c.Err() != nil {
			continue
		}
		if shape[axis] = graph.Unknown; scales == nil {
			continue
		}
		switch scale := element[float64](scales, i); {
		case !(scale > 0 && scale <= math.MaxInt32):
			_ = c.Failf("scale %v is out of range: want a positive number below 2^31", scale)
		case scale == math.Trunc(scale):
			shape[axis] = d.Mul(graph.Fixed(int(scale)))
		default:
			shape[axis] = d.Map(func(in int) int { return scaledExtent(in, scale) })
		}
	}
}

// scaledExtent multiplies in float32, so that 10·0.7 is 7 as the exporter meant.
func scaledExtent(in int, scale float64) int {
	if scale == math.Trunc(scale) {
		return in * int(scale)
	}
	return int(float32(in) * float32(scale))
}

func (r Resize) inferSizes(c *ops.Check, shape graph.Shape) {
	sizes, ok := c.Dims(resizeSizes)
	in, static := c.NewInts(len(shape)), shape.Static() && c.Const(resizeSizes) != nil
	for axis, d := range shape {
		in[axis], _ = d.Int()
	}
	for axis := range shape {
		switch i, _ := r.place(axis, len(shape)); {
		case i < 0 || c.Err() != nil:
		case ok && !r.keepsAspect():
			shape[axis] = sizes[i]
		case static:
			shape[axis] = graph.Fixed(r.Sampling(axis, in, nil, nil, c.Const(resizeSizes)).Out)
		default:
			shape[axis] = graph.Unknown
		}
	}
}

// Expand drops a node that is known to resize nothing.
func (r Resize) Expand(p ops.Patch) error {
	n := p.Node()
	x, sizes := n.Input(0), n.Input(resizeSizes)
	if r.crops() || sizes == nil || sizes.Const == nil || sizes.Const.Size() == 0 || !x.Static() {
		return nil
	}
	for axis := range x.Shape {
		if !r.Sampling(axis, x.Shape.Ints(0), nil, nil, sizes.Const.Dense()).Identity() {
			return nil
		}
	}
	return builder{p}.result(x)
}

// Reference resamples one axis at a time, those that shrink first. Integers are rounded.
func (r Resize) Reference(c *ops.Call) error {
	var buffer [tensor.MaxRank]int
	values, shape := floats(c, 0), append(buffer[:0], c.In(0).Shape()...)
	for _, shrinks := range [...]bool{true, false} {
		for axis := range shape {
			s := r.Sampling(axis, c.In(0).Shape(), c.In(resizeROI), c.In(resizeScales), c.In(resizeSizes))
			if !s.Identity() && s.Out < s.In == shrinks {
				outer, _, inner := around(shape, axis)
				values, shape[axis] = s.resample(c, values, outer, inner), s.Out
			}
		}
	}
	if tensor.Integers.Has(c.Out(0).Type()) {
		saturate(values, c.Out(0).Type())
	}
	tensor.Store(c.Out(0), 0, values)
	return nil
}

func (s Sampling) resample(c *ops.Call, x []float64, outer, inner int) []float64 {
	y, width := zeros[float64](c, outer*s.Out*inner), s.Width()
	positions, weights := ops.Scratch[int](c, s.Out*width), ops.Scratch[float64](c, s.Out*width)
	inside := ops.Scratch[bool](c, s.Out)
	for o := range inside {
		inside[o] = s.Taps(o, positions[o*width:], weights[o*width:])
	}
	for slab := range outer {
		for o := range s.Out {
			row := y[(slab*s.Out+o)*inner:][:inner]
			if !inside[o] {
				fill(row, float64(s.op.Extrapolation))
				continue
			}
			for k := o * width; k < (o+1)*width; k++ {
				if weights[k] != 0 {
					addScaled(row, x[(slab*s.In+positions[k])*inner:], weights[k])
				}
			}
		}
	}
	return y
}

// unstatedRounding is what opset 10 did before it had the attribute: floor to enlarge, ceil to shrink.
const unstatedRounding = "opset 10"

// upsample is Upsample, and Resize at opset 10.
type upsample struct {
	Mode   string    `attr:"mode,oneof=nearest|linear"`
	Scales []float32 `attr:"scales"`
}

func (u upsample) Expand(p ops.Patch) error {
	b, in, err := operands(p, 1, 2)
	if err != nil {
		return err
	}
	if in[1] == nil {
		in[1] = b.Const(tensor.Vector(u.Scales...))
	}
	return become(p, Resize{Mode: u.Mode, Coordinates: "asymmetric", NearestMode: unstatedRounding}, in[0], nil, in[1])
}
