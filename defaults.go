package bevrt

import (
	"slices"

	"github.com/bevrt/bevrt/ops"
	"github.com/bevrt/bevrt/ops/fused"
	"github.com/bevrt/bevrt/ops/std"
	"github.com/bevrt/bevrt/plugins/deformattn"
	"github.com/bevrt/bevrt/plugins/deformconv"
	"github.com/bevrt/bevrt/plugins/rotate"
	"github.com/bevrt/bevrt/plugins/sparse"
)

// DefaultOps returns the standard operators, the bundled plugins and their fusions.
func DefaultOps() []ops.Def {
	return slices.Concat(
		std.Ops(),
		deformattn.Ops(),
		deformconv.Ops(),
		rotate.Ops(),
		sparse.Ops(),
		fused.Ops(), // last, since chains absorb the nodes that other rules look for
	)
}
