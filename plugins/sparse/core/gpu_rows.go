package core

import (
	_ "embed" // for the CUDA source
	"fmt"

	"github.com/bevrt/bevrt/accel/gpu"
	"github.com/bevrt/bevrt/tensor"
)

//go:embed kernels/rows.cu
var rowsSource string

// GPU implements [gpu.Operator].
func (p Permute) GPU(b *gpu.Build) (gpu.Kernel, error) {
	if !b.In(0).Dim(1).Static() {
		return nil, nil
	}
	b.In(0).Storage, b.Out(0).Storage = b.In(0).Stored, b.In(0).Stored
	return padded(b, func(r *gpu.Recorder) {
		in, out := r.In(0), r.Out(0)
		width := gpu.Width(1, in, out)
		unit := fmt.Sprintf("Vector<%s, %d>", gpu.TypeName(in.Type()), width)
		r.Launch(gpu.Instance(rowsSource, "permute", unit), gpu.Threads(in.Size()/width), out, in, r.In(1), r.Extent(in, 0), in.Dim(1)/width, p.Back)
	})
}

// GPU implements [gpu.Operator].
func (d Densify) GPU(b *gpu.Build) (gpu.Kernel, error) {
	if d.Shape.Size() == 0 || len(d.Shape) == 0 {
		return nil, nil
	}
	last := len(d.Extents) - 1
	dense := struct {
		axes             int32
		extents, strides [tensor.MaxRank]int32
	}{axes: int32(last)}
	order, window, _ := d.layout()
	for i, axis := range d.Perm {
		dense.extents[axis], dense.strides[axis] = int32(d.Extents[axis]), int32(window.Strides()[i])
	}
	b.Out(0).Layout.Order = order
	b.Follow(b.Out(0), b.In(0))
	return padded(b, func(r *gpu.Recorder) {
		features, coords, out := r.In(0), r.In(1), r.Out(0)
		rows, ownerBytes := r.Extent(coords, 0), 4*d.Extents[:last].Size()
		owners := r.Scratch(ownerBytes)
		r.Fill(owners, 0, ownerBytes)
		r.Fill(gpu.Address(out), 0, out.Extent().Size())
		r.Launch(gpu.Instance(rowsSource, "claim_cells", coords), gpu.Threads(rows.Capacity()), owners, coords, rows, dense, r.Fault(nil))
		// Neighbouring threads write neighbouring memory: one row's channels or, in planes, successive rows.
		lanes, grid := 32, gpu.Threads(32*rows.Capacity())
		if dense.strides[last] > 32 {
			lanes, grid = 1, gpu.Threads(rows.Capacity())
			grid.Blocks[1] = min(gpu.Ceil(d.Extents[last], 16), 64)
		}
		r.Launch(gpu.Instance(rowsSource, "scatter_rows", out, features, coords, lanes), grid, out, features, coords, owners, rows, dense)
	})
}
