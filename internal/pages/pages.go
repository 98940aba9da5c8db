// Package pages allocates large blocks of memory cheaply.
package pages

import "github.com/bevrt/bevrt/tensor"

// Alloc is [tensor.Aligned], but a large block asks for huge pages.
func Alloc[T any](n int) []T {
	values := tensor.Aligned[T](n)
	preferHugePages(tensor.Cast[byte](values))
	return values
}
