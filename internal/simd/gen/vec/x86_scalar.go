package vec

import (
	"github.com/mmcloughlin/avo/operand"
)

// x86Set emits AVX2 or AVX-512, through avo.
type x86Set struct{ *Machine }

func (m x86Set) Comment(format string, args ...any) { m.x86.Commentf(format, args...) }

func (m x86Set) Arg(name string) Int {
	i := m.NewInt()
	m.x86.Load(m.x86.Param(name), i.r)
	return i
}

func (m x86Set) ReturnInt(i Int) { m.x86.Store(i.r, m.x86.ReturnIndex(0)) }

func (m x86Set) Local(bytes int) Addr { return Addr{m.x86.AllocLocal(bytes)} }

func (m x86Set) NewInt() Int { return Int{m.x86.GP64()} }

func (m x86Set) Int32(a Addr) Int {
	i := m.NewInt()
	m.x86.MOVLQSX(a.mem, i.r)
	return i
}

func (m x86Set) Pointer(a Addr) Int {
	i := m.NewInt()
	m.x86.LEAQ(a.mem, i.r)
	return i
}

func (m x86Set) Set(dst, s Scalar) { m.x86.MOVQ(s.operand(), dst.operand()) }

func (m x86Set) Inc(dst, s Scalar) { m.x86.ADDQ(s.operand(), dst.operand()) }

func (m x86Set) Dec(dst, s Scalar) { m.x86.SUBQ(s.operand(), dst.operand()) }

func (m x86Set) Keep(dst, s Scalar) { m.x86.ANDQ(s.operand(), dst.operand()) }

func (m x86Set) Times(dst Int, s Scalar) {
	if _, ok := s.(Imm); ok {
		m.x86.IMUL3Q(s.operand(), dst.r, dst.r)
		return
	}
	m.x86.IMULQ(s.operand(), dst.r)
}

func (m x86Set) Prefetch(a Addr) { m.x86.PREFETCHT0(a.mem) }

func (m x86Set) PrefetchFar(a Addr) { m.x86.PREFETCHT1(a.mem) }

func (m x86Set) SetIf(c Cond, dst Int, s Scalar) {
	x := m.x86
	x.CMPQ(c.a.operand(), c.b.operand())
	[]func(_, _ operand.Op){x.CMOVQEQ, x.CMOVQNE, x.CMOVQLT, x.CMOVQGE, x.CMOVQGT, x.CMOVQLE, x.CMOVQCS, x.CMOVQCC}[c.rel](s.operand(), dst.r)
}

func (m x86Set) takeLowestBit(word Int) Int {
	position := m.Int(word) // the count waits for its destination on some processors
	m.x86.TZCNTQ(position.r, position.r)
	m.x86.BLSRQ(word.r, word.r)
	return position
}

func (m x86Set) jumpIf(c Cond, label string) {
	x := m.x86
	x.CMPQ(c.a.operand(), c.b.operand())
	[]func(operand.Op){x.JEQ, x.JNE, x.JLT, x.JGE, x.JGT, x.JLE, x.JCS, x.JCC}[c.rel](operand.LabelRef(label))
}

func (m x86Set) jump(label string) { m.x86.JMP(operand.LabelRef(label)) }

func (m x86Set) place(label string) {
	m.x86.Label(label)
	m.x86.NOP() // takes no space, and lets labels be adjacent
}
