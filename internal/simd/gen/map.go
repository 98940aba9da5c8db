package main

import (
	"fmt"
	"strings"

	"github.com/bevrt/bevrt/internal/simd/gen/vec"
)

var mapFamily = vec.Family{
	Name: "map",
	Kernels: []vec.Kernel{
		{Name: "mapValues", Params: "p *mapArgs", Emit: emitMap},
		converter("widenHalves", "dst *float32, src *uint16", 4, 2, func(m *vec.Machine, dst, src vec.Addr) {
			m.Store(dst, m.LoadHalves(src), vec.Whole)
		}),
		converter("narrowToHalves", "dst *uint16, src *float32", 2, 4, func(m *vec.Machine, dst, src vec.Addr) {
			m.StoreHalves(dst, m.Load(src, vec.Whole))
		}),
		converter("widenBytes", "dst *float32, src *uint8", 4, 1, func(m *vec.Machine, dst, src vec.Addr) {
			m.Store(dst, m.ToFloats(m.LoadBytes(src)), vec.Whole)
		}),
		converter("narrowToBytes", "dst *uint8, src *float32", 1, 4, func(m *vec.Machine, dst, src vec.Addr) {
			m.StoreBytes(dst, m.ToInts(m.Load(src, vec.Whole)))
		}, onlyX86...),
	},
	Tables: func() string {
		var text strings.Builder
		text.WriteString("// The functions of [Map]. A comparison gives 1 or 0.\nconst (\n")
		for i, f := range functions {
			fmt.Fprintf(&text, "%s Fn = %d\n", f.name, i)
		}
		return text.String() + ")\n"
	},
}

// function is one of simd's Fn constants.
type function struct {
	name  string
	arity int
	emit  func(m *vec.Machine, x []vec.Vec) vec.Vec
}

func unary(name string, f func(*vec.Machine, vec.Vec) vec.Vec) function {
	return function{name, 1, func(m *vec.Machine, x []vec.Vec) vec.Vec { return f(m, x[0]) }}
}

func binary(name string, f func(*vec.Machine, vec.Vec, vec.Vec) vec.Vec) function {
	return function{name, 2, func(m *vec.Machine, x []vec.Vec) vec.Vec { return f(m, x[0], x[1]) }}
}

func comparison(name string, p vec.Predicate) function {
	return binary(name, func(m *vec.Machine, a, b vec.Vec) vec.Vec { return m.Only(m.Compare(a, p, b), m.Const(1)) })
}

func rounding(name string, how vec.Rounding) function {
	return unary(name, func(m *vec.Machine, x vec.Vec) vec.Vec { return m.Round(x, how) })
}

// functions starts with those that reductions use, in the order of folds.
var functions = []function{
	binary("Add", (*vec.Machine).Add),
	binary("Mul", (*vec.Machine).Mul),
	binary("Max", func(m *vec.Machine, a, b vec.Vec) vec.Vec { return eitherNaN(m, m.Max, a, b) }),
	binary("Min", func(m *vec.Machine, a, b vec.Vec) vec.Vec { return eitherNaN(m, m.Min, a, b) }),
	binary("Sub", (*vec.Machine).Sub),
	binary("Div", (*vec.Machine).Div),
	comparison("Equal", vec.Equal),
	comparison("NotEqual", vec.NotEqual),
	comparison("Less", vec.Less),
	comparison("LessEqual", vec.LessEqual),
	{"Select", 3, func(m *vec.Machine, x []vec.Vec) vec.Vec {
		return m.Select(m.Compare(x[0], vec.NotEqual, m.Zero()), x[1], x[2])
	}},
	unary("Abs", abs),
	unary("Sqrt", (*vec.Machine).Sqrt),
	rounding("Round", vec.Nearest),
	rounding("Floor", vec.Down),
	rounding("Ceil", vec.Up),
	unary("Exp", exp),
	unary("Log", logarithm),
	unary("Expm1", expm1),
	unary("Log1p", log1p),
	unary("Atan", atan),
	unary("Sigmoid", sigmoid),
	unary("Tanh", tanh),
	unary("Erf", erf),
	unary("Sin", func(m *vec.Machine, x vec.Vec) vec.Vec { return wave(m, x, 0) }),
	unary("Cos", func(m *vec.Machine, x vec.Vec) vec.Vec { return wave(m, x, 0.5) }),
	unary("Swish", swish),
	unary("HardSwish", hardSwish),
	unary("Gelu", gelu),
}

// emitMap reads a repeated operand from a vector on the stack, with a step of zero, so that one
// loop serves every mixture of operands.
func emitMap(m *vec.Machine) {
	const operands = 3
	p, repeated := m.Arg("p"), m.LocalVectors(operands)
	var sources, steps [operands]vec.Int
	for i := range sources {
		sources[i], steps[i] = m.Int(p.Field("mapArgs_src").Plus(8*i)), m.Int(vec.Imm(m.Bytes()))
		m.If(vec.Is(p.Field("mapArgs_step").Plus(8*i), vec.Eq, vec.Imm(0)), func() {
			m.Store(repeated.At(i*m.Bytes()), m.Broadcast(sources[i].At(0)), vec.Whole)
			m.Set(sources[i], m.Pointer(repeated.At(i*m.Bytes())))
			m.Set(steps[i], vec.Imm(0))
		})
	}
	dst := m.Int(p.Field("mapArgs_dst"))
	for number, f := range functions {
		m.If(vec.Is(p.Field("mapArgs_fn"), vec.Eq, vec.Imm(number)), func() {
			m.Comment("%s", f.name)
			m.Sweep(p.Field("mapArgs_n"), func(offset vec.Int, t vec.Tail) {
				x := make([]vec.Vec, f.arity)
				for i := range x {
					x[i] = m.Load(sources[i].At(0), t)
					m.Prefetch(sources[i].At(readAhead))
					m.Inc(sources[i], steps[i])
				}
				m.Store(dst.Index(offset, 1), f.emit(m, x), t)
			})
		})
	}
}

// converter makes a kernel that converts n values, which fill one or more whole vectors.
func converter(name, params string, dstSize, srcSize int, convert func(m *vec.Machine, dst, src vec.Addr), only ...string) vec.Kernel {
	return vec.Kernel{Name: name, Params: params + ", n int", Only: only, Emit: func(m *vec.Machine) {
		dst, src, n, i := m.Arg("dst"), m.Arg("src"), m.Arg("n"), m.Int(vec.Imm(0))
		m.DoWhile(vec.Is(i, vec.Lt, n), func() {
			convert(m, dst.Index(i, dstSize), src.Index(i, srcSize))
			m.Inc(i, vec.Imm(m.Lanes))
		})
	}}
}
