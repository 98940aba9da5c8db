package std

import (
	"fmt"

	"github.com/bevrt/bevrt/ops"
	"github.com/bevrt/bevrt/tensor"
)

// maxUnpool scatters values to the flat positions that MaxPool reported, in a tensor of zeros.
type maxUnpool struct {
	KernelShape []int `attr:"kernel_shape,required"`
	Strides     []int `attr:"strides"`
	Pads        []int `attr:"pads"`
}

func (m maxUnpool) Expand(p ops.Patch) error {
	b, in, err := rankedOperands(p, 2, 3)
	if err != nil {
		return err
	}
	x, positions, spatial := in[0], in[1], len(m.KernelShape)
	if x.Rank() != spatial+2 || len(m.Strides) != 0 && len(m.Strides) != spatial || len(m.Pads) != 0 && len(m.Pads) != 2*spatial {
		return fmt.Errorf("kernel_shape, strides and pads do not all suit an input of shape %v", x.Shape)
	}
	windows := unpoolPositions{Kernel: []int{1, 1}, Strides: []int{1, 1}, Pads: []int{0, 0}}
	extra := []int{0, 0}
	for axis, kernel := range m.KernelShape {
		stride, pad := at(m.Strides, axis, 1), at(m.Pads, axis, 0)
		windows.Kernel, windows.Strides, windows.Pads = append(windows.Kernel, kernel), append(windows.Strides, stride), append(windows.Pads, pad)
		extra = append(extra, kernel-stride-pad-at(m.Pads, spatial+axis, 0))
	}
	shape := b.plus(b.binary(Mul, b.Add(Shape{}, x), b.ints(windows.Strides...)), b.ints(extra...))
	if in[2] != nil {
		positions, shape = b.Add(windows, positions, in[2], shape), in[2]
	}
	blank := b.Add(Expand{}, b.Const(tensor.New(x.Type)), shape)
	return b.result(b.reshapeTo(b.Add(ScatterElements{}, b.reshape(blank, -1), b.reshape(positions, -1), b.reshape(x, -1)), shape))
}

// unpoolPositions takes positions, the output's shape and the default shape. MaxPool counts positions
// in the first shape, and ONNX's own example counts them in the second. Each must lie in the window
// that it came from, which tells the two apart. The result counts them in the output.
type unpoolPositions struct{ Kernel, Strides, Pads []int } // for every axis

func (unpoolPositions) String() string { return "MaxUnpool" }

func (u unpoolPositions) Infer(c *ops.Check) error {
	positions := c.Input(0, tensor.Int64, "")
	c.Require(positions.Rank() == len(u.Kernel), "the positions and the values differ in rank")
	c.Input(1, tensor.Int64, "[R]")
	c.Input(2, tensor.Int64, "[R]")
	c.Like(0, positions)
	return c.Err()
}

func (u unpoolPositions) Reference(c *ops.Call) error {
	out, given, inferred := ops.Output[int64](c, 0), tensor.Shape(c.Ints(1)), tensor.Shape(c.Ints(2))
	copy(out, ops.Input[int64](c, 0))
	for axis, extent := range inferred {
		if extent > given[axis] {
			return nil
		}
	}
	if u.inWindows(c.In(0), given) || !u.inWindows(c.In(0), inferred) {
		return nil
	}
	var place [tensor.MaxRank]int
	for i, position := range out {
		inferred.Unravel(int(position), place[:])
		out[i] = 0
		for axis, extent := range given {
			out[i] = out[i]*int64(extent) + int64(place[axis])
		}
	}
	return nil
}

// inWindows reports whether every position, counted in a shape, lies in its own window.
func (u unpoolPositions) inWindows(positions *tensor.Tensor, shape tensor.Shape) bool {
	if shape.Validate() != nil {
		return false
	}
	var window, place [tensor.MaxRank]int
	for _, position := range tensor.Data[int64](positions) {
		if position < 0 || position >= int64(shape.Size()) {
			return false
		}
		shape.Unravel(int(position), place[:])
		for axis, kernel := range u.Kernel {
			if tap := place[axis] - window[axis]*u.Strides[axis] + u.Pads[axis]; tap < 0 || tap >= kernel {
				return false
			}
		}
		positions.Shape().Next(window[:len(u.Kernel)])
	}
	return true
}
