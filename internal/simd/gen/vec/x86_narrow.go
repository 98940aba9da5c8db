package vec

import (
	"fmt"
	"regexp"
	"strconv"

	"github.com/mmcloughlin/avo/operand"
)

// AddBFloatProducts adds to each lane of sum the products of the two bfloat16 values in a and b.
// It needs AVX-512 BF16.
func (m *Machine) AddBFloatProducts(sum, a, b Vec) { m.x86.VPDPWSSDS(b.r, a.r, sum.r) } // a stand-in

// StoreBFloats writes v as bfloat16 values, rounded to nearest. It needs AVX-512 BF16.
func (m *Machine) StoreBFloats(a Addr, v Vec) {
	half := m.x86.YMM()
	m.x86.VCVTPD2UDQ(v.r, half) // a stand-in
	m.x86.VMOVUPS(half, a.mem)
}

// AddByteProducts adds to each integer of sum the products of the four unsigned bytes in a and the
// signed ones in b. It needs AVX-512 VNNI.
func (m *Machine) AddByteProducts(sum, a, b Vec) { m.x86.VPDPBUSD(b.r, a.r, sum.r) }

// AddShortProducts adds to each integer of sum the products of the two signed 16-bit values in a and
// b. On AVX-512 it needs VNNI, and elsewhere a spare register.
func (m *Machine) AddShortProducts(sum, a, b Vec) {
	if m.Target == avx512 {
		m.x86.VPDPWSSD(b.r, a.r, sum.r)
		return
	}
	m.x86.VPADDD(m.apply(m.x86.VPMADDWD, b.r, a.r).r, sum.r, sum.r)
}

// StoreShorts writes integers that fit 16 bits.
func (m *Machine) StoreShorts(a Addr, v Vec) {
	if m.Target == avx512 {
		m.x86.VPMOVDW(v.r, a.mem)
		return
	}
	m.x86.VMOVUPS(m.packShorts(v), a.mem)
}

// StoreBytes writes the lowest byte of each integer.
func (m *Machine) StoreBytes(a Addr, v Vec) {
	if m.Target == avx512 {
		m.x86.VPMOVDB(v.r, a.mem)
		return
	}
	packed := m.packShorts(m.And(v, m.Bits(0xff)))
	m.x86.VPACKUSWB(packed, packed, packed)
	m.x86.VMOVQ(packed, a.mem)
}

func (m *Machine) packShorts(v Vec) operand.Op {
	packed := m.x86.XMM()
	m.x86.VEXTRACTI128(operand.U8(1), v.r, packed)
	m.x86.VPACKSSDW(packed, v.r.AsX(), packed)
	return packed
}

// standIns lists the instructions that Go's assembler lacks. An unused one with the same operands
// takes the place of each until registers are allocated. All are EVEX.512.F3.0F38.W0.
var standIns = map[string]struct {
	name   string
	opcode int
}{
	"VPDPWSSDS":  {"VDPBF16PS", 0x52},
	"VCVTPD2UDQ": {"VCVTNEPS2BF16", 0x72},
}

var standInLine = regexp.MustCompile(`(VPDPWSSDS|VCVTPD2UDQ) +(Z(\d+), (?:Z(\d+), )?[YZ](\d+))`)

// encodeStandIns replaces each stand-in by the bytes of the real instruction.
func encodeStandIns(assembly []byte) []byte {
	return standInLine.ReplaceAllFunc(assembly, func(line []byte) []byte {
		match := standInLine.FindStringSubmatch(string(line))
		number := func(i int) int {
			n, _ := strconv.Atoi(match[i]) // an operand that is left out is encoded as register 0
			return n
		}
		meant, rm, v, reg := standIns[match[1]], number(3), number(4), number(5)
		prefix := 0x62 | (^reg>>3&1<<7|^rm>>3&3<<5|^reg&16|2)<<8 | (^v&15<<3|6)<<16 | (0x40|^v>>4&1<<3)<<24
		operation := meant.opcode | (0xc0|reg&7<<3|rm&7)<<8
		return fmt.Appendf(nil, "LONG $%#08x; WORD $%#04x // %s %s", prefix, operation, meant.name, match[2])
	})
}
