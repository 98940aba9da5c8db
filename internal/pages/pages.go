// Package pages allocates large blocks of memory cheaply.
package pages

import "github.com/bevrt/bevrt/tensor"

// Alloc is [tensor.Aligned], but a large block asks for huge pages.
func Alloc[T any](n int) []T {
	values := tensor.Aligned[T](n)
	preferHugePages(tensor.Cast[byte](values))
	return values
}

const hugePage = 2 << 20

// Scratch returns at least size bytes, and whole huge pages if that is about what a core's cache
// holds, or more. Small pages would land on the cache's sets unevenly, and waste part of it.
func Scratch(size int) []byte {
	if size < hugePage/4 {
		return tensor.Aligned[byte](size)
	}
	size = (size + hugePage - 1) &^ (hugePage - 1)
	block := tensor.Aligned[byte](size + hugePage)
	block = block[-tensor.HostStorage(block).Address()%hugePage:][:size]
	preferHugePages(block)
	return block
}
