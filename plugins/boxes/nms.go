package boxes

import (
	"math"
	"slices"

	"github.com/bevrt/bevrt/graph"
	"github.com/bevrt/bevrt/ops"
	"github.com/bevrt/bevrt/tensor"
)

// CircleNMS drops a box whose centre, seen from above, is nearer than Radius to that of an
// earlier box that is kept. Classes play no part.
type CircleNMS struct{ Radius float32 }

// Infer bounds the output by the input.
func (CircleNMS) Infer(c *ops.Check) error { return inferSubset(c) }

// Reference defines the result.
func (n CircleNMS) Reference(c *ops.Call) error {
	kept := Rows(c.Out(0))[:0]
	for _, box := range Rows(c.In(0)) {
		if !slices.ContainsFunc(kept, func(better Row) bool { return squaredGap(&box, &better) < n.Radius*n.Radius }) {
			kept = append(kept, box)
		}
	}
	return c.Shrink(0, len(kept), Columns)
}

// IoUNMS drops a box if its [IoU] with any earlier box, even a dropped one, exceeds Threshold.
// Boxes compete only if their centres are within Reach and their classes in the same group.
type IoUNMS struct {
	Threshold, Reach float32
	// Groups has each class's group. Classes beyond it are in group 0.
	Groups []int32
}

// Infer bounds the output by the input.
func (IoUNMS) Infer(c *ops.Check) error { return inferSubset(c) }

// Reference defines the result.
func (n IoUNMS) Reference(c *ops.Call) error {
	all, kept := Rows(c.In(0)), Rows(c.Out(0))[:0]
	for i, box := range all {
		beats := func(better Row) bool {
			return squaredGap(&box, &better) <= n.Reach*n.Reach && n.group(&box) == n.group(&better) && IoU(&box, &better) > float64(n.Threshold)
		}
		if !slices.ContainsFunc(all[:i], beats) {
			kept = append(kept, box)
		}
	}
	return c.Shrink(0, len(kept), Columns)
}

func (n *IoUNMS) group(box *Row) int32 {
	if box.Class >= 0 && box.Class < float32(len(n.Groups)) {
		return n.Groups[int(box.Class)]
	}
	return 0
}

func inferSubset(c *ops.Check) error {
	c.Arity(1, 1)
	c.Output(0, tensor.Float32, c.AtMost(c.Input(0, tensor.Float32, "[M,11]").Dim(0)), graph.Fixed(Columns))
	return c.Err()
}

func squaredGap(a, b *Row) float32 {
	dx, dy := a.Center[0]-b.Center[0], a.Center[1]-b.Center[1]
	return float32(dx*dx) + float32(dy*dy) // never fused, so every machine keeps the same boxes
}

// IoU is the area that two boxes share, seen from above, over the area that either covers.
func IoU(a, b *Row) float64 {
	if apart := (a.Size[0] + a.Size[1] + b.Size[0] + b.Size[1]) / 2; squaredGap(a, b) > apart*apart {
		return 0
	}
	// In b's own axes, its sides are four limits on the coordinates of a's outline.
	sin, cos := math.Sincos(float64(b.Yaw))
	dx, dy := float64(a.Center[0])-float64(b.Center[0]), float64(a.Center[1])-float64(b.Center[1])
	x, y := dx*cos+dy*sin, dy*cos-dx*sin
	sin, cos = math.Sincos(float64(a.Yaw) - float64(b.Yaw))
	var outline polygon
	for _, corner := range [4][2]float64{{1, 1}, {-1, 1}, {-1, -1}, {1, -1}} {
		along, across := corner[0]*float64(a.Size[0])/2, corner[1]*float64(a.Size[1])/2
		outline.add([2]float64{x + along*cos - across*sin, y + along*sin + across*cos})
	}
	for axis := range 2 {
		outline = outline.clip(axis, 1, float64(b.Size[axis])/2)
		outline = outline.clip(axis, -1, float64(b.Size[axis])/2)
	}
	shared := outline.area()
	if shared <= 0 {
		return 0
	}
	return min(shared/(float64(a.Size[0])*float64(a.Size[1])+float64(b.Size[0])*float64(b.Size[1])-shared), 1)
}

// polygon is convex. Four cuts leave a rectangle at most eight corners, and rounding a few more.
type polygon struct {
	corners [20][2]float64
	count   int
}

func (p *polygon) add(corner [2]float64) {
	p.corners[p.count] = corner
	p.count++
}

// clip returns the part where sign·coordinate ≤ limit.
func (p *polygon) clip(axis int, sign, limit float64) (part polygon) {
	for i, from := range p.corners[:p.count] {
		to := p.corners[(i+1)%p.count]
		here, there := limit-sign*from[axis], limit-sign*to[axis]
		if here >= 0 {
			part.add(from)
		}
		if here*there < 0 {
			t := here / (here - there)
			part.add([2]float64{from[0] + t*(to[0]-from[0]), from[1] + t*(to[1]-from[1])})
		}
	}
	return part
}

func (p *polygon) area() (area float64) {
	for i, from := range p.corners[:p.count] {
		to := p.corners[(i+1)%p.count]
		area += (from[0]*to[1] - to[0]*from[1]) / 2
	}
	return area
}
