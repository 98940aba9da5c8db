package main

import (
	"fmt"

	"github.com/bevrt/bevrt/internal/simd/gen/vec"
)

// lineFilter is the width of a depthwise filter, and its stride along a line.
type lineFilter struct{ Width, Stride int }

var lineFilters = []lineFilter{{3, 1}, {3, 2}, {5, 1}, {5, 2}, {7, 1}}

var depthwiseFamily = vec.Family{
	Name:    "depthwise",
	Kernels: []vec.Kernel{{Name: "depthwiseLine", Params: "p *depthwiseArgs", Emit: emitDepthwise}},
	Tables: func() string {
		text := "// lineFilters lists the widths and strides that [DepthwiseLine] has code for.\nvar lineFilters = [][2]int{"
		for _, f := range lineFilters {
			text += fmt.Sprintf("{%d, %d},", f.Width, f.Stride)
		}
		return text + "}\n"
	},
}

// depthwise emits a line of output pixels, in tiles of some pixels by one vector of channels.
type depthwise struct {
	*vec.Machine
	lineFilter
	args   vec.Int
	pixels int
}

func (d *depthwise) arg(name string) vec.Addr { return d.args.Field("depthwiseArgs_" + name) }

func emitDepthwise(m *vec.Machine) {
	d := &depthwise{Machine: m, args: m.Arg("p")}
	for number, f := range lineFilters {
		const spare = 3 // an input, a tail, and one to clamp with
		d.lineFilter, d.pixels = f, min(8, m.Vectors-spare-f.Width)
		m.If(vec.Is(d.arg("filter"), vec.Eq, vec.Imm(number)), func() {
			m.Comment("Width %d, stride %d.", f.Width, f.Stride)
			m.DoWhile(vec.Is(d.arg("count"), vec.Gt, vec.Imm(0)), func() {
				m.Sweep(d.arg("channels"), d.tile)
				d.advance("src", "srcStep", d.pixels*f.Stride)
				d.advance("dst", "dstStep", d.pixels)
				d.advance("residual", "residualStep", d.pixels)
				m.Inc(d.arg("column"), vec.Imm(d.pixels*f.Stride))
				m.Dec(d.arg("count"), vec.Imm(d.pixels))
			})
		})
	}
}

func (d *depthwise) advance(offset, step string, pixels int) {
	distance := d.Int(d.arg(step))
	d.Times(distance, vec.Imm(pixels))
	d.Inc(d.arg(offset+"At"), distance)
}

// start returns a pointer to an operand's channels in the tile's first pixel.
func (d *depthwise) start(operand string, channel vec.Int) vec.Int {
	p := d.Int(d.arg(operand))
	d.Inc(p, d.arg(operand+"At"))
	d.Inc(p, channel)
	return p
}

func (d *depthwise) tile(channel vec.Int, t vec.Tail) {
	sums := []vec.Vec{d.Load(d.Int(d.arg("bias")).Index(channel, 1), t)}
	for len(sums) < d.pixels {
		sums = append(sums, d.Copy(sums[0]))
	}
	line, weights, left := d.start("src", channel), d.Int(d.arg("weights")), d.Int(d.arg("lines"))
	d.Inc(weights, channel)
	d.While(vec.Is(left, vec.Gt, vec.Imm(0)), func() {
		d.addLine(sums, d.Int(line), weights, t)
		d.Inc(line, d.arg("lineStep"))
		d.Dec(left, vec.Imm(1))
	})
	eachOutput := func(operand string, visit func(sum vec.Vec, a vec.Addr)) {
		p, step, count := d.start(operand, channel), d.Int(d.arg(operand+"Step")), d.Int(d.arg("count"))
		for i, sum := range sums {
			d.If(vec.Is(count, vec.Gt, vec.Imm(i)), func() { visit(sum, p.At(0)) })
			d.Inc(p, step)
		}
	}
	d.If(vec.Is(d.arg("residual"), vec.Ne, vec.Imm(0)), func() {
		eachOutput("residual", func(sum vec.Vec, a vec.Addr) { d.AddTo(sum, d.Load(a, t)) })
	})
	lo, hi := d.Broadcast(d.arg("lo")), d.Broadcast(d.arg("hi"))
	eachOutput("dst", func(sum vec.Vec, a vec.Addr) {
		d.Clamp(sum, lo, hi)
		d.Store(a, sum, t)
	})
}

// addLine loads each input once for all the outputs that it meets, and moves weights to the next line.
func (d *depthwise) addLine(sums []vec.Vec, src, weights vec.Int, t vec.Tail) {
	taps := make([]vec.Vec, d.Width)
	for i := range taps {
		taps[i] = d.Load(weights.At(0), t)
		d.Inc(weights, d.arg("tapStep"))
	}
	column, width, step := d.Int(d.arg("column")), d.Int(d.arg("width")), d.Int(d.arg("srcStep"))
	for input := range (d.pixels-1)*d.Stride + d.Width {
		d.If(vec.Is(column, vec.Below, width), func() {
			x := d.Load(src.At(0), t)
			for i, sum := range sums {
				if tap := input - i*d.Stride; tap >= 0 && tap < d.Width {
					d.AddProduct(sum, x, taps[tap])
				}
			}
		})
		d.Inc(src, step)
		d.Inc(column, vec.Imm(1))
	}
}
