package cpu

import (
	"slices"

	"github.com/bevrt/bevrt/internal/simd"
	"github.com/bevrt/bevrt/ops"
	"github.com/bevrt/bevrt/ops/fused"
	"github.com/bevrt/bevrt/ops/std"
	"github.com/bevrt/bevrt/tensor"
)

// conversion takes every element alike from float32 or levels to either, and between any two layouts.
type conversion struct {
	isa     ISA
	finish  *simd.Finish
	offsets []int32     // nil for float32
	table   *[256]uint8 // if set, it takes the place of both
}

func newConversion(isa ISA, from ops.Quantizer, e ops.Epilogue, columns int) conversion {
	k := conversion{isa: isa.ForLevels()}
	if from.Step != 0 {
		k.offsets = simd.LevelOffsets(simd.Quantizer(from), columns)
	}
	k.finish = simd.NewFinish(k.isa, newEnding(e, columns, e.Shift, func(int) float64 { return float64(from.Step) }))
	return k
}

// flat converts consecutive elements.
func (k *conversion) flat(dst, src []byte, count int) {
	switch {
	case k.table != nil:
		simd.LookUp(k.isa, dst[:count], src, k.table)
	case k.offsets == nil:
		k.finish.Floats(simd.ByteRows{Data: dst}, simd.ByteRows{Data: src}, 1, count)
	default:
		k.finish.Bytes(simd.ByteRows{Data: dst}, simd.ByteRows{Data: src}, simd.ByteRows{}, 1, count, k.offsets)
	}
}

// quantizeKernel writes in the order that its reader asks for. A Concat asks for none, so a
// caller's image of many channels becomes channels-last.
func quantizeKernel(b *Build, op ops.Quantize) ops.Kernel {
	order := b.In(0).Window.Order()
	if x := b.In(0); x.Producer == nil && x.Rank() >= 4 && x.Window.Shape()[1] >= stagedChannels {
		order = tensor.ChannelsLast(x.Rank())
	}
	b.In(0).Layout.Slack, b.Out(0).Layout = ops.Strided, ops.Layout{Order: order, Slack: ops.Strided}
	k := newConversion(b.ISA, ops.Quantizer{}, ops.Epilogue{OutputLevels: op.To}, 1)
	return &k
}

func lookupKernel(b *Build, op fused.Lookup) ops.Kernel {
	keepOrder(b)
	b.In(0).Layout.Slack, b.Out(0).Layout.Slack, b.In(0).Overwritable = ops.Strided, ops.Strided, true
	return &conversion{isa: b.ISA, table: &op.Table}
}

func dequantizeKernel(b *Build, op ops.Dequantize) ops.Kernel {
	varies := func(values []float32) bool {
		return slices.ContainsFunc(values, func(x float32) bool { return x != values[0] })
	}
	e, order := b.Epilogue, b.In(0).Window.Order()
	columns := 1
	if varies(e.Scale) || varies(e.Shift) {
		columns, order = max(len(e.Scale), len(e.Shift)), tensor.Innermost(b.In(0).Rank(), std.Axis(op.Axis, b.In(0).Rank()))
	}
	k := newConversion(b.ISA, op.From, e, columns)
	// Long rows of levels are converted where they lie, which may be inside a Concat.
	longRows := e.OutputLevels.Step != 0 && len(order) > 0 && b.In(0).Window.Shape()[order[len(order)-1]] >= tensor.Alignment
	if columns == 1 && !e.Residual && !longRows {
		b.In(0).Layout.Slack, b.Out(0).Layout = ops.Strided, ops.Layout{Order: order, Slack: ops.Strided}
		return &k
	}
	layOut(b, ops.Layout{Order: order, Slack: ops.Pitched})
	b.In(0).Overwritable = true
	along := order[len(order)-1]
	return ops.KernelFunc(func(c *ops.Call) error {
		j := convertRows{conversion: &k, dst: byteRows(c.Out(0), along), src: byteRows(c.In(0), along), residual: byteRows(c.Residual(), along)}
		j.columns = c.In(0).Dim(along)
		j.rows = c.In(0).Size() / j.columns
		return forBands(c, Blocks(j.rows, perTask(j.columns)), j)
	})
}

type convertRows struct {
	*conversion
	dst, src, residual simd.ByteRows
	rows, columns      int
}

func (j *convertRows) Do(_ *Worker, index int) {
	from, to := Block(j.rows, perTask(j.columns), index)
	j.finish.Bytes(rowsFrom(j.dst, from), rowsFrom(j.src, from), rowsFrom(j.residual, from), to-from, j.columns, j.offsets)
}

type conversionJob struct {
	*conversion
	*tiling
	tensors [2]*tensor.Tensor // the one whose order the tiles follow comes first
	output  int
}

// Run follows the order of the levels, since only float32 has a fast transposition.
func (k *conversion) Run(c *ops.Call) error {
	j := conversionJob{conversion: k, tiling: ops.State[tiling](c), tensors: [2]*tensor.Tensor{c.Out(0), c.In(0)}}
	if c.Out(0).Type() == tensor.Float32 {
		j.tensors, j.output = [2]*tensor.Tensor{c.In(0), c.Out(0)}, 1
	}
	j.plan(taskValues, []tensor.Window{*j.tensors[0].Window(), *j.tensors[1].Window()})
	return forBands(c, j.tasks(), j)
}

func (j *conversionJob) Do(w *Worker, index int) {
	dst, to, src, from := j.tensors[j.output], &j.windows[j.output], j.tensors[1-j.output], &j.windows[1-j.output]
	gathered, converted := Scratch[byte](w, j.values*src.Type().Size()), Scratch[byte](w, j.values*dst.Type().Size())
	var box tile
	for i, end := j.task(index); i < end; i++ {
		j.locate(i, &box)
		in, out := gathered, converted
		if box.run(from) == box.values {
			in = src.Storage().Bytes()[box.start(from)*src.Type().Size():]
		} else {
			exchange(j.isa, &box, src, from, in, false)
		}
		flat := box.run(to) == box.values
		if flat {
			out = dst.Storage().Bytes()[box.start(to)*dst.Type().Size():]
		}
		if j.flat(out, in, box.values); !flat {
			exchange(j.isa, &box, dst, to, out, true)
		}
	}
}

// exchange copies a box of a tensor to consecutive elements, or from them.
func exchange(isa ISA, box *tile, t *tensor.Tensor, w *tensor.Window, flat []byte, write bool) {
	if t.Type() == tensor.Float32 {
		exchangeAs[float32](isa, box, t, w, flat, write)
	} else {
		exchangeAs[byte](isa, box, t, w, flat, write)
	}
}

func exchangeAs[T any](isa ISA, box *tile, t *tensor.Tensor, w *tensor.Window, flat []byte, write bool) {
	dst, src := alone(box, tensor.Cast[T](flat)), within(box, stored[T](t), w)
	if write {
		dst, src = src, dst
		dst.cold = t.Size()*t.Type().Size() >= coldBytes
	}
	moveTile(isa, box, dst, src)
}
