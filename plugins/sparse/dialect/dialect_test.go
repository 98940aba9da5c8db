package dialect_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/bevrt/bevrt"
	"github.com/bevrt/bevrt/graph"
	"github.com/bevrt/bevrt/internal/seeded"
	"github.com/bevrt/bevrt/loaders/onnx"
	"github.com/bevrt/bevrt/loaders/tensorfile"
	"github.com/bevrt/bevrt/ops"
	"github.com/bevrt/bevrt/plugins/optest"
	"github.com/bevrt/bevrt/plugins/sparse"
	"github.com/bevrt/bevrt/plugins/sparse/dialect"
	"github.com/bevrt/bevrt/plugins/sparse/internal/sparsetest"
	"github.com/bevrt/bevrt/tensor"
)

var (
	must, near   = sparsetest.Must, sparsetest.Near
	ints, floats = sparsetest.Matrix[int32], sparsetest.Matrix[float32]
)

type attrs = graph.Attributes

// model is a graph written as a file would spell it, with its inputs.
type model struct {
	graph.Graph
	in      bevrt.Inputs
	options []bevrt.Option
}

func newModel() *model {
	return &model{graph.Graph{Opsets: map[string]int{"": 17, "autoware": 1}}, bevrt.Inputs{}, nil}
}

// input declares a tensor, whose first extent is rows unless that is nil.
func (m *model) input(name string, t *tensor.Tensor, rows *graph.Symbol) *graph.Value {
	v := graph.Input(name, t.Type(), graph.ShapeOf(t.Shape()...)...)
	if rows != nil {
		v.Shape[0] = rows.Dim()
	}
	m.Inputs, m.in[name] = append(m.Inputs, v), t
	return v
}

func (m *model) node(name string, a attrs, outputs int, inputs ...*graph.Value) []*graph.Value {
	n := &graph.Node{Name: fmt.Sprint("n", len(m.Nodes)), OpType: name, Attrs: a, Inputs: inputs}
	if domain, name, ok := strings.Cut(name, "."); ok {
		n.Domain, n.OpType = domain, name
	}
	for i := range outputs {
		n.Outputs = append(n.Outputs, &graph.Value{Name: fmt.Sprint(n.Name, ":", i), Producer: n})
	}
	m.Nodes = append(m.Nodes, n)
	return n.Outputs
}

func (m *model) run(t interface{ Context() context.Context }, outputs ...*graph.Value) (tensor.List, []bevrt.Step, error) {
	m.Outputs = nil
	for _, v := range outputs {
		m.Outputs = append(m.Outputs, graph.Port{Name: v.Name, Value: v})
	}
	engine, err := bevrt.New(&m.Graph, append(m.options, bevrt.WithThreads(2))...)
	if err != nil {
		return nil, nil, err
	}
	defer engine.Close()
	named, err := engine.Run(t.Context(), m.in)
	list := make(tensor.List, len(outputs))
	for i, v := range outputs {
		list[i] = named[v.Name]
	}
	return list, engine.Steps(), err
}

func constant(t *tensor.Tensor) *graph.Value { return graph.Constant("constant", t) }

func list(values ...int) []int64 { return tensor.Cast[int64](values) }

func wantError(t *testing.T, err error, want string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), want) {
		t.Errorf("got error %v, want one with %q", err, want)
	}
}

func TestFilesFromSpconv(t *testing.T) {
	for name, tolerance := range map[string]float64{
		"unet": 1e-3, "centerpoint-backbone": 1e-3, "centerpoint-head": 1e-5, "indice-conv": 0, "indice-conv-submanifold": 0,
	} {
		t.Run(name, func(t *testing.T) {
			g, in := loadCase(t, name)
			want, err := tensorfile.ReadOutputs("../testdata/" + name + "/test_data_set_0")
			must(t, err)
			for _, options := range [][]bevrt.Option{nil, {bevrt.WithReference()}} {
				engine, err := bevrt.New(g, options...)
				must(t, err)
				got, err := engine.Run(t.Context(), in)
				must(t, errors.Join(err, engine.Close()))
				if len(got) != len(want) {
					t.Fatalf("there are %d outputs, want %d", len(got), len(want))
				}
				for _, output := range want {
					near(t, output.Name, got[output.Name], output.Tensor, tolerance)
				}
			}
		})
	}
}

func loadCase(t testing.TB, name string) (*graph.Graph, bevrt.Inputs) {
	g, err := onnx.Load("../testdata/" + name + "/model.onnx")
	must(t, err)
	files, err := tensorfile.ReadInputs("../testdata/" + name + "/test_data_set_0")
	must(t, err)
	in, err := files.Bind()
	must(t, err)
	return g, in
}

func TestPlainNodes(t *testing.T) {
	defs := ops.NewRegistry(sparse.Ops()...)
	seeded.Check(t, func(t *rapid.T) {
		p := sparsetest.Draw(t, 100, sparse.Regular, sparse.Submanifold, sparse.Transposed)
		x, weights := optest.Random(optest.Seed(t), p.Coords.Dim(0), 3), optest.Random(optest.Seed(t), p.WeightShape(3, 2)...)
		bias := rapid.SampledFrom(tensor.List{nil, optest.Random(1, 2)}).Draw(t, "bias")
		coords, y := p.Want(x, weights, bias)
		op := dialect.Conv{Mode: p.Mode, Rank: len(p.Kernel), SpatialShape: p.Grid.Shape, Stride: p.Stride, Padding: p.Padding, Dilation: p.Dilation, BatchSize: p.Grid.Batch}
		var def ops.Def
		if p.Mode == sparse.Transposed {
			op.OutputPadding = p.OutputPadding
		} else if op.Rank == 3 {
			def, _ = defs.Lookup(rapid.SampledFrom([]string{"", "mx_driving", "bevrt"}).Draw(t, "domain"), []string{"SparseConv3d", "SubMConv3d"}[p.Mode], 1)
		}
		constants := rapid.SampledFrom([][]int{{2}, {1, 2}, nil}).Draw(t, "constants")
		optest.Check(t, def, optest.Case{
			Op: op, In: tensor.List{x, p.Coords, weights, bias}, Const: constants, Want: tensor.List{y, coords}, Tolerance: tensor.Tolerance{Abs: 1e-4, Rel: 1e-4},
		})
	})
}

func TestPlainNodeErrors(t *testing.T) {
	def, _ := ops.NewRegistry(sparse.Ops()...).Lookup("", "SparseConv3d", 1)
	op := dialect.Conv{Rank: 3, SpatialShape: []int{4, 4, 9}, BatchSize: 1}
	with := func(edit func(*dialect.Conv)) dialect.Conv {
		changed := op
		edit(&changed)
		return changed
	}
	at := func(coords ...int32) tensor.List {
		return tensor.List{floats(1, 1, 2), ints(4, coords...), optest.Random(1, 3, 1, 2, 1, 1)}
	}
	good := at(0, 1, 1, 1, 0, 2, 2, 2)
	optest.Run(t, def, []optest.Case{
		{Name: "duplicate", Op: op, In: at(0, 1, 2, 3, 0, 1, 2, 3), WantErr: "rows 0 and 1 both have coordinate [0 1 2 3]"},
		{Name: "axes swapped", Op: op, In: at(0, 1, 1, 1, 0, 8, 2, 3), WantErr: "row 1 has coordinate [0 8 2 3], whose axis 0 is 8"},
		{Name: "too few coordinates", Op: op, In: at(0, 1, 1, 1), WantErr: "row counts"},
		{Name: "no weights", Op: op, In: good[:2], WantErr: "input 2 is missing"},
		{Name: "two extents", Op: with(func(c *dialect.Conv) { c.SpatialShape = []int{4, 4} }), In: good, WantErr: "want 3 extents"},
		{Name: "kernel axes swapped", Op: with(func(c *dialect.Conv) { c.KernelSize = []int{2, 1, 3} }), In: good, WantErr: "the kernel size is [2 1 3], but"},
		{Name: "no stride", Op: with(func(c *dialect.Conv) { c.Stride = []int{1, 0, 1} }), In: good, WantErr: "the stride is [1 0 1]"},
	})
}

// A chain of submanifold layers with row-wise operators between them sorts once and unsorts once.
func TestRowsStaySortedBetweenLayers(t *testing.T) {
	p := sparsetest.Problem{Grid: sparse.Grid{Shape: []int{5, 5, 5}, Batch: 1}}
	p.Mode, p.Kernel, p.Dilation, p.Coords = sparse.Submanifold, []int{3, 3, 3}, []int{1, 1, 1}, sparsetest.Coords(1, p.Grid, 60)
	p.Stride, p.Padding = p.Dilation, p.Dilation
	features, first, second := optest.Random(1, 60, 2), optest.Random(2, 3, 3, 3, 2, 2), optest.Random(3, 3, 3, 3, 4, 1)
	m, rows, shape := newModel(), &graph.Symbol{Name: "N"}, attrs{"spatial_shape": list(5, 5, 5)}
	x, at := m.input("x", features, rows), m.input("at", p.Coords, rows)
	a := m.node("SubMConv3d", shape, 2, x, at, constant(first))
	joined := m.node("Concat", attrs{"axis": int64(1)}, 1, m.node("Relu", nil, 1, m.node("Add", nil, 1, x, a[0])...)[0], x)
	got, steps, err := m.run(t, m.node("SubMConv3d", shape, 1, joined[0], a[1], constant(second))...)
	must(t, err)

	_, y := p.Want(features, first, nil)
	var middle []float32
	for row := range 60 {
		x, y := tensor.Data[float32](features)[2*row:], tensor.Data[float32](y)[2*row:]
		middle = append(middle, max(x[0]+y[0], 0), max(x[1]+y[1], 0), x[0], x[1])
	}
	_, want := p.Want(floats(4, middle...), second, nil)
	near(t, "the result", got[0], want, 1e-4)
	if permutes, maps := count(steps, "SparsePermute"), count(steps, "SparseNeighbours"); permutes != 2 || maps != 1 {
		t.Errorf("the plan reorders %d times and builds %d maps, want 2 and 1", permutes, maps)
	}
}

func count(steps []bevrt.Step, op string) int {
	return len(slices.DeleteFunc(slices.Clone(steps), func(s bevrt.Step) bool { return s.Op != op }))
}

func TestScatterIntoZeros(t *testing.T) {
	for fill, want := range map[float32][]float32{0: {0, 3, 1, 0, 0, 4, 2, 0}, 9: {9, 3, 1, 9, 9, 4, 2, 9}} {
		m, rows := newModel(), &graph.Symbol{Name: "N"}
		at, x := m.input("at", sparsetest.Matrix[int64](2, 1, 0, 0, -1), rows), m.input("x", floats(2, 1, 2, 3, 4), rows)
		dense := m.node("ScatterND", nil, 1, constant(tensor.Of(slices.Repeat([]float32{fill}, 8), 2, 2, 2)), at, x)
		got, steps, err := m.run(t, m.node("Flatten", nil, 1, m.node("Transpose", attrs{"perm": list(2, 0, 1)}, 1, dense...)...)...)
		must(t, err)
		near(t, "the result", got[0], floats(4, want...), 0)
		if fused := count(steps, "SparseDensify") == 1; fused != (fill == 0) {
			t.Errorf("with a fill of %v, fused is %v", fill, fused)
		}
	}
}
