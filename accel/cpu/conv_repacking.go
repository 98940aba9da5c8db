package cpu

import (
	"slices"

	"github.com/bevrt/bevrt/ops"
	"github.com/bevrt/bevrt/ops/std"
	"github.com/bevrt/bevrt/tensor"
)

// repackingConv is a [directConv] whose weights the model computes, as mask heads and trackers do.
// Their number may vary, but not their extent.
type repackingConv struct {
	*convolution
	epilogue ops.Epilogue
}

// mostRepacked bounds the lists of taps and of matrices, which no constant in the file accounts for.
const mostRepacked = 1 << 16

func newRepackingConv(b *Build, op sliding, groups int) ops.Kernel {
	weights := b.In(1)
	taps, _ := weights.Shape[2:].Size().Int()
	channels, _ := b.In(0).Dim(1).Int()
	if weights.Type != tensor.Float32 || taps == 0 || taps > mostRepacked || channels == 0 || !weights.Dim(1).Static() || weights.Dim(1).Is(0) {
		return nil
	}
	if spread, ok := op.(std.ConvTranspose); ok && tensor.Shape(spread.Strides).Size() > mostRepacked/groups {
		return nil
	}
	c := newConvolution(b, op, groups, weights.Window.Shape())
	if c == nil {
		return nil
	}
	c.finishing = newFinishing(b.Epilogue, nil, len(b.Epilogue.Shift))
	return &repackingConv{c, b.Epilogue}
}

// repacked is a Context's own convolution.
type repacked struct {
	directConv
	own convolution
}

func (k *repackingConv) Run(c *ops.Call) error {
	s := ops.State[repacked](c)
	if s.convolution == nil {
		s.own, s.convolution, s.phases = *k.convolution, &s.own, k.arrangeTaps()
	}
	s.countChannels(c.In(1).Shape())
	if bias := ops.Input[float32](c, 2); bias != nil {
		s.finishing.bias = k.epilogue.BiasInto(ops.Scratch[float32](c, len(bias)), bias)
	}
	matrices := s.groups
	if s.depthwise = s.own.depthwise(); s.depthwise {
		matrices = 1
	}
	j := repacking{directConv: &s.directConv, data: ops.Input[float32](c, 1), scale: k.epilogue.Scale}
	for i := range s.phases {
		p := &s.phases[i]
		m := s.part(s.filters(j.data, nil, 0), p)
		p.weights, j.parts = slices.Grow(p.weights[:0], matrices)[:matrices], max(j.parts, m.parts(k.isa))
		for group := range p.weights {
			p.weights[group] = m.weights(k.isa, m.layout(k.isa, ops.Scratch[float32](c, m.PackedSize(k.isa))))
		}
	}
	if err := For(c, len(s.phases)*matrices*j.parts, j); err != nil {
		return err
	}
	return s.Run(c)
}

type repacking struct {
	*directConv
	data, scale []float32
	parts       int // of a matrix
}

func (j *repacking) Do(_ *Worker, index int) {
	at := triple{0, len(j.phases[0].weights), j.parts}.unravel(index)
	p := &j.phases[at[0]]
	if m := j.part(j.filters(j.data, j.scale, at[1]), p); m.K > 0 {
		m.packPart(j.isa, p.weights[at[1]].panels, at[2])
	}
}
