package tensorfile

import (
	"encoding/binary"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/bevrt/bevrt/tensor"
)

const npyMagic = "\x93NUMPY"

// The header is a Python dictionary with three keys. It is matched here because npyio
// panics on a header that is cut off, and allocates whatever length one claims.
var (
	npyType  = regexp.MustCompile(`['"]descr['"]\s*:\s*['"]([<>|=]?)(\w+)['"]`)
	npyOrder = regexp.MustCompile(`['"]fortran_order['"]\s*:\s*(True|False)`)
	npyShape = regexp.MustCompile(`['"]shape['"]\s*:\s*\(([\d,L\s]*)\)`)
)

var npyTypes = map[string]tensor.Type{
	"f2": tensor.Float16, "f4": tensor.Float32, "f8": tensor.Float64, "b1": tensor.Bool,
	"i1": tensor.Int8, "i2": tensor.Int16, "i4": tensor.Int32, "i8": tensor.Int64,
	"u1": tensor.Uint8, "u2": tensor.Uint16, "u4": tensor.Uint32, "u8": tensor.Uint64,
}

func decodeNPY(data []byte) (*tensor.Tensor, error) {
	header, body, err := splitNPY(data)
	if err != nil {
		return nil, err
	}
	descr, order, extents := npyType.FindStringSubmatch(header), npyOrder.FindStringSubmatch(header), npyShape.FindStringSubmatch(header)
	if descr == nil || order == nil || extents == nil || npyTypes[descr[2]] == tensor.Undefined {
		return nil, fmt.Errorf("the header %.120q does not describe a plain array of real numbers or booleans", strings.TrimSpace(header))
	}
	var shape tensor.Shape
	for digits := range strings.FieldsFuncSeq(extents[1], func(r rune) bool { return r < '0' || r > '9' }) {
		extent, err := strconv.Atoi(digits)
		if err != nil {
			return nil, fmt.Errorf("extent %.40s is too large", digits)
		}
		shape = append(shape, extent)
	}
	t, err := wrap(npyTypes[descr[2]], shape, body)
	if err != nil {
		return nil, err
	}
	return rowMajorCopy(t, order[1] == "True", descr[1] == ">"), nil
}

func splitNPY(data []byte) (header string, body []byte, err error) {
	const lengthAt = len(npyMagic) + 2 // after the version
	if len(data) < lengthAt+4 {
		return "", nil, errHeaderCut
	}
	var length int
	switch major, rest := data[len(npyMagic)], data[lengthAt:]; major {
	case 1:
		length, body = int(binary.LittleEndian.Uint16(rest)), rest[2:]
	case 2, 3:
		length, body = int(binary.LittleEndian.Uint32(rest)), rest[4:]
	default:
		return "", nil, fmt.Errorf("version %d of the .npy format is unknown", major)
	}
	if length > len(body) {
		return "", nil, errHeaderCut
	}
	return string(body[:min(length, 1<<16)]), body[length:], nil
}

func rowMajorCopy(t *tensor.Tensor, columnMajor, bigEndian bool) *tensor.Tensor {
	typ := t.Type()
	if typ == tensor.Bool { // Go's bool must be 0 or 1, which converting ensures
		t = tensor.Of(t.Bytes(), t.Shape()...)
	}
	if columnMajor {
		order := make([]int, t.Rank())
		for i := range order {
			order[i] = t.Rank() - 1 - i
		}
		t = t.View(tensor.Ordered(t.Shape(), order))
	}
	if t = t.To(typ); bigEndian {
		for element := range slices.Chunk(t.Bytes(), typ.Size()) {
			slices.Reverse(element)
		}
	}
	return t
}
