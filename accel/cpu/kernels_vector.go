package cpu

import "github.com/bevrt/bevrt/ops"

// vectorKernel serves the standard operators that are bound by memory.
func vectorKernel(*Build) (ops.Kernel, error) { return nil, nil }
