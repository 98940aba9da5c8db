package gpu

import (
	_ "embed"
	"fmt"

	"github.com/bevrt/bevrt/ops"
	"github.com/bevrt/bevrt/ops/std"
	"github.com/bevrt/bevrt/tensor"
)

//go:embed kernels/search.cu
var searchSource string

// topKKernel cuts each line down in rounds, in which a block keeps the best k of its part.
func topKKernel(b *Build, op std.TopK) Kernel {
	const threads, part = 1024, 8192
	x := b.In(0)
	axis := std.Axis(op.Axis, x.Rank())
	if k := tensor.Values[int64]; x.Type.Size() > 4 || b.In(1).Const != nil && k(b.In(1).Const)[0] > part/2 {
		return nil
	}
	b.Follow(b.Out(0), x)
	onHost(b.In(1))
	for _, operand := range []*ops.Operand{x, b.Out(0), b.Out(1)} {
		if operand != nil {
			operand.Layout.Order = tensor.Innermost(x.Rank(), axis)
		}
	}
	return KernelFunc(func(r *Recorder) error {
		x, k := r.In(0), r.Ints(1)[0]
		if k > part/2 {
			return fmt.Errorf("k is %d, above the limit of %d for one that varies on a GPU", k, part/2)
		}
		lines, keys, typ := x.Size()/x.Dim(axis), Address(x), x.Type()
		for length := x.Dim(axis); length > k || typ != tensor.Uint64; {
			parts := Ceil(length, part)
			best := r.Scratch(lines * parts * k * 8)
			r.Launch(Instance(searchSource, "select_best", typ), Blocks(lines*parts, threads), best, keys, length, k, op.Largest)
			keys, typ, length = best, tensor.Uint64, parts*k
		}
		values := x
		if r.Out(0) != nil {
			values = r.Out(0)
		}
		r.Launch(Instance(searchSource, "place_best", x, values), Threads(32*lines*k), r.Out(0), r.Out(1), keys, x, lines, x.Dim(axis), k)
		return nil
	})
}

func nonZeroKernel(b *Build) Kernel {
	x := b.In(0)
	if x.Rank() == 0 {
		return nil
	}
	if b.Follow(nil, x); x.Shape[1:].Static() {
		b.Padded()
	}
	return KernelFunc(func(r *Recorder) error {
		const threads, turns = 256, 16
		x := r.In(0)
		var shape [tensor.MaxRank]int32
		for axis, extent := range x.Shape() {
			shape[axis] = int32(extent)
		}
		size, grid := r.Extent(x, 0).Times(x.Shape()[1:].Size()), Blocks(Ceil(x.Size(), threads*turns), threads)
		counts := r.Scratch(4 * grid.Blocks[0])
		r.Launch(Instance(searchSource, "count_nonzero", x), grid, counts, x, size)
		r.Launch(Instance(searchSource, "list_nonzero", x, x.Rank()), grid, r.Out(0), r.Extent(r.Out(0), 1), counts, x, size, shape)
		return nil
	})
}
