package vec

import (
	"fmt"

	"github.com/mmcloughlin/avo/build"
	"github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

// Machine emits one function for one target. Vector methods return a fresh register unless they
// say otherwise; integer methods change their first operand.
type Machine struct {
	Target
	Instructions
	labels int

	// Only on x86, whose own instructions are methods of Machine too.
	x86  *build.Context
	pool map[string]operand.Mem // the file's constants, by name
}

// Bytes returns the size of a vector.
func (m *Machine) Bytes() int { return 4 * m.Lanes }

// Scalar is a 64-bit integer operand: an [Int], an [Imm], or the word at an [Addr].
type Scalar interface{ operand() operand.Op }

// Int is a register that holds an integer or a pointer.
type Int struct{ r reg.GPVirtual }

// Imm is a constant that fits 32 bits.
type Imm int

// Addr is a place in memory.
type Addr struct{ mem operand.Mem }

func (i Int) operand() operand.Op  { return i.r }
func (i Imm) operand() operand.Op  { return operand.I32(i) }
func (a Addr) operand() operand.Op { return a.mem }

// At is the address offset bytes past the pointer.
func (i Int) At(offset int) Addr { return Addr{operand.Mem{Base: i.r, Disp: offset}} }

// Index is the address index*scale bytes past the pointer; scale is 1, 2, 4 or 8.
func (i Int) Index(index Int, scale int) Addr {
	return Addr{operand.Mem{Base: i.r, Index: index.r, Scale: uint8(scale)}}
}

// Field is the address of a field in the struct that i points to. It is named by its type in
// package simd, as "gemmArgs_rows"; a nested field lists each step.
func (i Int) Field(path ...string) Addr {
	name := path[0]
	for _, step := range path[1:] {
		name += "+" + step
	}
	return Addr{operand.Mem{Base: i.r, Symbol: operand.Symbol{Name: name}}}
}

// Plus is the address offset bytes further on.
func (a Addr) Plus(offset int) Addr { return Addr{a.mem.Offset(offset)} }

// LocalVectors reserves aligned stack space for n vectors and returns a pointer to it.
func (m *Machine) LocalVectors(n int) Int {
	p := m.Pointer(m.Local((n + 1) * m.Bytes()).Plus(m.Bytes()))
	m.Keep(p, Imm(-m.Bytes()))
	return p
}

// Int returns a new register that holds s.
func (m *Machine) Int(s Scalar) Int {
	i := m.NewInt()
	m.Set(i, s)
	return i
}

// Relation compares two integers.
type Relation int

// The relations, each beside its opposite. Below and NotBelow are unsigned.
const (
	Eq Relation = iota
	Ne
	Lt
	Ge
	Gt
	Le
	Below
	NotBelow
)

// Cond is a comparison, evaluated where it is used.
type Cond struct {
	a, b Scalar
	rel  Relation
}

// Is makes the condition "a rel b"; a is not an [Imm].
func Is(a Scalar, rel Relation, b Scalar) Cond { return Cond{a, b, rel} }

func (c Cond) not() Cond { return Cond{c.a, c.b, c.rel ^ 1} }

func (m *Machine) newLabel(kind string) string {
	m.labels++
	return fmt.Sprint(kind, m.labels)
}

// If runs then if c holds.
func (m *Machine) If(c Cond, then func()) {
	end := m.newLabel("end")
	m.jumpIf(c.not(), end)
	then()
	m.place(end)
}

// IfElse runs then if c holds, and otherwise if it does not.
func (m *Machine) IfElse(c Cond, then, otherwise func()) {
	end := m.newLabel("end")
	m.If(c, func() {
		then()
		m.jump(end)
	})
	otherwise()
	m.place(end)
}

// DoWhile runs body, and again for as long as c holds.
func (m *Machine) DoWhile(c Cond, body func()) {
	loop := m.newLabel("loop")
	m.place(loop)
	body()
	m.jumpIf(c, loop)
}

// While runs body for as long as c holds.
func (m *Machine) While(c Cond, body func()) { m.If(c, func() { m.DoWhile(c, body) }) }

// Repeat runs body count times, at least once.
func (m *Machine) Repeat(count int, body func()) {
	left := m.Int(Imm(count))
	m.DoWhile(Is(left, Gt, Imm(0)), func() {
		body()
		m.Dec(left, Imm(1))
	})
}

// Sweep covers n 32-bit values: it runs body for each whole vector, with the [Whole] tail, and once
// more for what is left. offset is the position in bytes. Sweep leaves n unchanged.
func (m *Machine) Sweep(n Scalar, body func(offset Int, t Tail)) {
	offset, left := m.Int(Imm(0)), m.Int(n)
	m.While(Is(left, Ge, Imm(m.Lanes)), func() {
		body(offset, Whole)
		m.Inc(offset, Imm(m.Bytes()))
		m.Dec(left, Imm(m.Lanes))
	})
	m.If(Is(left, Gt, Imm(0)), func() { body(offset, m.FirstLanes(left)) })
}

// EachBit runs body with the position of each set bit, lowest first, and clears the word.
func (m *Machine) EachBit(word Int, body func(position Int)) {
	m.While(Is(word, Ne, Imm(0)), func() { body(m.takeLowestBit(word)) })
}
