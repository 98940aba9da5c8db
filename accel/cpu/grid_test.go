package cpu_test

import (
	"testing"

	"pgregory.net/rapid"

	"github.com/bevrt/bevrt/ops"
	"github.com/bevrt/bevrt/ops/std"
	"github.com/bevrt/bevrt/plugins/optest"
	"github.com/bevrt/bevrt/tensor"
)

func TestGridSample(t *testing.T) {
	optest.Property(t, ops.Def{}, func(t *rapid.T) optest.Case {
		op := std.GridSample{
			Mode:         rapid.SampledFrom([]string{"linear", "nearest"}).Draw(t, "mode"),
			PaddingMode:  rapid.SampledFrom([]string{"zeros", "border", "reflection"}).Draw(t, "padding"),
			AlignCorners: rapid.Bool().Draw(t, "aligned"), TiesAway: rapid.Bool().Draw(t, "ties away"),
		}
		seed, batch := optest.Seed(t), rapid.IntRange(1, 2).Draw(t, "batch")
		image := optest.Random(seed, batch, optest.Extent(t, "channels", 35), optest.Extent(t, "height", 5), optest.Extent(t, "width", 6))
		grid := optest.Random(seed+1, batch, optest.Extent(t, "rows", 17), optest.Extent(t, "columns", 17), 2)
		optest.Sprinkle(t, grid, optest.WildPositions...)
		return optest.Case{Op: op, In: tensor.List{image, grid}, Fast: true}
	})
}
