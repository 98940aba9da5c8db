package ops

import (
	"unsafe"

	"github.com/bevrt/bevrt/internal/pages"
	"github.com/bevrt/bevrt/tensor"
)

// Arena hands out scratch memory. Once it has seen its largest use, it allocates nothing.
// The zero value is ready.
type Arena struct {
	block      []byte
	used, peak int
}

// Reset takes back everything handed out.
func (a *Arena) Reset() {
	if a.peak > len(a.block) {
		a.block = pages.Scratch(a.peak + a.peak/4) // room for the next, slightly larger frame
	}
	a.used = 0
}

// Match resets the arena, with room for the largest use that other has seen.
func (a *Arena) Match(other *Arena) {
	a.peak = max(a.peak, other.peak)
	a.Reset()
}

// Take returns n values, free of pointers, that start on a cache line and last until
// the next Reset. Their contents are arbitrary.
func Take[T any](a *Arena, n int) []T {
	size, start := n*int(unsafe.Sizeof(*new(T))), a.used
	a.used += (size + tensor.Alignment - 1) &^ (tensor.Alignment - 1)
	if a.used > len(a.block) {
		a.peak = max(a.peak, a.used)
		return tensor.Aligned[T](n)
	}
	return tensor.Cast[T](a.block[start : start+size])
}
