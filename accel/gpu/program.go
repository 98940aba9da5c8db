package gpu

import (
	"cmp"
	_ "embed"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/bevrt/bevrt/ops"
	"github.com/bevrt/bevrt/tensor"
)

//go:embed kernels/arithmetic.cuh
var arithmeticSource string

// program is a function generated for the exact shapes and strides of one launch, so that
// its index arithmetic is all by constants. Nothing of the user's text goes into it.
type program struct {
	r       *Recorder
	library string // source that it calls, besides arithmetic.cuh
	params  []string
	args    []any
	body    strings.Builder
}

// line adds a line to the function's body.
func (p *program) line(format string, args ...any) {
	fmt.Fprintf(&p.body, "  "+format+"\n", args...)
}

// param adds a parameter and returns its name.
func (p *program) param(typ string, arg any) string {
	name := fmt.Sprint("p", len(p.params))
	p.params, p.args = append(p.params, typ+" "+name), append(p.args, arg)
	return name
}

// number spells an extent or a stride. Where shapes vary from run to run, one that may
// be a count is a parameter, so that a new shape seldom needs a new function.
func (p *program) number(n int) string {
	const small = 64
	if p.r.varies && n > small && n&(n-1) != 0 {
		return p.param("int", n)
	}
	return strconv.Itoa(n)
}

// pointer adds a parameter for a tensor's first element.
func (p *program) pointer(t *tensor.Tensor) string { return p.param(TypeName(t.Type())+"*", t) }

func (p *program) launch(name string, grid Grid) {
	source := fmt.Sprintf("%s%s\n__global__ void %s(%s) {\n%s}\n", arithmeticSource, p.library, name, strings.Join(p.params, ", "), &p.body)
	p.r.Launch(Function{source, name}, grid, p.args...)
}

// axis is one axis of a walk over several tensors at once.
type axis struct {
	Extent
	strides []int
	name    string // of its coordinate
}

func (a axis) padded() bool { return a.count != 0 }

// axesOf returns the axes of t, with coordinates c0, c1, ..., and each window's strides.
func (r *Recorder) axesOf(t *tensor.Tensor, windows ...tensor.Window) []axis {
	axes := make([]axis, t.Rank())
	for i := range axes {
		axes[i] = axis{Extent: r.Extent(t, i), name: fmt.Sprint("c", i)}
		for _, w := range windows {
			axes[i].strides = append(axes[i].strides, w.Strides()[i])
		}
	}
	return axes
}

// inMemoryOrder sorts axes as the first tensor lies, outermost first.
func inMemoryOrder(axes []axis) []axis {
	weight := func(a axis) int {
		if a.capacity == 1 {
			return math.MaxInt
		}
		return a.strides[0]
	}
	return slices.SortedStableFunc(slices.Values(axes), func(a, b axis) int { return cmp.Compare(weight(b), weight(a)) })
}

// merged joins neighbouring axes that every tensor steps through as one, and drops those of length 1.
func merged(axes []axis) (joined []axis) {
	for _, a := range axes {
		last := len(joined) - 1
		switch {
		case a.capacity == 1 && !a.padded():
		case last >= 0 && !a.padded() && slices.EqualFunc(joined[last].strides, a.strides, func(outer, inner int) bool { return outer == inner*a.Capacity() }):
			joined[last].Extent, joined[last].strides = joined[last].Times(a.Capacity()), a.strides
		default:
			joined = append(joined, a)
		}
	}
	return joined
}

func sizeOfAxes(axes []axis) int {
	size := 1
	for _, a := range axes {
		size *= a.Capacity()
	}
	return size
}

// unravel declares the coordinates of a position, which counts steps of width along the
// last axis. It returns the condition under which they lie outside the true extents.
func (p *program) unravel(position string, axes []axis, width int) (outside string) {
	if len(axes) == 0 {
		return position + " > 0"
	}
	var conditions []string
	below := 1
	for i, a := range slices.Backward(axes) {
		steps, coordinate := a.Capacity()/width, fmt.Sprintf("%s / uint32(%s)", position, p.number(below))
		if i > 0 { // the outermost extent stays out of the source, which then serves every capacity
			coordinate += " % " + p.number(steps)
		}
		p.line("const int %s = %s * %d;", a.name, coordinate, width)
		if i == 0 || a.padded() {
			conditions = append(conditions, a.name+" >= "+p.param("Extent", a.Extent))
		}
		below, width = below*max(steps, 1), 1
	}
	return strings.Join(conditions, " || ")
}

// each gives one thread to every width elements of the axes, and returns the grid.
func (p *program) each(axes []axis, width int) Grid {
	p.line("if (%s) return;", p.unravel("thread_index()", axes, width))
	return Threads(sizeOfAxes(axes) / width)
}

// eachOf is each over the elements of a tensor as they lie, with coordinates c0, c1, ...
func (p *program) eachOf(t *tensor.Tensor, width int) Grid {
	return p.each(inMemoryOrder(p.r.axesOf(t, *t.Window())), width)
}

// offset is the expression for where tensor i of a walk is at the current coordinates.
func (p *program) offset(axes []axis, i int) string {
	terms := "0"
	for _, a := range axes {
		if a.strides[i] != 0 && a.capacity > 1 {
			terms += fmt.Sprintf(" + %s * %s", a.name, p.number(a.strides[i]))
		}
	}
	return terms
}

// at is the expression for the address of t's element at the given coordinates.
func (p *program) at(t *tensor.Tensor, coordinates ...string) string {
	return p.atWindow(t, t.Window(), coordinates...)
}

func (p *program) atWindow(t *tensor.Tensor, w *tensor.Window, coordinates ...string) string {
	terms := p.pointer(t)
	for i, stride := range w.Strides() {
		if stride != 0 && w.Shape()[i] > 1 {
			terms += fmt.Sprintf(" + (%s) * %s", coordinates[i], p.number(stride))
		}
	}
	return "(" + terms + ")"
}

// coordinates names those of the first axes.
func coordinates(rank int) (names []string) {
	for i := range rank {
		names = append(names, fmt.Sprint("c", i))
	}
	return names
}

// innermost returns the axis along which t's elements are closest.
func (r *Recorder) innermost(t *tensor.Tensor) int {
	axes := r.axesOf(t, *t.Window())
	last := inMemoryOrder(axes)[len(axes)-1]
	return slices.IndexFunc(axes, func(a axis) bool { return a.name == last.name })
}

// computeType is the C++ type in which elements stored as t are worked on.
func computeType(t tensor.Type) string {
	if tensor.Halves.Has(t) {
		return "float"
	}
	return TypeName(t)
}

func floatLiteral(f float32) string { return fmt.Sprintf("__uint_as_float(%#xu)", math.Float32bits(f)) }

// literal spells the first element of a host tensor exactly.
func literal(t *tensor.Tensor) string {
	switch typ := t.Type(); {
	case typ == tensor.Float64:
		return fmt.Sprintf("__longlong_as_double(%#xull)", math.Float64bits(tensor.Data[float64](t)[0]))
	case tensor.Floats.Has(typ):
		return floatLiteral(float32(tensor.Values[float64](first(t))[0]))
	default:
		return fmt.Sprintf("%s(%#xull)", TypeName(typ), tensor.Values[uint64](first(t))[0])
	}
}

func first(t *tensor.Tensor) *tensor.Tensor {
	return t.View(tensor.Strided(nil, nil, t.Window().Offset()))
}

// anyStrides lets operands lie as they do.
func anyStrides(operands ...*ops.Operand) {
	for _, operand := range operands {
		if operand != nil {
			operand.Layout.Slack = ops.Strided
		}
	}
}

// onHost asks for shapes and axes in host memory.
func onHost(operands ...*ops.Operand) {
	for _, operand := range operands {
		if operand != nil {
			operand.OnHost = true
		}
	}
}

// scratchTensor returns a tensor in scratch memory that lies as w does.
func (r *Recorder) scratchTensor(typ tensor.Type, w tensor.Window) *tensor.Tensor {
	size := w.Span() * typ.Size()
	return r.tensorAt(r.Scratch(size), typ, w)
}

func (r *Recorder) tensorAt(address Pointer, typ tensor.Type, w tensor.Window) *tensor.Tensor {
	t := new(tensor.Tensor)
	t.Bind(typ, w, r.stream.device.storage(address, w.Span()*typ.Size()))
	return t
}
