// Package gorgonia converts between bevrt's tensors and those of gorgonia.org/tensor.
//
// Neither direction copies: both tensors share their memory, so a write through one
// shows in the other. A program that does not import this package does not link gorgonia.
package gorgonia

import (
	"errors"
	"fmt"
	"slices"

	_ "go4.org/unsafe/assume-no-moving-gc" // keeps it raised: the version that gorgonia asks for panics at start
	gt "gorgonia.org/tensor"

	"github.com/bevrt/bevrt/tensor"
)

// kind joins an element type to gorgonia's, and to the slice in which gorgonia takes its data.
type kind struct {
	ours    tensor.Type
	theirs  gt.Dtype
	backing func(*tensor.Tensor) any
}

func kindOf[T tensor.Element](theirs gt.Dtype) kind {
	return kind{tensor.TypeOf[T](), theirs, func(t *tensor.Tensor) any { return tensor.Data[T](t) }}
}

var kinds = []kind{
	kindOf[float32](gt.Float32), kindOf[float64](gt.Float64), kindOf[bool](gt.Bool),
	kindOf[int8](gt.Int8), kindOf[int16](gt.Int16), kindOf[int32](gt.Int32), kindOf[int64](gt.Int64),
	kindOf[uint8](gt.Uint8), kindOf[uint16](gt.Uint16), kindOf[uint32](gt.Uint32), kindOf[uint64](gt.Uint64),
	kindOf[int64](gt.Int), kindOf[uint64](gt.Uint), // last, since they only go one way
}

// From returns a tensor on the memory of t, which may be a slice, a transpose or column-major.
// Int and Uint become int64 and uint64. Sparse, masked, complex and string tensors are errors.
func From(t gt.Tensor) (*tensor.Tensor, error) {
	dense, ok := t.(*gt.Dense)
	switch {
	case t == nil || ok && dense == nil:
		return nil, errors.New("the gorgonia tensor is nil")
	case !ok:
		return nil, fmt.Errorf("the gorgonia tensor is a %T, want a *Dense", t)
	case dense.Dtype().Type == nil:
		return nil, errors.New("the gorgonia tensor has no type")
	case dense.IsMasked():
		return nil, errors.New("the gorgonia tensor is masked: fill it first")
	case !dense.IsNativelyAccessible():
		return nil, errors.New("the gorgonia tensor is not in host memory")
	}
	i := slices.IndexFunc(kinds, func(k kind) bool { return k.theirs == dense.Dtype() })
	if i < 0 {
		return nil, fmt.Errorf("gorgonia's element type %v has no counterpart in bevrt", dense.Dtype())
	}
	window, err := windowOf(dense)
	if err != nil {
		return nil, err
	}
	size := window.Span() * kinds[i].ours.Size()
	if size > len(dense.Raw) {
		return nil, fmt.Errorf("the gorgonia tensor's shape %v needs %d bytes, but it has %d", dense.Shape(), size, len(dense.Raw))
	}
	converted := new(tensor.Tensor)
	converted.Bind(kinds[i].ours, window, tensor.HostStorage(dense.Raw[:size:size]))
	return converted, nil
}

func windowOf(dense *gt.Dense) (tensor.Window, error) {
	shape, strides := tensor.Shape(dense.Shape()), dense.Strides()
	if err := shape.Validate(); err != nil {
		return tensor.Window{}, err
	}
	switch {
	case shape.Size() <= 1:
		return tensor.RowMajor(shape...), nil
	case len(strides) == 1 && slices.Contains(shape, shape.Size()): // a row or a column may keep just one
		strides = slices.Repeat(strides, len(shape))
	}
	if len(strides) != len(shape) || slices.Min(strides) < 0 {
		return tensor.Window{}, fmt.Errorf("the gorgonia tensor has shape %v but strides %v: materialize it first", shape, strides)
	}
	return tensor.Strided(shape, strides, 0), nil
}

// To returns a gorgonia tensor on the memory of t, a dense host tensor. Gorgonia cannot
// hold float16, bfloat16, or a tensor with no elements: those are errors.
func To(t *tensor.Tensor) (*gt.Dense, error) {
	if err := t.Err(); err != nil {
		return nil, err
	}
	i := slices.IndexFunc(kinds, func(k kind) bool { return k.ours == t.Type() })
	switch {
	case i < 0:
		return nil, fmt.Errorf("gorgonia has no %v: convert the tensor with To(tensor.Float32) first", t.Type())
	case t.Storage().Device() != "":
		return nil, fmt.Errorf("the tensor is on %s: download it first", t.Storage().Device())
	case t.Size() == 0:
		return nil, fmt.Errorf("gorgonia cannot hold %v, which has no elements: check Size first", t)
	case !t.Window().Dense(nil):
		return nil, errors.New("the tensor is a strided view: copy it with Dense first")
	}
	return gt.New(gt.WithShape(t.Shape()...), gt.WithBacking(kinds[i].backing(t))), nil
}
