package gpu

import (
	"slices"

	"github.com/bevrt/bevrt/ops"
	"github.com/bevrt/bevrt/ops/std"
	"github.com/bevrt/bevrt/tensor"
)

// leastDepth is the shortest sum that goes to the tensor cores. Shorter ones, such as those
// of coordinate transforms, gain nothing there and keep their operands' precision.
const leastDepth = 16

func matMulKernel(b *Build) Kernel {
	x, w, y := b.In(0), b.In(1), b.Out(0)
	depth, fixed := x.Dim(-1).Int()
	linear := w.Const != nil && w.Rank() == 2 && !w.Dim(1).Is(0)
	if x.Type != tensor.Float32 && (b.quantization == nil || !linear) || fixed && depth < leastDepth || x.Rank() == 1 || w.Rank() == 1 {
		if fixed {
			b.Padded()
		}
		b.Follow(y, x, w, b.Residual)
		anyStrides(x, w, y, b.Residual)
		e := b.plainEpilogue()
		return KernelFunc(func(r *Recorder) error { r.directProduct(r.In(1), e); return nil })
	}
	// A vector by a matrix is over before narrower weights could help.
	rows, _ := x.Shape[:x.Rank()-1].Size().Int()
	narrows := x.Stored != x.Type || w.Stored != w.Type || w.Const != nil && rows != 1
	if narrows || b.quantization != nil {
		b.Narrow(y, x, w)
	}
	if linear {
		return linearKernel(b)
	}
	b.Follow(nil, b.Residual)
	anyStrides(x, w, b.Residual)
	e, tf32 := b.plainEpilogue(), b.TF32()
	return KernelFunc(func(r *Recorder) error {
		if !r.batchedProduct(tf32) {
			r.directProduct(r.In(1), e)
		} else if y := r.Out(0); e.scale != 0 || e.shift != 0 || e.clamps() || r.Residual() != nil {
			p := &program{r: r}
			grid := p.eachOf(y, 1)
			e.store(p, "*"+p.at(y, coordinates(y.Rank())...), y.Rank()-1)
			p.launch("epilogue", grid)
		}
		return nil
	})
}

// linearKernel multiplies rows by constant weights.
func linearKernel(b *Build) Kernel {
	x, y := b.In(0), b.Out(0)
	packed := b.packFilters(b.In(1), 0, 1, 0)
	typ, filters, depth := x.Storage, packed.Dim(0), packed.Dim(1)
	e, tf32 := b.foldedEpilogue(nil, filters), b.TF32()
	weights := b.uploadFilters(packed, filters, typ, &e)
	if depth%perChunk(typ) == 0 && x.Shape[1:].Static() {
		b.Padded()
	}
	b.rowsAlike(ops.Layout{Order: rowOrder(x), Slack: ops.Pitched}, x, y)
	return KernelFunc(func(r *Recorder) error {
		if !r.linear(r.In(0).Rank()-1, weights, e, tf32) {
			r.directProduct(r.tensorAt(weights, weightType(typ), tensor.Ordered([]int{depth, filters}, []int{1, 0})), e)
		}
		return nil
	})
}

// rowsAlike gives a layer's input, output and residual one layout. A float layer's residual is stored as its output is.
func (b *Build) rowsAlike(layout ops.Layout, x, y *ops.Operand) {
	if x.Layout, y.Layout = layout, layout; b.Residual != nil {
		if b.Residual.Layout, b.Residual.Storage = layout, y.Storage; b.quantization != nil {
			b.Residual.Storage = b.Residual.Stored
		}
	}
}

// linear multiplies input 0 along an axis by packed weights [filters, depth], if a routine can.
func (r *Recorder) linear(channelAxis int, weights Pointer, e epilogue, tf32 bool) bool {
	channels := func(axis int) bool { return axis == channelAxis }
	x, rows := r.matrixOf(r.In(0), channels)
	y, _ := r.matrixOf(r.Out(0), channels)
	on := Operands{In: Address(x), Weights: weights, Bias: e.shift, Residual: Address(r.Residual()), Out: Address(y)}
	p := Product{
		Batch: 1, M: x.Dim(0), N: y.Dim(1), K: x.Dim(1), Bias: e.shift != 0, Relu: e.relu(), TF32: tf32, Alignment: alignmentOf(on),
		In: Matrix{Type: x.Type(), Step: x.Stride(0)}, Weights: Matrix{Type: x.Type(), Step: x.Dim(1), Transposed: true}, Out: Matrix{Type: y.Type(), Step: y.Stride(0)},
	}
	if r.Residual() != nil {
		residual, _ := r.matrixOf(r.Residual(), channels)
		p.Residual = Matrix{Type: y.Type(), Step: residual.Stride(0)}
	}
	done := r.solve(p, rows, on, e)
	if done {
		e.finishClamp(r)
	}
	return done
}

// batchedProduct has cuBLASLt multiply two tensors, copying one that it cannot read as it lies.
func (r *Recorder) batchedProduct(tf32 bool) bool {
	left, right, out := std.MatMul{}.Matrices(r.In(0).Window(), r.In(1).Window(), r.Out(0).Window())
	last := out.Rank() - 1
	if left.Size() == 0 {
		return false
	}
	describe := func(t *tensor.Tensor) (m Matrix, ok bool) {
		batch := tensor.Strided(t.Shape()[:last-1], t.Window().Strides()[:last-1], 0)
		tensor.Merge(&batch)
		rows, columns := t.Dim(-2), t.Dim(-1)
		m = Matrix{Type: t.Type(), Step: t.Stride(-2), BatchStep: batch.Strides()[0]}
		if batch.Size() == 1 {
			m.BatchStep = 0
		}
		if columns > 1 && t.Stride(-1) != 1 {
			m.Transposed, m.Step, rows, columns = true, t.Stride(-1), columns, rows
		}
		if rows == 1 {
			m.Step = columns
		}
		return m, batch.Rank() == 1 && m.Step >= columns && (!m.Transposed || columns == 1 || t.Stride(-2) == 1)
	}
	operand := func(t *tensor.Tensor) (Matrix, Pointer) {
		if _, ok := describe(t); !ok {
			dense := r.scratchTensor(t.Type(), tensor.RowMajor(t.Shape()...))
			r.Copy(dense, t)
			t = dense
		}
		m, _ := describe(t)
		return m, Address(t)
	}
	var on Operands
	p := Product{Batch: out.Shape()[:last-1].Size(), M: out.Shape()[last-1], N: out.Shape()[last], K: left.Shape()[last], TF32: tf32}
	p.In, on.In = operand(r.In(0).View(left))
	p.Weights, on.Weights = operand(r.In(1).View(right))
	p.Out, on.Out = operand(r.Out(0))
	p.Alignment = alignmentOf(on)
	return r.Library(p, on)
}

// directProduct gives each result a thread of its own.
func (r *Recorder) directProduct(w *tensor.Tensor, e epilogue) {
	x, y, p := r.In(0), r.Out(0), &program{r: r}
	grid, batch := p.eachOf(y, 1), coordinates(y.Rank())
	row, column := []string{}, []string{}
	if w.Rank() > 1 {
		batch, column = batch[:len(batch)-1], batch[len(batch)-1:]
	}
	if x.Rank() > 1 {
		batch, row = batch[:len(batch)-1], batch[len(batch)-1:]
	}
	element := func(t *tensor.Tensor, at ...string) string {
		return "*" + p.at(t, slices.Concat(batch[len(batch)-(t.Rank()-len(at)):], at)...)
	}
	startSum(p, w)
	term := e.term(element(x, slices.Concat(row, []string{"k"})...), element(w, slices.Concat([]string{"k"}, column)...), w)
	p.line("for (int k = 0; k < %s; k++) sum += %s;", p.number(x.Dim(-1)), term)
	e.store(p, "sum", y.Rank()-1)
	p.launch("direct_product", grid)
}
