package cpu

import (
	"math"

	"github.com/bevrt/bevrt/internal/simd"
	"github.com/bevrt/bevrt/ops"
	"github.com/bevrt/bevrt/ops/std"
	"github.com/bevrt/bevrt/tensor"
)

// integerConv is [directConv] on levels. It also serves products, depthwise filters and maxima.
type integerConv struct {
	*convolution
	phases  []phase
	weights []*simd.LevelWeights // for each phase; none for a maximum
	finish  *simd.Finish
	columns int
	zero    byte
	// joined says that a whole line of the filter is one tap, which meets one run of the input.
	// Rows that are joined, widened or not whole words are read from a copy.
	joined, copied bool
}

// joinedChannels is the channel count from which a pixel is worth a tap of its own.
const joinedChannels = 48

func newIntegerConv(b *Build, l *integerLayer) (ops.Kernel, error) {
	k := &integerConv{convolution: l.convolution, finish: simd.NewFinish(l.isa, l.ending), columns: l.columns, zero: byte(-l.input.Low)}
	shape, depth := *l.convolution, l.inputs
	if l.depthwise() {
		depth = 0
	} else {
		k.joined = !l.transposed && l.inputs < joinedChannels && l.kernel[2] > 1 && l.dilation[2] == 1 && l.stride[2] <= l.kernel[2]
		k.copied = k.joined || l.inputs%4 != 0 || l.isa.WidensLevels()
	}
	if k.joined {
		shape.kernel[2], depth = 1, l.kernel[2]*l.inputs
	}
	if k.copied && l.rank > 0 && l.inputs < stagedChannels {
		b.In(0).Layout = ops.Layout{Slack: ops.Strided}
	}
	k.phases = shape.arrangeTaps()
	for _, p := range k.phases {
		k.weights = append(k.weights, simd.NewLevelWeights(l.isa, l.input, len(p.taps), depth, l.columns, Alloc[uint32]))
	}
	depth = max(depth, 1)
	return k, b.For(Blocks(l.columns, l.isa.LevelWidth()), func(w *Worker, panel int) {
		room := Scratch[int8](w, len(l.column(0)))
		for n, end := Block(l.columns, l.isa.LevelWidth(), panel); n < end; n++ {
			for i, p := range k.phases {
				column := room[:0]
				for _, tap := range p.members {
					column = append(column, l.column(n)[tap*depth:][:depth]...)
				}
				k.weights[i].SetColumn(n, column)
			}
		}
	})
}

// poolWindow is a pool as a convolution's window.
type poolWindow struct{ std.Pool }

func (p poolWindow) Geometry(x, _ tensor.Shape) std.Geometry { return p.Pool.Geometry(x) }

// mostPoolTaps bounds the index of a task.
const mostPoolTaps = 1 << 12

func bytePoolKernel(b *Build, op std.Pool) ops.Kernel {
	channels, known := b.In(0).Dim(1).Int()
	if !known || channels < 1 || channels > simd.MaxChannels || b.Out(0) == nil || b.Out(1) != nil {
		return nil
	}
	if window := tensor.Shape(op.KernelShape); window.Validate() != nil || window.Size() > mostPoolTaps {
		return nil
	}
	c := pointwise(b.ISA.ForLevels(), 1, 1)
	c.op, c.rank = poolWindow{op}, len(op.KernelShape)
	for axis, span := range op.Geometry(b.In(0).Window.Shape()) {
		c.kernel[axis], c.stride[axis], c.dilation[axis] = span.Kernel, span.Stride, span.Dilation
	}
	layOut(b, ops.Layout{Order: tensor.ChannelsLast(c.rank + 2), Slack: ops.Pitched})
	unchanged := ops.Epilogue{OutputLevels: ops.Quantizer{Step: 1, High: math.MaxUint8}}
	finish := simd.NewFinish(c.isa, newEnding(unchanged, channels, nil, func(int) float64 { return 1 }))
	return &integerConv{convolution: c, phases: c.arrangeTaps(), finish: finish, columns: channels}
}

type integerJob struct {
	*integerConv
	in, out, residual simd.ByteRows
	read, write       mapping
	split             split
}

// The bytes of input in a task's block of rows, which stays in cache for all panels, and the
// least multiply-adds that hide the cost of starting a task.
const integerBlock, leastIntegerWork = 1 << 18, 1 << 22

func (k *integerConv) Run(c *ops.Call) error {
	x, y := c.In(0), c.Out(0)
	axis, batch, pads := -1, 1, triple{}
	in := triple{1, 1, y.Size() / k.columns}
	out := in
	if k.rank > 0 {
		g := k.op.Geometry(x.Shape(), c.In(min(1, len(c.Inputs())-1)).Shape())
		axis, batch, pads = 1, x.Dim(0), triple{g[0].PadBegin, g[1].PadBegin, g[2].PadBegin}
		in, out = newTriple(x.Shape()[2:]), newTriple(y.Shape()[2:])
	}
	j := integerJob{integerConv: k, in: byteRows(x, axis), out: byteRows(y, axis), residual: byteRows(c.Residual(), axis)}
	copying := levelCopy{integerConv: k, in: x, extent: in, lines: batch * in[0] * in[1], width: in[2]}
	if k.joined {
		copying.left, copying.width = pads[2], (out[2]-1)*k.stride[2]+k.kernel[2]
		pads[2], in[2] = 0, copying.width
	}
	if err := checkPixels(batch, in, out); err != nil {
		return err
	}
	if k.copied {
		var err error
		if j.in, err = copying.run(c); err != nil {
			return err
		}
	}
	j.read, j.write = k.mappings(in, out, pads)
	depth := Blocks(k.kernel.size(), len(k.phases)) * k.inputs
	rows := min(2*blockRows, max(integerBlock/k.inputs, leastRows))
	rows = min(max(rows, leastIntegerWork/(max(depth, 64)*max(k.columns, 16))), simd.MaxLevelRows/2, max(taskValues/k.kernel.size(), leastRows))
	j.split = newBandSplit(grain{simd.LevelRows, k.isa.LevelWidth()}, Threads(c), len(k.phases), batch*j.read.grid.size(), depth, k.columns, rows)
	return forBands(c, j.split.tasks()*len(k.phases), j)
}

// newBandSplit is newSplit for [forBands], which evens out the threads' work without tapering.
func newBandSplit(unit grain, threads, count, rows, depth, columns, mostRows int) split {
	s := newSplit(unit, threads, count, rows, depth/4, columns, mostRows) // four bytes make a product
	s.tapered = 0
	return s
}

// bandTask is [split.task] for [forBands]: a thread's run of tasks keeps to one section of the columns.
func (s *split) bandTask(index int) (row, rows, column, columns int) {
	return s.task(index%s.blocks*s.sections + index/s.blocks)
}

// mostFetchedArea is the most input pixels for each output that are worth fetching ahead.
const mostFetchedArea = 16

func (j *integerJob) Do(w *Worker, index int) {
	number := index % len(j.phases)
	p := &j.phases[number]
	row, rows, column, columns := j.split.bandTask(index / len(j.phases))
	b := simd.LevelBlock{
		M: rows, Column: column, N: columns, A: j.in, C: j.out, Residual: j.residual,
		Sources: j.read.index(w, row, rows, p.taps...), Targets: j.write.index(w, row, rows, p.position),
	}
	if b.Sources == nil {
		b.A = rowsFrom(b.A, row)
	}
	if b.Targets == nil {
		b.C, b.Residual = rowsFrom(b.C, row), rowsFrom(b.Residual, row)
	}
	if j.weights == nil {
		j.finish.Maxima(&b, len(p.taps))
		return
	}
	// The next task's input most likely follows this one's.
	last := row + rows - 1
	if len(b.Sources) > 0 {
		last = int(b.Sources[len(b.Sources)-1])
	}
	if next := rowsFrom(j.in, last+1).Data; last >= 0 {
		area := min(j.read.step[1]*j.read.step[2], mostFetchedArea)
		b.Fetch = next[:min(len(next), rows*area*j.in.Stride)]
	}
	j.weights[number].Multiply(&b, j.finish)
}
