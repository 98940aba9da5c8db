package bevrt_test

import (
	"maps"
	"math"
	"math/rand/v2"
	"slices"
	"strings"

	"github.com/bevrt/bevrt"
	"github.com/bevrt/bevrt/graph"
	"github.com/bevrt/bevrt/tensor"
)

// mutator edits a graph at random, favouring the values at which code tends to break.
type mutator struct {
	*rand.Rand
	g *graph.Graph
}

var (
	edgeInts   = []int64{0, 1, -1, 2, -2, 3, 4, 5, 7, 16, 17, -100, 1000, 1 << 16, 1<<31 - 1, -1 << 31, 1 << 32, 1 << 40, 1 << 62, math.MaxInt64, math.MinInt64}
	edgeFloats = []float64{0, -1, 0.5, 1e-30, 1000, 1e9, -1e9, 3e38, math.Inf(1), math.Inf(-1), math.NaN()}
)

func oneOf[T any](m mutator, choices []T) (chosen T) {
	if len(choices) == 0 {
		return chosen
	}
	return choices[m.IntN(len(choices))]
}

func (m mutator) edit() {
	n := oneOf(m, m.g.Nodes)
	if n == nil {
		return
	}
	switch v := oneOf(m, n.Inputs); m.IntN(12) {
	case 0, 1, 2, 3:
		if v != nil && v.Const != nil {
			*v = *graph.Constant(v.Name, m.tensor(v.Const))
		}
	case 4, 5, 6:
		if name := oneOf(m, slices.Sorted(maps.Keys(n.Attrs))); name != "" {
			n.Attrs[name] = m.attribute(n.Attrs[name])
		}
	case 7: // a common attribute
		if n.Attrs == nil {
			n.Attrs = graph.Attributes{}
		}
		name := oneOf(m, []string{"axis", "keepdims", "group", "ceil_mode", "axes", "strides", "pads", "dilations", "output_padding"})
		if n.Attrs[name] = oneOf(m, edgeInts); strings.HasSuffix(name, "s") && name != "axis" && name != "keepdims" || name == "output_padding" {
			n.Attrs[name] = slices.Repeat([]int64{oneOf(m, edgeInts)}, 1+m.IntN(4))
		}
	case 8:
		def := oneOf(m, bevrt.DefaultOps())
		if n.OpType, n.Domain = def.Name(), oneOf(m, def.Domains()); m.IntN(2) == 0 {
			n.Attrs = nil
		}
	case 9:
		m.g.Opsets[""] = 1 + m.IntN(26)
	case 10: // another operand, or none
		own := len(n.Inputs) - n.Captured
		n.Inputs = slices.Insert(n.Inputs, m.IntN(own+1), oneOf(m, append(slices.Clone(m.g.Inputs), nil)))
		n.Inputs = slices.Delete(n.Inputs, max(own+1-m.IntN(3), 0), own+1)
	case 11: // every input alike, so that they still fit each other
		axis, extent := m.IntN(4), oneOf(m, []int{0, 0, 1, 33})
		for _, v := range m.g.Inputs {
			if v.Const != nil && axis < v.Rank() {
				shape := slices.Clone(v.Const.Shape())
				shape[axis] = extent
				*v = *graph.Constant(v.Name, m.reshaped(v.Const, shape))
			}
		}
	}
}

func (m mutator) attribute(old any) any {
	switch old := old.(type) {
	case int64:
		return oneOf(m, edgeInts)
	case float32:
		return float32(oneOf(m, edgeFloats))
	case []int64:
		at := m.IntN(len(old) + 1)
		return slices.Concat(old[:at], []int64{oneOf(m, edgeInts)}, old[min(at+oneOf(m, []int{1, 1, 1, 0, 2}), len(old)):])
	case *tensor.Tensor:
		return m.tensor(old)
	case *graph.Graph:
		mutator{m.Rand, old}.edit()
	}
	return old
}

// tensor changes one element, one extent, the rank or the type.
func (m mutator) tensor(old *tensor.Tensor) *tensor.Tensor {
	shape := slices.Clone(old.Shape())
	switch choice := m.IntN(8); {
	case choice < 4 && old.Size() > 0:
		t := old.Clone()
		if tensor.Floats.Has(t.Type()) {
			tensor.Store(t, m.IntN(t.Size()), []float64{oneOf(m, edgeFloats)})
		} else {
			tensor.Store(t, m.IntN(t.Size()), []int64{oneOf(m, edgeInts)})
		}
		return t
	case choice < 6 && len(shape) > 0:
		shape[m.IntN(len(shape))] = oneOf(m, []int{0, 1, 2, 3, 17})
	case choice < 7:
		shape = append(shape, 1)[m.IntN(min(len(shape)+2, 3)):]
	default:
		return old.To(oneOf(m, []tensor.Type{tensor.Float32, tensor.Float16, tensor.Float64, tensor.Int64, tensor.Int32, tensor.Uint8, tensor.Bool}))
	}
	return m.reshaped(old, shape)
}

const maxFuzzElements = 1 << 16

func (m mutator) reshaped(old *tensor.Tensor, shape tensor.Shape) *tensor.Tensor {
	if shape.Validate() != nil || shape.Size() > maxFuzzElements {
		return old
	}
	t := noise(m.Rand, old.Type(), shape)
	copy(t.Bytes(), old.Bytes())
	return t
}

// inputs leaves each default a constant, or passes it at run time with a static, symbolic or unknown shape.
func (m mutator) inputs() bevrt.Inputs {
	inputs := bevrt.Inputs{}
	for _, v := range m.g.Inputs {
		switch shape, choice := v.Shape.Ints(2), m.IntN(4); {
		case v.Const == nil && shape.Validate() == nil && shape.Size() <= maxFuzzElements:
			inputs[v.Name] = noise(m.Rand, v.Type, shape)
		case v.Const != nil && choice > 0:
			inputs[v.Name], v.Const = v.Const, nil
			if choice == 2 && m.IntN(3) == 0 {
				v.Shape, v.Ranked = nil, false
			}
			for axis := range v.Shape {
				if choice == 3 && m.IntN(2) == 0 {
					v.Shape[axis] = (&graph.Symbol{Name: "n"}).Dim()
				}
			}
		}
	}
	return inputs
}

func noise(random *rand.Rand, typ tensor.Type, shape tensor.Shape) *tensor.Tensor {
	t := tensor.New(typ, shape...)
	for i := range t.Size() {
		tensor.Store(t, i, []float64{3 * random.Float64()})
	}
	return t
}
