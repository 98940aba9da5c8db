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

// MMCVDef is mmdeploy's MMCVMultiScaleDeformableAttention, which has no anchors and no softmax.
var MMCVDef = ops.DefineComposite("mmdeploy", "MMCVMultiScaleDeformableAttention", mmcvAttention{}).
	In("mmcv", "trt.plugins", "").Ignoring("im2col_step")

// Ops lists the package's operators and the rewrites that go with them.
func Ops() []ops.Def {
	return []ops.Def{
		Def, MMCVDef,
		ops.Rewrite("older-deformable-attention", recogniseOlderExports),
		ops.Rule("pooled-deformable-attention", fusePooling),
	}
}

// mmcvAttention takes the value, the levels' shapes and starts, positions [N,Q,H,L,P,2] and final
// weights [N,Q,H,L,P], and gives [N,Q,H·C].
type mmcvAttention struct{}

func (mmcvAttention) Expand(p ops.Patch) error {
	in, err := trt.Inputs(p, "value", "shapes", "level starts", "positions", "weights")
	if err != nil {
		return err
	}
	// Merging the last axes would hide a disagreement among them.
	levels := in[Shapes].Dim(0)
	fits := func(v *graph.Value, rank int) bool {
		return v.Rank() == rank && (v.Dim(3) == levels || !v.Dim(3).Static() || !levels.Static())
	}
	if positions, weights := in[Offsets], in[Logits]; !fits(positions, 6) || !fits(weights, 5) || !positions.Dim(5).Is(2) {
		return fmt.Errorf("the positions and weights are %v and %v, want [N,Q,H,L,P,2] and [N,Q,H,L,P] with L = %v", positions, weights, levels)
	}
	const same, rest = 0, -1
	positions, weights := reshape(p, in[Offsets], same, same, same, rest), reshape(p, in[Logits], same, same, same, rest)
	heads := p.Add(Attention{Normalized: true, Absolute: true}, in[Value], in[Shapes], in[Starts], positions, weights)
	p.Replace(reshape(p, heads, same, same, rest))
	return nil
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
