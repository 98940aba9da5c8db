package minkowski

import (
	"fmt"
	"math"
	"slices"

	"github.com/bevrt/bevrt/plugins/sparse"
	"github.com/bevrt/bevrt/plugins/sparse/core"
	"github.com/bevrt/bevrt/tensor"
)

// Map is a kernel map: through tap t, input row In[t][j] feeds output row Out[t][j].
type Map struct {
	In, Out [][]int32
	// Outputs counts the distinct output coordinates.
	Outputs int
}

// KernelMap finds the pairs with in = out + offset between two sets of distinct coordinates. Each
// tap's pairs ascend by output row.
func KernelMap(r *sparse.Runner, in, out *tensor.Tensor, region Region) (m Map, err error) {
	err = r.Do(func(s *core.Script) error {
		mapping, err := link(s, in, out, region, false)
		if err != nil {
			return err
		}
		table := mapping.Table(s, core.Table{})
		if s.Err() != nil {
			return s.Err()
		}
		m = Map{make([][]int32, table.Dim(0)), make([][]int32, table.Dim(0)), table.Dim(1)}
		for i, source := range tensor.Data[int32](table) {
			if tap := i / m.Outputs; source >= 0 {
				m.In[tap], m.Out[tap] = append(m.In[tap], source), append(m.Out[tap], int32(i%m.Outputs))
			}
		}
		return nil
	})
	return m, err
}

// link builds the map with in = out + offset, or in = out − offset if transposed.
func link(s *core.Script, in, out *tensor.Tensor, region Region, transposed bool) (*core.Mapping[*tensor.Tensor], error) {
	grid, err := enclose(in, out)
	if err != nil {
		return nil, err
	}
	offsets, err := region.Offsets(grid.Rank)
	if err != nil {
		return nil, err
	}
	for i := 0; transposed && i < len(offsets); i++ {
		for axis, step := range offsets[i] {
			offsets[i][axis] = -step
		}
	}
	m := &core.Mapping[*tensor.Tensor]{From: core.SortSites(s, grid, in.Dense()), To: core.SortSites(s, grid, out.Dense())}
	built := s.AddN(core.Neighbours{Grid: grid, Offsets: offsets}, 2, m.From.Coords, m.To.Coords)
	m.Pairs, m.Starts = built[0], built[1]
	return m, nil
}

// enclose returns the smallest grid that holds all the sets.
func enclose(sets ...*tensor.Tensor) (core.Grid, error) {
	grid := core.Grid{Batch: 1}
	low, high := slices.Repeat([]int{math.MaxInt32}, core.MaxRank), slices.Repeat([]int{math.MinInt32}, core.MaxRank)
	for _, coords := range sets {
		rows, rank, err := rowsOf(coords)
		if err != nil {
			return grid, err
		}
		if grid.Rank != 0 && grid.Rank != rank {
			return grid, fmt.Errorf("the two sets of coordinates have %d and %d axes", grid.Rank, rank)
		}
		grid.Rank = rank
		for row := range slices.Chunk(rows, 1+rank) {
			grid.Batch = max(grid.Batch, int(row[0])+1)
			for axis, c := range row[1:] {
				low[axis], high[axis] = min(low[axis], int(c)), max(high[axis], int(c))
			}
		}
	}
	for axis := range grid.Rank {
		grid.Origin[axis], grid.Shape[axis] = low[axis], max(high[axis]-low[axis], 0)+1
	}
	return grid, grid.Validate()
}
