package gpu

import (
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/bevrt/bevrt/ops"
	"github.com/bevrt/bevrt/ops/std"
	"github.com/bevrt/bevrt/tensor"
)

// packable reports that a convolution has constant float32 filters that can be laid out for a routine.
func packable(b *Build) bool {
	w, bias := b.In(1), b.In(2)
	return w.Type == tensor.Float32 && w.Const != nil && w.Const.Size() > 0 && (bias == nil || bias.Const != nil)
}

// directKernel serves every convolution that no routine does.
func directKernel(b *Build, groups int, geometry func(x, w tensor.Shape) std.Geometry, transposed bool) Kernel {
	b.Follow(b.Out(0), b.AllInputs()...)
	b.Narrow(b.Out(0))
	anyStrides(append(slices.Clip(b.AllInputs()), b.Out(0))...)
	b.Out(0).Layout.Order = tensor.ChannelsLast(b.In(0).Rank())
	e := b.plainEpilogue()
	return KernelFunc(func(r *Recorder) error {
		r.directConv(r.In(1), r.In(2), groups, geometry(r.In(0).Shape(), r.In(1).Shape()), transposed, e)
		return nil
	})
}

func (r *Recorder) directConv(w, bias *tensor.Tensor, groups int, g std.Geometry, transposed bool, e epilogue) {
	x, y, p := r.In(0), r.Out(0), &program{r: r}
	grid, depth, filters := p.eachOf(y, 1), x.Dim(1)/groups, y.Dim(1)/groups
	startSum(p, w)
	at, taps := p.slide(spatial(g, x.Rank()), transposed)
	channel, filter := fmt.Sprintf("c1 / %d * %d + k", filters, depth), []string{"c1", "k"}
	if transposed {
		filter = []string{channel, fmt.Sprint("c1 % ", filters)}
	}
	term := e.term("*"+p.at(x, append([]string{"c0", channel}, at...)...), "*"+p.at(w, append(filter, taps...)...), w)
	p.line("for (int k = 0; k < %d; k++) sum += %s;", depth, term)
	if bias != nil {
		p.line("sum += *%s;", p.at(bias, "c1"))
	}
	e.store(p, "sum", 1)
	p.launch("direct_conv", grid)
}

// convolution is a packed [std.Conv] in one or two dimensions.
type convolution struct {
	std.Conv
	epilogue
	typ     tensor.Type
	shape   tensor.Shape // of the node's weights
	weights Pointer
	tf32    bool
	// An input whose channels do not fill the routines' vectors is regrouped first: blocks of
	// fold pixels become one, whose channels are padded to this number. Otherwise it is 0.
	channels int
	fold     [2]int
}

func convKernel(b *Build, op std.Conv) Kernel {
	x, w, y := b.In(0), b.In(1), b.Out(0)
	if !packable(b) || x.Rank() > 4 || w.Const.Size()/w.Const.Dim(0) < leastDepth && x.Stored == x.Type && op.Group == 1 {
		return directKernel(b, op.Group, op.Geometry, false)
	}
	order := tensor.ChannelsLast(x.Rank())
	b.Narrow(y, x)
	c := &convolution{Conv: op, typ: x.Storage, shape: slices.Clone(w.Const.Shape()), tf32: b.TF32(), epilogue: b.foldedEpilogue(b.In(2), w.Const.Dim(0))}
	packed, layout := b.packFilters(w, 0, order...), ops.Layout{Order: order}
	regroups := op.Group == 1 && c.shape[1]%perChunk(c.typ) != 0
	if !regroups && c.problem(x.Shape.Ints(2), y.Storage).pointwise() {
		layout.Slack = ops.Pitched
	}
	if b.rowsAlike(layout, x, y); regroups {
		packed = c.regroupFilters(packed)
		x.Storage, x.Layout = x.Stored, ops.Layout{Slack: ops.Strided}
	}
	c.weights = b.uploadFilters(packed, c.shape[0], c.typ, &c.epilogue)
	return c
}

func (c *convolution) problem(x tensor.Shape, out tensor.Type) Convolution {
	p := Convolution{Type: c.typ, OutType: out, Batch: x[0], Channels: x[1], Filters: c.shape[0], Groups: c.Group, Bias: c.shift != 0, Relu: c.relu(), TF32: c.tf32}
	g := c.Geometry(x, c.shape)
	for i, s := range g[std.Height:] {
		p.In[i], p.Out[i], p.Kernel[i], p.Stride[i], p.Dilation[i], p.PadBefore[i], p.PadAfter[i] = s.In, s.Out, s.Kernel, s.Stride, s.Dilation, s.PadBegin, s.PadEnd
	}
	return p
}

// regroupFilters chooses the regrouping, and returns channels-last filters to match. Folding
// a stride turns a first layer of 3 channels into one of 12 with a quarter of the taps.
func (c *convolution) regroupFilters(packed *tensor.Tensor) *tensor.Tensor {
	const mostFolded = 32
	p := c.problem(c.shape, c.typ) // for its attributes
	if c.fold = p.Stride; p.Dilation != [2]int{1, 1} || p.Channels*p.Stride[0]*p.Stride[1] > mostFolded {
		c.fold = [2]int{1, 1}
	}
	c.channels = roundUp(p.Channels*c.fold[0]*c.fold[1], perChunk(c.typ))
	out := tensor.New(tensor.Float32, p.Filters, Ceil(p.Kernel[0], c.fold[0]), Ceil(p.Kernel[1], c.fold[1]), c.channels)
	from, to := tensor.Data[float32](packed), tensor.Data[float32](out)
	for tap := range p.Filters * p.Kernel[0] * p.Kernel[1] {
		filter, y, x := tap/p.Kernel[1]/p.Kernel[0], tap/p.Kernel[1]%p.Kernel[0], tap%p.Kernel[1]
		at := out.Window().At(filter, y/c.fold[0], x/c.fold[1], (y%c.fold[0]*c.fold[1]+x%c.fold[1])*p.Channels)
		copy(to[at:], from[tap*p.Channels:][:p.Channels])
	}
	return out
}

// regroup writes the regrouped input, spatial padding included, and changes the problem to match.
func (c *convolution) regroup(r *Recorder, problem *Convolution) Pointer {
	x, before, width := r.In(0), *problem, perChunk(c.typ)
	problem.Channels, problem.PadBefore, problem.PadAfter = c.channels, [2]int{}, [2]int{}
	for i, fold := range c.fold {
		problem.Kernel[i], problem.Stride[i] = Ceil(before.Kernel[i], fold), before.Stride[i]/fold
		problem.In[i] = (before.Out[i]-1)*problem.Stride[i] + (problem.Kernel[i]-1)*before.Dilation[i] + 1
	}
	out, p := r.scratchTensor(c.typ, tensor.RowMajor(x.Dim(0), problem.In[0], problem.In[1], c.channels)), &program{r: r}
	grid, from := p.eachOf(out, width), []string{"c0", "channel", "y", "x"}
	if x.Rank() == 3 {
		from = slices.Delete(from, 2, 3)
	}
	p.line("float values[%d];", width)
	p.line("EACH(%d) {", width)
	p.line("  int pixel = (c3 + e) / %du, channel = (c3 + e) %% %[1]du;", before.Channels)
	p.line("  int y = c1 * %d + pixel / %d - %d, x = c2 * %[2]d + pixel %% %[2]d - %[4]d;", c.fold[0], c.fold[1], before.PadBefore[0], before.PadBefore[1])
	p.line("  values[e] = pixel < %d && uint32(y) < %d && uint32(x) < %d ? float(*%s) : %d;", c.fold[0]*c.fold[1], before.In[0], before.In[1], p.at(x, from...), c.zeroByte())
	p.line("}")
	p.line("store(%s, values);", p.at(out, coordinates(4)...))
	p.launch("regroup", grid)
	return Address(out)
}

func (c *convolution) Record(r *Recorder) error {
	x, y := r.In(0), r.Out(0)
	order, problem := tensor.ChannelsLast(x.Rank()), c.problem(x.Shape(), y.Type())
	problem.Residual = r.Residual() != nil
	if problem.pointwise() && c.channels == 0 && r.linear(1, c.weights, c.epilogue, c.tf32) {
		return nil
	}
	result := r.aligned(y, order, false)
	on := Operands{Weights: c.weights, Bias: c.shift, Residual: Address(r.aligned(r.Residual(), order, true)), Out: Address(result)}
	if c.channels != 0 {
		on.In = c.regroup(r, &problem)
	} else {
		on.In = Address(r.aligned(x, order, true))
	}
	switch {
	case x.Size() > 0 && r.solve(problem, Fixed(y.Size()/y.Dim(1)), on, c.epilogue):
		if result != y {
			r.Copy(y, result)
		}
		c.finishClamp(r)
	case c.channels == 0:
		r.directConv(r.tensorAt(c.weights, weightType(c.typ), tensor.Ordered(c.shape, order)), nil, c.Group, c.Geometry(x.Shape(), c.shape), false, c.epilogue)
	default:
		return errors.New("no routine can run this convolution")
	}
	return nil
}

// convTransposeKernel multiplies every pixel by all the taps at once, and then adds up what lands on each output.
func convTransposeKernel(b *Build, op std.ConvTranspose) Kernel {
	x, w, y := b.In(0), b.In(1), b.Out(0)
	typ := b.Half()
	if b.quantization != nil {
		typ = x.Type
	}
	if !packable(b) || op.Group != 1 || w.Const.Dim(0)%perChunk(typ) != 0 {
		return directKernel(b, op.Group, op.Geometry, true)
	}
	rank, shape := x.Rank(), slices.Clone(w.Const.Shape())
	order := tensor.ChannelsLast(rank)
	b.Narrow(y, x)
	b.Follow(nil, b.Residual)
	anyStrides(y, b.Residual)
	x.Layout, y.Layout.Order = ops.Layout{Order: order}, order
	e, tf32, columns := b.foldedEpilogue(b.In(2), shape[1]), b.TF32(), shape[1:].Size()
	ofTerms := epilogue{input: e.input, low: float32(math.Inf(-1)), high: float32(math.Inf(1))}
	if e.integer() {
		ofTerms.scale = b.vector(slices.Repeat([]float32{1}, columns), tensor.Float32)
	}
	weights := b.uploadFilters(b.packFilters(w, -2, slices.Concat(order[1:], order[:1])...), columns, typ, &ofTerms)
	return KernelFunc(func(r *Recorder) error {
		x, y, p := r.In(0), r.Out(0), &program{r: r}
		spans, termType := spatial(op.Geometry(x.Shape(), shape), rank), y.Type()
		if e.integer() || slices.ContainsFunc(spans, func(s std.Span) bool { return s.Reach() > s.Stride }) {
			termType = tensor.Float32 // these are sums of levels or, where the windows overlap, partial sums
		}
		terms := r.scratchTensor(termType, tensor.RowMajor(slices.Concat(x.Shape()[:1], x.Shape()[2:], shape[2:], shape[1:2])...))
		on := Operands{In: Address(x), Weights: weights, Out: Address(terms)}
		problem := Product{
			Batch: 1, M: x.Size() / shape[0], N: columns, K: shape[0], TF32: tf32, Alignment: alignmentOf(on),
			In: Matrix{Type: typ, Step: shape[0]}, Weights: Matrix{Type: typ, Step: shape[0], Transposed: true}, Out: Matrix{Type: termType, Step: columns},
		}
		if x.Size() == 0 || !r.solve(problem, Fixed(problem.M), on, ofTerms) {
			r.directConv(r.tensorAt(weights, weightType(typ), tensor.Ordered(shape, slices.Concat(order[1:], order[:1]))), nil, 1, op.Geometry(x.Shape(), shape), true, e)
			return nil
		}
		width, at, residual := min(Width(1, y), Width(-1, terms), 8), coordinates(rank), ""
		grid := p.eachOf(y, width)
		p.line("float x[%d], y[%[1]d] = {};", width)
		from, taps := p.slide(spans, true)
		p.line("{ load(x, %s); EACH(%d) y[e] += x[e]; }", p.at(terms, slices.Concat(at[:1], from, taps, at[1:2])...), width)
		if t := r.Residual(); t != nil {
			residual = fmt.Sprintf("%s[e * %d]", p.at(t, at...), t.Stride(1))
		}
		p.line("EACH(%d) y[e] = %s;", width, e.apply(p, "y[e]", "c1 + e", residual))
		p.line("store(%s, y);", p.at(y, at...))
		p.launch("overlap_add", grid)
		return nil
	})
}
