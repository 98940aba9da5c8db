package cpu

import (
	"cmp"
	"fmt"
	"math"

	"github.com/bevrt/bevrt/internal/simd"
	"github.com/bevrt/bevrt/ops"
)

// directConv is a convolution, plain or transposed, as a product whose rows are found by index.
//
// It walks a grid of points. At each, every phase reads the input through its taps and writes one
// output pixel. A plain convolution has one phase and the output is the grid; a transposed one has
// a phase for each position within a stride.
type directConv struct {
	*convolution
	phases    []phase
	depthwise bool
	narrow    *Narrow // if set, the input is narrowed once, for all taps
}

type phase struct {
	position triple
	taps     []triple  // where each lies in the input, from the point and before padding
	members  []int     // the number of each in the filter
	weights  []Weights // for each group
}

func newDirectConv(b *Build, c *convolution, groups []Matrix) (ops.Kernel, error) {
	k := &directConv{convolution: c, phases: c.arrangeTaps(), depthwise: c.depthwise()}
	if k.depthwise {
		groups = groups[:1]
	}
	format := simd.Floats
	if c.groups == 1 && c.kernel.size() > 1 {
		format = b.format(c.kernel.size(), c.inputs, c.outputs)
	}
	for i := range k.phases {
		p := &k.phases[i]
		for _, m := range groups {
			m = k.part(m, p)
			narrow, err := packNarrow(b, m, format)
			weights := narrow.weights()
			if k.narrow = cmp.Or(k.narrow, narrow); narrow == nil && err == nil {
				weights, err = PackWeights(b, m)
			}
			if err != nil {
				return nil, err
			}
			p.weights = append(p.weights, weights)
		}
	}
	return k, nil
}

// part returns what a phase needs of a group's filters. If they are depthwise, the first group stands for all.
func (k *directConv) part(m Matrix, p *phase) Matrix {
	if k.depthwise {
		m.N, m.NStride = k.groups, k.kernel.size()
	}
	if m.tapOrder, m.Taps = p.members, len(p.taps); m.Taps == 0 {
		m.K = 0
	}
	return m
}

// arrangeTaps deals the filter's taps out to phases.
func (c *convolution) arrangeTaps() []phase {
	period := triple{1, 1, 1}
	if c.transposed {
		period = c.stride
	}
	phases := make([]phase, period.size())
	for i := range phases {
		phases[i].position = period.unravel(i)
	}
	for tap := range c.kernel.size() {
		at, number := c.kernel.unravel(tap), 0
		for axis := range at {
			at[axis] *= c.dilation[axis]
			if c.transposed {
				number, at[axis] = number*period[axis]+at[axis]%period[axis], -(at[axis] / period[axis])
			}
		}
		p := &phases[number]
		p.taps, p.members = append(p.taps, at), append(p.members, tap)
	}
	return phases
}

// lightChannels is the width below which a 1×1 convolution does little but move its data.
const lightChannels = 128

type directJob struct {
	*directConv
	in, out, residual pixels
	read, write       mapping // before the offsets of a tap, and of a phase
	split             split
	byTap             bool
}

func (k *directConv) Run(c *ops.Call) error {
	j := directJob{directConv: k, in: pixelsOf(c.In(0)), out: pixelsOf(c.Out(0)), residual: pixelsOf(c.Residual())}
	batch := c.In(0).Dim(0)
	if err := checkPixels(batch, j.in.extent, j.out.extent); err != nil {
		return err
	}
	j.read, j.write = k.mappings(j.in.extent, j.out.extent, k.pads(c))
	depth, columns := Blocks(k.kernel.size(), len(k.phases))*k.inputs, k.outputs
	if k.depthwise {
		columns = k.groups
	}
	j.split = newSplit(k.phases[0].weights[0].grain(k.isa, columns), Threads(c), len(k.phases), batch*j.read.grid.size(), depth*len(k.phases[0].weights), columns, rowsFor(depth, columns))
	j.byTap = k.phases[0].weights[0].narrow == nil && k.skipsPadding(j.out.extent)
	if k.groups == 1 && len(k.phases) == 1 && k.kernel.size() == 1 {
		j.split.skipZeros(&k.phases[0].weights[0], j.in.rows(0, nil, 0), batch*j.in.extent.size(), k.inputs)
	}
	if k.narrow != nil {
		narrowed, err := k.narrow.Input(c, j.in.rows(0, nil, 0), batch*j.in.extent.size(), k.inputs)
		if err != nil {
			return err
		}
		j.in.data, j.in.pitch = narrowed.Data, narrowed.Stride
	}
	if k.kernel.size() == 1 && min(k.inputs, k.outputs) < lightChannels {
		return forBands(c, j.split.tasks()*len(k.phases), j)
	}
	return For(c, j.split.tasks()*len(k.phases), j)
}

// checkPixels refuses images whose pixels an index cannot count.
func checkPixels(batch int, in, out triple) error {
	if most := batch * max(in.size(), out.size()); most > math.MaxInt32 {
		return fmt.Errorf("the batch has %d pixels, above the limit of %d", most, math.MaxInt32)
	}
	return nil
}

// mappings returns where each point of the grid reads and writes, before the offsets of a tap and of a phase.
func (c *convolution) mappings(in, out, pads triple) (read, write mapping) {
	read = mapping{step: triple{1, 1, 1}, image: in}
	write = mapping{grid: out, step: triple{1, 1, 1}, image: out}
	for axis, pad := range pads {
		stride := c.stride[axis]
		if !c.transposed {
			read.step[axis], read.offset[axis] = stride, -pad
			continue
		}
		late := (pad%stride + stride) % stride // the phases of the first point that are cropped
		read.offset[axis] = (pad - late) / stride
		write.grid[axis], write.step[axis], write.offset[axis] = Blocks(out[axis]+late, stride), stride, -late
	}
	read.grid = write.grid
	return read, write
}

func (j *directJob) Do(w *Worker, index int) {
	p := &j.phases[index%len(j.phases)]
	row, rows, column, columns := j.split.task(index / len(j.phases))
	g := Gemm{M: rows, N: columns, K: j.inputs, Taps: len(p.taps), TapStep: rows}
	if len(p.taps) == 0 {
		g.K = 0
	}
	sources, targets := j.read.index(w, row, rows, p.taps...), j.write.index(w, row, rows, p.position)
	var room []float32
	for group := range p.weights {
		weights, channel := &p.weights[group], group*j.outputs+column
		g.C, g.Residual = j.out.rows(row, targets, channel), j.residual.rows(row, targets, channel)
		j.finishing.apply(&g, channel)
		if j.depthwise && g.K > 0 {
			g.A, g.B = j.in.rows(row, sources, channel), weights.panels.From(0, column)
			g.RunDepthwise(j.isa)
			continue
		}
		g.A = j.in.rows(row, sources, group*j.inputs)
		if j.byTap {
			j.multiplyByTap(w, g, weights, column)
			continue
		}
		if j.narrow != nil && g.K > 0 {
			g.Next = weights.panels.From(0, column).Data
			g.RunNarrow(weights.narrow, 0, column)
			continue
		}
		if size := weights.room(rows, g.Taps*g.K); size > len(room) {
			room = Scratch[float32](w, size)
		}
		j.split.multiply(&g, weights, column, room)
	}
}

// index lists the pixels of count points under each shift, or returns nil if those are the points.
// The list has the spare capacity that the kernels for levels need.
func (m mapping) index(w *Worker, first, count int, shifts ...triple) []int32 {
	base, index := m.offset, Scratch[int32](w, count*len(shifts)+simd.LevelRows)[:count*len(shifts)]
	for i, shift := range shifts {
		m.offset = triple{base[0] + shift[0], base[1] + shift[1], base[2] + shift[2]}
		if len(shifts) == 1 && m.identity() {
			return nil
		}
		m.fill(index[i*count:][:count], first)
	}
	if len(shifts) == 0 {
		return nil
	}
	return index
}
