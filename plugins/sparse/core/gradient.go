package core

import (
	"github.com/bevrt/bevrt/accel/cpu"
	"github.com/bevrt/bevrt/ops"
	"github.com/bevrt/bevrt/tensor"
)

// FilterGradient computes dW[tap] = Σ x[in]ᵀ·dy[out]. It takes x [N, Cin], dy [M, Cout] and a
// kernel map, and gives [K, Cin, Cout]. The gradient of x is a [Conv] through the swapped map.
type FilterGradient struct{}

func (FilterGradient) String() string { return "SparseFilterGradient" }

// Infer implements [ops.Op].
func (FilterGradient) Infer(c *ops.Check) error {
	c.Arity(4, 4)
	c.Output(0, tensor.Float32, inputMap(c, 2), c.Input(0, tensor.Float32, "[_,_]").Dim(1), c.Input(1, tensor.Float32, "[_,_]").Dim(1))
	return c.Err()
}

// Reference implements [ops.Op].
func (FilterGradient) Reference(c *ops.Call) error {
	j := newSumProducts(c)
	for i := range j.dw {
		in, out := j.m.Pairs(i / (j.in * j.out))
		sum := 0.0
		for p := range in {
			sum += float64(rowOf(j.x, j.in, int(in[p]))[i/j.out%j.in]) * float64(rowOf(j.dy, j.out, int(out[p]))[i%j.out])
		}
		j.dw[i] = float32(sum)
	}
	return nil
}

// CPU implements [cpu.Operator].
func (FilterGradient) CPU(b *cpu.Build) (ops.Kernel, error) {
	isa := b.ISA
	return ops.KernelFunc(func(c *ops.Call) error {
		job := newSumProducts(c)
		job.isa = isa
		return cpu.For(c, job.m.taps*cpu.Blocks(job.in, gradientRows), job)
	}), nil
}

const (
	gradientRows  = 8 * cpu.RowMultiple // input channels in one job
	gradientDepth = 112                 // pairs in one product; a power of two would alias in the cache
)

type sumProducts struct {
	m         Map
	x, dy, dw []float32
	in, out   int
	isa       cpu.ISA
}

func newSumProducts(c *ops.Call) sumProducts {
	return sumProducts{
		m: MapOf(c.In(2), c.In(3)), in: c.In(0).Dim(1), out: c.In(1).Dim(1),
		x: ops.Input[float32](c, 0), dy: ops.Input[float32](c, 1), dw: ops.Output[float32](c, 0),
	}
}

func (j *sumProducts) Do(w *cpu.Worker, index int) {
	tap := index % j.m.taps
	from, to := cpu.Block(j.in, gradientRows, index/j.m.taps)
	dw := j.dw[(tap*j.in+from)*j.out:][:(to-from)*j.out]
	clear(dw)
	columns, rows := cpu.Scratch[float32](w, (to-from)*gradientDepth), cpu.Scratch[float32](w, gradientDepth*j.out)
	product := cpu.Gemm{
		M: to - from, N: j.out, Accumulate: true,
		A: cpu.Rows{Data: columns, Stride: gradientDepth}, B: cpu.RowMajor(j.isa, rows, j.out, j.out), C: cpu.Rows{Data: dw, Stride: j.out},
	}
	for in, out := j.m.Pairs(tap); len(in) > 0; in, out = in[product.K:], out[product.K:] {
		product.K = min(gradientDepth, len(in))
		for p := range product.K {
			scatter(columns[p:], rowOf(j.x, j.in, int(in[p]))[from:to], gradientDepth)
			copy(rowOf(rows, j.out, p), rowOf(j.dy, j.out, int(out[p])))
		}
		product.Run(j.isa)
	}
}
