package gorgonia_test

import (
	"context"
	"fmt"
	"strings"
	"testing"

	gt "gorgonia.org/tensor"

	"github.com/bevrt/bevrt"
	"github.com/bevrt/bevrt/compat/gorgonia"
	"github.com/bevrt/bevrt/tensor"
)

func Example() {
	engine, err := bevrt.Open("../../testdata/awkward/valid/duplicate_outputs/model.onnx") // a sigmoid
	if err != nil {
		panic(err)
	}
	defer func() { _ = engine.Close() }()

	x, err := gorgonia.From(gt.New(gt.WithShape(2, 3), gt.WithBacking([]float32{-2, -1, 0, 1, 2, 3})))
	if err != nil {
		panic(err)
	}
	out, err := engine.Run(context.Background(), bevrt.Inputs{"x": x})
	if err != nil {
		panic(err)
	}
	score, err := gorgonia.To(out["score"])
	if err != nil {
		panic(err)
	}
	fmt.Printf("%v %.2f\n", score.Shape(), score.Float32s())
	// Output: (2, 3) [0.12 0.27 0.50 0.73 0.88 0.95]
}

func TestRoundTripSharesMemory(t *testing.T) {
	for typ := range tensor.BFloat16 {
		if !(tensor.Any &^ tensor.Halves).Has(typ) {
			continue
		}
		for _, shape := range []tensor.Shape{{}, {1}, {3}, {1, 1}, {3, 1}, {1, 3}, {2, 1, 3}} {
			ours := tensor.New(typ, shape...)
			theirs, err := gorgonia.To(ours)
			if err != nil {
				t.Fatal(err)
			}
			back, err := gorgonia.From(theirs)
			if err != nil || back.String() != ours.String() || &back.Bytes()[0] != &ours.Bytes()[0] || !back.Window().Dense(nil) {
				t.Errorf("%v comes back as %v, or as a copy: %v", ours, back, err)
			}
		}
	}
}

// Gorgonia's own At says what a view holds.
func TestViews(t *testing.T) {
	counting := func(shape ...int) *gt.Dense {
		return gt.New(gt.WithShape(shape...), gt.WithBacking(gt.Range(gt.Int, 0, tensor.Shape(shape).Size())))
	}
	slice := func(of *gt.Dense, slices ...gt.Slice) gt.Tensor {
		view, err := of.Slice(slices...)
		if err != nil {
			t.Fatal(err)
		}
		return view
	}
	transposed := func(of *gt.Dense) *gt.Dense {
		if err := of.T(); err != nil {
			t.Fatal(err)
		}
		return of
	}
	for name, view := range map[string]gt.Tensor{
		"rows":                 slice(counting(4, 5), gt.S(1, 3)),
		"a column":             slice(counting(4, 5), nil, gt.S(2)),
		"one element":          slice(counting(4, 5), gt.S(3), gt.S(2)),
		"steps":                slice(counting(4, 6, 3), gt.S(1, 3), gt.S(0, 6, 2)),
		"transposed":           transposed(counting(2, 3, 4)),
		"a transposed row":     transposed(counting(1, 4)),
		"slice of a transpose": slice(transposed(counting(4, 5)), gt.S(1, 4)),
		"column-major":         gt.New(gt.WithShape(2, 3), gt.AsFortran([]int{0, 1, 2, 3, 4, 5})),
	} {
		ours, err := gorgonia.From(view)
		if err != nil {
			t.Errorf("%s: %v", name, err)
			continue
		}
		index := make([]int, ours.Rank())
		for _, got := range tensor.Values[int64](ours) {
			if want, err := view.At(index...); want != int(got) {
				t.Errorf("%s: element %v is %d, want %v (%v)", name, index, got, want, err)
			}
			ours.Shape().Next(index)
		}
	}
}

func TestWhatCannotBeHeld(t *testing.T) {
	check := func(want string, err error) {
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("the error is %v, want one with %q", err, want)
		}
	}
	matrix := tensor.New(tensor.Float32, 2, 3)
	for want, ours := range map[string]*tensor.Tensor{
		"nil":         nil,
		"float16":     tensor.New(tensor.Float16, 2),
		"no elements": tensor.New(tensor.Float32, 0, 4),
		"strided":     matrix.View(matrix.Window().Transpose([]int{1, 0})),
		"cuda:0":      tensor.Wrap(tensor.Float32, tensor.DeviceStorage("cuda:0", 256, 4)),
	} {
		_, err := gorgonia.To(ours)
		check(want, err)
	}
	for want, theirs := range map[string]gt.Tensor{
		"nil":       (*gt.Dense)(nil),
		"no type":   new(gt.Dense),
		"string":    gt.New(gt.WithBacking([]string{"a", "b"})),
		"complex64": gt.New(gt.WithBacking([]complex64{1, 2})),
		"masked":    gt.New(gt.WithBacking([]float32{1, 2}, []bool{true, false})),
		"*Dense":    gt.CSRFromCoord(gt.Shape{2, 2}, []int{0}, []int{1}, []float32{1}),
	} {
		_, err := gorgonia.From(theirs)
		check(want, err)
	}
}
