package simd

import (
	"math"
	"slices"
	"unsafe"
)

// PixelWord is how many bytes [PixelRow] reads at each pixel's offset.
const PixelWord = 4

// PixelColumns says which two pixels of a row each output blends. It is immutable.
type PixelColumns struct {
	near, far []int32
	across    []float32
	reach     int
}

// NewPixelColumns takes the byte offsets of each output's two pixels, and the weight of the
// second. The slices have one length, which is not zero, and it keeps them.
func NewPixelColumns(near, far []int32, across []float32) PixelColumns {
	if len(far) != len(near) || len(across) != len(near) || min(slices.Min(near), slices.Min(far)) < 0 {
		panic("simd: the columns of a picture do not agree")
	}
	return PixelColumns{near, far, across, int(max(slices.Max(near), slices.Max(far))) + PixelWord}
}

// Reach is the number of bytes that a row must have.
func (c *PixelColumns) Reach() int { return c.reach }

// PixelRow makes one row of three float planes from two rows of a picture of bytes.
type PixelRow struct {
	Dst          [3][]float32
	Upper, Lower []byte
	Columns      *PixelColumns
	// Down is the weight of the lower row, and Channels the place of each plane's byte in a pixel's word.
	Down     float32
	Channels [3]int32
	// A result is (level − Mean)·Scale.
	Mean, Scale [3]float32
	// FixedPoint blends with 11-bit weights and rounds to whole levels.
	FixedPoint bool
}

type pixelsArgs struct {
	dst          [3]*float32
	upper, lower *byte
	near, far    *int32
	across       *float32
	n            int
	down         float32
	shifts       [3]int32
	mean, scale  [3]float32
}

// Run computes the row.
func (r *PixelRow) Run(isa ISA) {
	c := r.Columns
	p := pixelsArgs{
		upper: &r.Upper[:c.reach:len(r.Upper)][0], lower: &r.Lower[:c.reach:len(r.Lower)][0], near: &c.near[0], far: &c.far[0], across: &c.across[0],
		n: len(c.near), down: r.Down, mean: r.Mean, scale: r.Scale,
	}
	for k, plane := range r.Dst {
		p.dst[k], p.shifts[k] = &plane[:p.n:len(plane)][0], 8*r.Channels[k]
	}
	if r.FixedPoint {
		pixelsFixed(isa, &p)
	} else {
		pixelsFloat(isa, &p)
	}
}

// plane returns what the portable kernels need for one channel.
func (p *pixelsArgs) plane(k int) (dst []float32, upper, lower unsafe.Pointer) {
	channel := p.shifts[k] / 8 % PixelWord
	return unsafe.Slice(p.dst[k], p.n), unsafe.Add(unsafe.Pointer(p.upper), channel), unsafe.Add(unsafe.Pointer(p.lower), channel)
}

func level(row unsafe.Pointer, offset int32) int32 { return int32(*(*byte)(unsafe.Add(row, offset))) }

func pixelsFloatPortable(p *pixelsArgs) {
	near, far, across := unsafe.Slice(p.near, p.n), unsafe.Slice(p.far, p.n), unsafe.Slice(p.across, p.n)
	for k := range p.dst {
		dst, upper, lower := p.plane(k)
		mean, scale := p.mean[k], p.scale[k]
		for i, weight := range across {
			a, b, c, d := level(upper, near[i]), level(upper, far[i]), level(lower, near[i]), level(lower, far[i])
			top, bottom := float32(a)+float32(b-a)*weight, float32(c)+float32(d-c)*weight
			dst[i] = (top + (bottom-top)*p.down - mean) * scale
		}
	}
}

func pixelsFixedPortable(p *pixelsArgs) {
	const one = 1 << 11
	fixed := func(weight float32) int32 { return int32(math.RoundToEven(float64(weight * one))) }
	near, far, across, down := unsafe.Slice(p.near, p.n), unsafe.Slice(p.far, p.n), unsafe.Slice(p.across, p.n), fixed(p.down)
	for k := range p.dst {
		dst, upper, lower := p.plane(k)
		mean, scale := p.mean[k], p.scale[k]
		for i := range across {
			a, b, c, d, weight := level(upper, near[i]), level(upper, far[i]), level(lower, near[i]), level(lower, far[i]), fixed(across[i])
			top, bottom := (a*one+(b-a)*weight)>>4, (c*one+(d-c)*weight)>>4
			dst[i] = (float32((top*(one-down)>>16+bottom*down>>16+2)>>2) - mean) * scale
		}
	}
}
