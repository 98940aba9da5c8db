// Package tensorfile reads tensors from files: ONNX's .pb, NumPy's .npy and NVIDIA's .tensor.
// It also reads folders of them in ONNX's test layout.
package tensorfile

import (
	"bytes"
	"fmt"
	"os"

	"github.com/bevrt/bevrt/loaders/onnx"
	"github.com/bevrt/bevrt/tensor"
)

// Named is a tensor with the name that its file gives it. Only .pb files hold one.
type Named struct {
	Name   string
	Tensor *tensor.Tensor
}

// Read reads one tensor. The format is recognised from the contents.
func Read(path string) (Named, error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return Named{}, err
	}
	named, err := Decode(data)
	if err != nil {
		return Named{}, fmt.Errorf("%s: %w", path, err)
	}
	return named, nil
}

// Decode is [Read] for a file's bytes. The tensor is dense, row-major and aligned,
// and shares no memory with data.
func Decode(data []byte) (named Named, err error) {
	switch {
	case bytes.HasPrefix(data, []byte(npyMagic)):
		named.Tensor, err = decodeNPY(data)
	case bytes.HasPrefix(data, []byte(nvidiaMagic)):
		named.Tensor, err = decodeNVIDIA(data)
	default:
		if named.Name, named.Tensor, err = onnx.DecodeTensor(data); err == nil {
			named.Tensor = named.Tensor.Clone()
		}
	}
	return named, err
}

// wrap checks the size that a header declares against the bytes that follow it.
func wrap(typ tensor.Type, shape tensor.Shape, body []byte) (*tensor.Tensor, error) {
	if shape.Validate() == nil && len(body) < shape.Size()*typ.Size() {
		return nil, fmt.Errorf("the file is truncated: %v%v needs %d bytes, but %d follow the header",
			typ, shape, shape.Size()*typ.Size(), len(body))
	}
	t := tensor.Wrap(typ, tensor.HostStorage(body), shape...)
	return t, t.Err()
}
