package camera

import (
	_ "embed"

	"github.com/bevrt/bevrt/accel/gpu"
	"github.com/bevrt/bevrt/tensor"
)

//go:embed camera.cu
var source string

// preparing is the kernel's Preparing.
type preparing struct {
	source, filled, size [2]int32
	mean, deviation      [3]float32
}

// pictures is the kernel's Pictures.
type pictures struct {
	bytes [8]gpu.Pointer
	sizes [8]gpu.Extent
}

// GPU takes pictures of any number of bytes, and writes them as a first layer reads them.
func (p Prepare) GPU(b *gpu.Build) (gpu.Kernel, error) {
	b.Padded()
	b.Narrow(b.Out(0))
	var s preparing
	var taps [2]gpu.Pointer
	for i, a := range []Axis{p.Y, p.X} {
		table := make([]Tap, a.Filled)
		for at := range table {
			table[at] = a.Tap(at)
		}
		taps[i] = b.Upload(tensor.Vector(tensor.Cast[byte](table)...))
		s.source[i], s.filled[i], s.size[i] = int32(a.Source), int32(a.Filled), int32(a.Size)
	}
	s.mean, s.deviation = p.Mean, p.Std
	return gpu.KernelFunc(func(r *gpu.Recorder) error {
		var some pictures
		formats, out, all := r.In(0), r.Out(0), r.Inputs()[1:]
		for first := 0; first < len(all); first += len(some.bytes) {
			grid := gpu.Threads(p.X.Size * p.Y.Size)
			grid.Blocks[1] = min(len(some.bytes), len(all)-first)
			for i, picture := range all[first:][:grid.Blocks[1]] {
				some.bytes[i], some.sizes[i] = gpu.Address(picture), r.Extent(picture, 0)
			}
			from := func(t *tensor.Tensor) *tensor.Tensor { return t.View(t.Window().Slice(0, first, 1, 1)) }
			r.Launch(gpu.Instance(source, "prepare", out, p.FixedPoint), grid, from(out), from(formats), some, taps[0], taps[1], s, r.Fault(nil))
		}
		return nil
	}), nil
}

// Positions implements [gpu.Positional].
func (Depth) Positions() []int { return []int{0, 1} }

// GPU implements [gpu.Operator].
func (d Depth) GPU(b *gpu.Build) (gpu.Kernel, error) {
	b.In(0).Padded = true
	drawing := struct {
		width, height int32
		scale, origin [2]float32
	}{int32(d.Width), int32(d.Height), d.Scale, d.Origin}
	return gpu.KernelFunc(func(r *gpu.Recorder) error {
		points, matrices, out := r.In(0), r.In(1), r.Out(0)
		owners := r.Scratch(4 * out.Size())
		eachCamera := func(threads int) gpu.Grid {
			grid := gpu.Threads(threads)
			grid.Blocks[1] = out.Dim(0)
			return grid
		}
		r.Fill(owners, 0xff, 4*out.Size())
		r.Launch(gpu.Function{Source: source, Name: "claim_pixels"}, eachCamera(points.Dim(0)), owners, points, r.Extent(points, 0), points.Dim(1), matrices, drawing)
		r.Launch(gpu.Function{Source: source, Name: "draw_depths"}, eachCamera(d.Width*d.Height), out, owners, d.Width*d.Height, points, points.Dim(1), matrices)
		return nil
	}), nil
}
