// Package fused holds the operators that stand for several standard ones, and the rules
// that create them. They belong to no device: each has a shape rule and a reference
// kernel, and a backend compiles it into one pass over memory.
package fused

import "github.com/bevrt/bevrt/ops"

// Ops lists the rules, in the order in which they run.
func Ops() []ops.Def {
	return []ops.Def{
		ops.Rule("rejoin-parts", rejoinParts),
		ops.Rule("convolve-before-upsampling", convolveBeforeUpsampling),
		ops.Rule("attention", fuseAttention),
		ops.Rule("delay-broadcast", delayBroadcast),
		ops.Rule("gated-activations", fuseGate),
		ops.Rule("element-wise-chains", fuseChain),
	}
}
