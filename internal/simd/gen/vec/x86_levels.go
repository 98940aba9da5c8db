package vec

import (
	"fmt"

	"github.com/mmcloughlin/avo/operand"
)

// LoadShortBytes reads half a vector's worth of unsigned bytes as 16-bit integers.
func (m *Machine) LoadShortBytes(a Addr) Vec { return m.apply(m.x86.VPMOVZXBW, a.mem) }

// AddShorts returns a + b, as 16-bit integers.
func (m *Machine) AddShorts(a, b Vec) Vec { return m.apply(m.x86.VPADDW, b.r, a.r) }

// SubShorts returns a - b, as 16-bit integers.
func (m *Machine) SubShorts(a, b Vec) Vec { return m.apply(m.x86.VPSUBW, b.r, a.r) }

// ShiftShortsLeft returns a << bits, as 16-bit integers.
func (m *Machine) ShiftShortsLeft(a Vec, bits int) Vec {
	return m.apply(m.x86.VPSLLW, operand.U8(bits), a.r)
}

// RaiseInts is v = max(v, a) in place, as 32-bit integers.
func (m *Machine) RaiseInts(v, a Vec) { m.x86.VPMAXSD(a.r, v.r, v.r) }

// RoundInPlace takes v to the nearest whole numbers.
func (m *Machine) RoundInPlace(v Vec) {
	const quietly = operand.U8(8)
	if m.masks() {
		m.x86.VRNDSCALEPS(quietly, v.r, v.r)
	} else {
		m.x86.VROUNDPS(quietly, v.r, v.r)
	}
}

// NeighbourSums adds each even lane of a, and then of b, to the lane after it, as 32-bit integers.
// It needs AVX-512.
func (m *Machine) NeighbourSums(a, b Vec) Vec {
	every := func(first int) Vec {
		v := m.lanes(fmt.Sprint("everyOther", first), func(i int) int { return 2*i + first })
		m.x86.VPERMI2D(b.r, a.r, v.r)
		return v
	}
	return m.AddInts(every(0), every(1))
}

// LookUpBytes replaces each byte by its entry in a table of 256. It needs AVX-512 VBMI.
func (m *Machine) LookUpBytes(v Vec, table [4]Vec) Vec {
	low, high, upper := m.Copy(v), m.Copy(v), m.x86.K()
	m.x86.VPERMI2B(table[1].r, table[0].r, low.r)
	m.x86.VPERMI2B(table[3].r, table[2].r, high.r)
	m.x86.VPMOVB2M(v.r, upper)
	return m.apply(m.x86.VPBLENDMB, high.r, low.r, upper)
}

// lanes loads the constant whose lane i is value(i).
func (m *Machine) lanes(name string, value func(i int) int) Vec {
	words := make([]uint32, m.Lanes)
	for i := range words {
		words[i] = uint32(value(i))
	}
	return m.Load(m.Table(name+m.Name, words...), Whole)
}

// Bytewise limits the loads and stores of bytes to the first of them. Its zero value does not.
type Bytewise struct {
	mask  Tail // on AVX-512
	count Int  // elsewhere, where the bytes pass through spare one by one
	spare Addr
	whole int
}

// FirstBytes keeps to count of the whole bytes. Spare is a vector's room on the stack.
func (m *Machine) FirstBytes(count Scalar, whole int, spare Addr) Bytewise {
	if !m.masks() {
		return Bytewise{count: m.Int(count), spare: spare, whole: whole}
	}
	bits, k := m.Int(Imm(-1)), m.x86.K()
	m.x86.BZHIQ(m.Int(count).r, bits.r, bits.r)
	m.x86.KMOVQ(bits.r, k)
	return Bytewise{mask: Tail{k}}
}

func (m *Machine) copyBytes(dst, src Addr, count Int) {
	to, from, i, b := m.Pointer(dst), m.Pointer(src), m.Int(count), m.x86.GP8()
	m.DoWhile(Is(i, Gt, Imm(0)), func() {
		m.Dec(i, Imm(1))
		m.x86.MOVB(from.Index(i, 1).mem, b)
		m.x86.MOVB(b, to.Index(i, 1).mem)
	})
}

// LoadFirstBytes is [Machine.LoadBytes] within a limit. The other lanes hold any byte.
func (m *Machine) LoadFirstBytes(a Addr, limit Bytewise) Vec {
	switch {
	case limit == Bytewise{}:
		return m.LoadBytes(a)
	case m.masks():
		v := m.NewVec()
		m.x86.VPMOVZXBD_Z(a.mem, limit.mask.r, v.r)
		return v
	}
	p := m.Pointer(a)
	m.If(Is(limit.count, Ne, Imm(limit.whole)), func() {
		m.copyBytes(limit.spare, p.At(0), limit.count)
		m.Set(p, m.Pointer(limit.spare))
	})
	return m.LoadBytes(p.At(0))
}

// ByteOrder returns the constant that [Machine.StoreSaturated] needs.
func (m *Machine) ByteOrder() Vec {
	quarters := m.Lanes / 4
	return m.lanes("byteOrder", func(i int) int { return i%quarters*4 + i/quarters })
}

// StoreSaturated writes the 32-bit integers of up to an eighth of the registers, plus the 16-bit
// ones in zero, as unsigned bytes. With fewer registers it needs a limit.
func (m *Machine) StoreSaturated(a Addr, values []Vec, zero, order Vec, limit Bytewise) {
	shorts := func(i int) Vec {
		both := m.apply(m.x86.VPACKSSDW, values[min(i+1, len(values)-1)].r, values[i].r)
		return m.apply(m.x86.VPADDSW, zero.r, both.r)
	}
	low := shorts(0)
	high := low
	if len(values) > 2 {
		high = shorts(2)
	}
	bytes := m.apply(m.x86.VPERMD, m.apply(m.x86.VPACKUSWB, high.r, low.r).r, order.r)
	switch {
	case m.masks() && limit == Bytewise{}:
		m.Store(a, bytes, Whole)
	case m.masks():
		m.x86.VMOVDQU8(bytes.r, limit.mask.r, a.mem)
	case limit == Bytewise{}:
		m.x86.VMOVUPS(bytes.r.AsX(), a.mem)
	default:
		m.Store(limit.spare, bytes, Whole)
		m.copyBytes(a, limit.spare, limit.count)
	}
}
