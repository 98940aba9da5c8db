package runtime

import (
	"errors"
	"fmt"

	"github.com/bevrt/bevrt/accel"
	"github.com/bevrt/bevrt/tensor"
)

// memory allocates on a device within a limit, and can free all that it has handed out.
type memory struct {
	device      accel.Device
	limit, used int
	live        map[accel.Buffer]struct{}
}

func overLimit(size, limit int) error {
	return fmt.Errorf("the model needs %d MiB, above the memory limit of %d MiB", size>>20, limit>>20)
}

// block is memory that can be exchanged for more.
type block struct {
	buffer  accel.Buffer
	storage tensor.Storage
}

// reserve makes b at least size bytes. If it has to grow, its contents are lost.
func (m *memory) reserve(b *block, size int) error {
	if size <= b.storage.Size() {
		return nil
	}
	others := m.used - b.storage.Size()
	if others+size > m.limit {
		return overLimit(others+size, m.limit)
	}
	if b.buffer != nil {
		size = min(size+size/4, m.limit-others) // sizes that vary would otherwise creep up frame by frame
		delete(m.live, b.buffer)
		err := b.buffer.Free()
		if *b, m.used = (block{}), others; err != nil {
			return err
		}
	}
	buffer, err := m.device.Alloc(size)
	if err != nil {
		return err
	}
	if m.live == nil {
		m.live = map[accel.Buffer]struct{}{}
	}
	*b, m.used, m.live[buffer] = block{buffer, buffer.Storage()}, others+size, struct{}{}
	return nil
}

// admit refuses size more bytes, held elsewhere, if they would pass the limit.
func (m *memory) admit(size int) error {
	if m.used+size > m.limit {
		return overLimit(m.used+size, m.limit)
	}
	return nil
}

// storage returns size bytes that stay until free.
func (m *memory) storage(size int) (tensor.Storage, error) {
	var b block
	err := m.reserve(&b, size)
	return b.storage, err
}

func (m *memory) free() error {
	var errs []error
	for buffer := range m.live {
		errs = append(errs, buffer.Free())
	}
	m.live, m.used = nil, 0
	return errors.Join(errs...)
}
