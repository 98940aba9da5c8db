package main

import (
	"fmt"
	"math"
	"testing"

	"github.com/bevrt/bevrt/graph"
	"github.com/bevrt/bevrt/tensor"
)

func TestInspect(t *testing.T) {
	const model = valid + "external_data/model.onnx" // a 3x3 convolution from 3 to 4 channels of 5x6, and a gain
	var r inspection
	call(t, 0, "inspect", model, "--json").decode(&r)
	got := fmt.Sprint(r.Opsets, r.Inputs, r.Outputs, r.Parameters, r.Operators, math.Round(r.Plan.GFLOP*1e9))
	const want = "map[ai.onnx:17] [{x float32 [1 3 5 6] }] [{y float32 [1 4 5 6] }] 116 map[Conv:1 Mul:1] 6480"
	if got != want || !r.Runnable || r.Plan.Operators["Mul"] != 0 {
		t.Errorf("got %s and %+v, want %s", got, r.Plan, want)
	}
	call(t, 0, "inspect", model).says("float32[1,3,5,6]", "optimised", "GFLOP")
}

func TestInspectAModelThatCannotRun(t *testing.T) {
	const model = invalid + "several_unknown_operators/model.onnx"
	var r inspection
	if call(t, 0, "inspect", model, "--json").decode(&r); r.Runnable || len(r.Unsupported) != 3 || len(r.Inputs) != 1 {
		t.Errorf("got %+v", r)
	}
	call(t, 0, "inspect", model).says("cannot run", "RayLift", "PillarMix", "BoxVote")
	call(t, 1, "inspect", invalid+"pointer_file/model.onnx").says("LFS")

	s := newSketch(t, 1, 2)
	s.x.Name = "two\nlines"
	sum := s.node("misfit", "Add", s.x, graph.Constant("w", tensor.Vector[float32](1, 2, 3)))
	call(t, 0, "inspect", s.save(sum)).says("cannot run", "misfit", `"two\nlines"`)
}
