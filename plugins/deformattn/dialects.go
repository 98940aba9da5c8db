package deformattn

import (
	"fmt"
	"slices"

	"github.com/bevrt/bevrt/graph"
	"github.com/bevrt/bevrt/ops"
	"github.com/bevrt/bevrt/plugins/trt"
)

// Def binds [Attention] to MultiScaleDeformableAttnTRT.
var Def = trt.Spellings(ops.Define[Attention]("", "MultiScaleDeformableAttnTRT"))

// Ops lists the package's operators and rewrites.
func Ops() []ops.Def {
	return []ops.Def{Def, ops.Rewrite("older deformable attention", recogniseOlderExports)}
}

// recogniseOlderExports finds the nodes to which earlier exporters gave the same name and another
// meaning. It must see the graph as written: folding a constant Softmax would hide one of them.
func recogniseOlderExports(g *graph.Graph) error {
	for _, n := range g.Nodes {
		if n.Op != nil || !slices.Contains(Def.Names(), n.OpType) || !slices.Contains(Def.Domains(), n.Domain) {
			continue
		}
		if len(n.Inputs) == 4 {
			return fmt.Errorf("%v: this is the four-input form that BEVFormer_tensorrt wrote before 2023-02-16, "+
				"which is not supported; export the model again with a newer version", n)
		}
		if len(n.Attrs) == 0 && comesFromSoftmax(n.Input(Logits)) { // as written until 2023-11-11
			n.Op = Attention{Normalized: true}
		}
	}
	return nil
}

func comesFromSoftmax(v *graph.Value) bool {
	keepsValues := []string{"Reshape", "Transpose", "Flatten", "Squeeze", "Unsqueeze", "Identity", "Cast"}
	for v != nil && v.Producer != nil && slices.Contains(keepsValues, v.Producer.OpType) {
		v = v.Producer.Input(0)
	}
	return v != nil && v.Producer != nil && v.Producer.OpType == "Softmax"
}
