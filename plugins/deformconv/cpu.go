package deformconv

import (
	"fmt"
	"math"

	"github.com/bevrt/bevrt/accel/cpu"
	"github.com/bevrt/bevrt/ops"
	"github.com/bevrt/bevrt/tensor"
)

// A block of samples, its results and the weights in use share the second-level cache.
const (
	blockPixels   = 5 * cpu.RowMultiple
	sliceChannels = 64
)

// kernel never stores the whole matrix of samples. For a block of pixels it samples all taps of a
// slice of the channels, which neighbouring taps and pixels then find in the cache, and multiplies.
type kernel struct {
	DeformConv
	ops.Epilogue
	isa               cpu.ISA
	slices            []slice
	bias              []float32
	taps, kernelWidth int
}

// slice is a run of input channels that lies in one group and one deformable group.
type slice struct {
	first, channels    int
	group, deformGroup int
	opens, closes      bool        // its group
	weights            cpu.Weights // [taps·channels, filters of the group]
}

// CPU packs constant weights, with the epilogue's scale in them.
func (d DeformConv) CPU(b *cpu.Build) (ops.Kernel, error) {
	if b.In(Weight).Const == nil || b.In(Bias) != nil && b.In(Bias).Const == nil {
		return nil, nil
	}
	weight := b.In(Weight).Const.Dense()
	k := &kernel{DeformConv: d, Epilogue: b.Epilogue, isa: b.ISA, taps: weight.Dim(2) * weight.Dim(3), kernelWidth: weight.Dim(3)}
	var bias []float32
	if b.In(Bias) != nil {
		bias, b.In(Bias).Consumed = tensor.Data[float32](b.In(Bias).Const.Dense()), true
	}
	k.bias, b.In(Weight).Consumed = k.Bias(bias, weight.Dim(0)), true

	pixels := ops.Layout{Order: tensor.ChannelsLast(4), Slack: ops.Pitched}
	b.In(Image).Layout, b.Out(0).Layout = pixels, pixels
	b.In(Offset).Layout.Slack, b.In(Mask).Layout.Slack = ops.Strided, ops.Strided
	if b.Residual != nil {
		b.Residual.Layout = pixels
	}
	return k, k.pack(b, weight)
}

func (k *kernel) pack(b *cpu.Build, weight *tensor.Tensor) (err error) {
	filters, perGroup := weight.Dim(0)/k.Groups, weight.Dim(1)
	perDeformGroup := perGroup * k.Groups / k.DeformGroups
	for first := 0; first < perGroup*k.Groups && err == nil; {
		s, inGroup := slice{first: first, group: first / perGroup, deformGroup: first / perDeformGroup}, first%perGroup
		s.channels = min(sliceChannels, perGroup-inGroup, perDeformGroup-first%perDeformGroup)
		s.opens, s.closes = inGroup == 0, inGroup+s.channels == perGroup
		m := cpu.Matrix{
			Data: tensor.Data[float32](weight)[(s.group*filters*perGroup+inGroup)*k.taps:], Taps: k.taps, K: s.channels, N: filters,
			TapStride: 1, KStride: k.taps, NStride: perGroup * k.taps,
		}
		if k.Scale != nil {
			m.Scale = k.Scale[s.group*filters:]
		}
		s.weights, err = cpu.PackWeights(b, m)
		k.slices, first = append(k.slices, s), first+s.channels
	}
	return err
}

func (k *kernel) Run(c *ops.Call) error {
	if image := c.In(Image); image.Dim(2)*image.Dim(3) > math.MaxInt32 {
		return fmt.Errorf("the image is %v, which is above the limit of %d pixels", image, math.MaxInt32)
	}
	out := c.Out(0)
	area := out.Dim(2) * out.Dim(3)
	blocks := cpu.Blocks(area, blockPixels)
	return cpu.For(c, out.Dim(0)*blocks, job{k, c, area, blocks})
}

// job splits each image of the output into blocks.
type job struct {
	*kernel
	call         *ops.Call
	area, blocks int
}

func (j *job) Do(w *cpu.Worker, index int) {
	n, image, filters := index/j.blocks, j.call.In(Image), len(j.bias)/j.Groups
	from, to := cpu.Block(j.area, blockPixels, index%j.blocks)
	points := min(j.area, blockPixels) * j.taps
	samples, sampler := cpu.Scratch[float32](w, points*j.slices[0].channels), cpu.NewSampler(w, j.isa, points)
	room := cpu.Scratch[float32](w, cpu.MultiplyRoom(to-from, j.taps*sliceChannels))
	for i, s := range j.slices {
		if i == 0 || s.deformGroup != j.slices[i-1].deformGroup {
			j.steer(&sampler, n, s.deformGroup, from, to)
		}
		source := cpu.PixelRows(image, n, 0, s.first)
		sampler.Prefetch(source, s.channels)
		sampler.Sample(cpu.Rows{Data: samples, Stride: s.channels}, source, s.channels, 1, false)
		g := cpu.Gemm{
			M: to - from, N: filters, K: j.taps * s.channels,
			A: cpu.Rows{Data: samples, Stride: j.taps * s.channels}, C: cpu.PixelRows(j.call.Out(0), n, from, s.group*filters),
			Bias: j.bias[s.group*filters:], Accumulate: !s.opens, Next: j.slices[(i+1)%len(j.slices)].weights.Data(),
		}
		if s.closes {
			g.Residual, g.Clamp, g.Lo, g.Hi = cpu.PixelRows(j.call.Residual(), n, from, s.group*filters), j.Clamp, j.Min, j.Max
		}
		s.weights.Multiply(&g, room)
	}
}

// steer locates every tap of a block's pixels, weighted by its mask.
func (j *job) steer(s *cpu.Sampler, n, deformGroup, from, to int) {
	offset, mask, image := j.call.In(Offset), j.call.In(Mask), j.call.In(Image)
	offsets, masks := tensor.Data[float32](offset), tensor.Data[float32](mask)
	offsetStep, maskStep, point := offset.Stride(1), mask.Stride(1), 0
	for pixel := from; pixel < to; pixel++ {
		row, column := pixel/mask.Dim(3), pixel%mask.Dim(3)
		o, m := offset.Window().At(n, 2*deformGroup*j.taps, row, column), mask.Window().At(n, deformGroup*j.taps, row, column)
		for tapY := range j.taps / j.kernelWidth {
			y := j.rest(0, row, tapY)
			for tapX := range j.kernelWidth {
				s.X[point], s.Y[point], s.Weight[point] = j.rest(1, column, tapX)+offsets[o+offsetStep], y+offsets[o], masks[m]
				point, o, m = point+1, o+2*offsetStep, m+maskStep
			}
		}
	}
	s.Locate(point, image.Dim(2), image.Dim(3))
}
