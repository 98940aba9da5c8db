package core_test

import (
	"math"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/bevrt/bevrt/internal/seeded"
	"github.com/bevrt/bevrt/ops"
	"github.com/bevrt/bevrt/plugins/optest"
	"github.com/bevrt/bevrt/plugins/sparse"
	"github.com/bevrt/bevrt/plugins/sparse/core"
	"github.com/bevrt/bevrt/plugins/sparse/internal/sparsetest"
	"github.com/bevrt/bevrt/tensor"
)

// checker runs each operator's reference, and holds its fast kernels to that.
type checker struct{ t optest.T }

func (c checker) AddN(op any, outputs int, inputs ...*tensor.Tensor) []*tensor.Tensor {
	optest.Check(c.t, ops.Def{}, optest.Case{Op: op, In: inputs, Outputs: outputs, Fast: true})
	return evaluator(c).AddN(op, outputs, inputs...)
}

// evaluator runs references only.
type evaluator struct{ t optest.T }

func (e evaluator) AddN(op any, outputs int, inputs ...*tensor.Tensor) []*tensor.Tensor {
	results, err := ops.Evaluate(op.(ops.Op), outputs, inputs...)
	if err != nil {
		e.t.Fatal(err)
	}
	return results
}

var modes = []core.Mode{core.Regular, core.Submanifold, core.Transposed}

func mappingOf(t sparsetest.T, a core.Applier[*tensor.Tensor], p sparsetest.Problem) *core.Mapping[*tensor.Tensor] {
	grid, err := p.Grid.Check()
	sparsetest.Must(t, err)
	window, err := p.Window(grid.Rank)
	sparsetest.Must(t, err)
	m, err := core.SortSites(a, grid, p.Coords).Map(a, window)
	sparsetest.Must(t, err)
	return m
}

func TestMaps(t *testing.T) {
	seeded.Check(t, func(t *rapid.T) { mappingOf(t, checker{t}, sparsetest.Draw(t, 100, modes...)) })
}

func TestConversions(t *testing.T) {
	seeded.Check(t, func(t *rapid.T) {
		p, c, e := sparsetest.Draw(t, 100, modes...), checker{t}, evaluator{t}
		m := mappingOf(t, e, p)
		switch table := m.Table(e, core.Table{}); rapid.IntRange(0, 3).Draw(t, "conversion") {
		case 0:
			c.AddN(core.Reverse{}, 2, m.Pairs, m.Starts, m.From.Coords)
			core.TableMapping(c, table, p.Coords)
		case 1:
			c.AddN(core.Gather{}, 1, p.Coords, m.Table(c, core.Table{ByRow: rapid.Bool().Draw(t, "by row")}))
		case 2:
			sparsetest.Near(t, "the sorted rows", m.From.Enter(c, p.Coords), sparsetest.SortRows(p.Coords)[0], 0)
			sparsetest.Near(t, "the restored rows", m.From.Leave(c, m.From.Coords), p.Coords, 0)
		case 3:
			format := rapid.SampledFrom([]core.RulebookFormat{core.MMCV, core.Spconv}).Draw(t, "format")
			if format == core.Spconv && p.Mode == core.Submanifold && m.Window.Taps()%2 == 1 {
				format = core.SpconvSubmanifold
			}
			book := c.AddN(core.Rulebook{Format: format}, 2, table, p.Coords)
			back := c.AddN(core.FromRulebook{Format: format}, 1, book[0], book[1], p.Coords, tensor.Scalar(int32(table.Dim(1))))
			sparsetest.Near(t, "the table after a round trip through a rulebook", back[0], table, 0)
		}
	})
}

func TestEqualGeometriesShareAMap(t *testing.T) {
	coords, _, _, grid := sparsetest.ExampleA()
	first := mappingOf(t, evaluator{t}, sparsetest.Problem{Geometry: sparse.Geometry{Mode: core.Submanifold, Kernel: []int{3}}, Grid: grid, Coords: coords})
	for dilation, want := range map[int]bool{1: true, 2: false} {
		window, err := core.Geometry{Mode: core.Submanifold, Kernel: []int{3, 3}, Padding: []int{1}, Dilation: []int{dilation}}.Window(2)
		sparsetest.Must(t, err)
		second, err := first.To.Map(evaluator{t}, window)
		if sparsetest.Must(t, err); (second == first) != want {
			t.Errorf("with dilation %d, shared is %v", dilation, !want)
		}
	}
}

// These are large enough for several parts in every parallel loop and several passes of the sort.
func TestMapsOfManyRows(t *testing.T) {
	for name, c := range map[string]struct {
		sparse.Geometry
		shape []int
	}{
		"submanifold": {sparse.Geometry{Mode: core.Submanifold, Kernel: []int{3}}, []int{40, 30, 11}},
		"even":        {sparse.Geometry{Mode: core.Submanifold, Kernel: []int{2, 4}, Dilation: []int{9, 2}}, []int{100, 170}},
		"strided":     {sparse.Geometry{Kernel: []int{3, 1, 3}, Stride: []int{2}, Padding: []int{1}}, []int{40, 30, 11}},
		"past int32":  {sparse.Geometry{Mode: core.Transposed, Kernel: []int{2, 1, 1, 1}, Stride: []int{2}}, []int{3571, 4251, 1062, 9}},
	} {
		t.Run(name, func(t *testing.T) {
			grid := sparse.Grid{Shape: c.shape, Batch: 2}
			p := sparsetest.Problem{Geometry: c.Geometry, Grid: grid, Coords: sparsetest.Coords(1, grid, 6200)}
			m := mappingOf(t, checker{t}, p)
			checker{t}.AddN(core.Sort{Grid: m.From.Grid}, 2, m.From.Coords)
			core.TableMapping(checker{t}, m.Table(checker{t}, core.Table{}), p.Coords)
		})
	}
}

func TestNeighboursBetweenTwoSets(t *testing.T) {
	optest.Property(t, ops.Def{}, func(t *rapid.T) optest.Case {
		p := sparsetest.Draw(t, 3000, core.Submanifold)
		m := mappingOf(t, evaluator{t}, p)
		others := sparsetest.SortRows(sparsetest.Coords(optest.Seed(t), p.Grid, p.Coords.Dim(0)/rapid.IntRange(1, 40).Draw(t, "thinning")))[0]
		offsets := make([]core.Axes, rapid.IntRange(1, 6).Draw(t, "taps"))
		for tap := range offsets {
			for axis, extent := range p.Grid.Shape {
				offsets[tap][axis] = rapid.IntRange(-extent-1, extent+1).Draw(t, "offset")
			}
		}
		in := rapid.Permutation(tensor.List{m.From.Coords, others}).Draw(t, "sets")
		return optest.Case{Op: core.Neighbours{Grid: m.From.Grid, Offsets: offsets}, In: in, Outputs: 2, Fast: true}
	})
}

func TestConv(t *testing.T) {
	optest.Property(t, ops.Def{}, func(t *rapid.T) optest.Case {
		p := sparsetest.Draw(t, 60, modes...)
		m, in, out := mappingOf(t, evaluator{t}, p), optest.Extent(t, "in", 70), optest.Extent(t, "out", 70)
		op := m.Conv
		op.Layout = rapid.SampledFrom([]core.Layout{core.TapsInOut, core.OutTapsIn, core.TapsOutIn}).Draw(t, "layout")
		weights := sparsetest.Relayout(optest.Uniform(optest.Seed(t), -0.1, 0.1, p.WeightShape(in, out)...), op.Layout)
		bias := rapid.SampledFrom(tensor.List{nil, optest.Random(1, out)}).Draw(t, "bias")
		return optest.Case{Op: op, In: m.Inputs(optest.Random(optest.Seed(t), p.Coords.Dim(0), in), weights, bias), Const: []int{1}, Fast: true}
	})
}

func TestWideChannelsAndManyBlocks(t *testing.T) {
	for _, c := range []struct{ rows, in, out int }{{1500, 8, 16}, {20, 700, 3}, {150, 200, 130}} {
		grid := sparse.Grid{Shape: []int{50, c.rows/25 + 1}}
		p := sparsetest.Problem{Geometry: sparse.Geometry{Mode: core.Submanifold, Kernel: []int{3, 1}}, Grid: grid, Coords: sparsetest.Coords(1, grid, c.rows)}
		m, x := mappingOf(t, evaluator{t}, p), optest.Uniform(1, -0.1, 0.1, c.rows, c.in)
		y := m.Convolve(checker{t}, core.TapsInOut, x, optest.Random(2, p.WeightShape(c.in, c.out)...), nil)
		checker{t}.AddN(core.FilterGradient{}, 1, x, y, m.Pairs, m.Starts)
	}
}

func TestDeepConvWithRowsThatNoTapReaches(t *testing.T) {
	grid := sparse.Grid{Shape: []int{30, 30}}
	p := sparsetest.Problem{Geometry: sparse.Geometry{Kernel: []int{2, 3}, Stride: []int{3, 2}}, Grid: grid, Coords: sparsetest.Coords(1, grid, 400)}
	c, forward := checker{t}, mappingOf(t, evaluator{t}, p)
	y := forward.Convolve(c, core.TapsInOut, optest.Random(1, 400, 64), optest.Uniform(2, -0.1, 0.1, 6, 64, 65), nil)
	reversed := c.AddN(core.Reverse{}, 2, forward.Pairs, forward.Starts, forward.From.Coords)
	back := core.Mapping[*tensor.Tensor]{Pairs: reversed[0], Starts: reversed[1], From: forward.To, To: forward.From}
	for _, bias := range (tensor.List{nil, optest.Random(3, 20)}) {
		back.Convolve(c, core.TapsInOut, y, optest.Uniform(4, -0.1, 0.1, 6, 65, 20), bias)
	}
}

func TestConvSkipsZeros(t *testing.T) {
	grid, x := sparse.Grid{Shape: []int{20, 20}}, optest.Uniform(1, -0.3, 0.1, 200, 128)
	for i, v := range tensor.Data[float32](x) {
		tensor.Data[float32](x)[i] = max(v, 0)
	}
	for _, mode := range []core.Mode{core.Regular, core.Submanifold} {
		p := sparsetest.Problem{Geometry: sparse.Geometry{Mode: mode, Kernel: []int{3, 1}}, Grid: grid, Coords: sparsetest.Coords(1, grid, 200)}
		m := mappingOf(t, evaluator{t}, p)
		optest.Check(t, ops.Def{}, optest.Case{Op: m.Conv, In: m.Inputs(x, optest.Random(2, 3, 128, 128), optest.Random(3, 128)), Const: []int{1}, Fast: true})
	}
}

func TestFilterGradient(t *testing.T) {
	optest.Property(t, ops.Def{}, func(t *rapid.T) optest.Case {
		m := mappingOf(t, evaluator{t}, sparsetest.Draw(t, 60, modes...))
		x := optest.Uniform(optest.Seed(t), -0.2, 0.2, m.From.Coords.Dim(0), optest.Extent(t, "in", 20))
		dy := optest.Random(optest.Seed(t), m.To.Coords.Dim(0), optest.Extent(t, "out", 40))
		return optest.Case{Op: core.FilterGradient{}, In: tensor.List{x, dy, m.Pairs, m.Starts}, Fast: true}
	})
}

func TestUniqueAndMerge(t *testing.T) {
	optest.Property(t, ops.Def{}, func(t *rapid.T) optest.Case {
		rows, side := rapid.SampledFrom([]int{50, 0, 1, 4500}).Draw(t, "rows"), rapid.IntRange(1, 20).Draw(t, "side")
		grid, err := core.NewGrid(side, []int{side, side})
		sparsetest.Must(t, err)
		unique := checker{t}.AddN(core.Unique{Grid: grid}, 3, optest.Indices[int32](optest.Seed(t), side, rows, 3))
		by := rapid.SampledFrom([]core.Reduction{core.Sum, core.Mean, core.First}).Draw(t, "by")
		return optest.Case{Op: core.Merge{By: by}, In: tensor.List{optest.Random(1, rows, 3), unique[1], unique[2]}, Fast: true}
	})
}

func TestDensify(t *testing.T) {
	extents := tensor.Shape{2, 2, 2}
	features := sparsetest.Matrix[float32](2, 1, 2, 3, 4, 5, 6)
	op := core.Densify{Extents: extents, Perm: []int{2, 0, 1}, Shape: tensor.Shape{4, 2}}
	optest.Run(t, ops.Def{}, []optest.Case{
		{
			Name: "the last of equal rows wins", Op: op, In: tensor.List{features, sparsetest.Matrix[int64](2, 0, 1, 1, 0, 0, -1)},
			Want: tensor.List{sparsetest.Matrix[float32](2, 0, 5, 3, 0, 0, 6, 4, 0)}, Fast: true,
		},
		{Name: "outside", Op: op, In: tensor.List{features, sparsetest.Matrix[int32](2, 0, 1, 1, 2, 0, 0)}, WantErr: "row 1 has coordinate [1 2], whose column 1"},
	})
	optest.Property(t, ops.Def{}, func(t *rapid.T) optest.Case {
		d := core.Densify{Extents: rapid.SliceOfN(rapid.IntRange(1, 9), 2, 5).Draw(t, "extents"), RowMajor: rapid.Bool().Draw(t, "row-major")}
		last := len(d.Extents) - 1
		d.Perm = rapid.Permutation(tensor.Innermost(last+1, last)).Draw(t, "perm")
		for _, extent := range d.Transposed() {
			if len(d.Shape) > 0 && rapid.Bool().Draw(t, "merge") {
				d.Shape[len(d.Shape)-1] *= extent
			} else {
				d.Shape = append(d.Shape, extent)
			}
		}
		if rapid.IntRange(0, 3).Draw(t, "regroup") == 0 {
			slices.Reverse(d.Shape)
		}
		rows := rapid.IntRange(0, d.Extents[:last].Size()).Draw(t, "rows")
		coords := sparsetest.Coords(optest.Seed(t), sparse.Grid{Batch: d.Extents[0], Shape: d.Extents[1:last]}, rows)
		x := optest.Random(optest.Seed(t), rows, d.Extents[last])
		if rapid.Bool().Draw(t, "halves") {
			return optest.Case{Op: core.DensifyHalves{Densify: d}, In: tensor.List{x.To(tensor.Float16), coords}, Fast: true}
		}
		return optest.Case{Op: d, In: tensor.List{x, coords}, Fast: true}
	})
}

func TestDensifyAcrossTiles(t *testing.T) {
	grid := sparse.Grid{Shape: []int{21, 19, 3}, Batch: 2}
	checked, err := grid.Check()
	sparsetest.Must(t, err)
	d := core.NewDensify(checked, 130)
	checker{t}.AddN(d, 1, optest.Random(1, 700, 130), sparsetest.Coords(1, grid, 700))
	d.RowMajor = true
	checker{t}.AddN(d, 1, optest.Random(1, 700, 130), sparsetest.Coords(1, grid, 700))
}

func TestArgsort(t *testing.T) {
	keys := func(values ...int64) tensor.List { return tensor.List{tensor.Vector(values...)} }
	optest.Run(t, ops.Define[core.Argsort]("autoware", "Argsort"), []optest.Case{
		{Name: "stable", In: keys(5, math.MinInt64, 5, math.MaxInt64, -1, 5), Want: keys(1, 4, 0, 2, 5, 3), Fast: true},
		{Name: "all equal", In: keys(7, 7, 7), Want: keys(0, 1, 2)},
		{Name: "empty", In: keys(), Want: keys()},
		{Name: "many", In: tensor.List{optest.Indices[int64](1, 3000, 9000)}, Fast: true},
	})
}
