package tensor_test

import (
	"errors"
	"math"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/bevrt/bevrt/internal/seeded"
	"github.com/bevrt/bevrt/tensor"
)

func TestOfSharesMemory(t *testing.T) {
	values := []float32{1, 2, 3, 4, 5, 6}
	x := tensor.Of(values, 2, 3)
	tensor.Data[float32](x)[4] = 50
	if values[4] != 50 || x.String() != "float32[2,3]" || x.Dim(-1) != 3 || x.Stride(0) != 3 {
		t.Errorf("got %v over %v", x, values)
	}
	if tensor.Data[int32](x) != nil || tensor.Data[float32](nil) != nil {
		t.Error("Data of the wrong type or of no tensor is not nil")
	}
}

func TestBadTensorsCarryTheirError(t *testing.T) {
	for want, x := range map[string]*tensor.Tensor{
		"needs 6 float32 elements": tensor.Of([]float32{1}, 2, 3),
		"negative extent":          tensor.New(tensor.Int8, -1),
		"above the limit of 1099":  tensor.New(tensor.Int8, 1<<32, 0, 1<<32),
		"rank 17":                  tensor.New(tensor.Int8, make([]int, 17)...),
		"type 8 is not supported":  tensor.New(8, 1),
		"download it first":        tensor.Wrap(tensor.Int8, tensor.DeviceStorage("cuda:0", 256, 1), 1).Clone(),
		"is nil":                   nil,
		"has no type":              {},
	} {
		if err := x.Err(); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestConvert(t *testing.T) {
	floats := tensor.Vector[float32](-1.75, 0, 2049, 65520)
	if got := tensor.Data[int32](floats.To(tensor.Int32)); !slices.Equal(got, []int32{-1, 0, 2049, 65520}) {
		t.Errorf("int32: %v", got)
	}
	if got := tensor.Data[bool](floats.To(tensor.Bool)); !slices.Equal(got, []bool{true, false, true, true}) {
		t.Errorf("bool: %v", got)
	}
	// 2049 is a tie, and 65520 the first value that overflows.
	if got := tensor.Data[tensor.F16](floats.To(tensor.Float16)); !slices.Equal(got, []tensor.F16{0xbf00, 0, 0x6800, 0x7c00}) {
		t.Errorf("float16: %x", got)
	}
	if got := tensor.Values[float64](floats.To(tensor.BFloat16)); !slices.Equal(got, []float64{-1.75, 0, 2048, 65536}) {
		t.Errorf("bfloat16: %v", got)
	}
	if got := tensor.ToBF16(math.Float32frombits(0x7f800001)).Float32(); !math.IsNaN(float64(got)) {
		t.Errorf("NaN became %v", got)
	}
	if got := tensor.Data[float64](tensor.Scalar[uint64](1 << 63).To(tensor.Float64)); got[0] != 1<<63 {
		t.Errorf("uint64: %v", got)
	}
	if got := tensor.Data[int8](tensor.Scalar[int64](1<<60 + 200).To(tensor.Int8)); got[0] != -56 {
		t.Errorf("wrapping: %v", got)
	}
}

func TestCompare(t *testing.T) {
	nan, inf := float32(math.NaN()), float32(math.Inf(1))
	tolerance, want := tensor.Tolerance{Abs: 0.1, Rel: 0.01}, tensor.Of([]float32{100, nan, inf, 1}, 2, 2)
	if gap, err := tolerance.Compare(tensor.Of([]float32{101, nan, inf, 1}, 2, 2), want); err != nil || gap != 1 {
		t.Errorf("got %v, %v", gap, err)
	}
	var mismatch *tensor.Mismatch
	_, err := tolerance.Compare(tensor.Of([]float32{100, 0, 1e38, nan}, 2, 2), want)
	if !errors.As(err, &mismatch) || mismatch.Count != 3 || !mismatch.Index.Equal(tensor.Shape{0, 1}) {
		t.Errorf("got %v", err)
	}
	if _, err := (tensor.Tolerance{Abs: 9}).Compare(tensor.Scalar[int64](1<<60), tensor.Scalar[int64](1<<60+1)); err == nil {
		t.Error("integers matched within a tolerance")
	}
	if _, err := tolerance.Compare(tensor.New(tensor.Float32, 4), want); err == nil {
		t.Error("different shapes matched")
	}
}

// positions lists where a window's elements lie, in row-major order, from the definition.
func positions(w tensor.Window) []int32 {
	list := make([]int32, w.Size())
	for i := range list {
		at := w.Offset()
		for axis, rest := w.Rank()-1, i; axis >= 0; axis-- {
			at += rest % w.Shape()[axis] * w.Strides()[axis]
			rest /= w.Shape()[axis]
		}
		list[i] = int32(at)
	}
	return list
}

// drawView returns a transposed, sliced and broadcast view of a tensor that holds its own positions.
func drawView(t *rapid.T) *tensor.Tensor {
	shape := rapid.SliceOfN(rapid.IntRange(1, 4), 0, 5).Draw(t, "shape")
	w := tensor.RowMajor(shape...)
	base := tensor.Of(positions(w), shape...)
	w = w.Transpose(rapid.Permutation(w.Order()).Draw(t, "perm"))
	for axis, extent := range w.Shape() {
		start, step := rapid.IntRange(0, extent-1).Draw(t, "start"), rapid.SampledFrom([]int{0, 0, 1, 2, -1}).Draw(t, "step")
		if step > 0 {
			w = w.Slice(axis, start, (extent-start+step-1)/step, step)
		} else if step < 0 {
			w = w.Slice(axis, start, start+1, step)
		}
	}
	if rapid.Bool().Draw(t, "broadcast") {
		w = w.Broadcast(append([]int{2}, w.Shape()...))
	}
	return base.View(w)
}

func TestCopyFollowsAnyWindows(t *testing.T) {
	seeded.Check(t, func(t *rapid.T) {
		view := drawView(t)
		dense := tensor.RowMajor(view.Shape()...)
		target := tensor.New(tensor.Int32, view.Shape()...).View(tensor.Ordered(view.Shape(), rapid.Permutation(dense.Order()).Draw(t, "order")))
		tensor.Copy(target, view)
		for i, at := range positions(*target.Window()) {
			if got, want := tensor.Data[int32](target)[at], positions(*view.Window())[i]; got != want {
				t.Fatalf("element %d is %d, want %d", i, got, want)
			}
		}
		if w := target.Window(); !w.Dense(w.Order()) {
			t.Fatalf("strides %v are not dense in their own order", w.Strides())
		}
	})
}

func TestReshapeKeepsTheSequence(t *testing.T) {
	seeded.Check(t, func(t *rapid.T) {
		w := *drawView(t).Window()
		shape := tensor.Shape{}
		for left := w.Size(); left > 1; left /= shape[len(shape)-1] {
			shape = append(shape, rapid.SampledFrom(divisors(left)).Draw(t, "extent"))
			if len(shape) == tensor.MaxRank {
				t.Skip()
			}
		}
		reshaped, ok := w.Reshape(shape)
		if ok && !slices.Equal(positions(reshaped), positions(w)) {
			t.Fatalf("%v by %v became %v by %v", w.Shape(), w.Strides(), shape, reshaped.Strides())
		}
		if _, ok := w.Reshape(append(tensor.Shape{1}, w.Shape()...)); !ok {
			t.Fatal("adding an axis is always a view")
		}
	})
}

func TestChannelsLastFlattensItsPixelsAsAView(t *testing.T) {
	w := tensor.Ordered(tensor.Shape{2, 8, 3, 5}, tensor.ChannelsLast(4))
	if flat, ok := w.Reshape(tensor.Shape{2, 8, 15}); !ok || !slices.Equal(flat.Strides(), []int{120, 1, 8}) {
		t.Errorf("got %v, %v", flat.Strides(), ok)
	}
	if _, ok := w.Reshape(tensor.Shape{2, 120}); ok {
		t.Error("channels and pixels merged")
	}
}

func divisors(n int) (list []int) {
	for d := n; d > 0; d-- {
		if n%d == 0 {
			list = append(list, d)
		}
	}
	return list
}
