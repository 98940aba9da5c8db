package core

import (
	_ "embed" // for the CUDA source
	"fmt"

	"github.com/bevrt/bevrt/accel/gpu"
	"github.com/bevrt/bevrt/tensor"
)

//go:embed kernels/maps.cu
var mapsSource string

func mapsFunction(name string) gpu.Function { return gpu.Function{Source: mapsSource, Name: name} }

// padded returns a kernel that takes its row counts from the device.
func padded(b *gpu.Build, record func(r *gpu.Recorder)) (gpu.Kernel, error) {
	b.Padded()
	return gpu.KernelFunc(func(r *gpu.Recorder) error {
		record(r)
		return nil
	}), nil
}

func narrowed(axes Axes) (small [MaxRank]int32) {
	for axis, value := range axes {
		small[axis] = int32(value)
	}
	return small
}

// space is the kernels' Space.
func (g *Grid) space() any {
	return struct {
		rank, batch   int32
		shape, origin [MaxRank]int32
		groups        int32
	}{int32(g.Rank), int32(g.Batch), narrowed(g.Shape), narrowed(g.Origin), int32(g.groups())}
}

// launcher returns the function that runs a kernel for every site and tap. The kernel's
// parameters end with the sites, their number, and the stepping.
func (s stepping) launcher(b *gpu.Build) func(r *gpu.Recorder, name string, sites *tensor.Tensor, first ...any) {
	offsets := make([][MaxRank]int32, len(s.Offsets))
	for tap, offset := range s.Offsets {
		offsets[tap] = narrowed(offset)
	}
	const tapsPerThread = 9
	table := b.Upload(tensor.Vector(tensor.Cast[int32](offsets)...))
	walk := fmt.Sprintf("Walk<%d, %d, %d, %d, %d, %d>", tapsPerThread, s.To.Rank, s.Divide[0], s.Divide[1], s.Divide[2], s.Divide[3])
	return func(r *gpu.Recorder, name string, sites *tensor.Tensor, first ...any) {
		grid := gpu.Threads(sites.Dim(0))
		grid.Blocks[1] = gpu.Ceil(len(offsets), tapsPerThread)
		r.Launch(gpu.Instance(mapsSource, name, walk), grid, append(first, sites, r.Extent(sites, 0), s.To.space(), narrowed(s.Multiply), table, len(offsets))...)
	}
}

// buildIndex clears an index, lets mark set its cells, and completes it. If sites is not nil, it lists them.
func (g *Grid) buildIndex(r *gpu.Recorder, index, sites *tensor.Tensor, mark func()) {
	const threads = 512
	r.Fill(gpu.Address(index), 0, g.groups()*groupCells/8)
	mark()
	grid := gpu.Blocks(gpu.Ceil(g.groups(), threads), threads)
	totals := r.Scratch(4 * grid.Blocks[0])
	r.Launch(mapsFunction("count_groups"), grid, totals, index, g.groups())
	r.Launch(mapsFunction("rank_groups"), grid, index, sites, r.Extent(sites, 0), totals, g.groups(), g.width())
	if sites != nil {
		r.Launch(mapsFunction("locate_sites"), gpu.Threads(sites.Dim(0)), sites, r.Extent(sites, 0), g.space())
	}
}

func (o occupy) GPU(b *gpu.Build) (gpu.Kernel, error) {
	return padded(b, func(r *gpu.Recorder) {
		coords, index := r.In(0), r.Out(0)
		o.Grid.buildIndex(r, index, nil, func() {
			r.Launch(mapsFunction("mark_sites"), gpu.Threads(coords.Dim(0)), index, coords, r.Extent(coords, 0), o.Grid.space(), r.Fault(nil))
		})
	})
}

func (a arrange) GPU(b *gpu.Build) (gpu.Kernel, error) {
	return padded(b, func(r *gpu.Recorder) { // after a fault some rows stay unwritten, and their readers check them
		coords := r.In(0)
		r.Launch(mapsFunction("arrange"), gpu.Threads(coords.Dim(0)), r.Out(0), r.Out(1), coords, r.In(1), r.Extent(coords, 0), a.Grid.space())
	})
}

func (o reach) GPU(b *gpu.Build) (gpu.Kernel, error) {
	launch := o.Stepping.launcher(b)
	return padded(b, func(r *gpu.Recorder) {
		o.Stepping.To.buildIndex(r, r.Out(1), r.Out(0), func() { launch(r, "mark_reached", r.In(0), r.Out(1)) })
	})
}

func (l lookUp) GPU(b *gpu.Build) (gpu.Kernel, error) {
	launch := l.Stepping.launcher(b)
	return padded(b, func(r *gpu.Recorder) { launch(r, "look_up", r.In(0), r.Out(0), r.In(1), r.Extent(r.In(2), 0)) })
}
