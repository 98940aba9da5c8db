package trt

import (
	"math"

	"github.com/bevrt/bevrt/ops"
	"github.com/bevrt/bevrt/tensor"
)

// Inverse inverts each matrix of [...,n,n]. A singular one gives infinities or NaN, not an error.
type Inverse struct{}

// Infer requires square matrices.
func (Inverse) Infer(c *ops.Check) error {
	c.Arity(1, 1)
	c.Like(0, c.Input(0, tensor.Float32, "[...,n,n]"))
	return c.Err()
}

// Reference turns [A | I] into [I | A⁻¹], in float64.
func (Inverse) Reference(c *ops.Call) error {
	n := c.In(0).Dim(-1)
	m := augmented{ops.Scratch[float64](c, 2*n*n), n}
	for first := 0; first < c.In(0).Size(); first += n * n {
		clear(m.data)
		for i := range n {
			tensor.Load(m.row(i)[:n], c.In(0), first+i*n)
			m.row(i)[n+i] = 1
		}
		for column := range n {
			m.eliminate(column)
		}
		for i := range n {
			tensor.Store(c.Out(0), first+i*n, m.row(i)[n:])
		}
	}
	return nil
}

// augmented is n rows of 2n values.
type augmented struct {
	data []float64
	n    int
}

func (m augmented) row(i int) []float64 { return m.data[2*m.n*i:][:2*m.n] }

// eliminate makes a column that of the identity, pivoting on its largest remaining element.
func (m augmented) eliminate(column int) {
	pivot, largest := m.row(column), m.row(column)
	for i := column + 1; i < m.n; i++ {
		if math.Abs(m.row(i)[column]) > math.Abs(largest[column]) {
			largest = m.row(i)
		}
	}
	divisor := largest[column]
	for j, x := range largest {
		largest[j] = pivot[j]
		pivot[j] = x / divisor
	}
	for i := range m.n {
		if row := m.row(i); i != column {
			factor := row[column]
			for j, x := range pivot {
				row[j] -= float64(factor * x) // if fused, equal rows would not cancel
			}
		}
	}
}
