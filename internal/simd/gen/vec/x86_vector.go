package vec

import (
	"slices"

	"github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

func (m *Machine) masks() bool { return m.Target == avx512 }

// apply emits an instruction whose last operand is a new register, and returns that.
func (m *Machine) apply(instruction func(...operand.Op), operands ...operand.Op) Vec {
	v := m.NewVec()
	instruction(append(operands, v.r)...)
	return v
}

// OddLanes returns v with each odd lane also in the even lane before it. It is for x86 only.
func (m *Machine) OddLanes(v Vec) Vec { return m.apply(m.x86.VMOVSHDUP, v.r) }

func (m x86Set) NewVec() Vec {
	if m.Target == avx512 {
		return Vec{m.x86.ZMM()}
	}
	return Vec{m.x86.YMM()}
}

func (m x86Set) Clear(v Vec) { m.x86.VXORPS(v.r, v.r, v.r) }

func (m x86Set) Assign(dst, v Vec) { m.x86.VMOVAPS(v.r, dst.r) }

func (m x86Set) Add(a, b Vec) Vec { return m.apply(m.x86.VADDPS, b.r, a.r) }

func (m x86Set) Sub(a, b Vec) Vec { return m.apply(m.x86.VSUBPS, b.r, a.r) }

func (m x86Set) Mul(a, b Vec) Vec { return m.apply(m.x86.VMULPS, b.r, a.r) }

func (m x86Set) Div(a, b Vec) Vec { return m.apply(m.x86.VDIVPS, b.r, a.r) }

func (m x86Set) Sqrt(a Vec) Vec { return m.apply(m.x86.VSQRTPS, a.r) }

func (m x86Set) Max(a, b Vec) Vec { return m.apply(m.x86.VMAXPS, a.r, b.r) }

func (m x86Set) Min(a, b Vec) Vec { return m.apply(m.x86.VMINPS, a.r, b.r) }

func (m x86Set) Clamp(v, lo, hi Vec) {
	m.x86.VMAXPS(v.r, lo.r, v.r)
	m.x86.VMINPS(v.r, hi.r, v.r)
}

func (m x86Set) AddTo(sum, a Vec) { m.x86.VADDPS(a.r, sum.r, sum.r) }

func (m x86Set) AddProduct(sum, a, b Vec) { m.x86.VFMADD231PS(b.r, a.r, sum.r) }

func (m x86Set) SubProduct(sum, a, b Vec) { m.x86.VFNMADD231PS(b.r, a.r, sum.r) }

func (m x86Set) AddProductAt(sum, a Vec, b Addr) { m.x86.VFMADD231PS(b.mem, a.r, sum.r) }

func (m x86Set) MulAddInto(v, a, b Vec) { m.x86.VFMADD213PS(b.r, a.r, v.r) }

func (m x86Set) Round(a Vec, how Rounding) Vec {
	const quietly = 8
	if m.masks() {
		return m.apply(m.x86.VRNDSCALEPS, operand.U8(how|quietly), a.r)
	}
	v := m.NewVec()
	m.x86.VROUNDPS(operand.U8(how|quietly), a.r, v.r)
	return v
}

func (m x86Set) And(a, b Vec) Vec { return m.apply(m.x86.VANDPS, b.r, a.r) }

func (m x86Set) Or(a, b Vec) Vec { return m.apply(m.x86.VORPS, b.r, a.r) }

func (m x86Set) Xor(a, b Vec) Vec { return m.apply(m.x86.VXORPS, b.r, a.r) }

func (m x86Set) ToInts(a Vec) Vec { return m.apply(m.x86.VCVTPS2DQ, a.r) }

func (m x86Set) ToFloats(a Vec) Vec { return m.apply(m.x86.VCVTDQ2PS, a.r) }

func (m x86Set) AddInts(a, b Vec) Vec { return m.apply(m.x86.VPADDD, b.r, a.r) }

func (m x86Set) SubInts(a, b Vec) Vec { return m.apply(m.x86.VPSUBD, b.r, a.r) }

func (m x86Set) MulInts(a, b Vec) Vec { return m.apply(m.x86.VPMULLD, b.r, a.r) }

func (m x86Set) ShiftLeft(a Vec, bits int) Vec { return m.apply(m.x86.VPSLLD, operand.U8(bits), a.r) }

func (m x86Set) ShiftRight(a Vec, bits int) Vec {
	return m.apply(m.x86.VPSRAD, operand.U8(bits), a.r)
}

func (m x86Set) ShiftRightBy(a, bits Vec) Vec { return m.apply(m.x86.VPSRLVD, bits.r, a.r) }

func (m x86Set) Compare(a Vec, p Predicate, b Vec) Mask {
	var mask reg.Register = m.NewVec().r
	if m.masks() {
		mask = m.x86.K()
	}
	m.x86.VCMPPS(operand.U8(p), b.r, a.r, mask)
	return Mask{mask}
}

func (m x86Set) Select(mask Mask, a, b Vec) Vec {
	if m.masks() {
		v := m.Copy(b)
		m.x86.VMOVAPS(a.r, mask.r, v.r)
		return v
	}
	v := m.NewVec()
	m.x86.VBLENDVPS(mask.r, a.r, b.r, v.r)
	return v
}

func (m x86Set) Only(mask Mask, a Vec) Vec {
	if !m.masks() {
		return m.apply(m.x86.VANDPS, mask.r, a.r)
	}
	v := m.NewVec()
	m.x86.VMOVAPS_Z(a.r, mask.r, v.r)
	return v
}

func (m x86Set) swapLanes(v Vec, distance int) Vec {
	order := operand.U8(0xb1)
	if distance == 2 || distance == 8 {
		order = 0x4e
	}
	switch {
	case distance < 4:
		return m.apply(m.x86.VPERMILPS, order, v.r)
	case m.Target == avx512:
		return m.apply(m.x86.VSHUFF32X4, order, v.r, v.r)
	}
	swapped := m.NewVec()
	m.x86.VPERM2F128(operand.U8(1), v.r, v.r, swapped.r)
	return swapped
}

func (m x86Set) Transpose(rows []Vec) []Vec {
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
