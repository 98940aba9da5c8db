package cpu

import (
	"slices"

	"github.com/bevrt/bevrt/internal/simd"
	"github.com/bevrt/bevrt/ops"
	"github.com/bevrt/bevrt/ops/std"
	"github.com/bevrt/bevrt/tensor"
)

// lineFunc rewrites each line of n consecutive values. dst may be src.
type lineFunc func(dst, src []float32, n int)

func softmaxKernel(b *Build, axis int, rows func(isa ISA, dst, src []float32, n int)) ops.Kernel {
	isa, order := b.ISA, keepOrder(b)
	at := slices.Index(order, std.Axis(axis, len(order)))
	return linesKernel(b, order, at, at+1, func(dst, src []float32, n int) { rows(isa, dst, src, n) })
}

// linesKernel applies f along the axes order[from:to] of tensors that lie in that order.
func linesKernel(b *Build, order []int, from, to int, f lineFunc) ops.Kernel {
	// In place, a row's first load would wait for the masked store that ends the row before it.
	b.In(0).Overwritable = b.In(0).Window.Shape()[order[len(order)-1]]%lineValues == 0
	if from == len(order)-1 {
		b.In(0).Layout.Slack, b.Out(0).Layout.Slack = ops.Pitched, ops.Pitched
	}
	isa := b.ISA
	return ops.KernelFunc(func(c *ops.Call) error {
		x := c.In(0)
		j := lines{
			isa: isa, f: f, dst: ops.Output[float32](c, 0), src: ops.Input[float32](c, 0),
			outer: extentOf(x, order[:from]), n: extentOf(x, order[from:to]), inner: extentOf(x, order[to:]),
		}
		if j.inner > 1 {
			return For(c, j.outer*Blocks(j.inner, j.together()), j)
		}
		j.dstPitch, j.srcPitch = pitchOf(c.Out(0), order[:from], j.n), pitchOf(x, order[:from], j.n)
		return For(c, Blocks(j.outer, perTask(j.n)), j)
	})
}

// extentOf is the product of some extents.
func extentOf(t *tensor.Tensor, axes []int) int {
	extent := 1
	for _, axis := range axes {
		extent *= t.Dim(axis)
	}
	return extent
}

// pitchOf is the step between the rows, of n values, that some axes count.
func pitchOf(t *tensor.Tensor, axes []int, n int) int {
	for _, axis := range slices.Backward(axes) {
		if t.Dim(axis) > 1 {
			return t.Stride(axis)
		}
	}
	return n
}

// lines is a loop over a tensor [outer, n, inner]. Only with no inner axis may rows have gaps.
type lines struct {
	isa                ISA
	f                  lineFunc
	dst, src           []float32
	outer, n, inner    int
	dstPitch, srcPitch int
}

// together is the number of lines that are transposed together.
func (j *lines) together() int { return Blocks(perTask(4*j.n), lineValues) * lineValues }

// transposed copies a task's lines into consecutive rows of scratch memory, and says where they lay.
func (j *lines) transposed(w *Worker, index int) (rows []float32, place simd.Grid) {
	blocks := Blocks(j.inner, j.together())
	from, to := Block(j.inner, j.together(), index%blocks)
	rows, place = Scratch[float32](w, (to-from)*j.n), simd.Grid{Offset: index/blocks*j.n*j.inner + from, Row: 1, Column: j.inner}
	simd.Move(j.isa, rows, simd.Grid{Row: j.n, Column: 1}, j.src, place, to-from, j.n)
	return rows, place
}

func (j *lines) Do(w *Worker, index int) {
	if j.inner > 1 {
		rows, place := j.transposed(w, index)
		j.f(rows, rows, j.n)
		simd.Move(j.isa, j.dst, place, rows, simd.Grid{Row: j.n, Column: 1}, len(rows)/j.n, j.n)
		return
	}
	from, to := Block(j.outer, perTask(j.n), index)
	together := 1
	if j.dstPitch == j.n && j.srcPitch == j.n {
		together = to - from
	}
	for ; from < to; from += together {
		j.f(j.dst[from*j.dstPitch:], j.src[from*j.srcPitch:][:together*j.n], j.n)
	}
}
