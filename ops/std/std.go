// Package std holds ONNX's standard operators.
//
// Each is a struct whose tagged fields are its attributes, with one shape rule and one
// reference kernel. Older spellings and rare operators expand into the exported ones,
// so optimiser passes and fast kernels meet only those. Logic that a fast kernel would
// otherwise repeat is exported beside the struct: see [Geometry] and [Sampling].
//
// Reference kernels compute in float64, int64 or uint64, and round once at the end.
package std

import (
	"slices"

	"github.com/bevrt/bevrt/ops"
)

// Ops returns the definitions of all standard operators.
func Ops() []ops.Def {
	return slices.Concat(
		unaryOps(), binaryOps(), selectOps(), matrixOps(), convOps(), poolOps(), reduceOps(),
		normOps(), resizeOps(), reshapeOps(), viewOps(), gatherOps(), scatterOps(), joinOps(), padOps(),
		generateOps(), searchOps(), gridOps(), quantizeOps(), integerOps(), rearrangeOps(), standardizeOps(),
		regionOps(), attentionOps(), recurrentOps(), controlOps(), ngramOps(),
	)
}

// define binds an operator. The first opsets gave many of them a hint about memory reuse.
func define(name string, prototype ops.Op) ops.Def {
	return ops.DefineAs("", name, prototype).Ignoring("consumed_inputs")
}

func composite(name string, prototype ops.Composite) ops.Def {
	return ops.DefineComposite("", name, prototype).Ignoring("consumed_inputs")
}
