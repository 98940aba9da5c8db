package simd

import (
	"slices"
	"unsafe"
)

// FilterLine is a line of channels-last pixels from a convolution:
//
//	Dst[i][n] = clamp(Bias[n] + Σ Src[y][First+i*Stride+x][k] * Weights[y][k][x][n] + Residual[i][n])
//
// for i < Count, n < len(Bias), y < Lines, k < Depth and x < Taps. Columns outside [0, Width) are
// left out. A Depth of 0 is a depthwise filter: channel n reads Src[y][...][n] with Weights[y][x][n].
type FilterLine struct {
	Dst, Src, Residual             []float32 // the last is optional, and may be Dst
	DstStep, SrcStep, ResidualStep int       // from one pixel to the next
	LineStep                       int       // from one line of Src to the next
	Weights, Bias                  []float32
	Depth, ChannelStep             int // the channels of Src, and the step between them
	Count, First, Width, Lines     int
	Taps, Stride                   int // see [HasFilterLine]
	Lo, Hi                         float32
}

// HasFilterLine reports whether [FilterLine] takes a filter of this width, stride and kind.
func HasFilterLine(taps, stride int, depthwise bool) bool {
	return slices.Contains(lineFilters, lineFilter{taps, stride, depthwise})
}

type lineFilter struct {
	taps, stride int
	depthwise    bool
}

// filterArgs has its steps and offsets in bytes. The kernel uses it up.
type filterArgs struct {
	dst, src, residual, weights, bias *float32
	dstAt, srcAt, residualAt          int //nolint:unused // the assembly advances them
	dstStep, srcStep, residualStep    int
	depth, channelStep                int
	lineStep, tapStep                 int
	filter, channels, count           int
	column, width, lines              int
	lo, hi                            float32
}

// Run computes the line. It panics if a slice is too short.
func (l *FilterLine) Run(isa ISA) {
	first := func(values []float32, lastPixel int) *float32 {
		_ = values[lastPixel+len(l.Bias)-1]
		return &values[0]
	}
	p := filterArgs{
		dst: first(l.Dst, (l.Count-1)*l.DstStep), bias: &l.Bias[0], srcAt: l.First * l.SrcStep * floatSize,
		dstStep: l.DstStep * floatSize, srcStep: l.SrcStep * floatSize, residualStep: l.ResidualStep * floatSize,
		lineStep: l.LineStep * floatSize, tapStep: len(l.Bias) * floatSize, depth: max(l.Depth, 1), channelStep: l.ChannelStep * floatSize,
		filter: slices.Index(lineFilters, lineFilter{l.Taps, l.Stride, l.Depth == 0}), channels: len(l.Bias), count: l.Count,
		column: l.First, width: l.Width, lo: l.Lo, hi: l.Hi,
	}
	if l.Lines > 0 && l.Width > 0 {
		last := (l.Lines-1)*l.LineStep + (l.Width-1)*l.SrcStep
		if l.Depth > 0 {
			last += (l.Depth-1)*l.ChannelStep + 1 - len(l.Bias)
		}
		p.lines, p.src, p.weights = l.Lines, first(l.Src, last), first(l.Weights, (l.Lines*p.depth*l.Taps-1)*len(l.Bias))
	}
	if l.Residual != nil {
		p.residual = first(l.Residual, (l.Count-1)*l.ResidualStep)
	}
	filterLine(isa, &p)
}

func filterLinePortable(p *filterArgs) {
	f := lineFilters[p.filter]
	var block [64]float32
	for i := range p.count {
		for channel := 0; channel < p.channels; channel += len(block) {
			sums := block[:min(len(block), p.channels-channel)]
			at := func(base *float32, offset int) []float32 {
				return unsafe.Slice((*float32)(unsafe.Add(unsafe.Pointer(base), offset+channel*floatSize)), len(sums))
			}
			copy(sums, at(p.bias, 0))
			column := p.column + i*f.stride
			for row := range p.lines * p.depth {
				line := row/p.depth*p.lineStep + row%p.depth*p.channelStep
				for x := max(-column, 0); x < min(f.taps, p.width-column); x++ {
					pixel, weights := line+(column+x)*p.srcStep, at(p.weights, (row*f.taps+x)*p.tapStep)
					if f.depthwise {
						for n, value := range at(p.src, pixel) {
							sums[n] += value * weights[n]
						}
						continue
					}
					value := rowOf(p.src, 1, pixel, 1)[0]
					for n, weight := range weights {
						sums[n] += value * weight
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
