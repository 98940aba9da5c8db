package deformattn_test

import (
	"math"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/bevrt/bevrt/plugins/deformattn"
	"github.com/bevrt/bevrt/plugins/optest"
	"github.com/bevrt/bevrt/tensor"
)

func shapes(extents ...int64) *tensor.Tensor { return tensor.Of(extents, len(extents)/2, 2) }

// twoLevels has two items, queries, heads, channels and anchors, and four points a level.
func twoLevels() tensor.List {
	return tensor.List{
		optest.Uniform(1, -1, 1, 2, 16, 2, 2), shapes(3, 4, 2, 2), optest.Uniform(2, 0, 1, 2, 2, 1, 4),
		optest.Uniform(3, -1, 1, 2, 2, 2, 16), optest.Uniform(4, -2, 2, 2, 2, 2, 8),
	}
}

// twoLevelsResult comes from PyTorch's softmax and grid_sample.
var twoLevelsResult = tensor.Of([]float32{
	0.0770514, 0.108375, -0.0161585, -0.0381444, 0.111246, -0.283476, -0.22748, -0.51135,
	0.0117969, -0.159568, -0.198216, -0.262977, -0.260714, 0.241033, -0.311946, 0.0585018,
}, 2, 2, 2, 2)

func replaced(in tensor.List, i int, t *tensor.Tensor) tensor.List {
	return slices.Replace(in, i, i+1, t)
}

func TestAttention(t *testing.T) {
	// The anchor is on the first of two pixels. Point 0 moves to the second, and point 1 as given.
	secondPointAt := func(offset float32) tensor.List {
		return tensor.List{
			tensor.Of([]float32{4, 8}, 1, 2, 1, 1), tensor.Of([]int32{1, 2}, 1, 2), tensor.Of([]float32{0.25, 0.5}, 1, 1, 1, 2),
			tensor.Of([]float32{1, 0, offset, 0}, 1, 1, 1, 4), tensor.Of([]float32{500, 500}, 1, 1, 1, 2),
		}
	}
	one := func(value float32) tensor.List { return tensor.List{tensor.Of([]float32{value}, 1, 1, 1, 1)} }
	table := []int{deformattn.Shapes}
	optest.Run(t, deformattn.Def, []optest.Case{
		{Name: "as PyTorch", In: twoLevels(), Const: table, Want: tensor.List{twoLevelsResult}, Fast: true},
		{Name: "between pixels", In: secondPointAt(0.5), Want: one(7)},
		{Name: "half outside", In: secondPointAt(-0.5), Want: one(5)},
		{Name: "a point behind the camera keeps its share", In: secondPointAt(7e6), Want: one(4)},
		{Name: "NaN is outside", In: secondPointAt(float32(math.NaN())), Want: one(4)},
		{Name: "final weights", Op: deformattn.Attention{Normalized: true}, In: secondPointAt(0), Want: one(6000)},
		{Name: "too few pixels", In: replaced(twoLevels(), 1, shapes(3, 4, 1, 2)), Const: table, WantErr: "the levels have 14 pixels, but the value has 16"},
		{Name: "too many pixels, at run time", In: replaced(twoLevels(), 1, shapes(3, 4, 1<<40, 1<<40)), WantErr: "level 1 is 1099511627776 by"},
		{Name: "negative extents", In: replaced(twoLevels(), 1, shapes(-3, -4, 2, 2)), WantErr: "level 0 is -3 by -4"},
		{Name: "uneven levels", In: replaced(twoLevels(), 1, shapes(2, 4, 2, 2, 2, 2)), WantErr: "the same number of points"},
		{Name: "half an anchor", In: replaced(twoLevels(), 2, optest.Random(1, 2, 2, 1, 3)), WantErr: "(x, y) pairs"},
		{Name: "too few offsets", In: replaced(twoLevels(), 3, optest.Random(1, 2, 2, 2, 8)), WantErr: "twice its points differ: 8 and 16"},
		{Name: "other queries", In: replaced(twoLevels(), 4, optest.Random(1, 2, 3, 2, 8)), WantErr: "with Q = 2"},
	})
}

func TestMMCVAttention(t *testing.T) {
	in := func(starts ...int64) tensor.List {
		return tensor.List{
			optest.Uniform(1, -1, 1, 2, 16, 2, 2), shapes(3, 4, 2, 2), tensor.Vector(starts...),
			optest.Uniform(3, 0, 1, 2, 2, 2, 2, 4, 2), optest.Uniform(4, 0, 1, 2, 2, 2, 2, 4),
		}
	}
	optest.Run(t, deformattn.MMCVDef, []optest.Case{
		{Name: "as PyTorch", In: in(0, 12), Want: tensor.List{tensor.Of([]float32{
			0.345245, -0.413913, -0.547309, -0.730959, 0.2723, -0.70247, -0.866267, -1.41677,
			0.837927, -0.389525, -0.234908, 0.272155, 0.309011, 0.00333911, -0.895571, 0.928184,
		}, 2, 2, 4)}},
		{Name: "a level past the end", In: in(0, 13), WantErr: "level 1 is 2 by 2 from pixel 13"},
		{Name: "levels and points swapped", In: replaced(in(0, 12), 4, optest.Random(1, 2, 2, 2, 4, 2)), WantErr: "with L = 2"},
		{Name: "the other dialect's inputs", In: twoLevels(), WantErr: "want [N,Q,H,L,P,2]"},
	})
}

func TestKernelsMatchTheReference(t *testing.T) {
	optest.Property(t, deformattn.Def, func(t *rapid.T) optest.Case {
		upTo := func(label string, most int) int { return rapid.IntRange(1, most).Draw(t, label) }
		op := deformattn.Attention{Normalized: upTo("normalized", 3) == 3, Absolute: upTo("absolute", 3) == 3, Pooled: upTo("pooled", 2) == 2}
		var extents, starts []int64
		pixels := 0
		for range upTo("levels", 3) {
			height, width := upTo("height", 5), upTo("width", 5)
			extents, starts, pixels = append(extents, int64(height), int64(width)), append(starts, int64(pixels)), pixels+height*width
		}
		seed, batch, queries, heads := optest.Seed(t), upTo("batch", 3), optest.Extent(t, "queries", 73), upTo("heads", 3)
		points := len(starts) * upTo("points", 6)
		in := tensor.List{
			optest.Random(seed, batch, pixels, heads, optest.Extent(t, "channels", 35)), shapes(extents...),
			optest.Uniform(seed+1, -0.1, 1.1, batch, queries, 1, 2*upTo("anchors", 3)),
			optest.Random(seed+2, batch, queries, heads, 2*points), optest.Random(seed+3, batch, queries, heads, points),
		}
		optest.Sprinkle(t, in[deformattn.Anchors], optest.WildPositions...)
		optest.Sprinkle(t, in[deformattn.Offsets], optest.WildPositions...)
		if op.Absolute {
			in[deformattn.Starts] = tensor.Vector(starts...)
		}
		if op.Pooled {
			in = append(in, optest.Indices[int32](seed+4, 3, batch, queries).To(tensor.Float32))
		}
		if input := upTo("broadcast input", 12) - 1; input < len(in) && in[input].Rank() == 4 {
			in[input] = repeated(in[input], upTo("broadcast axis", 3)-1)
		}
		return optest.Case{Op: op, In: in, Fast: true}
	})
}

// repeated returns a view that repeats the first slice of an axis.
func repeated(t *tensor.Tensor, axis int) *tensor.Tensor {
	first := t.Window().Slice(axis, 0, 1, 1)
	return t.View(first.Broadcast(t.Shape()))
}

// BenchmarkAttention has BEVFormer-small's shapes.
func BenchmarkAttention(b *testing.B) {
	const side, queries = 150, 150 * 150
	cameras := tensor.List{
		optest.Random(1, 6, 23*40, 8, 32), shapes(23, 40), optest.Uniform(2, 0, 1, 6, queries, 1, 8),
		optest.Uniform(3, -3.5, 3.5, 6, queries, 8, 16), optest.Random(4, 6, queries, 8, 8),
	}
	var centres, halves []float32
	for i := range 2 * queries {
		centres, halves = append(centres, (float32(i%side)+0.5)/side, (float32(i%queries/side)+0.5)/side), append(halves, 0.5)
	}
	temporal := tensor.List{
		optest.Random(1, 2, queries, 8, 32), shapes(side, side), tensor.Of(centres, 2, queries, 1, 2),
		optest.Uniform(3, -3.5, 3.5, 2, queries, 8, 8), optest.Random(4, 2, queries, 8, 4), tensor.Of(halves, 2, queries),
	}
	b.Run("cameras", func(b *testing.B) { optest.Bench(b, optest.Case{Op: deformattn.Attention{}, In: cameras}) })
	b.Run("temporal", func(b *testing.B) { optest.Bench(b, optest.Case{Op: deformattn.Attention{Pooled: true}, In: temporal}) })
}
