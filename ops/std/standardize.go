package std

import (
	"fmt"

	"github.com/bevrt/bevrt/graph"
	"github.com/bevrt/bevrt/ops"
	"github.com/bevrt/bevrt/tensor"
)

func standardizeOps() []ops.Def {
	return []ops.Def{
		composite("InstanceNormalization", instanceNorm{1e-5}),
		composite("GroupNormalization", groupNorm{Epsilon: 1e-5}).Since(18).Ignoring("stash_type"),
		composite("RMSNormalization", rmsNorm{-1, 1e-5}).Since(23).Ignoring("stash_type"),
		composite("MeanVarianceNormalization", meanVarianceNorm{[]int{0, 2, 3}}).Since(9),
		composite("LpNormalization", lpNorm{-1, 2}),
		composite("LRN", localResponseNorm{Alpha: 1e-4, Beta: 0.75, Bias: 1}),
	}
}

// standardize gives each of the groups in [N,groups,...] a mean of 0 and a variance of 1.
func (b builder) standardize(x *graph.Value, epsilon float32) *graph.Value {
	ones := b.Add(Expand{}, b.number(1, x), b.extents(x, 2, tensor.MaxRank))
	return b.Add(LayerNormalization{Axis: 2, Epsilon: epsilon}, x, ones)
}

// affine scales and shifts along axis 1.
func (b builder) affine(x, scale, bias *graph.Value) *graph.Value {
	return b.plus(b.binary(Mul, x, b.along(scale, 1, x.Rank())), b.along(bias, 1, x.Rank()))
}

type instanceNorm struct {
	Epsilon float32 `attr:"epsilon"`
}

func (n instanceNorm) Expand(p ops.Patch) error {
	b, in, err := rankedOperands(p, 3, 3)
	if err != nil {
		return err
	}
	return b.result(b.affine(b.standardize(in[0], n.Epsilon), in[1], in[2]))
}

type groupNorm struct {
	Epsilon float32 `attr:"epsilon"`
	Groups  int     `attr:"num_groups,required"`
	Opset   int     `attr:",opset"`
}

func (n groupNorm) Expand(p ops.Patch) error {
	b, in, err := rankedOperands(p, 3, 3)
	if err != nil {
		return err
	}
	x := in[0]
	if channels, _ := x.Dim(1).Int(); x.Rank() < 2 || n.Groups < 1 || channels%n.Groups != 0 {
		return fmt.Errorf("the channels of %v cannot be split into %d groups", x.Shape, n.Groups)
	}
	groups := b.standardize(b.reshape(x, 0, n.Groups, -1), n.Epsilon)
	if n.Opset < 21 { // one scale for each group, and not each channel
		return b.result(b.reshapeLike(b.affine(groups, in[1], in[2]), x))
	}
	return b.result(b.affine(b.reshapeLike(groups, x), in[1], in[2]))
}

type rmsNorm struct {
	Axis    int     `attr:"axis"`
	Epsilon float32 `attr:"epsilon"`
}

func (n rmsNorm) Expand(p ops.Patch) error {
	b, in, err := rankedOperands(p, 2, 2)
	if err != nil {
		return err
	}
	x := in[0]
	axis, err := checkAxis(n.Axis, x.Rank())
	if err != nil {
		return err
	}
	power := b.reduce(ReduceMean, b.binary(Mul, x, x), count(axis, x.Rank())...)
	y := b.binary(Div, x, b.unary(Sqrt, b.plus(power, b.number(float64(n.Epsilon), x))))
	return b.result(b.binary(Mul, b.cast(y, in[1].Type), in[1]))
}

type meanVarianceNorm struct {
	Axes []int `attr:"axes"`
}

func (n meanVarianceNorm) Expand(p ops.Patch) error {
	b, in, err := operands(p, 1, 1)
	if err != nil {
		return err
	}
	mean := Reduce{Fn: ReduceMean, Axes: n.Axes, KeepDims: true}
	centred := b.binary(Sub, in[0], b.Add(mean, in[0]))
	deviation := b.unary(Sqrt, b.Add(mean, b.binary(Mul, centred, centred)))
	return b.result(b.binary(Div, centred, b.plus(deviation, b.number(1e-9, in[0]))))
}

type lpNorm struct {
	Axis int `attr:"axis"`
	P    int `attr:"p,oneof=1|2"`
}

func (n lpNorm) Expand(p ops.Patch) error {
	b, in, err := operands(p, 1, 1)
	if err != nil {
		return err
	}
	norm := b.reduce(ReduceL1+ReduceFn(n.P-1), in[0], n.Axis)
	return b.result(b.binary(Div, in[0], b.keep(b.binary(Greater, norm, b.number(0, norm)), norm, 1)))
}

type localResponseNorm struct {
	Alpha float32 `attr:"alpha"`
	Beta  float32 `attr:"beta"`
	Bias  float32 `attr:"bias"`
	Size  int     `attr:"size,required"`
}

func (n localResponseNorm) Expand(p ops.Patch) error {
	b, in, err := operands(p, 1, 1)
	if err != nil {
		return err
	}
	x := in[0]
	across := Window{KernelShape: []int{n.Size, 1}, Pads: []int{(n.Size - 1) / 2, 0, n.Size / 2, 0}}
	squares := b.unsqueeze(b.reshape(b.binary(Mul, x, x), 0, 0, -1), 1)
	mean := b.reshapeLike(b.Add(AveragePool{Pool{Window: across}, true}, squares), x)
	base := b.plus(b.scaled(mean, float64(n.Alpha)), b.number(float64(n.Bias), x))
	return b.result(b.binary(Div, x, b.binary(Pow, base, b.number(float64(n.Beta), x))))
}
