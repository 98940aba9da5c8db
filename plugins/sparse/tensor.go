package sparse

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"maps"

	"github.com/bevrt/bevrt/ops/std"
	"github.com/bevrt/bevrt/plugins/sparse/core"
	"github.com/bevrt/bevrt/tensor"
)

// Grid is the space in which a tensor's coordinates lie.
type Grid struct {
	// Shape has two to four extents.
	Shape []int
	// Batch is the batch size. Zero means one.
	Batch int
}

// Tensor is features at distinct coordinates on a grid. It never changes: operations return new
// tensors. One that fails returns a tensor that carries the error through later operations, so a
// chain needs one check at its end.
//
// Half-precision features are computed on in float32, and rounded once when they are read.
type Tensor struct {
	runner    *Runner
	typ       tensor.Type
	sites     *core.Sites[*tensor.Tensor]
	features  *tensor.Tensor                 // float32, in the order of the sites
	rulebooks core.Rulebooks[*tensor.Tensor] // those named on the way here
	err       error
}

// Tensor copies int32 coordinates [N, 1+D], batch first, and their features [N, C], of type
// float32, float16 or bfloat16. The rows may be in any order, but must be distinct and on the grid.
func (r *Runner) Tensor(coords, features *tensor.Tensor, grid Grid) *Tensor {
	return r.newTensor(coords, features, grid, func(s *core.Script, t *Tensor, grid core.Grid, coords *tensor.Tensor) {
		t.sites = core.SortSites(s, grid, coords)
		t.sites.Given, t.features = coords.Clone(), t.sites.Enter(s, t.features)
	})
}

// Merge is [Runner.Tensor] for coordinates that may repeat. Its rows are ascending.
func (r *Runner) Merge(coords, features *tensor.Tensor, grid Grid, by core.Reduction) *Tensor {
	return r.newTensor(coords, features, grid, func(s *core.Script, t *Tensor, grid core.Grid, coords *tensor.Tensor) {
		t.sites, t.features = core.MergeSites(s, grid, coords, t.features, by)
	})
}

func (r *Runner) newTensor(coords, features *tensor.Tensor, grid Grid, place func(*core.Script, *Tensor, core.Grid, *tensor.Tensor)) *Tensor {
	empty := &Tensor{runner: r, rulebooks: core.Rulebooks[*tensor.Tensor]{}}
	return empty.derive(func(s *core.Script, t *Tensor) error {
		checked, err := grid.Check()
		coords, t.features = s.Check("coordinates", coords, tensor.Int32), s.Widen("features", features)
		if err == nil && s.Err() == nil {
			t.typ = features.Type()
			place(s, t, checked, coords)
		}
		return err
	}, "sparse tensor")
}

// Check returns the grid as package core takes it.
func (g Grid) Check() (core.Grid, error) { return core.NewGrid(cmp.Or(g.Batch, 1), g.Shape) }

// derive returns a copy of t that compute has changed.
func (t *Tensor) derive(compute func(s *core.Script, out *Tensor) error, what string) *Tensor {
	if t.err != nil {
		return t
	}
	out := *t
	out.rulebooks = maps.Clone(t.rulebooks)
	if err := t.runner.Do(func(s *core.Script) error { return compute(s, &out) }); err != nil {
		return &Tensor{err: fmt.Errorf("%s: %w", what, err)}
	}
	return &out
}

// Err returns the error of the operation that made t, or of an earlier one.
func (t *Tensor) Err() error { return t.err }

// Grid returns the grid, which is zero after an error.
func (t *Tensor) Grid() Grid {
	if t.err != nil {
		return Grid{}
	}
	return Grid{t.sites.Grid.Extents(), t.sites.Grid.Batch}
}

// Rows returns the coordinates [N, 1+D] and the features [N, C]. They may share t's memory, so do
// not write to them while t is in use.
func (t *Tensor) Rows() (coords, features *tensor.Tensor, err error) {
	out := t.derive(func(s *core.Script, out *Tensor) error {
		coords, out.features = t.sites.Rows(), t.sites.Leave(s, s.Cast(t.features, t.typ))
		return nil
	}, "rows")
	return coords, out.features, out.err
}

// Dense returns [batch, C, axes...], with zeros where there is no row.
func (t *Tensor) Dense() (*tensor.Tensor, error) {
	out := t.derive(func(s *core.Script, out *Tensor) error {
		op := core.NewDensify(t.sites.Grid, t.features.Dim(1))
		op.RowMajor = true
		out.features = s.Add(op, s.Cast(t.features, t.typ), t.sites.Coords)
		return nil
	}, "dense")
	return out.features, out.err
}

// Im2col lays out what a submanifold layer with the geometry's kernel and dilation reads. Columns
// [N, K, C] holds the features of each row's neighbour at each tap, or zeros, and neighbours
// [N, K] holds that neighbour's row, or -1.
func (t *Tensor) Im2col(g Geometry) (columns, neighbours *tensor.Tensor, err error) {
	out := t.derive(func(s *core.Script, out *Tensor) error {
		g.Mode = Submanifold
		window, err := g.Window(t.sites.Grid.Rank)
		if err != nil {
			return err
		}
		m, err := t.sites.Map(s, window)
		if err != nil {
			return err
		}
		neighbours = m.Table(s, core.Table{ByRow: true})
		out.features = s.Add(core.Gather{}, t.sites.Leave(s, s.Cast(t.features, t.typ)), neighbours)
		return nil
	}, "im2col")
	return out.features, neighbours, out.err
}

// ReLU replaces negative features by zero. Every row stays.
func (t *Tensor) ReLU() *Tensor {
	return t.derive(func(s *core.Script, out *Tensor) error {
		out.features = s.Add(std.Unary{Fn: std.Relu}, t.features)
		return nil
	}, "ReLU")
}

// Add sums two tensors on one grid. Unless both descend from the same rows, the result has the
// union of their rows, ascending.
func (t *Tensor) Add(other *Tensor) *Tensor {
	return t.join(other, "add", func(s *core.Script, out *Tensor) (err error) {
		if a, b := t.features.Dim(1), other.features.Dim(1); a != b {
			return fmt.Errorf("the tensors have %d and %d channels", a, b)
		}
		out.sites, out.features, err = t.sites.Add(s, t.features, other.sites, other.features)
		return err
	})
}

// Concat appends the channels of a tensor with the same coordinates, in whatever order. The result has t's.
func (t *Tensor) Concat(other *Tensor) *Tensor {
	return t.join(other, "concat", func(s *core.Script, out *Tensor) error {
		if t.sites.Grid != other.sites.Grid || !bytes.Equal(t.sites.Coords.Bytes(), other.sites.Coords.Bytes()) {
			return errors.New("the tensors do not have the same coordinates")
		}
		out.features = s.Add(std.Concat{Axis: 1}, t.features, other.features)
		return nil
	})
}

func (t *Tensor) join(other *Tensor, what string, compute func(s *core.Script, out *Tensor) error) *Tensor {
	if t.err == nil && other.err != nil {
		return other
	}
	return t.derive(func(s *core.Script, out *Tensor) error {
		out.rulebooks = maps.Clone(other.rulebooks)
		maps.Copy(out.rulebooks, t.rulebooks)
		return compute(s, out)
	}, what)
}
