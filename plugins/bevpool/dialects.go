package bevpool

import (
	"fmt"

	"github.com/bevrt/bevrt/graph"
	"github.com/bevrt/bevrt/ops"
	"github.com/bevrt/bevrt/ops/std"
	"github.com/bevrt/bevrt/plugins/trt"
	"github.com/bevrt/bevrt/tensor"
)

// The exporters' spellings of [Pool].
var (
	QuickCumsumDef = ops.DefineComposite("autoware", "QuickCumsumCuda", QuickCumsum{})
	V2Def          = trt.Spellings(ops.DefineComposite("", "BEVPoolV2TRT", V2{}))
)

// Ops lists the package's operators.
func Ops() []ops.Def { return []ops.Def{QuickCumsumDef, V2Def} }

// QuickCumsum is Autoware's pooling, which despite its name is no cumulative sum. It takes features
// [K,C], each point's (x, y, z, batch) [K,4], and the intervals' lengths and starts, and gives
// [Batch,Depth,Height,Width,C], where x runs along the height.
type QuickCumsum struct {
	Batch  int `attr:"batch_size,required"`
	Depth  int `attr:"dimension,required"`
	Height int `attr:"height,required"`
	Width  int `attr:"width,required"`
}

// Expand looks up each interval's cell at its first point.
func (q QuickCumsum) Expand(p ops.Patch) error {
	in, err := trt.Inputs(p, "features", "geometry", "interval lengths", "interval starts")
	if err != nil {
		return err
	}
	features, geometry, lengths, starts := in[0], in[1], int32s(p, in[2]), int32s(p, in[3])
	if columns := geometry.Dim(1); geometry.Rank() != 2 || columns.Static() && !columns.Is(4) {
		return fmt.Errorf("the geometry is %v, want [K,4]", geometry)
	}
	cells := p.Add(std.Gather{Axis: 1}, p.Add(std.Gather{}, geometry, starts), p.Const(tensor.Vector[int64](3, 2, 0, 1)))
	p.Replace(p.Add(Pool{Grid: []int{q.Batch, q.Depth, q.Height, q.Width}}, features, int32s(p, cells), starts, lengths))
	return nil
}

// V2 is BEVDet's pooling. It takes depth weights, features [...,C], each point's place in those two
// and in the grid, and the intervals' starts and lengths, and gives [1,Height,Width,C].
type V2 struct {
	Height int `attr:"out_height,required"`
	Width  int `attr:"out_width,required"`
}

// Expand looks up each interval's cell at its first point.
func (v V2) Expand(p ops.Patch) error {
	in, err := trt.Inputs(p, "depth", "feat", "ranks_depth", "ranks_feat", "ranks_bev", "interval_starts", "interval_lengths")
	if err != nil {
		return err
	}
	depth, features, starts, lengths := in[0], in[1], int32s(p, in[5]), int32s(p, in[6])
	cells := int32s(p, p.Add(std.Gather{}, in[4], starts))
	p.Replace(p.Add(Pool{Grid: []int{1, v.Height, v.Width}}, features, cells, starts, lengths, int32s(p, in[3]), depth, int32s(p, in[2])))
	return nil
}

// int32s accepts the indices that exporters write as int64, or even as floats.
func int32s(p ops.Patch, v *graph.Value) *graph.Value { return p.Add(std.Cast{To: tensor.Int32}, v) }
