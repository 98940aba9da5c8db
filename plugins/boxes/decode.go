// Package boxes turns a detection head's codes into 3D boxes and removes the duplicates.
//
// Boxes travel as float32 [M,11], one [Row] each, best score first. A head has a few hundred,
// so the reference kernels are the only ones that a CPU needs; they allocate nothing.
package boxes

import (
	"cmp"
	"fmt"
	"math"
	"slices"

	"github.com/bevrt/bevrt/graph"
	"github.com/bevrt/bevrt/ops"
	"github.com/bevrt/bevrt/tensor"
)

// Row is one box. Its centre is at mid-height, and Yaw, in [−π, π], turns +x
// counter-clockwise onto the length axis.
type Row struct {
	Center, Size [3]float32 // Size is length, width, height
	Yaw          float32
	Velocity     [2]float32
	Score, Class float32
}

// Columns is the number of values in a [Row].
const Columns = 11

// Rows views a tensor of boxes.
func Rows(t *tensor.Tensor) []Row { return tensor.Cast[Row](tensor.Data[float32](t)) }

// Decode makes boxes from P proposals: codes float32 [10,P], scores float32 [P] and classes
// int64 [P]. The rows of the codes are x and y in cells, z, three logarithms of sizes, the sine
// and cosine of an angle, and a velocity. Equal scores keep their order. A code or score that is
// not finite is an error: the network has overflowed, and dropping its boxes would hide that.
type Decode struct {
	// A centre is Origin + code·Cell. A box is dropped if that is farther than Limit along an
	// axis, or if its size overflows.
	Origin, Cell [2]float32
	Limit        [3]float32
	// MinScore is the lowest score that is kept.
	MinScore float32
	// MinYawNorm has, for each class, the shortest (sine, cosine) that is kept.
	MinYawNorm []float32
	// WidthFirst reads sizes as width, length, height, and an angle r as the yaw −r − π/2,
	// which is the convention of mmdetection3d before its version 1.
	WidthFirst bool
}

func (Decode) String() string { return "DecodeBoxes" }

// Infer bounds the boxes by the proposals.
func (Decode) Infer(c *ops.Check) error {
	c.Arity(3, 3)
	c.Input(0, tensor.Float32, "[10,P]")
	c.Input(1, tensor.Float32, "[P]")
	c.Input(2, tensor.Int64, "[P]")
	c.Output(0, tensor.Float32, c.AtMost(c.Named("P")), graph.Fixed(Columns))
	return c.Err()
}

// Reference defines the result.
func (d Decode) Reference(c *ops.Call) error {
	codes, scores, kept := ops.Input[float32](c, 0), ops.Input[float32](c, 1), Rows(c.Out(0))[:0]
	for i, class := range ops.Input[int64](c, 2) {
		if class < 0 || class >= int64(len(d.MinYawNorm)) {
			return fmt.Errorf("proposal %d has class %d, but there are %d classes", i, class, len(d.MinYawNorm))
		}
		var code [10]float32
		for k := range code {
			code[k] = codes[k*len(scores)+i]
		}
		if notFinite(scores[i]) || slices.ContainsFunc(code[:], notFinite) {
			return fmt.Errorf("the network's proposal %d is not finite", i)
		}
		if scores[i] < d.MinScore || math.Hypot(float64(code[6]), float64(code[7])) < float64(d.MinYawNorm[class]) {
			continue
		}
		if box := d.box(code); d.accepts(&box) {
			box.Score, box.Class = scores[i], float32(class)
			kept = append(kept, box)
		}
	}
	slices.SortStableFunc(kept, func(a, b Row) int { return cmp.Compare(b.Score, a.Score) })
	return c.Shrink(0, len(kept), Columns)
}

func (d *Decode) box(code [10]float32) Row {
	if d.WidthFirst {
		code[3], code[4], code[6], code[7] = code[4], code[3], -code[7], -code[6]
	}
	box := Row{
		Center:   [3]float32{d.Origin[0] + code[0]*d.Cell[0], d.Origin[1] + code[1]*d.Cell[1], code[2]},
		Yaw:      float32(math.Atan2(float64(code[6]), float64(code[7]))),
		Velocity: [2]float32(code[8:]),
	}
	for axis := range box.Size {
		box.Size[axis] = float32(math.Exp(float64(code[3+axis])))
	}
	return box
}

func (d *Decode) accepts(box *Row) bool {
	for axis, at := range box.Center {
		if max(at, -at) > d.Limit[axis] || notFinite(box.Size[axis]) {
			return false
		}
	}
	return true
}

func notFinite(v float32) bool { return v-v != 0 }
