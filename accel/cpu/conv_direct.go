package cpu

import (
	"fmt"
	"math"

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
	weights   []Panels // for each group, with the taps of all phases in turn
	pointwise *Weights // if there is one group and one tap
}

type phase struct {
	position triple
	firstTap int
	taps     []triple // where each lies in the input, from the point and before padding
}

func newDirectConv(b *Build, c *convolution, matrices []Matrix) (ops.Kernel, error) {
	k := &directConv{convolution: c, depthwise: c.groups > 1 && c.inputs == 1 && c.outputs == 1}
	order := k.arrangeTaps()
	for group := range matrices {
		matrices[group].tapOrder = order
	}
	if k.groups == 1 && len(k.phases) == 1 && len(order) == 1 {
		weights, err := PackWeights(b, matrices[0])
		k.pointwise, k.weights = &weights, []Panels{weights.panels}
		return k, err
	}
	if k.depthwise {
		matrices = matrices[:1]
		matrices[0].N, matrices[0].NStride = c.groups, c.kernel.size()
	}
	var err error
	k.weights, err = packAll(b, matrices)
	return k, err
}

// arrangeTaps sets the phases, and returns the filter's taps in their order.
func (k *directConv) arrangeTaps() (order []int) {
	period := triple{1, 1, 1}
	if k.transposed {
		period = k.stride
	}
	k.phases = make([]phase, period.size())
	members := make([][]int, len(k.phases))
	for tap := range k.kernel.size() {
		at, number := k.kernel.unravel(tap), 0
		for axis := range at {
			at[axis] *= k.dilation[axis]
			if k.transposed {
				number, at[axis] = number*period[axis]+at[axis]%period[axis], -(at[axis] / period[axis])
			}
		}
		k.phases[number].taps, members[number] = append(k.phases[number].taps, at), append(members[number], tap)
	}
	for i := range k.phases {
		k.phases[i].position, k.phases[i].firstTap = period.unravel(i), len(order)
		order = append(order, members[i]...)
	}
	return order
}

type directJob struct {
	*directConv
	in, out, residual pixels
	read, write       mapping // before the offsets of a tap, and of a phase
	split             split
}

func (k *directConv) Run(c *ops.Call) error {
	j := directJob{directConv: k, in: pixelsOf(c.In(0)), out: pixelsOf(c.Out(0)), residual: pixelsOf(c.Residual())}
	batch, pads := c.In(0).Dim(0), k.pads(c)
	if most := batch * max(j.in.extent.size(), j.out.extent.size()); most > math.MaxInt32 {
		return fmt.Errorf("the batch has %d pixels, above the limit of %d", most, math.MaxInt32)
	}
	j.read = mapping{step: triple{1, 1, 1}, image: j.in.extent}
	j.write = mapping{grid: j.out.extent, step: triple{1, 1, 1}, image: j.out.extent}
	for axis, pad := range pads {
		stride := k.stride[axis]
		if !k.transposed {
			j.read.step[axis], j.read.offset[axis] = stride, -pad
			continue
		}
		late := (pad%stride + stride) % stride // the phases of the first point that are cropped
		j.read.offset[axis] = (pad - late) / stride
		j.write.grid[axis], j.write.step[axis], j.write.offset[axis] = Blocks(j.out.extent[axis]+late, stride), stride, -late
	}
	j.read.grid = j.write.grid
	depth, columns := Blocks(k.kernel.size(), len(k.phases))*k.inputs, k.outputs
	if k.depthwise {
		columns = k.groups
	}
	j.split = newSplit(k.isa, Threads(c), len(k.phases), batch*j.read.grid.size(), depth*len(k.weights), columns, k.weights[0].Width, rowsFor(depth, columns))
	if k.pointwise != nil {
		j.split.skipZeros(k.pointwise, j.in.rows(0, nil, 0), batch*j.in.extent.size(), k.inputs)
	}
	return For(c, j.split.tasks()*len(k.phases), j)
}

func (j *directJob) Do(w *Worker, index int) {
	p := &j.phases[index%len(j.phases)]
	row, rows, column, columns := j.split.task(index / len(j.phases))
	g := Gemm{M: rows, N: columns, K: j.inputs, Taps: len(p.taps), TapStep: rows}
	if len(p.taps) == 0 {
		g.K = 0
	}
	sources, targets := j.read.index(w, row, rows, p.taps...), j.write.index(w, row, rows, p.position)
	for group, weights := range j.weights {
		channel := group*j.outputs + column
		g.B = weights.From(p.firstTap*j.inputs, column)
		g.C, g.Residual = j.out.rows(row, targets, channel), j.residual.rows(row, targets, channel)
		j.finishing.apply(&g, channel)
		if j.depthwise && g.K > 0 {
			g.A = j.in.rows(row, sources, channel)
			g.RunDepthwise(j.isa)
			continue
		}
		g.A = j.in.rows(row, sources, group*j.inputs)
		if j.pointwise != nil {
			j.split.multiply(&g, j.pointwise, column, Scratch[float32](w, j.pointwise.room(rows, g.K)))
			continue
		}
		g.Next = g.B.Data
		g.Run(j.isa)
	}
}

// index lists the pixels of count points under each shift, or returns nil if those are the points.
func (m mapping) index(w *Worker, first, count int, shifts ...triple) []int32 {
	base, index := m.offset, Scratch[int32](w, count*len(shifts))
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
