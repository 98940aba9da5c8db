package cpu

import "github.com/bevrt/bevrt/ops"

// matrixKernel serves the standard operators that are matrix products.
func matrixKernel(*Build) (ops.Kernel, error) { return nil, nil }
