package main

import "github.com/bevrt/bevrt/internal/simd/gen/vec"

var pixelsFamily = vec.Family{
	Name: "pixels",
	Kernels: []vec.Kernel{
		{Name: "pixelsFloat", Params: "p *pixelsArgs", Emit: func(m *vec.Machine) { emitPixels(m, floatBlend) }},
		{Name: "pixelsFixed", Params: "p *pixelsArgs", Emit: func(m *vec.Machine) { emitPixels(m, fixedBlend) }},
	},
}

// pixelBlend takes the weights across and down, and returns what blends four integer corners to floats.
type pixelBlend func(m *vec.Machine, across, down vec.Vec) func(corner func(i int) vec.Vec) vec.Vec

// emitPixels fetches a whole pixel in each lane, so four gathers serve all three channels.
func emitPixels(m *vec.Machine, newBlend pixelBlend) {
	p := m.Arg("p")
	field := func(name string) vec.Addr { return p.Field("pixelsArgs_" + name) }
	upper, lower := m.Int(field("upper")), m.Int(field("lower"))
	m.Sweep(field("n"), func(offset vec.Int, t vec.Tail) {
		load := func(name string) vec.Vec { return m.Load(m.Int(field(name)).Index(offset, 1), t) }
		near, far := load("near"), load("far")
		words := [4]vec.Vec{m.GatherWords(upper, near), m.GatherWords(upper, far), m.GatherWords(lower, near), m.GatherWords(lower, far)}
		blend := newBlend(m, load("across"), m.Broadcast(field("down")))
		for k := range 3 {
			shift := m.Broadcast(field("shifts").Plus(4 * k))
			level := blend(func(i int) vec.Vec { return m.And(m.ShiftRightBy(words[i], shift), m.Bits(0xff)) })
			level = m.Mul(m.Sub(level, m.Broadcast(field("mean").Plus(4*k))), m.Broadcast(field("scale").Plus(4*k)))
			m.Store(m.Int(field("dst").Plus(8*k)).Index(offset, 1), level, t)
		}
	})
}

func floatBlend(m *vec.Machine, across, down vec.Vec) func(func(int) vec.Vec) vec.Vec {
	mix := func(a, b, weight vec.Vec) vec.Vec { return m.MulAdd(m.Sub(b, a), weight, a) }
	return func(corner func(int) vec.Vec) vec.Vec {
		line := func(i int) vec.Vec { return mix(m.ToFloats(corner(i)), m.ToFloats(corner(i+1)), across) }
		return mix(line(0), line(2), down)
	}
}

func fixedBlend(m *vec.Machine, across, down vec.Vec) func(func(int) vec.Vec) vec.Vec {
	const bits = 11
	across, down = m.ToInts(m.Mul(across, m.Const(1<<bits))), m.ToInts(m.Mul(down, m.Const(1<<bits)))
	up := m.SubInts(m.Bits(1<<bits), down)
	return func(corner func(int) vec.Vec) vec.Vec {
		line := func(i int, weight vec.Vec) vec.Vec {
			near := corner(i)
			mixed := m.AddInts(m.ShiftLeft(near, bits), m.MulInts(m.SubInts(corner(i+1), near), across))
			return m.ShiftRight(m.MulInts(m.ShiftRight(mixed, 4), weight), 16)
		}
		return m.ToFloats(m.ShiftRight(m.AddInts(m.AddInts(line(0, up), line(2, down)), m.Bits(2)), 2))
	}
}
