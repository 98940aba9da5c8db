package cpu

import (
	"math"

	"github.com/bevrt/bevrt/internal/simd"
	"github.com/bevrt/bevrt/ops"
	"github.com/bevrt/bevrt/ops/std"
	"github.com/bevrt/bevrt/tensor"
)

// poolKernel takes the mean if one is given, and otherwise the maximum. Its vectors run along the
// channels, or along the rows of a planar input whose window moves one step at a time.
func poolKernel(b *Build, op std.Pool, mean *std.AveragePool) ops.Kernel {
	x := b.In(0)
	layout := ops.Layout{Slack: ops.Rows}
	// The windows at the ends of a row go one by one, which costs more than a transposition unless rows are long.
	const longRow = 64 // windows
	shape, width := x.Window.Shape(), op.KernelShape[len(op.KernelShape)-1]
	planar := layout.Fits(&x.Window) && (len(op.Strides) == 0 || op.Strides[len(op.Strides)-1] == 1) &&
		(x.Dim(1).Static() && shape[1] < lineValues/2 || shape[len(shape)-1] >= longRow*width)
	if b.Out(1) != nil { // places count the elements of a dense input
		layout, planar = ops.Layout{}, true
	}
	if !planar {
		layout.Order = tensor.ChannelsLast(x.Rank())
	}
	x.Layout, b.Out(0).Layout = layout, layout
	isa := b.ISA
	return ops.KernelFunc(func(c *ops.Call) error {
		j := pooling{isa: isa, mean: mean, in: c.In(0), out: c.Out(0), places: ops.Output[int64](c, 1), geometry: op.Geometry(c.In(0).Shape()), planes: 1, channels: c.In(0).Dim(1)}
		if planar {
			j.planes, j.channels = j.channels, 1
		}
		g := &j.geometry
		j.rows = j.in.Dim(0) * j.planes * g[std.Depth].Out * g[std.Height].Out
		// Neighbouring rows share input, so they stay on one thread while there are enough tasks.
		j.rowsPerTask = max(perTask(max(g[std.Width].In, g[std.Width].Out)*j.channels), min(8, j.rows/(8*Threads(c))))
		return For(c, Blocks(j.rows, j.rowsPerTask), j)
	})
}

// pooling is a loop over the rows of the output.
type pooling struct {
	isa               ISA
	mean              *std.AveragePool
	in, out           *tensor.Tensor
	places            []int64 // optional
	geometry          std.Geometry
	planes, channels  int // one of them is 1
	rows, rowsPerTask int
}

// spatialStrides are a tensor's steps along the axes of a geometry.
func spatialStrides(t *tensor.Tensor) (strides [3]int) {
	spatial := t.Window().Strides()[2:]
	copy(strides[len(strides)-len(spatial):], spatial)
	return strides
}

func (j *pooling) Do(w *Worker, index int) {
	d, h, span := &j.geometry[std.Depth], &j.geometry[std.Height], &j.geometry[std.Width]
	from, to := spatialStrides(j.in), spatialStrides(j.out)
	offsets := Scratch[int](w, min(d.Kernel, d.In)*min(h.Kernel, h.In)*min(span.Kernel, span.In))
	// Between these outputs the window lies wholly inside the row, so they go in one call.
	inside, _ := span.Outputs(0)
	_, outside := span.Outputs(span.Kernel - 1)
	var at [4]int
	for row, end := Block(j.rows, j.rowsPerTask, index); row < end; row++ {
		tensor.Shape{j.in.Dim(0), j.planes, d.Out, h.Out}.Unravel(row, at[:])
		z, y := at[2], at[3]
		dst := tensor.Data[float32](j.out)[j.out.Window().At(at[:2]...)+z*to[std.Depth]+y*to[std.Height]:]
		for x, count := 0, 1; x < span.Out; x, count = x+count, 1 {
			if x == inside {
				count = max(1, outside-inside)
			}
			taps := simd.Taps{
				Fn: simd.Max, Offsets: j.window(offsets[:0], j.in.Window().At(at[:2]...), from, z, y, x), Scale: 1,
				Count: count, N: j.channels, DstStep: to[std.Width], SrcStep: span.Stride * from[std.Width],
			}
			if j.mean != nil {
				taps.Fn, taps.Scale = simd.Add, 1/max(1, float32(j.mean.Count(*d, z))*float32(j.mean.Count(*h, y))*float32(j.mean.Count(*span, x)))
			}
			switch {
			case j.places != nil:
				j.findLargest(dst[x:][:count], j.places[row*span.Out+x:], &taps, j.in.Window().At(at[:2]...))
			case len(taps.Offsets) == 0:
				j.fillEmpty(dst[x*taps.DstStep:], &taps)
			default:
				taps.Run(j.isa, dst[x*taps.DstStep:], tensor.Data[float32](j.in))
			}
		}
	}
}

// window appends the places of an output's taps that are inside the input.
func (j *pooling) window(offsets []int, plane int, strides [3]int, z, y, x int) []int {
	d, h, w := &j.geometry[std.Depth], &j.geometry[std.Height], &j.geometry[std.Width]
	firstY, endY := h.Taps(y)
	firstX, endX := w.Taps(x)
	for kz, endZ := d.Taps(z); kz < endZ; kz++ {
		for ky := firstY; ky < endY; ky++ {
			row := plane + d.Source(z, kz)*strides[std.Depth] + h.Source(y, ky)*strides[std.Height]
			for kx := firstX; kx < endX; kx++ {
				offsets = append(offsets, row+w.Source(x, kx)*strides[std.Width])
			}
		}
	}
	return offsets
}

// findLargest also gives the places of the maxima, in a plane that starts at the given one.
func (j *pooling) findLargest(dst []float32, places []int64, t *simd.Taps, plane int) {
	src := tensor.Data[float32](j.in)
	for i := range dst {
		best, place := float32(math.Inf(-1)), plane-1
		for _, offset := range t.Offsets {
			best = max(best, src[i*t.SrcStep+offset])
		}
		for k := len(t.Offsets) - 1; k >= 0; k-- { // the first of equals, but the last NaN
			at := i*t.SrcStep + t.Offsets[k]
			if math.IsNaN(float64(src[at])) {
				place = at
				break
			}
			if math.Float32bits(src[at]+0) == math.Float32bits(best+0) { // a comparison of integers takes no branch
				place = at
			}
		}
		dst[i], places[i] = best, int64(place)
	}
}

// fillEmpty writes the outputs whose windows hold only padding.
func (j *pooling) fillEmpty(dst []float32, t *simd.Taps) {
	empty := []float32{0}
	if j.mean == nil {
		empty[0] = float32(math.Inf(-1))
	}
	simd.Move(j.isa, dst, simd.Grid{Row: t.DstStep, Column: 1}, empty, simd.Grid{}, t.Count, t.N)
}
