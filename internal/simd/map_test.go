package simd

import (
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/bevrt/bevrt/tensor"
)

// everyMagnitude covers the float32 bit patterns evenly, and the range where functions bend densely.
func everyMagnitude() []float32 {
	values := []float32{0, 1, -1, float32(math.Inf(1)), float32(math.Inf(-1)), math.MaxFloat32, math.SmallestNonzeroFloat32}
	for bits := uint64(0); bits < 1<<32; bits += 40009 {
		values = append(values, math.Float32frombits(uint32(bits)))
	}
	for i := range 100001 {
		values = append(values, float32(i-50000)/4999)
	}
	return values
}

func TestMapIsAccurate(t *testing.T) {
	tolerance := tensor.Tolerance{Abs: 3e-45, Rel: 3e-7}
	for fn := Abs; int(fn) < len(unaries); fn++ {
		if fn == Swish {
			tolerance.Abs = 2e-7
		}
		values := everyMagnitude()
		want := make([]float32, len(values))
		for i, x := range values {
			want[i] = float32(unaries[fn](float64(x)))
		}
		for _, isa := range Available() {
			got := slices.Clone(values)
			for block := range slices.Chunk(got, 37) {
				Map(isa, fn, block, block)
			}
			if _, err := tolerance.Compare(tensor.Vector(got...), tensor.Vector(want...)); err != nil {
				t.Errorf("function %d on %v: %v", fn, isa, err)
			}
		}
	}
}

func TestHalvesConvertExactly(t *testing.T) {
	values := everyMagnitude()
	want := tensor.Vector(values...).To(tensor.Float16)
	for _, isa := range Available() {
		halves, back := tensor.New(tensor.Float16, len(values)), make([]float32, len(values))
		NarrowToHalves(isa, tensor.Cast[uint16](halves.Bytes()), values)
		WidenHalves(isa, back, tensor.Cast[uint16](halves.Bytes()))
		if _, err := (tensor.Tolerance{}).Compare(tensor.Vector(back...), want.To(tensor.Float32)); err != nil {
			t.Errorf("%v: %v", isa, err)
		}
	}
}

func TestMoveTouchesOnlyItsGrid(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		r := rand.New(rand.NewPCG(rapid.Uint64().Draw(t, "seed"), 0))
		rows, columns := 1+r.IntN(40), 1+r.IntN(40)
		grids := []Grid{
			{3, columns + 2, 1, true}, {3, 1, rows + 1, false}, {0, 2 * columns, 2, false}, {rows * columns, -columns, 1, false},
			{0, 48, 1, true}, {1, 1, 0, false}, {1, 0, 1, false},
		}
		src := smallIntegers(r, 4*41*41)
		for _, isa := range Available() {
			for _, to := range grids[:5] {
				for _, from := range grids {
					got, want := tensor.Aligned[float32](len(src)), make([]float32, len(src))
					for at := range rows * columns {
						i, j := at/columns, at%columns
						want[to.Offset+i*to.Row+j*to.Column] = src[from.Offset+i*from.Row+j*from.Column]
					}
					if Move(isa, got, to, src, from, rows, columns); !slices.Equal(got, want) {
						t.Fatalf("%v: %dx%d from %v to %v differs", isa, rows, columns, from, to)
					}
				}
			}
		}
	})
}
