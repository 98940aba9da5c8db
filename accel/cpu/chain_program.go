package cpu

import (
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
