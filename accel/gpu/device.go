package gpu

import (
	"errors"
	"fmt"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/bevrt/bevrt/accel"
	"github.com/bevrt/bevrt/internal/parallel"
	"github.com/bevrt/bevrt/tensor"
)

// Compute capabilities: the oldest that the kernels support, and the H100's.
const (
	OldestArch = 80
	Hopper     = 90
)

// Options configure a [Device]. The zero value is right for most programs.
type Options struct {
	// Stream is a CUstream or cudaStream_t of the caller's. Runs and copies are then queued
	// on it, after the caller's own work, and only one Context may run at a time.
	// With 0 each Context has a stream of its own.
	Stream Handle
	// Cache is the folder for compiled kernels and timed choices. With "" nothing is kept.
	Cache string
}

// Device is a GPU as an ops.Remote. Several Engines may share it.
type Device struct {
	driver    Driver
	info      Info
	name      string
	options   Options
	functions functions
	routines  routines
	pinned    pinnedSet
	movers    *parallel.Pool
	streams   atomic.Int32 // that are open

	mu       sync.Mutex
	transfer *stream         // for copies outside any run
	buffers  map[Pointer]int // their sizes
}

// New returns the device on a driver, which it closes with itself, or at once if it fails.
func New(driver Driver, options Options) (*Device, error) {
	info := driver.Info()
	if info.Arch < OldestArch {
		return nil, errors.Join(fmt.Errorf("GPU %d (%s) has compute capability %d.%d, and bevrt needs 8.0 or later: use a newer GPU or the CPU",
			info.Index, info.Model, info.Arch/10, info.Arch%10), driver.Close())
	}
	d := &Device{driver: driver, info: info, name: fmt.Sprintf("cuda:%d", info.Index), options: options, buffers: map[Pointer]int{}}
	disk := cache{folder: options.Cache, scope: fmt.Sprint(info.Model, info.Arch, info.Versions)}
	d.functions.driver, d.functions.cache = driver, disk
	d.routines = routines{device: d, cache: disk, timing: trial, chosen: map[any]choice{}, ways: map[string]string{}}
	transfer, err := d.newStream(options.Stream)
	if err != nil {
		return nil, errors.Join(err, driver.Close())
	}
	d.transfer, d.movers = transfer, parallel.NewPool(min(movers, runtime.GOMAXPROCS(0)))
	return d, nil
}

// Name is "cuda:" and the GPU's index.
func (d *Device) Name() string { return d.name }

// Info describes the GPU.
func (d *Device) Info() Info { return d.info }

// Memory returns the free and the total bytes of the GPU.
func (d *Device) Memory() (free, total int, err error) {
	err = d.transferring(func(*stream) (err error) { free, total, err = d.driver.Memory(); return err })
	return free, total, err
}

// Allocated is the bytes of weights and tensors that the device and its Engines hold, apart from the kernels' scratch memory.
func (d *Device) Allocated() (size int) {
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, bytes := range d.buffers {
		size += bytes
	}
	return size
}

// Supports accepts the precisions for which there are kernels.
func (*Device) Supports(p accel.Precision) error {
	supported := []accel.Precision{accel.Native, accel.TF32, accel.FP16, accel.BF16, accel.Int8}
	if !slices.Contains(supported, p) {
		return fmt.Errorf("precision %q is not available on the GPU; use one of %q", p, supported)
	}
	return nil
}

var errClosed = errors.New("the GPU device is closed")

// Alloc returns device memory, which Close frees if the caller has not.
func (d *Device) Alloc(size int) (accel.Buffer, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.transfer == nil {
		return nil, errClosed
	}
	p, err := d.driver.Alloc(max(size, 1))
	if err != nil {
		return nil, err
	}
	d.buffers[p] = size
	return &buffer{d, d.storage(p, size)}, nil
}

func (d *Device) storage(p Pointer, size int) tensor.Storage {
	return tensor.DeviceStorage(d.name, uint64(p), size)
}

type buffer struct {
	device  *Device
	storage tensor.Storage
}

func (b *buffer) Storage() tensor.Storage { return b.storage }

func (b *buffer) Free() error {
	p := Pointer(b.storage.Address())
	if b.storage.Device() == "" {
		return nil
	}
	b.storage = tensor.Storage{}
	_, err := b.device.release(p)
	return err
}

func (d *Device) release(p Pointer) (found bool, err error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if _, live := d.buffers[p]; !live {
		return false, nil
	}
	delete(d.buffers, p)
	return true, d.driver.Free(p)
}

// Place copies a host tensor to new device memory, dense and row-major.
func (d *Device) Place(t *tensor.Tensor) (accel.Buffer, error) {
	if err := t.Err(); err != nil {
		return nil, err
	}
	data := t.Dense().Extent()
	b, err := d.Alloc(data.Size())
	if err != nil {
		return nil, err
	}
	if err := d.copy(b.Storage(), data); err != nil {
		return nil, errors.Join(err, b.Free())
	}
	return b, nil
}

func (d *Device) copy(dst, src tensor.Storage) error {
	return d.transferring(func(s *stream) error { return s.Copy(dst, src) })
}

// transferring queues work outside any run, and waits for it.
func (d *Device) transferring(queue func(*stream) error) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.transfer == nil {
		return errClosed
	}
	d.transfer.staging.busy = true
	return errors.Join(queue(d.transfer), d.transfer.Sync())
}

// Close frees all that the device allocated, tensors included. It refuses while an
// Engine on it has a Context that has run: close those first.
func (d *Device) Close() error {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.transfer == nil {
		return nil
	}
	if d.streams.Load() > 1 {
		return fmt.Errorf("%s is still in use: close its engines first", d.name)
	}
	d.movers.Close()
	err := errors.Join(d.transfer.Close(), d.routines.close())
	for p := range d.buffers {
		err = errors.Join(err, d.driver.Free(p))
	}
	for _, block := range d.pinned.blocks {
		err = errors.Join(err, d.driver.FreePinned(block))
	}
	d.transfer, d.buffers, d.pinned.blocks = nil, nil, nil
	return errors.Join(err, d.driver.Close())
}
