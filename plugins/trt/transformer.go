package trt

import (
	"fmt"
	"math"

	"github.com/bevrt/bevrt/ops"
	"github.com/bevrt/bevrt/ops/fused"
	"github.com/bevrt/bevrt/ops/std"
)

// LayerNorm is NVIDIA's CustomLayerNormalization of x, with a scale and a bias, over the last axis.
type LayerNorm struct {
	Axis    int     `attr:"axis"`
	Epsilon float32 `attr:"epsilon"`
}

// Expand gives the standard operator.
func (l LayerNorm) Expand(p ops.Patch) error {
	in, err := Inputs(p, "x", "scale", "bias")
	if err != nil {
		return err
	}
	if l.Axis != -1 && l.Axis != in[0].Rank()-1 {
		return fmt.Errorf(`attribute "axis" is %d, want the last axis`, l.Axis)
	}
	p.Replace(p.Add(std.LayerNormalization{Axis: -1, Epsilon: l.Epsilon}, in...))
	return nil
}

// QKV is softmax(q·kᵀ/√E)·v for q [B,M,E], k [B,N,E] and v [B,N,E], with the heads in the batch.
type QKV struct{}

// Expand gives fused attention, which never stores the scores.
func (QKV) Expand(p ops.Patch) error {
	in, err := Inputs(p, "q", "k", "v")
	if err != nil {
		return err
	}
	q, k, v := in[0], in[1], in[2]
	width, known := q.Dim(2).Int()
	if !known || q.Rank() != 3 || k.Rank() != 3 || k.Dim(2) != q.Dim(2) {
		return fmt.Errorf("q and k are %v and %v, want [B,M,E] and [B,N,E] with a constant E", q, k)
	}
	keys := p.Add(std.Transpose{Perm: []int{0, 2, 1}}, k)
	p.Replace(p.Add(fused.Attention{Scale: float32(1 / math.Sqrt(float64(width)))}, q, keys, v))
	return nil
}
