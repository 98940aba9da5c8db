package fused

import (
	"math"
	"slices"

	"github.com/bevrt/bevrt/graph"
	"github.com/bevrt/bevrt/ops"
	"github.com/bevrt/bevrt/tensor"
)

// Attention is softmax(Scale·Q·K)·V along the keys, which need not store the scores.
// Its inputs are as the two products saw them: Q [...,M,D], K [...,D,N] and V [...,N,E],
// with the same leading axes. The output is [...,M,E].
type Attention struct {
	Scale float32
}

// Infer checks the three inputs against each other.
func (Attention) Infer(c *ops.Check) error {
	c.Arity(3, 3)
	q := c.Input(0, tensor.Float32, "[...,M,D]")
	k := c.Input(1, tensor.Float32, "[...,D,N]")
	v := c.Input(2, tensor.Float32, "[...,N,E]")
	if !c.Require(q.Rank() == k.Rank() && q.Rank() == v.Rank(), "the inputs differ in rank") {
		return c.Err()
	}
	shape := c.CloneShape(q.Shape)
	for axis := range len(shape) - 2 {
		for _, other := range [...]*graph.Value{k, v} {
			shape[axis] = c.Same(shape[axis], other.Dim(axis), "the leading extents")
		}
	}
	shape[len(shape)-1] = v.Dim(-1)
	c.Output(0, tensor.Float32, shape...)
	return c.Err()
}

// Reference works on one query at a time, in float64.
func (a Attention) Reference(c *ops.Call) error {
	queries, depth, keys, width := c.In(0).Dim(-2), c.In(0).Dim(-1), c.In(1).Dim(-1), c.In(2).Dim(-1)
	q, out, weights := ops.Input[float32](c, 0), ops.Output[float32](c, 0), ops.Scratch[float64](c, keys)
	if keys == 0 || len(out) == 0 {
		clear(out)
		return nil
	}
	for row := range len(out) / width {
		k, v := ops.Input[float32](c, 1)[row/queries*depth*keys:], ops.Input[float32](c, 2)[row/queries*keys*width:]
		for n := range weights {
			weights[n] = float64(a.Scale) * dot(q[row*depth:][:depth], k, n, keys)
		}
		largest, total := slices.Max(weights), 0.0
		for n, score := range weights {
			weights[n] = math.Exp(score - largest)
			total += weights[n]
		}
		for e := range width {
			out[row*width+e] = float32(dot(weights, v, e, width) / total)
		}
	}
	return nil
}

// dot multiplies a row by a column of a row-major matrix.
func dot[T tensor.Float](row []T, matrix []float32, column, columns int) float64 {
	sum := 0.0
	for i, x := range row {
		sum += float64(x) * float64(matrix[i*columns+column])
	}
	return sum
}

// Flops counts the two products.
func (Attention) Flops(inputs, outputs tensor.List) float64 {
	out, keys := outputs[0], inputs[1]
	return 2 * float64(out.Shape()[:out.Rank()-1].Size()) * float64(keys.Dim(-1)) * float64(keys.Dim(-2)+out.Dim(-1))
}
