package tensor

import (
	"fmt"
	"math"
	"strings"

	"github.com/x448/float16"
)

// Type is the type of a tensor's elements. Its values are ONNX's type codes.
type Type uint8

// The element types.
const (
	Undefined Type = 0
	Float32   Type = 1
	Uint8     Type = 2
	Int8      Type = 3
	Uint16    Type = 4
	Int16     Type = 5
	Int32     Type = 6
	Int64     Type = 7
	Bool      Type = 9
	Float16   Type = 10
	Float64   Type = 11
	Uint32    Type = 12
	Uint64    Type = 13
	BFloat16  Type = 16
)

var typeTable = [256]struct {
	name string
	size int
}{
	Float32: {"float32", 4}, Float64: {"float64", 8}, Float16: {"float16", 2}, BFloat16: {"bfloat16", 2},
	Int8: {"int8", 1}, Int16: {"int16", 2}, Int32: {"int32", 4}, Int64: {"int64", 8},
	Uint8: {"uint8", 1}, Uint16: {"uint16", 2}, Uint32: {"uint32", 4}, Uint64: {"uint64", 8},
	Bool: {"bool", 1},
}

// Size is the number of bytes in one element, or 0 for a type that is not supported.
func (t Type) Size() int { return typeTable[t].size }

func (t Type) String() string {
	if t.Size() == 0 {
		return fmt.Sprintf("type %d", uint8(t))
	}
	return typeTable[t].name
}

// Has reports whether other is t, which makes a Type a set of one.
func (t Type) Has(other Type) bool { return t == other }

// TypeSet is a [Type] or a [Types].
type TypeSet interface {
	Has(Type) bool
	fmt.Stringer
}

// Types is a set of element types. Sets join with |, and 1<<t is the set that holds t.
type Types uint32

// The usual sets.
const (
	Halves   Types = 1<<Float16 | 1<<BFloat16
	Floats         = 1<<Float32 | 1<<Float64 | Halves
	Signed   Types = 1<<Int8 | 1<<Int16 | 1<<Int32 | 1<<Int64
	Unsigned Types = 1<<Uint8 | 1<<Uint16 | 1<<Uint32 | 1<<Uint64
	Indices  Types = 1<<Int32 | 1<<Int64
	Integers       = Signed | Unsigned
	Numbers        = Floats | Integers
	Any            = Numbers | 1<<Bool
)

// Has reports whether t is in the set.
func (s Types) Has(t Type) bool { return s>>t&1 != 0 }

func (s Types) String() string {
	var names []string
	for t := range BFloat16 + 1 {
		if s.Has(t) {
			names = append(names, t.String())
		}
	}
	return strings.Join(names, " or ")
}

// F16 is an IEEE 754 half-precision number.
type F16 uint16

// ToF16 rounds f to the nearest half, ties to even.
func ToF16(f float32) F16 { return F16(float16.Fromfloat32(f)) }

// Float32 widens h exactly.
func (h F16) Float32() float32 { return float16.Float16(h).Float32() }

// BF16 is a bfloat16 number: the upper half of a float32.
type BF16 uint16

// ToBF16 rounds f to the nearest bfloat16, ties to even.
func ToBF16(f float32) BF16 {
	bits := math.Float32bits(f)
	if math.IsNaN(float64(f)) {
		return BF16(bits>>16 | 0x40) // rounding could carry a NaN into infinity
	}
	return BF16((bits + 0x7fff + bits>>16&1) >> 16)
}

// Float32 widens b exactly.
func (b BF16) Float32() float32 { return math.Float32frombits(uint32(b) << 16) }

// Float is an element type on which Go does floating-point arithmetic.
type Float interface{ float32 | float64 }

// Integer is an integer element type.
type Integer interface {
	int8 | int16 | int32 | int64 | uint8 | uint16 | uint32 | uint64
}

// Number is an element type on which Go does arithmetic.
type Number interface{ Float | Integer }

// Element is any element type.
type Element interface{ Number | bool | F16 | BF16 }

// TypeOf returns the Type that holds elements of T.
func TypeOf[T Element]() Type {
	switch any((*T)(nil)).(type) {
	case *float32:
		return Float32
	case *float64:
		return Float64
	case *int8:
		return Int8
	case *int16:
		return Int16
	case *int32:
		return Int32
	case *int64:
		return Int64
	case *uint8:
		return Uint8
	case *uint16:
		return Uint16
	case *uint32:
		return Uint32
	case *uint64:
		return Uint64
	case *F16:
		return Float16
	case *BF16:
		return BFloat16
	default:
		return Bool
	}
}
