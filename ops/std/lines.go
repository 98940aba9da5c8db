package std

import (
	"github.com/bevrt/bevrt/ops"
	"github.com/bevrt/bevrt/tensor"
)

// ArgReduce is ArgMax or, with Min, ArgMin. A NaN wins either way, as in NumPy.
type ArgReduce struct {
	Min             bool
	Axis            int  `attr:"axis"`
	KeepDims        bool `attr:"keepdims"`
	SelectLastIndex bool `attr:"select_last_index"`
}

func (a ArgReduce) String() string {
	if a.Min {
		return "ArgMin"
	}
	return "ArgMax"
}

// Infer drops the axis, or leaves it with extent 1.
func (a ArgReduce) Infer(c *ops.Check) error {
	c.Arity(1, 1)
	x := c.Input(0, tensor.Numbers, "")
	axis := c.Axis(a.Axis, x.Rank())
	shape := reducedShape(c, x.Shape, 1<<axis, a.KeepDims)
	c.Require(!x.Dim(axis).Is(0) || !shape.Static() || shape.Size().Is(0), "the axis is empty, so it has no extreme")
	c.Output(0, tensor.Int64, shape...)
	return c.Err()
}

// Reference scans each line.
func (a ArgReduce) Reference(c *ops.Call) error {
	return byClass(a, c, c.In(0).Type(), argReduce[float64], argReduce[int64], argReduce[uint64])
}

func argReduce[W tensor.Wide](a ArgReduce, c *ops.Call) error {
	x, length := innermost(c, c.In(0), 1<<Axis(a.Axis, c.In(0).Rank()))
	row, out := ops.Scratch[W](c, length), ops.Output[int64](c, 0)
	for i := range out {
		tensor.Load(row, &x, i*length)
		best := 0
		for j, v := range row {
			wins := a.Min && v < row[best] || !a.Min && v > row[best] || isNaN(v) && !isNaN(row[best])
			if wins || a.SelectLastIndex && (v == row[best] || isNaN(v)) {
				best = j
			}
		}
		out[i] = int64(best)
	}
	return nil
}

// Cumulative is CumSum or CumProd.
type Cumulative struct {
	Product   bool
	Exclusive bool `attr:"exclusive"`
	Reverse   bool `attr:"reverse"`
}

func (op Cumulative) String() string {
	if op.Product {
		return "CumProd"
	}
	return "CumSum"
}

// Infer keeps the shape.
func (Cumulative) Infer(c *ops.Check) error {
	c.Arity(2, 2)
	x := c.Input(0, tensor.Numbers, "")
	single(c, 1, tensor.Indices)
	if axis, ok := c.Ints(1); ok && c.Err() == nil {
		c.Axis(axis[0], x.Rank())
	}
	c.Like(0, x)
	return c.Err()
}

// Reference runs along each line.
func (op Cumulative) Reference(c *ops.Call) error {
	return byClass(op, c, c.In(0).Type(), accumulate[float64], accumulate[int64], accumulate[int64])
}

func accumulate[W tensor.Wide](op Cumulative, c *ops.Call) error {
	axis, err := checkAxis(c.Ints(1)[0], c.In(0).Rank())
	if err != nil {
		return err
	}
	mapLines(c, axis, func(line []W) {
		running := truth[W](op.Product)
		for i := range line {
			if op.Reverse {
				i = len(line) - 1 - i
			}
			before := running
			if op.Product {
				running *= line[i]
			} else {
				running += line[i]
			}
			if line[i] = running; op.Exclusive {
				line[i] = before
			}
		}
	})
	return nil
}

// mapLines makes output 0 from input 0 by having f rewrite each line along an axis.
func mapLines[W tensor.Wide](c *ops.Call, axis int, f func(line []W)) {
	outer, extent, inner := around(c.In(0).Shape(), axis)
	if c.In(0).Size() == 0 {
		return
	}
	slab, line := ops.Scratch[W](c, extent*inner), ops.Scratch[W](c, extent)
	for o := range outer {
		tensor.Load(slab, c.In(0), o*len(slab))
		for i := range inner {
			for j := range line {
				line[j] = slab[j*inner+i]
			}
			f(line)
			for j, v := range line {
				slab[j*inner+i] = v
			}
		}
		tensor.Store(c.Out(0), o*len(slab), slab)
	}
}
