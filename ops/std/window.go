package std

import (
	"math"

	"github.com/bevrt/bevrt/graph"
	"github.com/bevrt/bevrt/ops"
)

// Window holds the attributes that convolutions and pools share. Empty lists mean
// ONNX's defaults. Kernels read the resolved [Geometry] instead.
type Window struct {
	AutoPad     string `attr:"auto_pad,oneof=NOTSET|VALID|SAME_UPPER|SAME_LOWER|"`
	KernelShape []int  `attr:"kernel_shape"`
	Strides     []int  `attr:"strides"`
	Dilations   []int  `attr:"dilations"`
	Pads        []int  `attr:"pads"`
}

// Geometry is how a window slides along depth, height and width. An operator with
// fewer spatial axes uses the last ones, and the others have extent 1.
type Geometry [3]Span

// The axes of a [Geometry].
const (
	Depth = iota
	Height
	Width
)

// Span is how a window slides along one axis. Tap k of output o reads input
// o·Stride + k·Dilation − PadBegin. In a transposed convolution, tap k of input i
// adds to output i·Stride + k·Dilation − PadBegin, and the pads may be negative.
type Span struct {
	In, Out                  int
	Kernel, Stride, Dilation int
	PadBegin, PadEnd         int
}

// Reach is the distance that the dilated window covers.
func (s Span) Reach() int { return (s.Kernel-1)*s.Dilation + 1 }

// Source is the input position of a tap of an output. It may lie in the padding.
func (s Span) Source(output, tap int) int { return output*s.Stride + tap*s.Dilation - s.PadBegin }

// Taps returns the range [first, end) of an output's taps that fall inside the input.
func (s Span) Taps(output int) (first, end int) {
	return within(s.Source(output, 0), s.Dilation, s.Kernel, s.In)
}

// Outputs returns the range [first, end) of the outputs for which a tap falls inside the input.
func (s Span) Outputs(tap int) (first, end int) {
	return within(s.Source(0, tap), s.Stride, s.Out, s.In)
}

// within returns the range of i below n for which 0 ≤ origin + i·step < limit.
func within(origin, step, n, limit int) (first, end int) {
	first = min(max(ceilDiv(-origin, step), 0), n)
	return first, min(max(ceilDiv(limit-origin, step), first), n)
}

// Sizes returns the number of positions in one channel of the input and of the output, and of taps.
func (g *Geometry) Sizes() (in, out, taps int) {
	in, out, taps = 1, 1, 1
	for _, s := range g {
		in, out, taps = in*s.In, out*s.Out, taps*s.Kernel
	}
	return in, out, taps
}

// swapped exchanges input and output, which turns a transposed convolution's geometry into a plain one.
func (g *Geometry) swapped() Geometry {
	other := *g
	for i, s := range g {
		other[i].In, other[i].Out = s.Out, s.In
	}
	return other
}

// run is a stretch of one output row for which a tap stays inside the input.
// Its inputs are the width's stride apart.
type run struct{ tap, in, out, length int }

func (g *Geometry) runs(yield func(run) bool) {
	d, h, w := g[Depth], g[Height], g[Width]
	for tap := range d.Kernel * h.Kernel * w.Kernel {
		kz, ky, kx := tap/w.Kernel/h.Kernel, tap/w.Kernel%h.Kernel, tap%w.Kernel
		z0, z1 := d.Outputs(kz)
		y0, y1 := h.Outputs(ky)
		x0, x1 := w.Outputs(kx)
		for z := z0; z < z1 && x0 < x1; z++ {
			for y := y0; y < y1; y++ {
				in := (d.Source(z, kz)*h.In+h.Source(y, ky))*w.In + w.Source(x0, kx)
				if !yield(run{tap, in, (z*h.Out+y)*w.Out + x0, x1 - x0}) {
					return
				}
			}
		}
	}
}

// geometry joins the spans of the spatial axes.
func geometry(spatial int, span func(axis int) Span) Geometry {
	unit := Span{In: 1, Out: 1, Kernel: 1, Stride: 1, Dilation: 1}
	g := Geometry{unit, unit, unit}
	for axis := range spatial {
		g[len(g)-spatial+axis] = span(axis)
	}
	return g
}

func (w Window) same() bool { return w.AutoPad == "SAME_UPPER" || w.AutoPad == "SAME_LOWER" }

// stated is a span with the attributes as they are written, and no output yet.
func (w Window) stated(axis, in, kernel int) Span {
	s := Span{In: in, Kernel: kernel, Stride: at(w.Strides, axis, 1), Dilation: at(w.Dilations, axis, 1)}
	if len(w.Pads) > 0 && w.AutoPad != "VALID" {
		s.PadBegin, s.PadEnd = w.Pads[axis], w.Pads[len(w.Pads)/2+axis]
	}
	return s
}

// share splits a total padding. The odd one goes last only under SAME_UPPER.
func (w Window) share(total int) (begin, end int) {
	half := total >> 1
	if w.AutoPad == "SAME_UPPER" {
		return half, total - half
	}
	return total - half, half
}

// span resolves one axis. Out is negative if the window does not fit.
func (w Window) span(axis, in, kernel int, ceil bool) Span {
	s := w.stated(axis, in, kernel)
	if w.same() {
		s.Out = ceilDiv(in, s.Stride)
		s.PadBegin, s.PadEnd = w.share(max((s.Out-1)*s.Stride+s.Reach()-in, 0))
		return s
	}
	switch room := in + s.PadBegin + s.PadEnd - s.Reach(); {
	case ceil && room > -s.Stride:
		// A window may hang over the end, but not start in the padding there.
		if s.Out = ceilDiv(room, s.Stride) + 1; s.Source(s.Out-1, 0) >= in {
			s.Out--
		}
	case room >= 0:
		s.Out = room/s.Stride + 1
	case in > 0:
		s.Out = -1
	}
	return s
}

// check requires attributes that suit an input [N,C,...].
func (w Window) check(c *ops.Check, rank int) bool {
	spatial := rank - 2
	if spatial < 1 || spatial > len(Geometry{}) {
		_ = c.Failf("input 0 has rank %d, want [N,C] and 1 to %d spatial axes", rank, len(Geometry{}))
	}
	checkList(c, "kernel_shape", w.KernelShape, spatial, 1)
	checkList(c, "strides", w.Strides, spatial, 1)
	checkList(c, "dilations", w.Dilations, spatial, 1)
	checkList(c, "pads", w.Pads, 2*spatial, 0)
	return c.Err() == nil
}

// checkList bounds the values too, so that the product of two cannot overflow.
func checkList(c *ops.Check, name string, list []int, length, least int) {
	if len(list) != 0 && len(list) != length {
		_ = c.Failf("attribute %q has %d values, want %d", name, len(list), length)
	}
	for _, v := range list {
		if v < least || v > math.MaxInt32 {
			_ = c.Failf("attribute %q holds %d, want %d to %d", name, v, least, math.MaxInt32)
		}
	}
}

// extent is the symbolic form of span's Out.
func (w Window) extent(c *ops.Check, axis int, in, kernel graph.Dim, ceil bool) graph.Dim {
	k, ok := kernel.Int()
	if !ok {
		return graph.Unknown
	}
	n, ok := in.Int()
	s := w.span(axis, n, k, ceil)
	switch {
	case !ok && s.Stride == 1 && (w.same() || s.PadBegin+s.PadEnd == s.Reach()-1):
		return in
	case !ok:
		return graph.Unknown
	case s.Out < 0:
		_ = c.Failf("axis %d has extent %d with its padding, less than the window's %d", axis+2, n+s.PadBegin+s.PadEnd, s.Reach())
	}
	return graph.Fixed(s.Out)
}
