package cuda

import (
	"errors"
	"reflect"
	"slices"
)

// descriptors makes and owns objects of cuDNN's graph API. The first failure sticks.
type descriptors struct {
	calls
	made []uintptr
}

// attribute is a name, a type and a slice of values.
type attribute struct {
	name, kind int
	values     any
}

func integers(name int, values ...int) attribute { return attribute{name, typeInt64, values} }
func enum(name, kind, value int) attribute       { return attribute{name, kind, []int32{int32(value)}} }
func links(name int, to ...uintptr) attribute    { return attribute{name, typeDescriptor, to} }

// blank returns a descriptor for cuDNN to fill.
func (d *descriptors) blank(kind int) (descriptor uintptr) {
	if d.do("cudnnBackendCreateDescriptor", kind, &descriptor); d.err == nil {
		d.made = append(d.made, descriptor)
	}
	return descriptor
}

// make returns a finalised descriptor.
func (d *descriptors) make(kind int, attributes ...attribute) uintptr {
	descriptor := d.blank(kind)
	for _, a := range attributes {
		d.do("cudnnBackendSetAttribute", descriptor, a.name, a.kind, reflect.ValueOf(a.values).Len(), a.values)
	}
	d.do("cudnnBackendFinalize", descriptor)
	return descriptor
}

// get reads an attribute into room, and returns the part that it filled.
func get[T any](d *descriptors, descriptor uintptr, name, kind int, room ...T) []T {
	var count int
	d.do("cudnnBackendGetAttribute", descriptor, name, kind, len(room), &count, room)
	return room[:min(count, len(room))]
}

func (d *descriptors) close() (err error) {
	for _, descriptor := range slices.Backward(d.made) {
		err = errors.Join(err, d.call("cudnnBackendDestroyDescriptor", descriptor))
	}
	d.made = nil
	return err
}
