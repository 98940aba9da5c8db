package main

import (
	"fmt"

	"github.com/bevrt/bevrt/internal/simd/gen/vec"
)

// lineFilter is the width of a filter, and its stride along a line.
type lineFilter struct {
	Width, Stride int
	Depthwise     bool
}

var lineFilters = []lineFilter{{3, 1, true}, {3, 2, true}, {5, 1, true}, {5, 2, true}, {7, 1, true}, {3, 1, false}, {3, 2, false}}

var filterFamily = vec.Family{
	Name:    "filter",
	Kernels: []vec.Kernel{{Name: "filterLine", Params: "p *filterArgs", Emit: emitFilter}},
	Tables: func() string {
		text := "// lineFilters lists what [FilterLine] has code for.\nvar lineFilters = []lineFilter{"
		for _, f := range lineFilters {
			text += fmt.Sprintf("{%d, %d, %t},", f.Width, f.Stride, f.Depthwise)
		}
		return text + "}\n"
	},
}

const spareVectors = 3 // an input, a tail, and one to clamp with

// filter emits a line of output pixels, in tiles of some pixels by one vector of channels.
type filter struct {
	*vec.Machine
	lineFilter
	args      vec.Int
	pixels    int
	linesLeft vec.Addr
}

func (d *filter) arg(name string) vec.Addr { return d.args.Field("filterArgs_" + name) }

func emitFilter(m *vec.Machine) {
	d := &filter{Machine: m, args: m.Arg("p"), linesLeft: m.Local(wordSize)}
	for number, f := range lineFilters {
		d.lineFilter, d.pixels = f, min(8, m.Vectors-spareVectors-f.Width)
		m.If(vec.Is(d.arg("filter"), vec.Eq, vec.Imm(number)), func() {
			m.Comment("%+v", f)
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

func (d *filter) advance(offset, step string, pixels int) {
	distance := d.Int(d.arg(step))
	d.Times(distance, vec.Imm(pixels))
	d.Inc(d.arg(offset+"At"), distance)
}

// start returns a pointer to an operand's channels in the tile's first pixel.
func (d *filter) start(operand string, channel vec.Int) vec.Int {
	p := d.Int(d.arg(operand))
	d.Inc(p, d.arg(operand+"At"))
	d.Inc(p, channel)
	return p
}

func (d *filter) tile(channel vec.Int, t vec.Tail) {
	sums := []vec.Vec{d.Load(d.Int(d.arg("bias")).Index(channel, 1), t)}
	for len(sums) < d.pixels {
		sums = append(sums, d.Copy(sums[0]))
	}
	dst, dstStep := d.start("dst", channel), d.Int(d.arg("dstStep"))
	for range d.pixels {
		d.Prefetch(dst.At(0))
		d.Inc(dst, dstStep)
	}
	line, weights, left := d.start("src", channel), d.Int(d.arg("weights")), d.linesLeft
	d.Set(left, d.Int(d.arg("lines")))
	if d.Inc(weights, channel); !d.Depthwise {
		d.Dec(line, channel)
	}
	d.While(vec.Is(left, vec.Gt, vec.Imm(0)), func() {
		d.addChannels(sums, d.Int(line), weights, t)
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

// addChannels adds one line of every input channel. Taking several together shares the tests for the edges.
func (d *filter) addChannels(sums []vec.Vec, src, weights vec.Int, t vec.Tail) {
	if d.Depthwise {
		d.addLine(sums, []vec.Addr{src.At(0)}, src, weights, t)
		return
	}
	left := d.Int(d.arg("depth"))
	d.If(vec.Is(d.arg("channelStep"), vec.Eq, vec.Imm(4)), func() { // the next group's channels follow, too far apart for the hardware
		next, step := d.Pointer(src.Index(left, 4)), d.Int(d.arg("srcStep"))
		for range d.pixels * d.Stride {
			d.PrefetchFar(next.At(0))
			d.Inc(next, step)
		}
	})
	for _, together := range []int{4, 3, 1} {
		if together*d.Width > d.Vectors-d.pixels-spareVectors {
			continue
		}
		d.While(vec.Is(left, vec.Ge, vec.Imm(together)), func() {
			p, step, span := d.Int(src), d.Int(d.arg("channelStep")), d.Int(d.arg("channelStep"))
			d.Times(span, vec.Imm(together-1))
			inputs := []vec.Addr{p.At(0), p.Index(step, 1), p.Index(step, 2), p.Index(span, 1)}
			d.addLine(sums, inputs[:together], p, weights, t)
			d.Inc(src, span)
			d.Inc(src, step)
			d.Dec(left, vec.Imm(together))
		})
	}
}

// addLine loads each input once for all the outputs that it meets. It moves src, which the addresses of
// the channels are based on, along the line, and weights past their taps.
func (d *filter) addLine(sums []vec.Vec, channels []vec.Addr, src, weights vec.Int, t vec.Tail) {
	taps := make([]vec.Vec, len(channels)*d.Width)
	for i := range taps {
		taps[i] = d.Load(weights.At(0), t)
		d.Inc(weights, d.arg("tapStep"))
	}
	column, width, step := d.Int(d.arg("column")), d.Int(d.arg("width")), d.Int(d.arg("srcStep"))
	for input := range (d.pixels-1)*d.Stride + d.Width {
		d.If(vec.Is(column, vec.Below, width), func() {
			for k, a := range channels {
				x := d.input(a, t)
				for i, sum := range sums {
					if tap := input - i*d.Stride; tap >= 0 && tap < d.Width {
						d.AddProduct(sum, x, taps[k*d.Width+tap])
					}
				}
			}
		})
		d.Inc(src, step)
		d.Inc(column, vec.Imm(1))
	}
}

func (d *filter) input(a vec.Addr, t vec.Tail) vec.Vec {
	if d.Depthwise {
		return d.Load(a, t)
	}
	return d.Broadcast(a)
}
