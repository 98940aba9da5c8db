package core

import (
	"errors"
	"fmt"
	"slices"

	"github.com/bevrt/bevrt/ops/std"
)

// Applier adds an operator to a graph, as an [ops.Patch] does, or runs it at once, as a [Script]
// does. Layers are composed of operators in the same way for both. It keeps its own errors.
type Applier[V comparable] interface {
	AddN(op any, outputs int, inputs ...V) []V
}

// Sites is a set of sites and the kernel maps that have been built from it.
type Sites[V comparable] struct {
	Grid   Grid
	Coords V
	// Given and Order are the caller's coordinates and their order from [Sort], if the sites came from there.
	Given, Order V

	mappings map[Window]*Mapping[V]
}

// SortSites makes sites of a caller's coordinates.
func SortSites[V comparable](a Applier[V], grid Grid, coords V) *Sites[V] {
	sorted := a.AddN(Sort{grid}, 2, coords)
	return &Sites[V]{Grid: grid, Coords: sorted[0], Given: coords, Order: sorted[1]}
}

// MergeSites makes sites of coordinates that may repeat, and returns their merged features.
func MergeSites[V comparable](a Applier[V], grid Grid, coords, features V, by Reduction) (*Sites[V], V) {
	unique := a.AddN(Unique{grid}, 3, coords)
	return &Sites[V]{Grid: grid, Coords: unique[0]}, a.AddN(Merge{by}, 1, features, unique[1], unique[2])[0]
}

// Rows returns the coordinates in the caller's order.
func (s *Sites[V]) Rows() V {
	if s.Given == *new(V) {
		return s.Coords
	}
	return s.Given
}

// Enter puts features that are in the caller's order in that of the sites.
func (s *Sites[V]) Enter(a Applier[V], features V) V { return s.permute(a, Permute{}, features) }

// Leave is the reverse of Enter.
func (s *Sites[V]) Leave(a Applier[V], features V) V {
	return s.permute(a, Permute{Back: true}, features)
}

func (s *Sites[V]) permute(a Applier[V], op Permute, features V) V {
	if s.Order == *new(V) {
		return features
	}
	return a.AddN(op, 1, features, s.Order)[0]
}

// Add sums features x on s and y on other. If those are not the same sites, the sum is on their union.
func (s *Sites[V]) Add(a Applier[V], x V, other *Sites[V], y V) (*Sites[V], V, error) {
	switch {
	case s.Grid != other.Grid:
		return nil, x, fmt.Errorf("it adds tensors on different grids, %v and %v", s.Grid, other.Grid)
	case s.Coords == other.Coords:
		return s, a.AddN(std.Binary{Fn: std.Add}, 1, x, y)[0], nil
	}
	union, sum := MergeSites(a, s.Grid, a.AddN(std.Concat{}, 1, s.Coords, other.Coords)[0], a.AddN(std.Concat{}, 1, x, y)[0], Sum)
	return union, sum, nil
}

// Map returns the kernel map of a layer on these sites, which is built only once.
func (s *Sites[V]) Map(a Applier[V], w Window) (*Mapping[V], error) {
	if m := s.mappings[w]; m != nil {
		return m, nil
	}
	if w.Mode == Inverse {
		return nil, errors.New("an inverse layer needs the name of an earlier layer's rulebook")
	}
	grid, err := w.Output(s.Grid)
	if err != nil {
		return nil, err
	}
	m := &Mapping[V]{Window: w, From: s, To: s}
	if pointwise := w.Taps() == 1 && grid == s.Grid && w.Padding == (Axes{}) && slices.Max(w.Stride[:]) == 1; pointwise || w.Mode == Submanifold {
		op := Neighbours{s.Grid, w.Offsets()}
		built := a.AddN(op, 2, s.Coords)
		m.Pairs, m.Starts, m.Conv = built[0], built[1], op.Conv()
		if w.Mode != Submanifold {
			m.To = &Sites[V]{Grid: grid, Coords: s.Coords}
		}
	} else {
		built := a.AddN(Spread{s.Grid, w}, 3, s.Coords)
		m.Pairs, m.Starts, m.To = built[0], built[1], &Sites[V]{Grid: grid, Coords: built[2]}
	}
	if s.mappings == nil {
		s.mappings = map[Window]*Mapping[V]{}
	}
	s.mappings[w] = m
	return m, nil
}

// Mapping is a kernel map and the sites that it joins.
type Mapping[V comparable] struct {
	Window        Window
	Pairs, Starts V
	From, To      *Sites[V]
	// Conv is the operator that applies the map, but for the layout of the weights.
	Conv Conv

	reversed *Mapping[V]
}

// Inputs lists the inputs of [Conv].
func (m *Mapping[V]) Inputs(features, weights, bias V) []V {
	return []V{features, weights, bias, m.Pairs, m.Starts, m.From.Coords, m.To.Coords}
}

// Convolve applies the map to features that are in the order of their sites. The bias is optional.
func (m *Mapping[V]) Convolve(a Applier[V], layout Layout, features, weights, bias V) V {
	op := m.Conv
	op.Layout = layout
	return a.AddN(op, 1, m.Inputs(features, weights, bias)...)[0]
}

// Table returns the map as a table whose rows are numbered in the caller's order.
func (m *Mapping[V]) Table(a Applier[V], op Table) V {
	return a.AddN(op, 1, m.Pairs, m.Starts, m.From.Coords, m.To.Coords, m.From.Order, m.To.Order)[0]
}

// TableMapping is the reverse of [Mapping.Table] for a table [K, M] from outside.
func TableMapping[V comparable](a Applier[V], table, features V) *Mapping[V] {
	built := a.AddN(FromTable{}, 3, table, features)
	return &Mapping[V]{Pairs: built[0], Starts: built[1], From: &Sites[V]{Coords: features}, To: &Sites[V]{Coords: built[2]}}
}

// Rulebooks remembers the kernel maps to which layers have given names.
type Rulebooks[V comparable] map[string]*Mapping[V]

// Map is [Sites.Map] for a layer with a rulebook name, which may be empty. A name means one map.
// An inverse layer runs the map of that name backwards.
func (r Rulebooks[V]) Map(a Applier[V], name string, s *Sites[V], w Window) (*Mapping[V], error) {
	earlier := r[name]
	switch {
	case w.Mode == Inverse && name != "":
		return earlier.inverse(a, name, s, w)
	case earlier != nil && earlier.Window != w:
		return nil, fmt.Errorf("rulebook %q is %v, but this layer is %v; give it a name of its own", name, earlier.Window, w)
	case earlier != nil && earlier.From.Coords != s.Coords:
		return nil, fmt.Errorf("rulebook %q was built on other rows than this layer's; give it a name of its own", name)
	}
	m, err := s.Map(a, w)
	if err == nil && name != "" {
		r[name] = m
	}
	return m, err
}

func (m *Mapping[V]) inverse(a Applier[V], name string, s *Sites[V], w Window) (*Mapping[V], error) {
	switch {
	case m == nil:
		return nil, fmt.Errorf("the layer is the inverse of rulebook %q, but no earlier layer has that name", name)
	case m.Window.Mode == Submanifold || m.Window.Kernel != w.Kernel:
		return nil, fmt.Errorf("a layer with kernel size %v cannot be the inverse of rulebook %q, which is %v", w.Kernel[:w.Rank], name, m.Window)
	case m.To.Coords != s.Coords:
		return nil, fmt.Errorf("the layer is the inverse of rulebook %q, but its input is not on that layer's output rows", name)
	}
	if m.reversed == nil {
		built := a.AddN(Reverse{}, 2, m.Pairs, m.Starts, m.From.Coords)
		m.reversed = &Mapping[V]{Window: w, Pairs: built[0], Starts: built[1], From: m.To, To: m.From}
	}
	return m.reversed, nil
}
