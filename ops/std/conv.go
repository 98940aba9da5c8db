package std

import (
	"slices"

	"github.com/bevrt/bevrt/graph"
	"github.com/bevrt/bevrt/ops"
	"github.com/bevrt/bevrt/tensor"
)

func convOps() []ops.Def {
	return []ops.Def{
		define("Conv", Conv{Group: 1}),
		define("ConvTranspose", ConvTranspose{Group: 1}),
		define("DeformConv", DeformConv{Group: 1, OffsetGroup: 1}).Since(19),
		define("Col2Im", col2Im{}).Since(18),
	}
}

// Conv correlates an input [N,C,...] with weights [M,C/Group,...] and adds an optional bias [M].
type Conv struct {
	Window
	Group int `attr:"group"`
}

// ChannelAxis is 1.
func (Conv) ChannelAxis() int { return 1 }

// Geometry resolves the window for an input and weights of the given shapes.
func (op Conv) Geometry(x, w tensor.Shape) Geometry {
	return geometry(len(x)-2, func(axis int) Span { return op.span(axis, x[axis+2], w[axis+2], false) })
}

// Infer checks the channels and slides the window.
func (op Conv) Infer(c *ops.Check) error {
	c.Arity(2, 3)
	op.infer(c, 2)
	return c.Err()
}

// Expand takes over a Pad of zeros, which is how exporters spell uneven padding.
func (op Conv) Expand(p ops.Patch) error {
	in := slices.Clone(p.Node().Inputs)
	if op.Window, in[0] = op.absorbPad(in[0]); in[0] == nil {
		return nil
	}
	return become(p, op, in...)
}

// infer declares the output and returns its shape, given the bias's place among the inputs.
func (op Conv) infer(c *ops.Check, bias int) graph.Shape {
	x, w, ok := op.checkFilters(c, op.Group)
	if !ok {
		return nil
	}
	c.Same(x.Dim(1), w.Dim(1).Mul(graph.Fixed(op.Group)), "the channels of the input and of the weights")
	shape := append(c.NewShape(0), x.Dim(0), checkBias(c, bias, w.Dim(0)))
	for axis := range x.Rank() - 2 {
		shape = append(shape, op.extent(c, axis, x.Dim(axis+2), w.Dim(axis+2), false))
	}
	c.Output(0, x.Type, shape...)
	return shape
}

// checkFilters checks the input and the weights of any convolution.
func (w Window) checkFilters(c *ops.Check, groups int) (x, weights *graph.Value, ok bool) {
	x = c.Input(0, tensor.Floats, "")
	weights = typed(c, 1, x, "")
	if !w.check(c, x.Rank()) {
		return x, weights, false
	}
	if weights.Rank() != x.Rank() {
		_ = c.Failf("the weights are %v, want rank %d like the input", weights.Shape, x.Rank())
	}
	if n, _ := weights.Dim(0).Int(); groups < 1 || n%groups != 0 {
		_ = c.Failf("weights %v cannot be split into %d groups", weights.Shape, groups)
	}
	for axis := range x.Rank() - 2 {
		c.Require(!weights.Dim(axis+2).Is(0), "the kernel is empty")
		if len(w.KernelShape) > 0 {
			c.Same(graph.Fixed(w.KernelShape[axis]), weights.Dim(axis+2), "kernel_shape and the weights")
		}
	}
	return x, weights, c.Err() == nil
}

func checkBias(c *ops.Check, i int, channels graph.Dim) graph.Dim {
	if c.Has(i) {
		c.Same(typed(c, i, c.In(0), "[M]").Dim(0), channels, "the channels of the bias and of the output")
	}
	return channels
}

// Reference sums each output channel tap by tap.
func (op Conv) Reference(c *ops.Call) error {
	g := op.Geometry(c.In(0).Shape(), c.In(1).Shape())
	inSize, outSize, taps := g.Sizes()
	depth, stride := c.In(1).Dim(1), g[Width].Stride
	weights := ops.Scratch[float64](c, depth*taps)
	return convolve(c, op.Group, inSize, outSize, func(sum, x []float64, channel int) {
		tensor.Load(weights, c.In(1), channel*depth*taps)
		for r := range g.runs {
			if c.Err() != nil {
				return
			}
			row := sum[r.out:][:r.length]
			for k := range depth {
				weight, source := weights[k*taps+r.tap], x[k*inSize+r.in:]
				if stride == 1 {
					addScaled(row, source, weight)
					continue
				}
				for i := range row {
					row[i] += weight * source[i*stride]
				}
			}
		}
	})
}

// convolve has accumulate add to each output channel, which starts as its bias, from its group of inputs.
func convolve(c *ops.Call, groups, inSize, outSize int, accumulate func(sum, x []float64, channel int)) error {
	channels := c.Out(0).Dim(1)
	x, sum := ops.Scratch[float64](c, c.In(0).Dim(1)/groups*inSize), ops.Scratch[float64](c, outSize)
	for plane := range c.Out(0).Dim(0) * channels {
		if perGroup := channels / groups; plane%perGroup == 0 {
			tensor.Load(x, c.In(0), plane/perGroup*len(x))
		}
		clear(sum)
		if bias := c.In(2); bias != nil {
			fill(sum, element[float64](bias, plane%channels))
		}
		if accumulate(sum, x, plane%channels); c.Err() != nil {
			return c.Err()
		}
		tensor.Store(c.Out(0), plane*outSize, sum)
	}
	return nil
}

// ConvTranspose is the adjoint of [Conv]. Its weights are [C,M/Group,...].
type ConvTranspose struct {
	Window
	Group         int   `attr:"group"`
	OutputPadding []int `attr:"output_padding"`
	OutputShape   []int `attr:"output_shape"`
}

// ChannelAxis is 1.
func (ConvTranspose) ChannelAxis() int { return 1 }

// Geometry resolves the window for an input and weights of the given shapes.
// Output padding is part of Out, and is subtracted from PadEnd.
func (op ConvTranspose) Geometry(x, w tensor.Shape) Geometry {
	spatial := len(x) - 2
	return geometry(spatial, func(axis int) Span { return op.spread(axis, spatial, x[axis+2], w[axis+2]) })
}

func (op ConvTranspose) spread(axis, spatial, in, kernel int) Span {
	s := op.stated(axis, in, kernel)
	covered := (in-1)*s.Stride + s.Reach()
	full := covered + at(op.OutputPadding, axis, 0)
	switch {
	case len(op.OutputShape) > 0:
		s.Out = op.OutputShape[len(op.OutputShape)-spatial+axis]
		s.PadBegin, _ = op.share(max(full-s.Out, 0))
	case op.same():
		s.Out = in * s.Stride
		s.PadBegin, _ = op.share(max(full-s.Out, 0))
	default:
		s.Out = full - s.PadBegin - s.PadEnd
	}
	s.PadEnd = covered - s.PadBegin - s.Out
	return s
}

// Infer checks the channels and spreads the window.
func (op ConvTranspose) Infer(c *ops.Check) error {
	c.Arity(2, 3)
	x, w, _ := op.checkFilters(c, op.Group)
	spatial := x.Rank() - 2
	checkList(c, "output_padding", op.OutputPadding, spatial, 0)
	if len(op.OutputShape) != x.Rank() { // some exporters include N and C
		checkList(c, "output_shape", op.OutputShape, spatial, 0)
	}
	if c.Err() != nil {
		return c.Err()
	}
	c.Same(x.Dim(1), w.Dim(0), "the channels of the input and of the weights")
	shape := append(c.NewShape(0), x.Dim(0), checkBias(c, 2, w.Dim(1).Mul(graph.Fixed(op.Group))))
	for axis := range spatial {
		extent := graph.Unknown
		if k, ok := w.Dim(axis + 2).Int(); ok {
			extent = x.Dim(axis + 2).Map(func(in int) int { return op.spread(axis, spatial, in, k).Out })
		}
		shape = append(shape, extent)
	}
	c.Output(0, x.Type, shape...)
	return c.Err()
}

// Reference scatters each input through every tap.
func (op ConvTranspose) Reference(c *ops.Call) error {
	g := op.Geometry(c.In(0).Shape(), c.In(1).Shape())
	inSize, outSize, taps := g.Sizes()
	g = g.swapped()
	depth, perGroup := c.In(1).Dim(0)/op.Group, c.In(1).Dim(1)
	weights := floats(c, 1)
	return convolve(c, op.Group, inSize, outSize, func(sum, x []float64, channel int) {
		first := channel/perGroup*depth*perGroup + channel%perGroup
		for r := range g.runs {
			if c.Err() != nil {
				return
			}
			for k := range depth {
				scatterScaled(sum[r.in:], g[Width].Stride, x[k*inSize+r.out:][:r.length], weights[(first+k*perGroup)*taps+r.tap])
			}
		}
	})
}

func scatterScaled(sum []float64, stride int, x []float64, weight float64) {
	for i, v := range x {
		sum[i*stride] += weight * v
	}
}
