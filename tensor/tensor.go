// Package tensor holds typed, shaped arrays.
//
// [Of] wraps a Go slice as a [Tensor] and [Data] gives it back; neither copies, so
// the tensor and the slice share their memory. Tensors that users make and receive
// are dense and row-major. Inside a plan a tensor may be any [Window] on its
// [Storage], which makes transposing, slicing and broadcasting free.
package tensor

import (
	"errors"
	"fmt"
)

// Tensor is an array of one element type.
type Tensor struct {
	typ     Type
	window  Window
	storage Storage
	err     error
}

// List is a sequence of tensors, such as a node's inputs.
type List []*Tensor

// Of wraps data, without copying it, as a row-major tensor. With no extents it is a
// scalar. If the shape does not fit the data, the tensor is empty and its Err says
// so; a run that receives it returns that error.
func Of[T Element](data []T, shape ...int) *Tensor {
	return Wrap(TypeOf[T](), HostStorage(Cast[byte](data)), shape...)
}

// Scalar returns a tensor of rank 0.
func Scalar[T Element](value T) *Tensor { return Of([]T{value}) }

// Vector wraps values as a tensor of rank 1.
func Vector[T Element](values ...T) *Tensor { return Of(values, len(values)) }

// Wrap is [Of] for raw host or device memory.
func Wrap(typ Type, storage Storage, shape ...int) *Tensor {
	if err := validate(typ, shape); err != nil {
		return invalid(typ, err)
	}
	if size := Shape(shape).Size(); size*typ.Size() != storage.Size() {
		return invalid(typ, fmt.Errorf("shape %s needs %d %v elements (%d bytes), but the data has %d bytes",
			Shape(shape).String(), size, typ, size*typ.Size(), storage.Size()))
	}
	return &Tensor{typ: typ, window: RowMajor(shape...), storage: storage}
}

// New returns a row-major tensor of zeros.
func New(typ Type, shape ...int) *Tensor {
	if err := validate(typ, shape); err != nil {
		return invalid(typ, err)
	}
	return Wrap(typ, HostStorage(Aligned[byte](Shape(shape).Size()*typ.Size())), shape...)
}

func validate(typ Type, shape Shape) error {
	if typ.Size() == 0 {
		return fmt.Errorf("element %v is not supported", typ)
	}
	return shape.Validate()
}

func invalid(typ Type, err error) *Tensor { return &Tensor{typ: typ, window: RowMajor(0), err: err} }

// Data returns the elements of a host tensor without copying them, or nil if they
// are not of type T. For a view it runs from the first element to the farthest, and
// the tensor's strides index it.
func Data[T Element](t *Tensor) []T {
	if t == nil || t.typ != TypeOf[T]() || t.storage.device != "" {
		return nil
	}
	return Cast[T](t.Bytes())
}

// Err reports why the tensor could not be made.
func (t *Tensor) Err() error {
	switch {
	case t == nil:
		return errors.New("the tensor is nil")
	case t.err == nil && t.typ == Undefined:
		return errors.New("the tensor has no type")
	}
	return t.err
}

// Type is the element type.
func (t *Tensor) Type() Type { return t.typ }

// Shape returns the extents. The slice belongs to t.
func (t *Tensor) Shape() Shape { return t.window.Shape() }

// Rank is the number of axes.
func (t *Tensor) Rank() int { return t.window.rank }

// Dim is the extent of an axis; negative axes count from the end.
func (t *Tensor) Dim(axis int) int { return t.Shape()[t.axis(axis)] }

// Stride is the step along an axis, in elements; negative axes count from the end.
func (t *Tensor) Stride(axis int) int { return t.window.Strides()[t.axis(axis)] }

func (t *Tensor) axis(axis int) int {
	if axis < 0 {
		return axis + t.window.rank
	}
	return axis
}

// Size is the number of elements.
func (t *Tensor) Size() int { return t.window.Size() }

// Window says where the elements lie in the storage. It belongs to t.
func (t *Tensor) Window() *Window { return &t.window }

// Storage is all the memory that t is a window on.
func (t *Tensor) Storage() Storage { return t.storage }

// Extent is the part of the storage from the first element to the farthest.
func (t *Tensor) Extent() Storage {
	span := t.window.Span()
	if span == 0 {
		return t.storage.Slice(0, 0)
	}
	return t.storage.Slice(t.window.offset*t.typ.Size(), span*t.typ.Size())
}

// Bytes is [Data] as raw bytes.
func (t *Tensor) Bytes() []byte { return t.Extent().Bytes() }

// View returns the tensor that another window shows of the same storage.
func (t *Tensor) View(w Window) *Tensor { return &Tensor{typ: t.typ, window: w, storage: t.storage} }

// Bind makes t a window on storage. It lets a runtime reuse one Tensor from run to run.
func (t *Tensor) Bind(typ Type, w Window, storage Storage) {
	t.typ, t.window, t.storage, t.err = typ, w, storage, nil
}

// Clone returns a dense row-major copy of a host tensor.
func (t *Tensor) Clone() *Tensor { return t.To(t.typ) }

// Dense returns t if it is dense and row-major, and otherwise a copy that is.
func (t *Tensor) Dense() *Tensor {
	if t.window.Dense(nil) {
		return t
	}
	return t.Clone()
}

// To returns a dense row-major copy of a host tensor, converted as [Convert] does.
func (t *Tensor) To(typ Type) *Tensor {
	if t.storage.device != "" {
		return invalid(typ, fmt.Errorf("the tensor is on %s: download it first", t.storage.device))
	}
	out := New(typ, t.Shape()...)
	if out.err == nil {
		Convert(out, t)
	}
	return out
}

// String gives the type and shape, such as "float32[1,3]".
func (t *Tensor) String() string { return t.typ.String() + t.Shape().String() }
