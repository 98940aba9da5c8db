package simd

import "unsafe"

// row returns n values of row i, or nil if the row is absent.
func (t *rowTable) row(i, n int) []float32 {
	if t.index != nil {
		i = int(unsafe.Slice(t.index, i+1)[i])
	}
	if uint(i*t.stride) >= uint(t.limit) || n == 0 {
		return nil
	}
	return unsafe.Slice((*float32)(unsafe.Add(unsafe.Pointer(t.base), i*t.stride+t.skip)), n)
}

func gemmPanelPortable(p *gemmArgs)      { p.portable(p.depth/floatSize, false) }
func depthwisePanelPortable(p *gemmArgs) { p.portable(1, true) }

// portable computes a panel in which each tap has depth rows.
func (p *gemmArgs) portable(depth int, depthwise bool) {
	stride, width := p.bStride/floatSize, depth
	if depthwise {
		width = p.columns
	}
	var b []float32
	if depth > 0 {
		b = unsafe.Slice(p.b, (p.taps*depth-1)*stride+p.columns)
	}
	for i := range p.rows {
		c := p.c.row(i, p.columns)
		if c == nil {
			continue
		}
		var tile [16]float32
		sums := p.begin(tile[:p.columns], c)
		for t := 0; t < p.taps && depth > 0; t++ {
			a := p.a.row(p.firstTap+t*p.tapStep+i, width)
			if a == nil {
				a = zeros[:width]
			}
			if !depthwise {
				p.addTap(sums, a, b[t*depth*stride:], stride)
				continue
			}
			for n, x := range a {
				sums[n] += x * b[t*stride+n]
			}
		}
		p.finish(sums, i)
		copy(c, sums)
	}
}

// begin gives sums, which hold zeros, their starting values.
func (p *gemmArgs) begin(sums, c []float32) []float32 {
	if p.accumulate != 0 {
		copy(sums, c)
	} else if p.bias != nil {
		copy(sums, unsafe.Slice(p.bias, p.columns))
	}
	return sums
}

func (p *gemmArgs) addTap(sums, a, b []float32, stride int) {
	if p.blockMask < 0 {
		addRowProduct(sums, a, b, stride)
		return
	}
	for k := 0; k < len(a); k += blockDepth {
		var block [16]float32
		addRowProduct(block[:len(sums)], a[k:min(k+blockDepth, len(a))], b[k*stride:], stride)
		for n := range sums {
			sums[n] += block[n]
		}
	}
}

func (p *gemmArgs) finish(sums []float32, row int) {
	for n, r := range p.residual.row(row, p.columns) {
		sums[n] += r
	}
	if p.clamp != 0 {
		for n, s := range sums {
			sums[n] = min(max(s, p.lo), p.hi)
		}
	}
}

// addRowProduct adds a·b to sums, eight columns at a time so that they stay in registers.
func addRowProduct(sums, a, b []float32, stride int) {
	n := 0
	for ; n+8 <= len(sums); n += 8 {
		s := (*[8]float32)(sums[n:])
		s0, s1, s2, s3, s4, s5, s6, s7 := s[0], s[1], s[2], s[3], s[4], s[5], s[6], s[7]
		for k, x := range a {
			w := (*[8]float32)(b[k*stride+n:])
			s0, s1, s2, s3 = s0+x*w[0], s1+x*w[1], s2+x*w[2], s3+x*w[3]
			s4, s5, s6, s7 = s4+x*w[4], s5+x*w[5], s6+x*w[6], s7+x*w[7]
		}
		*s = [8]float32{s0, s1, s2, s3, s4, s5, s6, s7}
	}
	for ; n < len(sums); n++ {
		s := sums[n]
		for k, x := range a {
			s += x * b[k*stride+n]
		}
		sums[n] = s
	}
}
