package tensor

import (
	"fmt"
	"math"
)

// Tolerance accepts a float when |got − want| ≤ Abs + Rel·|want|. Equal infinities
// match, and NaN matches NaN. Integers and booleans must be equal.
type Tolerance struct{ Abs, Rel float64 }

// Mismatch describes elements that are out of tolerance.
type Mismatch struct {
	Count, Size int   // how many of how many
	Index       Shape // the coordinates of the first
	Got, Want   any   // its two values
}

func (m *Mismatch) Error() string {
	return fmt.Sprintf("%d of %d elements differ; the first, at %v, is %v, want %v", m.Count, m.Size, m.Index, m.Got, m.Want)
}

// Compare returns the largest finite difference between two host tensors, and an
// error if their types or shapes differ or a [*Mismatch] if their elements do.
func (tol Tolerance) Compare(got, want *Tensor) (largest float64, err error) {
	if got.typ != want.typ || !got.Shape().Equal(want.Shape()) {
		return 0, fmt.Errorf("it is %v, want %v", got, want)
	}
	if !Floats.Has(got.typ) {
		return compare(got, want, func(a, b int64) bool { return a == b })
	}
	return compare(got, want, func(a, b float64) bool {
		return a == b || math.IsNaN(a) && math.IsNaN(b) || !math.IsInf(b, 0) && math.Abs(a-b) <= tol.Abs+tol.Rel*math.Abs(b)
	})
}

func compare[W Wide](got, want *Tensor, matches func(got, want W) bool) (largest float64, err error) {
	got, want = got.Dense(), want.Dense()
	m := Mismatch{Size: got.Size(), Index: make(Shape, got.Rank())}
	var gots, wants [convertBlock]W
	for at := 0; at < m.Size; at += convertBlock {
		n := min(convertBlock, m.Size-at)
		Load(gots[:n], got, at)
		Load(wants[:n], want, at)
		for i := range n {
			if gap := math.Abs(float64(gots[i]) - float64(wants[i])); gap > largest && !math.IsInf(gap, 0) {
				largest = gap
			}
			if matches(gots[i], wants[i]) {
				continue
			}
			if m.Count++; m.Count == 1 {
				got.Shape().Unravel(at+i, m.Index)
				m.Got, m.Want = gots[i], wants[i]
			}
		}
	}
	if m.Count > 0 {
		return largest, &m
	}
	return largest, nil
}
