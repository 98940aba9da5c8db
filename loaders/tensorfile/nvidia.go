package tensorfile

import (
	"encoding/binary"
	"errors"
	"fmt"

	"github.com/bevrt/bevrt/tensor"
)

const nvidiaMagic = "\x01\x11\xff\x33"

var nvidiaTypes = map[int]tensor.Type{
	1: tensor.Int32, 2: tensor.Float16, 3: tensor.Float32, 4: tensor.Int64, 5: tensor.Uint64,
	6: tensor.Uint32, 7: tensor.Int8, 8: tensor.Uint8, 9: tensor.Uint16, 10: tensor.Int16,
}

var errHeaderCut = errors.New("the file is truncated inside its header")

// decodeNVIDIA reads int32 words (magic, rank, type, the extents) and then row-major data.
func decodeNVIDIA(data []byte) (*tensor.Tensor, error) {
	const fixedWords = 3
	word := func(i int) int { return int(int32(binary.LittleEndian.Uint32(data[4*i:]))) }
	if len(data) < 4*fixedWords {
		return nil, errHeaderCut
	}
	rank, code := word(1), word(2)
	switch {
	case rank < 0 || rank > tensor.MaxRank:
		return nil, fmt.Errorf("rank %d is outside the limits of 0 and %d", rank, tensor.MaxRank)
	case nvidiaTypes[code] == tensor.Undefined:
		return nil, fmt.Errorf("type code %d is unknown", code)
	case len(data) < 4*(fixedWords+rank):
		return nil, errHeaderCut
	}
	shape := make(tensor.Shape, rank)
	for axis := range shape {
		shape[axis] = word(fixedWords + axis)
	}
	t, err := wrap(nvidiaTypes[code], shape, data[4*(fixedWords+rank):])
	if err != nil {
		return nil, err
	}
	return t.Clone(), nil
}
