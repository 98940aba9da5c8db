package std

import (
	"fmt"
	"slices"

	"github.com/bevrt/bevrt/graph"
	"github.com/bevrt/bevrt/ops"
	"github.com/bevrt/bevrt/tensor"
)

// builder is the notation in which a composite writes its formula.
type builder struct{ ops.Patch }

// operands checks a composite's number of inputs and returns them. Unless most is
// ops.Many the list has that length, with nil for those left out.
func operands(p ops.Patch, least, most int) (builder, []*graph.Value, error) {
	in := slices.Clone(p.Node().Inputs)
	if len(in) > most {
		return builder{}, nil, fmt.Errorf("it has %d inputs, want at most %d", len(in), most)
	}
	for i := range least {
		if p.Node().Input(i) == nil {
			return builder{}, nil, fmt.Errorf("input %d is missing", i)
		}
	}
	if most != ops.Many {
		in = append(in, make([]*graph.Value, most-len(in))...)
	}
	return builder{p}, in, nil
}

// rankedOperands is [operands] for a formula that depends on the inputs' types and ranks.
func rankedOperands(p ops.Patch, least, most int) (builder, []*graph.Value, error) {
	if i := slices.IndexFunc(p.Node().Inputs, func(v *graph.Value) bool { return v != nil && !known(v) }); i >= 0 {
		return builder{}, nil, fmt.Errorf("the type and rank of input %d must be known when the model is loaded", i)
	}
	return operands(p, least, most)
}

func known(v *graph.Value) bool { return v != nil && v.Ranked && v.Type != tensor.Undefined }

func constantInts(v *graph.Value) ([]int, bool) {
	if v == nil || v.Const == nil || !tensor.Integers.Has(v.Type) {
		return nil, false
	}
	return tensor.Cast[int](tensor.Values[int64](v.Const)), true
}

func isZero(v *graph.Value) bool {
	return v != nil && v.Const != nil && v.Const.Size() == 1 && element[float64](v.Const, 0) == 0
}

// checkRank requires an input to have a rank from least to most.
func checkRank(in []*graph.Value, i, least, most int) error {
	switch rank := in[i].Rank(); {
	case rank < least:
		return fmt.Errorf("input %d is %v, want a rank of at least %d", i, in[i].Shape, least)
	case rank > most:
		return fmt.Errorf("input %d is %v, want a rank of at most %d", i, in[i].Shape, most)
	}
	return nil
}

// checkAxis is [Axis] with its range checked.
func checkAxis(axis, rank int) (int, error) {
	if axis < -rank || axis >= rank {
		return 0, fmt.Errorf("axis %d is out of range for rank %d", axis, rank)
	}
	return Axis(axis, rank), nil
}

// become replaces the node by another operator with the same number of outputs.
func become(p ops.Patch, op any, inputs ...*graph.Value) error {
	return builder{p}.result(p.AddN(op, len(p.Node().Outputs), inputs...)...)
}

// result replaces the node by as many of the values as it has outputs.
func (b builder) result(values ...*graph.Value) error {
	outputs := b.Node().Outputs
	for i, v := range outputs {
		if v != nil && (i >= len(values) || values[i] == nil) {
			return fmt.Errorf("the operator has no output %d", i)
		}
	}
	b.Replace(values[:min(len(values), len(outputs))]...)
	return nil
}

// wants reports whether the node has output i.
func (b builder) wants(i int) bool { return i < len(b.Node().Outputs) && b.Node().Outputs[i] != nil }

func (b builder) ints(values ...int) *graph.Value {
	return b.Const(tensor.Vector(slices.Clone(tensor.Cast[int64](values))...))
}

// number returns a scalar to combine with another value. Beside a half it is a float32,
// so that it is not rounded; the result's type is then that of the first operand.
func (b builder) number(value float64, like *graph.Value) *graph.Value {
	if like.Type == tensor.Undefined {
		return b.Add(castLike{}, b.Const(tensor.Scalar(value)), like)
	}
	return b.Const(tensor.Scalar(value).To(arithmeticType(like)))
}

// arithmeticType is the type in which a value takes part in arithmetic.
func arithmeticType(v *graph.Value) tensor.Type {
	if tensor.Halves.Has(v.Type) {
		return tensor.Float32
	}
	return v.Type
}

func (b builder) unary(fn UnaryFn, x *graph.Value) *graph.Value { return b.Add(Unary{Fn: fn}, x) }

func (b builder) binary(fn BinaryFn, x, y *graph.Value) *graph.Value {
	return b.Add(Binary{Fn: fn}, x, y)
}

// scaled multiplies by a factor, unless it is 1.
func (b builder) scaled(x *graph.Value, factor float64) *graph.Value {
	if factor == 1 {
		return x
	}
	return b.binary(Mul, x, b.number(factor, x))
}

// plus adds y, unless it is nil.
func (b builder) plus(x, y *graph.Value) *graph.Value {
	if y == nil {
		return x
	}
	return b.binary(Add, x, y)
}

func (b builder) cast(x *graph.Value, to tensor.Type) *graph.Value {
	if x == nil || x.Type == to {
		return x
	}
	return b.Add(Cast{To: to}, x)
}

// reshape takes extents as Reshape does: 0 keeps one and -1 is the rest.
func (b builder) reshape(x *graph.Value, shape ...int) *graph.Value {
	return b.Add(Reshape{}, x, b.ints(shape...))
}

func (b builder) reshapeLike(x, like *graph.Value) *graph.Value {
	return b.reshapeTo(x, b.Add(Shape{}, like))
}

// reshapeTo joins the parts of a shape that may only be known at run time.
func (b builder) reshapeTo(x *graph.Value, parts ...*graph.Value) *graph.Value {
	return b.Add(Reshape{AllowZero: true}, x, b.concat(0, parts...))
}

// extents lists those of x's axes from first up to, but without, end.
func (b builder) extents(x *graph.Value, first, end int) *graph.Value {
	return b.Add(Shape{first, &end}, x)
}

// merge makes one axis of those from first up to, but without, end.
func (b builder) merge(x *graph.Value, first, end int) *graph.Value {
	if end-first == 1 {
		return x
	}
	return b.reshapeTo(x, b.extents(x, 0, first), b.ints(-1), b.extents(x, end, tensor.MaxRank))
}

// pick is Gather with one index, which drops the axis.
func (b builder) pick(x *graph.Value, axis, index int) *graph.Value {
	return b.Add(Gather{axis}, x, b.Const(tensor.Scalar(int64(index))))
}

// upTo counts from 0 to a scalar.
func (b builder) upTo(limit *graph.Value) *graph.Value {
	return b.Add(Range{}, b.number(0, limit), limit, b.number(1, limit))
}

// coordinates counts along one axis of x.
func (b builder) coordinates(x *graph.Value, axis int) *graph.Value {
	return b.upTo(b.pick(b.Add(Shape{}, x), 0, axis))
}

// diagonals is the matrix of column minus row over two axes of x.
func (b builder) diagonals(x *graph.Value, rows, columns int) *graph.Value {
	return b.binary(Sub, b.coordinates(x, columns), b.unsqueeze(b.coordinates(x, rows), 1))
}

// keep replaces x by a number wherever the condition is false.
func (b builder) keep(condition, x *graph.Value, otherwise float64) *graph.Value {
	return b.Add(Where{}, condition, x, b.number(otherwise, x))
}

func (b builder) concat(axis int, parts ...*graph.Value) *graph.Value {
	return b.Add(Concat{axis}, parts...)
}

func (b builder) transpose(x *graph.Value, perm ...int) *graph.Value {
	return b.Add(Transpose{Perm: perm}, x)
}

func (b builder) unsqueeze(x *graph.Value, axes ...int) *graph.Value {
	if len(axes) == 0 {
		return x
	}
	return b.Add(Unsqueeze{Axes: axes}, x)
}

func (b builder) slice(x *graph.Value, axis, start, end, step int) *graph.Value {
	return b.Add(Slice{}, x, b.ints(start), b.ints(end), b.ints(axis), b.ints(step))
}

// along shapes a vector so that it broadcasts along an axis of a tensor of the given rank.
func (b builder) along(vector *graph.Value, axis, rank int) *graph.Value {
	return b.unsqueeze(vector, count(1, rank-axis)...)
}

// reduce keeps the reduced axes.
func (b builder) reduce(fn ReduceFn, x *graph.Value, axes ...int) *graph.Value {
	return b.Add(Reduce{Fn: fn, Axes: axes, KeepDims: true, NoopWithEmptyAxes: len(axes) == 0}, x)
}

// count lists the integers from first up to, but without, end.
func count(first, end int) []int {
	var list []int
	for i := first; i < end; i++ {
		list = append(list, i)
	}
	return list
}
