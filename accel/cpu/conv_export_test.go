package cpu

import (
	"github.com/bevrt/bevrt/internal/simd"
	"github.com/bevrt/bevrt/ops"
	"github.com/bevrt/bevrt/ops/std"
)

// WinogradConv is a convolution that uses one form, whatever the cost model says.
type WinogradConv struct {
	std.Conv
	Form int
}

func (op WinogradConv) CPU(b *Build) (ops.Kernel, error) {
	c, filters := describeConv(b, op.Conv, 1)
	if c == nil {
		return nil, nil
	}
	return newWinogradConv(b, c, filters[0], &simd.Winograds[op.Form])
}
