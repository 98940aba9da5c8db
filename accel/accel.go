// Package accel is the narrow interface between the runtime and the hardware.
// Package accel/cpu implements it, and package ops adds the choice of kernels.
package accel

import "github.com/bevrt/bevrt/tensor"

// Device is something that holds memory and runs kernels. It is safe for concurrent use.
type Device interface {
	// Name is "cpu", or a kind and an index such as "cuda:0".
	Name() string
	// Alloc returns size bytes that start on a cache line. Their contents are arbitrary.
	Alloc(size int) (Buffer, error)
	// NewStream returns a queue of work for one goroutine at a time.
	NewStream() (Stream, error)
	// Close releases the device once its streams are closed. It is safe twice.
	Close() error
}

// Buffer is memory that a [Device] allocated. It is comparable.
type Buffer interface {
	Storage() tensor.Storage
	Free() error
}

// Stream orders the kernels of a run and owns their per-run resources.
type Stream interface {
	// Begin starts a run. Long kernels stop early once done is closed.
	Begin(done <-chan struct{}) error
	// Sync returns when all work queued so far has finished.
	Sync() error
	// End finishes the run that Begin started, whether or not it succeeded.
	End() error
	Close() error
}
