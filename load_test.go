package bevrt_test

import (
	"testing"

	"github.com/bevrt/bevrt"
)

// The micro model has the node count of a real one and next to no weights, so this times the passes.
func BenchmarkOpen(b *testing.B) {
	b.ReportAllocs()
	for b.Loop() {
		if err := must(bevrt.Open("testdata/bevformer-micro/model.onnx")).Close(); err != nil {
			b.Fatal(err)
		}
	}
}
