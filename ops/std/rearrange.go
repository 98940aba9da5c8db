package std

import (
	"cmp"
	"fmt"

	"github.com/bevrt/bevrt/graph"
	"github.com/bevrt/bevrt/ops"
	"github.com/bevrt/bevrt/tensor"
)

func rearrangeOps() []ops.Def {
	return []ops.Def{
		composite("DepthToSpace", depthToSpace{}),
		composite("SpaceToDepth", spaceToDepth{}),
		composite("Trilu", trilu{Upper: true}).Since(14),
		composite("EyeLike", eyeLike{}).Since(9),
		composite("CenterCropPad", centerCropPad{}).Since(18),
		composite("ReverseSequence", reverseSequence{BatchAxis: 1}).Since(10),
	}
}

type spaceToDepth struct {
	BlockSize int `attr:"blocksize,required"`
}

func (s spaceToDepth) image(p ops.Patch) (builder, *graph.Value, error) {
	b, in, err := rankedOperands(p, 1, 1)
	switch {
	case err != nil:
		return b, nil, err
	case s.BlockSize < 1:
		return b, nil, fmt.Errorf(`attribute "blocksize" is %d, want a positive number`, s.BlockSize)
	}
	return b, in[0], checkRank(in, 0, 4, 4)
}

func (s spaceToDepth) Expand(p ops.Patch) error {
	b, x, err := s.image(p)
	if err != nil {
		return err
	}
	size := b.ints(s.BlockSize)
	blocks := b.reshapeTo(x, b.extents(x, 0, 2), b.binary(Div, b.extents(x, 2, 3), size), size, b.binary(Div, b.extents(x, 3, 4), size), size)
	return b.result(b.merge(b.transpose(blocks, 0, 3, 5, 1, 2, 4), 1, 4))
}

type depthToSpace struct {
	BlockSize int    `attr:"blocksize,required"`
	Mode      string `attr:"mode,oneof=DCR|CRD"`
}

func (d depthToSpace) Expand(p ops.Patch) error {
	b, x, err := spaceToDepth{d.BlockSize}.image(p)
	if err != nil {
		return err
	}
	depth, perm := b.ints(d.BlockSize, d.BlockSize, -1), []int{0, 3, 4, 1, 5, 2}
	if d.Mode == "CRD" {
		depth, perm = b.ints(-1, d.BlockSize, d.BlockSize), []int{0, 1, 4, 2, 5, 3}
	}
	blocks := b.transpose(b.reshapeTo(x, b.extents(x, 0, 1), depth, b.extents(x, 2, 4)), perm...)
	return b.result(b.merge(b.merge(blocks, 4, 6), 2, 4))
}

type trilu struct {
	Upper bool `attr:"upper"`
}

func (t trilu) Expand(p ops.Patch) error {
	b, in, err := operands(p, 1, 2)
	if err != nil {
		return err
	}
	side := LessOrEqual
	if t.Upper {
		side = GreaterOrEqual
	}
	return b.result(b.keep(b.binary(side, b.diagonals(in[0], -2, -1), cmp.Or(in[1], b.ints(0))), in[0], 0))
}

type eyeLike struct {
	Type tensor.Type `attr:"dtype"`
	K    int         `attr:"k"`
}

func (e eyeLike) Expand(p ops.Patch) error {
	b, in, err := rankedOperands(p, 1, 1)
	if err != nil {
		return err
	}
	if err := checkRank(in, 0, 2, 2); err != nil {
		return err
	}
	return b.result(b.cast(b.binary(Equal, b.diagonals(in[0], 0, 1), b.ints(e.K)), cmp.Or(e.Type, in[0].Type)))
}

type centerCropPad struct {
	Axes []int `attr:"axes"`
}

func (k centerCropPad) Expand(p ops.Patch) error {
	b, in, err := rankedOperands(p, 2, 2)
	if err != nil {
		return err
	}
	if k.Axes == nil {
		k.Axes = count(0, in[0].Rank())
	}
	axes := b.ints(k.Axes...)
	growth := b.binary(Sub, b.cast(in[1], tensor.Int64), b.Add(Gather{}, b.Add(Shape{}, in[0]), axes))
	before := b.binary(Div, growth, b.ints(2))
	return become(p, Pad{}, in[0], b.concat(0, before, b.binary(Sub, growth, before)), nil, axes)
}

type reverseSequence struct {
	BatchAxis int `attr:"batch_axis,oneof=0|1"`
	TimeAxis  int `attr:"time_axis,oneof=0|1"`
}

func (r reverseSequence) Expand(p ops.Patch) error {
	b, in, err := rankedOperands(p, 2, 2)
	if err != nil {
		return err
	}
	if r.BatchAxis == r.TimeAxis {
		return fmt.Errorf("batch_axis and time_axis are both %d", r.TimeAxis)
	}
	x := in[0]
	time, length := b.along(b.coordinates(x, r.TimeAxis), r.TimeAxis, x.Rank()), b.along(in[1], r.BatchAxis, x.Rank())
	mirrored := b.binary(Sub, length, b.plus(time, b.ints(1)))
	source := b.Add(Where{}, b.binary(Less, time, length), mirrored, time)
	return become(p, GatherElements{r.TimeAxis}, x, b.Add(Expand{}, source, b.Add(Shape{}, x)))
}
