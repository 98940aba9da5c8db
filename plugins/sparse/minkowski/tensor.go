package minkowski

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"slices"

	"github.com/bevrt/bevrt/plugins/sparse"
	"github.com/bevrt/bevrt/plugins/sparse/core"
	"github.com/bevrt/bevrt/tensor"
)

// Tensor is features [N, C] at distinct coordinates.
type Tensor struct {
	Coords, Features *tensor.Tensor
	// Stride is the tensor stride, for each axis or for all. It defaults to 1.
	Stride []int

	known map[core.Axes]*tensor.Tensor // the coordinates at each tensor stride on the way here
}

// Conv describes a layer. Its lists are like a [Region]'s.
type Conv struct {
	Cross                    bool
	Kernel, Dilation, Stride []int
	// Transposed divides the tensor stride by Stride, where a forward layer multiplies it.
	Transposed bool
	// Weights is [K, Cin, Cout], in the order of the region's taps. Bias is optional.
	Weights, Bias *tensor.Tensor
}

// Conv applies a layer. If the output's tensor stride has been seen on the way to t, the output
// has those coordinates. Otherwise it has, ascending, t's rounded down to the new stride or, for a
// transposed layer, the union of their regions.
func (t Tensor) Conv(r *sparse.Runner, c Conv) (Tensor, error) {
	from, to, err := c.strides(t)
	if err != nil {
		return Tensor{}, err
	}
	rank := t.Coords.Dim(1) - 1
	out := Tensor{Stride: to[:rank], known: map[core.Axes]*tensor.Tensor{}}
	maps.Copy(out.known, t.known)
	out.known[from] = t.Coords
	region := Region{Cross: c.Cross, Kernel: c.Kernel, Dilation: c.Dilation, TensorStride: from[:rank]}
	if c.Transposed {
		region.TensorStride = out.Stride
	}
	err = r.Do(func(s *core.Script) (err error) {
		if out.Coords = out.known[to]; out.Coords == nil {
			if out.Coords, err = c.newCoords(s, t.Coords, region, to); err != nil {
				return err
			}
		}
		m, err := link(s, t.Coords, out.Coords, region, c.Transposed)
		if err != nil {
			return err
		}
		x, weights, bias := s.Widen("features", t.Features), s.Widen("weights", c.Weights), c.Bias
		if bias != nil {
			bias = s.Widen("biases", bias)
		}
		if y := m.To.Leave(s, m.Convolve(s, core.TapsInOut, m.From.Enter(s, x), weights, bias)); s.Err() == nil {
			out.Features = s.Cast(y, t.Features.Type())
		}
		return nil
	})
	if err != nil {
		return Tensor{}, err
	}
	return out, nil
}

// strides returns the tensor strides before and after the layer.
func (c Conv) strides(t Tensor) (from, to core.Axes, err error) {
	_, rank, coordsErr := rowsOf(t.Coords)
	own, ownErr := core.Geometry{Kernel: []int{1}, Stride: t.Stride}.Window(rank)
	layer, layerErr := core.Geometry{Kernel: []int{1}, Stride: c.Stride}.Window(rank)
	if err := cmp.Or(coordsErr, ownErr, layerErr); err != nil {
		return from, to, err
	}
	for axis, stride := range layer.Stride[:rank] {
		switch current := own.Stride[axis]; {
		case c.Transposed && current%stride != 0:
			return from, to, fmt.Errorf("the stride %v does not divide the tensor stride %v", c.Stride, own.Stride[:rank])
		case c.Transposed:
			to[axis] = current / stride
		case current*stride > math.MaxInt32:
			return from, to, fmt.Errorf("the tensor stride on axis %d would be past int32", axis)
		default:
			to[axis] = current * stride
		}
	}
	return own.Stride, to, nil
}

func (c Conv) newCoords(s *core.Script, coords *tensor.Tensor, region Region, stride core.Axes) (_ *tensor.Tensor, err error) {
	if c.Transposed {
		coords, err = region.Iterate(coords)
	} else {
		coords, err = roundDown(coords, stride)
	}
	if err != nil {
		return nil, err
	}
	grid, err := enclose(coords)
	if err != nil {
		return nil, err
	}
	sites := s.AddN(core.Unique{Grid: grid}, 3, coords)[0]
	return sites, s.Err()
}

func roundDown(coords *tensor.Tensor, stride core.Axes) (*tensor.Tensor, error) {
	rounded := coords.Clone()
	for row := range slices.Chunk(tensor.Data[int32](rounded), coords.Dim(1)) {
		for axis, c := range row[1:] {
			down := int(c) - (int(c)%stride[axis]+stride[axis])%stride[axis]
			if down < math.MinInt32 {
				return nil, fmt.Errorf("coordinate %d rounds down past int32", c)
			}
			row[1+axis] = int32(down)
		}
	}
	return rounded, nil
}
