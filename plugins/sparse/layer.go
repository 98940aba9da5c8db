package sparse

import (
	"errors"
	"fmt"
	"math"

	"github.com/bevrt/bevrt/ops"
	"github.com/bevrt/bevrt/plugins/sparse/core"
	"github.com/bevrt/bevrt/tensor"
)

// Conv describes a layer.
type Conv struct {
	// Geometry may leave out the kernel size, which the weights then give.
	Geometry
	// Weights has an axis for each of the grid's and two of channels, in the order of Layout.
	Weights *tensor.Tensor
	Layout  core.Layout
	// Bias is optional.
	Bias *tensor.Tensor
	// ReLU is applied after the bias.
	ReLU bool
	// Rulebook names the kernel map. Only an inverse layer and its partner need a name.
	Rulebook string
}

// Layer is a convolution with its weights packed. It keeps none of the caller's memory.
type Layer struct {
	runner   *Runner
	window   core.Window
	rulebook string
	op       core.Conv
	kernel   ops.Kernel
	// weights has the shape of the weights but no data.
	weights, bias *tensor.Tensor
}

// NewLayer checks a layer and packs its weights.
func (r *Runner) NewLayer(c Conv) (*Layer, error) {
	l := &Layer{runner: r, rulebook: c.Rulebook, weights: new(tensor.Tensor)}
	err := r.Do(func(s *core.Script) (err error) {
		weights := s.Widen("weights", c.Weights)
		if c.Bias != nil {
			l.bias = s.Widen("biases", c.Bias)
		}
		if s.Err() != nil {
			return s.Err()
		}
		if l.window, err = c.window(); err != nil {
			return err
		}
		if l.bias != nil {
			l.bias = l.bias.Clone()
		}
		l.op = core.ConvFor(l.window, c.Layout)
		l.weights.Bind(tensor.Float32, *weights.Window(), tensor.Storage{})
		l.kernel, err = r.PackConv(l.op, ops.Epilogue{Clamp: c.ReLU, Max: float32(math.Inf(1))}, weights)
		return err
	})
	if err != nil {
		return nil, err
	}
	return l, nil
}

func (c Conv) window() (_ core.Window, err error) {
	rank := c.Weights.Rank() - 2
	if c.Kernel, err = c.Layout.KernelSize(c.Kernel, c.Weights.Shape(), rank); err != nil {
		return core.Window{}, err
	}
	if _, _, out := core.Split(c.Layout, c.Weights.Shape()); c.Bias != nil && !c.Bias.Shape().Equal([]int{out}) {
		return core.Window{}, fmt.Errorf("the bias is %v, want [%d]", c.Bias.Shape(), out)
	}
	if c.Mode == Inverse && c.Rulebook == "" {
		return core.Window{}, errors.New("an inverse layer needs the Rulebook name of its partner")
	}
	return c.Window(rank)
}

// Conv applies layers one after another.
func (t *Tensor) Conv(layers ...*Layer) *Tensor {
	for i, l := range layers {
		t = t.derive(func(s *core.Script, out *Tensor) error {
			if l == nil || l.runner != t.runner {
				return errors.New("it is not from this tensor's runner")
			}
			m, err := out.rulebooks.Map(s, l.rulebook, t.sites, l.window)
			if err == nil {
				out.sites, out.features = m.To, s.Run(l.op, l.kernel, 1, m.Inputs(t.features, l.weights, l.bias)...)[0]
			}
			return err
		}, fmt.Sprint("layer ", i))
	}
	return t
}
