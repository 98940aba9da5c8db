package std

import (
	"cmp"
	"errors"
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
		define("Unique", unique{Sorted: true}).Since(11),
		composite("Compress", compress{}).Since(9),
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

type compress struct {
	Axis *int `attr:"axis"`
}

func (k compress) Expand(p ops.Patch) error {
	b, in, err := operands(p, 2, 2)
	if err != nil {
		return err
	}
	kept := b.Add(Squeeze{Axes: []int{0}}, b.Add(NonZero{}, in[1]))
	if k.Axis == nil {
		return become(p, Gather{}, b.reshape(in[0], -1), kept)
	}
	return become(p, Gather{*k.Axis}, in[0], kept)
}

// unique gives the distinct slices along an axis, or the distinct elements; where each
// first occurs; which of them each slice is; and how often each occurs.
type unique struct {
	Axis   *int `attr:"axis"`
	Sorted bool `attr:"sorted"`
}

func (unique) String() string { return "Unique" }

func (u unique) Infer(c *ops.Check) error {
	c.Arity(1, 1)
	x := c.Input(0, tensor.Any, "")
	axis, shape := 0, append(c.NewShape(0), x.Shape.Size())
	if u.Axis != nil {
		axis, shape = c.Axis(*u.Axis, x.Rank()), c.CloneShape(x.Shape)
	}
	all := shape[axis]
	shape[axis] = c.AtMost(all)
	c.Output(0, x.Type, shape...)
	c.Output(1, tensor.Int64, shape[axis])
	c.Output(2, tensor.Int64, all)
	c.Output(3, tensor.Int64, shape[axis])
	return c.Err()
}

func (u unique) Reference(c *ops.Call) error {
	return byClass(u, c, c.In(0).Type(), distinct[float64], distinct[int64], distinct[uint64])
}

func distinct[W tensor.Wide](u unique, c *ops.Call) error {
	var buffer [tensor.MaxRank]int
	x, axis, shape := c.In(0), 0, append(buffer[:0], c.In(0).Size())
	if u.Axis != nil {
		axis, shape = Axis(*u.Axis, x.Rank()), append(buffer[:0], x.Shape()...)
	}
	outer, extent, inner := around(shape, axis)
	values := widened[W](c, x)
	compare := func(a, b int) (order int) {
		for o := 0; o < outer && order == 0; o++ {
			order = slices.CompareFunc(values[(o*extent+a)*inner:][:inner], values[(o*extent+b)*inner:][:inner], ascending)
		}
		return order
	}
	order, leaders, firsts := ops.Scratch[int](c, extent), ops.Scratch[int](c, extent), ops.Scratch[int](c, extent)[:0]
	for i := range order {
		order[i] = i
	}
	slices.SortFunc(order, func(a, b int) int { return cmp.Or(compare(a, b), a-b) })
	for n, i := range order {
		if n == 0 || compare(order[n-1], i) != 0 {
			firsts = append(firsts, i)
		}
		leaders[i] = firsts[len(firsts)-1]
	}
	if !u.Sorted {
		slices.Sort(firsts)
	}
	places, counts := order, zeros[int64](c, len(firsts))
	for place, first := range firsts {
		places[first] = place
	}
	for i, leader := range leaders {
		leaders[i] = places[leader]
		counts[leaders[i]]++
	}
	for o, size := 0, inner*x.Type().Size(); o < outer && c.Out(0) != nil; o++ {
		TakeRows(c.Out(0).Bytes()[o*len(firsts)*size:], x.Bytes()[o*extent*size:], firsts, size)
	}
	store(c.Out(1), 0, tensor.Cast[int64](firsts)...)
	store(c.Out(2), 0, tensor.Cast[int64](leaders)...)
	store(c.Out(3), 0, counts...)
	shape[axis] = len(firsts)
	return errors.Join(c.Shrink(0, shape...), c.Shrink(1, len(firsts)), c.Shrink(3, len(firsts)))
}
