package cpu

import (
	"github.com/bevrt/bevrt/graph"
	"github.com/bevrt/bevrt/internal/simd"
	"github.com/bevrt/bevrt/ops"
	"github.com/bevrt/bevrt/ops/fused"
	"github.com/bevrt/bevrt/tensor"
)

// chainTile is the most elements that go through a chain together, in the first-level cache.
const chainTile = 1 << 10

// chainKernel serves chains and single element-wise nodes, and returns nil for any other.
func chainKernel(b *Build) ops.Kernel {
	if len(b.Outputs) != 1 || b.Out(0) == nil {
		return nil
	}
	inputs := make([]*graph.Value, len(b.Inputs))
	for i, in := range b.Inputs {
		if in != nil {
			inputs[i] = in.Value
		}
	}
	chain, ok := fused.AsChain(b.Op, inputs, b.Out(0).Value)
	if !ok {
		return nil
	}
	order := leadingOrder(b.Inputs, b.Out(0).Rank())
	b.Out(0).Layout = ops.Layout{Order: order, Slack: ops.Strided}
	for _, in := range b.Inputs {
		if in == nil {
			continue
		}
		in.Layout.Slack, in.Overwritable = ops.Strided, true
		if in.Const != nil && in.Rank() == len(order) && in.Const.Size() <= in.Window.Span() {
			in.Layout = ops.Layout{Order: order} // laid out once, at load
		}
	}
	isa, p := b.ISA, compileChain(chain, b.Inputs)
	return ops.KernelFunc(func(c *ops.Call) error {
		s, out := ops.State[chainState](c), c.Out(0)
		s.operands, s.sources = append(s.operands[:0], *out.Window()), s.sources[:0]
		for i, in := range c.Inputs() {
			if in != nil && p.constants[i] == nil {
				s.operands, s.sources = append(s.operands, in.Window().Broadcast(out.Shape())), append(s.sources, i)
			}
		}
		if len(p.instructions) == 1 && len(s.sources) == 1 { // nothing has to stay in cache
			s.plan(4*chainTile, s.operands)
		} else {
			s.plan(chainTile, s.operands)
		}
		for len(s.tables) < Threads(c) {
			s.tables = append(s.tables, append([][]float32(nil), p.constants...))
		}
		return forBands(c, s.tasks(), chainJob{isa, p, s, c})
	})
}

type chainState struct {
	tiling
	operands []tensor.Window // the output, then the sources
	sources  []int           // the inputs that are not single constants
	tables   [][][]float32   // each worker's current values
}

type chainJob struct {
	isa ISA
	*program
	*chainState
	call *ops.Call
}

// staging is the scratch tile of an operand, and which of its boxes that holds.
type staging struct{ start, values int }

// stage copies a box into buffer, unless that has it already: a broadcast brings the same box again.
func stage[T any](t *tiling, isa ISA, box *tile, buffer []T, src strided[T], held *staging) (fresh bool) {
	if fresh = *held != (staging{src.start, t.values}) || box.values != t.values; fresh {
		moveTile(isa, box, alone(box, buffer), src)
		*held = staging{src.start, box.values}
	}
	return fresh
}

func (j *chainJob) Do(w *Worker, index int) {
	table, size := j.tables[w.Index], Blocks(j.values, lineValues)*lineValues
	scratch := Scratch[float32](w, (j.slots+len(j.sources))*size)
	flags, staged := Scratch[uint8](w, size), Scratch[staging](w, len(j.sources))
	clear(staged)
	var box tile
	for t, end := j.task(index); t < end; t++ {
		j.locate(t, &box)
		for k, input := range j.sources {
			table[input] = j.read(&box, j.call.In(input), &j.windows[1+k], scratch[(j.slots+k)*size:], flags, &staged[k])
		}
		out, window := j.call.Out(0), &j.windows[0]
		direct := out.Type() == tensor.Float32 && box.run(window) == box.values
		var result []float32
		for i := range j.instructions {
			in := &j.instructions[i]
			switch result = scratch[in.slot*size:][:box.values]; {
			case i < len(j.instructions)-1:
				result = result[:in.length(table)]
			case direct:
				result = stored[float32](out)[box.start(window):][:box.values]
			}
			in.run(j.isa, result, table)
			table[in.result] = result
		}
		if !direct {
			j.write(&box, result, flags)
		}
	}
	copy(table, j.constants) // it points into the caller's buffers
}

// read returns an input's values for a box: where they lie if it can, and otherwise in buffer.
func (j *chainJob) read(box *tile, in *tensor.Tensor, window *tensor.Window, buffer []float32, flags []uint8, held *staging) []float32 {
	start, run := box.start(window), box.run(window)
	switch {
	case run > 0 && in.Type() == tensor.Float32:
		return stored[float32](in)[start:][:run]
	case run > 0:
		simd.WidenBytes(j.isa, buffer[:run], stored[uint8](in)[start:])
		*held = staging{}
		return buffer[:run]
	case in.Type() == tensor.Float32:
		stage(&j.tiling, j.isa, box, buffer, within(box, stored[float32](in), window), held)
	case stage(&j.tiling, j.isa, box, flags, within(box, stored[uint8](in), window), held):
		simd.WidenBytes(j.isa, buffer[:box.values], flags)
	}
	return buffer[:box.values]
}

func (j *chainJob) write(box *tile, result []float32, flags []uint8) {
	out := j.call.Out(0)
	if out.Type() == tensor.Float32 {
		moveTile(j.isa, box, within(box, stored[float32](out), &j.windows[0]), alone(box, result))
		return
	}
	simd.NarrowToBytes(j.isa, flags[:len(result)], result)
	moveTile(j.isa, box, within(box, stored[uint8](out), &j.windows[0]), alone(box, flags))
}

// length is that of the longest argument: a result of single values stays single.
func (in *instruction) length(table [][]float32) (n int) {
	for _, arg := range in.args {
		n = max(n, len(table[arg]))
	}
	return n
}

func (in *instruction) run(isa ISA, dst []float32, table [][]float32) {
	var args [3][]float32
	for i, arg := range in.args {
		args[i] = table[arg]
	}
	if in.each == nil {
		simd.Map(isa, in.fn, dst, args[:len(in.args)]...)
		return
	}
	for i := range dst {
		dst[i] = float32(in.each(float64(args[0][min(i, len(args[0])-1)]), float64(args[1][min(i, len(args[1])-1)])))
	}
}
