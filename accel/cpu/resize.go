package cpu

import (
	"github.com/bevrt/bevrt/internal/simd"
	"github.com/bevrt/bevrt/ops"
	"github.com/bevrt/bevrt/ops/std"
	"github.com/bevrt/bevrt/tensor"
)

// resizeKernel resamples the spatial axes of channels-last images. A planar picture that it shrinks
// stays planar, since a transposition would take longer than the work.
func resizeKernel(b *Build, op std.Resize) ops.Kernel {
	if !resizesImages(b, op) {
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
		planes := 1
		if planar {
			planes = c.In(0).Dim(1)
		}
		j := newResizing(c, isa, op, planes, spatialStrides(c.In(0)))
		return For(c, Blocks(j.rows(), j.rowsPerTask()), j)
	})
}

func resizesImages(b *Build, op std.Resize) bool {
	rank := b.In(0).Rank()
	return rank >= 3 && rank <= 5 && op.Coordinates != "tf_crop_and_resize" && keepsChannels(b, op)
}

// newResizing makes the filters, for an input whose slices and rows lie at the given strides.
func newResizing(c *ops.Call, isa ISA, op std.Resize, planes int, strides [3]int) resizing {
	in := c.In(0)
	strides[std.Width] = 1
	filters := [3]filter{unchanged, unchanged}
	for axis := 2; axis < in.Rank(); axis++ {
		at := axis + len(filters) - in.Rank()
		filters[at] = newFilter(c, op.Sampling(axis, in.Shape(), c.In(1), c.In(2), c.In(3)), strides[at])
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

// filter lists the taps of each output along one axis, without those of zero weight.
type filter struct {
	starts, offsets []int
	weights         []float32
	widest          int // the most taps of one output
}

func newFilter(c *ops.Call, s std.Sampling, stride int) filter {
	width := s.Width()
	f := filter{ops.Scratch[int](c, s.Out+1), ops.Scratch[int](c, s.Out*width)[:0], ops.Scratch[float32](c, s.Out*width)[:0], 0}
	positions, weights := ops.Scratch[int](c, width), ops.Scratch[float64](c, width)
	f.starts[0] = 0
	for output := range s.Out {
		s.Taps(output, positions, weights)
		for k, weight := range weights {
			if weight != 0 {
				f.offsets, f.weights = append(f.offsets, positions[k]*stride), append(f.weights, float32(weight))
			}
		}
		f.starts[output+1], f.widest = len(f.offsets), max(f.widest, len(f.offsets)-f.starts[output])
	}
	return f
}

func (f *filter) taps(output, channels int) simd.Taps {
	from, to := f.starts[output], f.starts[output+1]
	return simd.Taps{Offsets: f.offsets[from:to], Weights: f.weights[from:to], Scale: 1, Count: 1, N: channels}
}

// blend spells the filter for a whole row of pixels. Outputs with fewer taps get absent ones.
func (f filter) blend(c *ops.Call, channels int) Blend {
	b := Blend{Count: len(f.starts) - 1, Terms: f.widest, Columns: channels}
	b.Src, b.Weights = Rows{Stride: channels, Index: ops.Scratch[int32](c, b.Count*b.Terms)}, ops.Scratch[float32](c, b.Count*b.Terms)
	for i := range b.Weights {
		b.Src.Index[i], b.Weights[i] = -1, 0
		if tap := f.starts[i/b.Terms] + i%b.Terms; tap < f.starts[i/b.Terms+1] {
			b.Src.Index[i], b.Weights[i] = int32(f.offsets[tap]), f.weights[tap]
		}
	}
	return b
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
