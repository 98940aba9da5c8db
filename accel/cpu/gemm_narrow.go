package cpu

import (
	"github.com/bevrt/bevrt/accel"
	"github.com/bevrt/bevrt/internal/simd"
	"github.com/bevrt/bevrt/ops"
)

// Narrow is a layer's constant weights in bfloat16 or as 8-bit integers, for a layer that reads each
// row of its input many times. [Weights] serves one that reads it once.
type Narrow struct{ matrix *simd.Narrow }

// Smaller weights stay in float32 at any precision. They cost little, and are how models transform
// coordinates or take in points.
const leastNarrowDepth, leastNarrowChannels = 32, 16

// PackNarrow is [Pack] in the arithmetic that b.Quantization, or else b.Precision, asks for.
// It returns nil if the layer should stay in float32.
func PackNarrow(b *Build, m Matrix) (*Narrow, error) {
	return packNarrow(b, m, b.format(max(m.Taps, 1), m.K, m.N))
}

// format returns the format for a product of so many taps, values in each, and columns.
func (b *Build) format(taps, k, n int) simd.Format {
	switch {
	case k == 0 || n == 0 || taps*k > simd.MaxNarrowDepth:
	case b.Quantization != nil && len(b.Quantization.WeightSteps) == n && b.Quantization.Input.Valid():
		if b.ISA.Accelerates(simd.Bytes) {
			return simd.Bytes
		}
		return simd.Shorts
	case b.Precision == accel.BF16 && taps*k >= leastNarrowDepth && min(k, n) >= leastNarrowChannels:
		return simd.BFloats
	}
	return simd.Floats
}

func packNarrow(b *Build, m Matrix, f simd.Format) (*Narrow, error) {
	if f == simd.Floats || m.K == 0 {
		return nil, nil
	}
	var scale []float32
	if f != simd.BFloats { // it would move the weights off their steps
		scale, m.Scale = m.Scale, nil
	}
	capable := *b
	capable.ISA = b.ISA.For(f)
	panels, err := Pack(&capable, m)
	if err != nil {
		return nil, err
	}
	all, err := narrowAll(&capable, f, []Panels{panels}, max(m.Taps, 1), m.K, m.N, scale)
	return &Narrow{all[0]}, err
}

// narrowAll converts packed matrices of one size.
func narrowAll(b *Build, f simd.Format, sources []Panels, taps, k, n int, scale []float32) ([]*simd.Narrow, error) {
	var q ops.Quantization
	if b.Quantization != nil {
		q = *b.Quantization
	}
	all := make([]*simd.Narrow, len(sources))
	var block []float32
	for i, source := range sources {
		all[i] = simd.NewNarrow(b.ISA, f, simd.Quantizer(q.Input), source, taps, k, n, func(words int) []float32 {
			if i == 0 {
				block = Alloc[float32](len(sources) * words)
			}
			return block[i*words:]
		})
	}
	width := sources[0].Width
	panels := Blocks(n, width)
	return all, b.For(len(all)*panels, func(_ *Worker, i int) {
		all[i/panels].Fill(sources[i/panels], i%panels*width, q.WeightSteps, scale)
	})
}

// Input narrows count rows of k values on all threads. The result lasts until the kernel returns,
// and is only for the A of [Narrow.Multiply], with any index.
func (n *Narrow) Input(c *ops.Call, x Rows, count, k int) (Rows, error) {
	pitch := n.matrix.Pitch(k)
	j := narrowing{n.matrix, x, Rows{Data: ops.Scratch[float32](c, count*pitch), Stride: pitch}, count, k, Blocks(taskValues, k)}
	return j.to, For(c, Blocks(count, j.block), j)
}

type narrowing struct {
	matrix          *simd.Narrow
	from, to        Rows
	count, k, block int
}

func (j *narrowing) Do(_ *Worker, index int) {
	first, end := Block(j.count, j.block, index)
	j.matrix.Convert(j.to.Data[first*j.to.Stride:], Rows{Data: j.from.Data[first*j.from.Stride:], Stride: j.from.Stride}, end-first, j.k)
}

// Multiply runs g, with these weights as its B from a tap's first row and a panel's first column.
func (n *Narrow) Multiply(g *Gemm, row, column int) { g.RunNarrow(n.matrix, row, column) }

// Data returns the packed values from there on, for the Next of the product before.
func (n *Narrow) Data(row, column int) []float32 { return n.matrix.From(row, column).Data }
