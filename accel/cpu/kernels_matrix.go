package cpu

import (
	"github.com/bevrt/bevrt/ops"
	"github.com/bevrt/bevrt/ops/std"
)

// matrixKernel serves the standard operators that are matrix products.
func matrixKernel(b *Build) (ops.Kernel, error) {
	switch op := b.Op.(type) {
	case std.MatMul:
		return newMatMul(b)
	case std.Conv:
		return newConv(b, op, op.Group)
	case std.Recurrence:
		return newRecurrence(b, op)
	case std.ConvTranspose:
		return newConv(b, op, op.Group)
	}
	return nil, nil
}
