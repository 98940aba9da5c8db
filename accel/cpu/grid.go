package cpu

import (
	"math"

	"github.com/bevrt/bevrt/ops"
	"github.com/bevrt/bevrt/ops/std"
	"github.com/bevrt/bevrt/tensor"
)

// gridBlock is the number of output pixels in a piece of work.
const gridBlock = 256

// gridKernel samples whole pixels of channels-last images, linearly or at the nearest.
func gridKernel(b *Build, op std.GridSample) ops.Kernel {
	if b.In(0).Rank() != 4 || b.In(1).Type != tensor.Float32 || op.Mode == "cubic" {
		return nil
	}
	if area, ok := b.In(0).Shape[2:].Size().Int(); !ok || area > math.MaxInt32 {
		return nil
	}
	pixels, isa := ops.Layout{Order: tensor.ChannelsLast(4), Slack: ops.Pitched}, b.ISA
	b.In(0).Layout, b.In(1).Layout.Slack, b.Out(0).Layout = pixels, ops.Strided, pixels
	return ops.KernelFunc(func(c *ops.Call) error {
		area := c.Out(0).Dim(2) * c.Out(0).Dim(3)
		return For(c, c.Out(0).Dim(0)*Blocks(area, gridBlock), gridJob{op, isa, c.In(0), c.In(1), c.Out(0), area})
	})
}

type gridJob struct {
	op               std.GridSample
	isa              ISA
	image, grid, out *tensor.Tensor
	area             int // of one output image
}

func (j *gridJob) Do(w *Worker, index int) {
	blocks := Blocks(j.area, gridBlock)
	n, channels, height, width := index/blocks, j.image.Dim(1), j.image.Dim(2), j.image.Dim(3)
	from, to := Block(j.area, gridBlock, index%blocks)
	s, grid, strides := NewSampler(w, j.isa, to-from), tensor.Data[float32](j.grid), j.grid.Window().Strides()
	columns := j.out.Dim(3)
	line, x := n*strides[0]+from/columns*strides[1], from%columns
	for i := range to - from {
		s.X[i], s.Y[i], s.Weight[i] = grid[line+x*strides[2]], grid[line+x*strides[2]+strides[3]], 1
		if x++; x == columns {
			line, x = line+strides[1], 0
		}
	}
	j.op.Sources(s.X, width)
	j.op.Sources(s.Y, height)
	s.Locate(to-from, height, width)
	dst, image := PixelRows(j.out, n, from, 0), PixelRows(j.image, n, 0, 0)
	if j.op.Mode != "nearest" {
		s.Sample(dst, image, channels, 1, false)
		return
	}
	// A whole position is its own first corner. The others must not be read: they may hold NaN.
	image.Index = s.index
	blend := Blend{Count: to - from, Terms: 1, Columns: channels, Src: image, Dst: dst, Weights: s.Weight}
	blend.Run(j.isa)
}
