package onnx

import (
	"encoding/binary"
	"errors"

	"github.com/gogo/protobuf/proto"
)

var errDamaged = errors.New("the data is damaged: it is not a valid protobuf message")

// unmarshal decodes one message. Its fields are counted first, since two bytes of
// file can cost a hundred of memory.
func (d *decoder) unmarshal(data []byte, message proto.Message) error {
	fields, size, ok := measure(data)
	if !ok || size != len(data) {
		return errDamaged
	}
	if err := d.spend(fields + 1); err != nil {
		return err
	}
	if proto.Unmarshal(data, message) != nil {
		return errDamaged
	}
	return nil
}

func (d *decoder) spend(fields int) error {
	if d.fields += fields; d.fields > MaxFields {
		return overLimit("the model is above the limit of %d protobuf fields", MaxFields)
	}
	return nil
}

// measure counts the fields of a message without decoding them, and returns the number
// of bytes that they claim. That is more than len(data) if the last one is cut off.
func measure(data []byte) (fields, size int, ok bool) {
	varint := func() uint64 {
		value, n := binary.Uvarint(data[min(size, len(data)):])
		if n == 0 {
			size = len(data) + 1
			return 1 << 3 // stands for any varint field
		}
		size, ok = size+max(n, 0), ok && n > 0
		return value
	}
	for ok = true; ok && size < len(data); fields++ {
		switch key := varint(); {
		case key>>3 == 0:
			ok = false
		case key&7 == proto.WireVarint:
			varint()
		case key&7 == proto.WireFixed32:
			size += 4
		case key&7 == proto.WireFixed64:
			size += 8
		case key&7 == proto.WireBytes:
			length := varint()
			size += int(min(length, 1<<60))
		default:
			ok = false
		}
	}
	return fields, size, ok
}

func value[T any](optional *T) T {
	if optional == nil {
		return *new(T)
	}
	return *optional
}
