package gpu

import (
	"fmt"
	"math"
	"slices"

	"github.com/bevrt/bevrt/accel"
	"github.com/bevrt/bevrt/ops"
	"github.com/bevrt/bevrt/tensor"
)

// An integer layer takes the paths of a float one. Its weights are packed as int8 levels, their steps
// go into the epilogue's scale, and our own products stand in for the libraries'.

// mostIntegerDepth is the most products of two bytes whose sum fits 32 bits.
const mostIntegerDepth = 1 << 16

// Calibrate lets a [GatheringLayer] round its input and weights to signed bytes, if the precision is int8.
// A nil q leaves the layer as it is.
func (b *Build) Calibrate(q *ops.Quantization) {
	if b.Precision == accel.Int8 && q != nil && q.Input.Valid() && q.Input.Low >= math.MinInt8 && q.Input.High <= math.MaxInt8 {
		b.quantization = q
	}
}

// weightType is the type of the weights that multiply inputs of a type.
func weightType(in tensor.Type) tensor.Type {
	if in == tensor.Uint8 {
		return tensor.Int8
	}
	return in
}

// toLevels counts packed weights in their channels' steps.
func toLevels(packed *tensor.Tensor, channelAxis int, steps []float32) {
	values, run := tensor.Data[float32](packed), packed.Stride(channelAxis)
	for i, x := range values {
		if step := steps[i/run%len(steps)]; step == 0 {
			values[i] = 0
		} else {
			values[i] = float32(min(max(math.RoundToEven(float64(x)/float64(step)), math.MinInt8), math.MaxInt8))
		}
	}
}

// integerScale is what one unit of each channel's sum is worth.
func (b *Build) integerScale() []float32 {
	scale := slices.Clone(b.quantization.WeightSteps)
	for i := range scale {
		unit := float64(scale[i]) * float64(b.quantization.Input.Step)
		if b.Epilogue.Scale != nil {
			unit *= float64(b.Epilogue.Scale[i])
		}
		scale[i] = float32(unit)
	}
	return scale
}

// uploadFilters uploads packed weights, of which each filter has one stretch, for inputs of a type.
// For levels that count from the lowest, it also gives e what a product needs to make up for that.
func (b *Build) uploadFilters(packed *tensor.Tensor, filters int, in tensor.Type, e *epilogue) Pointer {
	if in == tensor.Uint8 {
		var offsets []int32
		for filter := range slices.Chunk(tensor.Data[float32](packed), packed.Size()/filters) {
			var sum int32
			for _, level := range filter {
				sum += int32(level)
			}
			offsets = append(offsets, sum*e.input.Low)
		}
		e.offsets, e.padding = b.Upload(tensor.Vector(offsets...)), b.Upload(tensor.Vector(slices.Repeat([]uint8{e.zeroByte()}, perChunk(in))...))
	}
	return b.Upload(packed.To(weightType(in)))
}

// zeroByte stands for zero in the input.
func (e epilogue) zeroByte() uint8 { return uint8(-e.input.Low) }

// levels and integers are the kernels' Levels and Integers.
type (
	levels   struct{ step, perStep, low, high float32 }
	integers struct {
		scale, offsets, padding Pointer
		round, residual, output levels
		low, high               float32
	}
)

func levelsOf(q ops.Quantizer) levels {
	// The reciprocal of a tiny step must stay finite, or zero would become NaN.
	return levels{q.Step, min(1/q.Step, math.MaxFloat32), float32(q.Low), float32(q.High)}
}

func (e epilogue) integers() integers {
	return integers{e.scale, e.offsets, e.padding, levelsOf(e.round), levelsOf(e.residual), levelsOf(e.output), e.low, e.high}
}

// multiplyIntegers is [Recorder.solve] for bytes. Every tile gives the same sums, so it takes the largest that fills the GPU.
func (r *Recorder) multiplyIntegers(problem any, rows Extent, on Operands, e epilogue) bool {
	p, t, ok := tilingOf(problem)
	if !ok {
		return false
	}
	d, shape := r.stream.device, smallTile
	for _, larger := range []tile{d.tileFor(p, 64), d.tileFor(p, 128)} {
		if larger.blocks(p.M, p.N) >= d.info.Processors {
			shape = larger
		}
	}
	if t.integers = e.integers(); on.Residual != 0 {
		p.Residual.Type = r.Residual().Type()
	}
	r.launchTiled(d.newTiled(p, t, shape, rows, windows), on)
	return true
}

// levelOf is the expression for the level of a value, as a float that counts from zero.
func levelOf(x string, q ops.Quantizer) string {
	return fmt.Sprintf("nearest_level(float(%s) / %s, %d, %d)", x, floatLiteral(q.Step), q.Low, q.High)
}

// quantized is the same as it is stored. Without a step it is the value itself.
func quantized(x string, q ops.Quantizer) string {
	if q.Step == 0 {
		return x
	}
	return fmt.Sprintf("(%s + %d)", levelOf(x, q), -q.Low)
}

// dequantized is the expression for what a stored element stands for.
func dequantized(x string, q ops.Quantizer) string {
	if q.Step == 0 {
		return x
	}
	return fmt.Sprintf("product(float(%s - %d), %s)", x, -q.Low, floatLiteral(q.Step))
}

// levelsKernel serves [ops.Quantize] and [ops.Dequantize], with the latter's epilogue along an axis.
func levelsKernel(b *Build, from, to ops.Quantizer, channelAxis int) Kernel {
	b.Padded()
	followLayout(b)
	b.Follow(nil, b.Residual)
	b.Narrow(b.Out(0))
	anyStrides(b.Residual)
	e := b.plainEpilogue()
	return KernelFunc(func(r *Recorder) error {
		out := r.Out(0)
		perChannel := func(vector Pointer) *tensor.Tensor {
			if vector == 0 {
				return nil
			}
			shape := slices.Repeat([]int{1}, out.Rank())
			shape[(channelAxis+out.Rank())%out.Rank()] = out.Dim(channelAxis)
			return r.tensorAt(vector, tensor.Float32, tensor.RowMajor(shape...))
		}
		inputs := tensor.List{r.In(0), perChannel(e.scale), perChannel(e.shift), r.Residual()}
		r.mapElements("levels", out, inputs, r.axesOf(out), false, func(_ *program, values []string) string {
			return quantized(e.finish(dequantized(values[0], from), values[1], values[2], values[3]), to)
		})
		return nil
	})
}
