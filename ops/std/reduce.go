package std

import (
	"errors"
	"math"

	"github.com/bevrt/bevrt/graph"
	"github.com/bevrt/bevrt/ops"
	"github.com/bevrt/bevrt/tensor"
)

func reduceOps() []ops.Def {
	defs := []ops.Def{
		define("ArgMax", ArgReduce{KeepDims: true}),
		define("ArgMin", ArgReduce{Min: true, KeepDims: true}),
		define("CumSum", Cumulative{}).Since(11),
		define("CumProd", Cumulative{Product: true}).Since(26),
	}
	for fn := ReduceSum; fn <= ReduceLogSumExp; fn++ {
		defs = append(defs, define(fn.String(), Reduce{Fn: fn, KeepDims: true}))
	}
	return defs
}

// ReduceFn is a way to make one element of many.
type ReduceFn uint8

// The functions of [Reduce], named as in ONNX.
const (
	ReduceSum ReduceFn = iota + 1
	ReduceMean
	ReduceMax
	ReduceMin
	ReduceProd
	ReduceSumSquare
	ReduceL1
	ReduceL2
	ReduceLogSum
	ReduceLogSumExp
)

func (f ReduceFn) String() string {
	return "Reduce" + [...]string{"", "Sum", "Mean", "Max", "Min", "Prod", "SumSquare", "L1", "L2", "LogSum", "LogSumExp"}[f]
}

// Reduce combines the elements along some axes. A node has a second input, the axes,
// only if they are not known at load.
type Reduce struct {
	Fn                ReduceFn
	Axes              []int `attr:"axes"`
	KeepDims          bool  `attr:"keepdims"`
	NoopWithEmptyAxes bool  `attr:"noop_with_empty_axes"`
}

func (r Reduce) String() string { return r.Fn.String() }

// Reduced returns the axes that a node with one input reduces.
func (r Reduce) Reduced(rank int) AxisSet {
	if len(r.Axes) == 0 && !r.NoopWithEmptyAxes {
		return 1<<rank - 1
	}
	return axisSet(r.Axes, rank)
}

// Expand moves constant axes into the operator.
func (r Reduce) Expand(p ops.Patch) error {
	if in := p.Node().Inputs; len(in) == 2 && r.Axes == nil {
		if axes, ok := constantInts(in[1]); ok || in[1] == nil {
			r.Axes = axes
			return become(p, r, in[0])
		}
	}
	return nil
}

// Infer drops the reduced axes, or leaves them with extent 1.
func (r Reduce) Infer(c *ops.Check) error {
	c.Arity(1, 2)
	x := c.Input(0, tensor.Any, "")
	if r.Fn != ReduceMax && r.Fn != ReduceMin {
		c.Input(0, tensor.Numbers, "")
	}
	var ok bool
	switch r.Axes, ok = listed(c, r.Axes, 1); {
	case !ok && r.KeepDims:
		return unknownExtents(c, x.Type, graph.Fixed(x.Rank()))
	case !ok:
		return unknownExtents(c, x.Type, c.In(1).Shape.Size().Map(func(n int) int { return x.Rank() - n }))
	}
	if checkAxes(c, r.Axes, x.Rank()); c.Err() == nil {
		c.Output(0, x.Type, reducedShape(c, x.Shape, r.Reduced(x.Rank()), r.KeepDims)...)
	}
	return c.Err()
}

func reducedShape(c *ops.Check, x graph.Shape, reduced AxisSet, keep bool) graph.Shape {
	shape := c.NewShape(0)
	for axis, d := range x {
		if !reduced.Has(axis) {
			shape = append(shape, d)
		} else if keep {
			shape = append(shape, graph.Fixed(1))
		}
	}
	return shape
}

// Reference folds each output's elements in row-major order.
func (r Reduce) Reference(c *ops.Call) error {
	if c.In(1) != nil {
		// With one axis listed for each, the result is a scalar and no shape rule sees them.
		r.Axes = c.Ints(1)
		for _, axis := range r.Axes {
			if _, err := checkAxis(axis, c.In(0).Rank()); err != nil {
				return err
			}
		}
		if r.Reduced(c.In(0).Rank()).Len() < len(r.Axes) {
			return errors.New("an axis is listed twice")
		}
	}
	typ := c.In(0).Type()
	if r.Fn >= ReduceL2 {
		typ = tensor.Float64
	}
	return byClass(r, c, typ, reduce[float64], reduce[int64], reduce[uint64])
}

func reduce[W tensor.Wide](r Reduce, c *ops.Call) error {
	x, length := innermost(c, c.In(0), r.Reduced(c.In(0).Rank()))
	together := max(block/max(length, 1), 1) // short rows are widened several at a time
	rows, results := ops.Scratch[W](c, together*length), ops.Scratch[W](c, c.Out(0).Size())
	var unread []W
	least, greatest := limits[W](x.Type())
	for i := range results {
		if len(unread) == 0 {
			unread = rows[:min(together, len(results)-i)*length]
			tensor.Load(unread, &x, i*length)
		}
		row := unread[:length]
		switch unread = unread[length:]; r.Fn {
		case ReduceMax:
			results[i] = fold(row, least, func(a, v W) W { return max(a, v) })
		case ReduceMin:
			results[i] = fold(row, greatest, func(a, v W) W { return min(a, v) })
		case ReduceMean:
			if length == 0 && !tensor.Floats.Has(x.Type()) {
				return ErrDivideByZero
			}
			results[i] = total(ReduceSum, row) / W(length)
		default:
			results[i] = total(r.Fn, row)
		}
	}
	tensor.Store(c.Out(0), 0, results)
	return nil
}

// innermost returns t's elements with the given axes moved last, and the size of those axes.
func innermost(c *ops.Call, t *tensor.Tensor, axes AxisSet) (moved tensor.Tensor, length int) {
	var buffer [tensor.MaxRank]int
	perm, length := buffer[:0], 1
	for axis := range t.Rank() {
		if !axes.Has(axis) {
			perm = append(perm, axis)
		}
	}
	for axis, extent := range t.Shape() {
		if axes.Has(axis) {
			perm, length = append(perm, axis), length*extent
		}
	}
	source := view(t, t.Window().Transpose(perm))
	if source.Window().Dense(nil) {
		return source, length
	}
	moved = scratchTensor(c, t.Type(), source.Shape())
	tensor.Copy(&moved, &source)
	return moved, length
}

func fold[W any](values []W, start W, f func(a, v W) W) W {
	for _, v := range values {
		start = f(start, v)
	}
	return start
}

func total[W tensor.Wide](fn ReduceFn, row []W) W {
	switch fn {
	case ReduceProd:
		return fold(row, 1, func(a, v W) W { return a * v })
	case ReduceSumSquare:
		return fold(row, 0, func(a, v W) W { return a + v*v })
	case ReduceL1:
		return fold(row, 0, func(a, v W) W { return a + magnitude(v) })
	case ReduceL2:
		return W(math.Sqrt(float64(total(ReduceSumSquare, row))))
	case ReduceLogSum:
		return W(math.Log(float64(total(ReduceSum, row))))
	case ReduceLogSumExp:
		peak := fold(row, W(math.Inf(-1)), func(a, v W) W { return max(a, v) })
		if math.IsInf(float64(peak), 0) {
			return peak
		}
		return peak + W(math.Log(float64(fold(row, 0, func(a, v W) W { return a + W(math.Exp(float64(v-peak))) }))))
	}
	return fold(row, 0, func(a, v W) W { return a + v })
}

func magnitude[W tensor.Wide](v W) W {
	if v < 0 {
		return -v
	}
	return v
}
