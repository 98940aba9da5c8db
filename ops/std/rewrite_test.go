package std_test

import (
	"slices"
	"testing"

	"github.com/bevrt/bevrt"
	"github.com/bevrt/bevrt/graph"
	"github.com/bevrt/bevrt/tensor"
)

func TestShapeRulesKeepSymbols(t *testing.T) {
	shape := func(s sketch, x *graph.Value) *graph.Value { return s.op("Shape", x) }
	for want, build := range map[string]func(s sketch, x *graph.Value) *graph.Value{
		"float32[4*N,1]": func(s sketch, x *graph.Value) *graph.Value { return s.op("Reshape", x, constant("i64[2]=-1,1")) },
		"float32[N,2,2]": func(s sketch, x *graph.Value) *graph.Value { return s.op("Reshape", x, constant("i64[3]=0,2,-1")) },
		"float32[N,4]":   func(s sketch, x *graph.Value) *graph.Value { return s.op("ConstantOfShape", shape(s, x)) },
		"float32[3*N,8]": func(s sketch, x *graph.Value) *graph.Value { return s.op("Tile", x, constant("i64[2]=3,2")) },
		"float32[2*N,4]": func(s sketch, x *graph.Value) *graph.Value { return s.concat(x, x) },
		"float32[N]":     func(s sketch, x *graph.Value) *graph.Value { return s.op("MatMul", x, constant("f32[4]")) },
		"float32[N,3]": func(s sketch, x *graph.Value) *graph.Value {
			return s.op("Slice", x, constant("i64[2]=0,1"), constant("i64[2]=9223372036854775807,4"))
		},
		"int64[N]": func(s sketch, x *graph.Value) *graph.Value {
			return s.op("Range", constant("i64[]=0"), s.op("Gather", shape(s, x), constant("i64[]=0")), constant("i64[]=1"))
		},
	} {
		s := newSketch(0)
		s.Inputs = append(s.Inputs, graph.Input("x", tensor.Float32, (&graph.Symbol{Name: "N"}).Dim(), graph.Fixed(4)))
		if got := outputPorts(t, s.returning(build(s, s.Inputs[0])))[0]; got != want {
			t.Errorf("the output is %s, want %s", got, want)
		}
	}
}

func TestConvTakesOverAPadOfZeros(t *testing.T) {
	for _, c := range []struct {
		name, pads, value, want string
		absorbed                bool
	}{
		{"zeros", "i64[6]=0,0,0,0,0,1", "f32[]=0", "f32[1,1,3]=10,21,2", true},
		{"another value", "i64[6]=0,0,0,0,0,1", "f32[]=5", "f32[1,1,3]=10,21,52", false},
		{"a cut", "i64[6]=0,0,-1,0,0,1", "f32[]=0", "f32[1,1,2]=20,2", false},
		{"the batch", "i64[6]=1,0,0,0,0,0", "f32[]=0", "f32[2,1,2]=0,0,10,21", false},
	} {
		t.Run(c.name, func(t *testing.T) {
			s, inputs := feeding("f32[1,1,2]=1,2")
			padded := s.op("Pad", s.Inputs[0], constant(c.pads), constant(c.value))
			g := s.returning(s.node("Conv", graph.Attributes{"pads": []int64{1, 0}}, 1, padded, constant("f32[1,1,2]=1,10")).Outputs...)
			got, err := run(g, inputs)
			judge(t, got, err, tensors(c.want), "")
			engine := must(bevrt.New(g, bevrt.WithThreads(1)))
			defer func() { _ = engine.Close() }()
			if stays := slices.ContainsFunc(engine.Steps(), func(s bevrt.Step) bool { return s.Op == "Pad" }); stays == c.absorbed {
				t.Errorf("the plan has a Pad: %v", stays)
			}
		})
	}
}
