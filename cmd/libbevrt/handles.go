package main

// #include "glue.h"
import "C"

import (
	"errors"
	"fmt"
	"io"
	"sync"
	"sync/atomic"
)

// Handles are numbers in a table, not pointers, so a stale one is an error and never a crash.
var (
	handles    sync.Map
	lastHandle atomic.Uint64
)

// open issues a handle for object once load has filled it in, and otherwise frees it.
func open(object io.Closer, handle *C.bevrt_handle, load func() error) error {
	if handle == nil {
		return isNull("the place for the handle")
	}
	*handle = 0
	if err := load(); err != nil {
		return errors.Join(err, object.Close())
	}
	*handle = C.bevrt_handle(lastHandle.Add(1))
	handles.Store(*handle, object)
	return nil
}

func lookup[T any](handle C.bevrt_handle, kind string) (*T, error) {
	object, _ := handles.Load(handle)
	found, ok := object.(*T)
	if !ok {
		return nil, fmt.Errorf("%w: handle %d is not an open %s", errBadCall, handle, kind)
	}
	return found, nil
}

//export bevrt_close
func bevrt_close(handle C.bevrt_handle) C.bevrt_status {
	return call(func() error {
		object, ok := handles.LoadAndDelete(handle)
		if !ok {
			return fmt.Errorf("%w: handle %d is not open", errBadCall, handle)
		}
		return object.(io.Closer).Close()
	})
}
