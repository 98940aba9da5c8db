package deformattn

import (
	"fmt"
	"math"

	"github.com/bevrt/bevrt/accel/cpu"
	"github.com/bevrt/bevrt/ops"
	"github.com/bevrt/bevrt/tensor"
)

// blockQueries is the number of queries in a piece of work. Neighbours read the same pixels.
const blockQueries = 64

// cachedValues is the size of a level that stays in the second-level cache.
const cachedValues = 256 << 10

// CPU implements [cpu.Operator].
func (a Attention) CPU(b *cpu.Build) (ops.Kernel, error) {
	a.acceptViews(b.Build)
	isa := b.ISA
	return ops.KernelFunc(func(c *ops.Call) error {
		if c.In(Value).Dim(1) > math.MaxInt32 {
			return fmt.Errorf("the value is %v, which is above the limit of %d pixels", c.In(Value), math.MaxInt32)
		}
		levels, err := a.levels(c)
		if err != nil {
			return err
		}
		blocks := cpu.Blocks(c.Out(0).Dim(1), blockQueries)
		return cpu.For(c, c.Out(0).Dim(0)*blocks, job{a, isa, c, levels, blocks})
	}), nil
}

type job struct {
	Attention
	isa    cpu.ISA
	call   *ops.Call
	levels []level
	blocks int // in one item of the batch
}

// block is some queries of one item of the batch.
type block struct {
	item, first int
	// queries counts from first. With shares, it leaves out those that have none.
	queries []int32
	shares  []float32
	points  int // of one head in one level

	sampler          cpu.Sampler
	weights, offsets []float32 // [queries, heads, levels, points], the offsets as pairs
	originX, originY []float32 // the anchors as pixel indices: [levels, queries, points]
}

// from returns the elements of a tensor from the given leading coordinates on.
func from(t *tensor.Tensor, index ...int) []float32 {
	return tensor.Data[float32](t)[t.Window().At(index...):]
}

func (j *job) Do(w *cpu.Worker, index int) {
	out, heads, all := j.call.Out(0), j.call.In(Logits).Dim(2), j.call.In(Logits).Dim(3)
	first, end := cpu.Block(out.Dim(1), blockQueries, index%j.blocks)
	floats := func(n int) []float32 { return cpu.Scratch[float32](w, blockQueries*n) }
	b := block{
		first: first, points: all / len(j.levels), queries: cpu.Scratch[int32](w, blockQueries), shares: floats(1),
		sampler: cpu.NewSampler(w, j.isa, blockQueries*all/len(j.levels)),
		weights: floats(heads * all), offsets: floats(2 * heads * all), originX: floats(all), originY: floats(all),
	}
	if !j.Pooled {
		j.choose(&b, index/j.blocks, end)
		j.attend(&b, b.item)
		return
	}
	for head := range heads { // a blend of nothing is zero
		zero := cpu.Blend{Count: end - first, Columns: out.Dim(3), Dst: cpu.Rows{Data: from(out, 0, first, head), Stride: out.Stride(1)}}
		zero.Run(j.isa)
	}
	for item := range j.call.In(Value).Dim(0) {
		if j.choose(&b, item, end); len(b.queries) > 0 {
			j.attend(&b, 0)
		}
	}
}

// choose lists the queries that count in an item of the batch.
func (j *job) choose(b *block, item, end int) {
	b.item, b.queries, b.shares = item, b.queries[:0], b.shares[:0]
	shares, step := []float32{1}, 0
	if j.Pooled {
		shares, step = from(j.call.In(Shares), item, b.first), j.call.In(Shares).Stride(1)
	}
	for i := range end - b.first {
		if share := shares[i*step]; share != 0 {
			b.queries, b.shares = append(b.queries, int32(i)), append(b.shares, share)
		}
	}
}

// attend writes the block's results to an item of the output or, if they are pooled, adds them.
func (j *job) attend(b *block, outItem int) {
	value, out := j.call.In(Value), j.call.Out(0)
	j.placeAnchors(b)
	b.gather(b.offsets, j.call.In(Offsets))
	if weights := b.gather(b.weights, j.call.In(Logits)); !j.Normalized {
		cpu.Softmax(j.isa, weights, weights, len(j.levels)*b.points)
	}
	for head := range value.Dim(2) {
		dst := cpu.Rows{Data: from(out, outItem, b.first, head), Stride: out.Stride(1), Index: b.queries}
		for i, l := range j.levels {
			j.placePoints(b, head, i)
			b.sampler.Locate(len(b.queries)*b.points, l.height, l.width)
			image := cpu.Rows{Data: from(value, b.item, l.start, head), Stride: value.Stride(1)}
			if l.height*l.width*image.Stride > cachedValues {
				b.sampler.Prefetch(image, value.Dim(3))
			}
			b.sampler.Sample(dst, image, value.Dim(3), b.points, j.Pooled || i > 0)
		}
	}
}

// placeAnchors works out the part of every position that all heads share.
func (j *job) placeAnchors(b *block) {
	anchors, queryStep, step, coordinates := []float32{0}, 0, 0, 2
	if t := j.call.In(Anchors); !j.Absolute {
		anchors, queryStep, step, coordinates = from(t, b.item, b.first), t.Stride(1), t.Stride(3), t.Dim(3)
	}
	at := 0
	for _, l := range j.levels {
		for _, query := range b.queries {
			anchor, next := anchors[int(query)*queryStep:], 0
			for range b.points {
				b.originX[at], b.originY[at] = position(anchor[next*step], l.width, 0), position(anchor[(next+1)*step], l.height, 0)
				if at, next = at+1, next+2; next == coordinates {
					next = 0
				}
			}
		}
	}
}

// gather copies the block's part of a tensor [N,Q,H,_]. One sweep for all heads streams from
// memory, where a visit for each would wait on every query.
func (b *block) gather(dst []float32, t *tensor.Tensor) []float32 {
	src, queryStep, headStep, runs, length := from(t, b.item, b.first), t.Stride(1), t.Stride(2), t.Dim(2), t.Dim(3)
	if headStep == length {
		runs, length = 1, runs*length
	}
	dst = dst[:0]
	for _, query := range b.queries {
		for run := range runs {
			dst = append(dst, src[int(query)*queryStep+run*headStep:][:length]...)
		}
	}
	return dst
}

// placePoints hands the sampler one head's points in one level.
func (j *job) placePoints(b *block, head, level int) {
	scaleX, scaleY := float32(1), float32(1)
	if j.Absolute {
		scaleX, scaleY = float32(j.levels[level].width), float32(j.levels[level].height)
	}
	points, count := b.points, len(b.queries)*b.points
	x, y, scaled := b.sampler.X[:count], b.sampler.Y[:count], b.sampler.Weight[:count]
	originX, originY := b.originX[level*count:][:count], b.originY[level*count:][:count]
	weights, offsets := b.weights, tensor.Cast[[2]float32](b.offsets)[:len(b.weights)]
	at, skip := (head*len(j.levels)+level)*points, len(weights)/blockQueries-points
	i := 0
	for _, share := range b.shares {
		for end := i + points; i < end; i, at = i+1, at+1 {
			offset := &offsets[at]
			x[i], y[i], scaled[i] = originX[i]+float32(offset[0]*scaleX), originY[i]+float32(offset[1]*scaleY), weights[at]*share
		}
		at += skip
	}
}
