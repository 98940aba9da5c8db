package sparse_test

import (
	"flag"
	"fmt"
	"math"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/bevrt/bevrt"
	"github.com/bevrt/bevrt/loaders/tensorfile"
	"github.com/bevrt/bevrt/plugins/sparse/internal/sparsetest"
	"github.com/bevrt/bevrt/tensor"
)

var (
	nvidia   = flag.String("nvidia", "../../testdata/bevfusion-nvidia-micro", "an export of BEVFusion in NVIDIA's dialect")
	autoware = flag.String("autoware", "../../testdata/bevfusion-autoware-micro", "an export of BEVFusion in Autoware's dialect")
)

var must = sparsetest.Must

// model is an exported file with its recorded frames.
type model struct {
	*bevrt.Engine
	context *bevrt.Context
	inputs  []bevrt.Inputs
	want    []bevrt.Outputs
}

func openModel(t testing.TB, folder, name string, options ...bevrt.Option) model {
	engine, err := bevrt.Open(filepath.Join(folder, name+".onnx"), options...)
	must(t, err)
	t.Cleanup(func() { must(t, engine.Close()) })
	m := model{Engine: engine}
	m.context, err = engine.NewContext()
	must(t, err)
	sets, err := filepath.Glob(filepath.Join(folder, name, "test_data_set_*"))
	must(t, err)
	for _, set := range sets {
		files, err := tensorfile.ReadInputs(set)
		must(t, err)
		inputs, err := files.Bind()
		must(t, err)
		files, err = tensorfile.ReadOutputs(set)
		must(t, err)
		want, err := files.Bind()
		must(t, err)
		m.inputs, m.want = append(m.inputs, inputs), append(m.want, want)
	}
	if len(sets) == 0 {
		t.Fatalf("%s has no data sets", name)
	}
	return m
}

func countSteps(e *bevrt.Engine, prefixes ...string) (count int) {
	for _, step := range e.Steps() {
		for _, prefix := range prefixes {
			if strings.HasPrefix(step.Op, prefix) {
				count++
			}
		}
	}
	return count
}

func TestExportedEncoders(t *testing.T) {
	for _, c := range []struct {
		folder, name string
		compare      func(got, want map[string]*tensor.Tensor) error
	}{
		{*nvidia, "lidar.backbone.xyz", compareHalves},
		{*nvidia, "bevfusion.scn.zyx", compareHalves},
		{*autoware, "bevfusion_lidar", compareProposals},
	} {
		t.Run(c.name, func(t *testing.T) {
			m, out := openModel(t, c.folder, c.name), bevrt.Outputs{}
			for frame, in := range m.inputs {
				must(t, m.context.Run(t.Context(), in, out))
				if err := c.compare(out, m.want[frame]); err != nil {
					t.Errorf("frame %d: %v", frame, err)
				}
			}
			checkPlan(t, m.Engine)

			// With more threads, one that was late for every warm-up would grow its scratch memory now.
			m = openModel(t, c.folder, c.name, bevrt.WithThreads(1))
			frames := append(slices.Clone(m.inputs), withoutRows(m.inputs[0]))
			runAll := func() {
				for _, in := range frames {
					must(t, m.context.Run(t.Context(), in, out))
				}
			}
			runAll()
			if allocations := testing.AllocsPerRun(2, runAll); allocations > 0 {
				t.Errorf("warm runs on changing row counts allocate %v times", allocations)
			}
		})
	}
}

func compareHalves(got, want map[string]*tensor.Tensor) error {
	for name := range want {
		if _, err := (tensor.Tolerance{Abs: 1e-3, Rel: 2e-3}).Compare(got[name], want[name]); err != nil {
			return err
		}
	}
	return nil
}

// compareProposals pairs the columns one to one, since proposals of nearly equal rank may change places.
func compareProposals(got, want map[string]*tensor.Tensor) error {
	columns := func(outputs map[string]*tensor.Tensor) [][]float64 {
		list := make([][]float64, outputs["score"].Size())
		for _, name := range []string{"label_pred", "score", "bbox_pred"} {
			for i, v := range tensor.Values[float64](outputs[name]) {
				list[i%len(list)] = append(list[i%len(list)], v)
			}
		}
		return list
	}
	unpaired := columns(got)
	for _, proposal := range columns(want) {
		i := slices.IndexFunc(unpaired, func(other []float64) bool {
			return slices.EqualFunc(proposal, other, func(a, b float64) bool { return math.Abs(a-b) <= 1e-3 })
		})
		if i < 0 {
			return fmt.Errorf("no proposal is within 1e-3 of %v", proposal)
		}
		unpaired = slices.Delete(unpaired, i, i+1)
	}
	return nil
}

func checkPlan(t *testing.T, e *bevrt.Engine) {
	for _, c := range []struct {
		what      string
		got, want int
	}{
		{"kernel maps", countSteps(e, "SparseNeighbours", "SparseSpread"), 8},
		{"sorts and reorderings", countSteps(e, "SparseSort", "SparsePermute"), 2},
		{"tables", countSteps(e, "SparseTable"), 0},
		{"convolutions with their ReLU", countSteps(e, "SparseConv+Clip"), 13},
		{"convolutions with a residual too", countSteps(e, "SparseConv+Add+Clip"), 8},
		{"densifications", countSteps(e, "SparseDensify"), 1},
	} {
		if c.got != c.want {
			t.Errorf("the plan has %d %s, want %d", c.got, c.what, c.want)
		}
	}
	for i, step := range e.Steps()[1:] {
		if e.Steps()[i].Op == "SparseDensify" && !strings.HasPrefix(step.Op, "Conv") {
			t.Errorf("the dense tensor goes to %s, want it to need no further step", step.Op)
		}
	}
}

func withoutRows(in bevrt.Inputs) bevrt.Inputs {
	empty := bevrt.Inputs{}
	for name, t := range in {
		empty[name] = tensor.New(t.Type(), append([]int{0}, t.Shape()[1:]...)...)
	}
	return empty
}

func TestEmptyCloudGivesZeros(t *testing.T) {
	m, out := openModel(t, *nvidia, "lidar.backbone.xyz"), bevrt.Outputs{}
	must(t, m.context.Run(t.Context(), m.inputs[0], out))
	must(t, m.context.Run(t.Context(), withoutRows(m.inputs[0]), out))
	for name, want := range m.want[0] {
		sparsetest.Near(t, "the output", out[name], tensor.New(tensor.Float16, want.Shape()...), 0)
	}
}

// BenchmarkEncoder times the last frame of the encoder in NVIDIA's dialect, maps included.
func BenchmarkEncoder(b *testing.B) {
	m, out := openModel(b, *nvidia, "lidar.backbone.xyz"), bevrt.Outputs{}
	run := func() { must(b, m.context.Run(b.Context(), m.inputs[len(m.inputs)-1], out)) }
	run()
	run()
	b.ReportAllocs()
	for b.Loop() {
		run()
	}
}
