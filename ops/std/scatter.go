package std

import (
	"github.com/bevrt/bevrt/ops"
	"github.com/bevrt/bevrt/tensor"
)

func scatterOps() []ops.Def {
	return []ops.Def{
		define("Scatter", ScatterElements{}).Since(9),
		define("ScatterElements", ScatterElements{}).Since(11),
		define("ScatterND", ScatterND{}).Since(11),
	}
}

// Reduction is how a scatter joins an update to what is there. Updates apply in their order.
type Reduction string

// Fn returns the function that joins them, or false if an update overwrites.
func (r Reduction) Fn() (BinaryFn, bool) {
	switch r {
	case "add":
		return Add, true
	case "mul":
		return Mul, true
	case "min":
		return Min, true
	case "max":
		return Max, true
	}
	return 0, false
}

// ScatterElements is input 0 with the updates in input 2 at the places where [GatherElements] would read.
type ScatterElements struct {
	Axis      int       `attr:"axis"`
	Reduction Reduction `attr:"reduction,oneof=none|add|mul|min|max"`
}

// Infer requires one update for each index.
func (s ScatterElements) Infer(c *ops.Check) error {
	c.Arity(3, 3)
	x, indices := checkElementIndices(c, s.Axis)
	shaped(c, 2, "updates", indices.Shape)
	c.Like(0, x)
	return c.Err()
}

// Reference applies the updates one by one.
func (s ScatterElements) Reference(c *ops.Call) error {
	positions, err := elementPositions(c, s.Axis)
	if err != nil {
		return err
	}
	return s.Reduction.scatter(c, positions, 1)
}

// ScatterND is input 0 with the updates in input 2 at the places where [GatherND] would read.
type ScatterND struct {
	Reduction Reduction `attr:"reduction,oneof=none|add|mul|min|max"`
}

// Infer requires one slice of updates for each tuple.
func (ScatterND) Infer(c *ops.Check) error {
	c.Arity(3, 3)
	if shape, ok := tupleShape(c, 0); ok {
		shaped(c, 2, "updates", shape)
	}
	c.Like(0, c.In(0))
	return c.Err()
}

// Reference applies the updates row by row.
func (s ScatterND) Reference(c *ops.Call) error {
	rows, length, err := TuplePositions(c, 0)
	if err != nil {
		return err
	}
	return s.Reduction.scatter(c, rows, length)
}

type update struct {
	fn     BinaryFn
	rows   []int
	length int
}

func (r Reduction) scatter(c *ops.Call, rows []int, length int) error {
	x := c.In(0)
	if fn, ok := r.Fn(); ok {
		return byClass(update{fn, rows, length}, c, x.Type(), joinRows[float64], joinRows[int64], joinRows[uint64])
	}
	copy(c.Out(0).Bytes(), x.Bytes())
	putRows(c.Out(0).Bytes(), c.In(2).Bytes(), rows, length*x.Type().Size())
	return nil
}

func joinRows[W tensor.Wide](u update, c *ops.Call) error {
	y, updates := widened[W](c, c.In(0)), widened[W](c, c.In(2))
	for i, row := range u.rows {
		numberBlock(u.fn, y[row*u.length:][:u.length], updates[i*u.length:])
	}
	tensor.Store(c.Out(0), 0, y)
	return nil
}
