package bevpool_test

import (
	"testing"

	"github.com/bevrt/bevrt/plugins/bevpool"
	"github.com/bevrt/bevrt/plugins/optest"
	"github.com/bevrt/bevrt/tensor"
)

func TestQuickCumsum(t *testing.T) {
	op := bevpool.QuickCumsum{Batch: 2, Depth: 1, Height: 1, Width: 2}
	geometry := tensor.Of([]int32{0, 1, 0, 0, 0, 1, 0, 0, 0, 0, 0, 1}, 3, 4)
	in, want := tensor.List{features(), geometry, ints(2, 1), ints(0, 2)}, grid([]int{2, 1, 1, 2, 2}, 0, 0, 3, 30, 4, 40, 0, 0)
	optest.Run(t, bevpool.QuickCumsumDef, []optest.Case{
		{Name: "lengths come before starts", Op: op, In: in, Want: want},
		{Name: "geometry as floats", Op: op, In: with(in, 1, geometry.To(tensor.Float32)), Want: want},
		{Name: "outside the grid", Op: bevpool.QuickCumsum{Batch: 2, Depth: 1, Height: 2, Width: 1}, In: in, WantErr: "cell [0 0 0 1], outside the grid"},
		{Name: "wrong geometry", Op: op, In: with(in, 1, features()), WantErr: "the geometry is float32[3,2], want [K,4]"},
		{Name: "no starts", Op: op, In: in[:3], WantErr: "it needs 4 inputs"},
	})
}

func TestV2(t *testing.T) {
	depth, feat := tensor.Of([]float32{0.5, 3, 7, 0, 0, 2}, 1, 2, 1, 3), tensor.Of([]float32{1, 10, 2, 20, 4, 40}, 1, 1, 3, 2)
	optest.Check(t, bevpool.V2Def, optest.Case{
		Op:   bevpool.V2{Height: 1, Width: 3},
		In:   tensor.List{depth, feat, ints(0, 5, 1), ints(0, 2, 1), ints(2, 2, 0), ints(0, 2), ints(2, 1)},
		Want: grid([]int{1, 1, 3, 2}, 6, 60, 0, 0, 8.5, 85),
	})
}
