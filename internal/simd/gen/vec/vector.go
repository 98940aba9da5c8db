package vec

import (
	"math"

	"github.com/mmcloughlin/avo/reg"
)

// Vec is a register of [Target.Lanes] 32-bit values, float32 unless a method says otherwise.
type Vec struct{ r reg.VecVirtual }

// Tail limits a load or store to its first lanes. The others are not touched, and load as zero.
// It takes up a mask register on AVX-512, a vector register on AVX2, and an integer one on NEON.
type Tail struct{ r reg.Register }

// Whole is the tail that covers every lane.
var Whole Tail

// Load reads a vector from any address.
func (m *Machine) Load(a Addr, t Tail) Vec {
	v := m.NewVec()
	m.LoadInto(v, a, t)
	return v
}

// Const broadcasts a number. It costs one load.
func (m *Machine) Const(x float32) Vec { return m.Bits(math.Float32bits(x)) }

// Zero returns a vector of zeros.
func (m *Machine) Zero() Vec {
	v := m.NewVec()
	m.Clear(v)
	return v
}

// Copy returns a new register that holds v.
func (m *Machine) Copy(v Vec) Vec {
	copied := m.NewVec()
	m.Assign(copied, v)
	return copied
}

// MulAdd returns a*b + c, rounded once.
func (m *Machine) MulAdd(a, b, c Vec) Vec {
	v := m.Copy(c)
	m.AddProduct(v, a, b)
	return v
}

// Reduce combines all lanes with op, such as m.Add or m.Max, and leaves the result in every lane.
func (m *Machine) Reduce(v Vec, op func(a, b Vec) Vec) Vec { return m.ReduceRuns(v, m.Lanes, op) }

// ReduceRuns is Reduce within each run of n lanes, a power of two.
func (m *Machine) ReduceRuns(v Vec, n int, op func(a, b Vec) Vec) Vec {
	for distance := n / 2; distance > 0; distance /= 2 {
		v = op(v, m.swapLanes(v, distance))
	}
	return v
}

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

// Padded returns v with fill in the lanes that t leaves out.
func (m *Machine) Padded(v Vec, t Tail, fill Vec) Vec {
	if t == Whole {
		return v
	}
	return m.Select(m.maskOf(t), v, fill)
}

// Rounding is a way to reach a whole number.
type Rounding uint8

// The roundings. Nearest takes ties to the even number.
const (
	Nearest Rounding = iota
	Down
	Up
)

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
