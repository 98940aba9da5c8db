package cpu

import (
	"github.com/bevrt/bevrt/internal/simd"
	"github.com/bevrt/bevrt/ops"
	"github.com/bevrt/bevrt/ops/std"
)

var folds = map[std.ReduceFn]simd.Fn{
	std.ReduceSum: simd.Add, std.ReduceMean: simd.Add, std.ReduceProd: simd.Mul, std.ReduceMax: simd.Max, std.ReduceMin: simd.Min,
}

// A long reduction goes in several passes, each of which folds this many values into one. That
// gives threads a share, and keeps sums accurate.
const (
	alongChunk  = 1 << 11 // consecutive values
	acrossChunk = 32      // rows
)

func reduceKernel(b *Build, op std.Reduce) ops.Kernel {
	fn, ok := folds[op.Fn]
	isa, order, reduced := b.ISA, b.In(0).Window.Order(), op.Reduced(b.In(0).Rank())
	if !ok || b.In(1) != nil || reduced == 0 {
		return nil
	}
	b.In(0).Layout.Order, b.Out(0).Layout.Order = order, order
	if !op.KeepDims {
		b.Out(0).Layout.Order = orderWithout(order, reduced)
	}
	return ops.KernelFunc(func(c *ops.Call) error {
		x, out := c.In(0), ops.Output[float32](c, 0)
		if x.Size() == 0 {
			return op.Reference(c)
		}
		pass := reduction{isa: isa, fn: fn, dst: ops.Input[float32](c, 0), inner: 1}
		for at, done := len(order)-1, false; !done; {
			for ; pass.n <= 1 && at >= 0 && !reduced.Has(order[at]); at-- {
				pass.inner *= x.Dim(order[at])
			}
			for pass.n = max(pass.n, 1); at >= 0 && reduced.Has(order[at]); at-- {
				pass.n *= x.Dim(order[at])
			}
			pass.src, pass.scale = pass.dst, 1
			if size := len(pass.src) / pass.n * pass.chunks(); size > len(out) {
				pass.dst = ops.Scratch[float32](c, size)
			} else if pass.dst, done = out, true; op.Fn == std.ReduceMean {
				pass.scale = float32(len(out)) / float32(x.Size())
			}
			if err := For(c, pass.tasks(), pass); err != nil {
				return err
			}
			pass.n = pass.chunks()
		}
		return nil
	})
}

// orderWithout is the order of the axes that remain, by their new numbers.
func orderWithout(order []int, dropped std.AxisSet) (kept []int) {
	for _, axis := range order {
		if !dropped.Has(axis) {
			kept = append(kept, axis-(dropped&(1<<axis-1)).Len())
		}
	}
	return kept
}

// reduction folds src [outer, n, inner] into dst [outer, chunks, inner].
type reduction struct {
	isa      ISA
	fn       simd.Fn
	scale    float32
	dst, src []float32
	n, inner int
}

func (r *reduction) chunk() int {
	if r.inner == 1 {
		return min(r.n, alongChunk)
	}
	return min(r.n, acrossChunk)
}

func (r *reduction) chunks() int { return Blocks(r.n, r.chunk()) }

// share returns the rows and the columns of dst in one task.
func (r *reduction) share() (rows, columns int) {
	columns = min(r.inner, Blocks(perTask(r.chunk()), lineValues)*lineValues)
	return perTask(r.chunk() * columns), columns
}

func (r *reduction) tasks() int {
	rows, columns := r.share()
	return Blocks(len(r.dst)/r.inner, rows) * Blocks(r.inner, columns)
}

func (r *reduction) Do(w *Worker, index int) {
	rows, columns := r.share()
	left, right := Block(r.inner, columns, index%Blocks(r.inner, columns))
	row, end := Block(len(r.dst)/r.inner, rows, index/Blocks(r.inner, columns))
	var offsets [acrossChunk]int
	for i := range offsets {
		offsets[i] = i * r.inner
	}
	together, chunks := 1, r.chunks()
	if r.n%r.chunk() == 0 {
		together = end - row
	}
	for ; row < end; row += together {
		from, to := Block(r.n, r.chunk(), row%chunks)
		n, dst, src := to-from, r.dst[row*r.inner+left:], r.src[(row/chunks*r.n+from)*r.inner+left:]
		taps := simd.Taps{Offsets: offsets[:min(n, acrossChunk)], Count: together, N: right - left, DstStep: r.inner, SrcStep: n * r.inner}
		switch {
		case r.inner > 1:
		case r.n <= shortRow:
			src, taps = across(r.isa, w, src[:together*n], n)
		default:
			simd.FoldRows(r.isa, r.fn, dst, src[:together*n], n, r.scale)
			continue
		}
		taps.Fn, taps.Scale = r.fn, r.scale
		taps.Run(r.isa, dst, src)
	}
}

// shortRow is the longest row that is better worked on across, with one row in each lane.
const shortRow = 8

// across transposes short rows into scratch memory, and returns the taps that reduce each.
func across(isa ISA, w *Worker, src []float32, n int) ([]float32, simd.Taps) {
	rows := len(src) / n
	taps := simd.Taps{Offsets: Scratch[int](w, n), Scale: 1, Count: 1, N: rows}
	for i := range taps.Offsets {
		taps.Offsets[i] = i * rows
	}
	columns := Scratch[float32](w, len(src))
	simd.Move(isa, columns, simd.Grid{Row: rows, Column: 1}, src, simd.Grid{Row: 1, Column: n}, n, rows)
	return columns, taps
}
