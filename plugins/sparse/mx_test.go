package sparse_test

import (
	"flag"
	"fmt"
	"math"
	"slices"
	"testing"

	"github.com/bevrt/bevrt"
	"github.com/bevrt/bevrt/graph"
	"github.com/bevrt/bevrt/plugins/optest"
	"github.com/bevrt/bevrt/plugins/sparse"
	"github.com/bevrt/bevrt/plugins/sparse/dialect"
	"github.com/bevrt/bevrt/plugins/sparse/internal/sparsetest"
	"github.com/bevrt/bevrt/tensor"
)

var large = flag.Bool("large", false, "also run the tests that take minutes or gigabytes")

// mxCase is a layer of the test of mx_driving's SparseConv3d, or a variation on one.
type mxCase struct {
	name            string
	rows            int
	shape           []int
	in, out, kernel int
	stride, padding []int

	batch        int
	submanifold  bool
	anywhere     bool // the rows are shuffled and cover the whole grid, with its corners
	needsTheFlag bool
}

var (
	two, one     = []int{2, 2, 2}, []int{1, 1, 1}
	flat, onLast = []int{1, 1, 2}, []int{0, 0, 1}
	lidar, low   = []int{1440, 1440, 41}, []int{1180, 180, 5}
	vast         = []int{3571, 4251, 1062}

	mxCases = []mxCase{
		{name: "1", rows: 61557, shape: lidar, in: 16, out: 32, kernel: 3, stride: two, padding: one},
		{name: "2", rows: 61557, shape: lidar, in: 16, out: 32, kernel: 3, stride: flat, padding: onLast},
		{name: "3", rows: 38153, shape: low, in: 128, out: 256, kernel: 3, stride: two, padding: one},
		{name: "4", rows: 38153, shape: low, in: 128, out: 256, kernel: 3, stride: flat, padding: onLast},
		{name: "5", rows: 38153, shape: low, in: 128, out: 256, kernel: 5, stride: two, padding: one},
		{name: "6", rows: 23787, shape: vast, in: 4, out: 32, kernel: 3, stride: two, padding: one},
		{name: "7", rows: 50000, shape: []int{128, 128, 128}, in: 1024, out: 1024, kernel: 3, stride: two, padding: one, needsTheFlag: true},
		{name: "8", rows: 370000, shape: lidar, in: 16, out: 32, kernel: 3, stride: two, padding: one},
	}
	addedCases = []mxCase{
		{name: "6 with batch 2", rows: 23787, shape: vast, in: 4, out: 32, kernel: 3, stride: two, padding: one, batch: 2, anywhere: true},
		{name: "6 as submanifold", rows: 23787, shape: vast, in: 4, out: 32, kernel: 3, stride: one, padding: one, submanifold: true, anywhere: true},
		{name: "3 shuffled with an even kernel", rows: 9000, shape: low, in: 8, out: 16, kernel: 4, stride: two, padding: one, anywhere: true},
	}
)

// coords follows mx_driving, which draws twice the rows, sorts them and keeps the first half.
func (c mxCase) coords() *tensor.Tensor {
	grid := sparse.Grid{Shape: c.shape, Batch: c.batch}
	if !c.anywhere {
		return tensor.Of(tensor.Data[int32](sparsetest.SortRows(sparsetest.Coords(1, grid, 2*c.rows))[0])[:4*c.rows], c.rows, 4)
	}
	rows := slices.Collect(slices.Chunk(tensor.Data[int32](sparsetest.Coords(1, grid, c.rows)), 4))
	for corner := range 8 * max(c.batch, 1) { // each with a neighbour, so that even a vast grid has pairs
		at := []int32{int32(corner / 8), 0, 0, 0}
		for axis, extent := range c.shape {
			at[1+axis] = int32((corner >> axis & 1) * (extent - 1))
		}
		for _, row := range [][]int32{at, {at[0], at[1], at[2], max(at[3]-1, 1)}} {
			if !slices.ContainsFunc(rows, func(other []int32) bool { return slices.Equal(row, other) }) {
				rows = append(rows, row)
			}
		}
	}
	return sparsetest.Matrix(4, slices.Concat(rows...)...)
}

// build returns the case as a one-node model, with its inputs and weights.
func (c mxCase) build(t testing.TB, typ tensor.Type) (*bevrt.Context, bevrt.Inputs, *tensor.Tensor) {
	coords, bound := c.coords(), 1/float32(math.Sqrt(float64(c.kernel*c.kernel*c.in*c.out)))
	weights := optest.Uniform(2, -bound, bound, c.kernel, c.kernel, c.kernel, c.in, c.out).To(typ)
	op := dialect.Conv{Rank: 3, SpatialShape: c.shape, Stride: c.stride, Padding: c.padding, BatchSize: max(c.batch, 1)}
	if c.submanifold {
		op.Mode = sparse.Submanifold
	}
	g := sparseGraph(typ, c.in)
	out := g.Add("conv", op, 2, g.Inputs[0], g.Inputs[1], graph.Constant("w", weights))
	g.Outputs = []graph.Port{{Name: "y", Value: out[0]}, {Name: "to", Value: out[1]}}
	return newContext(t, g), bevrt.Inputs{"x": optest.Uniform(3, -5, 5, coords.Dim(0), c.in).To(typ), "at": coords}, weights
}

// oracle loops over the pairs in float64. Its rows are ascending, or the input's for a submanifold layer.
func (c mxCase) oracle(coords, features, weights *tensor.Tensor) (*tensor.Tensor, []float64) {
	p := sparsetest.Problem{Grid: sparse.Grid{Shape: c.shape}}
	p.Kernel, p.Stride, p.Padding, p.Dilation = []int{c.kernel, c.kernel, c.kernel}, c.stride, c.padding, one
	extents, rows := p.OutputGrid().Shape, slices.Collect(slices.Chunk(tensor.Data[int32](coords), 4))
	x, w := tensor.Values[float64](features), tensor.Values[float64](weights)
	sums, position := map[[4]int32][]float64{}, make([]int, 3)
	for tap := range tensor.Shape(p.Kernel).Size() {
		tensor.Shape(p.Kernel).Unravel(tap, position)
		var inputs, outputs [][]float64
		for row, at := range rows {
			to, lands := [4]int32(at), true
			for axis, t := range position {
				shifted := int(at[1+axis]) + c.padding[axis] - t
				to[1+axis] = int32(shifted / c.stride[axis])
				lands = lands && shifted >= 0 && shifted%c.stride[axis] == 0 && int(to[1+axis]) < extents[axis]
			}
			if !lands {
				continue
			}
			if sums[to] == nil {
				sums[to] = make([]float64, c.out)
			}
			inputs, outputs = append(inputs, x[row*c.in:][:c.in]), append(outputs, sums[to])
		}
		const cachedDepth = 32
		for k := 0; k < c.in; k += cachedDepth {
			for i, sum := range outputs {
				addProduct(sum, inputs[i][k:min(k+cachedDepth, c.in)], w[(tap*c.in+k)*c.out:])
			}
		}
	}
	if !c.submanifold {
		rows = rows[:0]
		for at := range sums {
			rows = append(rows, at[:])
		}
		slices.SortFunc(rows, slices.Compare)
	}
	y := make([]float64, 0, len(rows)*c.out)
	for _, at := range rows {
		y = append(y, sums[[4]int32(at)]...)
	}
	return sparsetest.Matrix(4, slices.Concat(rows...)...), y
}

func addProduct(sum, x, w []float64) {
	for n := len(sum); len(x) > 0; x, w = x[4:], w[4*n:] { // every case's channels are a multiple of four
		x0, x1, x2, x3, w0, w1, w2, w3 := x[0], x[1], x[2], x[3], w[:len(sum)], w[n:][:len(sum)], w[2*n:][:len(sum)], w[3*n:][:len(sum)]
		for i := range sum {
			sum[i] += x0*w0[i] + x1*w1[i] + (x2*w2[i] + x3*w3[i])
		}
	}
}

func TestMXDriving(t *testing.T) {
	for _, c := range slices.Concat(mxCases, addedCases) {
		for typ, tolerance := range map[tensor.Type]float64{tensor.Float32: 1e-4, tensor.Float16: 1e-3} {
			t.Run(fmt.Sprint(c.name, "/", typ), func(t *testing.T) {
				if c.needsTheFlag && !*large || testing.Short() && c.rows > 30000 {
					t.Skip("the oracle is slow: leave out -short, and for the largest case add -large")
				}
				context, in, weights := c.build(t, typ)
				out := bevrt.Outputs{}
				must(t, context.Run(t.Context(), in, out))
				coords, want := c.oracle(in["at"], in["x"], weights)
				sparsetest.Near(t, "the coordinates", out["to"], coords, 0)
				squares := 0.0
				for _, v := range want {
					squares += v * v
				}
				strict := tensor.Tolerance{Abs: tolerance * math.Sqrt(squares/float64(len(want))), Rel: tolerance}
				if _, err := strict.Compare(out["y"].To(tensor.Float64), sparsetest.Matrix(c.out, want...)); err != nil || out["y"].Type() != typ {
					t.Errorf("the features, %v: %v", out["y"], err)
				}
			})
		}
	}
}

func (c mxCase) benchmark(b *testing.B) {
	context, in, _ := c.build(b, tensor.Float32)
	out := bevrt.Outputs{}
	for range 2 {
		must(b, context.Run(b.Context(), in, out))
	}
	b.ReportAllocs()
	for b.Loop() {
		must(b, context.Run(b.Context(), in, out))
	}
}

func BenchmarkMXDriving(b *testing.B) {
	for _, c := range mxCases {
		b.Run(c.name, c.benchmark)
	}
}
