package vec

import (
	"slices"

	"github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

// Mask is a set of lanes. Where there are no mask registers it takes up a vector register.
type Mask struct{ r reg.Register }

// Predicate compares two floats.
type Predicate uint8

// The predicates. Those that start with Not hold for NaN, and the others do not.
const (
	Equal     Predicate = 0x00
	Less      Predicate = 0x11
	LessEqual Predicate = 0x12
	NotEqual  Predicate = 0x04
	NotLess   Predicate = 0x15
)

// Compare returns the lanes in which "a p b" holds.
func (m *Machine) Compare(a Vec, p Predicate, b Vec) Mask {
	var mask reg.Register = m.NewVec().r
	if m.masks() {
		mask = m.x86.K()
	}
	m.x86.VCMPPS(operand.U8(p), b.r, a.r, mask)
	return Mask{mask}
}

// Select returns a in the lanes of the mask, and b in the others.
func (m *Machine) Select(mask Mask, a, b Vec) Vec {
	if m.masks() {
		v := m.Copy(b)
		m.x86.VMOVAPS(a.r, mask.r, v.r)
		return v
	}
	v := m.NewVec()
	m.x86.VBLENDVPS(mask.r, a.r, b.r, v.r)
	return v
}

// Only returns a in the lanes of the mask, and zero in the others.
func (m *Machine) Only(mask Mask, a Vec) Vec {
	if !m.masks() {
		return m.apply(m.x86.VANDPS, mask.r, a.r)
	}
	v := m.NewVec()
	m.x86.VMOVAPS_Z(a.r, mask.r, v.r)
	return v
}

// Padded returns v with fill in the lanes that t leaves out.
func (m *Machine) Padded(v Vec, t Tail, fill Vec) Vec {
	if t == Whole {
		return v
	}
	return m.Select(Mask(t), v, fill)
}

// Rounding is a way to reach a whole number.
type Rounding uint8

// The roundings. Nearest takes ties to the even number.
const (
	Nearest Rounding = iota
	Down
	Up
)

// Round returns a as a whole number.
func (m *Machine) Round(a Vec, how Rounding) Vec {
	const quietly = 8
	if m.masks() {
		return m.apply(m.x86.VRNDSCALEPS, operand.U8(how|quietly), a.r)
	}
	v := m.NewVec()
	m.x86.VROUNDPS(operand.U8(how|quietly), a.r, v.r)
	return v
}

// MulAddInto is v = v*a + b, in place and rounded once.
func (m *Machine) MulAddInto(v, a, b Vec) { m.x86.VFMADD213PS(b.r, a.r, v.r) }

// ToInts rounds floats to the nearest 32-bit integers.
func (m *Machine) ToInts(a Vec) Vec { return m.apply(m.x86.VCVTPS2DQ, a.r) }

// ToFloats converts signed 32-bit integers.
func (m *Machine) ToFloats(a Vec) Vec { return m.apply(m.x86.VCVTDQ2PS, a.r) }

// AddInts returns a + b, as 32-bit integers.
func (m *Machine) AddInts(a, b Vec) Vec { return m.apply(m.x86.VPADDD, b.r, a.r) }

// SubInts returns a - b, as 32-bit integers.
func (m *Machine) SubInts(a, b Vec) Vec { return m.apply(m.x86.VPSUBD, b.r, a.r) }

// ShiftLeft returns a << bits, as 32-bit integers.
func (m *Machine) ShiftLeft(a Vec, bits int) Vec { return m.apply(m.x86.VPSLLD, operand.U8(bits), a.r) }

// ShiftRight returns a >> bits, as signed 32-bit integers.
func (m *Machine) ShiftRight(a Vec, bits int) Vec {
	return m.apply(m.x86.VPSRAD, operand.U8(bits), a.r)
}

// Ldexp returns a·2ⁿ for whole floats n in [-250, 250].
func (m *Machine) Ldexp(a, n Vec) Vec {
	if m.masks() {
		return m.apply(m.x86.VSCALEFPS, n.r, a.r)
	}
	// Two factors, so that each is a normal number.
	power := func(e Vec) Vec { return m.AddInts(m.ShiftLeft(e, 23), m.Const(1)) }
	whole := m.ToInts(n)
	half := m.ShiftRight(whole, 1)
	return m.Mul(m.Mul(a, power(half)), power(m.SubInts(whole, half)))
}

// LoadHalves reads and widens a vector's worth of float16 values.
func (m *Machine) LoadHalves(a Addr) Vec { return m.apply(m.x86.VCVTPH2PS, a.mem) }

// StoreHalves writes v as float16 values, rounded to nearest.
func (m *Machine) StoreHalves(a Addr, v Vec) { m.x86.VCVTPS2PH(operand.U8(Nearest), v.r, a.mem) }

// LoadBytes reads a vector's worth of unsigned bytes as 32-bit integers.
func (m *Machine) LoadBytes(a Addr) Vec { return m.apply(m.x86.VPMOVZXBD, a.mem) }

// Transpose returns the columns of a square matrix, given its rows.
func (m *Machine) Transpose(rows []Vec) []Vec {
	x, v := m.x86, slices.Clone(rows)
	type shuffle func(a, b Vec) Vec
	plain := func(instruction func(...operand.Op)) shuffle {
		return func(a, b Vec) Vec { return m.apply(instruction, b.r, a.r) }
	}
	quarters := func(wide, narrow uint8) shuffle {
		return func(a, b Vec) Vec {
			if m.masks() {
				return m.apply(x.VSHUFF32X4, operand.U8(wide), b.r, a.r)
			}
			out := m.NewVec()
			x.VPERM2F128(operand.U8(narrow), b.r, a.r, out.r)
			return out
		}
	}
	mix := func(distance int, low, high shuffle) {
		for i := range v {
			if i&distance == 0 {
				v[i], v[i+distance] = low(v[i], v[i+distance]), high(v[i], v[i+distance])
			}
		}
	}
	mix(1, plain(x.VUNPCKLPS), plain(x.VUNPCKHPS))
	mix(2, plain(x.VUNPCKLPD), plain(x.VUNPCKHPD))
	for i := 0; i < len(v); i += 4 {
		v[i+1], v[i+2] = v[i+2], v[i+1]
	}
	for distance := 4; distance < m.Lanes; distance *= 2 {
		mix(distance, quarters(0x88, 0x20), quarters(0xdd, 0x31))
	}
	return v
}

// Stream writes a vector to an aligned address, past the caches. [Machine.Fence] must follow.
func (m *Machine) Stream(a Addr, v Vec) { m.x86.VMOVNTPS(v.r, a.mem) }

// Fence makes streamed writes visible to other threads.
func (m *Machine) Fence() { m.x86.SFENCE() }
