package bevpool

import (
	_ "embed"

	"github.com/bevrt/bevrt/accel/gpu"
	"github.com/bevrt/bevrt/tensor"
)

//go:embed pool.cu
var source string

// GPU implements [gpu.Operator].
func (p Pool) GPU(b *gpu.Build) (gpu.Kernel, error) {
	b.Padded()
	for _, i := range []int{Features, Weights} { // read as flat lists, so only their first axis can be padded
		if in := b.In(i); in != nil && (in.Rank() == 0 || !in.Shape[1:].Static() || i == Features && in.Rank() == 1) {
			in.Padded = false
		}
	}
	b.Follow(b.Out(0), b.In(Features), b.In(Weights))
	return gpu.KernelFunc(p.record), nil
}

// flatExtent counts a tensor's runs of some elements.
func flatExtent(r *gpu.Recorder, t *tensor.Tensor, run int) gpu.Extent {
	switch {
	case t == nil:
		return gpu.Fixed(0)
	case t.Rank() == 0 || t.Shape()[1:].Size() < run:
		return gpu.Fixed(t.Size() / run)
	}
	return r.Extent(t, 0).Times(t.Shape()[1:].Size() / run)
}

func (p Pool) record(r *gpu.Recorder) error {
	features, out, cells := r.In(Features), r.Out(0), tensor.Shape(p.Grid).Size()
	channels, grid, rank := out.Dim(-1), [tensor.MaxRank]int32{int32(cells)}, 1
	if r.In(Cells).Rank() == 2 {
		for rank = 0; rank < len(p.Grid); rank++ {
			grid[rank] = int32(p.Grid[rank])
		}
	}
	rows := flatExtent(r, features, channels)
	points, weightType := rows, tensor.Float32
	if r.In(FeatureRows) != nil {
		points = r.Extent(r.In(FeatureRows), 0)
	}
	if r.In(Weights) != nil {
		points, weightType = r.Extent(r.In(WeightIndex), 0), r.In(Weights).Type()
	}
	owners := r.Scratch(4 * cells)
	r.Fill(owners, 0xff, 4*cells)
	r.Launch(gpu.Instance(source, "claim_cells", rank), gpu.Threads(r.In(Starts).Size()),
		owners, r.In(Cells), r.In(Starts), r.In(Lengths), r.Extent(r.In(Starts), 0), points, grid, r.Fault(nil))
	r.Launch(gpu.Instance(source, "pool_cells", features, weightType, out, channels, gpu.Width(-1, features, out)), gpu.Blocks(gpu.Ceil(cells, 4), 128),
		out, owners, cells, r.In(Starts), r.In(Lengths), features, rows, r.In(FeatureRows), r.In(Weights), flatExtent(r, r.In(Weights), 1), r.In(WeightIndex), r.Fault(nil))
	return nil
}
