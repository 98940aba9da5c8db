package main

import (
	"io"
	"strings"
	"testing"

	"github.com/bevrt/bevrt"
	"github.com/bevrt/bevrt/accel"
	"github.com/bevrt/bevrt/loaders/onnx"
	"github.com/bevrt/bevrt/ops"
	"github.com/bevrt/bevrt/ops/std"
	"github.com/bevrt/bevrt/tensor"
)

func TestCompareAgrees(t *testing.T) {
	for _, name := range []string{fuser, testdata + "bevfusion-autoware-micro/bevfusion_lidar"} {
		if out := call(t, 0, "compare", name+".onnx", "--inputs", name+"/test_data_set_0"); strings.HasPrefix(out.stdout, "0 ") {
			t.Errorf("%s: %s", name, out.stdout)
		}
	}
}

func TestCompareNamesTheSourceOfNaNInsideAFusedChain(t *testing.T) {
	s := newSketch(t, 1, -1, 0)
	model := s.save(s.node("after", "Tanh", s.node("culprit", "Log", s.node("before", "Neg", s.x))))
	call(t, 1, "compare", model, "--inputs", s.set).says(`first NaN: node "culprit"`, `first Inf: node "culprit"`, "1 of 3")
}

func TestCompareAllowsAnInfThatIsAbsorbed(t *testing.T) {
	s := newSketch(t, 1, 0)
	model := s.save(s.node("after", "Sigmoid", s.node("mask", "Log", s.x)))
	call(t, 0, "compare", model, "--inputs", s.set).says(`first Inf: node "mask"`)
}

func TestCompareNamesTheFirstDivergence(t *testing.T) {
	s := newSketch(t, 1, 2, 3)
	g, err := onnx.Load(s.save(s.node("last", "Softmax", s.node("broken", "LogSoftmax", s.node("first", "Softmax", s.x)))))
	noError(t, err)
	env := &environment{ctx: t.Context(), stderr: io.Discard}
	defer env.closeSince(0)
	c := &compareCommand{engineFlags: engineFlags{Device: "cpu", Precision: accel.Native}}
	reference, err := c.compile(env, g, bevrt.WithReference())
	noError(t, err)
	faulty, err := c.compile(env, g, bevrt.WithOps(ops.DefineAs("", "LogSoftmax", std.Softmax{Axis: -1}).Since(17)))
	noError(t, err)
	found, err := c.compare(env, g, faulty, reference, bevrt.Inputs{"x": tensor.Vector[float32](1, 2, 3)})
	noError(t, err)
	if printed := (printed{t: t, stdout: found.text}); found.failure == nil {
		t.Error("the plans are said to agree")
	} else {
		printed.says(`first divergence: node "broken"`, "1 earlier")
	}
}
