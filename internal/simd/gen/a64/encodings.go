package a64

import "fmt"

const (
	unary    = " v%d.4s, v%d.4s"
	binary   = unary + ", v%d.4s"
	bytewise = " v%d.16b, v%d.16b, v%d.16b"
	halfwise = " v%d.8h, v%d.8h, v%d.8h"
	wordwise = " v%d.2d, v%d.2d, v%d.2d"
)

// Instructions on floats.
var (
	FADD   = Encoding{0x4e20d400, "fadd" + binary}
	FSUB   = Encoding{0x4ea0d400, "fsub" + binary}
	FMUL   = Encoding{0x6e20dc00, "fmul" + binary}
	FDIV   = Encoding{0x6e20fc00, "fdiv" + binary}
	FMAX   = Encoding{0x4e20f400, "fmax" + binary}
	FMIN   = Encoding{0x4ea0f400, "fmin" + binary}
	FMLA   = Encoding{0x4e20cc00, "fmla" + binary}
	FMLS   = Encoding{0x4ea0cc00, "fmls" + binary}
	FCMEQ  = Encoding{0x4e20e400, "fcmeq" + binary}
	FCMGE  = Encoding{0x6e20e400, "fcmge" + binary}
	FCMGT  = Encoding{0x6ea0e400, "fcmgt" + binary}
	FCMEQ0 = Encoding{0x4ea0d800, "fcmeq" + unary + ", #0.0"}
	FSQRT  = Encoding{0x6ea1f800, "fsqrt" + unary}
	FRINTN = Encoding{0x4e218800, "frintn" + unary}
	FRINTM = Encoding{0x4e219800, "frintm" + unary}
	FRINTP = Encoding{0x4ea18800, "frintp" + unary}
	FCVTNS = Encoding{0x4e21a800, "fcvtns" + unary}
	SCVTF  = Encoding{0x4e21d800, "scvtf" + unary}
	FCVTL  = Encoding{0x0e217800, "fcvtl v%d.4s, v%d.4h"}
	FCVTN  = Encoding{0x0e216800, "fcvtn v%d.4h, v%d.4s"}
)

// Instructions on integers and bits. A suffix gives the size of the elements where it is not 32 bits.
var (
	ADD   = Encoding{0x4ea08400, "add" + binary}
	SUB   = Encoding{0x6ea08400, "sub" + binary}
	MUL   = Encoding{0x4ea09c00, "mul" + binary}
	USHL  = Encoding{0x6ea04400, "ushl" + binary}
	CMGT  = Encoding{0x4ea03400, "cmgt" + binary}
	NEG   = Encoding{0x6ea0b800, "neg" + unary}
	AND   = Encoding{0x4e201c00, "and" + bytewise}
	BIC   = Encoding{0x4e601c00, "bic" + bytewise}
	ORR   = Encoding{0x4ea01c00, "orr" + bytewise}
	EOR   = Encoding{0x6e201c00, "eor" + bytewise}
	BSL   = Encoding{0x6e601c00, "bsl" + bytewise}
	ADDPB = Encoding{0x4e20bc00, "addp" + bytewise}
	MVN   = Encoding{0x6e205800, "mvn v%d.16b, v%d.16b"}
	MOVI0 = Encoding{0x6f00e400, "movi v%d.2d, #0x0"}
	UXTLB = Encoding{0x2f08a400, "uxtl v%d.8h, v%d.8b"}
	UXTLH = Encoding{0x2f10a400, "uxtl v%d.4s, v%d.4h"}
)

// Instructions that move lanes.
var (
	TRN1  = Encoding{0x4e802800, "trn1" + binary}
	TRN2  = Encoding{0x4e806800, "trn2" + binary}
	TRN1D = Encoding{0x4ec02800, "trn1" + wordwise}
	TRN2D = Encoding{0x4ec06800, "trn2" + wordwise}
	UZP1H = Encoding{0x4e401800, "uzp1" + halfwise}
	UZP1B = Encoding{0x4e001800, "uzp1" + bytewise}
	REV64 = Encoding{0x4ea00800, "rev64" + unary}
	EXT8  = Encoding{0x6e004000, "ext" + bytewise + ", #8"}
	LDR   = Encoding{0x3ce06800, "ldr q%d, [x%d, x%d]"}
	STR   = Encoding{0x3ca06800, "str q%d, [x%d, x%d]"}
)

// FMLALane is FMLA with one lane of its last operand as the factor of all.
func FMLALane(lane int) Encoding {
	return Encoding{0x4f801000 | uint32(lane&1<<21|lane>>1<<11), fmt.Sprintf("fmla%s, v%%d.s[%d]", unary, lane)}
}

// SMOV extends one lane into a general register.
func SMOV(lane int) Encoding {
	return Encoding{0x4e042c00 | uint32(lane<<19), fmt.Sprintf("smov x%%d, v%%d.s[%d]", lane)}
}

// SHL shifts left by 0 to 31 bits.
func SHL(bits int) Encoding {
	return Encoding{0x4f005400 | uint32(32+bits)<<16, fmt.Sprintf("shl%s, #%d", unary, bits)}
}

// SSHR shifts signed integers right by 1 to 32 bits.
func SSHR(bits int) Encoding {
	return Encoding{0x4f000400 | uint32(64-bits)<<16, fmt.Sprintf("sshr%s, #%d", unary, bits)}
}
