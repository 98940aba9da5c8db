// Package cudatest gives tests a GPU, or a stand-in for one.
package cudatest

import (
	"sync"
	"testing"

	"github.com/bevrt/bevrt/accel/cuda"
	"github.com/bevrt/bevrt/accel/gpu"
)

// Shared opens the machine's first GPU, once for the whole process. Do not close it.
var Shared = sync.OnceValues(func() (*gpu.Device, error) { return cuda.Open(0) })

// GPU returns the [Shared] GPU, or skips the test with the reason why there is none.
func GPU(t testing.TB) *gpu.Device {
	t.Helper()
	device, err := Shared()
	if err != nil {
		t.Skipf("no GPU: %v", err)
	}
	return device
}

var compiler = sync.OnceValues(cuda.NewCompiler)

// Archs are the compute capabilities for which [Compiling] builds: the A100, Orin and the H100.
var Archs = []int{80, 87, 90}

// Compiling returns a [Fake] that also compiles every kernel for each of [Archs], so that
// launches are checked against their parameters. It skips the test where NVRTC is absent.
func Compiling(t testing.TB) *Fake {
	t.Helper()
	nvrtc, err := compiler()
	if err != nil {
		t.Skipf("no NVRTC: %v", err)
	}
	return &Fake{compiler: nvrtc}
}
