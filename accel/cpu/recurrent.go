package cpu

import (
	"slices"

	"github.com/bevrt/bevrt/internal/simd"
	"github.com/bevrt/bevrt/ops"
	"github.com/bevrt/bevrt/ops/std"
	"github.com/bevrt/bevrt/tensor"
)

// recurrence is a GRU or an LSTM. Each task takes a block of samples through time.
type recurrence struct {
	std.UsualCell
	op         std.Recurrence
	isa        ISA
	size       int // of the state
	directions []cellWeights
}

// cellWeights has the gates, which are sigmoids, apart from the candidate state.
type cellWeights struct {
	gates, candidate        Panels
	gateBias, candidateBias []float32
	lateBias                []float32 // added to a GRU's candidate after its reset
}

func newRecurrence(b *Build, op std.Recurrence) (ops.Kernel, error) {
	cell, usual := op.Usual()
	weights, bias := b.In(std.CellRecurrence), b.In(std.CellBias)
	if !usual || weights.Type != tensor.Float32 || weights.Const == nil || weights.Const.Size() == 0 || bias != nil && bias.Const == nil ||
		b.In(std.CellPeepholes) != nil {
		return nil, nil
	}
	all := weights.Const.Dense()
	k, width := &recurrence{UsualCell: cell, op: op, isa: b.ISA, size: all.Dim(2), directions: make([]cellWeights, all.Dim(0))}, all.Dim(1)
	gates, biases := width-k.size, make([]float32, 2*width*len(k.directions))
	if bias != nil {
		copy(biases, tensor.Data[float32](bias.Const.Dense()))
	}
	for d := range k.directions {
		w, ofInput, ofState := &k.directions[d], biases[2*d*width:][:width], biases[(2*d+1)*width:][:width]
		joined := ofState
		if !k.LSTM && k.LinearBeforeReset {
			joined, w.lateBias = ofState[:gates], ofInput[gates:]
		}
		simd.Map(b.ISA, simd.Add, joined, joined, ofInput)
		w.gateBias, w.candidateBias = ofState[:gates], ofState[gates:]
		pack := func(first, count int) (Panels, error) {
			return Pack(b, Matrix{Data: tensor.Data[float32](all)[(d*width+first)*k.size:], K: k.size, N: count, KStride: 1, NStride: k.size})
		}
		var err error
		if w.gates, err = pack(0, gates); err == nil {
			w.candidate, err = pack(gates, k.size)
		}
		if err != nil {
			return nil, err
		}
	}
	return k, nil
}

type recurrenceJob struct {
	*recurrence
	x, y, hidden, memory       []float32
	time, batch, width, blocks int
	lengths                    []int // nil if every sample has the whole time
	from, to                   int   // the steps of this loop
}

func (k *recurrence) Run(c *ops.Call) error {
	x := c.In(std.CellInput)
	j := recurrenceJob{recurrence: k, x: tensor.Data[float32](x), y: ops.Output[float32](c, 0), time: x.Dim(0), batch: x.Dim(2), width: x.Dim(3)}
	lengths := c.Ints(std.CellLengths)
	if slices.ContainsFunc(lengths, func(length int) bool { return length <= 0 || length > j.time }) {
		return k.op.Reference(c)
	}
	state := func(input, output int) []float32 {
		values := ops.Output[float32](c, output)
		if values == nil {
			values = ops.Scratch[float32](c, len(k.directions)*j.batch*k.size)
		}
		if clear(values); j.time > 0 { // an empty sequence ends in zeros
			copy(values, ops.Input[float32](c, input))
		}
		return values
	}
	j.hidden, j.memory = state(std.CellHidden, 1), state(std.CellMemory, 2)
	j.blocks = max(min(Blocks(Threads(c), len(k.directions)), Blocks(j.batch, 8)), Blocks(j.batch, blockRows))
	if len(lengths) > 0 && slices.Min(lengths) < j.time {
		j.lengths, j.blocks = lengths, j.batch
		clear(j.y)
	}
	// Loops are short, so that a run can be cancelled.
	steps := Blocks(256*leastWork, j.width*k.size*max(j.batch/j.blocks, 8))
	for ; j.from < j.time; j.from = j.to {
		j.to = min(j.from+steps, j.time)
		if err := For(c, len(k.directions)*j.blocks, j); err != nil {
			return err
		}
	}
	return nil
}

func (j *recurrenceJob) Do(w *Worker, index int) {
	d := index / j.blocks
	first, rows := evenPart(j.batch, 1, j.blocks, index%j.blocks)
	length := j.time
	if j.lengths != nil {
		length = j.lengths[first]
	}
	first += d * j.batch
	s := cellStep{
		recurrence: j.recurrence, cellWeights: &j.directions[d], rows: rows, width: j.width, sums: Scratch[float32](w, rows*j.width),
		hidden: j.hidden[first*j.size:][:rows*j.size], memory: j.memory[first*j.size:][:rows*j.size],
	}
	for t := j.from; t < min(j.to, length); t++ {
		row := t
		if d == 1 || j.Reverse {
			row = length - 1 - t
		}
		row = row*len(j.directions)*j.batch + first
		if x := j.x[row*j.width:][:rows*j.width]; j.LSTM {
			s.lstm(x)
		} else {
			s.gru(x)
		}
		copy(tail(j.y, row*j.size), s.hidden)
	}
}

// cellStep advances some samples. The sums hold all their gates, and then all their candidates.
type cellStep struct {
	*recurrence
	*cellWeights
	rows, width          int
	sums, hidden, memory []float32
}

// openGates is given the input's share of the sums.
func (s *cellStep) openGates(x []float32) (gates, candidates []float32) {
	gates, candidates = s.sums[:s.rows*(s.width-s.size)], s.sums[s.rows*(s.width-s.size):]
	s.multiply(gates, s.hidden, s.gates, s.gateBias, x)
	simd.Map(s.isa, simd.Sigmoid, gates, gates)
	return gates, candidates
}

func (s *cellStep) multiply(dst, state []float32, weights Panels, bias, x []float32) {
	g := Gemm{
		M: s.rows, N: len(bias), K: s.size, A: Rows{Data: state, Stride: s.size}, B: weights,
		C: Rows{Data: dst, Stride: len(bias)}, Bias: bias, Residual: Rows{Data: x, Stride: s.width},
	}
	g.Run(s.isa)
}

// gated sets dst to values times one gate of each sample.
func (s *cellStep) gated(dst, values, gates []float32, gate int) {
	for row := range s.rows {
		simd.Map(s.isa, simd.Mul, dst[row*s.size:][:s.size], values[row*s.size:][:s.size], gates[row*(s.width-s.size)+gate*s.size:][:s.size])
	}
}

func (s *cellStep) lstm(x []float32) {
	const input, output, forget = 0, 1, 2
	gates, candidates := s.openGates(x)
	s.multiply(candidates, s.hidden, s.candidate, s.candidateBias, x[3*s.size:])
	simd.Map(s.isa, simd.Tanh, candidates, candidates)
	s.gated(candidates, candidates, gates, input)
	s.gated(s.memory, s.memory, gates, forget)
	simd.Map(s.isa, simd.Add, s.memory, s.memory, candidates)
	simd.Map(s.isa, simd.Tanh, s.hidden, s.memory)
	s.gated(s.hidden, s.hidden, gates, output)
}

func (s *cellStep) gru(x []float32) {
	const update, reset = 0, 1
	gates, candidates := s.openGates(x)
	if x = x[2*s.size:]; s.LinearBeforeReset {
		s.multiply(candidates, s.hidden, s.candidate, s.candidateBias, nil)
		s.gated(candidates, candidates, gates, reset)
		for row := range s.rows {
			sum := candidates[row*s.size:][:s.size]
			simd.Map(s.isa, simd.Add, sum, sum, x[row*s.width:][:s.size])
			simd.Map(s.isa, simd.Add, sum, sum, s.lateBias)
		}
	} else { // a GRU has no other use for the memory
		s.gated(s.memory, s.hidden, gates, reset)
		s.multiply(candidates, s.memory, s.candidate, s.candidateBias, x)
	}
	simd.Map(s.isa, simd.Tanh, candidates, candidates)
	simd.Map(s.isa, simd.Sub, s.hidden, s.hidden, candidates)
	s.gated(s.hidden, s.hidden, gates, update)
	simd.Map(s.isa, simd.Add, s.hidden, s.hidden, candidates)
}
