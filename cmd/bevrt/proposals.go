package main

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"slices"

	"github.com/bevrt/bevrt/tensor"
)

// A detection head ranks proposals with TopK. Two whose scores differ by a rounding error
// may come out in either order, and both results are right. So outputs that fail as they
// lie get a second chance, under one reordering for all of them in which a proposal only
// takes the place of one that ties with it.

const (
	// maxProposals bounds the search, which is quadratic.
	maxProposals = 2048
	// narrowShare of the proposals must pair up under narrow arithmetic, where a few cross the cut.
	narrowShare = 0.9
)

// checkPaired is checkAll once the proposals are paired. It returns false if no output
// has a proposal for each of scores, or none has moved.
func (j judge) checkPaired(names []string, got, want map[string]*tensor.Tensor, scores *tensor.Tensor) (verdict, bool) {
	count := scores.Size()
	axes := map[string]int{}
	for _, name := range names {
		for axis, extent := range want[name].Shape() {
			if extent == count && got[name].Shape().Equal(want[name].Shape()) {
				axes[name] = axis
			}
		}
	}
	if len(axes) == 0 || count > maxProposals || !tensor.Floats.Has(scores.Type()) {
		return verdict{}, false
	}
	pairs := j.tiedPairs(scores)
	for _, name := range slices.Sorted(maps.Keys(axes)) {
		addDistances(pairs, proposalRows(got[name], axes[name]), proposalRows(want[name], axes[name]))
	}
	needed := count
	if j.byL2 {
		needed = int(math.Ceil(narrowShare * float64(count)))
	}
	pairs = nearest(pairs, needed)
	if len(pairs) < needed {
		return verdict{faults: []string{fmt.Sprintf("only %d of %d proposals pair up among those with tied scores", len(pairs), count)}}, true
	}
	var from, to []int
	moved := 0
	for _, p := range pairs {
		if from, to = append(from, p.got), append(to, p.want); p.got != p.want {
			moved++
		}
	}
	got, want = maps.Clone(got), maps.Clone(want)
	for name, axis := range axes {
		got[name], want[name] = pick(got[name], axis, from), pick(want[name], axis, to)
	}
	v := j.checkAll(names, got, want)
	if v.note = fmt.Sprintf("%d of %d proposals with tied scores changed places", moved, count); needed < count {
		v.note += fmt.Sprintf("; the %d that pair worst are left out", count-needed)
	}
	return v, moved > 0 || needed < count
}

// pair joins the place of a computed proposal to that of an expected one.
type pair struct {
	got, want int
	distance  float64
}

func (j judge) tiedPairs(scores *tensor.Tensor) (pairs []pair) {
	tie, values := j.tolerance(scores), tensor.Values[float64](scores)
	for got, a := range values {
		for want, b := range values {
			if got == want || math.Abs(a-b) <= tie.Abs+tie.Rel*math.Abs(b) {
				pairs = append(pairs, pair{got: got, want: want})
			}
		}
	}
	return pairs
}

// proposalRows returns the values of each index along an axis.
func proposalRows(t *tensor.Tensor, axis int) [][]float64 {
	rows := make([][]float64, t.Dim(axis))
	for i := range rows {
		rows[i] = tensor.Values[float64](t.View(t.Window().Slice(axis, i, 1, 1)))
	}
	return rows
}

// addDistances measures against the output's own scale, so that every output has a say.
func addDistances(pairs []pair, got, want [][]float64) {
	norm := math.SmallestNonzeroFloat32
	for _, x := range slices.Concat(want...) {
		if finite(x) {
			norm += x * x
		}
	}
	for i, p := range pairs {
		for k, x := range got[p.got] {
			if gap := x - want[p.want][k]; finite(gap) {
				pairs[i].distance += gap * gap / norm
			}
		}
	}
}

// nearest returns up to n pairs, one to one and nearest first, in the expected order.
func nearest(candidates []pair, n int) (chosen []pair) {
	slices.SortStableFunc(candidates, func(a, b pair) int { return cmp.Compare(a.distance, b.distance) })
	gotTaken, wantTaken := map[int]bool{}, map[int]bool{}
	for _, p := range candidates {
		if len(chosen) < n && !gotTaken[p.got] && !wantTaken[p.want] {
			chosen, gotTaken[p.got], wantTaken[p.want] = append(chosen, p), true, true
		}
	}
	slices.SortFunc(chosen, func(a, b pair) int { return a.want - b.want })
	return chosen
}

// pick gathers indices along an axis.
func pick(t *tensor.Tensor, axis int, indices []int) *tensor.Tensor {
	shape := slices.Clone(t.Shape())
	shape[axis] = len(indices)
	picked := tensor.New(t.Type(), shape...)
	for i, index := range indices {
		tensor.Copy(picked.View(picked.Window().Slice(axis, i, 1, 1)), t.View(t.Window().Slice(axis, index, 1, 1)))
	}
	return picked
}
