package std

import (
	"fmt"
	"math"

	"github.com/bevrt/bevrt/graph"
	"github.com/bevrt/bevrt/ops"
	"github.com/bevrt/bevrt/tensor"
)

func poolOps() []ops.Def {
	return []ops.Def{
		define("MaxPool", MaxPool{}),
		define("AveragePool", AveragePool{}),
		define("LpPool", lpPool{P: 2}),
		composite("MaxUnpool", maxUnpool{}).Since(9),
		composite("GlobalAveragePool", globalPool{ReduceMean}),
		composite("GlobalMaxPool", globalPool{ReduceMax}),
		composite("GlobalLpPool", globalLpPool{P: 2}),
	}
}

// Pool holds the attributes that the pools share.
type Pool struct {
	Window
	CeilMode bool `attr:"ceil_mode"`
}

// Geometry resolves the window for an input of the given shape. With CeilMode the last
// window may reach beyond PadEnd.
func (p Pool) Geometry(x tensor.Shape) Geometry {
	return geometry(len(x)-2, func(axis int) Span { return p.span(axis, x[axis+2], p.KernelShape[axis], p.CeilMode) })
}

// infer declares output 0 and returns its shape.
func (p Pool) infer(c *ops.Check, types tensor.TypeSet) graph.Shape {
	c.Arity(1, 1)
	x := c.Input(0, types, "")
	if !p.check(c, x.Rank()) || !c.Require(len(p.KernelShape) > 0, `attribute "kernel_shape" is required`) {
		return nil
	}
	shape := c.CloneShape(x.Shape)
	for axis, k := range p.KernelShape {
		shape[axis+2] = p.extent(c, axis, x.Dim(axis+2), graph.Fixed(k), p.CeilMode)
	}
	c.Output(0, x.Type, shape...)
	return shape
}

// patch is the part of one window that lies inside the input.
type patch struct {
	plane, position int    // the image and channel, and the output's place in them
	output          [3]int // that place as coordinates
	sources         []int  // places in the input's plane
}

// slide gives each output the value that pool makes of its patch of a plane.
func (p Pool) slide(c *ops.Call, pool func(x []float64, g Geometry, w patch) float64) error {
	g := p.Geometry(c.In(0).Shape())
	inSize, outSize, _ := g.Sizes()
	d, h, w := g[Depth], g[Height], g[Width]
	x, y := ops.Scratch[float64](c, inSize), ops.Scratch[float64](c, outSize)
	sources := ops.Scratch[int](c, min(d.Kernel, d.In)*min(h.Kernel, h.In)*min(w.Kernel, w.In))
	for plane := range c.In(0).Dim(0) * c.In(0).Dim(1) {
		tensor.Load(x, c.In(0), plane*inSize)
		var o [3]int
		for position := range y {
			if position%block == 0 && c.Err() != nil {
				return c.Err()
			}
			y[position] = pool(x, g, patch{plane, position, o, g.appendSources(sources[:0], o)})
			tensor.Shape{d.Out, h.Out, w.Out}.Next(o[:])
		}
		store(c.Out(0), plane*outSize, y...)
	}
	return nil
}

func (g *Geometry) appendSources(sources []int, output [3]int) []int {
	d, h, w := &g[Depth], &g[Height], &g[Width]
	z0, z1 := d.Taps(output[Depth])
	y0, y1 := h.Taps(output[Height])
	x0, x1 := w.Taps(output[Width])
	for kz := z0; kz < z1; kz++ {
		for ky := y0; ky < y1; ky++ {
			row := (d.Source(output[Depth], kz)*h.In + h.Source(output[Height], ky)) * w.In
			for kx := x0; kx < x1; kx++ {
				sources = append(sources, row+w.Source(output[Width], kx))
			}
		}
	}
	return sources
}

// MaxPool takes the largest element of each window, or its NaN. Padding never wins.
// The optional output 1 gives that element's flat position in the input.
type MaxPool struct {
	Pool
	ColumnMajor bool `attr:"storage_order"`
}

// Infer slides the window.
func (op MaxPool) Infer(c *ops.Check) error {
	c.Output(1, tensor.Int64, op.infer(c, tensor.Floats|bytes)...)
	return c.Err()
}

const bytes tensor.Types = 1<<tensor.Int8 | 1<<tensor.Uint8

// Reference keeps the first of equal elements.
func (op MaxPool) Reference(c *ops.Call) error {
	least, _ := limits[float64](c.In(0).Type())
	indices := ops.Output[int64](c, 1)
	return op.slide(c, func(x []float64, g Geometry, w patch) float64 {
		best, where := least, -1
		for _, i := range w.sources {
			if where < 0 || x[i] > best || math.IsNaN(x[i]) {
				best, where = x[i], i
			}
		}
		if indices != nil {
			if height, width := g[Height].In, g[Width].In; op.ColumnMajor && where >= 0 {
				where = (where%width*height+where/width%height)*g[Depth].In + where/width/height
			}
			_, outSize, _ := g.Sizes()
			indices[w.plane*outSize+w.position] = int64(w.plane*len(x) + where)
		}
		return best
	})
}

// AveragePool takes the mean of each window.
type AveragePool struct {
	Pool
	CountIncludePad bool `attr:"count_include_pad"`
}

// Count is the number of an output's taps along one axis that its mean counts.
// The divisor is the product over the axes.
func (op AveragePool) Count(s Span, output int) int {
	if op.CountIncludePad {
		s.In, s.PadBegin = s.In+s.PadBegin+s.PadEnd, 0
	}
	first, end := s.Taps(output)
	return end - first
}

// Infer slides the window.
func (op AveragePool) Infer(c *ops.Check) error {
	op.infer(c, tensor.Floats)
	return c.Err()
}

// Reference divides each window's sum by its count. A window that counts nothing gives 0.
func (op AveragePool) Reference(c *ops.Call) error {
	return op.slide(c, func(x []float64, g Geometry, w patch) float64 {
		sum, divisor := 0.0, 1.0
		for _, i := range w.sources {
			sum += x[i]
		}
		for axis, s := range g {
			divisor *= float64(op.Count(s, w.output[axis]))
		}
		return sum / max(divisor, 1)
	})
}

type lpPool struct {
	Pool
	P float32 `attr:"p"`
}

func (lpPool) String() string { return "LpPool" }

func (op lpPool) Infer(c *ops.Check) error {
	c.Require(op.P > 0, `attribute "p" must be positive`)
	op.infer(c, tensor.Floats)
	return c.Err()
}

func (op lpPool) Reference(c *ops.Call) error {
	return op.slide(c, func(x []float64, _ Geometry, w patch) float64 {
		sum := 0.0
		for _, i := range w.sources {
			sum += math.Pow(math.Abs(x[i]), float64(op.P))
		}
		return math.Pow(sum, 1/float64(op.P))
	})
}

type globalPool struct{ Fn ReduceFn }

func (g globalPool) Expand(p ops.Patch) error {
	b, in, err := rankedOperands(p, 1, 1)
	if err != nil {
		return err
	}
	return b.result(b.reduce(g.Fn, in[0], count(2, in[0].Rank())...))
}

type globalLpPool struct {
	P float32 `attr:"p"`
}

func (g globalLpPool) Expand(p ops.Patch) error {
	b, in, err := operands(p, 1, 1)
	if err != nil {
		return err
	}
	if g.P <= 0 {
		return fmt.Errorf(`attribute "p" is %v, want a positive number`, g.P)
	}
	powers := b.binary(Pow, b.unary(Abs, in[0]), b.number(float64(g.P), in[0]))
	return b.result(b.binary(Pow, b.Add(globalPool{ReduceSum}, powers), b.number(1/float64(g.P), in[0])))
}
