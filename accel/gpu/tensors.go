package gpu

import (
	"errors"
	"fmt"
	"slices"

	"github.com/bevrt/bevrt/tensor"
)

// NewTensor returns a tensor of zeros in device memory. It serves as an input or an output
// of any run on this device, and lasts until [Device.Free] or Close.
func (d *Device) NewTensor(typ tensor.Type, shape ...int) (*tensor.Tensor, error) {
	size, err := sizeOf(typ, shape)
	if err != nil {
		return nil, err
	}
	b, err := d.Alloc(size)
	if err != nil {
		return nil, err
	}
	if err := d.transferring(func(s *stream) error { return s.lane.Fill(Pointer(b.Storage().Address()), 0, size) }); err != nil {
		return nil, errors.Join(err, b.Free())
	}
	return tensor.Wrap(typ, b.Storage(), shape...), nil
}

// NewPinned returns a host tensor of zeros that travels to and from the GPU without being
// staged, several times faster. It lasts until [Device.Free] or Close.
func (d *Device) NewPinned(typ tensor.Type, shape ...int) (*tensor.Tensor, error) {
	size, err := sizeOf(typ, shape)
	if err != nil {
		return nil, err
	}
	var block []byte
	if err := d.transferring(func(*stream) (err error) { block, err = d.driver.AllocPinned(max(size, 1)); return err }); err != nil {
		return nil, err
	}
	clear(block)
	d.pinned.Lock()
	defer d.pinned.Unlock()
	d.pinned.blocks = append(d.pinned.blocks, block)
	return tensor.Wrap(typ, tensor.HostStorage(block[:size]), shape...), nil
}

func sizeOf(typ tensor.Type, shape tensor.Shape) (int, error) {
	if typ.Size() == 0 {
		return 0, fmt.Errorf("element %v is not supported", typ)
	}
	return shape.Size() * typ.Size(), shape.Validate()
}

// Wrap returns the dense row-major tensor at an address that the caller's own CUDA code
// allocated on this GPU. The caller keeps that memory alive, and frees it.
func (d *Device) Wrap(address Pointer, typ tensor.Type, shape ...int) *tensor.Tensor {
	return tensor.Wrap(typ, d.storage(address, tensor.Shape(shape).Size()*typ.Size()), shape...)
}

// Upload returns a copy of a host tensor in device memory, as from [Device.NewTensor].
func (d *Device) Upload(t *tensor.Tensor) (*tensor.Tensor, error) {
	b, err := d.Place(t)
	if err != nil {
		return nil, err
	}
	return tensor.Wrap(t.Type(), b.Storage(), t.Shape()...), nil
}

// Download returns a copy of a tensor in host memory.
func (d *Device) Download(t *tensor.Tensor) (*tensor.Tensor, error) {
	if err := t.Err(); err != nil {
		return nil, err
	}
	host := tensor.New(t.Type(), t.Shape()...)
	return host, d.Copy(host, t)
}

// Copy writes src to dst and waits. They are dense, of one type and shape, and each on the host or this device.
func (d *Device) Copy(dst, src *tensor.Tensor) error {
	switch err := errors.Join(dst.Err(), src.Err()); {
	case err != nil:
		return err
	case dst.Type() != src.Type() || !dst.Shape().Equal(src.Shape()):
		return fmt.Errorf("cannot copy %v to %v", src, dst)
	case !dst.Window().Dense(nil) || !src.Window().Dense(nil):
		return errors.New("only dense row-major tensors can be copied to or from a GPU")
	case dst.Storage().Device() == "" && src.Storage().Device() == "":
		copy(dst.Bytes(), src.Bytes())
		return nil
	}
	return d.copy(dst.Extent(), src.Extent())
}

// Free releases a tensor from [Device.NewTensor], [Device.NewPinned] or [Device.Upload], and leaves it unusable.
func (d *Device) Free(t *tensor.Tensor) error {
	if err := t.Err(); err != nil {
		return err
	}
	release := d.release
	if t.Storage().Device() == "" {
		release = d.releasePinned
	}
	found, err := release(Pointer(t.Storage().Address()))
	if !found {
		return fmt.Errorf("%s did not allocate the tensor %v, or has freed it", d.name, t)
	}
	*t = tensor.Tensor{}
	return err
}

func (d *Device) releasePinned(p Pointer) (found bool, err error) {
	d.pinned.Lock()
	defer d.pinned.Unlock()
	i := slices.IndexFunc(d.pinned.blocks, func(block []byte) bool { return tensor.HostStorage(block).Address() == uint64(p) })
	if i < 0 {
		return false, nil
	}
	err = d.driver.FreePinned(d.pinned.blocks[i])
	d.pinned.blocks = slices.Delete(d.pinned.blocks, i, i+1)
	return true, err
}
