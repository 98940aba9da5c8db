package bevrt

import (
	"slices"

	"github.com/bevrt/bevrt/ops"
	"github.com/bevrt/bevrt/ops/fused"
	"github.com/bevrt/bevrt/ops/std"
	"github.com/bevrt/bevrt/plugins/bevpool"
	"github.com/bevrt/bevrt/plugins/deformattn"
	"github.com/bevrt/bevrt/plugins/deformconv"
	"github.com/bevrt/bevrt/plugins/rotate"
	"github.com/bevrt/bevrt/plugins/sparse"
	"github.com/bevrt/bevrt/plugins/trt"
)

// DefaultOps returns the standard operators, the bundled plugins and their fusions.
func DefaultOps() []ops.Def {
	return slices.Concat(
		std.Ops(),
		bevpool.Ops(),
		deformattn.Ops(),
		deformconv.Ops(),
		rotate.Ops(),
		sparse.Ops(),
		trt.Ops(),
		fused.Ops(), // last, since chains absorb the nodes that other rules look for
	)
}
