// Package rulebook has the three calls of mmcv's sparse convolution: building the indice pairs,
// the forward pass, and the gradients of the features and the filters.
//
// Results have the type of the features, and are accumulated in float32.
package rulebook

import (
	"cmp"
	"fmt"

	"github.com/bevrt/bevrt/plugins/sparse"
	"github.com/bevrt/bevrt/plugins/sparse/core"
	"github.com/bevrt/bevrt/tensor"
)

// Rulebook lists, tap by tap, which input row feeds which output row. Both tensors are int32, and
// are checked on every use.
type Rulebook struct {
	// Pairs is [K, 2, N]. For j below Counts[t], Pairs[t,0,j] is an input row and Pairs[t,1,j] its
	// output row. Later entries are -1.
	Pairs *tensor.Tensor
	// Counts is [K]: mmcv's indice_num.
	Counts *tensor.Tensor
	// Inverse swaps the two sides of every pair.
	Inverse bool
}

// Layer is a rulebook and the output that it leads to.
type Layer struct {
	Rulebook
	Coords *tensor.Tensor
	Grid   sparse.Grid
}

// IndicePairs builds the rulebook of a regular, submanifold or transposed layer on int32
// coordinates [N, 1+D]. Each tap's pairs ascend by input row.
func IndicePairs(r *sparse.Runner, coords *tensor.Tensor, grid sparse.Grid, g sparse.Geometry) (layer Layer, err error) {
	err = r.Do(func(s *core.Script) error {
		checked, gridErr := grid.Check()
		window, windowErr := g.Window(len(grid.Shape))
		if err := cmp.Or(gridErr, windowErr); err != nil {
			return err
		}
		m, err := core.SortSites(s, checked, s.Check("coordinates", coords, tensor.Int32)).Map(s, window)
		if err != nil {
			return err
		}
		built := s.AddN(core.Rulebook{}, 2, m.Table(s, core.Table{}), m.From.Coords)
		layer = Layer{Rulebook{Pairs: built[0], Counts: built[1]}, m.To.Rows(), sparse.Grid{Shape: m.To.Grid.Extents(), Batch: checked.Batch}}
		return nil
	})
	return layer, err
}

// Forward applies filters [k..., Cin, Cout] to features [N, Cin] and gives [rows, Cout], without a bias.
func (b Rulebook) Forward(r *sparse.Runner, features, filters *tensor.Tensor, rows int) (y *tensor.Tensor, err error) {
	err = r.Do(func(s *core.Script) error {
		x, w := s.Widen("features", features), s.Widen("filters", filters)
		if s.Err() == nil {
			y = s.Cast(b.mapping(s, false, x, rows).Convolve(s, core.TapsInOut, x, w, nil), features.Type())
		}
		return nil
	})
	return y, err
}

// Backward takes the gradient dy of Forward's result, and gives those of the features and of the
// filters, each with its shape and type.
func (b Rulebook) Backward(r *sparse.Runner, features, filters, dy *tensor.Tensor) (dx, dw *tensor.Tensor, err error) {
	err = r.Do(func(s *core.Script) error {
		x, w, dy := s.Widen("features", features), s.Widen("filters", filters), s.Widen("gradients", dy)
		if s.Err() != nil {
			return s.Err()
		}
		if x.Rank() != 2 || dy.Rank() != 2 || w.Rank() < 3 || w.Dim(-2) != x.Dim(1) || w.Dim(-1) != dy.Dim(1) {
			return fmt.Errorf("the features, filters and gradients are %v, %v and %v, want [N,Cin], [k...,Cin,Cout] and [M,Cout]",
				x.Shape(), w.Shape(), dy.Shape())
		}
		forward := b.mapping(s, false, x, dy.Dim(0))
		dx = s.Cast(b.mapping(s, true, dy, x.Dim(0)).Convolve(s, core.TapsOutIn, dy, w, nil), features.Type())
		if dw = s.Cast(s.Add(core.FilterGradient{}, x, dy, forward.Pairs, forward.Starts), filters.Type()); s.Err() == nil {
			dw = dw.View(tensor.RowMajor(w.Shape()...))
		}
		return nil
	})
	return dx, dw, err
}

func (b Rulebook) mapping(s *core.Script, backward bool, features *tensor.Tensor, rows int) *core.Mapping[*tensor.Tensor] {
	pairs, counts := s.Check("pairs", b.Pairs, tensor.Int32), s.Check("counts", b.Counts, tensor.Int32)
	table := s.Add(core.FromRulebook{Swap: b.Inverse != backward}, pairs, counts, features, tensor.Scalar(int64(rows)))
	return core.TableMapping(s, table, features)
}
