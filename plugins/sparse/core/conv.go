package core

import (
	"fmt"

	"github.com/bevrt/bevrt/accel/cpu"
	"github.com/bevrt/bevrt/graph"
	"github.com/bevrt/bevrt/ops"
	"github.com/bevrt/bevrt/tensor"
)

// Layout is the order of a weight tensor's axes. The taps may be one axis or the kernel's own.
type Layout int

// The layouts.
const (
	TapsInOut Layout = iota // [k..., Cin, Cout]: mmcv, mx_driving, MinkowskiEngine
	OutTapsIn               // [Cout, k..., Cin]: spconv 2, NVIDIA's and Autoware's files
	TapsOutIn               // [k..., Cout, Cin]: some spconv checkpoints
)

// Split divides the shape of weights, of at least three axes, into its parts.
func Split[T any](l Layout, shape []T) (kernel []T, in, out T) {
	last := len(shape) - 1
	switch l {
	case OutTapsIn:
		return shape[1:last], shape[last], shape[0]
	case TapsOutIn:
		return shape[:last-1], shape[last], shape[last-1]
	default:
		return shape[:last-1], shape[last-1], shape[last]
	}
}

// matrix describes dense weights as one matrix for each tap.
func (l Layout) matrix(weights *tensor.Tensor) cpu.Matrix {
	kernel, in, out := Split(l, weights.Shape())
	m := cpu.Matrix{Data: tensor.Data[float32](weights), Taps: tensor.Shape(kernel).Size(), K: in, N: out}
	switch l {
	case OutTapsIn:
		m.TapStride, m.KStride, m.NStride = in, 1, m.Taps*in
	case TapsOutIn:
		m.TapStride, m.KStride, m.NStride = in*out, 1, in
	default:
		m.TapStride, m.KStride, m.NStride = in*out, out, 1
	}
	return m
}

// The inputs of [Conv]. Of its input and output sites only the row counts are read, so any
// tensor with as many rows will do.
const (
	convFeatures = iota
	convWeights
	convBias
	convPairs
	convStarts
	convInputSites
	convOutputSites
)

// Conv computes y[out] = bias + Σ x[in]·W[tap] over the pairs of a kernel map. It takes features
// [N, Cin], weights, an optional bias [Cout], the map, and its input and output sites.
type Conv struct {
	Layout Layout
	// Submanifold promises that tap Centre joins every row to itself.
	Submanifold bool
	Centre      int
	// Calibration, if set, is how the layer may be rounded at the precision int8.
	Calibration *ops.Quantization
}

func (Conv) String() string { return "SparseConv" }

// ChannelAxis implements [ops.Fusable].
func (Conv) ChannelAxis() int { return 1 }

// Infer implements [ops.Op].
func (v Conv) Infer(c *ops.Check) error {
	c.Arity(convWeights+1, convOutputSites+1)
	features, weights := c.Input(convFeatures, tensor.Float32, "[_,_]"), c.Input(convWeights, tensor.Float32, "[_,_,_,...]")
	taps := inputMap(c, convPairs)
	sameRows(c, features, c.Input(convInputSites, tensor.Any, "[_,...]"))
	rows := c.Input(convOutputSites, tensor.Any, "[_,...]").Dim(0)
	if !c.Require(v.Layout >= TapsInOut && v.Layout <= TapsOutIn, "the layout of the weights is unknown") {
		return c.Err()
	}
	kernel, in, out := Split(v.Layout, weights.Shape)
	c.Same(features.Dim(1), in, "the input channels of the features and the weights")
	c.Same(taps, graph.Shape(kernel).Size(), "the taps of the kernel map and the weights")
	c.Require(!taps.Is(0), "the kernel has no taps")
	if c.Has(convBias) {
		c.Same(c.Input(convBias, tensor.Float32, "[_]").Dim(0), out, "the output channels of the bias and the weights")
	}
	c.Output(0, tensor.Float32, rows, out)
	return c.Err()
}

// Reference implements [ops.Op].
func (v Conv) Reference(c *ops.Call) error {
	m, err := convMap(c)
	if err != nil {
		return err
	}
	w, x, y := v.Layout.matrix(c.In(convWeights)), ops.Input[float32](c, convFeatures), ops.Output[float32](c, 0)
	sums := make([]float64, len(y))
	for tap := range m.taps {
		in, out := m.Pairs(tap)
		for i := range in {
			for n := range w.N {
				for k, value := range rowOf(x, w.K, int(in[i])) {
					sums[int(out[i])*w.N+n] += float64(value) * float64(w.Data[tap*w.TapStride+k*w.KStride+n*w.NStride])
				}
			}
		}
	}
	bias := ops.Input[float32](c, convBias)
	for i, sum := range sums {
		if len(bias) > 0 {
			sum += float64(bias[i%w.N])
		}
		y[i] = float32(sum)
	}
	return nil
}

func convMap(c *ops.Call) (Map, error) {
	m := MapOf(c.In(convPairs), c.In(convStarts))
	if rows := c.Out(0).Dim(0); m.chunks != cpu.Blocks(rows, ChunkRows) {
		return m, fmt.Errorf("the kernel map was not built for %d output rows", rows)
	}
	return m, nil
}

// KernelSize returns the kernel size of weights [k..., Cin, Cout] in this layout. A size that was
// declared must agree with it. Weights whose taps are one axis need one.
func (l Layout) KernelSize(declared []int, weights tensor.Shape, rank int) ([]int, error) {
	if len(weights) == 3 && len(declared) > 0 {
		return declared, nil
	}
	if len(weights) != rank+2 || rank < MinRank {
		return nil, fmt.Errorf("the weights are %v, want %d kernel axes and 2 of channels", weights, rank)
	}
	kernel, _, _ := Split(l, weights)
	for axis, size := range kernel {
		if len(declared) > 0 && (len(declared) != 1 && len(declared) != rank || declared[axis%len(declared)] != size) {
			return nil, fmt.Errorf("the kernel size is %v, but the weights %v have %v", declared, weights, kernel)
		}
	}
	return kernel, nil
}

// ConvFor returns the operator that applies a window's map.
func ConvFor(w Window, layout Layout) Conv {
	var op Conv
	if w.Mode == Submanifold {
		op = Neighbours{Offsets: w.Offsets()}.Conv()
	}
	op.Layout = layout
	return op
}

// Flops counts only the pairs that exist.
func (Conv) Flops(inputs, outputs tensor.List) float64 {
	return 2 * float64(inputs[convPairs].Dim(1)) * float64(inputs[convFeatures].Dim(1)*outputs[0].Dim(1))
}
