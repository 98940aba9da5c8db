package core

import (
	"fmt"
	"slices"
	"sync/atomic"

	"github.com/bevrt/bevrt/accel/cpu"
	"github.com/bevrt/bevrt/graph"
	"github.com/bevrt/bevrt/ops"
	"github.com/bevrt/bevrt/tensor"
)

// realTypes are the types that features may have.
const realTypes = 1<<tensor.Float32 | tensor.Halves

// Densify writes features [N, C] at their coordinates [N, R] in a tensor of zeros, then
// transposes and reshapes it, all in one pass. As in ONNX's ScatterND, a negative coordinate
// counts from the end and the last of equal rows wins.
type Densify struct {
	// Extents is the shape that the coordinates index, followed by C.
	Extents tensor.Shape
	// Axis i of the transposed tensor is axis Perm[i] of Extents.
	Perm []int
	// Shape is what the transposed tensor is reshaped to.
	Shape tensor.Shape
	// RowMajor suits a result that leaves the graph. Otherwise the axis that holds the channels
	// lies innermost, as convolutions read it.
	RowMajor bool
}

// DensifyHalves is [Densify] for features that have already been rounded to a half type.
type DensifyHalves struct{ Densify }

// NewDensify returns the operator that makes [batch, C, axes...].
func NewDensify(g Grid, channels int) Densify {
	d := Densify{
		Extents: slices.Concat([]int{g.Batch}, g.Extents(), []int{channels}),
		Perm:    []int{0, g.Rank + 1, 1, 2, 3, 4}[:g.Rank+2],
	}
	d.Shape = d.Transposed()
	return d
}

func (Densify) String() string { return "SparseDensify" }

// Transposed is the shape before the reshaping.
func (d Densify) Transposed() tensor.Shape {
	shape := make(tensor.Shape, len(d.Perm))
	for i, axis := range d.Perm {
		shape[i] = d.Extents[axis]
	}
	return shape
}

// KeepsHalves implements [ops.KeepsHalves].
func (DensifyHalves) KeepsHalves() {}

// Infer implements [ops.Op].
func (d Densify) Infer(c *ops.Check) error {
	c.Arity(2, 2)
	features, coords := c.Input(0, realTypes, "[_,_]"), c.Input(1, tensor.Indices, "[_,_]")
	sameRows(c, features, coords)
	if err := d.Extents.Validate(); err != nil {
		return c.Failf("the dense tensor: %w", err)
	}
	last := len(d.Extents) - 1
	c.Same(coords.Dim(1), graph.Fixed(last), "the axes of the coordinates and the dense tensor")
	c.Same(features.Dim(1), graph.Fixed(d.Extents[last]), "the channels of the features and the dense tensor")
	c.Require(len(d.Perm) == len(d.Extents) && d.Shape.Size() == d.Extents.Size(), "the shapes of the dense tensor disagree")
	shape := c.NewShape(len(d.Shape))
	for axis, extent := range d.Shape {
		shape[axis] = graph.Fixed(extent)
	}
	c.Output(0, features.Type, shape...)
	return c.Err()
}

// Reference implements [ops.Op].
func (d Densify) Reference(c *ops.Call) error {
	last, size := len(d.Extents)-1, c.In(0).Type().Size()
	grid, cells := tensor.New(c.In(0).Type(), d.Extents...), tensor.RowMajor(d.Extents...)
	coords, rowBytes := tensor.Values[int64](c.In(1)), d.Extents[last]*size
	for row := range c.In(0).Dim(0) {
		at, axis := offsetOf(rowOf(coords, last, row), d.Extents, cells.Strides())
		if axis >= 0 {
			return fmt.Errorf("row %d has coordinate %v, whose column %d is outside the dense shape %v", row, rowOf(coords, last, row), axis, d.Extents)
		}
		copy(grid.Bytes()[at*size:], rowOf(c.In(0).Bytes(), rowBytes, row))
	}
	tensor.Convert(c.Out(0), grid.View(cells.Transpose(d.Perm)))
	return nil
}

// offsetOf applies strides to a row of coordinates. It also returns a column that is out of range, or -1.
func offsetOf[T int32 | int64](row []T, extents, strides []int) (offset, outside int) {
	for axis, c := range row {
		at := int(c)
		if at < 0 {
			at += extents[axis]
		}
		if uint(at) >= uint(extents[axis]) {
			return 0, axis
		}
		offset += at * strides[axis]
	}
	return offset, -1
}

// layout chooses the output's order, with the axis that holds the channels innermost if it can. The
// window shows that memory with the axes of the transposed tensor.
func (d Densify) layout() (order []int, window tensor.Window, holder int) {
	last, transposed := len(d.Extents)-1, d.Transposed()
	channelAxis := slices.Index(d.Perm, last)
	holder, before := 0, transposed[:channelAxis].Size()
	for holder < len(d.Shape)-1 && d.Shape[:holder+1].Size() <= before {
		holder++
	}
	order = tensor.Innermost(len(d.Shape), holder)
	memory := tensor.Ordered(d.Shape, order)
	window, ok := memory.Reshape(transposed)
	if !ok || d.RowMajor || d.Shape[:holder+1].Size() < before*d.Extents[last] {
		window, order = tensor.RowMajor(transposed...), nil
	}
	return order, window, holder
}

// CPU implements [cpu.Operator].
func (d Densify) CPU(b *cpu.Build) (ops.Kernel, error) {
	if d.Shape.Size() == 0 || len(d.Shape) == 0 {
		return nil, nil
	}
	last := len(d.Extents) - 1
	channelAxis := slices.Index(d.Perm, last)
	order, window, holder := d.layout()
	k := &densifyKernel{Densify: d, channels: d.Extents[last], inner: window.Strides()[channelAxis], cellStrides: make([]int, last)}
	if k.channels == 1 {
		k.inner = 1
	}
	for i, axis := range d.Perm {
		if stride := window.Strides()[i]; axis != last && stride < k.inner {
			k.cellStrides[axis] = stride
		} else if axis != last {
			k.cellStrides[axis] = stride / k.channels
		}
	}
	if b.Out(0).Layout.Order = order; order != nil && d.Shape[holder] == k.channels*k.inner {
		b.Out(0).Layout.Slack = ops.Pitched
	}
	return k, nil
}

// densifyKernel sees its output as [outer, channels, inner], and numbers the cells outer·inner.
// It finds each cell's row first, and can then write the output once, tile by tile.
type densifyKernel struct {
	Densify
	channels, inner int
	cellStrides     []int
}

func (k *densifyKernel) Run(c *ops.Call) error {
	cells := k.Extents.Size() / k.channels
	owners, outside := ops.Scratch[atomic.Int32](c, cells), ops.State[atomic.Bool](c)
	outside.Store(false)
	if err := cpu.For(c, cpu.Blocks(cells, clearedPerJob), clearInts{tensor.Cast[int32](owners)}); err != nil {
		return err
	}
	var err error
	if blocks := cpu.Blocks(c.In(0).Dim(0), rowsPerJob); c.In(1).Type() == tensor.Int32 {
		err = cpu.For(c, blocks, claimCells[int32]{k, ops.Input[int32](c, 1), c.In(0).Dim(0), owners, outside})
	} else {
		err = cpu.For(c, blocks, claimCells[int64]{k, ops.Input[int64](c, 1), c.In(0).Dim(0), owners, outside})
	}
	switch {
	case err != nil:
		return err
	case outside.Load():
		return k.Reference(c) // which names the row
	case c.In(0).Type() == tensor.Float32:
		return fillCells[uint32](c, k, tensor.Cast[int32](owners))
	}
	return fillCells[uint16](c, k, tensor.Cast[int32](owners))
}

const clearedPerJob = 1 << 16

type clearInts struct{ values []int32 }

func (j *clearInts) Do(_ *cpu.Worker, block int) {
	from, to := cpu.Block(len(j.values), clearedPerJob, block)
	clear(j.values[from:to])
}

type claimCells[T int32 | int64] struct {
	*densifyKernel
	coords  []T
	rows    int
	owners  []atomic.Int32 // one more than each cell's last row
	outside *atomic.Bool
}

func (j *claimCells[T]) Do(_ *cpu.Worker, block int) {
	from, to := cpu.Block(j.rows, rowsPerJob, block)
	for row := from; row < to; row++ {
		at, axis := offsetOf(rowOf(j.coords, len(j.cellStrides), row), j.Extents, j.cellStrides)
		if axis >= 0 {
			j.outside.Store(true)
			return
		}
		for owner, old := &j.owners[at], int32(0); old <= int32(row) && !owner.CompareAndSwap(old, int32(row+1)); {
			old = owner.Load()
		}
	}
}

func fillCells[T uint16 | uint32](c *ops.Call, k *densifyKernel, owners []int32) error {
	const tileElements = 32 * 1024
	job := fillTiles[T]{
		densifyKernel: k, owners: owners, tile: max(tileElements/k.channels, 256),
		features: tensor.Cast[T](c.In(0).Bytes()), out: tensor.Cast[T](c.Out(0).Bytes()),
	}
	job.pitch = (len(job.out) - k.channels*k.inner) / max(len(owners)/k.inner-1, 1)
	return cpu.For(c, cpu.Blocks(len(owners), job.tile), job)
}

type fillTiles[T uint16 | uint32] struct {
	*densifyKernel
	owners        []int32
	features, out []T
	tile, pitch   int
}

func (j *fillTiles[T]) Do(_ *cpu.Worker, tile int) {
	inner, channels := j.inner, j.channels
	from, to := cpu.Block(len(j.owners), j.tile, tile)
	for outer := from / inner; outer*inner < to; outer++ {
		out := j.out[outer*j.pitch:][:channels*inner]
		low, high := max(from-outer*inner, 0), min(to-outer*inner, inner)
		if high-low == inner {
			clear(out)
		} else {
			for channel := range channels {
				clear(out[channel*inner:][low:high])
			}
		}
		for i := low; i < high; i++ {
			if owner := int(j.owners[outer*inner+i]); owner > 0 {
				scatter(out[i:], rowOf(j.features, channels, owner-1), inner)
			}
		}
	}
}

func scatter[T any](to, from []T, step int) {
	if step == 1 {
		copy(to, from)
		return
	}
	for i, v := range from {
		to[i*step] = v
	}
}
