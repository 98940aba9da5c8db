package lidar

import (
	"math"
	"math/bits"

	"github.com/bevrt/bevrt/accel/cpu"
	"github.com/bevrt/bevrt/ops"
)

// CPU finds the points' cells in parallel, and then groups each side of the grid on a thread of its
// own. A spinning lidar gives each side long runs of points and of voxels, so the two threads
// seldom share a cache line; a split by hash would share them all, and gain nothing.
//
// Whether a point opens a voxel, or finds it full, is as good as random. So the loops count and
// select where they could branch, which lets the processor overlap their cache misses.
func (v Voxelize) CPU(*cpu.Build) (ops.Kernel, error) { return ops.KernelFunc(v.run), nil }

func (v Voxelize) run(c *ops.Call) error {
	count, sides := c.In(0).Dim(0), ops.State[[2]side](c)
	g := grouping{v.outputs(c), ops.Scratch[int32](c, count), sides}
	for i := range sides {
		sides[i] = side{members: ops.Scratch[member](c, count+1), voxels: ops.Scratch[member](c, count+2)}
	}
	if err := cpu.For(c, cpu.Blocks(count, pointBlock), locating{g}); err != nil {
		return err
	}
	if err := cpu.For(c, len(sides), numbering{g}); err != nil {
		return err
	}
	if err := cpu.For(c, len(sides), filling{g}); err != nil {
		return err
	}
	return g.finish(c, len(sides[0].voxels)+len(sides[1].voxels), sides[0].dropped+sides[1].dropped)
}

type grouping struct {
	outputs
	// A point's key is its cell's number plus one, negated on side 1. Outside the grid it is 0.
	keys  []int32
	sides *[2]side
}

// side is the half of the grid with the lesser y, or the other.
type side struct {
	members []member // its points, with their voxels as the side numbers them
	voxels  []member // each voxel's first point, and its key without the sign
	dropped int
}

type member struct{ point, home int32 }

func one(condition bool) int32 {
	if condition {
		return 1
	}
	return 0
}

// locating gives the points their keys.
type locating struct{ grouping }

func (g *locating) Do(_ *cpu.Worker, block int) {
	// As unsigned integers, the bits of negative floats and of NaN are above those of any limit.
	// Adding zero turns -0 into 0.
	below := func(at float32, limit uint32) int32 { return one(math.Float32bits(at+0) < limit) }
	limit := func(axis int) uint32 { return math.Float32bits(float32(g.Grid[axis])) }
	endX, endY, endZ, rows, layers := limit(X), limit(Y), limit(Z), int32(g.Grid[Y]), int32(g.Grid[Z])
	from, to := cpu.Block(len(g.keys), pointBlock, block)
	keys, points, fields := g.keys[from:to], g.points[from*g.fields:], g.fields
	for i := range keys {
		p := points[i*fields : i*fields+3]
		x, y, z := (p[X]-g.Min[X])/g.Size[X], (p[Y]-g.Min[Y])/g.Size[Y], (p[Z]-g.Min[Z])/g.Size[Z]
		key := ((int32(x)*rows+int32(y))*layers + int32(z) + 1) & -(below(x, endX) & below(y, endY) & below(z, endZ))
		keys[i] = key * ((rows-2*int32(y)-1)>>31 | 1)
	}
}

// numbering finds one side's voxels through a hash table.
type numbering struct{ grouping }

func (g *numbering) Do(w *cpu.Worker, index int) {
	s := &g.sides[index]
	s.members = pick(s.members, g.keys, int32(1-2*index))
	table := cpu.Scratch[int32](w, 2<<bits.Len(uint(len(s.members)+len(s.members)/4)/2))
	clear(table)
	s.voxels = number(s.members, s.voxels, table)
}

// pick lists the points whose keys have a sign, with the keys.
func pick(members []member, keys []int32, sign int32) []member {
	count := 0
	for point, key := range keys {
		members[count] = member{int32(point), key * sign}
		count += int(uint32(-key*sign) >> 31)
	}
	return members[:count]
}

// number replaces the members' keys by voxels, and lists those. To keep it within the cache, the
// table holds only a voxel's number plus one; that is its place in a list that starts with key 0.
func number(members, list []member, table []int32) []member {
	const golden = 0x9e3779b1
	mask, next := uint32(len(table)-1), int32(1)
	shift := uint(bits.LeadingZeros32(mask)) & 31
	list[0] = member{}
	for i, m := range members {
		slot := uint32(m.home) * golden >> shift
		place := table[slot]
		for int64(place)*int64(list[place].home-m.home) != 0 { // neither free nor this key's
			slot = (slot + 1) & mask
			place = table[slot]
		}
		opens := one(place == 0)
		place |= next & -opens
		table[slot], members[i].home, list[next] = place, place-1, m
		next += opens
	}
	return list[1:next]
}

// filling takes one side's points, in order, to their places in the output.
type filling struct{ grouping }

// tally is a voxel's number in the output, and its points so far.
type tally struct{ voxel, count int32 }

func (g *filling) Do(w *cpu.Worker, index int) {
	own, other := &g.sides[index], g.sides[1-index].voxels
	tallies, size := cpu.Scratch[tally](w, len(own.voxels))[:0], g.rows()*g.fields
	const batch = 1024
	earlier, kept := 0, 0 // voxels of the other side, and points of this one
	for from := 0; from < len(own.members); from += batch {
		members := own.members[from:min(from+batch, len(own.members))]
		for _, first := range own.voxels[len(tallies):] {
			for earlier < len(other) && other[earlier].point < first.point {
				earlier++
			}
			voxel := len(tallies) + earlier
			if first.point > members[len(members)-1].point || voxel >= g.MaxVoxels {
				break
			}
			if tallies = append(tallies, tally{voxel: int32(voxel)}); g.voxels != nil {
				clear(g.voxels[voxel*size:][:size])
			}
		}
		members = g.admit(members, tallies)
		if kept += len(members); g.voxels != nil {
			g.add(members)
		}
	}
	own.dropped = len(own.members) - kept
	rows, layers := uint32(g.Grid[Y]), uint32(g.Grid[Z])
	for i, t := range tallies {
		cell := uint32(own.voxels[i].home - 1)
		g.complete(int(t.voxel), int32(cell/layers/rows), int32(cell/layers%rows), int32(cell%layers), t.count)
	}
}

// admit keeps the points for which there is room, and gives them their rows of the output.
func (g *filling) admit(members []member, tallies []tally) []member {
	most, rows, step := int32(g.MaxPoints), int32(g.rows()), one(!g.Mean)
	var count int32
	for _, m := range members {
		if uint(m.home) < uint(len(tallies)) {
			t := &tallies[m.home]
			fits := one(t.count < most)
			members[count] = member{m.point, t.voxel*rows + t.count*step}
			t.count, count = t.count+fits, count+fits
		}
	}
	return members[:count]
}

// add sums points into their rows.
func (g *filling) add(members []member) {
	fields, points, voxels := g.fields, g.points, g.voxels
	for _, m := range members {
		from, to := int(m.point)*fields, int(m.home)*fields
		p, sums := points[from:from+fields], voxels[to:to+fields]
		sums[X], sums[Y], sums[Z] = sums[X]+p[X], sums[Y]+p[Y], sums[Z]+p[Z]
		for field := Z + 1; field < len(sums); field++ {
			sums[field] += p[field]
		}
	}
}
