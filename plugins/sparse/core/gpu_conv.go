package core

import (
	"github.com/bevrt/bevrt/accel/gpu"
	"github.com/bevrt/bevrt/ops"
	"github.com/bevrt/bevrt/tensor"
)

// tableConv is [Conv] with the table from [lookUp] in place of the map and its sites.
type tableConv struct{ Layout Layout }

const convTable = convBias + 1

func (tableConv) String() string   { return "SparseConv" }
func (tableConv) ChannelAxis() int { return 1 }

func (v tableConv) Infer(c *ops.Check) error {
	_, _, filters := Split(v.Layout, c.In(convWeights).Shape)
	c.Output(0, tensor.Float32, c.Input(convTable, tensor.Int32, "[_,_]").Dim(1), filters)
	return c.Err()
}

func (v tableConv) Reference(c *ops.Call) error {
	features := c.In(convFeatures)
	m, err := ops.Evaluate(FromTable{}, 3, c.In(convTable), features)
	if err != nil {
		return err
	}
	y, err := ops.Evaluate(Conv{Layout: v.Layout}, 1, features, c.In(convWeights), c.In(convBias), m[0], m[1], features, m[2])
	if err == nil {
		tensor.Copy(c.Out(0), y[0])
	}
	return err
}

func (v tableConv) GPU(b *gpu.Build) (gpu.Kernel, error) {
	rank := b.In(convWeights).Rank()
	taps, channels, filters := Split(v.Layout, tensor.Innermost(rank, rank-1))
	layer := b.GatheringLayer(b.In(convWeights), b.In(convBias), append(append([]int{filters}, taps...), channels)...)
	if layer == nil {
		return nil, nil
	}
	return padded(b, func(r *gpu.Recorder) { layer.Apply(r, r.In(convFeatures), r.In(convTable)) })
}
