package gpu

import (
	"fmt"
	"slices"

	"github.com/bevrt/bevrt/ops/std"
	"github.com/bevrt/bevrt/tensor"
)

// followLayout has output 0 lie and be stored as input 0 is, whatever that is.
func followLayout(b *Build) {
	b.Follow(b.Out(0), b.In(0))
	anyStrides(b.In(0), b.Out(0))
	b.Out(0).Layout.Order = b.In(0).Window.Order()
}

// widthAcross is the vector width of a kernel that treats the output's innermost axis
// element by element if untouched says so.
func (r *Recorder) widthAcross(untouched func(axis int) bool) int {
	if inner := r.innermost(r.Out(0)); untouched(inner) {
		return min(Width(inner, r.In(0), r.Out(0)), 8)
	}
	return 1
}

// slide opens a loop over the taps k2, k3, ... of each spatial axis, and returns the input's
// coordinates. Taps that fall outside it are skipped.
func (p *program) slide(spans []std.Span, transposed bool) (at, taps []string) {
	for i, s := range spans {
		axis, unroll := i+2, 1
		if s.Kernel <= 3 {
			unroll = s.Kernel
		}
		p.line(`_Pragma("unroll %d") for (int k%d = 0; k%[2]d < %d; k%[2]d++)`, unroll, axis, s.Kernel)
		if transposed {
			p.line("if (int spread = c%d + %d - k%[1]d * %[3]d, s%[1]d = spread / %[4]d; spread >= 0 && spread %% %[4]d == 0 && s%[1]d < %[5]d)", axis, s.PadBegin, s.Dilation, s.Stride, s.In)
		} else {
			p.line("if (int s%d = c%[1]d * %d + k%[1]d * %[3]d - %[4]d; s%[1]d >= 0 && s%[1]d < %[5]d)", axis, s.Stride, s.Dilation, s.PadBegin, s.In)
		}
		at, taps = append(at, fmt.Sprint("s", axis)), append(taps, fmt.Sprint("k", axis))
	}
	return at, taps
}

func spatial(g std.Geometry, rank int) []std.Span { return g[len(g)-(rank-2):] }

// poolKernel serves MaxPool, and AveragePool if average is not nil.
func poolKernel(b *Build, op std.Pool, average *std.AveragePool) Kernel {
	bytes := b.In(0).Type == tensor.Uint8 && average == nil
	if !tensor.Floats.Has(b.In(0).Type) && !bytes || b.Out(1) != nil {
		return nil
	}
	if b.In(0).Shape[2:].Static() {
		b.Padded()
	}
	followLayout(b)
	start, combine := "-INFINITY", "maximum(y[e], x[e])"
	if average != nil {
		start, combine = "0", "y[e] + x[e]"
	} else if bytes {
		start = "0"
	}
	return KernelFunc(func(r *Recorder) error {
		x, y, p := r.In(0), r.Out(0), &program{r: r}
		spans, width := spatial(op.Geometry(x.Shape()), x.Rank()), r.widthAcross(func(axis int) bool { return axis < 2 })
		grid := p.eachOf(y, width)
		p.line("%s x[%d], y[%[2]d];", computeType(y.Type()), width)
		p.line("EACH(%d) y[e] = %s;", width, start)
		at, _ := p.slide(spans, false)
		p.line("{ load(x, %s); EACH(%d) y[e] = %s; }", p.at(x, append(coordinates(2), at...)...), width, combine)
		if average != nil {
			p.line("int count = 1, origin;")
			for i, s := range spans {
				if average.CountIncludePad {
					s.In, s.PadBegin = s.In+s.PadBegin+s.PadEnd, 0
				}
				p.line("origin = c%d * %d - %d;", i+2, s.Stride, s.PadBegin)
				p.line("count *= max(end_tap(origin, %d, %d, %d) - first_tap(origin, %[1]d), 0);", s.Dilation, s.Kernel, s.In)
			}
			p.line("EACH(%d) y[e] /= max(count, 1);", width)
		}
		p.line("store(%s, y);", p.at(y, coordinates(y.Rank())...))
		p.launch("pool", grid)
		return nil
	})
}

// resizeKernel blends the taps of every resampled axis in one pass. Their positions and
// weights come from the reference's own [std.Sampling], as tables.
func resizeKernel(b *Build, op std.Resize) Kernel {
	if b.In(0).Type != tensor.Float32 || b.In(0).Rank() == 0 {
		return nil
	}
	followLayout(b)
	onHost(b.Inputs[1:]...)
	return KernelFunc(func(r *Recorder) error {
		x, y, p := r.In(0), r.Out(0), &program{r: r}
		samplings := make([]std.Sampling, x.Rank())
		for axis := range samplings {
			samplings[axis] = op.Sampling(axis, x.Shape(), r.In(1), r.In(2), r.In(3))
		}
		width := r.widthAcross(func(axis int) bool { return samplings[axis].Identity() })
		grid, at := p.eachOf(y, width), coordinates(y.Rank())
		p.line("float x[%d], y[%[1]d] = {};", width)
		p.line("bool outside = false;")
		from, weight := slices.Clone(at), "1"
		for axis, s := range samplings {
			if !s.Identity() {
				p.line(`_Pragma("unroll") for (int k%d = 0; k%[1]d < %d; k%[1]d++)`, axis, s.Width())
				p.line("if (int2 tap%d = %s[c%[1]d * %[3]d + k%[1]d]; outside |= tap%[1]d.x < 0, tap%[1]d.y != 0)", axis, p.param("const int2*", r.Table(tapTable(s))), s.Width())
				from[axis], weight = fmt.Sprintf("tap%d.x", axis), fmt.Sprintf("%s * __int_as_float(tap%d.y)", weight, axis)
			}
		}
		p.line("{ load(x, %s); EACH(%d) y[e] += %s * x[e]; }", p.at(x, from...), width, weight)
		p.line("if (outside) EACH(%d) y[e] = %s;", width, floatLiteral(op.Extrapolation))
		p.line("store(%s, y);", p.at(y, at...))
		p.launch("resize", grid)
		return nil
	})
}

// tapTable lists each output's taps as a position, which is -1 outside the input, and a weight.
func tapTable(s std.Sampling) []byte {
	type tap struct {
		position int32
		weight   float32
	}
	var table []tap
	positions, weights := make([]int, s.Width()), make([]float64, s.Width())
	for output := range s.Out {
		inside := s.Taps(output, positions, weights)
		for k, position := range positions {
			if table = append(table, tap{-1, 0}); inside {
				table[len(table)-1] = tap{int32(position), float32(weights[k])}
			}
		}
	}
	return tensor.Cast[byte](table)
}
