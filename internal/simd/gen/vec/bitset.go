package vec

import "github.com/mmcloughlin/avo/operand"

// NonZeros returns a word whose bit i is set if value i of the 64 at a is not zero. NaN is not zero.
func (m *Machine) NonZeros(a Addr) Int {
	const unorderedOrUnequal = operand.U8(4)
	x, zero := m.x86, m.Zero()
	var all Int
	for first := 0; first < 64; first += m.Lanes {
		bits := m.NewInt()
		if at := a.Plus(4 * first).mem; m.masks() {
			k := x.K()
			x.VCMPPS(unorderedOrUnequal, at, zero.r, k)
			x.KMOVW(k, bits.r.As32())
		} else {
			x.VMOVMSKPS(m.apply(x.VCMPPS, unorderedOrUnequal, at, zero.r).r, bits.r.As32())
		}
		if first == 0 {
			all = bits
			continue
		}
		x.SHLQ(operand.U8(first), bits.r)
		x.ORQ(bits.r, all.r)
	}
	return all
}

// EachBit runs body with the position of each set bit, lowest first, and clears the word.
func (m *Machine) EachBit(word Int, body func(position Int)) {
	m.While(Is(word, Ne, Imm(0)), func() {
		position := m.Int(word) // the count waits for its destination on some processors
		m.x86.TZCNTQ(position.r, position.r)
		m.x86.BLSRQ(word.r, word.r)
		body(position)
	})
}

// AddProductAt is [Machine.AddProduct] with the second factor in memory.
func (m *Machine) AddProductAt(sum, a Vec, b Addr) { m.x86.VFMADD231PS(b.mem, a.r, sum.r) }

// OddLanes returns v with each odd lane also in the even lane before it.
func (m *Machine) OddLanes(v Vec) Vec { return m.apply(m.x86.VMOVSHDUP, v.r) }
