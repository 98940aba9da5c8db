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
}

// plainEpilogue suits a kernel whose weights are left as they are.
func (b *Build) plainEpilogue() epilogue {
	e := epilogue{scale: b.vector(b.Epilogue.Scale, tensor.Float32), shift: b.vector(b.Epilogue.Shift, tensor.Float32), shiftType: tensor.Float32}
	e.low, e.high = b.Epilogue.Bounds()
	return e
}

// foldedEpilogue suits a kernel that has folded the scale into its weights. The shift takes in
// the operator's own bias, if it has one, and is stored as the output is, as the libraries want.
func (b *Build) foldedEpilogue(bias *ops.Operand, channels int) epilogue {
	var own []float32
	if bias != nil {
		own, bias.Consumed = tensor.Data[float32](bias.Const.Clone()), true
	}
	e := epilogue{shiftType: b.Out(0).Storage}
	if e.low, e.high = b.Epilogue.Bounds(); own != nil || b.Epilogue.Shift != nil {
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

// packFilters returns weights whose axes are in the given order, scaled along one of them, as float32.
func (b *Build) packFilters(weights *ops.Operand, channelAxis int, order ...int) *tensor.Tensor {
	weights.Consumed = true
	packed := weights.Const.View(weights.Const.Window().Transpose(order)).Clone()
	if scale := b.Epilogue.Scale; scale != nil {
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

func (e epilogue) relu() bool { return e.low == 0 && math.IsInf(float64(e.high), 1) }
func (e epilogue) clamps() bool {
	return !math.IsInf(float64(e.low), -1) || !math.IsInf(float64(e.high), 1)
}

// apply returns the expression for a finished result. Residual is "" if there is none.
func (e epilogue) apply(p *program, sum, channel, residual string) string {
	if e.scale != 0 {
		sum = fmt.Sprintf("(%s) * %s[%s]", sum, p.param("const float*", e.scale), channel)
	}
	if e.shift != 0 {
		sum += fmt.Sprintf(" + %s[%s]", p.param("const "+TypeName(e.shiftType)+"*", e.shift), channel)
	}
	if residual != "" {
		sum += " + " + residual
	}
	if e.clamps() {
		sum = fmt.Sprintf("clamp(%s, %s, %s)", sum, floatLiteral(e.low), floatLiteral(e.high))
	}
	return sum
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

// finishClamp applies a clamp that a routine, which knows only ReLU, has left out.
func (e epilogue) finishClamp(r *Recorder) {
	if out := r.Out(0); e.clamps() && !e.relu() {
		r.mapElements("clip", out, tensor.List{out}, r.axesOf(out), func(p *program, values []string) string {
			return epilogue{low: e.low, high: e.high}.apply(p, values[0], "", "")
		})
	}
}

// alignmentOf is the largest power of two, up to 16, that divides every address.
func alignmentOf(on Operands) int {
	bits := on.In | on.Weights | on.Bias | on.Residual | on.Out | 16
	return int(bits & -bits)
}
