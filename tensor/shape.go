package tensor

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
)

// Limits on one tensor.
const (
	MaxRank     = 16
	MaxElements = 1 << 40
)

// Shape lists a tensor's extents, outermost first. A scalar has none.
type Shape []int

// Size is the number of elements.
func (s Shape) Size() int {
	size := 1
	for _, extent := range s {
		size *= extent
	}
	return size
}

// Equal reports whether the shapes have the same extents.
func (s Shape) Equal(other Shape) bool { return slices.Equal(s, other) }

// Validate reports a negative extent, or a rank or size beyond the limits.
// The extents of an empty tensor count too, so no product of them overflows.
func (s Shape) Validate() error {
	if len(s) > MaxRank {
		return fmt.Errorf("rank %d is above the limit of %d", len(s), MaxRank)
	}
	size := 1
	for _, extent := range s {
		switch {
		case extent < 0:
			return fmt.Errorf("shape %s has a negative extent", s.String())
		case extent > MaxElements/size:
			return fmt.Errorf("shape %s is above the limit of %d elements", s.String(), MaxElements)
		}
		size *= max(extent, 1)
	}
	return nil
}

func (s Shape) String() string {
	extents := make([]string, len(s))
	for i, extent := range s {
		extents[i] = strconv.Itoa(extent)
	}
	return "[" + strings.Join(extents, ",") + "]"
}

// Unravel writes to index the coordinates of the element at a row-major position.
func (s Shape) Unravel(position int, index []int) {
	for axis := len(s) - 1; axis >= 0; axis-- {
		position, index[axis] = position/s[axis], position%s[axis]
	}
}

// Next steps index to the following coordinates in row-major order.
// After the last element it returns false, with index back at zero.
func (s Shape) Next(index []int) bool {
	for axis := len(s) - 1; axis >= 0; axis-- {
		if index[axis]++; index[axis] < s[axis] {
			return true
		}
		index[axis] = 0
	}
	return false
}
