package cpu

import (
	"math"
	"slices"

	"github.com/bevrt/bevrt/internal/simd"
	"github.com/bevrt/bevrt/ops"
	"github.com/bevrt/bevrt/ops/fused"
	"github.com/bevrt/bevrt/ops/std"
	"github.com/bevrt/bevrt/tensor"
)

// program is a chain spelled in vector primitives, with booleans as 0 and 1. Its values are
// numbered: the node's inputs first, then constants and results as they arise.
type program struct {
	inputs       int
	constants    [][]float32 // for each value, nil unless it is known
	instructions []instruction
	slots        int // tiles of scratch memory that results need
}

type instruction struct {
	fn           simd.Fn
	each         func(a, b float64) float64 // if there is no primitive
	args         []int
	result, slot int
}

func compileChain(chain fused.Chain, inputs []*ops.Operand) *program {
	p := &program{inputs: len(inputs), constants: make([][]float32, len(inputs))}
	numbers := make([]int, len(inputs))
	for i, in := range inputs {
		if numbers[i] = i; in != nil && in.Const != nil && in.Const.Size() == 1 {
			p.constants[i] = []float32{float32(tensor.Values[float64](in.Const)[0])}
		}
	}
	for _, step := range chain.Steps {
		var args []int
		for _, arg := range step.Args {
			args = append(args, numbers[arg])
		}
		numbers = append(numbers, p.step(step, args))
	}
	if last := numbers[len(numbers)-1]; len(p.instructions) == 0 || p.instructions[len(p.instructions)-1].result != last {
		p.emit(simd.Mul, last, p.constant(1))
	}
	p.assignSlots()
	return p
}

func (p *program) constant(value float32) int {
	p.constants = append(p.constants, []float32{value})
	return len(p.constants) - 1
}

func (p *program) emit(fn simd.Fn, args ...int) int {
	p.instructions = append(p.instructions, instruction{fn: fn, args: args, result: len(p.constants)})
	p.constants = append(p.constants, nil)
	return len(p.constants) - 1
}

func (p *program) emitEach(f func(a, b float64) float64, a, b int) int {
	result := p.emit(0, a, b)
	p.instructions[len(p.instructions)-1].each = f
	return result
}

// assignSlots lets a result take the place of one that is no longer needed.
func (p *program) assignSlots() {
	lastRead := make([]int, len(p.constants))
	for i, in := range p.instructions {
		for _, arg := range in.args {
			lastRead[arg] = i
		}
	}
	var holders []int
	for i := range p.instructions {
		in := &p.instructions[i]
		// Not an argument's own slot: a single value there would be overwritten while still needed.
		if in.slot = slices.IndexFunc(holders, func(value int) bool { return lastRead[value] < i }); in.slot < 0 {
			in.slot, holders = len(holders), append(holders, 0)
		}
		holders[in.slot] = in.result
	}
	p.slots = len(holders)
}

func (p *program) step(step fused.Step, args []int) int {
	switch op := step.Op.(type) {
	case std.Unary:
		return p.unary(op, args[0])
	case std.Binary:
		return p.binary(op.Fn, args[0], args[1])
	case std.Where:
		return p.emit(simd.Select, args...)
	}
	if step.Type == tensor.Bool { // a cast
		return p.emit(simd.NotEqual, args[0], p.constant(0))
	}
	return args[0]
}

var unaryPrimitives = map[std.UnaryFn]simd.Fn{
	std.Abs: simd.Abs, std.Sqrt: simd.Sqrt, std.Round: simd.Round, std.Floor: simd.Floor, std.Ceil: simd.Ceil,
	std.Exp: simd.Exp, std.Log: simd.Log, std.Sigmoid: simd.Sigmoid, std.Tanh: simd.Tanh, std.Erf: simd.Erf,
	std.Sin: simd.Sin, std.Cos: simd.Cos, std.HardSwish: simd.HardSwish, std.Gelu: simd.Gelu,
}

func (p *program) unary(op std.Unary, x int) int {
	by := func(fn simd.Fn, x int, value float32) int { return p.emit(fn, x, p.constant(value)) }
	line := func(x int, slope, offset float32) int { return by(simd.Add, by(simd.Mul, x, slope), offset) }
	switch op.Fn {
	case std.Relu:
		return by(simd.Max, x, 0)
	case std.Neg:
		return by(simd.Mul, x, -1)
	case std.Not:
		return by(simd.Equal, x, 0)
	case std.IsNaN:
		return p.emit(simd.NotEqual, x, x)
	case std.Reciprocal:
		return p.emit(simd.Div, p.constant(1), x)
	case std.LeakyRelu:
		return p.binary(std.PRelu, x, p.constant(op.Alpha))
	case std.HardSigmoid:
		return by(simd.Min, by(simd.Max, line(x, op.Alpha, op.Beta), 0), 1)
	case std.Swish:
		if op.Alpha == 1 {
			return p.emit(simd.Swish, x)
		}
		return p.emit(simd.Mul, x, p.emit(simd.Sigmoid, by(simd.Mul, x, op.Alpha)))
	case std.GeluTanh:
		const gain = 2 * math.Sqrt2 / math.SqrtPi
		return p.emit(simd.Mul, x, p.emit(simd.Sigmoid, p.emit(simd.Mul, x, line(p.emit(simd.Mul, x, x), 0.044715*gain, gain))))
	}
	if fn, ok := unaryPrimitives[op.Fn]; ok {
		return p.emit(fn, x)
	}
	return p.emitEach(func(x, _ float64) float64 { return op.Apply(x) }, x, x)
}

var binaryPrimitives = map[std.BinaryFn]simd.Fn{
	std.Add: simd.Add, std.Sub: simd.Sub, std.Mul: simd.Mul, std.Div: simd.Div, std.Min: simd.Min, std.Max: simd.Max,
	std.And: simd.Mul, std.Or: simd.Max, std.Xor: simd.NotEqual,
	std.Equal: simd.Equal, std.Less: simd.Less, std.LessOrEqual: simd.LessEqual,
}

func (p *program) binary(fn std.BinaryFn, a, b int) int {
	switch fn {
	case std.Greater:
		return p.emit(simd.Less, b, a)
	case std.GreaterOrEqual:
		return p.emit(simd.LessEqual, b, a)
	case std.PRelu:
		return p.emit(simd.Select, p.emit(simd.Less, a, p.constant(0)), p.emit(simd.Mul, a, b), a)
	case std.Pow:
		switch {
		case slices.Equal(p.constants[b], []float32{2}):
			return p.emit(simd.Mul, a, a)
		case slices.Equal(p.constants[b], []float32{3}):
			return p.emit(simd.Mul, a, p.emit(simd.Mul, a, a))
		}
		return p.emitEach(math.Pow, a, b)
	}
	primitive, ok := binaryPrimitives[fn]
	if !ok {
		panic("a chain cannot hold " + fn.String())
	}
	return p.emit(primitive, a, b)
}
