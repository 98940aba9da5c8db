package std

import (
	"cmp"
	"slices"

	"github.com/bevrt/bevrt/graph"
	"github.com/bevrt/bevrt/ops"
	"github.com/bevrt/bevrt/tensor"
)

func searchOps() []ops.Def {
	return []ops.Def{
		composite("TopK", topKNode{Axis: -1}),
		define("TopK", TopK{Axis: -1, Largest: true}).Since(10).Ignoring("sorted"),
		define("NonZero", NonZero{}).Since(9),
	}
}

// TopK gives the largest or smallest elements along an axis, as many as input 1 says, and
// their positions. They are always sorted; equal ones keep their order, and NaN is the largest.
type TopK struct {
	Axis    int  `attr:"axis"`
	Largest bool `attr:"largest"`
}

// Infer puts K in place of the axis.
func (op TopK) Infer(c *ops.Check) error {
	c.Arity(2, 2)
	x := c.Input(0, tensor.Numbers, "")
	single(c, 1, tensor.Indices)
	axis, shape := c.Axis(op.Axis, x.Rank()), c.CloneShape(x.Shape)
	if c.Err() != nil {
		return c.Err()
	}
	if k, ok := c.Dims(1); ok && k[0] != graph.Unknown {
		shape[axis] = k[0]
	} else {
		shape[axis] = c.Fresh()
	}
	k, _ := shape[axis].Int()
	if extent, ok := x.Dim(axis).Int(); k < 0 || ok && k > extent {
		return c.Failf("k is %d, want 0 to %v", k, x.Dim(axis))
	}
	c.Output(0, x.Type, shape...)
	c.Output(1, tensor.Int64, shape...)
	return c.Err()
}

// Reference keeps the candidates that beat the k-th best so far, and sorts them now and then.
func (op TopK) Reference(c *ops.Call) error {
	return byClass(op, c, c.In(0).Type(), topK[float64], topK[int64], topK[uint64])
}

func topK[W tensor.Wide](op TopK, c *ops.Call) error {
	outer, extent, inner := around(c.In(0).Shape(), op.Axis)
	k := c.Ints(1)[0]
	if k == 0 {
		return nil
	}
	slab, room := ops.Scratch[W](c, extent*inner), ops.Scratch[int](c, 2*k)
	values, indices := ops.Scratch[W](c, k*inner), ops.Scratch[int64](c, k*inner)
	for o := range outer {
		tensor.Load(slab, c.In(0), o*len(slab))
		for i := range inner {
			line := slab[i:]
			rank := func(a, b int) int {
				order := ascending(line[a*inner], line[b*inner])
				if op.Largest {
					order = -order
				}
				return cmp.Or(order, a-b)
			}
			best, full := room[:0], false
			for j := range extent {
				if full && rank(j, best[k-1]) > 0 {
					continue
				}
				if best = append(best, j); len(best) == len(room) {
					slices.SortFunc(best, rank)
					best, full = best[:k], true
				}
			}
			slices.SortFunc(best, rank)
			for place, j := range best[:k] {
				values[place*inner+i], indices[place*inner+i] = line[j*inner], int64(j)
			}
		}
		store(c.Out(0), o*len(values), values...)
		store(c.Out(1), o*len(indices), indices...)
	}
	return nil
}

// ascending orders numbers with NaN last.
func ascending[W tensor.Wide](a, b W) int {
	if isNaN(a) || isNaN(b) {
		return cmp.Compare(b, a)
	}
	return cmp.Compare(a, b)
}

type topKNode struct {
	Axis int `attr:"axis"`
	K    int `attr:"k,required"`
}

func (n topKNode) Expand(p ops.Patch) error {
	b, in, err := operands(p, 1, 1)
	if err != nil {
		return err
	}
	return become(p, TopK{n.Axis, true}, in[0], b.ints(n.K))
}

// NonZero lists the coordinates of the elements that are not zero, one row for each axis.
type NonZero struct{}

// Infer bounds the count by the input's size.
func (NonZero) Infer(c *ops.Check) error {
	c.Arity(1, 1)
	x := c.Input(0, tensor.Any, "")
	c.Output(0, tensor.Int64, graph.Fixed(x.Rank()), c.AtMost(x.Shape.Size()))
	return c.Err()
}

// Reference finds the flat positions, then unravels them from the last axis on.
func (NonZero) Reference(c *ops.Call) error {
	x, out := c.In(0), ops.Output[int64](c, 0)
	found := nonZero(c, x)
	for axis := x.Rank() - 1; axis > 0; axis-- {
		extent := x.Dim(axis)
		for i, position := range found {
			found[i], out[axis*len(found)+i] = position/extent, int64(position%extent)
		}
	}
	copy(out, tensor.Cast[int64](found))
	return c.Shrink(0, x.Rank(), len(found))
}

// nonZero returns the flat positions of the elements that are not zero.
func nonZero(c *ops.Call, t *tensor.Tensor) []int {
	var buffer [block]float64
	found := ops.Scratch[int](c, t.Size())[:0]
	for start, size := 0, t.Size(); start < size; start += block {
		values := buffer[:min(block, size-start)]
		tensor.Load(values, t, start)
		for i, v := range values {
			if v != 0 {
				found = append(found, start+i)
			}
		}
	}
	return found
}
