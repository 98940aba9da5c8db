package deformconv

import (
	"fmt"
	"math"

	"github.com/bevrt/bevrt/accel/cpu"
	"github.com/bevrt/bevrt/ops"
	"github.com/bevrt/bevrt/tensor"
)

// A block of samples, its results and the weights in use share the second-level cache.
var (
	blockPixels = 4 * cpu.RowMultiple
	blockDepth  = 512 // samples of one pixel that are multiplied at a time
	pad         = 16
)

// kernel never stores the whole matrix of samples: it makes a block and multiplies it at once.
type kernel struct {
	DeformConv
	ops.Epilogue
	isa               cpu.ISA
	weights           []cpu.Panels // of each group
	bias              []float32
	taps, kernelWidth int
}

// CPU packs constant weights, with the epilogue's scale in them.
func (d DeformConv) CPU(b *cpu.Build) (ops.Kernel, error) {
	if b.In(Weight).Const == nil || b.In(Bias) != nil && b.In(Bias).Const == nil {
		return nil, nil
	}
	weight := b.In(Weight).Const.Dense()
	k := &kernel{DeformConv: d, Epilogue: b.Epilogue, isa: b.ISA, taps: weight.Dim(2) * weight.Dim(3), kernelWidth: weight.Dim(3)}
	filters, depth := weight.Dim(0)/d.Groups, weight.Dim(1)*k.taps
	for group := range d.Groups {
		m := cpu.Matrix{
			Data: tensor.Data[float32](weight)[group*filters*depth:], Taps: k.taps, K: weight.Dim(1), N: filters,
			TapStride: 1, KStride: k.taps, NStride: depth,
		}
		if k.Scale != nil {
			m.Scale = k.Scale[group*filters:]
		}
		packed, err := cpu.Pack(b, m)
		if err != nil {
			return nil, err
		}
		k.weights = append(k.weights, packed)
	}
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
	return k, nil
}

func (k *kernel) Run(c *ops.Call) error {
	if image := c.In(Image); image.Dim(2)*image.Dim(3) > math.MaxInt32 {
		return fmt.Errorf("the image is %v, which is above the limit of %d pixels", image, math.MaxInt32)
	}
	out := c.Out(0)
	j := job{kernel: k, call: c, area: out.Dim(2) * out.Dim(3)}
	j.pixels = out.Dim(0) * j.area
	return cpu.For(c, cpu.Blocks(j.pixels, blockPixels), j)
}

// job splits the output's pixels, counted through the whole batch, into blocks.
type job struct {
	*kernel
	call         *ops.Call
	area, pixels int
}

// pixelRows views a pitched channels-last tensor as one row a pixel, from a pixel and a channel on.
func pixelRows(t *tensor.Tensor, pixel, channel int) cpu.Rows {
	if t == nil || t.Size() == 0 {
		return cpu.Rows{}
	}
	pitch := t.Dim(1)
	for _, axis := range [...]int{0, 2, 3} {
		if t.Dim(axis) > 1 {
			pitch = t.Stride(axis)
		}
	}
	return cpu.Rows{Data: tensor.Data[float32](t)[pixel*pitch+channel:], Stride: pitch}
}

func (j *job) Do(w *cpu.Worker, block int) {
	from, to := cpu.Block(j.pixels, blockPixels, block)
	channels := j.call.In(Image).Dim(1)
	depth, filters := channels/j.Groups, len(j.bias)/j.Groups
	together, stride := min(max(blockDepth/channels, 1), j.taps), channels+pad
	samples, sampler := cpu.Scratch[float32](w, together*blockPixels*stride), cpu.NewSampler(w, j.isa, blockPixels)
	for first := 0; first < j.taps; first += together {
		taps := min(together, j.taps-first)
		for t := range taps {
			j.sampleTap(&sampler, cpu.Rows{Data: samples[t*blockPixels*stride:], Stride: stride}, first+t, from, to)
		}
		for group, weights := range j.weights {
			g := cpu.Gemm{
				M: to - from, N: filters, K: depth, Taps: taps, TapStep: blockPixels,
				A: cpu.Rows{Data: samples[group*depth:], Stride: stride}, B: weights.From(first*depth, 0),
				C:    pixelRows(j.call.Out(0), from, group*filters),
				Bias: j.bias[group*filters:], Accumulate: first > 0, Next: weights.From((first+taps)%j.taps*depth, 0).Data,
			}
			if first+taps == j.taps {
				g.Residual, g.Clamp, g.Lo, g.Hi = pixelRows(j.call.Residual(), from, group*filters), j.Clamp, j.Min, j.Max
			}
			g.Run(j.isa)
		}
	}
}

// sampleTap writes what one tap sees from each pixel of a block, which may span several images.
func (j *job) sampleTap(sampler *cpu.Sampler, dst cpu.Rows, tap, from, to int) {
	input := j.call.In(Image)
	image := cpu.Image{Height: input.Dim(2), Width: input.Dim(3), Channels: input.Dim(1) / j.DeformGroups}
	for pixel := from; pixel < to; {
		n := pixel / j.area
		count := min(to, (n+1)*j.area) - pixel
		for group := range j.DeformGroups {
			source := pixelRows(input, n*image.Height*image.Width, group*image.Channels)
			image.Data, image.Stride = source.Data, source.Stride
			j.steer(sampler, n, group, tap, pixel%j.area, count)
			rows := cpu.Rows{Data: dst.Data[(pixel-from)*dst.Stride+group*image.Channels:], Stride: dst.Stride}
			sampler.Sample(rows, count, 1, image, false)
		}
		pixel += count
	}
}

// steer fills in where a tap lies, and its mask, for count pixels of image n.
func (j *job) steer(s *cpu.Sampler, n, group, tap, pixel, count int) {
	offset, mask, channel := j.call.In(Offset), j.call.In(Mask), group*j.taps+tap
	offsets, masks := tensor.Data[float32](offset), tensor.Data[float32](mask)
	width, toX, offsetStep, maskStep := mask.Dim(3), offset.Stride(1), offset.Stride(3), mask.Stride(3)
	tapX := tap % j.kernelWidth
	for i, row, column := 0, pixel/width, pixel%width; i < count; row, column = row+1, 0 {
		o, m := offset.Window().At(n, 2*channel, row, column), mask.Window().At(n, channel, row, column)
		y := j.rest(0, row, tap/j.kernelWidth)
		for ; column < width && i < count; i, column = i+1, column+1 {
			s.X[i], s.Y[i], s.Weight[i] = j.rest(1, column, tapX)+offsets[o+toX], y+offsets[o], masks[m]
			o, m = o+offsetStep, m+maskStep
		}
	}
}
