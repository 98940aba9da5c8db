package cuda

import (
	"bytes"
	"errors"
	"fmt"
	"runtime"
	"sync"

	"github.com/bevrt/bevrt/accel/gpu"
)

// driver is a [gpu.Driver] on a GPU's primary context, which it shares with CUDA's runtime.
type driver struct {
	lib      *library
	compiler *Compiler
	blas     blas
	dnn      dnn
	info     gpu.Info
	device   int32
	// Argument lists: the context, and a null pointer for the one that is popped.
	context, popped [1]uintptr

	mu      sync.Mutex
	modules []uintptr
}

func openDriver(index int) (*driver, error) {
	lib, err := load("install NVIDIA's driver", "libcuda.so.1")
	if err != nil {
		return nil, err
	}
	lib.describe = func(status uintptr) string {
		var name uintptr
		var pins runtime.Pinner
		defer pins.Unpin()
		lib.value("cuGetErrorName", status, word(&pins, &name))
		return goString(name)
	}
	var version, count int32
	if err := lib.call("cuDriverGetVersion", &version); err != nil {
		return nil, err
	}
	release := int(version / 1000)
	if release < oldestCUDA {
		return nil, fmt.Errorf("libcuda.so.1 supports CUDA %d.%d, and bevrt needs %d.0 or later: upgrade NVIDIA's driver", release, version%1000/10, oldestCUDA)
	}
	cu := calls{library: lib}
	cu.do("cuInit", 0)
	if cu.do("cuDeviceGetCount", &count); cu.err != nil {
		return nil, fmt.Errorf("%w: check that nvidia-smi shows a GPU, and CUDA_VISIBLE_DEVICES", cu.err)
	}
	if index < 0 || index >= int(count) {
		return nil, fmt.Errorf("there is no GPU %d: libcuda.so.1 finds %d, numbered from 0", index, count)
	}
	d := &driver{lib: lib}
	d.blas.driver, d.dnn.driver = d, d
	var errs [3]error
	d.compiler, errs[0] = loadCompiler(release)
	d.blas.lib, errs[1] = load("install cuBLAS from the CUDA toolkit", releases("libcublasLt", release)...)
	d.dnn.lib, errs[2] = load("install cuDNN 9", "libcudnn.so.9")
	if err := errors.Join(errs[:]...); err != nil {
		return nil, err
	}
	d.blas.lib.describeWith("cublasLtGetStatusName")
	d.dnn.lib.describeWith("cudnnGetErrorString")

	attribute := func(which int) int {
		var value int32
		cu.do("cuDeviceGetAttribute", &value, which, d.device)
		return int(value)
	}
	name := make([]byte, 256)
	cu.do("cuDeviceGet", &d.device, index)
	cu.do("cuDeviceGetName", name, len(name), d.device)
	name, _, _ = bytes.Cut(name, []byte{0})
	d.info = gpu.Info{
		Index: index, Model: string(name), Arch: attribute(attrMajor)*10 + attribute(attrMinor),
		Processors: attribute(attrProcessors), SharedMemory: attribute(attrSharedMemory),
		Versions: fmt.Sprintf("driver %d, NVRTC %d, cuBLASLt %d, cuDNN %d", version, d.compiler.version,
			d.blas.lib.value("cublasLtGetVersion"), d.dnn.lib.value("cudnnGetVersion")),
	}
	cu.do("cuDevicePrimaryCtxRetain", &d.context[0], d.device)
	return d, cu.err
}

// enter makes the context current on this goroutine's thread until leave, which then
// restores the one that the caller's own CUDA code may have there.
func (d *driver) enter() error {
	runtime.LockOSThread()
	err := d.lib.callWords("cuCtxPushCurrent_v2", d.context[:])
	if err != nil {
		runtime.UnlockOSThread()
	}
	return err
}

func (d *driver) leave(err error) error {
	defer runtime.UnlockOSThread()
	if popped := d.lib.callWords("cuCtxPopCurrent_v2", d.popped[:]); err == nil {
		return popped
	}
	return err
}

// within runs work in the context.
func (d *driver) within(work func() error) (err error) {
	if err := d.enter(); err != nil {
		return err
	}
	defer func() { err = d.leave(err) }()
	return work()
}

func (d *driver) call(name string, args ...any) error {
	return d.within(func() error { return d.lib.call(name, args...) })
}

func (d *driver) Info() gpu.Info { return d.info }

func (d *driver) Compile(source, name string) (gpu.Binary, error) {
	return d.compiler.Compile(source, name, d.info.Arch)
}

func (d *driver) Load(b gpu.Binary) (function gpu.Handle, err error) {
	err = d.within(func() error {
		var module uintptr
		var static int32
		if err := d.lib.call("cuModuleLoadData", &module, b.Code); err != nil {
			return err
		}
		d.mu.Lock()
		d.modules = append(d.modules, module)
		d.mu.Unlock()
		cu := calls{library: d.lib}
		cu.do("cuModuleGetFunction", &function, module, b.Symbol)
		cu.do("cuFuncGetAttribute", &static, functionStaticShared, function)
		cu.do("cuFuncSetAttribute", function, functionDynamicShared, d.info.SharedMemory-int(static))
		return cu.err
	})
	return function, err
}

func (d *driver) Routines(problem any) (routines []gpu.Routine, err error) {
	err = d.within(func() (err error) {
		switch problem := problem.(type) {
		case gpu.Product:
			routines, err = d.blas.routines(problem)
		case gpu.Convolution:
			routines, err = d.dnn.routines(problem)
		default:
			err = fmt.Errorf("no library solves a %T", problem)
		}
		return err
	})
	return routines, err
}

func statusOf(err error) int32 {
	if failed, ok := errors.AsType[*statusError](err); ok {
		return failed.status
	}
	return 0
}

func (d *driver) Alloc(size int) (gpu.Pointer, error) {
	var p gpu.Pointer
	err := d.call("cuMemAlloc_v2", &p, size)
	if statusOf(err) == errorOutOfMemory {
		free, total, _ := d.Memory()
		return 0, fmt.Errorf("GPU %d is out of memory: %d bytes are needed and %d of %d are free; close other engines or programs, or use fp16", d.info.Index, size, free, total)
	}
	return p, err
}

func (d *driver) Free(p gpu.Pointer) error {
	if p == 0 {
		return nil
	}
	return d.call("cuMemFree_v2", p)
}

func (d *driver) AllocPinned(size int) ([]byte, error) {
	var address uintptr
	if err := d.call("cuMemHostAlloc", &address, size, 0); err != nil {
		return nil, fmt.Errorf("pinning %d bytes of host memory: %w", size, err)
	}
	return foreign[byte](address, size), nil
}

func (d *driver) FreePinned(data []byte) error { return d.call("cuMemFreeHost", data) }

func (d *driver) Memory() (free, total int, err error) {
	err = d.call("cuMemGetInfo_v2", &free, &total)
	return free, total, err
}

func (d *driver) Close() error {
	err := d.within(func() error {
		err := errors.Join(d.blas.close(), d.dnn.close())
		for _, module := range d.modules {
			err = errors.Join(err, d.lib.call("cuModuleUnload", module))
		}
		return err
	})
	return errors.Join(err, d.lib.call("cuDevicePrimaryCtxRelease_v2", d.device))
}
