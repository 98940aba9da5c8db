package vec

import (
	"fmt"
	"math"

	"github.com/mmcloughlin/avo/attr"
	"github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

// Table returns the address of constant words, which the file holds once under the name. It is for x86 only.
func (m *Machine) Table(name string, words ...uint32) Addr {
	if _, ok := m.pool[name]; !ok {
		m.pool[name] = m.x86.StaticGlobal(name)
		m.x86.DataAttributes(attr.RODATA | attr.NOPTR)
		for _, w := range words {
			m.x86.AppendDatum(operand.U32(w))
		}
	}
	return Addr{m.pool[name]}
}

func (m x86Set) FirstLanes(n Int) Tail {
	if m.masks() {
		bits, k := m.Int(Imm(-1)), m.x86.K()
		m.x86.BZHIQ(n.r, bits.r, bits.r)
		m.x86.KMOVW(bits.r.As32(), k)
		return Tail{k}
	}
	words := make([]uint32, 2*m.Lanes)
	for i := range m.Lanes {
		words[i] = math.MaxUint32
	}
	back := m.Int(n)
	m.x86.NEGQ(back.r)
	return Tail{m.Load(m.Pointer(m.Table("tails", words...)).Index(back, 4).Plus(m.Bytes()), Whole).r}
}

func (m x86Set) maskOf(t Tail) Mask { return Mask(t) }

func (m x86Set) LoadInto(v Vec, a Addr, t Tail) {
	switch {
	case t == Whole:
		m.x86.VMOVUPS(a.mem, v.r)
	case m.masks():
		m.x86.VMOVUPS_Z(a.mem, t.r, v.r)
	default:
		m.x86.VMASKMOVPS(a.mem, t.r, v.r)
	}
}

func (m x86Set) Store(a Addr, v Vec, t Tail) {
	switch {
	case t == Whole:
		m.x86.VMOVUPS(v.r, a.mem)
	case m.masks():
		m.x86.VMOVUPS(v.r, t.r, a.mem)
	default:
		m.x86.VMASKMOVPS(v.r, t.r, a.mem)
	}
}

func (m x86Set) StoreFirst(a Addr, v Vec) { m.x86.VMOVSS(v.r.AsX(), a.mem) }

func (m x86Set) Stream(a Addr, v Vec) { m.x86.VMOVNTPS(v.r, a.mem) }

func (m x86Set) Fence() { m.x86.SFENCE() }

func (m x86Set) Broadcast(a Addr) Vec {
	v := m.NewVec()
	m.x86.VBROADCASTSS(a.mem, v.r)
	return v
}

func (m x86Set) FloatArg(name string) Vec {
	v := m.NewVec()
	param, err := m.x86.Param(name).Resolve()
	if err != nil {
		panic(err)
	}
	m.x86.VBROADCASTSS(param.Addr, v.r)
	return v
}

func (m x86Set) Return(v Vec) {
	result, err := m.x86.ReturnIndex(0).Resolve()
	if err != nil {
		panic(err)
	}
	m.StoreFirst(Addr{result.Addr}, v)
}

func (m x86Set) Bits(bits uint32) Vec {
	return m.Broadcast(m.Table(fmt.Sprintf("bits%08x", bits), bits))
}

func (m x86Set) LoadHalves(a Addr) Vec { return m.apply(m.x86.VCVTPH2PS, a.mem) }

func (m x86Set) StoreHalves(a Addr, v Vec) { m.x86.VCVTPS2PH(operand.U8(Nearest), v.r, a.mem) }

func (m x86Set) LoadBytes(a Addr) Vec { return m.apply(m.x86.VPMOVZXBD, a.mem) }

func (m x86Set) GatherWords(base Int, offsets Vec) Vec {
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

func (m x86Set) NonZeros(a Addr) Int {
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
