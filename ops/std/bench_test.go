package std_test

import (
	"context"
	"testing"

	"github.com/bevrt/bevrt"
	"github.com/bevrt/bevrt/graph"
)

// BenchmarkReference times the reference kernels that run in production or check whole models.
func BenchmarkReference(b *testing.B) {
	for _, c := range []nodeCase{
		{name: "Conv", in: tensors("f32[1,64,64,64] f32[64,64,3,3]")},
		{name: "MatMul", in: tensors("f32[900,256] f32[256,256]")},
		{name: "Add", in: tensors("i64[100000,4] i64[4]")},
		{name: "Gather", in: tensors("f32[100,80] i64[10000]")},
		{name: "GatherND", in: tensors("f32[100,100,4] i64[100000,2]")},
		{name: "ScatterElements", in: tensors("f32[1000,100] i64[1000,100] f32[1000,100]")},
		{name: "NonZero", in: tensors("f32[1000,400]")},
		{name: "Pad", in: tensors("f32[1,64,80,80] i64[8]=0,0,1,1,0,0,1,1")},
		{name: "QuantizeLinear", in: tensors("f32[1,64,80,80] f32[]=0.1")},
		{name: "ArgMax", in: tensors("f32[1,20,160,128]"), attrs: graph.Attributes{"axis": int64(1)}},
	} {
		b.Run(c.name, func(b *testing.B) {
			c.opset = 18
			g, inputs := c.graph(binding{})
			engine := must(bevrt.New(g, bevrt.WithReference(), bevrt.WithThreads(1)))
			defer func() { _ = engine.Close() }()
			session, outputs := must(engine.NewContext()), bevrt.Outputs{}
			for b.Loop() {
				if err := session.Run(context.Background(), inputs, outputs); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}
