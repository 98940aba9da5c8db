package std

import (
	"fmt"

	"github.com/bevrt/bevrt/ops"
)

func binaryOps() []ops.Def {
	defs := []ops.Def{
		composite("Min", variadic{Fn: Min}),
		composite("Max", variadic{Fn: Max}),
		composite("Sum", variadic{Fn: Add}),
		composite("Mean", variadic{Fn: Add, Mean: true}),
		composite("Mod", modNode{}).Since(10),
		composite("BitShift", bitShift{}).Since(11),
		composite("PRelu", channelPRelu{}),
	}
	for _, fn := range []BinaryFn{Add, Sub, Mul, Div, Pow, And, Or, Xor, Equal, Less, Greater} {
		defs = append(defs, composite(fn.String(), alignedBinary{Fn: fn}))
	}
	for fn, rule := range binaryRules {
		if rule.since > 0 {
			defs = append(defs, define(rule.name, Binary{BinaryFn(fn)}).Since(rule.since))
		}
	}
	return defs
}

// variadic folds any number of inputs from the left.
type variadic struct {
	Fn   BinaryFn
	Mean bool
}

func (v variadic) Expand(p ops.Patch) error {
	b, in, err := operands(p, max(1, len(p.Node().Inputs)), ops.Many)
	if err != nil {
		return err
	}
	y := in[0]
	for _, x := range in[1:] {
		y = b.binary(v.Fn, y, x)
	}
	if v.Mean {
		y = b.binary(Div, y, b.number(float64(len(in)), in[0]))
	}
	return b.result(y)
}

type modNode struct {
	FMod bool `attr:"fmod"`
}

func (m modNode) Expand(p ops.Patch) error {
	if m.FMod {
		return become(p, Binary{FMod}, p.Node().Inputs...)
	}
	return become(p, Binary{Mod}, p.Node().Inputs...)
}

type bitShift struct {
	Direction string `attr:"direction,required,oneof=LEFT|RIGHT"`
}

func (s bitShift) Expand(p ops.Patch) error {
	if s.Direction == "LEFT" {
		return become(p, Binary{ShiftLeft}, p.Node().Inputs...)
	}
	return become(p, Binary{ShiftRight}, p.Node().Inputs...)
}

// alignedBinary is a Binary before opset 7, whose second input may start at a given axis.
type alignedBinary struct {
	Fn        BinaryFn
	Broadcast bool `attr:"broadcast"`
	Axis      *int `attr:"axis"`
}

func (a alignedBinary) Expand(p ops.Patch) error {
	if !a.Broadcast || a.Axis == nil {
		return become(p, Binary{a.Fn}, p.Node().Inputs...)
	}
	b, in, err := rankedOperands(p, 2, 2)
	if err != nil {
		return err
	}
	x, y := in[0], in[1]
	axis := Axis(*a.Axis, x.Rank())
	if axis < 0 || axis > x.Rank()-y.Rank() {
		return fmt.Errorf("shape %v does not fit in %v from axis %d", y.Shape, x.Shape, *a.Axis)
	}
	return b.result(b.binary(a.Fn, x, b.unsqueeze(y, count(y.Rank(), x.Rank()-axis)...)))
}

// channelPRelu is PRelu before opset 7, where a vector of slopes runs along the channels.
type channelPRelu struct{}

func (channelPRelu) Expand(p ops.Patch) error {
	b, in, err := rankedOperands(p, 2, 2)
	if err != nil {
		return err
	}
	if in[1].Rank() == 1 {
		in[1] = b.along(in[1], 1, in[0].Rank())
	}
	return b.result(b.binary(PRelu, in[0], in[1]))
}
