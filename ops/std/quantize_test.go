package std_test

import (
	"testing"

	"github.com/bevrt/bevrt/ops"
	"github.com/bevrt/bevrt/ops/std"
	"github.com/bevrt/bevrt/plugins/optest"
	"github.com/bevrt/bevrt/tensor"
)

func TestDequantizeAlongTheLastAxis(t *testing.T) {
	const columns = 2500 // more than are taken at a time
	x, scales, want := make([]int8, 2*columns), make([]float32, columns), make([]float32, 2*columns)
	for i := range x {
		x[i], scales[i%columns] = int8(i), float32(1+i%columns)
		want[i] = float32(x[i]) * scales[i%columns]
	}
	optest.Check(t, ops.Def{}, optest.Case{
		Op: std.DequantizeLinear{Granularity: std.Granularity{Axis: 1}},
		In: tensor.List{tensor.Of(x, 2, columns), tensor.Vector(scales...)}, Want: tensor.List{tensor.Of(want, 2, columns)},
	})
}
