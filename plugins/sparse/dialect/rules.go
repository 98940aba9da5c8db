package dialect

import (
	"slices"

	"github.com/bevrt/bevrt/graph"
	"github.com/bevrt/bevrt/ops"
	"github.com/bevrt/bevrt/ops/std"
	"github.com/bevrt/bevrt/plugins/sparse/core"
	"github.com/bevrt/bevrt/tensor"
)

// staySorted keeps features in the order of their sites from one layer to the next. It moves the
// return to the file's order past operators that treat all rows alike, until it meets the next
// layer's sorting and the two cancel. Those operators then follow their convolution, and fuse.
func staySorted(p ops.Patch) error {
	n := p.Node()
	switch op := n.Op.(type) {
	case core.Permute:
		if sorted, order := unsorted(n.Inputs[0]); !op.Back && order == n.Inputs[1] {
			p.Replace(sorted)
		}
	case std.Unary, std.Binary, std.Clip, std.BatchNormalization:
		if len(n.Outputs) == 1 && n.Outputs[0].Rank() == 2 {
			applySorted(p, n)
		}
	case std.Concat:
		if op.Axis == 1 || op.Axis == -1 {
			applySorted(p, n)
		}
	}
	return nil
}

// unsorted returns the sorted features and the order from which v was restored, or nils.
func unsorted(v *graph.Value) (sorted, order *graph.Value) {
	if op, n, ok := ops.Producer[core.Permute](v); ok && op.Back {
		return n.Inputs[0], n.Inputs[1]
	}
	return nil, nil
}

func applySorted(p ops.Patch, n *graph.Node) {
	var order *graph.Value
	for _, v := range n.Inputs {
		if order == nil {
			_, order = unsorted(v)
		}
	}
	shared := func(v *graph.Value) bool { return v == nil || v.Rank() < 2 || v.Dim(0).Is(1) }
	if order == nil || order.Dim(0).Is(1) || slices.ContainsFunc(n.Inputs, func(v *graph.Value) bool { return !shared(v) && v.Dim(0) != order.Dim(0) }) {
		return
	}
	inputs := slices.Clone(n.Inputs)
	for i, v := range inputs {
		if sorted, its := unsorted(v); its == order {
			inputs[i] = sorted
		} else if !shared(v) {
			inputs[i] = p.Add(core.Permute{}, v, order)
		}
	}
	p.Replace(p.Add(core.Permute{Back: true}, p.Add(n.Op, inputs...), order))
}

// fuseDensify turns a scatter of rows into zeros, and the rearranging after it, into one [core.Densify].
func fuseDensify(p ops.Patch) error {
	n := p.Node()
	if scatter, ok := n.Op.(std.ScatterND); ok {
		if data, indices := n.Inputs[0], n.Inputs[1]; overwrites(scatter) && isZeros(data) && indices.Const == nil &&
			indices.Rank() == 2 && data.Rank() >= 2 && indices.Dim(1).Is(data.Rank()-1) {
			shape := data.Shape.Ints(0)
			p.Replace(p.Add(core.Densify{Extents: shape, Perm: tensor.Innermost(len(shape), len(shape)-1), Shape: shape}, n.Inputs[2], indices))
		}
		return nil
	}
	d, dense, ok := ops.Producer[core.Densify](n.Input(0))
	if !ok || p.Uses(n.Inputs[0]) > 1 || len(n.Outputs) != 1 || !n.Outputs[0].Static() {
		return nil
	}
	switch op := n.Op.(type) {
	case std.Transpose:
		if !d.Shape.Equal(d.Transposed()) {
			return nil
		}
		before := d.Perm
		d.Perm = make([]int, len(before))
		for i := range d.Perm {
			d.Perm[i] = before[op.Source(i, len(before))]
		}
	case std.Cast:
		// Only a result that leaves the graph is rounded. Most of it is zeros, so round the rows first.
		if d.RowMajor = true; tensor.Halves.Has(op.To) {
			p.Replace(p.Add(core.DensifyHalves{Densify: d}, p.Add(op, dense.Inputs[0]), dense.Inputs[1]))
		}
		return nil
	case ops.Reshaper:
	default:
		return nil
	}
	d.Shape = n.Outputs[0].Shape.Ints(0)
	p.Replace(p.Add(d, dense.Inputs...))
	return nil
}

func overwrites(scatter std.ScatterND) bool {
	return scatter.Reduction == "" || scatter.Reduction == "none"
}

func isZeros(v *graph.Value) bool {
	return v.Type == tensor.Float32 && v.Const != nil && !slices.ContainsFunc(tensor.Cast[uint32](v.Const.Bytes()), func(bits uint32) bool { return bits != 0 })
}
