package vec

import "github.com/bevrt/bevrt/internal/simd/gen/a64"

func (n *neonSet) NewVec() Vec { return Vec{n.registers.XMM()} }

// apply emits an instruction whose result is a new register, and returns that.
func (n *neonSet) apply(e a64.Encoding, sources ...Vec) Vec {
	v := n.NewVec()
	operands := []a64.Operand{out(v.r)}
	for _, source := range sources {
		operands = append(operands, in(source.r))
	}
	n.f.Encode(e, operands...)
	return v
}

// combine is v = e(v, a).
func (n *neonSet) combine(e a64.Encoding, v, a Vec) {
	n.f.Encode(e, out(v.r), in(n.f.Replacing(v.r, a.r)), in(a.r))
}

// accumulate emits an instruction that reads its destination too.
func (n *neonSet) accumulate(e a64.Encoding, v, a, b Vec) {
	n.f.Encode(e, inOut(v.r), in(a.r), in(b.r))
}

func (n *neonSet) Clear(v Vec)       { n.f.Encode(a64.MOVI0, out(v.r)) }
func (n *neonSet) Assign(dst, v Vec) { n.f.Copy(dst.r, v.r) }

func (n *neonSet) Add(a, b Vec) Vec { return n.apply(a64.FADD, a, b) }
func (n *neonSet) Sub(a, b Vec) Vec { return n.apply(a64.FSUB, a, b) }
func (n *neonSet) Mul(a, b Vec) Vec { return n.apply(a64.FMUL, a, b) }
func (n *neonSet) Div(a, b Vec) Vec { return n.apply(a64.FDIV, a, b) }
func (n *neonSet) Sqrt(a Vec) Vec   { return n.apply(a64.FSQRT, a) }
func (n *neonSet) Max(a, b Vec) Vec { return n.apply(a64.FMAX, a, b) }
func (n *neonSet) Min(a, b Vec) Vec { return n.apply(a64.FMIN, a, b) }

func (n *neonSet) Clamp(v, lo, hi Vec) {
	n.combine(a64.FMAX, v, lo)
	n.combine(a64.FMIN, v, hi)
}

func (n *neonSet) AddTo(sum, a Vec)                { n.combine(a64.FADD, sum, a) }
func (n *neonSet) AddProduct(sum, a, b Vec)        { n.accumulate(a64.FMLA, sum, a, b) }
func (n *neonSet) SubProduct(sum, a, b Vec)        { n.accumulate(a64.FMLS, sum, a, b) }
func (n *neonSet) AddProductAt(sum, a Vec, b Addr) { n.AddProduct(sum, a, n.load("FMOVQ", b)) }

// MultipliesByLane reports whether the target has [Machine.AddLaneProduct].
func (m *Machine) MultipliesByLane() bool { return m.Target == neon }

// AddLaneProduct is sum += a * b[lane], in place and rounded once.
func (m *Machine) AddLaneProduct(sum, a, b Vec, lane int) {
	m.Instructions.(*neonSet).accumulate(a64.FMLALane(lane), sum, a, b)
}

func (n *neonSet) MulAddInto(v, a, b Vec) {
	sum := n.NewVec()
	n.Assign(sum, b)
	n.AddProduct(sum, v, a)
	n.Assign(v, sum)
}

func (n *neonSet) Round(a Vec, how Rounding) Vec {
	return n.apply([]a64.Encoding{Nearest: a64.FRINTN, Down: a64.FRINTM, Up: a64.FRINTP}[how], a)
}

func (n *neonSet) And(a, b Vec) Vec               { return n.apply(a64.AND, a, b) }
func (n *neonSet) Or(a, b Vec) Vec                { return n.apply(a64.ORR, a, b) }
func (n *neonSet) Xor(a, b Vec) Vec               { return n.apply(a64.EOR, a, b) }
func (n *neonSet) ToInts(a Vec) Vec               { return n.apply(a64.FCVTNS, a) }
func (n *neonSet) ToFloats(a Vec) Vec             { return n.apply(a64.SCVTF, a) }
func (n *neonSet) AddInts(a, b Vec) Vec           { return n.apply(a64.ADD, a, b) }
func (n *neonSet) SubInts(a, b Vec) Vec           { return n.apply(a64.SUB, a, b) }
func (n *neonSet) MulInts(a, b Vec) Vec           { return n.apply(a64.MUL, a, b) }
func (n *neonSet) ShiftLeft(a Vec, bits int) Vec  { return n.apply(a64.SHL(bits), a) }
func (n *neonSet) ShiftRight(a Vec, bits int) Vec { return n.apply(a64.SSHR(bits), a) }
func (n *neonSet) ShiftRightBy(a, bits Vec) Vec   { return n.apply(a64.USHL, a, n.apply(a64.NEG, bits)) }

func (n *neonSet) Compare(a Vec, p Predicate, b Vec) Mask {
	holds := map[Predicate]a64.Encoding{Equal: a64.FCMEQ, NotEqual: a64.FCMEQ, Less: a64.FCMGT, NotLess: a64.FCMGT, LessEqual: a64.FCMGE}
	mask := n.apply(holds[p], b, a)
	if p == NotEqual || p == NotLess {
		mask = n.apply(a64.MVN, mask)
	}
	return Mask{mask.r}
}

func (n *neonSet) Select(mask Mask, a, b Vec) Vec {
	v := n.NewVec()
	n.f.Copy(v.r, mask.r)
	n.accumulate(a64.BSL, v, a, b)
	return v
}

func (n *neonSet) Only(mask Mask, a Vec) Vec {
	v := n.NewVec()
	n.f.Encode(a64.AND, out(v.r), in(mask.r), in(a.r))
	return v
}

func (n *neonSet) swapLanes(v Vec, distance int) Vec {
	if distance == 1 {
		return n.apply(a64.REV64, v)
	}
	return n.apply(a64.EXT8, v, v)
}

func (n *neonSet) Transpose(rows []Vec) []Vec {
	even := [2]Vec{n.apply(a64.TRN1, rows[0], rows[1]), n.apply(a64.TRN1, rows[2], rows[3])}
	odd := [2]Vec{n.apply(a64.TRN2, rows[0], rows[1]), n.apply(a64.TRN2, rows[2], rows[3])}
	return []Vec{n.apply(a64.TRN1D, even[:]...), n.apply(a64.TRN1D, odd[:]...), n.apply(a64.TRN2D, even[:]...), n.apply(a64.TRN2D, odd[:]...)}
}
