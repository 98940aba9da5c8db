package core

import (
	"fmt"
	"math"
	"slices"

	"github.com/bevrt/bevrt/tensor"
)

// Mode says which rows a convolution produces.
type Mode int

// The modes.
const (
	Regular     Mode = iota // every cell that a tap reaches: in = out·stride − padding + tap·dilation
	Submanifold             // the input's own rows: in = out + (tap − ⌊kernel/2⌋)·dilation
	Transposed              // every cell that a tap reaches: out = in·stride − padding + tap·dilation
	Inverse                 // the input rows of an earlier layer, through its pairs backwards
)

func (m Mode) String() string {
	if m < Regular || m > Inverse {
		return fmt.Sprintf("mode %d", int(m))
	}
	return [...]string{"regular", "submanifold", "transposed", "inverse"}[m]
}

// Geometry describes a convolution. A list has one value for each axis, or one for all of
// them. Stride and Dilation default to 1, and the paddings to 0.
type Geometry struct {
	Mode                                             Mode
	Kernel, Stride, Padding, Dilation, OutputPadding []int
}

// Window is a checked [Geometry]. Two are equal if they give the same kernel map.
type Window struct {
	Mode                                             Mode
	Rank                                             int
	Kernel, Stride, Padding, Dilation, OutputPadding Axes
}

// Window checks the geometry for a grid of the given rank.
func (g Geometry) Window(rank int) (Window, error) {
	w := Window{Mode: g.Mode, Rank: rank}
	switch {
	case rank < MinRank || rank > MaxRank:
		return w, fmt.Errorf("the kernel has %d axes, want %d to %d", rank, MinRank, MaxRank)
	case g.Mode < Regular || g.Mode > Inverse:
		return w, fmt.Errorf("there is no %v", g.Mode)
	case len(g.Kernel) == 0:
		return w, fmt.Errorf("the kernel size is missing")
	}
	for _, list := range []struct {
		name   string
		values []int
		axes   *Axes
		least  int
		unused bool
	}{
		{"kernel size", g.Kernel, &w.Kernel, 1, false},
		{"stride", g.Stride, &w.Stride, 1, g.Mode == Submanifold},
		{"padding", g.Padding, &w.Padding, 0, g.Mode == Submanifold},
		{"dilation", g.Dilation, &w.Dilation, 1, false},
		{"output padding", g.OutputPadding, &w.OutputPadding, 0, g.Mode != Transposed},
	} {
		if n := len(list.values); n > 1 && n != rank {
			return w, fmt.Errorf("the %s is %v, want 1 or %d values", list.name, list.values, rank)
		}
		if slices.ContainsFunc(list.values, func(v int) bool { return v < list.least || v > math.MaxInt32 }) {
			return w, fmt.Errorf("the %s is %v, want values from %d to %d", list.name, list.values, list.least, math.MaxInt32)
		}
		for axis := range rank {
			if list.axes[axis] = list.least; len(list.values) > 0 && !list.unused {
				list.axes[axis] = list.values[axis%len(list.values)]
			}
		}
	}
	if w.Taps() > MaxTaps {
		return w, fmt.Errorf("the kernel size %v has more than %d taps", g.Kernel, MaxTaps)
	}
	return w, nil
}

func (w Window) String() string {
	return fmt.Sprintf("%v with kernel size %v, stride %v, padding %v and dilation %v",
		w.Mode, w.Kernel[:w.Rank], w.Stride[:w.Rank], w.Padding[:w.Rank], w.Dilation[:w.Rank])
}

// Taps is the number of kernel positions. It stops counting just past [MaxTaps].
func (w Window) Taps() int {
	taps := 1
	for _, size := range w.Kernel[:w.Rank] {
		taps = min(taps*size, MaxTaps+1)
	}
	return taps
}

// position returns where a tap lies in the kernel. The last axis runs fastest.
func (w *Window) position(tap int) (at Axes) {
	tensor.Shape(w.Kernel[:w.Rank]).Unravel(tap, at[:])
	return at
}

// Offsets lists, tap by tap, where the inputs of a submanifold layer lie from their output.
func (w Window) Offsets() []Axes {
	offsets := make([]Axes, w.Taps())
	for tap := range offsets {
		at := w.position(tap)
		for axis := range w.Rank {
			offsets[tap][axis] = (at[axis] - w.Kernel[axis]/2) * w.Dilation[axis]
		}
	}
	return offsets
}

// Output returns the grid of the result. An inverse layer takes its partner's instead.
func (w Window) Output(in Grid) (Grid, error) {
	if in.Rank != w.Rank {
		return in, fmt.Errorf("the kernel has %d axes, but the grid %v has %d", w.Rank, in.Extents(), in.Rank)
	}
	if w.Mode == Submanifold {
		return in, nil
	}
	out := in
	for axis, extent := range in.Shape[:in.Rank] {
		span, stride, padding := w.Dilation[axis]*(w.Kernel[axis]-1)+1, w.Stride[axis], w.Padding[axis]
		if w.Mode == Transposed {
			out.Shape[axis] = (extent-1)*stride - 2*padding + span + w.OutputPadding[axis]
		} else {
			out.Shape[axis] = (extent + 2*padding - span + stride) / stride
		}
		if out.Shape[axis] < 1 {
			return out, fmt.Errorf("axis %d has no output cells: the grid is %v and the layer is %v", axis, in.Extents(), w)
		}
	}
	if err := out.Validate(); err != nil {
		return out, fmt.Errorf("the output: %w", err)
	}
	return out, nil
}
