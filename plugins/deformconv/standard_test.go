package deformconv_test

import (
	"testing"

	"github.com/bevrt/bevrt/ops"
	"github.com/bevrt/bevrt/ops/std"
	"github.com/bevrt/bevrt/plugins/optest"
	"github.com/bevrt/bevrt/tensor"
)

// standardNode is ONNX's operator as a composite, so that a case judges the Engine's plan for it.
type standardNode struct{ op std.DeformConv }

func (s standardNode) Expand(p ops.Patch) error {
	p.Replace(p.Add(s.op, p.Node().Inputs...))
	return nil
}

func TestStandardOperator(t *testing.T) {
	in := tensor.List{
		optest.Random(1, 2, 4, 4, 4), optest.Random(2, 2, 2, 2, 3), optest.Random(3, 2, 24, 2, 2), optest.Random(4, 2), optest.Random(5, 2, 12, 2, 2),
	}
	for _, c := range []struct {
		name string
		pads []int
		in   tensor.List
		fast bool
	}{
		{"with bias and mask", []int{1, 0, 1, 0}, in, true},
		{"with neither", []int{1, 0, 1, 0}, in[:3], true},
		{"uneven padding", []int{2, 0, 0, 0}, in, false},
	} {
		t.Run(c.name, func(t *testing.T) {
			op := std.DeformConv{Window: std.Window{Strides: []int{2, 1}, Dilations: []int{2, 1}, Pads: c.pads}, Group: 2, OffsetGroup: 2}
			want, err := ops.Evaluate(op, 1, c.in...)
			if err != nil {
				t.Fatal(err)
			}
			optest.Check(t, ops.Def{}, optest.Case{Op: standardNode{op}, In: c.in, Const: []int{1, 3}, Want: want, Fast: c.fast})
		})
	}
}
