package simd

import (
	"slices"
	"unsafe"
)

// DepthwiseLine is a line of channels-last pixels from a filter with its own weights for each channel:
//
//	Dst[i][n] = clamp(Bias[n] + Σ_y Σ_x Src[y][First+i*Stride+x][n] * Weights[y][x][n] + Residual[i][n])
//
// for i < Count, n < len(Bias), y < Lines and x < Taps. Columns outside [0, Width) are left out.
type DepthwiseLine struct {
	Dst, Src, Residual             []float32 // the last is optional, and may be Dst
	DstStep, SrcStep, ResidualStep int       // from one pixel to the next
	LineStep                       int       // from one line of Src to the next
	Weights, Bias                  []float32
	TapStep                        int // from one tap of Weights to the next
	Count, First, Width, Lines     int
	Taps, Stride                   int // see [HasDepthwiseLine]
	Lo, Hi                         float32
}

// HasDepthwiseLine reports whether [DepthwiseLine] takes a filter of this width and stride.
func HasDepthwiseLine(taps, stride int) bool {
	return slices.Contains(lineFilters, [2]int{taps, stride})
}

// depthwiseArgs has its steps and offsets in bytes. The kernel uses it up.
type depthwiseArgs struct {
	dst, src, residual, weights, bias *float32
	dstAt, srcAt, residualAt          int
	dstStep, srcStep, residualStep    int
	lineStep, tapStep                 int
	filter, channels, count           int
	column, width, lines              int
	lo, hi                            float32
}

// Run computes the line. It panics if a slice is too short.
func (l *DepthwiseLine) Run(isa ISA) {
	first := func(values []float32, lastPixel int) *float32 {
		_ = values[lastPixel+len(l.Bias)-1]
		return &values[0]
	}
	p := depthwiseArgs{
		dst: first(l.Dst, (l.Count-1)*l.DstStep), bias: &l.Bias[0], srcAt: l.First * l.SrcStep * floatSize,
		dstStep: l.DstStep * floatSize, srcStep: l.SrcStep * floatSize, residualStep: l.ResidualStep * floatSize,
		lineStep: l.LineStep * floatSize, tapStep: l.TapStep * floatSize,
		filter: slices.Index(lineFilters, [2]int{l.Taps, l.Stride}), channels: len(l.Bias), count: l.Count,
		column: l.First, width: l.Width, lo: l.Lo, hi: l.Hi,
	}
	if l.Lines > 0 && l.Width > 0 {
		p.lines, p.src = l.Lines, first(l.Src, (l.Lines-1)*l.LineStep+(l.Width-1)*l.SrcStep)
		p.weights = first(l.Weights, (l.Lines*l.Taps-1)*l.TapStep)
	}
	if l.Residual != nil {
		p.residual = first(l.Residual, (l.Count-1)*l.ResidualStep)
	}
	depthwiseLine(isa, &p)
}

func depthwiseLinePortable(p *depthwiseArgs) {
	taps, stride := lineFilters[p.filter][0], lineFilters[p.filter][1]
	var block [64]float32
	for i := range p.count {
		for channel := 0; channel < p.channels; channel += len(block) {
			sums := block[:min(len(block), p.channels-channel)]
			at := func(base *float32, offset int) []float32 {
				return unsafe.Slice((*float32)(unsafe.Add(unsafe.Pointer(base), offset+channel*floatSize)), len(sums))
			}
			copy(sums, at(p.bias, 0))
			column := p.column + i*stride
			for y := range p.lines {
				for x := max(-column, 0); x < min(taps, p.width-column); x++ {
					src, weights := at(p.src, y*p.lineStep+(column+x)*p.srcStep), at(p.weights, (y*taps+x)*p.tapStep)
					for n := range sums {
						sums[n] += src[n] * weights[n]
					}
				}
			}
			if p.residual != nil {
				for n, r := range at(p.residual, i*p.residualStep) {
					sums[n] += r
				}
			}
			for n, dst := 0, at(p.dst, i*p.dstStep); n < len(sums); n++ {
				dst[n] = min(max(sums[n], p.lo), p.hi)
			}
		}
	}
}
