package models_test

import (
	"flag"
	"slices"
	"testing"
	"time"

	"github.com/bevrt/bevrt"
	"github.com/bevrt/bevrt/accel"
	"github.com/bevrt/bevrt/accel/cuda/cudatest"
	"github.com/bevrt/bevrt/models"
	"github.com/bevrt/bevrt/models/detect"
	"github.com/bevrt/bevrt/models/framefile"
	"github.com/bevrt/bevrt/models/internal/probe"
)

var (
	benchFolder = flag.String("folder", "../cmd/bevrt/demo", "the lidar model for BenchmarkFrames")
	benchFrame  = flag.String("frame", "../cmd/bevrt/demo/scene.pcd.bin", "its frame")
)

// BenchmarkFrames times a whole pipeline on a GPU in fp16. From the host, each cloud lacks up to a
// tenth of its points, and must give the same boxes whenever it comes again.
func BenchmarkFrames(b *testing.B) {
	detector, err := detect.Open(*benchFolder, models.WithEngine(bevrt.WithDevice(cudatest.GPU(b)), bevrt.WithPrecision(accel.FP16)))
	probe.Must(b, err)
	defer func() { probe.Must(b, detector.Close()) }()
	frame, err := framefile.Read(*benchFrame, framefile.Options{NeedCloud: true, NoCameras: detector.Info().Cameras == 0})
	probe.Must(b, err)
	stream, err := detector.NewStream()
	probe.Must(b, err)
	var result models.Result
	points := frame.Cloud.Width

	b.Run("host", func(b *testing.B) {
		const clouds, shuffle = 50, 37
		var first [clouds][]models.Box
		timeRuns(b, clouds, func(i int) {
			frame.Cloud.Width = points - i*shuffle%clouds*points/(10*clouds)
			probe.Must(b, stream.Detect(b.Context(), frame, &result))
			if i < clouds {
				first[i] = slices.Clone(result.Boxes)
			} else if !slices.Equal(result.Boxes, first[i%clouds]) {
				b.Fatalf("frame %d has other boxes than frame %d", i, i%clouds)
			}
		})
	})
	b.Run("device", func(b *testing.B) {
		frame.Cloud.Width = points
		probe.Must(b, stream.Detect(b.Context(), frame, &result))
		again, err := stream.KeepOnDevice()
		probe.Must(b, err)
		timeRuns(b, 10, func(int) { probe.Must(b, again(b.Context())) })
	})
}

// timeRuns reports percentiles in milliseconds, of the runs after the first few.
func timeRuns(b *testing.B, warmup int, run func(i int)) {
	for i := range warmup {
		run(i)
	}
	var times []time.Duration
	for b.Loop() {
		start := time.Now()
		run(warmup + len(times))
		times = append(times, time.Since(start))
	}
	slices.Sort(times)
	for name, percent := range map[string]int{"median-ms": 50, "p99-ms": 99} {
		b.ReportMetric(times[(len(times)-1)*percent/100].Seconds()*1000, name)
	}
}
