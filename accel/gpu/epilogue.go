package gpu

import (
	"fmt"
	"math"

	"github.com/bevrt/bevrt/ops"
	"github.com/bevrt/bevrt/tensor"
)

// epilogue is an [ops.Epilogue] with its vectors on the device.
type epilogue struct {
	scale, shift Pointer
	shiftType    tensor.Type
	low, high    float32

	// These have steps only in and around integer layers.
	input, round, residual, output ops.Quantizer
	offsets, padding               Pointer // see Build.uploadFilters
}

// bareEpilogue lacks the vectors.
func (b *Build) bareEpilogue() epilogue {
	e := epilogue{shiftType: tensor.Float32, round: b.Epilogue.Round, residual: b.Epilogue.ResidualLevels, output: b.Epilogue.OutputLevels}
	if e.low, e.high = b.Epilogue.Bounds(); b.quantization != nil {
		e.input = b.quantization.Input
	}
	return e
}

// plainEpilogue suits a kernel whose weights are left as they are.
func (b *Build) plainEpilogue() epilogue {
	e := b.bareEpilogue()
	e.scale, e.shift = b.vector(b.Epilogue.Scale, tensor.Float32), b.vector(b.Epilogue.Shift, tensor.Float32)
	return e
}

// foldedEpilogue suits a kernel whose weights are from [Build.packFilters]. The shift takes in the operator's
// own bias, if it has one. In a float layer it is stored as the output is, as the libraries want.
func (b *Build) foldedEpilogue(bias *ops.Operand, channels int) epilogue {
	var own []float32
	if bias != nil {
		own, bias.Consumed = tensor.Data[float32](bias.Const.Clone()), true
	}
	e := b.bareEpilogue()
	if b.quantization != nil {
		e.scale = b.vector(b.integerScale(), tensor.Float32)
	} else {
		e.shiftType = b.Out(0).Storage
	}
	if own != nil || b.Epilogue.Shift != nil {
		e.shift = b.vector(b.Epilogue.Bias(own, channels), e.shiftType)
	}
	return e
}

func (b *Build) vector(values []float32, typ tensor.Type) Pointer {
	if values == nil {
		return 0
	}
	return b.Upload(tensor.Vector(values...).To(typ))
}

// packFilters returns weights whose axes are in the given order, as float32. Along one
// axis they take in the scale or, in an integer layer, become levels.
func (b *Build) packFilters(weights *ops.Operand, channelAxis int, order ...int) *tensor.Tensor {
	weights.Consumed = true
	packed := weights.Const.View(weights.Const.Window().Transpose(order)).Clone()
	if b.quantization != nil {
		toLevels(packed, channelAxis, b.quantization.WeightSteps)
	} else if scale := b.Epilogue.Scale; scale != nil {
		values, run := tensor.Data[float32](packed), packed.Stride(channelAxis)
		for i := 0; i < len(values); i += run {
			factor := scale[i/run%len(scale)]
			for j := range values[i : i+run] {
				values[i+j] *= factor
			}
		}
	}
	return packed
}

func (e epilogue) integer() bool { return e.input.Step != 0 }
func (e epilogue) relu() bool    { return e.low == 0 && math.IsInf(float64(e.high), 1) }
func (e epilogue) clamps() bool {
	return !math.IsInf(float64(e.low), -1) || !math.IsInf(float64(e.high), 1)
}

// startSum declares the variable sum, for terms whose weights are w.
func startSum(p *program, w *tensor.Tensor) {
	if w.Type() == tensor.Int8 {
		p.line("int sum = 0;")
	} else {
		p.line("%s sum = 0;", computeType(w.Type()))
	}
}

// term is the expression for the product of an input and one of the weights w.
func (e epilogue) term(x, weight string, w *tensor.Tensor) string {
	if e.integer() && w.Type() == tensor.Int8 {
		return fmt.Sprintf("(%s - %d) * %s", x, e.zeroByte(), weight)
	}
	return dequantized(x, e.input) + " * " + weight
}

// apply returns the expression for a finished result. Residual is "" if there is none.
func (e epilogue) apply(p *program, sum, channel, residual string) string {
	var scale, shift string
	if e.scale != 0 {
		scale = fmt.Sprintf("%s[%s]", p.param("const float*", e.scale), channel)
	}
	if e.shift != 0 {
		shift = fmt.Sprintf("%s[%s]", p.param("const "+TypeName(e.shiftType)+"*", e.shift), channel)
	}
	return e.finish(sum, scale, shift, residual)
}

// finish is apply with the elements of the vectors, or "" for those that it lacks.
func (e epilogue) finish(sum, scale, shift, residual string) string {
	if scale != "" {
		sum = fmt.Sprintf("(%s) * %s", sum, scale)
	}
	if shift != "" {
		sum += " + " + shift
	}
	if e.round.Step != 0 {
		sum = fmt.Sprintf("product(%s, %s)", levelOf(sum, e.round), floatLiteral(e.round.Step))
	}
	if residual != "" {
		sum += " + " + dequantized(residual, e.residual)
	}
	if e.clamps() {
		sum = fmt.Sprintf("clamp(%s, %s, %s)", sum, floatLiteral(e.low), floatLiteral(e.high))
	}
	return quantized(sum, e.output)
}

// store finishes the sum for the output element at the coordinates c0, c1, ...
func (e epilogue) store(p *program, sum string, channelAxis int) {
	out, residual := p.r.Out(0), ""
	at := coordinates(out.Rank())
	if t := p.r.Residual(); t != nil {
		residual = "*" + p.at(t, at...)
	}
	p.line("*%s = %s(%s);", p.at(out, at...), TypeName(out.Type()), e.apply(p, sum, fmt.Sprint("c", channelAxis), residual))
}

// finishClamp applies a clamp that a float routine, which knows only ReLU, has left out.
func (e epilogue) finishClamp(r *Recorder) {
	if out := r.Out(0); e.clamps() && !e.relu() && !e.integer() {
		r.mapElements("clip", out, tensor.List{out}, r.axesOf(out), false, func(_ *program, values []string) string {
			return e.finish(values[0], "", "", "")
		})
	}
}

// alignmentOf is the largest power of two, up to 16, that divides every address.
func alignmentOf(on Operands) int {
	bits := on.In | on.Weights | on.Bias | on.Residual | on.Out | 16
	return int(bits & -bits)
}
