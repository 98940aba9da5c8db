package cpu_test

import (
	"fmt"
	"testing"

	"pgregory.net/rapid"

	"github.com/bevrt/bevrt/accel/cpu"
	"github.com/bevrt/bevrt/ops"
	"github.com/bevrt/bevrt/ops/std"
	"github.com/bevrt/bevrt/plugins/optest"
	"github.com/bevrt/bevrt/tensor"
)

func matMulCase(seed uint64, a, b tensor.Shape) optest.Case {
	return optest.Case{
		Name: fmt.Sprint(a, " by ", b), Op: std.MatMul{}, Fast: true,
		In: tensor.List{optest.Random(seed, a...), optest.Uniform(seed+1, -0.1, 0.1, b...)},
	}
}

// drawOperand draws a tensor that broadcasts to batch, and whose axes lie in memory in any order.
func drawOperand(t *rapid.T, batch []int, matrix ...int) *tensor.Tensor {
	var shape tensor.Shape
	for _, extent := range batch[rapid.IntRange(0, len(batch)).Draw(t, "missing axes"):] {
		shape = append(shape, rapid.SampledFrom([]int{extent, 1}).Draw(t, "extent"))
	}
	shape = append(shape, matrix...)
	order := tensor.Innermost(len(shape), len(shape)-1)
	if rapid.Bool().Draw(t, "transposed") {
		order = rapid.Permutation(order).Draw(t, "order")
	}
	return optest.Uniform(optest.Seed(t), -1, 1, shape...).View(tensor.Ordered(shape, order))
}

func TestMatMulMatchesReference(t *testing.T) {
	optest.Property(t, ops.Def{}, func(t *rapid.T) optest.Case {
		batch := rapid.SliceOfN(rapid.IntRange(1, 3), 0, 3).Draw(t, "batch")
		m, k, n := optest.Extent(t, "m", 20), optest.Extent(t, "k", 40)-1, optest.Extent(t, "n", 70)
		c := optest.Case{Op: std.MatMul{}, In: tensor.List{drawOperand(t, batch, m, k), drawOperand(t, batch, k, n)}, Fast: true}
		if vector := rapid.IntRange(0, 9).Draw(t, "vector operand"); vector < 2 {
			c.In[vector] = drawOperand(t, nil, k)
		}
		if rapid.Bool().Draw(t, "constant") {
			c.Const = []int{1}
		}
		return c
	})
}

func TestMatMulInManyTasks(t *testing.T) {
	optest.Run(t, ops.Def{}, []optest.Case{
		matMulCase(1, tensor.Shape{1, 1, 6, 1, 4, 4}, tensor.Shape{4, 1, 1, 700, 4, 1}),
		matMulCase(2, tensor.Shape{900, 3, 3}, tensor.Shape{900, 3, 2}),
		matMulCase(3, tensor.Shape{3, 700}, tensor.Shape{700, 200}),
		matMulCase(4, tensor.Shape{2, 1, 210, 20}, tensor.Shape{2, 20, 300}),
		matMulCase(5, tensor.Shape{400, 1, 70}, tensor.Shape{70, 70}),
	})
}

// rectified zeroes most values of a case's first input.
func rectified(c optest.Case) optest.Case {
	data := tensor.Data[float32](c.In[0])
	for i, x := range data {
		data[i] = max(x-0.3, 0)
	}
	return c
}

func TestProductsSkipZeros(t *testing.T) {
	product := matMulCase(6, tensor.Shape{101, 128}, tensor.Shape{128, 256})
	product.Const = []int{1}
	optest.Run(t, ops.Def{}, []optest.Case{rectified(product), rectified(layer(1, 64, 15, 17, 128, 1, 2))})
}

// From 128 rows and columns on, dense weights are paired on the machines where that pays.
func TestProductsWithLargeWeights(t *testing.T) {
	product := matMulCase(7, tensor.Shape{2, 9, 144}, tensor.Shape{144, 160})
	product.Const = []int{1}
	selection := matMulCase(8, tensor.Shape{9, 128}, tensor.Shape{128, 128})
	selection.Const, selection.In[1] = []int{1}, tensor.New(tensor.Float32, 128, 128)
	for i := range 128 {
		tensor.Data[float32](selection.In[1])[i*128+i] = 1
		tensor.Data[float32](selection.In[0])[i] *= float32(i%2)*1e6 + 1 // would swamp its neighbour in a pair
	}
	selection.Name, selection.Want = "identity", selection.In[:1]
	// Its phases have two taps, one, and none.
	spread := convCase(std.ConvTranspose{Group: 1, Window: std.Window{Strides: []int{2, 2}}}, 9, tensor.Shape{1, 64, 3, 3}, tensor.Shape{64, 128, 1, 3}, 128)
	halfEmpty := layer(1, 128, 10, 10, 128, 3, 1)
	halfEmpty.Op = cpu.WinogradConv{Conv: halfEmpty.Op.(std.Conv), Form: 1}
	for i, data := 0, tensor.Data[float32](halfEmpty.In[0]); i < len(data); i++ {
		if channel, line := i/100, i/10%10; line > 2 && (channel < 16 || channel >= 64) {
			data[i] = 0
		}
	}
	optest.Run(t, ops.Def{}, []optest.Case{product, selection, layer(1, 128, 5, 7, 128, 1, 2), layer(1, 48, 3, 4, 128, 3, 2), spread, halfEmpty})
}

func BenchmarkMatMul(b *testing.B) {
	for _, shapes := range [][2]tensor.Shape{
		{{2500, 256}, {256, 256}},
		{{8, 900, 32}, {8, 32, 900}},
		{{8, 900, 900}, {8, 900, 32}},
		{{1, 1, 6, 1, 4, 4}, {4, 1, 1, 22500, 4, 1}},
	} {
		c := matMulCase(1, shapes[0], shapes[1])
		if len(shapes[1]) == 2 {
			c.Const = []int{1}
		}
		b.Run(c.Name, func(b *testing.B) { optest.Bench(b, c) })
	}
}
