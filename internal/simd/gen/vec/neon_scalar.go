package vec

import (
	"fmt"
	"math/bits"

	"github.com/bevrt/bevrt/internal/simd/gen/a64"
	"github.com/mmcloughlin/avo/gotypes"
	"github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

// neonSet emits arm64. Only loads and stores reach memory there, so an operand at an address
// passes through a new register.
type neonSet struct {
	f         a64.Function
	registers *reg.Collection
	signature *gotypes.Signature
	frame     int // bytes of stack
	newLabel  func(kind string) string

	pool      *constantPool
	constants Int // points to the pool, if the function reads it
}

var in, out, inOut = a64.In, a64.Out, a64.InOut

// frameHeader is the room for the return address, rounded up to keep vectors aligned.
const frameHeader = 16

func (n *neonSet) Comment(format string, args ...any) { n.f.Emit("// " + fmt.Sprintf(format, args...)) }

func (n *neonSet) NewInt() Int { return Int{n.registers.GP64()} }

// compute emits an instruction whose last operand is a new register, and returns that.
func (n *neonSet) compute(text string, operands ...a64.Operand) Int {
	i := n.NewInt()
	n.f.Emit(text+", R%d", append(operands, out(i.r))...)
	return i
}

// parameter spells the address of a parameter or a result.
func parameter(c gotypes.Component) string {
	resolved, err := c.Resolve()
	if err != nil {
		panic(err)
	}
	return resolved.Addr.Asm()
}

func (n *neonSet) Arg(name string) Int {
	return n.compute("MOVD " + parameter(n.signature.Params().Lookup(name)))
}

func (n *neonSet) ReturnInt(i Int) {
	n.f.Emit("MOVD R%d, "+parameter(n.signature.Results().At(0)), in(i.r))
}

func (n *neonSet) Local(bytes int) Addr {
	a := Addr{operand.Mem{Base: reg.StackPointer, Disp: frameHeader + n.frame}}
	n.frame += (bytes + 15) &^ 15
	return a
}

// split reduces an address to a register and an offset, which is all that every instruction takes.
func (n *neonSet) split(a Addr) (base, offset string, operands []a64.Operand) {
	mem := a.mem
	if offset = fmt.Sprint(mem.Disp); mem.Symbol.Name != "" {
		offset = fmt.Sprintf("%s%+d", mem.Symbol.Name, mem.Disp)
	}
	if mem.Base == reg.StackPointer {
		return "RSP", offset, nil
	}
	if mem.Index != nil {
		mem.Base = n.compute(fmt.Sprintf("ADD R%%d<<%d, R%%d", bits.TrailingZeros8(mem.Scale)), in(mem.Index), in(mem.Base)).r
	}
	return "R%d", offset, []a64.Operand{in(mem.Base)}
}

// read emits "mnemonic address, rest".
func (n *neonSet) read(mnemonic string, a Addr, rest string, operands ...a64.Operand) {
	base, offset, address := n.split(a)
	n.f.Emit(fmt.Sprintf("%s %s(%s), %s", mnemonic, offset, base, rest), append(address, operands...)...)
}

// write emits "mnemonic register, address"; prefix is the register's letter.
func (n *neonSet) write(mnemonic, prefix string, r reg.Register, a Addr) {
	base, offset, address := n.split(a)
	n.f.Emit(fmt.Sprintf("%s %s%%d, %s(%s)", mnemonic, prefix, offset, base), append([]a64.Operand{in(r)}, address...)...)
}

func (n *neonSet) Pointer(a Addr) Int {
	base, offset, operands := n.split(a)
	if offset != "0" {
		return n.compute(fmt.Sprintf("ADD $(%s), %s", offset, base), operands...)
	}
	i := n.NewInt()
	n.f.Copy(i.r, operands[0].Register)
	return i
}

func (n *neonSet) Int32(a Addr) Int {
	i := n.NewInt()
	n.read("MOVW", a, "R%d", out(i.r))
	return i
}

// held returns a register that holds s, and must not be changed.
func (n *neonSet) held(s Scalar) Int {
	i, ok := s.(Int)
	if !ok {
		i = n.NewInt()
		n.Set(i, s)
	}
	return i
}

func (n *neonSet) Set(dst, s Scalar) {
	to, ok := dst.(Int)
	if !ok {
		n.write("MOVD", "R", n.held(s).r, dst.(Addr))
		return
	}
	switch s := s.(type) {
	case Int:
		n.f.Copy(to.r, s.r)
	case Imm:
		n.f.Emit(fmt.Sprintf("MOVD $%d, R%%d", s), out(to.r))
	case Addr:
		n.read("MOVD", s, "R%d", out(to.r))
	}
}

// update is dst = dst mnemonic s.
func (n *neonSet) update(mnemonic string, dst, s Scalar) {
	i := n.held(dst)
	if constant, ok := s.(Imm); ok {
		n.f.Emit(fmt.Sprintf("%s $%d, R%%d, R%%d", mnemonic, constant), in(n.f.Replacing(i.r, nil)), out(i.r))
	} else {
		other := n.held(s).r
		n.f.Emit(mnemonic+" R%d, R%d, R%d", in(other), in(n.f.Replacing(i.r, other)), out(i.r))
	}
	if a, ok := dst.(Addr); ok {
		n.Set(a, i)
	}
}

func (n *neonSet) Inc(dst, s Scalar)  { n.update("ADD", dst, s) }
func (n *neonSet) Dec(dst, s Scalar)  { n.update("SUB", dst, s) }
func (n *neonSet) Keep(dst, s Scalar) { n.update("AND", dst, s) }

func (n *neonSet) Times(dst Int, s Scalar) {
	if factor, ok := s.(Imm); ok && factor > 0 && factor&(factor-1) == 0 {
		n.update("LSL", dst, Imm(bits.TrailingZeros(uint(factor))))
		return
	}
	n.update("MUL", dst, n.held(s))
}

func (n *neonSet) takeLowestBit(word Int) Int {
	position := n.compute("CLZ R%d", in(n.compute("RBIT R%d", in(word.r)).r))
	n.Keep(word, n.compute("SUB $1, R%d", in(word.r)))
	return position
}

func (n *neonSet) Prefetch(a Addr)    { n.read("PRFM", a, "PLDL1KEEP") }
func (n *neonSet) PrefetchFar(a Addr) { n.read("PRFM", a, "PLDL2KEEP") }

// compare sets the flags, and returns the name of the condition.
func (n *neonSet) compare(c Cond) string {
	if constant, ok := c.b.(Imm); ok {
		n.f.Emit(fmt.Sprintf("CMP $%d, R%%d", constant), in(n.held(c.a).r))
	} else {
		n.f.Emit("CMP R%d, R%d", in(n.held(c.b).r), in(n.held(c.a).r))
	}
	return []string{Eq: "EQ", Ne: "NE", Lt: "LT", Ge: "GE", Gt: "GT", Le: "LE", Below: "LO", NotBelow: "HS"}[c.rel]
}

func (n *neonSet) SetIf(c Cond, dst Int, s Scalar) {
	chosen := n.held(s)
	n.f.Emit("CSEL "+n.compare(c)+", R%d, R%d, R%d", in(chosen.r), in(dst.r), out(dst.r))
}

func (n *neonSet) jumpIf(c Cond, label string) {
	if c.b == Imm(0) && c.rel <= Ne {
		n.f.Branch([]string{Eq: "CBZ", Ne: "CBNZ"}[c.rel]+" R%d,", label, in(n.held(c.a).r))
		return
	}
	n.f.Branch("B"+n.compare(c), label)
}

func (n *neonSet) jump(label string)  { n.f.Jump(label) }
func (n *neonSet) place(label string) { n.f.Label(label) }
