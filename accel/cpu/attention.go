package cpu

import (
	"math"

	"github.com/bevrt/bevrt/internal/simd"
	"github.com/bevrt/bevrt/ops"
	"github.com/bevrt/bevrt/ops/fused"
	"github.com/bevrt/bevrt/tensor"
)

// Attention works on transposed scores, keys down and queries across, so that each query's running
// softmax stays in one lane and both products have wide right-hand sides however narrow a head is.
const (
	keyBlock      = 96   // keys whose scores stay in the first-level cache
	panelsPerTask = 5    // the most panels of queries that share one copy of a key block
	attentionJobs = 64   // with fewer tasks than this, the keys are split as well
	leastKeySpan  = 1024 // keys that repay a split
)

func attentionKernel(b *Build, op fused.Attention) ops.Kernel {
	for _, in := range b.Inputs {
		in.Layout.Slack = ops.Strided
	}
	b.Out(0).Layout = ops.Layout{Order: b.In(0).Window.Order(), Slack: ops.Strided}
	isa := b.ISA
	return ops.KernelFunc(func(c *ops.Call) error {
		a := attention{
			isa: isa, scale: op.Scale * math.Log2E, q: c.In(0), k: c.In(1), v: c.In(2), out: c.Out(0),
			queries: c.In(0).Dim(-2), keys: c.In(2).Dim(-2), sumRows: 1 + c.In(2).Dim(-1), width: isa.PanelWidth(3 * isa.Lanes()),
		}
		a.heads = a.out.Shape()[:a.out.Rank()-2].Size()
		a.width = min(a.width, Blocks(a.queries, isa.Lanes())*isa.Lanes())
		a.panels = Blocks(a.queries, a.width)
		a.splits = max(1, min(Blocks(attentionJobs, a.heads*Blocks(a.panels, panelsPerTask)), a.keys/leastKeySpan))
		// Unlike the split of the keys, the grouping does not affect the result, so it may follow the threads.
		a.group = min(max(a.heads*a.splits*a.panels/(4*Threads(c)), 1), panelsPerTask)
		a.groups = Blocks(a.panels, a.group)
		a.partials = ops.Scratch[float32](c, a.heads*a.panels*a.splits*(1+a.sumRows)*a.width)
		if err := For(c, a.heads*a.groups*a.splits, a); err != nil {
			return err
		}
		return For(c, a.heads*a.groups, attentionMerge(a))
	})
}

// attention is the loop over heads, groups of query panels, and spans of keys.
type attention struct {
	isa                    ISA
	scale                  float32
	q, k, v, out           *tensor.Tensor
	heads, queries, keys   int
	sumRows                int // the total weight, then each channel of the result
	width                  int // of a whole panel
	panels, groups, splits int
	group                  int // the panels in one
	partials               []float32
}

// queryPanel is some queries of one head, with the running softmax of every span of keys.
type queryPanel struct {
	first, count, width int
	peaks, sums         []float32
}

func (a *attention) panel(head, index int) queryPanel {
	lanes := a.isa.Lanes()
	vectors := Blocks(a.queries, lanes) // shared evenly, since a narrow panel is slow
	from, end := index*vectors/a.panels*lanes, (index+1)*vectors/a.panels*lanes
	to, width := min(end, a.queries), end-from
	data := a.partials[(head*a.panels+index)*a.splits*(1+a.sumRows)*a.width:]
	return queryPanel{from, to - from, width, data[:a.splits*width], data[a.splits*width:]}
}

func (a *attention) partial(p queryPanel, split int) (peak, sums []float32) {
	return p.peaks[split*p.width:][:p.width], p.sums[split*a.sumRows*p.width:][:a.sumRows*p.width]
}

// transposedAt locates the transpose of one head's matrix, from the given row and column on.
func transposedAt(t *tensor.Tensor, head, row, column int) simd.Grid {
	var index axes
	rank := t.Rank()
	t.Shape()[:rank-2].Unravel(head, index[:])
	index[rank-2], index[rank-1] = row, column
	return simd.Grid{Offset: t.Window().Offset() + t.Window().At(index[:rank]...), Row: t.Stride(-1), Column: t.Stride(-2)}
}

func (a *attention) Do(w *Worker, index int) {
	// Tasks that run at one time read the same span of keys.
	split, head := index/a.groups/a.heads, index/a.groups%a.heads
	firstPanel, endPanel := Block(a.panels, a.group, index%a.groups)
	depth, channels := a.q.Dim(-1), a.sumRows-1
	queries := Scratch[float32](w, a.group*depth*a.width)
	clear(queries)
	for i := firstPanel; i < endPanel; i++ {
		p := a.panel(head, i)
		simd.Move(a.isa, queries, simd.Grid{Offset: (i - firstPanel) * depth * a.width, Row: p.width, Column: 1},
			stored[float32](a.q), transposedAt(a.q, head, p.first, 0), depth, p.count)
		peak, sums := a.partial(p, split)
		fill(a.isa, peak, -math.MaxFloat32)
		clear(sums)
	}
	simd.Map(a.isa, simd.Mul, queries, queries, []float32{a.scale})

	keys, values := Scratch[float32](w, keyBlock*depth), Scratch[float32](w, channels*keyBlock)
	scores := Scratch[float32](w, keyBlock*a.width)
	from, to := Block(a.keys, Blocks(a.keys, a.splits), split)
	for ; from < to; from += keyBlock {
		n := min(keyBlock, to-from)
		simd.Move(a.isa, keys, simd.Grid{Row: depth, Column: 1}, stored[float32](a.k), transposedAt(a.k, head, 0, from), n, depth)
		simd.Move(a.isa, values, simd.Grid{Row: n, Column: 1}, stored[float32](a.v), transposedAt(a.v, head, from, 0), channels, n)
		for i := firstPanel; i < endPanel; i++ {
			p := a.panel(head, i)
			peak, sums := a.partial(p, split)
			score := Gemm{
				M: n, N: p.width, K: depth, A: Rows{Data: keys, Stride: depth}, C: Rows{Data: scores, Stride: p.width},
				B: RowMajor(a.isa, queries[(i-firstPanel)*depth*a.width:], p.width, p.width),
			}
			// Each panel asks for its share of the next block, whose rows may lie far apart.
			ahead, end := Block(min(keyBlock, to-from-n), Blocks(keyBlock, endPanel-firstPanel), i-firstPanel)
			simd.Fetch(a.isa, stored[float32](a.k), transposedAt(a.k, head, 0, from+n+ahead), end-ahead, depth)
			score.Run(a.isa)
			next := transposedAt(a.v, head, from+n+ahead, 0)
			simd.Fetch(a.isa, stored[float32](a.v), simd.Grid{Offset: next.Offset, Row: next.Column, Column: next.Row}, end-ahead, channels)
			simd.SoftmaxColumns(a.isa, scores[:n*p.width], peak, sums)
			blend := Gemm{
				M: channels, N: p.width, K: n, A: Rows{Data: values, Stride: n}, C: Rows{Data: sums[p.width:], Stride: p.width},
				B: RowMajor(a.isa, scores, p.width, p.width), Accumulate: true,
			}
			blend.Run(a.isa)
		}
	}
}

// attentionMerge joins the spans of keys in their order, and divides by the total weight.
type attentionMerge attention

func (m *attentionMerge) Do(w *Worker, index int) {
	a, head := (*attention)(m), index/m.groups
	peak, unused := Scratch[float32](w, a.width), Scratch[float32](w, a.width)
	for i, end := Block(a.panels, a.group, index%a.groups); i < end; i++ {
		p := a.panel(head, i)
		fill(a.isa, peak, -math.MaxFloat32)
		simd.SoftmaxColumns(a.isa, p.peaks, peak[:p.width], unused[:p.width]) // each span's peak becomes its factor
		_, total := a.partial(p, 0)
		for split := 0; split < a.splits && a.splits > 1; split++ {
			factor, sums := a.partial(p, split)
			for at := 0; at < len(sums); at += p.width {
				simd.Map(a.isa, simd.Mul, sums[at:][:p.width], sums[at:], factor)
			}
			if split > 0 {
				simd.Map(a.isa, simd.Add, total, total, sums)
			}
		}
		for at := p.width; at < len(total) && a.keys > 0; at += p.width {
			simd.Map(a.isa, simd.Div, total[at:][:p.width], total[at:], total)
		}
		simd.Move(a.isa, stored[float32](a.out), transposedAt(a.out, head, p.first, 0),
			total, simd.Grid{Offset: p.width, Row: p.width, Column: 1}, a.sumRows-1, p.count)
	}
}

func fill(isa ISA, dst []float32, value float32) {
	simd.Move(isa, dst, simd.Grid{Column: 1}, []float32{value}, simd.Grid{}, 1, len(dst))
}
