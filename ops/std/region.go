package std

import (
	"fmt"
	"math"
	"slices"

	"github.com/bevrt/bevrt/graph"
	"github.com/bevrt/bevrt/ops"
	"github.com/bevrt/bevrt/tensor"
)

func regionOps() []ops.Def {
	align := RoiAlign{Mode: "avg", Coordinates: "output_half_pixel", Height: 1, Width: 1, Scale: 1}
	centred := align
	centred.Coordinates = "half_pixel"
	return []ops.Def{
		define("NonMaxSuppression", NonMaxSuppression{}).Since(10),
		define("RoiAlign", align).Since(10),
		define("RoiAlign", centred).Since(16),
	}
}

// NonMaxSuppression picks, for each image and class, the best boxes that do not overlap a
// better one. Its inputs are boxes [N,B,4], scores [N,C,B] and, optionally, the most boxes
// for a class, the largest overlap allowed and the score to exceed. Each row of its output
// is an image, a class and a box.
type NonMaxSuppression struct {
	Centred bool `attr:"center_point_box"`
}

// Infer bounds the number of rows.
func (NonMaxSuppression) Infer(c *ops.Check) error {
	c.Arity(2, 5)
	c.Input(0, tensor.Floats, "[N,B,4]")
	c.Input(1, tensor.Floats, "[N,C,B]")
	single(c, 2, tensor.Indices)
	single(c, 3, tensor.Floats)
	single(c, 4, tensor.Floats)
	each := c.Named("B")
	if most, ok := c.Ints(2); ok && c.Err() == nil {
		each = each.Map(func(boxes int) int { return min(max(most[0], 0), boxes) })
	}
	c.Output(0, tensor.Int64, c.AtMost(c.Named("N").Mul(c.Named("C")).Mul(each)), graph.Fixed(3))
	return c.Err()
}

// Box is a rectangle's least and greatest coordinate on each axis.
type Box struct{ Low, High [2]float64 }

func (a Box) area() float64 { return (a.High[0] - a.Low[0]) * (a.High[1] - a.Low[1]) }

// overlap is the intersection over the union.
func (a Box) overlap(b Box) float64 {
	shared := 1.0
	for axis := range a.Low {
		side := min(a.High[axis], b.High[axis]) - max(a.Low[axis], b.Low[axis])
		if side <= 0 {
			return 0
		}
		shared *= side
	}
	return shared / (a.area() + b.area() - shared)
}

// Survivors is the boxes of one image and class that [NonMaxSuppression] has kept so far.
type Survivors interface {
	Reset()
	// Admit keeps a box, unless it overlaps a kept one by more than limit.
	Admit(b Box, limit float32) bool
}

type boxList []Box

func (l *boxList) Reset() { *l = (*l)[:0] }

func (l *boxList) Admit(b Box, limit float32) bool {
	if slices.ContainsFunc(*l, func(better Box) bool { return float32(b.overlap(better)) > limit }) {
		return false
	}
	*l = append(*l, b)
	return true
}

// Reference compares boxes one pair at a time.
func (op NonMaxSuppression) Reference(c *ops.Call) error {
	kept := ops.State[boxList](c)
	*kept = ops.Scratch[Box](c, c.In(0).Dim(1))
	return op.Select(c, kept)
}

// Select is greedy. Of equal scores the earlier box goes first.
func (op NonMaxSuppression) Select(c *ops.Call, survivors Survivors) error {
	setting := func(i int, fallback float64) float64 {
		if c.In(i) == nil {
			return fallback
		}
		return element[float64](c.In(i), 0)
	}
	most, limit, threshold := setting(2, 0), float32(setting(3, 0)), setting(4, math.Inf(-1))
	boxes := tensor.Cast[Box](floats(c, 0))
	for i, b := range boxes {
		for axis := range b.Low {
			from, to := b.Low[axis], b.High[axis]
			if op.Centred {
				from, to = from-to/2, from+to/2
			}
			boxes[i].Low[axis], boxes[i].High[axis] = min(from, to), max(from, to)
		}
	}
	classes, n := c.In(1).Dim(1), c.In(1).Dim(2)
	scores, room := ops.Scratch[float64](c, n), ops.Scratch[int](c, n)
	rows := ops.Output[int64](c, 0)[:0]
	for line := range c.In(1).Dim(0) * classes {
		tensor.Load(scores, c.In(1), line*n)
		survivors.Reset()
		order, kept := room[:0], 0.0
		for i, score := range scores {
			if score > threshold {
				order = append(order, i)
			}
		}
		for queue := newRanking(order, scores); len(queue.boxes) > 0 && kept < most; {
			if err := c.Err(); err != nil {
				return err
			}
			if i := queue.next(); survivors.Admit(boxes[line/classes*n+i], limit) {
				kept, rows = kept+1, append(rows, int64(line/classes), int64(line%classes), int64(i))
			}
		}
	}
	return c.Shrink(0, len(rows)/3, 3)
}

// ranking is a heap of boxes. Most often only the first few are needed, so they are not sorted.
type ranking struct {
	boxes  []int
	scores []float64
}

func newRanking(boxes []int, scores []float64) ranking {
	r := ranking{boxes, scores}
	for at := len(boxes)/2 - 1; at >= 0; at-- {
		r.sink(at)
	}
	return r
}

// next takes out the box with the best score, and of equals the first.
func (r *ranking) next() int {
	best, last := r.boxes[0], len(r.boxes)-1
	r.boxes[0] = r.boxes[last]
	r.boxes = r.boxes[:last]
	r.sink(0)
	return best
}

func (r *ranking) sink(at int) {
	before := func(i, j int) bool {
		a, b := r.boxes[i], r.boxes[j]
		return r.scores[a] > r.scores[b] || r.scores[a] == r.scores[b] && a < b
	}
	for child := 2*at + 1; child < len(r.boxes); at, child = child, 2*child+1 {
		if child+1 < len(r.boxes) && before(child+1, child) {
			child++
		}
		if before(at, child) {
			return
		}
		r.boxes[at], r.boxes[child] = r.boxes[child], r.boxes[at]
	}
}

// RoiAlign pools regions of an input [N,C,H,W] into [R,C,Height,Width]. Its other inputs
// are the regions [R,4], each x1, y1, x2, y2, and the image [R] that each lies in.
type RoiAlign struct {
	Mode        string  `attr:"mode,oneof=avg|max"`
	Coordinates string  `attr:"coordinate_transformation_mode,oneof=half_pixel|output_half_pixel"`
	Height      int     `attr:"output_height"`
	Width       int     `attr:"output_width"`
	Samples     int     `attr:"sampling_ratio"`
	Scale       float32 `attr:"spatial_scale"`
}

// maxBinSamples bounds the points along each side of one bin of a RoiAlign.
const maxBinSamples = 1 << 10

// Infer gives each region the input's channels.
func (op RoiAlign) Infer(c *ops.Check) error {
	c.Arity(3, 3)
	x := c.Input(0, tensor.Floats, "[N,C,H,W]")
	c.Input(1, tensor.Floats, "[R,4]")
	c.Input(2, tensor.Indices, "[R]")
	c.Require(op.Height > 0 && op.Width > 0, "output_height and output_width must be positive")
	c.Require(!x.Dim(2).Is(0) && !x.Dim(3).Is(0), "the input has no positions to sample")
	c.Output(0, x.Type, c.Named("R"), x.Dim(1), graph.Fixed(op.Height), graph.Fixed(op.Width))
	return c.Err()
}

// Bins is how a region is divided along one axis.
type Bins struct {
	start, size float64
	// Samples is the whole number of points in each bin.
	Samples float64
}

// Divide sets the bins of every region, down and across.
func (op RoiAlign) Divide(c *ops.Call, bins [][2]Bins) error {
	regions := floats(c, 1)
	for r := range bins {
		rows, columns := op.bins(regions[4*r+1], regions[4*r+3], op.Height), op.bins(regions[4*r], regions[4*r+2], op.Width)
		if !(max(rows.Samples, columns.Samples) <= maxBinSamples) {
			return fmt.Errorf("region %d needs %v by %v samples in a bin, above the limit of %d a side", r, rows.Samples, columns.Samples, maxBinSamples)
		}
		bins[r] = [2]Bins{rows, columns}
	}
	return nil
}

func (op RoiAlign) bins(from, to float64, count int) Bins {
	start, length := from*float64(op.Scale), (to-from)*float64(op.Scale)
	if op.Coordinates == "half_pixel" {
		start -= 0.5
	} else {
		length = max(length, 1)
	}
	b := Bins{start, length / float64(count), float64(op.Samples)}
	if op.Samples <= 0 {
		b.Samples = max(math.Ceil(float64(float32(b.size))), 0)
	}
	return b
}

// Point returns where a sample lies, clamped to the image, and whether it is within a pixel of that.
func (b Bins) Point(bin, sample, extent int) (float64, bool) {
	x := b.start + (float64(bin)+(float64(sample)+0.5)/b.Samples)*b.size
	return min(max(x, 0), float64(extent-1)), x >= -1 && x <= float64(extent)
}

// Reference averages a grid of bilinear samples in each bin. Mode "max" takes, as ONNX
// defines it, the largest of the samples' weighted corners.
func (op RoiAlign) Reference(c *ops.Call) error {
	x, images, bins := floats(c, 0), c.Ints(2), ops.Scratch[[2]Bins](c, c.In(1).Dim(0))
	if err := Positions(images, c.In(0).Shape(), 0); err != nil {
		return err
	}
	if err := op.Divide(c, bins); err != nil {
		return err
	}
	channels, spatial, area := c.In(0).Dim(1), c.In(0).Shape()[2:], op.Height*op.Width
	y := ops.Scratch[float64](c, channels*area)
	for r, image := range images {
		rows, columns := bins[r][0], bins[r][1]
		clear(y)
		planes, samples := x[image*channels*spatial.Size():], int(rows.Samples*columns.Samples)
		for bin := range area {
			if err := c.Err(); err != nil {
				return err
			}
			for sample := range samples {
				row, nearRow := rows.Point(bin/op.Width, sample/int(columns.Samples), spatial[0])
				column, nearColumn := columns.Point(bin%op.Width, sample%int(columns.Samples), spatial[1])
				var taps [4]tap
				if nearRow && nearColumn {
					GridSample{PaddingMode: "border"}.taps(taps[:], []float64{row, column}, spatial)
				}
				for channel := range channels {
					op.pool(&y[channel*area+bin], planes[channel*spatial.Size():], taps[:], sample, samples)
				}
			}
		}
		tensor.Store(c.Out(0), r*len(y), y)
	}
	return nil
}

func (op RoiAlign) pool(y *float64, plane []float64, taps []tap, sample, samples int) {
	if op.Mode != "max" {
		*y += interpolate(plane, taps) / float64(samples)
		return
	}
	for i := range taps {
		if corner := interpolate(plane, taps[i:i+1]); corner > *y || sample == 0 && i == 0 {
			*y = corner
		}
	}
}
