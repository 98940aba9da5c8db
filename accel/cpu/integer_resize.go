package cpu

import (
	"slices"

	"github.com/bevrt/bevrt/internal/simd"
	"github.com/bevrt/bevrt/ops"
	"github.com/bevrt/bevrt/ops/std"
	"github.com/bevrt/bevrt/tensor"
)

// resampleKernel is resizeKernel from levels to levels.
func resampleKernel(b *Build, op std.Resize, from ops.Quantizer) ops.Kernel {
	e := b.Epilogue
	if b.In(0).Rank() != 4 || !samplesImages(b, op) || !keepsChannels(b, op) || e.OutputLevels.Step == 0 || e.Scale != nil || e.Shift != nil || e.Residual {
		return nil
	}
	layOut(b, ops.Layout{Order: tensor.ChannelsLast(4), Slack: ops.Pitched})
	isa, before, after := b.ISA, newConversion(b.ISA, from, ops.Epilogue{}, 1), newConversion(b.ISA, ops.Quantizer{Step: 1}, e, 1)
	return ops.KernelFunc(func(c *ops.Call) error {
		j := resampling{resizing: newResizing(c, isa, op, 1, [3]int{std.Height: 1}), before: &before, after: &after}
		j.channels = min(j.in.Dim(1), resampledChannels)
		j.rows = min(j.out.Dim(2), max(perTask(j.out.Dim(3)*j.channels), resampledRows))
		return forBands(c, j.out.Dim(0)*Blocks(j.out.Dim(2), j.rows)*Blocks(j.in.Dim(1), j.channels), j)
	})
}

// A task has rows enough to share most of their input, and few enough channels to stay in cache.
const resampledRows, resampledChannels = 8, 128

type resampling struct {
	resizing
	before, after  *conversion
	rows, channels int // of a task
}

func (j *resampling) Do(w *Worker, index int) {
	at := triple{0, Blocks(j.in.Dim(1), j.channels), Blocks(j.out.Dim(2), j.rows)}.unravel(index)
	first, end := Block(j.in.Dim(1), j.channels, at[1])
	top, bottom := Block(j.out.Dim(2), j.rows, at[2])
	channels, width := end-first, j.in.Dim(3)
	line := func(t *tensor.Tensor, y int) simd.ByteRows {
		return simd.ByteRows{Data: t.Bytes()[t.Window().At(at[0], first, y):], Stride: t.Stride(3)}
	}
	floats := func(values []float32) simd.ByteRows {
		return simd.ByteRows{Data: tensor.Cast[byte](values), Stride: 4 * channels}
	}

	// The input's lines are kept in a ring, which holds all that one output line reads.
	slots := 1
	for y := top; y < bottom; y++ {
		if lines := j.down.taps(y, 0).Offsets; len(lines) > 0 {
			slots = max(slots, slices.Max(lines)-slices.Min(lines)+1)
		}
	}
	length := width * channels
	ring, held, offsets := Scratch[float32](w, slots*length), Scratch[int](w, slots), Scratch[int](w, len(j.down.offsets))
	blended, result := Scratch[float32](w, length), Scratch[float32](w, j.out.Dim(3)*channels)
	clear(held)
	across := j.across
	across.Columns, across.Src.Data, across.Src.Stride, across.Dst = channels, blended, channels, Rows{Data: result, Stride: channels}
	for y := top; y < bottom; y++ {
		taps := j.down.taps(y, length)
		for i, source := range taps.Offsets {
			if offsets[i] = source % slots * length; held[source%slots] != source+1 {
				j.before.finish.Bytes(floats(ring[offsets[i]:]), line(j.in, source), simd.ByteRows{}, width, channels, j.before.offsets)
				held[source%slots] = source + 1
			}
		}
		taps.Offsets = offsets[:len(taps.Offsets)]
		taps.Run(j.isa, blended, ring)
		across.Run(j.isa)
		j.after.finish.Floats(line(j.out, y), floats(result), j.out.Dim(3), channels)
	}
}
