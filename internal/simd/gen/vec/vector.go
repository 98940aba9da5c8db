package vec

import (
	"fmt"
	"math"

	"github.com/mmcloughlin/avo/attr"
	"github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

// Vec is a register of [Target.Lanes] 32-bit values, float32 unless a method says otherwise.
type Vec struct{ r reg.VecVirtual }

// Tail limits a load or store to its first lanes. The others are not touched, and load as zero.
// Where there are no mask registers it takes up a vector register.
type Tail struct{ r reg.Register }

// Whole is the tail that covers every lane.
var Whole Tail

func (m *Machine) masks() bool { return m.Target == avx512 }

// NewVec returns a register with no value yet.
func (m *Machine) NewVec() Vec {
	if m.Target == avx512 {
		return Vec{m.x86.ZMM()}
	}
	return Vec{m.x86.YMM()}
}

// Table returns the address of constant words, which the file holds once under the name.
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

// FirstLanes returns the tail of n lanes, 0 ≤ n ≤ Lanes.
func (m *Machine) FirstLanes(n Int) Tail {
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

// Load reads a vector from any address.
func (m *Machine) Load(a Addr, t Tail) Vec {
	v := m.NewVec()
	m.LoadInto(v, a, t)
	return v
}

// LoadInto is Load into an existing register.
func (m *Machine) LoadInto(v Vec, a Addr, t Tail) {
	switch {
	case t == Whole:
		m.x86.VMOVUPS(a.mem, v.r)
	case m.masks():
		m.x86.VMOVUPS_Z(a.mem, t.r, v.r)
	default:
		m.x86.VMASKMOVPS(a.mem, t.r, v.r)
	}
}

// Store writes a vector to any address.
func (m *Machine) Store(a Addr, v Vec, t Tail) {
	switch {
	case t == Whole:
		m.x86.VMOVUPS(v.r, a.mem)
	case m.masks():
		m.x86.VMOVUPS(v.r, t.r, a.mem)
	default:
		m.x86.VMASKMOVPS(v.r, t.r, a.mem)
	}
}

// StoreFirst writes the first lane alone.
func (m *Machine) StoreFirst(a Addr, v Vec) { m.x86.VMOVSS(v.r.AsX(), a.mem) }

// Broadcast loads the value at a into every lane.
func (m *Machine) Broadcast(a Addr) Vec {
	v := m.NewVec()
	m.x86.VBROADCASTSS(a.mem, v.r)
	return v
}

// FloatArg broadcasts a float32 parameter.
func (m *Machine) FloatArg(name string) Vec {
	v := m.NewVec()
	param, err := m.x86.Param(name).Resolve()
	if err != nil {
		panic(err)
	}
	m.x86.VBROADCASTSS(param.Addr, v.r)
	return v
}

// Return sets the function's float32 result to the first lane.
func (m *Machine) Return(v Vec) {
	result, err := m.x86.ReturnIndex(0).Resolve()
	if err != nil {
		panic(err)
	}
	m.StoreFirst(Addr{result.Addr}, v)
}

// Bits broadcasts a bit pattern. It costs one load.
func (m *Machine) Bits(bits uint32) Vec {
	return m.Broadcast(m.Table(fmt.Sprintf("bits%08x", bits), bits))
}

// Const broadcasts a number. It costs one load.
func (m *Machine) Const(x float32) Vec { return m.Bits(math.Float32bits(x)) }

// Zero returns a vector of zeros.
func (m *Machine) Zero() Vec {
	v := m.NewVec()
	m.Clear(v)
	return v
}

// Clear sets v to zeros, in place.
func (m *Machine) Clear(v Vec) { m.x86.VXORPS(v.r, v.r, v.r) }

// Assign is dst = v, for values that a loop or a branch carries.
func (m *Machine) Assign(dst, v Vec) { m.x86.VMOVAPS(v.r, dst.r) }

// Copy returns a new register that holds v.
func (m *Machine) Copy(v Vec) Vec { return m.apply(m.x86.VMOVAPS, v.r) }

// apply emits an instruction whose last operand is a new register, and returns that.
func (m *Machine) apply(instruction func(...operand.Op), operands ...operand.Op) Vec {
	v := m.NewVec()
	instruction(append(operands, v.r)...)
	return v
}

// Add returns a + b.
func (m *Machine) Add(a, b Vec) Vec { return m.apply(m.x86.VADDPS, b.r, a.r) }

// Sub returns a - b.
func (m *Machine) Sub(a, b Vec) Vec { return m.apply(m.x86.VSUBPS, b.r, a.r) }

// Mul returns a * b.
func (m *Machine) Mul(a, b Vec) Vec { return m.apply(m.x86.VMULPS, b.r, a.r) }

// Div returns a / b.
func (m *Machine) Div(a, b Vec) Vec { return m.apply(m.x86.VDIVPS, b.r, a.r) }

// Sqrt returns the square root of a.
func (m *Machine) Sqrt(a Vec) Vec { return m.apply(m.x86.VSQRTPS, a.r) }

// Max returns the larger of a and b. A NaN in a comes through; one in b may not.
func (m *Machine) Max(a, b Vec) Vec { return m.apply(m.x86.VMAXPS, a.r, b.r) }

// Min returns the smaller of a and b. A NaN in a comes through; one in b may not.
func (m *Machine) Min(a, b Vec) Vec { return m.apply(m.x86.VMINPS, a.r, b.r) }

// Clamp limits v to [lo, hi] in place. NaN comes through.
func (m *Machine) Clamp(v, lo, hi Vec) {
	m.x86.VMAXPS(v.r, lo.r, v.r)
	m.x86.VMINPS(v.r, hi.r, v.r)
}

// AddTo is sum += a, in place.
func (m *Machine) AddTo(sum, a Vec) { m.x86.VADDPS(a.r, sum.r, sum.r) }

// AddProduct is sum += a*b, in place and rounded once.
func (m *Machine) AddProduct(sum, a, b Vec) { m.x86.VFMADD231PS(b.r, a.r, sum.r) }

// SubProduct is sum -= a*b, in place and rounded once.
func (m *Machine) SubProduct(sum, a, b Vec) { m.x86.VFNMADD231PS(b.r, a.r, sum.r) }

// MulAdd returns a*b + c, rounded once.
func (m *Machine) MulAdd(a, b, c Vec) Vec {
	v := m.Copy(c)
	m.AddProduct(v, a, b)
	return v
}

// And returns the bits of a & b.
func (m *Machine) And(a, b Vec) Vec { return m.apply(m.x86.VANDPS, b.r, a.r) }

// Or returns the bits of a | b.
func (m *Machine) Or(a, b Vec) Vec { return m.apply(m.x86.VORPS, b.r, a.r) }

// Xor returns the bits of a ^ b.
func (m *Machine) Xor(a, b Vec) Vec { return m.apply(m.x86.VXORPS, b.r, a.r) }

// Reduce combines all lanes with op, such as m.Add or m.Max, and leaves the result in every lane.
func (m *Machine) Reduce(v Vec, op func(a, b Vec) Vec) Vec { return m.ReduceRuns(v, m.Lanes, op) }

// ReduceRuns is Reduce within each run of n lanes, a power of two.
func (m *Machine) ReduceRuns(v Vec, n int, op func(a, b Vec) Vec) Vec {
	for distance := n / 2; distance > 0; distance /= 2 {
		v = op(v, m.swapLanes(v, distance))
	}
	return v
}

// swapLanes exchanges each lane i with lane i^distance, a power of two.
func (m *Machine) swapLanes(v Vec, distance int) Vec {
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
