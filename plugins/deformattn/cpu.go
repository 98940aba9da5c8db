package deformattn

import (
	"fmt"
	"math"

	"github.com/bevrt/bevrt/accel/cpu"
	"github.com/bevrt/bevrt/ops"
	"github.com/bevrt/bevrt/tensor"
)

// blockQueries is the number of queries in a piece of work. Neighbours read the same pixels.
const blockQueries = 32

// CPU takes every input where it lies, so long as its last axis is contiguous.
func (a Attention) CPU(b *cpu.Build) (ops.Kernel, error) {
	for _, input := range []int{Value, Offsets, Logits} {
		b.In(input).Layout.Slack = ops.Rows
	}
	if !a.Absolute {
		b.In(Anchors).Layout.Slack = ops.Strided
	}
	if a.Pooled {
		b.In(Shares).Layout.Slack = ops.Strided
	}
	b.Out(0).Layout.Slack = ops.Rows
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
	weights          []float32 // of one head: [queries, levels, points]
	originX, originY []float32 // the anchors as pixel indices: [levels, queries, points]
}

// from returns the elements of a tensor from the given leading coordinates on.
func from(t *tensor.Tensor, index ...int) []float32 {
	return tensor.Data[float32](t)[t.Window().At(index...):]
}

func (j *job) Do(w *cpu.Worker, index int) {
	out, all := j.call.Out(0), j.call.In(Logits).Dim(3)
	first, end := cpu.Block(out.Dim(1), blockQueries, index%j.blocks)
	floats := func(n int) []float32 { return cpu.Scratch[float32](w, blockQueries*n) }
	b := block{
		first: first, points: all / len(j.levels), queries: cpu.Scratch[int32](w, blockQueries), shares: floats(1),
		sampler: cpu.NewSampler(w, j.isa, blockQueries*all/len(j.levels)), weights: floats(all), originX: floats(all), originY: floats(all),
	}
	if !j.Pooled {
		j.choose(&b, index/j.blocks, end)
		j.attend(&b, b.item)
		return
	}
	for head := range out.Dim(2) { // a blend of nothing is zero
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
	for head := range value.Dim(2) {
		j.weigh(b, head)
		dst := cpu.Rows{Data: from(out, outItem, b.first, head), Stride: out.Stride(1), Index: b.queries}
		for i, l := range j.levels {
			j.placePoints(b, head, i)
			image := cpu.Image{Data: from(value, b.item, l.start, head), Height: l.height, Width: l.width, Channels: value.Dim(3), Stride: value.Stride(1)}
			b.sampler.Sample(dst, len(b.queries), b.points, image, j.Pooled || i > 0)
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

func (j *job) weigh(b *block, head int) {
	t := j.call.In(Logits)
	logits, step, all := from(t, b.item, b.first, head), t.Stride(1), t.Dim(3)
	weights := b.weights[:len(b.queries)*all]
	for i, query := range b.queries {
		copy(weights[i*all:][:all], logits[int(query)*step:])
	}
	if !j.Normalized {
		cpu.Softmax(j.isa, weights, weights, all)
	}
}

// placePoints hands the sampler one head's points in one level.
func (j *job) placePoints(b *block, head, level int) {
	t, points := j.call.In(Offsets), b.points
	offsets, step := from(t, b.item, b.first, head, 2*level*points), t.Stride(1)
	scaleX, scaleY := float32(1), float32(1)
	if j.Absolute {
		scaleX, scaleY = float32(j.levels[level].width), float32(j.levels[level].height)
	}
	for i, query := range b.queries {
		at, origin, share := i*points, (level*len(b.queries)+i)*points, b.shares[i]
		x, y, scaled := b.sampler.X[at:][:points], b.sampler.Y[at:][:points], b.sampler.Weight[at:][:points]
		originX, originY, offset := b.originX[origin:][:points], b.originY[origin:][:points], offsets[int(query)*step:][:2*points]
		for p, weight := range b.weights[(i*len(j.levels)+level)*points:][:points] {
			x[p], y[p], scaled[p] = originX[p]+float32(offset[2*p]*scaleX), originY[p]+float32(offset[2*p+1]*scaleY), weight*share
		}
	}
}
