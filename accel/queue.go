package accel

import "github.com/bevrt/bevrt/tensor"

// Queue is the [Stream] of a device with memory of its own. Kernels that run on it only
// record their work, which [Queue.Finish] makes ready to be replayed any number of times.
type Queue interface {
	Stream
	// Copy queues a copy between storages of one size, of which at least one is on the
	// device. A host source may change once Copy returns; a host target is filled by Sync.
	Copy(dst, src tensor.Storage) error
	// Upload is Copy from host memory that stays as it is until Sync, to device memory that no
	// queued work uses. The queue may put it off until work reads dst, and run other work meanwhile.
	Upload(dst, src tensor.Storage) error
	// Label names the node whose work is recorded next, for errors.
	Label(node string)
	// Finish returns all that was recorded since the last Finish.
	Finish() (Recording, error)
}

// Recording is device work with all its addresses fixed.
type Recording interface {
	// Replay queues the work. If a kernel meets bad data, the next Sync returns a [*DataError].
	Replay() error
	Free() error
}

// DataError is bad data that a kernel met on the device. The queue stays usable.
type DataError struct {
	Node string
	Err  error
}

func (e *DataError) Error() string { return e.Node + ": " + e.Err.Error() }
func (e *DataError) Unwrap() error { return e.Err }
