package bevrt_test

import (
	"context"
	"errors"
	"flag"
	"math/rand/v2"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/bevrt/bevrt"
	"github.com/bevrt/bevrt/accel/cpu"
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
func reportSpread(b *testing.B, prefix string, times []time.Duration) {
	slices.Sort(times)
	for name, percent := range map[string]int{"median-ms": 50, "p99-ms": 99, "max-ms": 100} {
		b.ReportMetric(times[(len(times)-1)*percent/100].Seconds()*1000, prefix+name)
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
	reportSpread(b, "", delays)
}

// fixedWork times about a frame's worth of products in each core's first cache, with no Engine. Its
// spread is the machine's own.
func fixedWork() time.Duration {
	const side, products = 48, 25000
	start, isa := time.Now(), cpu.ISAs()[len(cpu.ISAs())-1]
	var left atomic.Int64
	left.Store(int64(products * runtime.GOMAXPROCS(0) / 100))
	var cores sync.WaitGroup
	for range runtime.GOMAXPROCS(0) {
		cores.Go(func() {
			var a, b, c [side * side]float32
			g := cpu.Gemm{M: side, N: side, K: side, A: cpu.Rows{Data: a[:], Stride: side}, B: cpu.RowMajor(isa, b[:], side, side), C: cpu.Rows{Data: c[:], Stride: side}}
			for left.Add(-1) >= 0 {
				for range 100 {
					g.Run(isa)
				}
			}
		})
	}
	cores.Wait()
	return time.Since(start)
}

// BenchmarkDemoFrame times the demo model from points to boxes, in turn with fixedWork.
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
	var times, machine []time.Duration
	for b.Loop() {
		times, machine = append(times, run()), append(machine, fixedWork())
	}
	reportSpread(b, "", times)
	reportSpread(b, "fixed-", machine)
}
