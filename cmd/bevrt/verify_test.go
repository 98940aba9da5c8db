package main

import (
	"math"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/bevrt/bevrt/graph"
	"github.com/bevrt/bevrt/tensor"
)

func TestEveryCommittedModel(t *testing.T) {
	folders, _ := filepath.Glob(testdata + "*-micro")
	awkward, _ := filepath.Glob(valid + "*")
	want := 0
	noError(t, filepath.WalkDir(testdata, func(path string, _ os.DirEntry, err error) error {
		if strings.HasPrefix(filepath.Base(path), "test_data_set_") {
			want++
		}
		return err
	}))
	out := call(t, 0, append(append([]string{"verify"}, folders...), awkward...)...)
	if got := strings.Count(out.stdout, "\n"); got != want || strings.Contains(out.stdout, "proposals") {
		t.Errorf("%d of %d data sets were checked, all as they lie:\n%s", got, want, out.stdout)
	}
}

func TestVerifyGoesOnAfterAFailure(t *testing.T) {
	call(t, 1, "verify", "nowhere", invalid+"zero_bytes", fuser).says("nowhere", "no test case", "ok    ", "2 of 3")
}

func TestVerifyTolerance(t *testing.T) {
	s := newSketch(t, 1e-4, 2e-4)
	s.save(s.node("negate", "Neg", s.x))
	call(t, 1, "verify", s.folder).says("no output_N.pb")
	expect := func(want *tensor.Tensor) { saveTensor(t, filepath.Join(s.set, "output_0.pb"), want) }
	expect(tensor.Vector[float32](-1e-4, -2.2e-4))
	call(t, 1, "verify", s.folder).says(`output "negate.out"`, "1 of 2 elements", "at [1]")
	call(t, 0, "verify", s.folder, "--rtol", "0.1")
	call(t, 0, "verify", s.folder, "--atol", "1e-4")
	call(t, 0, "verify", s.folder, "--max-l2", "0.09")
	call(t, 1, "verify", s.folder, "--max-l2", "0.08").says("L2 error is 0.0828")
	expect(tensor.Vector(-1e-4, float32(math.NaN())))
	call(t, 1, "verify", s.folder, "--max-l2", "1").says("NaN")
	expect(tensor.Of([]float32{-1e-4, -2e-4}, 1, 2))
	call(t, 1, "verify", s.folder).says("want float32[1,2]")
}

// The head keeps four proposals, and adds their sum to each as attention would mix them.
// Candidates 1 and 2 tie, and so do 3 and 4, across the cut.
func TestVerifyAllowsTiesAndNothingElse(t *testing.T) {
	s := newSketch(t, 0.9, 0.700001, 0.7, 0.500001, 0.5, 0.1)
	chosen := s.node("rank", "TopK", s.node("heat", "Abs", s.x), graph.Constant("k", tensor.Vector[int64](4)))
	places := s.node("place", "Gather", graph.Constant("grid", tensor.Vector[float32](0, 10, 20, 30, 40, 50)), chosen)
	s.save(s.node("mix", "Add", places, s.node("sum", "ReduceSum", places)), chosen)
	for _, c := range []struct {
		boxes  []float32
		labels []int64
		status int
		says   string
	}{
		{[]float32{60, 70, 80, 90}, []int64{0, 1, 2, 3}, 0, "difference 0\n"},
		{[]float32{60, 80, 70, 90}, []int64{0, 2, 1, 3}, 0, "2 of 4 proposals"},
		{[]float32{70, 90, 80, 110}, []int64{0, 2, 1, 4}, 0, "tie at the cut"},
		{[]float32{70, 60, 80, 90}, []int64{1, 0, 2, 3}, 1, "elements differ"},   // no tie
		{[]float32{60, 80, 70, 90}, []int64{0, 1, 2, 3}, 1, "elements differ"},   // only one output moved
		{[]float32{60, 80, 70, 91}, []int64{0, 2, 1, 3}, 1, "1 of 4 elements"},   // a wrong value besides
		{[]float32{60, 70, 80, 100}, []int64{0, 1, 2, 4}, 1, "elements differ"},  // the others were not nudged
		{[]float32{80, 90, 100, 130}, []int64{0, 1, 2, 5}, 1, "elements differ"}, // no tie at the cut
	} {
		saveTensor(t, filepath.Join(s.set, "output_0.pb"), tensor.Vector(c.boxes...))
		saveTensor(t, filepath.Join(s.set, "output_1.pb"), tensor.Vector(c.labels...))
		call(t, c.status, "verify", s.folder).says(c.says)
	}
}

func TestNarrowVerifyLetsATenthOfTheProposalsGo(t *testing.T) {
	s := newSketch(t, 0.99, 0.98, 0.97, 0.96, 0.95, 0.94, 0.93, 0.92, 0.91, 0.9, 0.89, 0.88)
	s.save(s.node("rank", "TopK", s.node("heat", "Abs", s.x), graph.Constant("k", tensor.Vector[int64](10))))
	for status, want := range [][]int64{{1, 0, 2, 3, 4, 5, 6, 7, 8, 10}, {1, 0, 2, 3, 4, 5, 6, 7, 11, 10}} {
		saveTensor(t, filepath.Join(s.set, "output_0.pb"), tensor.Vector(want...))
		call(t, status, "verify", s.folder, "--max-l2", "0.04").says("the 1 that pair worst")
	}
}
