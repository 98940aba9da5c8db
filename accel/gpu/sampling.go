package gpu

import (
	"cmp"
	_ "embed"
	"fmt"
	"slices"

	"github.com/bevrt/bevrt/ops/std"
	"github.com/bevrt/bevrt/tensor"
)

//go:embed kernels/sampling.cuh
var samplingSource string

func gridSampleKernel(b *Build, op std.GridSample) Kernel {
	if b.In(0).Type != tensor.Float32 || b.In(1).Type != tensor.Float32 {
		return nil
	}
	followLayout(b)
	anyStrides(b.In(1))
	taps := cmp.Or(map[string]int{"nearest": 1, "cubic": 4}[op.Mode], 2)
	return KernelFunc(func(r *Recorder) error {
		x, y, p := r.In(0), r.Out(0), &program{r: r, library: samplingSource}
		width := r.widthAcross(func(axis int) bool { return axis == 1 })
		grid, at := p.eachOf(y, width), coordinates(y.Rank())
		for axis := 2; axis < x.Rank(); axis++ {
			point := p.at(r.In(1), slices.Concat(at[:1], at[2:], []string{fmt.Sprint(x.Rank() - 1 - axis)})...)
			p.line("const Taps<%d, %s, %v, %v> t%d(*%s, %d);", taps, cmp.Or(op.PaddingMode, "zeros"), op.AlignCorners, op.TiesAway, axis, point, x.Dim(axis))
		}
		p.line("float x[%d], y[%[1]d] = {};", width)
		from, weight := slices.Clone(at[:2]), "1"
		for axis := 2; axis < x.Rank(); axis++ {
			p.line(`_Pragma("unroll") for (int k%d = 0; k%[1]d < %d; k%[1]d++) if (t%[1]d.position[k%[1]d] >= 0)`, axis, taps)
			from, weight = append(from, fmt.Sprintf("t%d.position[k%[1]d]", axis)), fmt.Sprintf("%s * t%d.weight[k%[2]d]", weight, axis)
		}
		p.line("{ load(x, %s); EACH(%d) y[e] += %s * x[e]; }", p.at(x, from...), width, weight)
		p.line("store(%s, y);", p.at(y, at...))
		p.launch("grid_sample", grid)
		return nil
	})
}
