package gpu

import (
	"fmt"
	"math"

	"github.com/bevrt/bevrt/ops/std"
	"github.com/bevrt/bevrt/tensor"
)

// reduction is formulas in the element x, the partial results a and b, and the count n.
type reduction struct{ start, term, combine, finish string }

var reductions = map[std.ReduceFn]reduction{
	std.ReduceSum:       {"0", "x", "a + b", "a"},
	std.ReduceMean:      {"0", "x", "a + b", "a / n"},
	std.ReduceProd:      {"1", "x", "a * b", "a"},
	std.ReduceSumSquare: {"0", "x * x", "a + b", "a"},
	std.ReduceL1:        {"0", "magnitude(x)", "a + b", "a"},
	std.ReduceL2:        {"0", "x * x", "a + b", "sqrt(a)"},
	std.ReduceLogSum:    {"0", "x", "a + b", "log(a)"},
	std.ReduceMax:       {"least", "x", "maximum(a, b)", "a"},
	std.ReduceMin:       {"-least", "x", "minimum(a, b)", "a"},
	std.ReduceLogSumExp: {"least", "x", "a == b ? a + log(T(2)) : maximum(a, b) + log1p(exp(-fabs(a - b)))", "a"},
}

// reducing sets up a kernel that folds some axes, which must not be empty if they are fixed.
func reducing(b *Build, reduced std.AxisSet) bool {
	x, padded := b.In(0), true
	for axis, d := range x.Shape {
		padded = padded && (d.Static() || !reduced.Has(axis))
		if reduced.Has(axis) && (d.Is(0) || !d.Static() && !tensor.Floats.Has(x.Type)) {
			return false
		}
	}
	if padded {
		b.Padded()
	}
	b.Follow(b.Out(0), x)
	anyStrides(x, b.Out(0))
	return x.Type != tensor.Uint64
}

// fold generates a reduction. A team shares each output, unless neighbouring outputs read
// neighbouring elements. Within the loop, x is an element and i its place among those folded.
func (r *Recorder) fold(name string, reduced std.AxisSet, before, step, after func(p *program, team int)) {
	x, y := r.In(0), r.Out(0)
	var kept, folded []axis
	for i, a := range r.axesOf(x, *x.Window()) {
		if reduced.Has(i) {
			folded = append(folded, a)
		} else if a.strides = append(a.strides, 0); y.Rank() == x.Rank() {
			a.strides[1], kept = y.Stride(i), append(kept, a)
		} else {
			a.strides[1], kept = y.Stride(len(kept)), append(kept, a)
		}
	}
	kept, folded = merged(inMemoryOrder(kept)), merged(inMemoryOrder(folded))
	length, team := sizeOfAxes(folded), 1
	if len(folded) > 0 && folded[len(folded)-1].strides[0] == 1 || length > 256 {
		team = teamFor(length / 4) // never more than length, so every thread has an element
	}
	p, wide := &program{r: r}, "int64"
	if tensor.Floats.Has(x.Type()) {
		wide = computeType(x.Type())
	}
	p.line("using T = %s;", wide)
	p.line("const uint32 output = thread_index() / %d, lane = thread_index() %% %d;", team, team)
	p.line("const int n = %s ? 0 : %s;", p.unravel("output", kept, 1), p.number(length))
	p.line("const bool writes = lane == 0 && (n > 0 || (%v && output < %s));", length == 0, p.param("int", y.Size()))
	before(p, team)
	p.line("for (uint32 i = lane; i < n; i += %d) {", team)
	if length > 0 {
		p.unravel("i", folded, 1)
		p.line("const T x = %s[%s + %s];", p.pointer(x), p.offset(kept, 0), p.offset(folded, 0))
		step(p, team)
	}
	p.line("}")
	after(p, team)
	p.line("if (writes) %s[%s] = %s(result);", p.pointer(y), p.offset(kept, 1), TypeName(y.Type()))
	p.launch(name, Threads(y.Size()*team))
}

func reduceKernel(b *Build, op std.Reduce) Kernel {
	x, formulas := b.In(0), reductions[op.Fn]
	reduced, least := op.Reduced(x.Rank()), "-INFINITY"
	if !tensor.Floats.Has(x.Type) {
		if least = fmt.Sprint(-math.MaxInt64, "ll"); op.Fn == std.ReduceMax {
			least += " - 1"
		}
	}
	if b.In(1) != nil || op.Fn >= std.ReduceL2 && !tensor.Floats.Has(x.Type) || !reducing(b, reduced) {
		return nil
	}
	return KernelFunc(func(r *Recorder) error {
		r.fold("reduce", reduced, func(p *program, _ int) {
			p.line("auto combine = [](T a, T b) { return T(%s); };", formulas.combine)
			p.line("const T least = %s;", least)
			p.line("T a = %s;", formulas.start)
		}, func(p *program, _ int) {
			p.line("a = combine(a, %s);", formulas.term)
		}, func(p *program, team int) {
			p.line("a = team_reduce<%d>(a, combine);", team)
			p.line("const T result = writes ? %s : 0;", formulas.finish)
		})
		return nil
	})
}

// argReduceKernel finds the extreme, and then the first or last place that holds it.
func argReduceKernel(b *Build, op std.ArgReduce) Kernel {
	along := std.Axis(op.Axis, b.In(0).Rank())
	if !b.In(0).Dim(along).Static() || !reducing(b, 1<<along) {
		return nil
	}
	extreme, place, none := "maximum", "minimum", math.MaxInt32
	if op.Min {
		extreme = "minimum"
	}
	if op.SelectLastIndex {
		place, none = "maximum", -1
	}
	return KernelFunc(func(r *Recorder) error {
		r.fold("arg_reduce", 1<<along, func(p *program, _ int) {
			p.line("auto extreme = [](T a, T b) { return %s(a, b); };", extreme)
			p.line("auto ties = [](T a, T b) { return a == b || (a != a && b != b); };")
			p.line("T best = 0;")
			p.line("int where = %d;", none)
		}, func(p *program, _ int) {
			p.line("if (i == lane || !ties(best, extreme(best, x))) best = x, where = i;")
			p.line("else if (ties(best, x)) where = %s(where, int(i));", place)
		}, func(p *program, team int) {
			p.line("const bool wins = ties(best, team_reduce<%d>(best, extreme));", team)
			p.line("const int result = team_reduce<%d>(wins ? where : %d, [](int a, int b) { return %s(a, b); });", team, none, place)
		})
		return nil
	})
}
