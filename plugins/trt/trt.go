// Package trt holds the small TensorRT plugins, most of which are standard operators in
// disguise, and the spellings that all of them share.
package trt

import (
	"fmt"
	"slices"

	"github.com/bevrt/bevrt/graph"
	"github.com/bevrt/bevrt/ops"
)

// The package's operators.
var (
	LayerNormDef     = ops.DefineComposite("nv", "CustomLayerNormalization", LayerNorm{Axis: -1, Epsilon: 1e-5}).In("", "trt.plugins")
	QKVDef           = Spellings(ops.DefineComposite("", "QKVTRT", QKV{}))
	InverseDef       = Spellings(ops.Define[Inverse]("", "InverseTRT"))
	GridSampler2DDef = Spellings(ops.DefineComposite("", "GridSampler2DTRT", GridSampler{Axes: 2}))
	GridSampler3DDef = Spellings(ops.DefineComposite("", "GridSampler3DTRT", GridSampler{Axes: 3}))
	MMCVSamplerDef   = ops.DefineComposite("mmdeploy", "grid_sampler", MMCVSampler{}).In("mmcv", "trt.plugins", "")
)

// Ops lists the package's operators.
func Ops() []ops.Def {
	return []ops.Def{LayerNormDef, QKVDef, InverseDef, GridSampler2DDef, GridSampler3DDef, MMCVSamplerDef}
}

// Spellings adds the other ways in which exporters write a plugin of the default domain: with
// a "2" after its name, which only picks a kernel in TensorRT, and in their tools' own domains.
func Spellings(def ops.Def) ops.Def {
	return def.Alias(def.Name()+"2").In("trt.plugins", "mmdeploy", "mmcv")
}

// Inputs returns the inputs of a composite's node, which must be just those that are named.
func Inputs(p ops.Patch, names ...string) ([]*graph.Value, error) {
	inputs := p.Node().Inputs
	if len(inputs) != len(names) || slices.Contains(inputs, nil) {
		return nil, fmt.Errorf("it needs %d inputs: %q", len(names), names)
	}
	return inputs, nil
}
