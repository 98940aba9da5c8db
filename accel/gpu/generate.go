package gpu

import (
	"fmt"
	"slices"

	"github.com/bevrt/bevrt/ops/std"
	"github.com/bevrt/bevrt/tensor"
)

// generating records a kernel in which value gives the expression for the output element at c0, c1, ...
func generating(name string, value func(p *program, at []string) string) Kernel {
	return KernelFunc(func(r *Recorder) error {
		y, p := r.Out(0), &program{r: r}
		grid, at := p.eachOf(y, 1), coordinates(y.Rank())
		result := value(p, slices.Clone(at))
		p.line("*%s = %s(%s);", p.at(y, at...), TypeName(y.Type()), result)
		p.launch(name, grid)
		return nil
	})
}

func rangeKernel(b *Build) Kernel {
	b.Padded()
	onHost(b.Inputs...)
	return generating("range", func(p *program, _ []string) string {
		start, step := p.r.In(0), p.r.In(2)
		if tensor.Floats.Has(start.Type()) {
			return p.param("double", tensor.Values[float64](start)[0]) + " + c0 * " + p.param("double", tensor.Values[float64](step)[0])
		}
		return p.param("int64", tensor.Values[int64](start)[0]) + " + c0 * " + p.param("int64", tensor.Values[int64](step)[0])
	})
}

func oneHotKernel(b *Build, op std.OneHot) Kernel {
	b.Padded()
	anyStrides(b.In(0), b.Out(0))
	onHost(b.In(1))
	axis := std.Axis(op.Axis, b.Out(0).Rank())
	return generating("one_hot", func(p *program, at []string) string {
		p.line("const int64 index = *%s;", p.at(p.r.In(0), slices.Delete(at, axis, axis+1)...))
		return fmt.Sprintf("%s[index == c%d || index + %d == c%[2]d]", p.pointer(p.r.In(2)), axis, p.r.Out(0).Dim(axis))
	})
}

// padKernel reads each axis's sources from a table that the reference's own rule fills.
func padKernel(b *Build, op std.Pad) Kernel {
	followLayout(b)
	onHost(b.Inputs[1:]...)
	return generating("pad", func(p *program, at []string) string {
		x, inside, filler := p.r.In(0), "true", "0"
		begin, end := op.Margins(x.Rank(), p.r.Ints(1), p.r.Ints(3))
		for axis := range at {
			if begin[axis] == 0 && end[axis] == 0 {
				continue
			}
			sources := make([]int32, p.r.Out(0).Dim(axis))
			for i := range sources {
				sources[i] = int32(op.Source(i, x.Dim(axis), begin[axis], end[axis]))
			}
			at[axis] = fmt.Sprintf("%s[c%d]", p.param("const int*", p.r.Table(tensor.Cast[byte](sources))), axis)
			inside += " && " + at[axis] + " >= 0"
		}
		if value := p.r.In(2); value != nil && value.Size() > 0 {
			filler = literal(value)
		}
		return fmt.Sprintf("%s ? %s(*%s) : %s", inside, computeType(x.Type()), p.at(x, at...), filler)
	})
}

// quantizeKernel serves QuantizeLinear and DequantizeLinear.
func quantizeKernel(b *Build, g std.Granularity) Kernel {
	if b.In(1).Type != tensor.Float32 || b.In(0).Type == tensor.Float64 {
		return nil
	}
	followLayout(b)
	_, quantizes := b.Op.(std.QuantizeLinear)
	if !quantizes {
		b.Narrow(b.Out(0))
	}
	return generating("quantize", func(p *program, at []string) string {
		x, where, zero := "*"+p.at(p.r.In(0), at...), []string(nil), "0"
		switch axis := std.Axis(g.Axis, len(at)); {
		case p.r.In(1).Size() == 1:
		case g.BlockSize == 0:
			where = at[axis : axis+1]
		default:
			where = slices.Replace(at, axis, axis+1, fmt.Sprint(at[axis], " / ", g.BlockSize))
		}
		scale := "*" + p.at(p.r.In(1), where...)
		if points := p.r.In(2); points != nil {
			zero = "*" + p.atWindow(points, p.r.In(1).Window(), where...)
		}
		if !quantizes {
			return fmt.Sprintf("float(int64(%s) - %s) * %s", x, zero, scale)
		}
		typ := p.r.Out(0).Type()
		low, levels := 0, 1<<(8*typ.Size())
		if tensor.Signed.Has(typ) {
			low = -levels / 2
		}
		return fmt.Sprintf("fminf(fmaxf(rintf(float(%s) / %s) + %s, %d), %d)", x, scale, zero, low, low+levels-1)
	})
}
