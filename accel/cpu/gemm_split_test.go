package cpu

import (
	"testing"

	"pgregory.net/rapid"

	"github.com/bevrt/bevrt/internal/seeded"
)

func TestSplitCoversAProductOnce(t *testing.T) {
	seeded.Check(t, func(t *rapid.T) {
		draw := func(label string, most int) int { return rapid.IntRange(1, most).Draw(t, label) }
		isa, rows, depth, columns := rapid.SampledFrom(ISAs()).Draw(t, "isa"), draw("rows", 5000), draw("depth", 3000), draw("columns", 1100)
		s := newSplit(new(Weights).grain(isa, columns), draw("threads", 40), draw("count", 2), rows, depth, columns, rowsFor(depth, columns))
		nextRow, nextColumn := 0, 0
		for task := range s.tasks() {
			row, height, column, width := s.task(task)
			if row != nextRow || column != nextColumn || height < 1 || width < 1 {
				t.Fatalf("task %d is %d×%d at (%d, %d), want one at (%d, %d)", task, height, width, row, column, nextRow, nextColumn)
			}
			if nextColumn += width; nextColumn == columns {
				nextRow, nextColumn = row+height, 0
			}
		}
		if nextRow != rows {
			t.Fatalf("the tasks end at row %d of %d", nextRow, rows)
		}
	})
}
