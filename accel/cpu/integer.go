package cpu

import (
	"math"

	"github.com/bevrt/bevrt/internal/simd"
	"github.com/bevrt/bevrt/ops"
	"github.com/bevrt/bevrt/ops/fused"
	"github.com/bevrt/bevrt/ops/std"
	"github.com/bevrt/bevrt/tensor"
)

// integerLayer is a convolution or a product of levels, before a method is chosen.
type integerLayer struct {
	*convolution
	input   simd.Quantizer
	columns int
	weights []int8 // [column][tap][input]
	ending  simd.Ending
}

// integerKernel picks the method for a layer that sums integers. All give the same sums.
func integerKernel(b *Build, op ops.Quantized) (ops.Kernel, error) {
	if resample, ok := op.Fusable.(fused.Resample); ok {
		return resampleKernel(b, resample.Resize, op.Input), nil
	}
	c, filters := describeIntegerLayer(b, op.Fusable)
	if c == nil || c.groups > 1 && (c.transposed || !c.depthwise()) || c.kernel.size()*c.inputs > simd.MaxNarrowDepth ||
		len(op.WeightSteps) != c.groups*c.outputs {
		return nil, nil
	}
	c.isa = b.ISA.ForLevels()
	l := &integerLayer{convolution: c, input: simd.Quantizer(op.Input), columns: len(op.WeightSteps)}
	l.ending = newEnding(b.Epilogue, l.columns, c.finishing.bias, func(n int) float64 { return float64(op.Input.Step) * float64(op.WeightSteps[n]) })
	if c.depthwise() { // the groups' filters follow each other in memory, like the columns of one
		filters[0].NStride = c.kernel.size()
	}
	l.weights = make([]int8, l.columns*c.kernel.size()*c.inputs)
	err := b.For(l.columns, func(_ *Worker, n int) { roundColumn(l.column(n), &filters[0], n, op.WeightSteps[n]) })
	if err != nil {
		return nil, err
	}
	if l.suitsTiles(b) {
		return newIntegerTiles(b, l)
	}
	return newIntegerConv(b, l)
}

// describeIntegerLayer is describeConv, with a product as a 1×1 convolution of one line of pixels.
func describeIntegerLayer(b *Build, layer ops.Fusable) (*convolution, []Matrix) {
	switch op := layer.(type) {
	case std.Conv:
		return describeConv(b, op, op.Group)
	case std.ConvTranspose:
		return describeConv(b, op, op.Group)
	case std.MatMul:
		w := b.In(1).Const
		if w == nil || w.Rank() != 2 || w.Size() == 0 {
			break
		}
		w, b.In(1).Consumed = w.Dense(), true
		layOut(b, ops.Layout{Slack: ops.Pitched})
		c := pointwise(b.ISA, w.Dim(0), w.Dim(1))
		c.finishing.bias = b.Epilogue.Shift
		return c, []Matrix{{Data: tensor.Data[float32](w), Taps: 1, K: c.inputs, N: c.outputs, KStride: c.outputs, NStride: 1}}
	}
	return nil, nil
}

func pointwise(isa ISA, inputs, outputs int) *convolution {
	ones := triple{1, 1, 1}
	return &convolution{isa: isa, kernel: ones, stride: ones, dilation: ones, groups: 1, inputs: inputs, outputs: outputs}
}

// layOut gives one layout to input 0, the output and the residual, which the output may replace.
func layOut(b *Build, layout ops.Layout) {
	b.In(0).Layout, b.Out(0).Layout = layout, layout
	if b.Residual != nil {
		b.Residual.Layout, b.Residual.Overwritable = layout, true
	}
}

func (l *integerLayer) column(n int) []int8 {
	depth := len(l.weights) / l.columns
	return l.weights[n*depth:][:depth]
}

// roundColumn counts the steps in each weight of column n.
func roundColumn(dst []int8, m *Matrix, n int, step float32) {
	if step == 0 {
		return
	}
	const rounder = 0x1.8p23 // a sum with it has the nearest whole number in its lowest bits
	perUnit := 1 / step
	for tap := range m.Taps {
		src, row, stride := m.Data[tap*m.TapStride+n*m.NStride:], dst[tap*m.K:][:m.K], m.KStride
		for k := range row {
			row[k] = int8(math.Float32bits(src[k*stride]*perUnit + rounder))
		}
	}
}

// newEnding joins an epilogue to the step of each column's sum. The bias has the epilogue's shift in it.
func newEnding(e ops.Epilogue, columns int, bias []float32, step func(n int) float64) simd.Ending {
	ending := simd.Ending{
		Scale: make([]float64, columns), Bias: bias, Residual: e.Residual,
		Round: simd.Quantizer(e.Round), ResidualLevels: simd.Quantizer(e.ResidualLevels), Output: simd.Quantizer(e.OutputLevels),
	}
	ending.Lo, ending.Hi = e.Bounds()
	for n := range columns {
		if ending.Scale[n] = step(n); e.Scale != nil {
			ending.Scale[n] *= float64(e.Scale[n])
		}
	}
	return ending
}

// byteRows views the rows of a tensor of [ops.Pitched] layout, which run along an axis. A nil tensor gives no data.
func byteRows(t *tensor.Tensor, along int) simd.ByteRows {
	if t == nil {
		return simd.ByteRows{}
	}
	along, pitch := std.Axis(along, t.Rank()), math.MaxInt
	for axis, extent := range t.Shape() {
		if axis != along && extent > 1 {
			pitch = min(pitch, t.Stride(axis))
		}
	}
	if pitch == math.MaxInt {
		pitch = t.Dim(along)
	}
	return simd.ByteRows{Data: t.Bytes(), Stride: pitch * t.Type().Size()}
}

// rowsFrom returns the rows from first on.
func rowsFrom(r simd.ByteRows, first int) simd.ByteRows {
	r.Data = r.Data[min(first*r.Stride, len(r.Data)):]
	return r
}
