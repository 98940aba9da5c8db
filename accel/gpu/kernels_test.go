package gpu_test

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/bevrt/bevrt"
	"github.com/bevrt/bevrt/accel"
	"github.com/bevrt/bevrt/accel/cuda"
	"github.com/bevrt/bevrt/accel/cuda/cudatest"
	"github.com/bevrt/bevrt/accel/gpu"
	"github.com/bevrt/bevrt/graph"
	"github.com/bevrt/bevrt/ops"
	"github.com/bevrt/bevrt/ops/std"
	"github.com/bevrt/bevrt/plugins/optest"
	"github.com/bevrt/bevrt/tensor"
)

// halves gives the type in which each precision stores features, and a bound on the error
// of results near 1: a few units of its rounding.
var halves = map[accel.Precision]struct {
	typ   tensor.Type
	error float64
}{
	accel.Native: {tensor.Float32, 2e-5}, accel.TF32: {tensor.Float32, 4e-3}, accel.FP16: {tensor.Float16, 4e-3}, accel.BF16: {tensor.BFloat16, 3e-2},
	accel.Int8: {tensor.Float16, 4e-3},
}

// run computes a case on a device. Its inputs pass through the type in which features are
// stored, so that the kernel meets them as it would in a model.
func run(t *testing.T, c optest.Case, device *gpu.Device, precision accel.Precision) (tensor.List, error) {
	g, inputs := new(graph.Graph), bevrt.Inputs{}
	values := make([]*graph.Value, len(c.In))
	for i, in := range c.In {
		name := fmt.Sprint("in", i)
		switch {
		case in == nil:
		case slices.Contains(c.Const, i):
			values[i] = graph.Constant(name, in)
		default:
			if inputs[name] = in; in.Type() == tensor.Float32 {
				inputs[name] = in.To(halves[precision].typ)
			}
			g.Inputs = append(g.Inputs, graph.Input(name, inputs[name].Type(), graph.ShapeOf(in.Shape()...)...))
			values[i] = g.Add(name+" widened", std.Cast{To: in.Type()}, 1, g.Inputs[len(g.Inputs)-1])[0]
		}
	}
	for i, v := range g.Add("node", c.Op, max(c.Outputs, 1), values...) {
		g.Outputs = append(g.Outputs, graph.Port{Name: fmt.Sprint(i), Value: v})
	}
	engine, err := bevrt.New(g, bevrt.WithDevice(device), bevrt.WithPrecision(precision))
	check(t, err)
	defer func() { check(t, engine.Close()) }()
	if slices.ContainsFunc(engine.Steps(), func(step bevrt.Step) bool { return step.Device == "cpu" }) {
		t.Error("it falls back to the CPU")
	}
	outputs, err := engine.Run(context.Background(), inputs)
	return tensor.List{outputs["0"]}, err
}

func check(t *testing.T, err error) {
	if t.Helper(); err != nil {
		t.Fatal(err)
	}
}

func TestKernelsMatchTheReference(t *testing.T) {
	cudatest.GPU(t)
	optest.Run(t, ops.Def{}, slices.Concat(narrowCases(), wideCases()))
}

func matchOnRoundedInputs(t *testing.T, c optest.Case, device *gpu.Device, precision accel.Precision) {
	half := halves[precision]
	for i, in := range c.In {
		if in.Type() == tensor.Float32 {
			c.In[i] = in.To(half.typ).To(tensor.Float32)
		}
	}
	want, err := ops.Evaluate(c.Op.(ops.Op), 1, c.In...)
	check(t, err)
	got, err := run(t, c, device, precision)
	check(t, err)
	_, err = tensor.Tolerance{Abs: half.error, Rel: half.error}.Compare(got[0], want[0])
	check(t, err)
}

func TestNarrowKernelsMatchTheReferenceOnRoundedInputs(t *testing.T) {
	device := cudatest.GPU(t)
	for _, precision := range []accel.Precision{accel.Native, accel.TF32, accel.FP16, accel.BF16} {
		for _, c := range narrowCases() {
			t.Run(string(precision)+"/"+c.Name, func(t *testing.T) { matchOnRoundedInputs(t, c, device, precision) })
		}
	}
}

// Timing would always choose the same one on any one GPU.
func TestEveryWayToSampleMatchesTheReference(t *testing.T) {
	cudatest.GPU(t)
	device, err := cuda.Open(0, cuda.WithCache(""))
	check(t, err)
	defer func() { check(t, device.Close()) }()
	for _, way := range []string{"patches", "sampling into tiles of 128 by 128", "sampling into tiles of 64 by 256", "sampling into tiles of 128 by 256"} {
		for _, precision := range []accel.Precision{accel.Native, accel.FP16} {
			t.Run(way+"/"+string(precision), func(t *testing.T) {
				timed := device.Favour(way)
				matchOnRoundedInputs(t, deformable(48, 136, 2), device, precision)
				if *timed == 0 && (!strings.HasSuffix(way, "256") || device.Info().SharedMemory >= 144<<10) {
					t.Error("it was no candidate")
				}
			})
		}
	}
}

func TestEveryKernelCompiles(t *testing.T) {
	fake := cudatest.Compiling(t)
	device := fake.Open(t, gpu.Options{})
	for precision, cases := range map[accel.Precision][]optest.Case{
		accel.Native: slices.Concat(narrowCases()[:1], wideCases()), accel.FP16: narrowCases(), accel.TF32: narrowCases()[:1], accel.BF16: narrowCases()[12:13],
		accel.Int8: slices.Concat(productCases()[:1], productCases()[7:], otherIntegerCases()),
	} {
		for _, c := range cases {
			if _, err := run(t, c, device, precision); err != nil {
				t.Errorf("%s, %s: %v", c.Name, precision, err)
			}
		}
	}
	launched := strings.Join(fake.Events(), "\n")
	for _, name := range []string{"attention.cu", "rows.cu", "search.cu", "thin.cu", "tiled.cu"} {
		source, err := os.ReadFile(filepath.Join("kernels", name))
		check(t, err)
		for _, function := range regexp.MustCompile(`__global__ void\s+(?:__launch_bounds__\(.*?\)\s+)?(\w+)\(`).FindAllSubmatch(source, -1) {
			if !strings.Contains(launched, "launch "+string(function[1])+"<") {
				t.Errorf("no case launches %s", function[1])
			}
		}
	}
}
