// Package cpu runs operators on the host's cores.
//
// It holds the fast kernels of the standard operators, and exports what a plugin
// needs to write its own: implement [Operator], split the work with [For], and
// multiply with [Gemm].
package cpu

import (
	"fmt"
	"runtime"
	"slices"

	"github.com/bevrt/bevrt/accel"
	"github.com/bevrt/bevrt/internal/pages"
	"github.com/bevrt/bevrt/internal/parallel"
	"github.com/bevrt/bevrt/internal/simd"
	"github.com/bevrt/bevrt/tensor"
)

// MaxThreads is the most threads that a device may have.
const MaxThreads = 1024

// ISA is an instruction set for which kernels exist.
type ISA = simd.ISA

// ISAs lists the instruction sets that this machine can run.
func ISAs() []ISA { return simd.Available() }

// Device is the host with a pool of threads.
type Device struct {
	pool *parallel.Pool
	isa  ISA
}

// New returns a device with the best instruction set. Zero threads means GOMAXPROCS.
func New(threads int) (*Device, error) {
	if err := simd.CheckEnvironment(); err != nil {
		return nil, err
	}
	return NewWithISA(threads, simd.Best())
}

// NewWithISA is [New] with one of [ISAs].
func NewWithISA(threads int, isa ISA) (*Device, error) {
	if threads < 0 || threads > MaxThreads {
		return nil, fmt.Errorf("the thread count is %d, want 1 to %d, or 0 for every core", threads, MaxThreads)
	}
	if !slices.Contains(ISAs(), isa) {
		return nil, fmt.Errorf("this processor cannot run %v kernels", isa)
	}
	if threads == 0 {
		threads = runtime.GOMAXPROCS(0)
	}
	return &Device{pool: parallel.NewPool(threads), isa: isa}, nil
}

// Name is "cpu".
func (*Device) Name() string { return "cpu" }

// Threads is the number of workers.
func (d *Device) Threads() int { return d.pool.Size() }

// ISA is the instruction set in use.
func (d *Device) ISA() ISA { return d.isa }

// Supports accepts the precisions for which there are kernels.
func (d *Device) Supports(p accel.Precision) error {
	lacks := func(needed string) error {
		return fmt.Errorf("precision %q needs %s, which this processor's %v kernels lack; use %q", p, needed, d.isa, accel.Native)
	}
	switch {
	case p == accel.BF16 && !d.isa.Accelerates(simd.BFloats):
		return lacks("AVX-512 BF16")
	case p == accel.Int8 && d.isa.For(simd.Shorts) == simd.Portable:
		return lacks("AVX2")
	case p != accel.Native && p != accel.BF16 && p != accel.Int8:
		return fmt.Errorf("precision %q is not available on the CPU; use %q, %q or %q", p, accel.Native, accel.BF16, accel.Int8)
	}
	return nil
}

// Alloc returns host memory, which the garbage collector frees.
func (*Device) Alloc(size int) (accel.Buffer, error) { return &buffer{Alloc[byte](size)}, nil }

// Close stops the threads.
func (d *Device) Close() error {
	d.pool.Close()
	return nil
}

// Alloc returns n zero values, free of pointers, that start on a cache line. Large
// blocks ask for huge pages, so use it for packed weights.
func Alloc[T any](n int) []T { return pages.Alloc[T](n) }

type buffer struct{ bytes []byte }

func (b *buffer) Storage() tensor.Storage { return tensor.HostStorage(b.bytes) }
func (*buffer) Free() error               { return nil }
