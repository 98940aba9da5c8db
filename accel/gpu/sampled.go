package gpu

import (
	"errors"

	"github.com/bevrt/bevrt/ops"
	"github.com/bevrt/bevrt/tensor"
)

// SampledLayer is a convolution whose taps blend pixels of their own choice, as a deformable one's do.
// It either samples straight into the product's shared memory, or writes all patches first for the
// libraries' products. Which is faster depends on the GPU and the shapes, so both are timed.
type SampledLayer struct{ layer }

// Sampler is the part of a [SampledLayer] that knows where to read.
type Sampler struct {
	// Source defines the C++ struct Type, which has:
	//
	//	static constexpr int steered;                  // a run of channels that share their spots: a multiple of 8
	//	Spot spot(int pixel, int tap, int run) const;  // output pixels are numbered across the batch
	//
	// Spot has a default constructor, and blend(float (&sums)[N], const T* image, int step), which adds
	// N channels of an image whose pixels, across the batch, are step elements apart.
	Source, Type string
	// Value returns the bytes of a Type, as an argument of [Recorder.Launch].
	Value func(r *Recorder) any
	// Patches records the writing of what every pixel sees, to channels-last [N,taps·C,Ho,Wo].
	Patches func(r *Recorder, patches *tensor.Tensor)
}

// SampledLayer packs constant float32 weights [filters,channels,kh,kw], whose channels are a multiple of 8,
// and an optional constant bias. Input 0 and output 0 become narrow and channels-last.
func (b *Build) SampledLayer(weights, bias *ops.Operand) *SampledLayer {
	order := tensor.ChannelsLast(4)
	l, packed := b.newLayer(weights, bias, order, order)
	l.weights = b.Upload(packed)
	return &SampledLayer{l}
}

// Apply computes output 0 from input 0, which is not empty. It may call the sampler's functions several
// times, each with a Recorder whose tensors are stand-ins for the node's own.
func (l *SampledLayer) Apply(r *Recorder, s Sampler) error {
	order, pixels := tensor.ChannelsLast(4), r.Out(0).Size()/l.product.N
	var ways []way
	for _, shape := range l.tiles(r.stream.device) {
		ways = append(ways, way{"sampling into " + shape.String(), func(r *Recorder) error {
			from := source{"Sampled<" + s.Type + ">::Blends", s.Source, s.Value(r)}
			routine := r.stream.device.newTiled(l.product, l.tiling, shape, Fixed(pixels), from)
			l.apply(r, r.aligned(r.In(0), order, true), order, func(on Operands) { r.launchTiled(routine, on) })
			return nil
		}})
	}
	if pixels*l.product.K < 1<<31 {
		ways = append(ways, way{"patches", func(r *Recorder) error { return l.viaPatches(r, s) }})
	}
	return r.fastest([]any{s.Type, l.product, l.tiling}, ways)
}

// tiles includes wide ones, since every tile across the filters samples its rows anew.
func (l *SampledLayer) tiles(d *Device) []tile {
	tiles := []tile{d.tileFor(l.product, 128)}
	for _, rows := range []int{64, 128} {
		wide := d.tileFor(l.product, rows)
		wide.columns, wide.warpsAcross = 2*wide.columns, 2*wide.warpsAcross
		if l.product.N > 128 && wide.sharedBytes() <= d.info.SharedMemory {
			tiles = append(tiles, wide)
		}
	}
	return tiles
}

func (l *SampledLayer) viaPatches(r *Recorder, s Sampler) (err error) {
	p, out, order := l.product, r.Out(0), tensor.ChannelsLast(4)
	patches := r.scratchTensor(p.In.Type, tensor.Ordered([]int{out.Dim(0), p.K, out.Dim(2), out.Dim(3)}, order))
	s.Patches(r, patches)
	l.apply(r, patches, order, func(on Operands) {
		p.Batch, p.M, p.In.Step, p.Bias, p.Alignment = 1, out.Size()/p.N, p.K, on.Bias != 0, alignmentOf(on)
		if on.Residual == 0 {
			p.Residual = Matrix{}
		}
		if !r.Library(p, on) {
			err = errors.New("no routine can multiply its patches")
		}
	})
	return err
}
