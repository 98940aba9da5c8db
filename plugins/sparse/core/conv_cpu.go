package core

import (
	"slices"

	"github.com/bevrt/bevrt/accel"
	"github.com/bevrt/bevrt/accel/cpu"
	"github.com/bevrt/bevrt/ops"
	"github.com/bevrt/bevrt/tensor"
)

// CPU implements [cpu.Operator].
func (v Conv) CPU(b *cpu.Build) (ops.Kernel, error) {
	k := &convKernel{Conv: v, isa: b.ISA, epilogue: b.Epilogue}
	if b.Residual != nil {
		b.Residual.Overwritable = b.Residual.Value != b.In(convFeatures).Value
	}
	weights := b.In(convWeights)
	if weights.Const == nil {
		return k, nil
	}
	matrix := v.Layout.matrix(weights.Const.Dense())
	matrix.Scale = b.Epilogue.Scale
	var err error
	if b.Precision == accel.Int8 {
		b.Quantization = v.Calibration
	}
	if k.narrow, err = cpu.PackNarrow(b, matrix); k.narrow == nil && err == nil {
		k.weights, err = cpu.Pack(b, matrix)
	}
	k.packed, weights.Consumed = true, true
	return k, err
}

// convKernel gives each worker a block of output rows, which stays in its cache while one
// matrix product for each tap reads the inputs where they lie. A row's sum is always in the
// same order, so neither the blocks nor the threads show in the result.
type convKernel struct {
	Conv
	isa      cpu.ISA
	epilogue ops.Epilogue
	packed   bool
	weights  cpu.Panels
	narrow   *cpu.Narrow // takes the place of weights
}

func (k *convKernel) Run(c *ops.Call) error {
	m, err := convMap(c)
	if err != nil {
		return err
	}
	job := convBlocks{
		convKernel: k, m: m, weights: k.weights, rows: c.Out(0).Dim(0), depth: c.In(convFeatures).Dim(1),
		bias:     k.epilogue.BiasInto(ops.Scratch[float32](c, c.Out(0).Dim(1)), ops.Input[float32](c, convBias)),
		x:        cpu.Rows{Data: ops.Input[float32](c, convFeatures), Stride: c.In(convFeatures).Dim(1)},
		y:        cpu.Rows{Data: ops.Output[float32](c, 0), Stride: c.Out(0).Dim(1)},
		residual: cpu.Rows{Data: tensor.Data[float32](c.Residual()), Stride: c.Out(0).Dim(1)},
	}
	if !k.packed {
		matrix := k.Layout.matrix(c.In(convWeights))
		matrix.Scale = k.epilogue.Scale
		job.weights = matrix.PackInto(k.isa, ops.Scratch[float32](c, matrix.PackedSize(k.isa)))
	}
	if k.narrow != nil {
		if job.x, err = k.narrow.Input(c, job.x, c.In(convFeatures).Dim(0), job.depth); err != nil {
			return err
		}
	}
	job.skipsZeros = k.packed && k.narrow == nil && cpu.WorthSkipping(k.isa, job.x, c.In(convFeatures).Dim(0), job.x.Stride, job.y.Stride)
	job.late = job.depth >= 64 && !job.skipsZeros
	job.biased = c.In(convBias) != nil || k.epilogue.Shift != nil
	job.edges = job.cut(ops.Scratch[int](c, m.chunks+1), cpu.Threads(c))
	return cpu.For(c, len(job.edges)-1, job)
}

type convBlocks struct {
	*convKernel
	m              Map
	weights        cpu.Panels
	bias           []float32
	x, y, residual cpu.Rows
	rows, depth    int
	edges          []int // the chunks at which blocks start, and the end

	biased, skipsZeros bool
	// late adds the earlier taps' sum after each tap's own, as a residual. That gives it time to
	// arrive in cache, and rounds less; shallow products are too short to pay for it.
	late bool
}

// cut divides the chunks into blocks.
func (j *convBlocks) cut(edges []int, threads int) []int {
	// A product should have enough pairs to pay for loading its weights and for a ragged last tile,
	// and few enough that their inputs stay in cache.
	pairs := min(max(64*1024/max(j.x.Stride, 1), 6*cpu.RowMultiple), 512)
	// So should the block's sums, unless that means rereading weights that are larger still.
	const cachedSums = 128 * 1024
	rows := min(pairs*j.m.taps*j.rows/max(len(j.m.in), 1), max(cachedSums/max(j.y.Stride, 1), j.m.taps*j.x.Stride))
	most := max(1, rows/ChunkRows)
	least := max(1, min(most/8, j.m.chunks/(4*threads)))
	edges = append(edges[:0], 0)
	for at := 0; at < j.m.chunks; edges = append(edges, at) {
		// The last blocks shrink so that the threads finish together, but each has to read all the weights.
		left := j.m.chunks - at
		at += min(left, max(least, min(most, left/(2*threads))))
	}
	return edges
}

func (j *convBlocks) Do(w *cpu.Worker, block int) {
	chunks := span{j.edges[block], j.edges[block+1]}
	first := chunks.from * ChunkRows
	// A product of no depth is a pass over the block's rows.
	pass := cpu.Gemm{M: min(chunks.to*ChunkRows, j.rows) - first, N: j.y.Stride, C: rowsFrom(j.y, first)}
	start, finish := pass, pass
	finish.Clamp, finish.Lo, finish.Hi = j.epilogue.Clamp, j.epilogue.Min, j.epilogue.Max

	if j.late && !j.Submanifold && !j.epilogue.Residual {
		// No first pass would have arithmetic to hide its wait for memory. Each row's first tap starts it instead.
		written := cpu.Scratch[int32](w, pass.M)
		markAbsent(written)
		j.addTaps(chunks, written, cpu.Scratch[int32](w, pass.M))
		if j.biased || finish.Clamp || slices.Contains(written, -1) {
			finish.Bias, finish.Residual = j.bias, cpu.Rows{Data: j.y.Data, Stride: j.y.Stride, Index: written}
			j.multiply(&finish, 0, 0)
		}
		return
	}

	if start.Bias = j.bias; j.epilogue.Residual {
		start.Residual = rowsFrom(j.residual, first)
	}
	if j.Submanifold {
		start.K, start.A = j.depth, rowsFrom(j.x, first)
	}
	j.multiply(&start, j.Centre, 0)
	j.addTaps(chunks, nil, nil)
	if finish.Accumulate = true; finish.Clamp {
		j.multiply(&finish, 0, 0)
	}
}

// addTaps adds every tap but a submanifold's centre to the outputs in some chunks. If written is
// given, it holds -1 for each of those rows that has no sum yet, and otherwise the row's number.
func (j *convBlocks) addTaps(chunks span, written, scratch []int32) {
	product := cpu.Gemm{N: j.y.Stride, K: j.depth, A: j.x, C: j.y, Accumulate: !j.late}
	for tap := range j.m.taps {
		if j.Submanifold && tap == j.Centre {
			continue
		}
		next := tap + 1 + oneIf(j.Submanifold && tap+1 == j.Centre)
		product.A.Index, product.C.Index = j.m.block(tap, chunks.from, chunks.to)
		product.M = len(product.C.Index)
		if j.late {
			product.Residual = product.C
		}
		if written != nil {
			for i, row := range product.C.Index {
				sum := &written[int(row)-chunks.from*ChunkRows]
				scratch[i], *sum = *sum, row
			}
			product.Residual.Index = scratch
		}
		j.multiply(&product, tap, next%j.m.taps)
	}
}

// multiply runs g on the weights of a tap, and meanwhile fetches those of the next.
func (j *convBlocks) multiply(g *cpu.Gemm, tap, next int) {
	if j.narrow != nil {
		g.Next = j.narrow.Data(next*j.depth, 0)
		j.narrow.Multiply(g, tap*j.depth, 0)
		return
	}
	g.B, g.Next = j.weights.From(tap*j.depth, 0), j.weights.From(next*j.depth, 0).Data
	if j.skipsZeros && g.K > 0 {
		g.RunSkippingZeros(j.isa)
	} else {
		g.Run(j.isa)
	}
}

func rowsFrom(r cpu.Rows, first int) cpu.Rows {
	r.Data = r.Data[first*r.Stride:]
	return r
}
