package lidar

import (
	"math/bits"

	"github.com/bevrt/bevrt/accel/cpu"
	"github.com/bevrt/bevrt/ops"
)

// CPU finds the cells and writes the voxels in parallel. Between the two, one thread numbers
// the voxels through a hash table, since that is where the order of the points matters.
func (v Voxelize) CPU(*cpu.Build) (ops.Kernel, error) { return ops.KernelFunc(v.run), nil }

func (v Voxelize) run(c *ops.Call) error {
	count := c.In(0).Dim(0)
	g := grouping{
		outputs: v.outputs(c), links: ops.Scratch[int32](c, count), chains: ops.Scratch[chain](c, count),
		table: ops.Scratch[entry](c, 1<<bits.Len(uint(count+count/4))),
	}
	if err := cpu.For(c, cpu.Blocks(count, pointBlock), locating{g}); err != nil {
		return err
	}
	found, dropped := g.link()
	g.chains = g.chains[:min(found, v.MaxVoxels)]
	if err := cpu.For(c, cpu.Blocks(len(g.chains), voxelBlock), writing{g}); err != nil {
		return err
	}
	return g.finish(c, found, dropped)
}

const voxelBlock = 1024

type grouping struct {
	outputs
	// links first holds each point's key: its cell's number plus one, or zero outside the grid.
	// Then, for a point that is kept, it holds the one before it in its voxel.
	links  []int32
	chains []chain
	table  []entry
}

// chain is a voxel's points, as a list that starts from the last.
type chain struct{ last, count int32 }

type entry struct{ key, voxel int32 }

// locating gives the points their keys, and clears the table meanwhile.
type locating struct{ grouping }

func (g *locating) Do(_ *cpu.Worker, block int) {
	from, to := cpu.Block(len(g.links), pointBlock, block)
	clear(g.table[from*len(g.table)/len(g.links) : to*len(g.table)/len(g.links)])
	rows, layers := int32(g.Grid[Y]), int32(g.Grid[Z])
	for point := from; point < to; point++ {
		p := (*[3]float32)(g.points[point*g.fields:])
		g.links[point] = 0
		if i, j, k, ok := g.Cell(p[X], p[Y], p[Z]); ok {
			g.links[point] = (i*rows+j)*layers + k + 1
		}
	}
}

// link chains each voxel's points, and counts the voxels and the points left over.
func (g *grouping) link() (found, dropped int) {
	const golden = 0x9e3779b1
	table, chains, links := g.table, g.chains, g.links
	shift, mask := bits.LeadingZeros32(uint32(len(table)-1)), uint32(len(table)-1)
	for point, key := range links {
		if key == 0 {
			continue
		}
		slot := uint32(key) * golden >> shift
		for table[slot].key != key {
			if table[slot].key == 0 {
				table[slot], chains[found] = entry{key, int32(found)}, chain{}
				found++
				break
			}
			slot = (slot + 1) & mask
		}
		voxel := table[slot].voxel
		if c := &chains[voxel]; int(c.count) < g.MaxPoints && int(voxel) < g.MaxVoxels {
			links[point], c.last = c.last, int32(point)
			c.count++
		} else {
			dropped++
		}
	}
	return found, dropped
}

type writing struct{ grouping }

func (g *writing) Do(w *cpu.Worker, block int) {
	members := cpu.Scratch[int32](w, g.MaxPoints)
	from, to := cpu.Block(len(g.chains), voxelBlock, block)
	for voxel := from; voxel < to; voxel++ {
		c := g.chains[voxel]
		for slot, point := c.count-1, c.last; slot >= 0; slot-- {
			members[slot], point = point, g.links[point]
		}
		g.write(voxel, members[:c.count])
	}
}
