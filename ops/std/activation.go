package std

import "github.com/bevrt/bevrt/ops"

func unaryOps() []ops.Def {
	defs := []ops.Def{
		composite("Celu", withAlpha{Celu, 1}).Since(12),
		composite("Elu", withAlpha{Elu, 1}),
		composite("LeakyRelu", withAlpha{LeakyRelu, 0.01}),
		composite("Swish", withAlpha{Swish, 1}).Since(24),
		composite("ThresholdedRelu", withAlpha{ThresholdedRelu, 1}),
		composite("HardSigmoid", hardSigmoidNode{0.2, 0.5}),
		composite("Selu", seluNode{1.6732, 1.0507}),
		composite("Selu", seluNode{1.67326319217681884765625, 1.05070102214813232421875}).Since(6),
		composite("Shrink", shrinkNode{Lambda: 0.5}).Since(9),
		composite("Gelu", geluNode{}).Since(20),
		composite("IsInf", isInfNode{true, true}).Since(10),
	}
	for fn, rule := range unaryRules {
		if rule.since > 0 {
			defs = append(defs, define(rule.name, Unary{Fn: UnaryFn(fn)}).Since(rule.since))
		}
	}
	return defs
}

// The structs below give Unary's parameters the names that each operator has for them.

type withAlpha struct {
	Fn    UnaryFn
	Alpha float32 `attr:"alpha"`
}

func (n withAlpha) Expand(p ops.Patch) error {
	return become(p, Unary{Fn: n.Fn, Alpha: n.Alpha}, p.Node().Inputs...)
}

type hardSigmoidNode struct {
	Alpha float32 `attr:"alpha"`
	Beta  float32 `attr:"beta"`
}

func (n hardSigmoidNode) Expand(p ops.Patch) error {
	return become(p, Unary{HardSigmoid, n.Alpha, n.Beta}, p.Node().Inputs...)
}

type seluNode struct {
	Alpha float32 `attr:"alpha"`
	Gamma float32 `attr:"gamma"`
}

func (n seluNode) Expand(p ops.Patch) error {
	return become(p, Unary{Selu, n.Alpha, n.Gamma}, p.Node().Inputs...)
}

type shrinkNode struct {
	Lambda float32 `attr:"lambd"`
	Bias   float32 `attr:"bias"`
}

func (n shrinkNode) Expand(p ops.Patch) error {
	return become(p, Unary{Shrink, n.Lambda, n.Bias}, p.Node().Inputs...)
}

type geluNode struct {
	Approximate string `attr:"approximate,oneof=none|tanh"`
}

func (n geluNode) Expand(p ops.Patch) error {
	if n.Approximate == "tanh" {
		return become(p, Unary{Fn: GeluTanh}, p.Node().Inputs...)
	}
	return become(p, Unary{Fn: Gelu}, p.Node().Inputs...)
}

type isInfNode struct {
	Positive bool `attr:"detect_positive"`
	Negative bool `attr:"detect_negative"`
}

func (n isInfNode) Expand(p ops.Patch) error {
	return become(p, Unary{IsInf, float32(truth[int64](n.Positive)), float32(truth[int64](n.Negative))}, p.Node().Inputs...)
}
