package cpu

import (
	"math"

	"github.com/bevrt/bevrt/internal/simd"
	"github.com/bevrt/bevrt/ops"
	"github.com/bevrt/bevrt/ops/std"
	"github.com/bevrt/bevrt/tensor"
)

func suppressionKernel(b *Build, op std.NonMaxSuppression) ops.Kernel {
	isa := b.ISA
	return ops.KernelFunc(func(c *ops.Call) error {
		s := ops.State[survivors](c)
		s.isa = isa
		for i := range s.sides {
			s.sides[i] = ops.Scratch[float32](c, c.In(0).Dim(1))
		}
		return op.Select(c, s)
	})
}

// survivors holds each coordinate of the kept boxes in a list of its own.
type survivors struct {
	isa   ISA
	sides [4][]float32
}

func (s *survivors) Reset() {
	for i := range s.sides {
		s.sides[i] = s.sides[i][:0]
	}
}

func (s *survivors) Admit(b std.Box, limit float32) bool {
	box := [4]float32{float32(b.Low[0]), float32(b.Low[1]), float32(b.High[0]), float32(b.High[1])}
	if len(s.sides[0]) > 0 && simd.LargestOverlap(s.isa, box, &s.sides) > limit {
		return false
	}
	for i, coordinate := range box {
		s.sides[i] = append(s.sides[i], coordinate)
	}
	return true
}

func roiAlignKernel(b *Build, op std.RoiAlign) ops.Kernel {
	if op.Mode == "max" || b.In(1).Type != tensor.Float32 {
		return nil
	}
	layout := ops.Layout{Order: tensor.ChannelsLast(4), Slack: ops.Pitched}
	b.In(0).Layout, b.Out(0).Layout = layout, layout
	isa := b.ISA
	return ops.KernelFunc(func(c *ops.Call) error {
		j := roiAlign{isa: isa, in: c.In(0), out: c.Out(0), images: c.Ints(2), bins: ops.Scratch[[2]std.Bins](c, c.In(1).Dim(0))}
		if err := std.Positions(j.images, j.in.Shape(), 0); err != nil {
			return err
		}
		if err := op.Divide(c, j.bins); err != nil {
			return err
		}
		return For(c, len(j.bins)*op.Height, j)
	})
}

// roiAlign is a loop over the rows of bins of every region.
type roiAlign struct {
	isa     ISA
	in, out *tensor.Tensor
	images  []int
	bins    [][2]std.Bins
}

func (j *roiAlign) Do(w *Worker, index int) {
	region, line := index/j.out.Dim(2), index%j.out.Dim(2)
	rows, columns := j.bins[region][0], j.bins[region][1]
	height, width, across := j.in.Dim(2), j.in.Dim(3), max(int(columns.Samples), 1)
	coordinate := func(b std.Bins, bin, sample, extent int) float32 {
		if x, near := b.Point(bin, sample, extent); near && b.Samples > 0 {
			return float32(x)
		}
		return float32(math.NaN())
	}
	s := NewSampler(w, j.isa, j.out.Dim(3)*across)
	for i := range s.X {
		s.X[i], s.Weight[i] = coordinate(columns, i/across, i%across, width), float32(1/max(rows.Samples*columns.Samples, 1))
	}
	for sample := range max(int(rows.Samples), 1) {
		fill(j.isa, s.Y, coordinate(rows, line, sample, height))
		s.Locate(len(s.X), height, width)
		s.Sample(PixelRows(j.out, region, line*j.out.Dim(3), 0), PixelRows(j.in, j.images[region], 0, 0), j.in.Dim(1), across, sample > 0)
	}
}
