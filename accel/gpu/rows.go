package gpu

import (
	_ "embed"
	"math/bits"
	"slices"

	"github.com/bevrt/bevrt/graph"
	"github.com/bevrt/bevrt/ops"
	"github.com/bevrt/bevrt/ops/std"
	"github.com/bevrt/bevrt/tensor"
)

//go:embed kernels/rows.cu
var rowsSource string

// teamFor returns how many threads share a number of turns: part of a warp, or a whole block.
func teamFor(turns int) int {
	if turns > 128 {
		return 256
	}
	return min(1<<bits.Len(uint(max(turns, 1)-1)), 32)
}

// matrixOf views a tensor as rows that span the given axes. It lies Pitched or dense.
func (r *Recorder) matrixOf(t *tensor.Tensor, spans func(axis int) bool) (matrix *tensor.Tensor, rows Extent) {
	length, others := 1, []axis(nil)
	for i, a := range r.axesOf(t, *t.Window()) {
		if spans(i) {
			length *= a.Capacity()
		} else {
			others = append(others, a)
		}
	}
	step := length
	if others = merged(inMemoryOrder(others)); len(others) > 0 && others[len(others)-1].capacity > 1 {
		step = others[len(others)-1].strides[0]
	}
	if rows = Fixed(sizeOfAxes(others)); len(others) == 1 { // else it has garbage rows among the true ones
		rows = others[0].Extent
	}
	return t.View(tensor.Strided([]int{rows.Capacity(), length}, []int{step, 1}, t.Window().Offset())), rows
}

// launchRows runs a function of rows.cu. Its vectors must suit the parameters too.
func (r *Recorder) launchRows(name string, spans func(axis int) bool, parameters tensor.List, template []any, args ...any) {
	in, rows := r.matrixOf(r.In(0), spans)
	out, _ := r.matrixOf(r.Out(0), spans)
	width := min(Width(-1, append(parameters, in, out)...), 8)
	team := teamFor(in.Dim(1) / width)
	r.Launch(Instance(rowsSource, name, append([]any{in, out, in.Dim(1), team, width}, template...)...), Threads(rows.Capacity()*team),
		append([]any{out, in, rows, out.Stride(0), in.Stride(0)}, args...)...)
}

func softmaxKernel(b *Build, axis int, log bool) Kernel {
	x, y := b.In(0), b.Out(0)
	if axis = std.Axis(axis, x.Rank()); x.Type != tensor.Float32 {
		return nil
	}
	if x.Dim(axis).Static() {
		b.Padded()
	}
	b.Follow(y, x)
	x.Layout, x.Overwritable = ops.Layout{Order: tensor.Innermost(x.Rank(), axis), Slack: ops.Pitched}, true
	y.Layout = x.Layout
	return KernelFunc(func(r *Recorder) error {
		r.launchRows("softmax", func(a int) bool { return a == axis }, nil, []any{log})
		return nil
	})
}

// normalisesRows reports whether the kernel takes a node: its parameters must be whole rows.
func normalisesRows(op std.LayerNormalization, x *graph.Value, parameters ...*graph.Value) bool {
	row := x.Shape[std.Axis(op.Axis, x.Rank()):]
	return x.Type == tensor.Float32 && row.Static() && !slices.ContainsFunc(parameters, func(v *graph.Value) bool {
		return v != nil && (v.Type != x.Type || v.Shape.Size() != row.Size() || v.Rank() < len(row) || !slices.Equal(v.Shape[v.Rank()-len(row):], row))
	})
}

func valueOf(operand *ops.Operand) *graph.Value {
	if operand == nil {
		return nil
	}
	return operand.Value
}

// normOfSum normalises the sum of inputs 0 and 3, which have one shape. Between small layers
// a launch costs more than the addition does.
type normOfSum struct{ norm std.LayerNormalization }

func (normOfSum) String() string { return "Add+LayerNormalization" }

func (normOfSum) Infer(c *ops.Check) error {
	c.Like(0, c.In(0))
	return c.Err()
}

func (op normOfSum) Reference(c *ops.Call) error {
	sum, err := ops.Evaluate(std.Binary{Fn: std.Add}, 1, c.In(0), c.In(3))
	if err == nil {
		sum, err = ops.Evaluate(op.norm, 1, sum[0], c.In(1), c.In(2))
	}
	if err != nil {
		return err
	}
	return c.Set(0, sum[0])
}

func fuseNormOfSum(p ops.Patch) error {
	n := p.Node()
	norm, ok := n.Op.(std.LayerNormalization)
	if !ok || len(n.Outputs) != 1 || !n.Inputs[0].Ranked || !normalisesRows(norm, n.Inputs[0], n.Inputs[1:]...) {
		return nil
	}
	if add, sum, ok := ops.Producer[std.Binary](n.Inputs[0]); ok && add.Fn == std.Add && p.Uses(n.Inputs[0]) == 1 && slices.Equal(sum.Inputs[0].Shape, sum.Inputs[1].Shape) {
		x, addend := sum.Inputs[0], sum.Inputs[1]
		if x.Const != nil {
			x, addend = addend, x
		}
		p.Replace(p.Add(normOfSum{norm}, x, n.Inputs[1], n.Input(2), addend))
	}
	return nil
}

func layerNormKernel(b *Build, op std.LayerNormalization) Kernel {
	x, y := b.In(0), b.Out(0)
	axis := std.Axis(op.Axis, x.Rank())
	row := x.Shape[axis:]
	if b.Out(1) != nil || b.Out(2) != nil || !normalisesRows(op, x.Value, valueOf(b.In(1)), valueOf(b.In(2))) {
		return nil
	}
	b.Padded()
	b.Follow(y, x)
	if x.Overwritable = true; len(row) == 1 {
		x.Layout = ops.Layout{Order: rowOrder(x), Slack: ops.Pitched}
		y.Layout = x.Layout
	}
	if addend := b.In(3); addend != nil {
		x.Layout.Slack = ops.Dense
		addend.Layout, addend.Storage = x.Layout, x.Storage
	}
	return KernelFunc(func(r *Recorder) error {
		var parameters tensor.List
		for _, t := range r.Inputs()[1:] { // the addend too
			if t != nil {
				parameters = append(parameters, t.View(tensor.Strided([]int{t.Size()}, []int{1}, t.Window().Offset())))
			}
		}
		r.launchRows("layer_norm", func(a int) bool { return a >= axis }, parameters, nil, r.In(1), r.In(2), r.In(3), op.Epsilon)
		return nil
	})
}

// rowOrder keeps the order in which an input's rows lie, and has its last axis innermost.
func rowOrder(in *ops.Operand) []int {
	last := in.Rank() - 1
	return append(slices.DeleteFunc(in.Window.Order(), func(axis int) bool { return axis == last }), last)
}
