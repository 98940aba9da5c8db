package bevrt_test

import (
	"context"
	"errors"
	"flag"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/bevrt/bevrt"
	"github.com/bevrt/bevrt/loaders/pointcloud"
	"github.com/bevrt/bevrt/models"
	"github.com/bevrt/bevrt/models/detect"
	"github.com/bevrt/bevrt/tensor"
)

// The micro model has the node count of a real one and next to no weights.
var benchModel = flag.String("model", "testdata/bevformer-micro/model.onnx", "the model for BenchmarkOpen and BenchmarkCancel")

func BenchmarkOpen(b *testing.B) {
	b.ReportAllocs()
	for b.Loop() {
		if err := must(bevrt.Open(*benchModel)).Close(); err != nil {
			b.Fatal(err)
		}
	}
}

// reportSpread reports percentiles in milliseconds.
func reportSpread(b *testing.B, times []time.Duration) {
	slices.Sort(times)
	for name, percent := range map[string]int{"median-ms": 50, "p99-ms": 99, "max-ms": 100} {
		b.ReportMetric(times[(len(times)-1)*percent/100].Seconds()*1000, name)
	}
}

// BenchmarkCancel times how long after its deadline a run returns.
func BenchmarkCancel(b *testing.B) {
	engine := must(bevrt.Open(*benchModel))
	defer engine.Close()
	c, in, out := must(engine.NewContext()), bevrt.Inputs{}, bevrt.Outputs{}
	for _, port := range engine.Inputs() {
		if !port.Optional {
			in[port.Name] = tensor.New(port.Type, port.Shape.Ints(1)...)
		}
	}
	run := func(limit time.Duration) time.Duration {
		start := time.Now()
		ctx, cancel := context.WithTimeout(b.Context(), limit)
		defer cancel()
		if err := c.Run(ctx, in, out); err != nil && !errors.Is(err, context.DeadlineExceeded) {
			b.Fatal(err)
		}
		return time.Since(start)
	}
	whole := min(run(time.Hour), run(time.Hour))
	var delays []time.Duration
	for b.Loop() {
		limit := rand.N(whole)
		delays = append(delays, max(run(limit)-limit, 0))
	}
	reportSpread(b, delays)
}

// BenchmarkDemoFrame times the demo model from points to boxes.
func BenchmarkDemoFrame(b *testing.B) {
	detector := must(detect.Open("cmd/bevrt/demo"))
	defer detector.Close()
	stream, frame := must(detector.NewStream()), models.Frame{Cloud: must(pointcloud.Read("cmd/bevrt/demo/scene.pcd.bin", pointcloud.Columns{}))}
	var result models.Result
	run := func() time.Duration {
		if err := stream.Detect(b.Context(), &frame, &result); err != nil {
			b.Fatal(err)
		}
		return result.Prepare + result.Run
	}
	run()
	var times []time.Duration
	for b.Loop() {
		times = append(times, run())
	}
	reportSpread(b, times)
}
