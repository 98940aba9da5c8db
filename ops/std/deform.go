package std

import (
	"github.com/bevrt/bevrt/graph"
	"github.com/bevrt/bevrt/ops"
	"github.com/bevrt/bevrt/tensor"
)

// DeformConv is a [Conv] whose taps are moved by offsets and read by linear interpolation.
// Its inputs are x, weights, offsets [N,OffsetGroup·taps·axes,...], an optional bias and
// an optional mask [N,OffsetGroup·taps,...].
type DeformConv struct {
	Window
	Group       int `attr:"group"`
	OffsetGroup int `attr:"offset_group"`
}

// Infer requires the offsets and the mask to cover the output.
func (op DeformConv) Infer(c *ops.Check) error {
	c.Arity(3, 5)
	shape := c.CloneShape(Conv{op.Window, op.Group}.infer(c, 3))
	channels, _ := c.In(0).Dim(1).Int()
	if !c.Require(op.OffsetGroup > 0 && channels%op.OffsetGroup == 0, `attribute "offset_group" must divide the number of channels`) {
		return c.Err()
	}
	taps := c.In(1).Shape[2:].Size().Mul(graph.Fixed(op.OffsetGroup))
	shape[1] = taps.Mul(graph.Fixed(len(shape) - 2))
	shaped(c, 2, "offsets", shape)
	shape[1] = taps
	shaped(c, 4, "mask values", shape)
	return c.Err()
}

// Reference samples what each output position sees, then applies every filter to that.
func (op DeformConv) Reference(c *ops.Call) error {
	g, spatial := Conv{Window: op.Window}.Geometry(c.In(0).Shape(), c.In(1).Shape()), c.In(0).Shape()[2:]
	inSize, outSize, kernelSize := g.Sizes()
	x, weights, offsets, bias, mask := floats(c, 0), floats(c, 1), floats(c, 2), floats(c, 3), floats(c, 4)
	channels, filters, depth := c.In(0).Dim(1), c.In(1).Dim(0), c.In(1).Dim(1)*kernelSize
	seen, y := ops.Scratch[float64](c, channels*kernelSize), zeros[float64](c, c.Out(0).Size())
	for i := range c.In(0).Dim(0) * outSize {
		if err := c.Err(); err != nil {
			return err
		}
		image, position := i/outSize, i%outSize
		var output, kernel [len(g)]int
		c.Out(0).Shape()[2:].Unravel(position, output[:])
		for groupTap := range op.OffsetGroup * kernelSize {
			group, k, steer := groupTap/kernelSize, groupTap%kernelSize, image*op.OffsetGroup*kernelSize+groupTap
			c.In(1).Shape()[2:].Unravel(k, kernel[:])
			var point [len(g)]float64
			for axis, s := range g[len(g)-len(spatial):] {
				point[axis] = float64(s.Source(output[axis], kernel[axis])) + offsets[(steer*len(spatial)+axis)*outSize+position]
			}
			var buffer [1 << len(g)]tap
			taps, weight := buffer[:GridSample{}.taps(buffer[:], point[:], spatial)], 1.0
			if mask != nil {
				weight = mask[steer*outSize+position]
			}
			for channel := group * channels / op.OffsetGroup; channel < (group+1)*channels/op.OffsetGroup; channel++ {
				seen[channel*kernelSize+k] = weight * interpolate(x[(image*channels+channel)*inSize:], taps)
			}
		}
		for m := range filters {
			sum := dot(weights[m*depth:][:depth], seen[m/(filters/op.Group)*depth:])
			if bias != nil {
				sum += bias[m]
			}
			y[(image*filters+m)*outSize+position] = sum
		}
	}
	tensor.Store(c.Out(0), 0, y)
	return nil
}

func dot(x, y []float64) (sum float64) {
	for i, v := range y[:len(x)] {
		sum += x[i] * v
	}
	return sum
}

// col2Im adds the columns [N,C·taps,blocks] to the blocks of an image that they stand for.
// Inputs 1 and 2 are the image's spatial extents and the block's.
type col2Im struct {
	Strides   []int `attr:"strides"`
	Dilations []int `attr:"dilations"`
	Pads      []int `attr:"pads"`
}

func (col2Im) String() string { return "Col2Im" }

func (op col2Im) window(kernel []int) Window {
	return Window{KernelShape: kernel, Strides: op.Strides, Dilations: op.Dilations, Pads: op.Pads}
}

func (op col2Im) Infer(c *ops.Check) error {
	c.Arity(3, 3)
	x := c.Input(0, tensor.Floats, "[N,_,_]")
	c.Input(1, tensor.Indices, "[axes]")
	c.Input(2, tensor.Indices, "[axes]")
	image, hasImage := c.Dims(1)
	kernel, hasKernel := c.Ints(2)
	if !hasImage || !hasKernel {
		return unknownExtents(c, x.Type, c.Named("axes").Add(graph.Fixed(2)))
	}
	w, taps, blocks := op.window(kernel), graph.Fixed(1), graph.Fixed(1)
	if !w.check(c, len(image)+2) {
		return c.Err()
	}
	for axis, d := range image {
		taps, blocks = taps.Mul(graph.Fixed(kernel[axis])), blocks.Mul(w.extent(c, axis, d, graph.Fixed(kernel[axis]), false))
	}
	channels := x.Dim(1).Div(taps)
	c.Same(channels.Mul(taps), x.Dim(1), "the size of whole blocks and the columns' height")
	c.Same(blocks, x.Dim(2), "the numbers of blocks and of columns")
	c.Output(0, x.Type, append(append(c.NewShape(0), x.Dim(0), channels), image...)...)
	return c.Err()
}

func (op col2Im) Reference(c *ops.Call) error {
	g := Pool{Window: op.window(c.Ints(2))}.Geometry(c.Out(0).Shape())
	size, blocks, taps := g.Sizes()
	x, y := floats(c, 0), zeros[float64](c, c.Out(0).Size())
	for plane := range c.Out(0).Shape()[:2].Size() {
		for r := range g.runs {
			scatterScaled(y[plane*size+r.in:], g[Width].Stride, x[(plane*taps+r.tap)*blocks+r.out:][:r.length], 1)
		}
	}
	tensor.Store(c.Out(0), 0, y)
	return nil
}
