package gpu

import (
	_ "embed"
	"math/bits"
	"slices"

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

func layerNormKernel(b *Build, op std.LayerNormalization) Kernel {
	x, y := b.In(0), b.Out(0)
	axis := std.Axis(op.Axis, x.Rank())
	row := x.Shape[axis:]
	misfit := func(in *ops.Operand) bool {
		return in != nil && (in.Type != tensor.Float32 || in.Shape.Size() != row.Size() || in.Rank() < len(row) || !slices.Equal(in.Shape[in.Rank()-len(row):], row))
	}
	if x.Type != tensor.Float32 || b.Out(1) != nil || b.Out(2) != nil || !row.Static() || slices.ContainsFunc(b.Inputs[1:], misfit) {
		return nil
	}
	b.Padded()
	b.Follow(y, x)
	if x.Overwritable = true; len(row) == 1 {
		x.Layout = ops.Layout{Order: rowOrder(x), Slack: ops.Pitched}
		y.Layout = x.Layout
	}
	return KernelFunc(func(r *Recorder) error {
		var parameters tensor.List
		for _, t := range r.Inputs()[1:] {
			if t != nil {
				parameters = append(parameters, t.View(tensor.Strided([]int{t.Size()}, []int{1}, t.Window().Offset())))
			}
		}
		r.launchRows("layer_norm", func(a int) bool { return a >= axis }, parameters, nil, r.In(1), r.In(2), op.Epsilon)
		return nil
	})
}

// rowOrder keeps the order in which an input's rows lie, and has its last axis innermost.
func rowOrder(in *ops.Operand) []int {
	last := in.Rank() - 1
	return append(slices.DeleteFunc(in.Window.Order(), func(axis int) bool { return axis == last }), last)
}
