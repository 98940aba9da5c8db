package gpu

import (
	_ "embed"
	"math"
	"slices"

	"github.com/bevrt/bevrt/graph"
	"github.com/bevrt/bevrt/ops"
	"github.com/bevrt/bevrt/ops/fused"
	"github.com/bevrt/bevrt/ops/std"
	"github.com/bevrt/bevrt/tensor"
)

//go:embed kernels/attention.cu
var attentionSource string

// attending is the kernel's Attending.
type attending struct {
	queries, keys, inners, keysPerShare int32
	steps                               [4][3]int32
	scale                               float32
}

// attends reports whether the kernel takes a node: its heads must fit in registers, and
// its batch in two axes of a grid.
func attends(inputs []*graph.Value) bool {
	const widestHead, mostBatches = 128, 65535
	q := inputs[0]
	depth, _ := q.Dim(-1).Int()
	width, _ := inputs[2].Dim(-1).Int()
	return min(depth, width) > 0 && max(depth, width) <= widestHead && q.Rank() <= 4 && q.Shape[:q.Rank()-2].Ints(1).Size() <= mostBatches
}

// lowerAttention spells out the attention that the kernel does not take.
func lowerAttention(p ops.Patch) error {
	if op, ok := p.Node().Op.(fused.Attention); ok && !attends(p.Node().Inputs) {
		in := p.Node().Inputs
		scores := p.Add(std.Binary{Fn: std.Mul}, p.Add(std.MatMul{}, in[0], in[1]), p.Const(tensor.Scalar(op.Scale)))
		p.Replace(p.Add(std.MatMul{}, p.Add(std.Softmax{Axis: -1}, scores), in[2]))
	}
	return nil
}

func attentionKernel(b *Build, op fused.Attention) Kernel {
	q, k, v, y := b.In(0), b.In(1), b.In(2), b.Out(0)
	if !attends([]*graph.Value{q.Value, k.Value, v.Value}) {
		return nil
	}
	if slices.ContainsFunc(b.Inputs, func(in *ops.Operand) bool { return in.Stored != in.Type }) {
		b.Narrow(y, q, k, v)
	}
	q.Layout.Slack, v.Layout.Slack = ops.Rows, ops.Rows
	k.Layout = ops.Layout{Order: tensor.Innermost(k.Rank(), k.Rank()-2), Slack: ops.Rows}
	y.Layout.Order = rowOrder(q) // heads that were cut from one row join up again without a copy
	return KernelFunc(func(r *Recorder) error {
		r.attend(op.Scale)
		return nil
	})
}

func (r *Recorder) attend(scale float32) {
	const tile = 64
	q, k, v, y := r.In(0), r.In(1), r.In(2), r.Out(0)
	queries, keys, depth, width := q.Dim(-2), k.Dim(-1), q.Dim(-1), v.Dim(-1)
	if keys == 0 {
		r.Fill(Address(y), 0, y.Extent().Size())
		return
	}
	batch := y.Size() / queries / width
	s := attending{queries: int32(queries), keys: int32(keys), inners: 1, scale: scale * math.Log2E}
	for i, t := range []*tensor.Tensor{q, k, v, y} {
		if s.steps[i][2] = int32(t.Stride(-2)); i == 1 {
			s.steps[i][2] = int32(t.Stride(-1))
		}
		for axis := range t.Rank() - 2 {
			s.steps[i][axis] = int32(t.Stride(axis))
		}
	}
	if y.Rank() == 4 {
		s.inners = int32(y.Dim(1))
	}
	name, grid, leastKeys := "attend", Grid{Blocks: [3]int{Ceil(queries, tile), batch}, Threads: tile}, tile
	if tensor.Halves.Has(q.Type()) && min(Width(-1, q), Width(-2, k), Width(-1, v)) == 8 && Width(-1, y) > 1 {
		const pad = 8
		name, grid.Threads, leastKeys = "attend_on_tensor_cores", 128, 2*tile
		grid.Shared = 2 * tile * (roundUp(depth, 16) + roundUp(width, 16) + 2*pad) * q.Type().Size()
	}
	// Few queries over many keys would leave most of the GPU idle, so the keys are shared out.
	wanted := 512 * r.Processors / (grid.Blocks[0] * batch * grid.Threads)
	s.keysPerShare = int32(roundUp(Ceil(keys, max(min(wanted, keys/leastKeys), 1)), tile))
	count, shares := Ceil(keys, int(s.keysPerShare)), Pointer(0)
	if grid.Blocks[2] = count; count > 1 {
		shares = r.Scratch(batch * queries * count * (width + 2) * 4)
	}
	r.Launch(Instance(attentionSource, name, q, y, depth, width), grid, y, shares, q, k, v, s)
	if count > 1 {
		r.Launch(Instance(attentionSource, "join_shares", y, width), Threads(y.Size()), y, shares, count, batch*queries, s)
	}
}
