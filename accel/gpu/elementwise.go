package gpu

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/bevrt/bevrt/ops"
	"github.com/bevrt/bevrt/ops/fused"
	"github.com/bevrt/bevrt/ops/std"
	"github.com/bevrt/bevrt/tensor"
)

// In these formulas $0 and $1 are the operands, $T is their type, and $a and $b are Alpha and Beta.
var unaryFormulas = map[std.UnaryFn]string{
	std.Abs: "magnitude($0)", std.Neg: "-$0", std.Not: "!$0", std.BitwiseNot: "~$0", std.Reciprocal: "1 / $0",
	std.Sign: "$0 != $0 ? $0 : $T(($0 > 0) - ($0 < 0))", std.Relu: "maximum($0, $T(0))",
	std.Ceil: "ceil($0)", std.Floor: "floor($0)", std.Round: "rint($0)", std.Sqrt: "sqrt($0)", std.Exp: "exp($0)", std.Log: "log($0)",
	std.Sin: "sin($0)", std.Cos: "cos($0)", std.Tan: "tan($0)", std.Asin: "asin($0)", std.Acos: "acos($0)", std.Atan: "atan($0)",
	std.Sinh: "sinh($0)", std.Cosh: "cosh($0)", std.Tanh: "tanh($0)", std.Asinh: "asinh($0)", std.Acosh: "acosh($0)", std.Atanh: "atanh($0)",
	std.Erf: "erf($0 + 0.f)", std.IsNaN: "$0 != $0", std.IsInf: "isinf($0) && ($0 > 0 ? $a : $b) != 0",
	std.Sigmoid: "sigmoid($0)", std.Softplus: "softplus($0)", std.Softsign: "$0 / (1 + fabs($0))", std.Mish: "$0 * tanh(softplus($0))",
	std.Elu: "elu($0, $a)", std.Selu: "$b * elu($0, $a)", std.Celu: "maximum($0, $T(0)) + minimum($T(0), $a * expm1($0 / $a))",
	std.Gelu: "$0 / 2 * erfc($0 * $T(-0.7071067811865476))", std.GeluTanh: "$0 * sigmoid($T(1.5957691216057308) * ($0 + $T(0.044715) * $0 * $0 * $0))",
	std.HardSigmoid: "unit_clamp($a * $0 + $b)", std.HardSwish: "$0 * unit_clamp($0 / 6 + $T(0.5))", std.Swish: "$0 * sigmoid($a * $0)",
	std.LeakyRelu: "$0 < 0 ? $a * $0 : $0", std.ThresholdedRelu: "$0 > $a ? $0 : 0", std.Shrink: "$0 < -$a ? $0 + $b : $0 > $a ? $0 - $b : 0",
}

var binaryFormulas = map[std.BinaryFn]string{
	std.Add: "$0 + $1", std.Sub: "$0 - $1", std.Mul: "product($0, $1)", std.Div: "$0 / $1", std.Pow: "power($0, $1)",
	std.Min: "minimum($0, $1)", std.Max: "maximum($0, $1)", std.Mod: "modulo($0, $1)", std.FMod: "remainder_of($0, $1)",
	std.PRelu: "$0 < 0 ? $0 * $1 : $0", std.And: "$0 && $1", std.Or: "$0 || $1", std.Xor: "$0 != $1",
	std.BitwiseAnd: "$0 & $1", std.BitwiseOr: "$0 | $1", std.BitwiseXor: "$0 ^ $1",
	std.ShiftLeft: "$1 < 64 ? uint64($0) << $1 : 0", std.ShiftRight: "$1 < 64 ? uint64($0) >> $1 : 0",
	std.Equal: "$0 == $1", std.Less: "$0 < $1", std.LessOrEqual: "$0 <= $1", std.Greater: "$0 > $1", std.GreaterOrEqual: "$0 >= $1",
}

// stepsOf spells an element-wise node as a chain.
func stepsOf(b *Build) []fused.Step {
	typ, args := b.Out(0).Type, []int{0, 1, 2}[:min(len(b.Inputs), 3)]
	switch op := b.Op.(type) {
	case fused.Chain:
		return op.Steps
	case std.Clip:
		steps, last := []fused.Step{{Op: std.Cast{To: typ}, Args: args[:1], Type: typ}}, len(b.Inputs)
		for i, fn := range []std.BinaryFn{std.Max, std.Min} {
			if b.In(i+1) != nil {
				steps, last = append(steps, fused.Step{Op: std.Binary{Fn: fn}, Args: []int{last, i + 1}, Type: typ}), last+1
			}
		}
		return steps
	}
	return []fused.Step{{Op: b.Op, Args: args, Type: typ}}
}

// uniform reports that a constant has one value throughout.
func uniform(in *ops.Operand) bool {
	return in != nil && in.Const != nil && in.Const.Window().Span() == 1 && !in.Const.Window().Reversed()
}

func elementwiseKernel(b *Build) Kernel {
	steps, out := stepsOf(b), b.Out(0)
	b.Padded()
	b.Follow(out, b.Inputs...)
	out.Flexible = true
	if _, casts := b.Op.(std.Cast); casts && b.In(0).Type == b.Half() {
		b.Narrow(out)
	}
	anyStrides(append(slices.Clip(b.Inputs), out)...)
	literals, types, largest := make([]string, len(b.Inputs)), make([]tensor.Type, len(b.Inputs)), 0
	for i, in := range b.Inputs {
		if in == nil {
			continue
		}
		if types[i], in.Overwritable = in.Type, !tensor.Integers.Has(in.Type); uniform(in) { // a fault needs its inputs intact
			literals[i], in.Consumed = literal(in.Const), true
		}
		if span := in.Window.Span(); in.Const == nil && in.Rank() == out.Rank() && span > largest {
			largest, out.Layout.Order = span, in.Window.Order()
		}
	}
	return KernelFunc(func(r *Recorder) error {
		inputs := slices.Clone(r.Inputs())
		for i := range inputs {
			if literals[i] != "" {
				inputs[i] = nil
			}
		}
		r.mapElements("elementwise", r.Out(0), inputs, r.axesOf(r.Out(0)), tensor.Integers.Has(r.Out(0).Type()), func(p *program, values []string) string {
			types := slices.Clone(types)
			for i, text := range literals {
				if text != "" {
					values[i] = text
				}
			}
			for _, step := range steps {
				name := fmt.Sprint("v", len(values))
				p.line("  const auto %s = %s(%s);", name, computeType(step.Type), p.formula(step, values, types))
				values, types = append(values, name), append(types, step.Type)
			}
			return values[len(values)-1]
		})
		return nil
	})
}

func (p *program) formula(step fused.Step, values []string, types []tensor.Type) string {
	typ := types[step.Args[0]]
	pairs := []string{"$T", computeType(typ)}
	for i, arg := range step.Args {
		pairs = append(pairs, fmt.Sprint("$", i), values[arg])
	}
	var text string
	switch op := step.Op.(type) {
	case std.Unary:
		text, pairs = unaryFormulas[op.Fn], append(pairs, "$a", floatLiteral(op.Alpha), "$b", floatLiteral(op.Beta))
	case std.Binary:
		text = binaryFormulas[op.Fn]
		if tensor.Integers.Has(typ) && (op.Fn == std.Div || op.Fn == std.Mod || op.Fn == std.FMod) {
			fault := p.r.Fault(func(int64) error { return errors.New("integer division by zero") })
			text = strings.Replace(text, "$1", "nonzero($1, "+p.param("Fault", fault)+")", 1)
		}
	case std.Where:
		text = "$0 ? $1 : $2"
	case std.Cast:
		text = "cast<" + computeType(op.To) + ">($0)"
	}
	return strings.NewReplacer(pairs...).Replace(text)
}

// mapElements sets out from inputs that broadcast to it, over axes that have no strides yet.
// Given each input's element, compute returns the result's. Nil inputs are skipped.
// If it may raise faults, as integer arithmetic does, it is not given the garbage past a count.
func (r *Recorder) mapElements(name string, out *tensor.Tensor, inputs tensor.List, axes []axis, faults bool, compute func(p *program, values []string) string) {
	all := append(tensor.List{out}, inputs...)
	axes = walk(axes, all)
	width, inner := 1, make([]int, len(all))
	if len(axes) > 0 {
		inner = axes[len(axes)-1].strides
		if !faults || !axes[len(axes)-1].padded() {
			width = vectorWidth(axes, all, 0)
		}
	}
	p, values := &program{r: r}, make([]string, len(inputs))
	grid := p.each(axes, width)
	for i, t := range inputs {
		if t == nil {
			continue
		}
		from := p.pointer(t) + " + " + p.offset(axes, i+1)
		p.line("%s x%d[%d];", computeType(t.Type()), i, width)
		if values[i] = fmt.Sprintf("x%d[e]", i); vectorWidth(axes, all, i+1) >= width {
			p.line("load(x%d, %s);", i, from)
		} else {
			p.line("EACH(%d) %s = (%s)[e * %s];", width, values[i], from, p.number(inner[i+1]))
		}
	}
	p.line("%s y[%d];", computeType(out.Type()), width)
	p.line("EACH(%d) {", width)
	p.line("  y[e] = %s;", compute(p, values))
	p.line("}")
	p.line("store(%s + %s, y);", p.pointer(out), p.offset(axes, 0))
	p.launch(name, grid)
}

// walk gives axes the strides of tensors that broadcast to the first, and simplifies them.
func walk(axes []axis, tensors tensor.List) []axis {
	axes = slices.Clone(axes)
	for i := range axes {
		axes[i].strides = make([]int, len(tensors))
		for j, t := range tensors {
			if from := i - len(axes); t != nil && t.Rank() >= -from && (t.Dim(from) > 1 || j == 0) {
				axes[i].strides[j] = t.Stride(from)
			}
		}
	}
	return merged(inMemoryOrder(axes))
}

// vectorWidth is the [Width] of tensor i of a walk along its last axis.
func vectorWidth(axes []axis, tensors tensor.List, i int) int {
	if len(axes) == 0 {
		return 1
	}
	return widthAlong(axes, len(axes)-1, tensors[i], i)
}

func widthAlong(axes []axis, along int, t *tensor.Tensor, i int) int {
	shape, strides := make([]int, len(axes)), make([]int, len(axes))
	for j, a := range axes {
		shape[j], strides[j] = a.Capacity(), a.strides[i]
	}
	return min(Width(along, t.View(tensor.Strided(shape, strides, t.Window().Offset()))), 8)
}
