package cpu_test

import (
	"testing"

	"github.com/bevrt/bevrt/ops/fused"
	"github.com/bevrt/bevrt/ops/std"
	"github.com/bevrt/bevrt/plugins/optest"
	"github.com/bevrt/bevrt/tensor"
)

// lying returns random values whose axes lie in the given order.
func lying(order []int, shape ...int) *tensor.Tensor {
	return optest.Random(1, shape...).View(tensor.Ordered(shape, order))
}

func BenchmarkVectorKernels(b *testing.B) {
	random := func(shape ...int) *tensor.Tensor { return lying(nil, shape...) }
	attention := func(queries, keys, depth int) optest.Case {
		byHead := []int{1, 0, 2}
		c := fast(fused.Attention{Scale: 0.25},
			lying(byHead, 8, queries, depth), lying([]int{2, 0, 1}, 8, depth, keys), lying(byHead, 8, keys, depth))
		c.Flops = 4 * 8 * queries * keys * depth
		return c
	}
	halving := std.Pool{Window: std.Window{KernelShape: []int{3, 3}, Strides: []int{2, 2}, Pads: []int{1, 1, 1, 1}}}
	for name, build := range map[string]func() optest.Case{
		"Copy":             func() optest.Case { return fast(std.Transpose{Perm: []int{0, 1}}, random(512, 32400)) },
		"ToChannelsLast":   func() optest.Case { return fast(std.Transpose{}, random(512, 32400)) },
		"ToChannelsLast80": func() optest.Case { return fast(std.Transpose{}, random(80, 129600)) },
		"ToPlanar":         func() optest.Case { return fast(std.Transpose{}, random(32400, 512)) },
		"Add":              func() optest.Case { return fast(std.Binary{Fn: std.Add}, random(22500, 256), random(22500, 256)) },
		"AddShortRows":     func() optest.Case { return fast(std.Binary{Fn: std.Add}, random(90000, 2), random(90000, 1)) },
		"AddTiny":          func() optest.Case { return fast(std.Binary{Fn: std.Add}, random(2), random(2)) },
		"Sigmoid":          func() optest.Case { return fast(std.Unary{Fn: std.Sigmoid}, random(324000)) },
		"Softmax":          func() optest.Case { return fast(std.Softmax{Axis: 1}, random(16896, 118)) },
		"SoftmaxShort":     func() optest.Case { return fast(std.Softmax{Axis: 1}, random(120000, 8)) },
		"LayerNorm": func() optest.Case {
			return withConst(fast(std.LayerNormalization{Axis: 1}, random(22500, 256), random(256)))
		},
		"SumShortRows": func() optest.Case { return fast(std.Reduce{Fn: std.ReduceSum, Axes: []int{1}}, random(120000, 8)) },
		"MaxPool": func() optest.Case {
			return fast(std.MaxPool{Pool: halving}, lying(tensor.ChannelsLast(4), 6, 64, 240, 400))
		},
		"AttentionLong":   func() optest.Case { return attention(200, 32400, 16) },
		"AttentionSquare": func() optest.Case { return attention(900, 900, 32) },
	} {
		b.Run(name, func(b *testing.B) { optest.Bench(b, build()) })
	}
}

func withConst(c optest.Case) optest.Case {
	c.Const = []int{1}
	return c
}
