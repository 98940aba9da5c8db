package cpu

import (
	"slices"

	"github.com/bevrt/bevrt/internal/simd"
	"github.com/bevrt/bevrt/ops"
	"github.com/bevrt/bevrt/ops/std"
	"github.com/bevrt/bevrt/tensor"
)

// resizeKernel resamples the spatial axes of channels-last images. A planar picture that it shrinks
// stays planar, since a transposition would take longer than the work.
func resizeKernel(b *Build, op std.Resize) ops.Kernel {
	// Sizes that the model computes from its data most likely keep the channels too.
	unproven := slices.ContainsFunc(b.Inputs[min(2, len(b.Inputs)):], func(in *ops.Operand) bool { return in != nil && in.Const == nil && in.Dims == nil })
	if !samplesImages(b, op) || !unproven && !keepsChannels(b, op) {
		return nil
	}
	x, layout := b.In(0), ops.Layout{Slack: ops.Rows}
	planar := layout.Fits(&x.Window) && x.Static() && b.Out(0).Static() && x.Window.Size() > 2*b.Out(0).Shape.Ints(0).Size()
	if !planar {
		layout.Order = tensor.ChannelsLast(x.Rank())
	}
	x.Layout, b.Out(0).Layout = layout, layout
	isa := b.ISA
	return ops.KernelFunc(func(c *ops.Call) error {
		if unproven && (!sampling(c, op, 0).Identity() || !sampling(c, op, 1).Identity()) {
			results, err := ops.Evaluate(op, 1, c.Inputs()...)
			if err == nil {
				tensor.Copy(c.Out(0), results[0])
			}
			return err
		}
		in, out, planes := c.In(0), c.Out(0), 1
		if planar {
			planes = in.Dim(1)
		} else if in.Rank() == 4 && in.Dim(1) < lineValues/2 && out.Dim(2) >= 2*in.Dim(2) {
			return For(c, out.Dim(0)*Blocks(out.Dim(2), enlargedRows), enlarging{newResizing(c, isa, op, 1, [3]int{std.Height: 1})})
		}
		j := newResizing(c, isa, op, planes, spatialStrides(in))
		return For(c, Blocks(j.rows(), j.rowsPerTask()), j)
	})
}

func samplesImages(b *Build, op std.Resize) bool {
	return b.In(0).Rank() >= 3 && b.In(0).Rank() <= 5 && op.Coordinates != "tf_crop_and_resize"
}

func sampling(c *ops.Call, op std.Resize, axis int) std.Sampling {
	return op.Sampling(axis, c.In(0).Shape(), c.In(1), c.In(2), c.In(3))
}

// newResizing makes the filters, for an input whose slices and rows lie at the given strides.
func newResizing(c *ops.Call, isa ISA, op std.Resize, planes int, strides [3]int) resizing {
	in := c.In(0)
	strides[std.Width] = 1
	filters := [3]filter{unchanged, unchanged}
	for axis := 2; axis < in.Rank(); axis++ {
		at := axis + len(filters) - in.Rank()
		filters[at] = newFilter(c, sampling(c, op, axis), strides[at])
	}
	return resizing{isa, in, c.Out(0), planes, filters[std.Depth], filters[std.Height], filters[std.Width].blend(c, in.Dim(1)/planes)}
}

// unchanged is the filter of an axis that a tensor lacks.
var unchanged = filter{starts: []int{0, 1}, offsets: []int{0}, weights: []float32{1}, widest: 1}

// keepsChannels reports whether the first two axes are known to stay as they are.
func keepsChannels(b *Build, op std.Resize) bool {
	x, out, scales := b.In(0), b.Out(0), b.In(2)
	if scales == nil || scales.Shape.Size().Is(0) {
		return (op.AspectPolicy == "" || op.AspectPolicy == "stretch") && x.Dim(0) == out.Dim(0) && x.Dim(1) == out.Dim(1)
	}
	kept := func(axis int) bool {
		return op.Sampling(axis, x.Window.Shape(), nil, scales.Const.Dense(), nil).Identity()
	}
	return scales.Const != nil && kept(0) && kept(1)
}

// resizing blends input rows into one that stays in cache, and then resamples that.
type resizing struct {
	isa        ISA
	in, out    *tensor.Tensor
	planes     int // of an image: its channels if it is planar, or else 1
	deep, down filter
	across     Blend
}

func (j *resizing) rows() int { return j.out.Size() / j.across.Count / j.across.Columns }

func (j *resizing) rowsPerTask() int {
	return perTask(max(j.in.Dim(-1), j.across.Count) * j.across.Columns)
}

func (j *resizing) Do(w *Worker, index int) {
	channels, from, to := j.across.Columns, spatialStrides(j.in), spatialStrides(j.out)
	across, blended := j.across, Scratch[float32](w, j.in.Dim(-1)*channels)
	taps := simd.Taps{
		Offsets: Scratch[int](w, j.deep.widest*j.down.widest), Weights: Scratch[float32](w, j.deep.widest*j.down.widest),
		Scale: 1, Count: j.in.Dim(-1), N: channels, DstStep: channels, SrcStep: from[std.Width],
	}
	var at [4]int
	for row, end := Block(j.rows(), j.rowsPerTask(), index); row < end; row++ {
		tensor.Shape{j.out.Dim(0), j.planes, len(j.deep.starts) - 1, len(j.down.starts) - 1}.Unravel(row, at[:])
		deep, down := j.deep.taps(at[2], channels), j.down.taps(at[3], channels)
		taps.Offsets, taps.Weights = taps.Offsets[:0], taps.Weights[:0]
		for z, slice := range deep.Offsets {
			for y, line := range down.Offsets {
				taps.Offsets, taps.Weights = append(taps.Offsets, slice+line), append(taps.Weights, deep.Weights[z]*down.Weights[y])
			}
		}
		taps.Run(j.isa, blended, tensor.Data[float32](j.in)[j.in.Window().At(at[:2]...):])
		dst := tensor.Data[float32](j.out)[j.out.Window().At(at[:2]...)+at[2]*to[std.Depth]+at[3]*to[std.Height]:]
		across.Src.Data, across.Dst = blended, Rows{Data: dst, Stride: to[std.Width]}
		across.Run(j.isa)
	}
}

// enlarging is for masks and other images of few channels, whose rows are slow to resample. It does
// that first, while they are few. Its filter down the image counts lines.
type enlarging struct{ resizing }

const enlargedRows = 48 // in a task

func (j *enlarging) Do(w *Worker, index int) {
	blocks, channels := Blocks(j.out.Dim(2), enlargedRows), j.across.Columns
	top, bottom := Block(j.out.Dim(2), enlargedRows, index%blocks)
	read := j.down.offsets[j.down.starts[top]:j.down.starts[bottom]]
	first, length, across := slices.Min(read), j.across.Count*channels, j.across
	lines := Scratch[float32](w, (slices.Max(read)+1-first)*length)
	for line := range len(lines) / length {
		across.Src.Data, across.Src.Stride = tensor.Data[float32](j.in)[j.in.Window().At(index/blocks, 0, first+line):], j.in.Stride(3)
		across.Dst = Rows{Data: lines[line*length:], Stride: channels}
		across.Run(j.isa)
	}
	offsets := Scratch[int](w, j.down.widest)
	for y := top; y < bottom; y++ {
		taps := j.down.taps(y, channels)
		for i, line := range taps.Offsets {
			offsets[i] = (line - first) * length
		}
		taps.Offsets, taps.Count, taps.DstStep, taps.SrcStep = offsets[:len(taps.Offsets)], j.across.Count, j.out.Stride(3), channels
		taps.Run(j.isa, tensor.Data[float32](j.out)[j.out.Window().At(index/blocks, 0, y):], lines)
	}
}
