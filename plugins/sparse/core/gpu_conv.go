package core

import (
	"github.com/bevrt/bevrt/accel/gpu"
	"github.com/bevrt/bevrt/tensor"
)

func (schedule) GPU(b *gpu.Build) (gpu.Kernel, error) {
	return padded(b, func(r *gpu.Recorder) {
		table := r.In(0)
		grid := gpu.Blocks(gpu.Ceil(table.Dim(1), scheduleRows), scheduleRows)
		r.Launch(gpu.Instance(mapsSource, "schedule", scheduleRows), grid, r.Out(0), table, table.Dim(0), r.Extent(table, 1))
	})
}

func (v scheduledConv) GPU(b *gpu.Build) (gpu.Kernel, error) {
	rank := b.In(convWeights).Rank()
	taps, channels, filters := Split(v.Layout, tensor.Innermost(rank, rank-1))
	b.Calibrate(v.Calibration)
	layer := b.GatheringLayer(b.In(convWeights), b.In(convBias), append(append([]int{filters}, taps...), channels)...)
	if layer == nil {
		return nil, nil
	}
	return padded(b, func(r *gpu.Recorder) { layer.Apply(r, r.In(convFeatures), r.In(convSchedule)) })
}
