// Libbevrt is bevrt as a C shared library. Its interface is bevrt.h.
//
//	go build -buildmode=c-shared -o libbevrt.so ./cmd/libbevrt
package main

// #include "glue.h"
import "C"

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"time"
	"unsafe"

	"github.com/bevrt/bevrt"
	"github.com/bevrt/bevrt/accel"
	"github.com/bevrt/bevrt/accel/cuda"
)

func main() {}

var (
	errBadCall     = errors.New("bad call")
	errShortBuffer = errors.New("short buffer")
)

// call runs the body of an exported function, so that no error or panic crosses into C.
func call(body func() error) C.bevrt_status {
	err := func() (err error) {
		defer func() {
			if cause := recover(); cause != nil {
				err = fmt.Errorf("internal error: %v", cause)
			}
		}()
		return body()
	}()
	if err == nil {
		return C.BEVRT_OK
	}
	text := err.Error()
	C.set_error((*C.char)(unsafe.Pointer(unsafe.StringData(text))), C.size_t(len(text)))
	switch {
	case errors.Is(err, errBadCall), errors.Is(err, bevrt.ErrClosed):
		return C.BEVRT_BAD_CALL
	case errors.Is(err, errShortBuffer):
		return C.BEVRT_SHORT_BUFFER
	case errors.Is(err, context.DeadlineExceeded):
		return C.BEVRT_TIMEOUT
	}
	return C.BEVRT_FAILED
}

func isNull(what string) error { return fmt.Errorf("%w: %s is null", errBadCall, what) }

// array views count elements of the caller's memory.
func array[T any](first *T, count C.size_t, what string) ([]T, error) {
	if first == nil && count > 0 {
		return nil, isNull(what)
	}
	return unsafe.Slice(first, count), nil
}

// text views a C string for the length of a call. Null is empty.
func text(s *C.char) string {
	length := 0
	for s != nil && *(*byte)(unsafe.Add(unsafe.Pointer(s), length)) != 0 {
		length++
	}
	return unsafe.String((*byte)(unsafe.Pointer(s)), length)
}

// resources is what an engine or a detector owns, and frees in reverse order.
type resources struct {
	timeout time.Duration
	closers []io.Closer
	memory  []unsafe.Pointer
}

// configure turns the caller's options into the library's, opening the device that they name.
func (r *resources) configure(o *C.bevrt_options) ([]bevrt.Option, error) {
	if o == nil {
		return nil, nil
	}
	r.timeout = time.Duration(o.timeout_ms) * time.Millisecond
	options := []bevrt.Option{bevrt.WithThreads(int(o.threads)), bevrt.WithPrecision(accel.Precision(C.GoString(o.precision)))}
	index, err := accel.GPUIndex(cmp.Or(text(o.device), "cpu"))
	if index < 0 || err != nil {
		return options, err
	}
	device, err := cuda.Open(index)
	if err != nil {
		return nil, err
	}
	r.closers = append(r.closers, device)
	return append(options, bevrt.WithDevice(device)), nil
}

// withTimeout runs one frame under the handle's time limit.
func (r *resources) withTimeout(run func(context.Context) error) error {
	if r.timeout <= 0 {
		return run(context.Background())
	}
	ctx, cancel := context.WithTimeout(context.Background(), r.timeout)
	defer cancel()
	return run(ctx)
}

// keep returns a copy of s in C's memory.
func (r *resources) keep(s string) *C.char {
	kept := C.CString(s)
	r.memory = append(r.memory, unsafe.Pointer(kept))
	return kept
}

func (r *resources) Close() (err error) {
	for i := len(r.closers) - 1; i >= 0; i-- {
		err = errors.Join(err, r.closers[i].Close())
	}
	for _, block := range r.memory {
		C.free(block)
	}
	return err
}
