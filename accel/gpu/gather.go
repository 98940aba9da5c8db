package gpu

import (
	"fmt"
	"slices"

	"github.com/bevrt/bevrt/ops/std"
	"github.com/bevrt/bevrt/tensor"
)

// index declares name as a checked position along an axis of t, read from an address.
func (p *program) index(name, address string, t *tensor.Tensor, axis int) {
	extent := p.r.Extent(t, axis)
	fault := p.r.Fault(func(index int64) error { return fmt.Errorf("index %d is out of range for axis %d", index, axis) })
	p.line("const int %s = checked(*%s, %s, %s);", name, address, p.param("Extent", extent), p.param("Fault", fault))
}

// tuple declares the positions along width axes of t, from first on, that a row of indices holds.
func (p *program) tuple(indices *tensor.Tensor, row []string, t *tensor.Tensor, first int) (names []string) {
	for i := range indices.Dim(-1) {
		names = append(names, fmt.Sprint("i", i))
		p.index(names[i], p.at(indices, append(slices.Clip(row), fmt.Sprint(i))...), t, first+i)
	}
	return names
}

// moving sets up a kernel that only moves the elements of input 0.
func moving(b *Build) {
	b.Follow(b.Out(0), b.In(0))
	anyStrides(append(slices.Clip(b.Inputs), b.Out(0))...)
}

// gathering records a kernel whose locate gives input 0's coordinates for each output.
// If whole is set, the last axis is moved whole, and so in vectors.
func gathering(name string, whole bool, locate func(p *program, x, indices *tensor.Tensor, at []string) []string) Kernel {
	return KernelFunc(func(r *Recorder) error {
		x, y, p, width := r.In(0), r.Out(0), &program{r: r}, 1
		if whole && r.Extent(y, -1).count == 0 {
			width = min(Width(-1, x), Width(-1, y))
		}
		grid, at := p.eachOf(y, width), coordinates(y.Rank())
		if from := locate(p, x, r.In(1), at); x.Size() > 0 {
			p.line("%s values[%d];", computeType(x.Type()), width)
			p.line("load(values, %s);", p.at(x, from...))
			p.line("store(%s, values);", p.at(y, at...))
		}
		p.launch(name, grid)
		return nil
	})
}

func gatherKernel(b *Build, op std.Gather) Kernel {
	b.Padded()
	moving(b)
	axis := std.Axis(op.Axis, b.In(0).Rank())
	return gathering("gather", axis < b.In(0).Rank()-1, func(p *program, x, indices *tensor.Tensor, at []string) []string {
		end := axis + indices.Rank()
		p.index("i", p.at(indices, at[axis:end]...), x, axis)
		return slices.Concat(at[:axis], []string{"i"}, at[end:])
	})
}

// padElements pads a node unless only a check of the true extents shows that its indices fit in its data.
func padElements(b *Build, along int) {
	for axis, d := range b.In(1).Shape {
		if other := b.In(0).Dim(axis); axis != along && d != other && (!d.Static() || !other.Static()) {
			return
		}
	}
	b.Padded()
}

func gatherElementsKernel(b *Build, op std.GatherElements) Kernel {
	axis := std.Axis(op.Axis, b.In(0).Rank())
	padElements(b, axis)
	moving(b)
	b.Out(0).Layout.Order = b.In(0).Window.Order()
	return gathering("gather_elements", false, func(p *program, x, indices *tensor.Tensor, at []string) []string {
		p.index("i", p.at(indices, at...), x, axis)
		return slices.Replace(slices.Clone(at), axis, axis+1, "i")
	})
}

func gatherNDKernel(b *Build, op std.GatherND) Kernel {
	b.Padded()
	moving(b)
	rows := b.In(1).Rank() - 1
	return gathering("gather_tuples", b.Out(0).Rank() > rows, func(p *program, x, indices *tensor.Tensor, at []string) []string {
		return slices.Concat(at[:op.BatchDims], p.tuple(indices, at[:rows], x, op.BatchDims), at[rows:])
	})
}

func tileKernel(b *Build) Kernel {
	moving(b)
	onHost(b.In(1))
	return gathering("tile", false, func(p *program, x, _ *tensor.Tensor, at []string) (from []string) {
		for axis, c := range at {
			from = append(from, c+" % "+p.number(x.Dim(axis)))
		}
		return from
	})
}

// scattering records a scatter that overwrites, in which the last of several updates wins as
// on the CPU. A first launch finds that one for each place, over the leading axes of the data
// and of the indices; a second writes the whole output.
func scattering(b *Build, placeAxes, updateAxes int, locate func(p *program, x, indices *tensor.Tensor, at []string) []string) Kernel {
	moving(b)
	b.Follow(b.Out(0), b.In(2))
	return KernelFunc(func(r *Recorder) error {
		x, indices, updates, y := r.In(0), r.In(1), r.In(2), r.Out(0)
		winners, numbers := r.scratchTensor(tensor.Int32, tensor.RowMajor(x.Shape()[:placeAxes]...)), tensor.RowMajor(indices.Shape()[:updateAxes]...)
		r.Fill(Address(winners), 0xff, winners.Extent().Size())
		if numbers.Size() > 0 {
			p, axes := &program{r: r}, r.axesOf(indices)[:updateAxes]
			grid := p.each(axes, 1)
			p.line("atomicMax(%s, int(thread_index()));", p.at(winners, locate(p, x, indices, coordinates(updateAxes))...))
			p.launch("find_last_updates", grid)
		}
		p, width, at := &program{r: r}, 1, coordinates(y.Rank())
		if placeAxes < y.Rank() {
			width = min(Width(-1, y), Width(-1, updates))
		}
		grid := p.eachOf(y, width)
		var from []string
		for axis, extent := range numbers.Shape() {
			from = append(from, fmt.Sprintf("winner / %s %% %s", p.number(numbers.Strides()[axis]), p.number(max(extent, 1))))
		}
		p.line("%s values[%d];", computeType(y.Type()), width)
		p.line("if (int winner = *%s; winner >= 0) load(values, %s);", p.at(winners, at...), p.at(updates, append(from, at[placeAxes:]...)...))
		p.line("else EACH(%d) values[e] = %s[e * %s];", width, p.at(x, at...), p.number(x.Stride(-1)))
		p.line("store(%s, values);", p.at(y, at...))
		p.launch("scatter", grid)
		return nil
	})
}

// Scatters that add or multiply are left to the CPU, which applies them in a fixed order.

func scatterNDKernel(b *Build, op std.ScatterND) Kernel {
	width, fixed := b.In(1).Dim(-1).Int()
	if _, joins := op.Reduction.Fn(); joins || !fixed || b.In(0).Rank() == 0 {
		return nil
	}
	b.Padded()
	return scattering(b, width, b.In(1).Rank()-1, func(p *program, x, indices *tensor.Tensor, at []string) []string {
		return p.tuple(indices, at, x, 0)
	})
}

func scatterElementsKernel(b *Build, op std.ScatterElements) Kernel {
	if _, joins := op.Reduction.Fn(); joins {
		return nil
	}
	rank := b.In(0).Rank()
	axis := std.Axis(op.Axis, rank)
	padElements(b, axis)
	return scattering(b, rank, rank, func(p *program, x, indices *tensor.Tensor, at []string) []string {
		p.index("i", p.at(indices, at...), x, axis)
		return slices.Replace(at, axis, axis+1, "i")
	})
}
