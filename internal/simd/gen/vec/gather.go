package vec

import (
	"github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

// GatherWords reads in each lane the 32-bit word, at any alignment, that lies offsets bytes past base.
func (m *Machine) GatherWords(base Int, offsets Vec) Vec {
	v, from := m.Zero(), operand.Mem{Base: base.r, Index: offsets.r, Scale: 1}
	if m.masks() {
		every := m.x86.K()
		m.x86.KXNORW(reg.K0, reg.K0, every)
		m.x86.VPGATHERDD(from, every, v.r)
		return v
	}
	m.x86.VPGATHERDD(m.Bits(^uint32(0)).r, from, v.r)
	return v
}

// ShiftRightBy returns a >> bits, as unsigned 32-bit integers with a count for each lane.
func (m *Machine) ShiftRightBy(a, bits Vec) Vec { return m.apply(m.x86.VPSRLVD, bits.r, a.r) }
