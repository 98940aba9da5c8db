package main

// #include "glue.h"
import "C"

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"unsafe"

	"github.com/bevrt/bevrt"
	"github.com/bevrt/bevrt/tensor"
)

type engine struct {
	resources
	engine *bevrt.Engine
	model  C.bevrt_model
	// inputs and outputs hold each name as a Go string, which a map may keep.
	inputs, outputs map[string]string

	mu   sync.Mutex
	idle []*runner
}

// runner is one thread's Context, and the tensors that stand for the caller's buffers.
type runner struct {
	context *bevrt.Context
	in      bevrt.Inputs
	out     bevrt.Outputs
	views   []tensor.Tensor
	// own takes the outputs that cannot go straight to the caller, and those that it does not want.
	own bevrt.Outputs
}

//export bevrt_open
func bevrt_open(path *C.const_char, options *C.const_options, handle *C.bevrt_handle) C.bevrt_status {
	e := &engine{inputs: map[string]string{}, outputs: map[string]string{}}
	return call(func() error {
		return open(e, handle, func() error {
			if path == nil {
				return isNull("the path")
			}
			settings, err := e.configure(options)
			if err != nil {
				return err
			}
			if e.engine, err = bevrt.Open(C.GoString(path), settings...); err != nil {
				return err
			}
			e.closers = append(e.closers, e.engine)
			e.model.inputs, e.model.input_count = e.describe(e.engine.Inputs(), e.inputs)
			e.model.outputs, e.model.output_count = e.describe(e.engine.Outputs(), e.outputs)
			return nil
		})
	})
}

// describe notes the names of ports, and lists in C's memory those that are not optional.
func (e *engine) describe(ports []bevrt.Port, names map[string]string) (*C.bevrt_tensor, C.size_t) {
	block := C.calloc(C.size_t(len(ports)+1), C.sizeof_bevrt_tensor)
	e.memory = append(e.memory, block)
	list := unsafe.Slice((*C.bevrt_tensor)(block), len(ports))[:0]
	for _, port := range ports {
		if names[port.Name] = port.Name; port.Optional {
			continue
		}
		t := C.bevrt_tensor{name: e.keep(port.Name), _type: C.int32_t(port.Type), rank: -1}
		if size, _ := port.Shape.Size().Int(); port.Ranked {
			setShape(&t, port.Shape.Ints(-1))
			t.size = C.size_t(size * port.Type.Size())
		}
		list = append(list, t)
	}
	return (*C.bevrt_tensor)(block), C.size_t(len(list))
}

func setShape(t *C.bevrt_tensor, shape tensor.Shape) {
	t.rank = C.int32_t(copy(tensor.Cast[int](t.shape[:]), shape))
}

//export bevrt_describe
func bevrt_describe(handle C.bevrt_handle, model *C.bevrt_model) C.bevrt_status {
	return call(func() error {
		e, err := lookup[engine](handle, "engine")
		if err != nil {
			return err
		}
		if model == nil {
			return isNull("the model")
		}
		*model = e.model
		return nil
	})
}

//export bevrt_run
func bevrt_run(handle C.bevrt_handle, inputs *C.const_tensor, inputCount C.size_t, outputs *C.bevrt_tensor, outputCount C.size_t) C.bevrt_status {
	return call(func() error {
		e, err := lookup[engine](handle, "engine")
		if err != nil {
			return err
		}
		in, err := array(inputs, inputCount, "the list of inputs")
		if err != nil {
			return err
		}
		out, err := array(outputs, outputCount, "the list of outputs")
		if err != nil {
			return err
		}
		r, err := e.borrow()
		if err != nil {
			return err
		}
		defer e.giveBack(r)
		return e.run(r, in, out)
	})
}

func (e *engine) borrow() (*runner, error) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if last := len(e.idle) - 1; last >= 0 {
		r := e.idle[last]
		e.idle = e.idle[:last]
		return r, nil
	}
	c, err := e.engine.NewContext()
	return &runner{context: c, in: bevrt.Inputs{}, out: bevrt.Outputs{}, own: bevrt.Outputs{}}, err
}

func (e *engine) giveBack(r *runner) {
	clear(r.in)
	clear(r.out)
	clear(r.views)
	e.mu.Lock()
	defer e.mu.Unlock()
	e.idle = append(e.idle, r)
}

func (e *engine) run(r *runner, inputs, outputs []C.bevrt_tensor) error {
	r.views = slices.Grow(r.views[:0], len(inputs)+len(outputs))[:len(inputs)+len(outputs)]
	for i := range inputs {
		name, known := e.inputs[text(inputs[i].name)]
		if !known {
			return fmt.Errorf("the model has no input %q", text(inputs[i].name))
		}
		if err := view(&r.views[i], &inputs[i]); err != nil {
			return fmt.Errorf("input %q: %w", name, err)
		}
		r.in[name] = &r.views[i]
	}
	for name, t := range r.own {
		r.out[name] = t
	}
	for i := range outputs {
		name, known := e.outputs[text(outputs[i].name)]
		if !known {
			return fmt.Errorf("the model has no output %q", text(outputs[i].name))
		}
		// With the last result's type and shape, the buffer is filled in place unless the result outgrows it.
		if last, direct := r.own[name], &r.views[len(inputs)+i]; last != nil && outputs[i].data != nil && int(outputs[i].size) >= last.Extent().Size() {
			direct.Bind(last.Type(), *last.Window(), bytesOf(&outputs[i]))
			r.out[name] = direct
		}
	}
	if err := e.withTimeout(func(ctx context.Context) error { return r.context.Run(ctx, r.in, r.out) }); err != nil {
		return err
	}
	for name, t := range r.out {
		if r.own[name] == nil {
			r.own[name] = t
		}
	}
	var failure error
	for i := range outputs {
		if err := deliver(&outputs[i], r.out[text(outputs[i].name)]); err != nil {
			failure = fmt.Errorf("output %q: %w", text(outputs[i].name), err)
		}
	}
	return failure
}

func bytesOf(t *C.bevrt_tensor) tensor.Storage {
	return tensor.HostStorage(unsafe.Slice((*byte)(t.data), t.size))
}

// view makes t show the caller's tensor.
func view(t *tensor.Tensor, from *C.bevrt_tensor) error {
	typ := tensor.Type(from._type)
	if C.int32_t(typ) != from._type || typ.Size() == 0 || from.rank < 0 || from.rank > tensor.MaxRank {
		return fmt.Errorf("%w: type %d with rank %d is no tensor", errBadCall, from._type, from.rank)
	}
	shape := tensor.Shape(tensor.Cast[int](from.shape[:from.rank]))
	if err := shape.Validate(); err != nil {
		return err
	}
	if err := holds(from, shape.Size()*typ.Size()); err != nil {
		return err
	}
	t.Bind(typ, tensor.RowMajor(shape...), tensor.HostStorage(unsafe.Slice((*byte)(from.data), shape.Size()*typ.Size())))
	return nil
}

func holds(t *C.bevrt_tensor, size int) error {
	switch {
	case t.size < C.size_t(size):
		return fmt.Errorf("%w: it needs %d bytes, and has %d", errShortBuffer, size, t.size)
	case t.data == nil && size > 0:
		return isNull("its data")
	}
	return nil
}

// deliver describes a result to the caller, and copies it unless it was computed in place.
func deliver(to *C.bevrt_tensor, result *tensor.Tensor) error {
	to._type = C.int32_t(result.Type())
	setShape(to, result.Shape())
	data := result.Bytes()
	if err := holds(to, len(data)); err != nil {
		return err
	}
	if unsafe.Pointer(unsafe.SliceData(data)) != to.data {
		copy(unsafe.Slice((*byte)(to.data), len(data)), data)
	}
	return nil
}
