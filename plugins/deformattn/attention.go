// Package deformattn is multi-scale deformable attention, with which BEVFormer's queries read
// the cameras, the previous frame and the finished grid.
package deformattn

import (
	"fmt"
	"math"
	"slices"

	"github.com/bevrt/bevrt/graph"
	"github.com/bevrt/bevrt/ops"
	"github.com/bevrt/bevrt/plugins/bilinear"
	"github.com/bevrt/bevrt/tensor"
)

// The inputs of [Attention], for Q queries, H heads, L levels and P points a level.
const (
	Value   = iota // [N,S,H,C]: the levels back to back, each row-major
	Shapes         // integer [L,2]: the height and width of each level
	Anchors        // [N,Q,1,2G]: (x, y) pairs, where 0 to 1 spans a level; point p takes pair p mod G
	Offsets        // [N,Q,H,L·P·2]: (x, y) from the anchor, in pixels of the point's level
	Logits         // [N,Q,H,L·P]
	Shares         // [N,Q], only if Pooled

	Starts = Anchors // integer [L], only if Absolute: where each level begins along S
)

// Attention reads each head's points bilinearly and blends them by the softmax of their logits,
// giving [N,Q,H,C]. A point outside its level reads zero and keeps its part of the softmax.
type Attention struct {
	// Normalized says that Logits holds the final weights.
	Normalized bool
	// Absolute says that Offsets holds whole positions, where 0 to 1 spans a level, and that
	// Starts stands in place of Anchors.
	Absolute bool
	// Pooled sums over the batch, weighted by Shares, giving [1,Q,H,C]. What has no share is not read.
	Pooled bool
}

func (Attention) String() string { return "DeformableAttention" }

// Infer checks that the inputs agree on every extent.
func (a Attention) Infer(c *ops.Check) error {
	if a.Pooled {
		c.Arity(Shares+1, Shares+1)
		c.Input(Shares, tensor.Float32, "[N,Q]")
	} else {
		c.Arity(Shares, Shares)
	}
	c.Input(Value, tensor.Float32, "[N,S,H,C]")
	c.Input(Shapes, tensor.Indices, "[L,2]")
	if a.Absolute {
		c.Input(Starts, tensor.Indices, "[L]")
	} else if coordinates, ok := c.Input(Anchors, tensor.Float32, "[N,Q,1,_]").Dim(3).Int(); ok {
		c.Require(coordinates > 0 && coordinates%2 == 0, "the anchors must be one or more (x, y) pairs")
	}
	offsets, logits := c.Input(Offsets, tensor.Float32, "[N,Q,H,_]"), c.Input(Logits, tensor.Float32, "[N,Q,H,_]")
	c.Same(offsets.Dim(3), logits.Dim(3).Mul(graph.Fixed(2)), "the offsets of a head and twice its points")
	if points, levels := logits.Dim(3), c.Named("L"); points.Static() && levels.Static() {
		c.Require(!points.Is(0) && points.Div(levels).Mul(levels) == points, "every level must have the same number of points, at least one")
	}
	shapes, known := c.Ints(Shapes)
	if pixels, ok := c.Named("S").Int(); ok && known && !a.Absolute && c.Err() == nil {
		if err := checkLevels(shapes, nil, pixels); err != nil {
			return err
		}
	}
	batch := c.Named("N")
	if a.Pooled {
		batch = graph.Fixed(1)
	}
	c.Output(0, tensor.Float32, batch, c.Named("Q"), c.Named("H"), c.Named("C"))
	return c.Err()
}

// acceptViews takes every input where it lies, so long as its last axis is contiguous.
func (a Attention) acceptViews(b *ops.Build) {
	for _, operand := range []*ops.Operand{b.In(Value), b.In(Offsets), b.In(Logits), b.Out(0)} {
		operand.Layout.Slack = ops.Rows
	}
	if !a.Absolute {
		b.In(Anchors).Layout.Slack = ops.Strided
	}
	if a.Pooled {
		b.In(Shares).Layout.Slack = ops.Strided
	}
}

// level is one feature map, which begins at pixel start of the value.
type level struct{ height, width, start int }

// levels reads the table of levels, which may change from run to run.
func (a Attention) levels(c *ops.Call) ([]level, error) {
	var starts []int
	if a.Absolute {
		starts = c.Ints(Starts)
	}
	shapes := c.Ints(Shapes)
	levels, next := ops.Scratch[level](c, len(shapes)/2), 0
	for i := range levels {
		if a.Absolute {
			next = starts[i]
		}
		levels[i] = level{shapes[2*i], shapes[2*i+1], next}
		next += shapes[2*i] * shapes[2*i+1]
	}
	return levels, checkLevels(shapes, starts, c.In(Value).Dim(1))
}

// checkLevels requires the levels to lie inside the value and, if they have no starts, to fill it.
func checkLevels(shapes, starts []int, pixels int) error {
	end := 0
	for i := range len(shapes) / 2 {
		height, width := shapes[2*i], shapes[2*i+1]
		if starts != nil {
			end = starts[i]
		}
		if height < 1 || width < 1 || end < 0 || height > (pixels-end)/width {
			return fmt.Errorf("level %d is %d by %d from pixel %d, which does not fit the value's %d pixels", i, height, width, end, pixels)
		}
		end += height * width
	}
	if starts == nil && end != pixels {
		return fmt.Errorf("the levels have %d pixels, but the value has %d", end, pixels)
	}
	return nil
}

// position turns a fraction of an extent, and an offset from there, into a pixel index.
func position(fraction float32, extent int, offset float32) float32 {
	return float32(fraction*float32(extent)) - 0.5 + offset
}

// Reference defines the result.
func (a Attention) Reference(c *ops.Call) error {
	levels, err := a.levels(c)
	if err != nil {
		return err
	}
	queries, heads, channels := c.In(Logits).Dim(1), c.In(Value).Dim(2), c.In(Value).Dim(3)
	out, shares := ops.Output[float32](c, 0), ops.Input[float32](c, Shares)
	weights, sums := ops.Scratch[float64](c, c.In(Logits).Dim(3)), ops.Scratch[float64](c, channels)
	clear(out)
	for head := range c.In(Value).Dim(0) * queries * heads { // counted through batch and queries
		share, row := 1.0, head
		if a.Pooled {
			share, row = float64(shares[head/heads]), head%(queries*heads)
		}
		if share == 0 {
			continue
		}
		tensor.Load(weights, c.In(Logits), head*len(weights))
		if !a.Normalized {
			softmax(weights)
		}
		a.attend(c, sums, weights, levels, head)
		for i, sum := range sums {
			out[row*channels+i] += float32(share * sum)
		}
	}
	return nil
}

// attend sets sums to the weighted samples of one head of one query.
func (a Attention) attend(c *ops.Call, sums, weights []float64, levels []level, head int) {
	value, heads := c.In(Value), c.In(Value).Dim(2)
	query, points := head/heads, len(weights)/len(levels)
	values := tensor.Data[float32](value)[value.Window().At(query/c.In(Logits).Dim(1), 0, head%heads):]
	clear(sums)
	for i, weight := range weights {
		l, offset := levels[i/points], ops.Input[float32](c, Offsets)[2*(head*len(weights)+i):]
		x, y := position(offset[0], l.width, 0), position(offset[1], l.height, 0)
		if !a.Absolute {
			coordinates := c.In(Anchors).Dim(3)
			anchor := ops.Input[float32](c, Anchors)[query*coordinates+2*(i%points)%coordinates:]
			x, y = position(anchor[0], l.width, offset[0]), position(anchor[1], l.height, offset[1])
		}
		for channel := range sums {
			plane := bilinear.Map{Data: values[l.start*value.Stride(1)+channel:], Height: l.height, Width: l.width, Stride: value.Stride(1)}
			sums[channel] += weight * plane.At(x, y)
		}
	}
}

func softmax(values []float64) {
	largest, total := slices.Max(values), 0.0
	for i, v := range values {
		values[i] = math.Exp(v - largest)
		total += values[i]
	}
	for i := range values {
		values[i] /= total
	}
}
