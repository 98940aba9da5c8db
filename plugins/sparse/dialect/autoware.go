package dialect

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/bevrt/bevrt/graph"
	"github.com/bevrt/bevrt/ops"
	"github.com/bevrt/bevrt/ops/std"
	"github.com/bevrt/bevrt/plugins/sparse/core"
	"github.com/bevrt/bevrt/tensor"
)

// Pairing holds the attributes of Autoware's two nodes that build kernel maps.
type Pairing struct {
	SpatialShape  []int `attr:"spatial_shape,required"`
	KernelSize    []int `attr:"ksize,required"`
	Stride        []int `attr:"stride"`
	Padding       []int `attr:"padding"`
	Dilation      []int `attr:"dilation"`
	OutputPadding []int `attr:"out_padding"`
	BatchSize     int   `attr:"batch_size"`
	Submanifold   bool  `attr:"subm"`
	Transposed    bool  `attr:"transpose"`
}

// table builds the node's map and spells it out. A convolution looks through the table to the
// map, so the table is only ever computed for some other reader.
func (a Pairing) table(p ops.Patch) (*mapping, *graph.Value, error) {
	mode, err := modeOf(a.Submanifold, a.Transposed, false)
	if err := cmp.Or(err, needInputs(p.Node(), 1, 1)); err != nil {
		return nil, nil, err
	}
	geometry := core.Geometry{Mode: mode, Kernel: a.KernelSize, Stride: a.Stride, Padding: a.Padding, Dilation: a.Dilation, OutputPadding: a.OutputPadding}
	m, err := mapIndices(p, p.Node().Inputs[0], a.BatchSize, a.SpatialShape, geometry)
	if err != nil {
		return nil, nil, err
	}
	return m, m.Table(p, core.Table{}), nil
}

func modeOf(submanifold, transposed, inverse bool) (core.Mode, error) {
	switch {
	case submanifold && (transposed || inverse) || transposed && inverse:
		return 0, errors.New("a layer can be only one of submanifold, transposed and inverse")
	case submanifold:
		return core.Submanifold, nil
	case transposed:
		return core.Transposed, nil
	case inverse:
		return core.Inverse, nil
	}
	return core.Regular, nil
}

// GetIndicePairsImplicitGemm takes indices [N, 1+D]. It gives the output indices, the table
// [K, M] of the row that each tap reads, each row's mask of taps, the masks' sort order, and M.
type GetIndicePairsImplicitGemm struct {
	Pairing
	SortMasks bool `attr:"do_sort"`
}

// Expand implements [ops.Composite].
func (g GetIndicePairsImplicitGemm) Expand(p ops.Patch) error {
	m, table, err := g.table(p)
	if err != nil {
		return err
	}
	masks := p.AddN(tapMasks{g.SortMasks}, 2, table)
	p.Replace(m.To.Rows(), table, masks[0], masks[1], p.Add(rowCount{}, m.To.Coords))
	return nil
}

// ImplicitGemm takes features, weights [Cout, k..., Cin], a table, its masks, their order and an
// optional bias. The masks only schedule work, and are not read.
type ImplicitGemm struct {
	// Activation is 0 for none, 1 for ReLU, 2 for the sigmoid, and 3 for leaky ReLU with slope Alpha.
	Activation     int     `attr:"act_type,oneof=0|1|2|3"`
	Alpha          float32 `attr:"act_alpha"`
	OutputScale    float32 `attr:"output_scale,oneof=1"`
	OutputAddScale float32 `attr:"output_add_scale,oneof=0"`
}

// Expand implements [ops.Composite].
func (g ImplicitGemm) Expand(p ops.Patch) error {
	n := p.Node()
	if len(n.Inputs) == 7 {
		return errors.New("the int8 form, with seven inputs, is not supported; export the model in float32 or float16")
	}
	if err := needInputs(n, 3, 6); err != nil {
		return err
	}
	y := convolve(p, mappingOf(p, n.Inputs[2], n.Inputs[0]), core.OutTapsIn, n.Inputs[0], n.Inputs[1], n.Input(5))
	if g.Activation != 0 {
		y = p.Add([]std.Unary{1: {Fn: std.Relu}, 2: {Fn: std.Sigmoid}, 3: {Fn: std.LeakyRelu, Alpha: g.Alpha}}[g.Activation], y)
	}
	p.Replace(y)
	return nil
}

// mappingOf returns the map behind a table, or else checks the table and builds one from it.
func mappingOf(p ops.Patch, table, features *graph.Value) *mapping {
	op, n, ok := ops.Producer[core.Table](table)
	if !ok || op.ByRow {
		return core.TableMapping(p, table, features)
	}
	m := &mapping{
		Pairs: n.Input(0), Starts: n.Input(1),
		From: &sites{Coords: n.Input(2), Order: n.Input(4)}, To: &sites{Coords: n.Input(3), Order: n.Input(5)},
	}
	if neighbours, search, ok := ops.Producer[core.Neighbours](m.Pairs); ok && search.Input(1) == nil {
		m.Conv = neighbours.Conv()
	}
	return m
}

// GetIndicePairs takes indices [N, 1+D], and gives the output indices, pairs [2, K, N], counts [K] and M.
type GetIndicePairs struct{ Pairing }

// Expand implements [ops.Composite].
func (g GetIndicePairs) Expand(p ops.Patch) error {
	if g.Submanifold && slices.ContainsFunc(g.KernelSize, func(size int) bool { return size%2 == 0 }) {
		return fmt.Errorf("attribute \"ksize\" is %v, but this node's submanifold counts need odd sizes", g.KernelSize)
	}
	m, table, err := g.table(p)
	if err != nil {
		return err
	}
	rulebook := p.AddN(core.Rulebook{Format: spconvFormat(g.Submanifold)}, 2, table, m.From.Coords)
	p.Replace(m.To.Rows(), rulebook[0], rulebook[1], p.Add(rowCount{}, m.To.Coords))
	return nil
}

func spconvFormat(submanifold bool) core.RulebookFormat {
	if submanifold {
		return core.SpconvSubmanifold
	}
	return core.Spconv
}

// IndiceConv takes features, weights [Cout, k..., Cin], and the pairs, counts and M of [GetIndicePairs].
type IndiceConv struct {
	Submanifold bool `attr:"is_subm"`
}

// Expand implements [ops.Composite].
func (v IndiceConv) Expand(p ops.Patch) error {
	if err := needInputs(p.Node(), 5, 5); err != nil {
		return err
	}
	in, format := p.Node().Inputs, spconvFormat(v.Submanifold)
	table := tableBehind(format, in[2], in[3], in[4])
	if table == nil {
		table = p.Add(core.FromRulebook{Format: format}, in[2], in[3], in[0], in[4])
	}
	p.Replace(convolve(p, mappingOf(p, table, in[0]), core.OutTapsIn, in[0], in[1], nil))
	return nil
}

// tableBehind returns the table from which all of a rulebook was made, or nil.
func tableBehind(format core.RulebookFormat, pairs, counts, rows *graph.Value) *graph.Value {
	op, rulebook, ok := ops.Producer[core.Rulebook](pairs)
	if !ok || op.Format != format || !slices.Equal(rulebook.Outputs, []*graph.Value{pairs, counts}) {
		return nil
	}
	_, table, isTable := ops.Producer[core.Table](rulebook.Input(0))
	_, count, isCount := ops.Producer[rowCount](rows)
	if !isTable || !isCount || count.Input(0) != table.Input(3) {
		return nil
	}
	return rulebook.Input(0)
}

// rowCount gives the number of sites as an int32 scalar.
type rowCount struct{}

func (rowCount) String() string { return "SparseRowCount" }

func (rowCount) Infer(c *ops.Check) error {
	c.Output(0, tensor.Int32)
	return c.Err()
}

func (rowCount) Reference(c *ops.Call) error {
	ops.Output[int32](c, 0)[0] = int32(c.In(0).Dim(0))
	return nil
}

// tapMasks takes a table [K, M]. It gives a bit for each tap present, in words of 32, and the
// rows in ascending order of those masks if Sorted is set.
type tapMasks struct{ Sorted bool }

const maskBits = 32

func (tapMasks) String() string { return "SparseTapMasks" }

func (tapMasks) Infer(c *ops.Check) error {
	table := c.Input(0, tensor.Int32, "[_,_]")
	c.Output(0, tensor.Int32, table.Dim(1), table.Dim(0).Map(func(taps int) int { return (taps + maskBits - 1) / maskBits }))
	c.Output(1, tensor.Int32, table.Dim(1))
	return c.Err()
}

func (t tapMasks) Reference(c *ops.Call) error {
	masks, order, words := tensor.Cast[uint32](ops.Output[int32](c, 0)), ops.Output[int32](c, 1), c.Out(0).Dim(1)
	clear(masks)
	for i, source := range ops.Input[int32](c, 0) {
		if tap, row := i/len(order), i%len(order); source >= 0 {
			masks[row*words+tap/maskBits] |= 1 << (tap % maskBits)
		}
	}
	for row := range order {
		order[row] = int32(row)
	}
	if t.Sorted {
		slices.SortFunc(order, func(a, b int32) int {
			return cmp.Or(slices.Compare(masks[int(a)*words:][:words], masks[int(b)*words:][:words]), cmp.Compare(a, b))
		})
	}
	return nil
}
