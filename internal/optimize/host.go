package optimize

import (
	"math"
	"slices"

	"github.com/bevrt/bevrt/graph"
	"github.com/bevrt/bevrt/ops"
	"github.com/bevrt/bevrt/ops/std"
	"github.com/bevrt/bevrt/tensor"
)

// spellForHost spells operators through those for which the CPU has fast kernels. A GPU has kernels of
// its own, and some of these intermediate values would overflow its float16.
func spellForHost(p ops.Patch) error {
	switch op := p.Node().Op.(type) {
	case std.Binary:
		floatExponent(p, op)
	case std.Unary:
		subtractIndices(p, op)
	case std.Clip:
		boundIndices(p)
	case std.LayerNormalization:
		singleGain(p)
	case std.Resize:
		transposeResize(p, op)
	case std.Reduce:
		lowerReduction(p, op)
	case std.MaxPool:
		separatePool(p, op.Pool, func(part std.Pool) any { return std.MaxPool{Pool: part} })
	case std.AveragePool:
		separatePool(p, op.Pool, func(part std.Pool) any { return std.AveragePool{Pool: part, CountIncludePad: op.CountIncludePad} })
	case std.GatherElements:
		indexWholeRows(p, op.Axis, std.GatherND{})
	case std.ScatterElements:
		indexWholeRows(p, op.Axis, std.ScatterND{Reduction: op.Reduction})
	case std.Cast:
		lowerIntegerProduct(p)
	}
	return nil
}

// floatExponent lets a power with a small integer exponent join element-wise chains.
func floatExponent(p ops.Patch, op std.Binary) {
	x, exponent := p.Node().Inputs[0], p.Node().Inputs[1]
	if op.Fn != std.Pow || x.Type != tensor.Float32 || !tensor.Integers.Has(exponent.Type) {
		return
	}
	if value, ok := scalar(exponent); ok && math.Abs(float64(value)) < 1<<24 {
		p.Replace(p.Add(op, x, p.Add(std.Cast{To: tensor.Float32}, exponent)))
	}
}

// subtractIndices spells Neg of indices as a difference.
func subtractIndices(p ops.Patch, op std.Unary) {
	if x := p.Node().Inputs[0]; op.Fn == std.Neg && tensor.Indices.Has(x.Type) {
		p.Replace(p.Add(std.Binary{Fn: std.Sub}, p.Const(tensor.New(x.Type)), x))
	}
}

// boundIndices spells Clip of indices as Max and Min.
func boundIndices(p ops.Patch) {
	x, bounds := p.Node().Inputs[0], p.Node().Inputs[1:]
	misfit := func(bound *graph.Value) bool {
		return bound != nil && (bound.Rank() > x.Rank() || bound.Type != x.Type)
	}
	if !tensor.Indices.Has(x.Type) || slices.ContainsFunc(bounds, misfit) {
		return
	}
	for i, bound := range bounds {
		if bound != nil {
			x = p.Add(std.Binary{Fn: []std.BinaryFn{std.Max, std.Min}[i]}, x, bound)
		}
	}
	p.Replace(x)
}

// singleGain leaves a layer normalisation no computed gain or bias. Instance and group normalisation
// have one: a 1, expanded to lines of unknown length.
func singleGain(p ops.Patch) {
	n := p.Node()
	computed := func(v *graph.Value) bool { return v != nil && v.Const == nil }
	if !slices.ContainsFunc(n.Inputs[1:], computed) || !single(n) ||
		slices.ContainsFunc(n.Inputs, func(v *graph.Value) bool { return v != nil && v.Type != tensor.Float32 }) {
		return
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
}

// single reports that a node has its first output and no other.
func single(n *graph.Node) bool {
	return n.Outputs[0] != nil && !slices.ContainsFunc(n.Outputs[1:], func(v *graph.Value) bool { return v != nil })
}

// transposeResize shows an image [N,H,W,C], as TensorFlow exports it, to Resize as [N,C,H,W].
func transposeResize(p ops.Patch, op std.Resize) {
	n := p.Node()
	if x, y := n.Inputs[0], n.Outputs[0]; len(op.Axes) > 0 || x.Rank() != 4 || x.Dim(3) != y.Dim(3) || x.Dim(1) == y.Dim(1) || !x.Dim(3).Static() {
		return
	}
	op.Axes = []int{0, 2, 3, 1}
	inputs := withFirst(p.Add(std.Transpose{Perm: []int{0, 3, 1, 2}}, n.Inputs[0]), n.Inputs)
	p.Replace(p.Add(std.Transpose{Perm: op.Axes}, p.Add(op, inputs...)))
}

// lowerReduction makes a sum of each reduction that applies functions before and after one.
func lowerReduction(p ops.Patch, op std.Reduce) {
	n := p.Node()
	if op.Fn < std.ReduceSumSquare || n.Input(1) != nil || n.Inputs[0].Type != tensor.Float32 {
		return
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
}

func number(p ops.Patch, value float32) *graph.Value { return p.Const(tensor.Scalar(value)) }

// separatePool pools across and then down, where windows overlap so much that this reads less.
func separatePool(p ops.Patch, whole std.Pool, with func(std.Pool) any) {
	n := p.Node()
	const leastSide = 5
	if len(whole.KernelShape) != 2 || slices.Min(whole.KernelShape) < leastSide || slices.Max(append([]int{1}, whole.Strides...)) > 1 ||
		n.Inputs[0].Type != tensor.Float32 || !single(n) {
		return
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
}

// indexWholeRows serves PyTorch's gather and scatter of rows, which repeat each index across its row.
func indexWholeRows(p ops.Patch, axis int, byRow ops.Op) {
	n := p.Node()
	x, indices := n.Inputs[0], n.Inputs[1]
	_, expand, ok := ops.Producer[std.Expand](indices)
	if !ok || x.Rank() != 2 || std.Axis(axis, 2) != 0 || indices.Dim(1) != x.Dim(1) {
		return
	}
	if column := expand.Inputs[0]; column.Rank() == 2 && column.Dim(1).Is(1) && column.Dim(0) == indices.Dim(0) {
		p.Replace(p.Add(byRow, append([]*graph.Value{x, column}, n.Inputs[2:]...)...))
	}
}
