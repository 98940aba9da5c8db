package onnx

import (
	"fmt"
	"slices"

	"github.com/gogo/protobuf/proto"

	"github.com/bevrt/bevrt/tensor"
)

// aliasFrom is the size in bytes from which a tensor stays in the file's memory. Smaller
// ones are copied, so that a stray scalar does not keep the whole file alive.
const aliasFrom = 4096

// DecodeTensor reads a TensorProto, such as a test case's input_0.pb. The tensor may alias data.
func DecodeTensor(data []byte) (name string, t *tensor.Tensor, err error) {
	if err := diagnose(data, len(data), "an ONNX tensor"); err != nil {
		return "", nil, err
	}
	return new(decoder).tensor(data)
}

// EncodeTensor writes a host tensor as a TensorProto.
func EncodeTensor(name string, t *tensor.Tensor) ([]byte, error) {
	if err := t.Err(); err != nil {
		return nil, err
	}
	if device := t.Storage().Device(); device != "" {
		return nil, fmt.Errorf("tensor %q is on %s: download it first", name, device)
	}
	return proto.Marshal(&tensorProto{
		Name: name, Type: int32(t.Type()), Dims: tensor.Cast[int64](t.Shape()), Raw: new(span(t.Dense().Bytes())),
	})
}

func (d *decoder) tensor(data span) (name string, t *tensor.Tensor, err error) {
	var message tensorProto
	if err := d.unmarshal(data, &message); err != nil {
		return "", nil, err
	}
	typ, err := elementType(message.Type)
	if err != nil {
		return message.Name, nil, err
	}
	shape := tensor.Shape(tensor.Cast[int](message.Dims))
	if err := shape.Validate(); err != nil {
		return message.Name, nil, err
	}
	var body []byte
	switch {
	case value(message.Location) == locationExternal:
		body, err = d.external.read(message.External, shape.Size()*typ.Size())
	case len(value(message.Raw)) > 0:
		body = *message.Raw
	default:
		body = message.typedBody(typ)
	}
	if err != nil {
		return message.Name, nil, err
	}
	t = tensor.Wrap(typ, tensor.HostStorage(body), shape...)
	switch {
	case t.Err() != nil:
		return message.Name, nil, t.Err()
	case typ == tensor.Bool: // Go's bool must be 0 or 1
		t = tensor.Of(body, shape...).To(tensor.Bool)
	case len(body) < aliasFrom:
		t = t.Clone()
	}
	return message.Name, t, nil
}

// typedBody returns the bytes of a tensor that is stored as a list of numbers.
func (m *tensorProto) typedBody(typ tensor.Type) []byte {
	switch typ {
	case tensor.Float32:
		return tensor.Cast[byte](m.Floats)
	case tensor.Float64:
		return tensor.Cast[byte](m.Doubles)
	case tensor.Int64:
		return tensor.Cast[byte](m.Int64s)
	case tensor.Uint32, tensor.Uint64:
		return tensor.Vector(m.Uint64s...).To(typ).Bytes()
	case tensor.Float16, tensor.BFloat16: // as bit patterns
		typ = tensor.Uint16
	}
	return tensor.Vector(m.Int32s...).To(typ).Bytes()
}

func elementType(code int32) (tensor.Type, error) {
	if typ := tensor.Type(code); int32(typ) == code && typ.Size() > 0 {
		return typ, nil
	}
	name := fmt.Sprint("number ", code)
	switch {
	case code == 8:
		name = "string"
	case code == 14 || code == 15:
		name = "complex"
	case slices.Contains([]int32{17, 18, 19, 20, 24}, code):
		name = "float8"
	case slices.Contains([]int32{21, 22, 23, 25, 26}, code):
		name = "of less than a byte"
	}
	return tensor.Undefined, fmt.Errorf("element type %s is not supported", name)
}
