package cpu

import (
	"github.com/bevrt/bevrt/ops"
	"github.com/bevrt/bevrt/ops/std"
	"github.com/bevrt/bevrt/tensor"
)

// matMul is a batch of broadcast products. One axis along which B does not change gives the rows
// of each product, and the other axes are the batch.
type matMul struct {
	isa       ISA
	finishing finishing
	scale     []float32 // for a B that arrives at run time
	packed    bool      // B is one constant matrix
	weights   Weights
}

func newMatMul(b *Build) (ops.Kernel, error) {
	left, right, out := b.In(0), b.In(1), b.Out(0)
	hasEpilogue := b.Epilogue.Scale != nil || b.Epilogue.Shift != nil
	if out.Type != tensor.Float32 || left.Rank() < 2 && right.Rank() < 2 || right.Rank() < 2 && hasEpilogue {
		return nil, nil
	}
	k := &matMul{isa: b.ISA, scale: b.Epilogue.Scale, finishing: newFinishing(b.Epilogue, nil, len(b.Epilogue.Shift))}
	left.Layout.Slack, right.Layout.Slack, out.Layout.Slack = ops.Rows, ops.Strided, ops.Pitched
	if b.Residual != nil {
		b.Residual.Layout.Slack, b.Residual.Overwritable = ops.Rows, true
	}
	w := right.Const
	if w == nil || w.Rank() < 2 || w.Size() != w.Dim(-1)*w.Dim(-2) || w.Size() == 0 {
		return k, nil
	}
	if w.Stride(-1) < 0 || w.Stride(-2) < 0 {
		w = w.Dense()
	}
	var err error
	right.Consumed, k.packed = true, true
	k.weights, err = PackWeights(b, Matrix{
		Data: tensor.Data[float32](w), K: w.Dim(-2), N: w.Dim(-1), KStride: w.Stride(-2), NStride: w.Stride(-1), Scale: k.scale,
	})
	return k, err
}

// The operands of a product.
const (
	operandA = iota
	operandB
	operandC
	operandResidual
	operandCount
)

// productAxis is an axis of the output, with its stride in every operand.
type productAxis struct {
	extent  int
	strides [operandCount]int
}

type matMulJob struct {
	*matMul
	data               [operandCount][]float32
	right              Matrix // one matrix of B
	rows               productAxis
	batch              [tensor.MaxRank]productAxis
	rank               int  // of batch
	count              int  // products
	perTask            int  // products in a task, if they are small
	inPlace, prepacked bool // how a B that arrives at run time is read; otherwise each task packs it
	split              split
}

func (k *matMul) Run(c *ops.Call) error {
	j := matMulJob{matMul: k}
	j.describe(c)
	j.chooseRows()
	depth, columns := j.right.K, j.right.N
	j.split = newSplit(k.weights.grain(k.isa, columns), Threads(c), j.count, j.rows.extent, depth, columns, rowsFor(depth, columns))
	if k.packed {
		j.split.skipZeros(&k.weights, Rows{Data: j.data[operandA], Stride: j.rows.strides[operandA]}, j.rows.extent, depth)
	}
	j.perTask = max(leastWork/(max(j.rows.extent, 8)*max(depth, 16)*max(columns, 16)), 1)

	// Packing pays once many rows share it, and if rows of B are so long that a panel is scattered.
	j.inPlace = !k.packed && k.scale == nil && (j.right.NStride == 1 || columns == 1) &&
		(j.rows.extent <= leastRows || j.right.KStride <= 256)
	if !k.packed && !j.inPlace && j.split.tasks() > 1 {
		if err := j.packAhead(c); err != nil {
			return err
		}
	}
	return For(c, Blocks(j.count, j.perTask)*j.split.tasks(), j)
}

// describe lists the output's axes but the last in batch, and finds the matrix of B.
func (j *matMulJob) describe(c *ops.Call) {
	var windows [operandCount]tensor.Window
	a, b, out := c.In(0), c.In(1), c.Out(0)
	windows[operandA], windows[operandB], windows[operandC] = std.MatMul{}.Matrices(a.Window(), b.Window(), out.Window())
	if c.Residual() != nil {
		_, _, windows[operandResidual] = std.MatMul{}.Matrices(a.Window(), b.Window(), c.Residual().Window())
	}
	for i, t := range [...]*tensor.Tensor{a, b, out, c.Residual()} {
		if i != operandB || !j.packed {
			j.data[i] = tensor.Data[float32](t)
		}
	}
	last := windows[operandC].Rank() - 2
	shape, strides := windows[operandB].Shape()[last:], windows[operandB].Strides()[last:]
	j.right = Matrix{K: shape[0], N: shape[1], KStride: strides[0], NStride: strides[1], Scale: j.scale}
	strides[0] = 0 // B is the same for all rows
	for axis, extent := range windows[operandC].Shape()[:last+1] {
		next := productAxis{extent: extent}
		for i := range windows {
			if windows[i].Rank() > 0 {
				next.strides[i] = windows[i].Strides()[axis]
			}
		}
		if axis < last || !j.transpose(next) {
			j.addAxis(next)
		}
	}
}

// addAxis appends an axis to the batch, joined with the one before it if their strides allow.
func (j *matMulJob) addAxis(axis productAxis) {
	if axis.extent == 1 {
		return
	}
	joins := j.rank > 0
	for i, stride := range axis.strides {
		joins = joins && j.batch[j.rank-1].strides[i] == stride*axis.extent
	}
	if joins {
		j.rank--
		axis.extent *= j.batch[j.rank].extent
	}
	j.batch[j.rank] = axis
	j.rank++
}

// transpose exchanges A and B where one matrix meets many vectors, which then become the rows.
func (j *matMulJob) transpose(m productAxis) bool {
	plain := !j.packed && j.scale == nil && j.finishing.bias == nil && j.data[operandResidual] == nil
	if !plain || j.right.N != 1 || j.right.KStride != 1 || m.strides[operandC] != 1 {
		return false
	}
	if axis := j.longestAxis(operandA); axis < 0 || j.batch[axis].extent <= m.extent {
		return false
	}
	j.right = Matrix{K: j.right.K, N: m.extent, KStride: 1, NStride: m.strides[operandA]}
	j.data[operandA], j.data[operandB] = j.data[operandB], j.data[operandA]
	for i := range j.rank {
		s := &j.batch[i].strides
		s[operandA], s[operandB] = s[operandB], s[operandA]
	}
	return true
}

// longestAxis returns the longest axis of the batch along which an operand is constant, or -1.
func (j *matMulJob) longestAxis(operand int) int {
	best := -1
	for i, axis := range j.batch[:j.rank] {
		if axis.strides[operand] == 0 && (best < 0 || axis.extent >= j.batch[best].extent) {
			best = i
		}
	}
	return best
}

func (j *matMulJob) chooseRows() {
	j.rows, j.count = productAxis{extent: 1}, 1
	if axis := j.longestAxis(operandB); axis >= 0 {
		j.rows, j.batch[axis].extent = j.batch[axis], 1
	}
	for _, axis := range j.batch[:j.rank] {
		j.count *= axis.extent
	}
}

// offsets returns where each operand of a product starts.
func (j *matMulJob) offsets(product int) (at [operandCount]int) {
	for i := j.rank - 1; i >= 0 && product > 0; i-- {
		axis := &j.batch[i]
		position := product % axis.extent
		product /= axis.extent
		for operand, stride := range axis.strides {
			at[operand] += position * stride
		}
	}
	return at
}

func (j *matMulJob) Do(w *Worker, index int) {
	row, rows, column, columns := j.split.task(index % j.split.tasks())
	g := Gemm{M: rows, N: columns, K: j.right.K}
	j.finishing.apply(&g, column)
	var room []float32
	if j.packed {
		room = Scratch[float32](w, j.weights.room(rows, g.K))
	} else if !j.inPlace && !j.prepacked {
		room = Scratch[float32](w, j.right.PackedSize(j.isa))
	}
	from, to := Block(j.count, j.perTask, index/j.split.tasks())
	for product := from; product < to; product++ {
		at := j.offsets(product)
		operand := func(i, column int) Rows {
			return Rows{Data: tail(j.data[i], at[i]+row*j.rows.strides[i]+column), Stride: j.rows.strides[i]}
		}
		g.A, g.C, g.Residual = operand(operandA, 0), operand(operandC, column), operand(operandResidual, column)
		if j.packed {
			j.split.multiply(&g, &j.weights, column, room)
			continue
		}
		g.B = j.panels(tail(j.data[operandB], at[operandB]), room).From(0, column)
		g.Run(j.isa)
	}
}

// panels returns the matrix of B that starts at data.
func (j *matMulJob) panels(data, room []float32) Panels {
	switch {
	case j.inPlace:
		return RowMajor(j.isa, data, j.right.N, j.right.KStride)
	case j.prepacked:
		return j.right.layout(j.isa, data)
	}
	m := j.right
	m.Data = data
	return m.PackInto(j.isa, room)
}

// packAhead packs every distinct matrix of B, which several tasks then share.
func (j *matMulJob) packAhead(c *ops.Call) error {
	p, size := packJob{*j, nil}, j.right.PackedSize(j.isa)
	count := 1
	for i := j.rank - 1; i >= 0; i-- {
		if axis := &j.batch[i]; axis.strides[operandB] == 0 {
			p.batch[i].extent = 1
		} else {
			axis.strides[operandB], count = count*size, count*axis.extent
		}
	}
	p.room = ops.Scratch[float32](c, count*size)
	j.data[operandB], j.prepacked = p.room, true
	return For(c, count*j.right.parts(j.isa), p)
}

type packJob struct {
	matMulJob
	room []float32
}

func (p *packJob) Do(_ *Worker, index int) {
	m := p.right
	parts := m.parts(p.isa)
	m.Data = p.data[operandB][p.offsets(index / parts)[operandB]:]
	m.packPart(p.isa, m.layout(p.isa, p.room[index/parts*m.PackedSize(p.isa):]), index%parts)
}
