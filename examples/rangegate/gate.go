// Package rangegate is a worked example of a plugin: one operator, whose output size depends on the
// data, with kernels for the CPU and for CUDA. docs/plugins.md walks through it.
package rangegate

import (
	"slices"

	"github.com/bevrt/bevrt/ops"
	"github.com/bevrt/bevrt/tensor"
)

// Def binds [Gate] to its ONNX domain and name. Pass it to bevrt.WithOps.
var Def = ops.Define[Gate]("example.lidar", "RangeGate")

// fields is the length of a point: x, y, z and intensity.
const fields = 4

// Gate keeps the points within Radius metres of the sensor on the ground plane.
// It maps rows of (x, y, z, intensity) from [N,4] to [M,4], M ≤ N, in their order.
type Gate struct {
	Radius float32 `attr:"radius,required"`
}

// Infer checks the input and bounds the output, once for every device.
func (g Gate) Infer(c *ops.Check) error {
	c.Arity(1, 1)
	c.Require(g.Radius >= 0, `attribute "radius" must not be negative`)
	points := c.Input(0, tensor.Float32, "[N,4]")
	c.Output(0, tensor.Float32, c.AtMost(points.Dim(0)), points.Dim(1))
	return c.Err()
}

// Reference defines the result; faster kernels are tested against it.
func (g Gate) Reference(c *ops.Call) error {
	kept := g.appendKept(ops.Output[float32](c, 0)[:0], ops.Input[float32](c, 0))
	return c.Shrink(0, len(kept)/fields, fields)
}

func (g Gate) appendKept(kept, points []float32) []float32 {
	for p := range slices.Chunk(points, fields) {
		if g.keeps(p) {
			kept = append(kept, p...)
		}
	}
	return kept
}

// keeps rounds each square, so that every device agrees on a point at the boundary.
func (g Gate) keeps(p []float32) bool {
	return float32(p[0]*p[0])+float32(p[1]*p[1]) <= g.Radius*g.Radius
}
