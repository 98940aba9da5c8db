package core_test

import (
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/bevrt/bevrt/accel"
	"github.com/bevrt/bevrt/ops"
	"github.com/bevrt/bevrt/plugins/optest"
	"github.com/bevrt/bevrt/plugins/sparse/internal/sparsetest"
	"github.com/bevrt/bevrt/tensor"
)

// Features and weights are whole steps, at most 8 bits of them, so neither precision may lose anything.
func TestNarrowConv(t *testing.T) {
	for _, precision := range []accel.Precision{accel.Int8, accel.BF16} {
		t.Run(string(precision), func(t *testing.T) {
			optest.Need(t, precision)
			optest.Property(t, ops.Def{}, func(t *rapid.T) optest.Case {
				p := sparsetest.Draw(t, 30, modes...)
				m, in, out := mappingOf(t, evaluator{t}, p), optest.Extent(t, "in", 70), optest.Extent(t, "out", 70)
				q := ops.Quantizer{Step: 1. / 128, Low: -128, High: 127}
				onSteps := func(shape ...int) *tensor.Tensor {
					values := optest.Uniform(optest.Seed(t), -1, 1, shape...)
					for i, x := range tensor.Data[float32](values) {
						tensor.Data[float32](values)[i] = q.Round(x)
					}
					return values
				}
				op := m.Conv
				op.Calibration = &ops.Quantization{Input: q, WeightSteps: slices.Repeat([]float32{q.Step}, out)}
				c := optest.Case{Op: op, In: m.Inputs(onSteps(p.Coords.Dim(0), in), onSteps(p.WeightShape(in, out)...), nil), Const: []int{1}, Fast: true, Precision: precision}
				if precision == accel.BF16 { // but an epilogue's scale goes into the weights before they are rounded
					c.Tolerance = tensor.Tolerance{Abs: 0.08, Rel: 1e-4}
				}
				return c
			})
		})
	}
}
