package optimize

import (
	"math"
	"slices"

	"github.com/bevrt/bevrt/graph"
	"github.com/bevrt/bevrt/ops"
	"github.com/bevrt/bevrt/ops/std"
	"github.com/bevrt/bevrt/tensor"
)

// hostRules spell operators through those for which the CPU has fast kernels. A GPU has kernels of
// its own, and some of these intermediate values would overflow its float16.
var hostRules = []ops.Def{
	ops.Rule("float-exponents", floatExponent),
	ops.Rule("index-arithmetic", lowerIndexArithmetic),
	ops.Rule("single-gains", singleGain),
	ops.Rule("channels-last-resizes", transposeResize),
	ops.Rule("plain-reductions", lowerReduction),
	ops.Rule("separable-pools", separatePool),
	ops.Rule("whole-rows", indexWholeRows),
	ops.Rule("integer-products", lowerIntegerProduct),
}

// floatExponent lets a power with a small integer exponent join element-wise chains.
func floatExponent(p ops.Patch) error {
	n := p.Node()
	if n.Op == (std.Binary{Fn: std.Pow}) && n.Inputs[0].Type == tensor.Float32 && n.Inputs[1].Type != tensor.Float32 {
		if exponent, ok := scalar(n.Inputs[1]); ok && tensor.Integers.Has(n.Inputs[1].Type) && math.Abs(float64(exponent)) < 1<<24 {
			p.Replace(p.Add(n.Op, n.Inputs[0], p.Add(std.Cast{To: tensor.Float32}, n.Inputs[1])))
		}
	}
	return nil
}

// lowerIndexArithmetic spells Neg and Clip of indices as functions of two operands.
func lowerIndexArithmetic(p ops.Patch) error {
	n := p.Node()
	x := n.Input(0)
	if _, clips := n.Op.(std.Clip); !clips && n.Op != (std.Unary{Fn: std.Neg}) || !tensor.Indices.Has(x.Type) {
		return nil
	}
	if n.Op == (std.Unary{Fn: std.Neg}) {
		x = p.Add(std.Binary{Fn: std.Sub}, p.Const(tensor.New(x.Type)), x)
	}
	for i, bound := range n.Inputs[1:] {
		if bound != nil && (bound.Rank() > x.Rank() || bound.Type != x.Type) {
			return nil
		} else if bound != nil {
			x = p.Add(std.Binary{Fn: []std.BinaryFn{std.Max, std.Min}[i]}, x, bound)
		}
	}
	p.Replace(x)
	return nil
}

// singleGain leaves a layer normalisation no computed gain or bias. Instance and group normalisation
// have one: a 1, expanded to lines of unknown length.
func singleGain(p ops.Patch) error {
	n := p.Node()
	computed := func(v *graph.Value) bool { return v != nil && v.Const == nil }
	if _, ok := n.Op.(std.LayerNormalization); !ok || !slices.ContainsFunc(n.Inputs[1:], computed) || !single(n) ||
		slices.ContainsFunc(n.Inputs, func(v *graph.Value) bool { return v != nil && v.Type != tensor.Float32 }) {
		return nil
	}
	gain := n.Inputs[1]
	if _, expand, ok := ops.Producer[std.Expand](gain); ok && expand.Inputs[0].Rank() == 0 {
		gain = expand.Inputs[0]
	}
	y := p.Add(n.Op, n.Inputs[0], number(p, 1))
	if factor, known := scalar(gain); !known || factor != 1 {
		y = p.Add(std.Binary{Fn: std.Mul}, y, gain)
	}
	if bias := n.Input(2); bias != nil {
		y = p.Add(std.Binary{Fn: std.Add}, y, bias)
	}
	p.Replace(y)
	return nil
}

// single reports that a node has its first output and no other.
func single(n *graph.Node) bool {
	return n.Outputs[0] != nil && !slices.ContainsFunc(n.Outputs[1:], func(v *graph.Value) bool { return v != nil })
}

// transposeResize shows an image [N,H,W,C], as TensorFlow exports it, to Resize as [N,C,H,W].
func transposeResize(p ops.Patch) error {
	n := p.Node()
	op, ok := n.Op.(std.Resize)
	if x, y := n.Input(0), n.Outputs[0]; !ok || len(op.Axes) > 0 || x.Rank() != 4 || x.Dim(3) != y.Dim(3) || x.Dim(1) == y.Dim(1) || !x.Dim(3).Static() {
		return nil
	}
	op.Axes = []int{0, 2, 3, 1}
	inputs := withFirst(p.Add(std.Transpose{Perm: []int{0, 3, 1, 2}}, n.Inputs[0]), n.Inputs)
	p.Replace(p.Add(std.Transpose{Perm: op.Axes}, p.Add(op, inputs...)))
	return nil
}

// lowerReduction makes a sum of each reduction that applies functions before and after one.
func lowerReduction(p ops.Patch) error {
	n := p.Node()
	op, ok := n.Op.(std.Reduce)
	if !ok || op.Fn < std.ReduceSumSquare || n.Input(1) != nil || n.Inputs[0].Type != tensor.Float32 {
		return nil
	}
	x := n.Inputs[0]
	unary := func(fn std.UnaryFn, x *graph.Value) *graph.Value { return p.Add(std.Unary{Fn: fn}, x) }
	reduce := func(fn std.ReduceFn, keep bool, x *graph.Value) *graph.Value {
		return p.Add(std.Reduce{Fn: fn, Axes: op.Axes, KeepDims: keep, NoopWithEmptyAxes: op.NoopWithEmptyAxes}, x)
	}
	sum := func(x *graph.Value) *graph.Value { return reduce(std.ReduceSum, op.KeepDims, x) }
	switch op.Fn {
	case std.ReduceSumSquare:
		p.Replace(sum(p.Add(std.Binary{Fn: std.Mul}, x, x)))
	case std.ReduceL2:
		p.Replace(unary(std.Sqrt, sum(p.Add(std.Binary{Fn: std.Mul}, x, x))))
	case std.ReduceL1:
		p.Replace(sum(unary(std.Abs, x)))
	case std.ReduceLogSum:
		p.Replace(unary(std.Log, sum(x)))
	case std.ReduceLogSumExp: // an infinite peak would give NaN
		peak := p.Add(std.Clip{}, reduce(std.ReduceMax, true, x), number(p, -math.MaxFloat32), number(p, math.MaxFloat32))
		total := sum(unary(std.Exp, p.Add(std.Binary{Fn: std.Sub}, x, peak)))
		p.Replace(p.Add(std.Binary{Fn: std.Add}, unary(std.Log, total), sum(peak)))
	}
	return nil
}

func number(p ops.Patch, value float32) *graph.Value { return p.Const(tensor.Scalar(value)) }

// separatePool pools across and then down, where windows overlap so much that this reads less.
func separatePool(p ops.Patch) error {
	n := p.Node()
	var whole std.Pool
	var with func(std.Pool) any
	switch op := n.Op.(type) {
	case std.MaxPool:
		whole, with = op.Pool, func(part std.Pool) any { return std.MaxPool{Pool: part} }
	case std.AveragePool:
		whole, with = op.Pool, func(part std.Pool) any { return std.AveragePool{Pool: part, CountIncludePad: op.CountIncludePad} }
	}
	const leastSide = 5
	if len(whole.KernelShape) != 2 || slices.Min(whole.KernelShape) < leastSide || slices.Max(append([]int{1}, whole.Strides...)) > 1 ||
		n.Inputs[0].Type != tensor.Float32 || !single(n) {
		return nil
	}
	x := n.Inputs[0]
	for other := range 2 {
		part := whole
		part.KernelShape, part.Pads = slices.Clone(whole.KernelShape), slices.Clone(whole.Pads)
		if part.KernelShape[other] = 1; len(part.Pads) > 0 {
			part.Pads[other], part.Pads[2+other] = 0, 0
		}
		x = p.Add(with(part), x)
	}
	p.Replace(x)
	return nil
}

// indexWholeRows serves PyTorch's gather and scatter of rows, which repeat each index across its row.
func indexWholeRows(p ops.Patch) error {
	n := p.Node()
	gather, gathers := n.Op.(std.GatherElements)
	scatter, scatters := n.Op.(std.ScatterElements)
	_, expand, expanded := ops.Producer[std.Expand](n.Input(1))
	if !gathers && !scatters || !expanded {
		return nil
	}
	x, indices, column := n.Inputs[0], n.Inputs[1], expand.Inputs[0]
	if x.Rank() != 2 || std.Axis(gather.Axis+scatter.Axis, 2) != 0 || column.Rank() != 2 || !column.Dim(1).Is(1) ||
		indices.Dim(1) != x.Dim(1) || indices.Dim(0) != column.Dim(0) {
		return nil
	}
	if gathers {
		p.Replace(p.Add(std.GatherND{}, x, column))
	} else {
		p.Replace(p.Add(std.ScatterND{Reduction: scatter.Reduction}, x, column, n.Inputs[2]))
	}
	return nil
}
