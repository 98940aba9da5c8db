package gpu

import (
	_ "embed"
	"errors"
	"slices"

	"github.com/bevrt/bevrt/ops"
	"github.com/bevrt/bevrt/ops/std"
	"github.com/bevrt/bevrt/tensor"
)

//go:embed kernels/transpose.cuh
var transposeSource string

// Copy converts src to dst, which have one shape and any strides. The whole of every
// extent is copied, padded or not, unless dst is one of the node's own tensors.
func (r *Recorder) Copy(dst, src *tensor.Tensor) { r.copyAlong(r.axesOf(dst), dst, src) }

func (r *Recorder) copyAlong(axes []axis, dst, src *tensor.Tensor) {
	if dst.Size() == 0 {
		return
	}
	const side, least = 64, 8
	joined := walk(axes, tensor.List{dst, src})
	across, last := slices.IndexFunc(joined, func(a axis) bool { return a.strides[1] == 1 }), len(joined)-1
	if across < 0 || across == last || joined[last].strides[0] != 1 || min(joined[across].capacity, joined[last].capacity) < least {
		r.mapElements("copy", dst, tensor.List{src}, axes, false, func(_ *program, values []string) string { return values[0] })
		return
	}
	// One block for each tile. The axis with fewer tiles varies fastest, so that neighbours share cache lines.
	rows, columns := joined[last], joined[across]
	tiled := func(a axis) axis {
		return axis{Fixed(Ceil(a.Capacity(), side)), []int{a.strides[0] * side, a.strides[1] * side}, a.name}
	}
	tiles := append(slices.Delete(slices.Clone(joined[:last]), across, across+1), tiled(rows), tiled(columns))
	if rows.capacity < columns.capacity {
		slices.Reverse(tiles[last-1:])
	}
	p := &program{r: r, library: transposeSource}
	p.line("if (%s) return;", p.unravel("blockIdx.x", tiles, 1))
	p.line("transpose_tile<%d, %d>(%s + %s, %s + %s, %s - %s * %d, %s - %s * %d, %s, %s);",
		widthAlong(joined, across, src, 1), widthAlong(joined, last, dst, 0), p.pointer(dst), p.offset(tiles, 0), p.pointer(src), p.offset(tiles, 1),
		p.param("Extent", rows.Extent), rows.name, side, p.param("Extent", columns.Extent), columns.name, side, p.number(rows.strides[1]), p.number(columns.strides[0]))
	p.launch("transpose", Blocks(sizeOfAxes(tiles), 256))
}

// copyKernel leaves the layouts and storage types to the planner.
func copyKernel(b *Build) Kernel {
	b.Padded()
	b.Follow(b.Out(0), b.In(0))
	anyStrides(b.In(0), b.Out(0))
	return KernelFunc(func(r *Recorder) error {
		r.Copy(r.Out(0), r.In(0))
		return nil
	})
}

// viewKernel copies views that the planner cannot leave in place.
func viewKernel(b *Build, op ops.Viewer) Kernel {
	b.Padded()
	anyStrides(b.In(0))
	onHost(b.Inputs[1:]...)
	for _, out := range b.Outputs {
		b.Follow(out, b.In(0))
	}
	return KernelFunc(func(r *Recorder) error {
		for i, out := range r.Outputs() {
			if out == nil || out.Size() == 0 {
				continue
			}
			w, ok := op.View(r.Call, i, r.In(0).Window())
			if !ok {
				return errors.New("its result is no view of its input")
			}
			r.Copy(out, r.In(0).View(w))
		}
		return nil
	})
}

// concatKernel joins small parts in one launch, and copies large ones each in the best way for it.
func concatKernel(b *Build, op std.Concat) Kernel {
	along, out := std.Axis(op.Axis, b.Out(0).Rank()), b.Out(0)
	if out.Dim(along).Static() {
		b.Padded()
	}
	b.Follow(out, b.Inputs...)
	out.Flexible = true
	anyStrides(append(slices.Clip(b.Inputs), out)...)
	out.Layout.Order = slices.MaxFunc(b.Inputs, func(x, y *ops.Operand) int { return x.Window.Span() - y.Window.Span() }).Window.Order()
	const smallSize, mostParts = 1 << 19, 16
	return KernelFunc(func(r *Recorder) error {
		out, start := r.Out(0), 0
		var parts, places tensor.List
		var starts []int
		for _, in := range r.Inputs() {
			place := out.View(out.Window().Slice(along, start, in.Dim(along), 1))
			if in.Size() > 0 && Address(in) != Address(place) { // otherwise its producer wrote it in place
				parts, places, starts = append(parts, in), append(places, place), append(starts, start)
			}
			start += in.Dim(along)
		}
		if len(parts) < 2 || len(parts) > mostParts || out.Size() > smallSize {
			for i, part := range parts {
				r.copyAlong(r.axesOf(part), places[i], part)
			}
			return nil
		}
		p := &program{r: r}
		grid, at := p.eachOf(out, 1), coordinates(out.Rank())
		p.line("auto y = %s;", p.at(out, at...))
		at[along] = "i"
		for i, part := range parts {
			p.line("if (uint32 i = c%d - %s; i < %s) *y = %s(*%s);", along, p.number(starts[i]), p.number(part.Dim(along)), TypeName(out.Type()), p.at(part, at...))
		}
		p.launch("concat", grid)
		return nil
	})
}
