package detect_test

import (
	"math"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/bevrt/bevrt"
	"github.com/bevrt/bevrt/accel"
	"github.com/bevrt/bevrt/accel/cuda/cudatest"
	"github.com/bevrt/bevrt/accel/gpu"
	"github.com/bevrt/bevrt/models"
	"github.com/bevrt/bevrt/models/internal/probe"
)

func on(device *gpu.Device, precision accel.Precision) models.Option {
	return models.WithEngine(bevrt.WithDevice(device), bevrt.WithPrecision(precision))
}

func wantNoFallback(t *testing.T, engine *bevrt.Engine) {
	t.Helper()
	for _, step := range engine.Steps() {
		if step.Device == "cpu" && step.Op != "Extents" {
			t.Errorf("%s %q runs on the CPU", step.Op, step.Nodes)
		}
	}
}

func TestNoBundledModelFallsBack(t *testing.T) {
	device := new(cudatest.Fake).Open(t, gpu.Options{})
	files, err := filepath.Glob(testdata + "bev*/*.onnx")
	probe.Must(t, err)
	for _, file := range files {
		engine, err := bevrt.Open(file, bevrt.WithDevice(device))
		probe.Must(t, err)
		wantNoFallback(t, engine)
		probe.Must(t, engine.Close())
	}
}

// A warm frame is its uploads, one graph and its downloads. Large pictures cut the graph in two.
func TestEachPipelineOnlyReplaysGraphs(t *testing.T) {
	fake := new(cudatest.Fake)
	eachFamily(t, func(t *testing.T, d *models.Detector, frame *models.Frame) {
		wantNoFallback(t, d.Engine())
		for range 6 {
			fake.Events()
			frame.Cloud.Width -= frame.Cloud.Width / 20
			_, err := d.Detect(t.Context(), frame)
			probe.Must(t, err)
		}
		work := slices.DeleteFunc(fake.Events(), func(e string) bool { return slices.Contains([]string{"upload", "copy", "download", "sync"}, e) })
		if got := strings.Join(work, " "); got != "graph" && got != "graph await graph" {
			t.Errorf("the last frame took %q", work)
		}
	}, on(fake.Open(t, gpu.Options{}), accel.FP16))
}

func TestEveryPipelinesKernelsCompile(t *testing.T) {
	if testing.Short() {
		t.Skip("it compiles a few hundred kernels")
	}
	eachFamily(t, func(t *testing.T, d *models.Detector, frame *models.Frame) {
		_, err := d.Detect(t.Context(), frame)
		probe.Must(t, err)
	}, on(cudatest.Compiling(t).Open(t, gpu.Options{}), accel.FP16))
}

func TestAGPUFindsTheCPUsBoxes(t *testing.T) {
	device, want := cudatest.GPU(t), map[string][]models.Box{}
	eachFamily(t, func(t *testing.T, d *models.Detector, frame *models.Frame) {
		result, err := d.Detect(t.Context(), frame)
		probe.Must(t, err)
		want[d.Info().Name] = result.Boxes
	})
	for precision, limit := range map[accel.Precision]struct{ metres, score, share float64 }{
		accel.Native: {0.01, 1e-3, 1}, accel.TF32: {0.25, 0.05, 0.9}, accel.FP16: {0.25, 0.05, 0.9},
	} {
		eachFamily(t, func(t *testing.T, d *models.Detector, frame *models.Frame) {
			first, err := d.Detect(t.Context(), frame)
			probe.Must(t, err)
			wanted, found := want[d.Info().Name], 0
			for _, a := range wanted {
				if slices.ContainsFunc(first.Boxes, func(b models.Box) bool {
					gap := math.Hypot(float64(a.Center[0]-b.Center[0]), float64(a.Center[1]-b.Center[1]))
					return a.Class == b.Class && gap <= limit.metres && math.Abs(float64(a.Score-b.Score)) <= limit.score
				}) {
					found++
				}
			}
			if found == 0 || float64(found) < limit.share*float64(len(wanted)) {
				t.Errorf("%s: %d of the CPU's %d boxes are found", precision, found, len(wanted))
			}
			var group sync.WaitGroup
			for range 4 {
				group.Go(func() {
					for range 5 { // launched one by one, captured and replayed
						if again, err := d.Detect(t.Context(), frame); err != nil || !slices.Equal(again.Boxes, first.Boxes) {
							t.Errorf("%s: another run gave other boxes: %v", precision, err)
						}
					}
				})
			}
			group.Wait()
		}, on(device, precision))
	}
}

func TestDeviceMemoryIsFlatOverChangingClouds(t *testing.T) {
	device := cudatest.GPU(t)
	eachFamily(t, func(t *testing.T, d *models.Detector, frame *models.Frame) {
		stream, err := d.NewStream()
		probe.Must(t, err)
		var result models.Result
		points, frames := frame.Cloud.Width, 0
		next := func() {
			frame.Cloud.Width, frames = points-frames*37%100*points/100, frames+1
			probe.Must(t, stream.Detect(t.Context(), frame, &result))
		}
		for range 100 {
			next()
		}
		warm := device.Allocated()
		if allocations := testing.AllocsPerRun(2000, next); allocations > 0 || device.Allocated() != warm {
			t.Errorf("a frame took %v allocations, and device memory went from %d to %d bytes", allocations, warm, device.Allocated())
		}
	}, on(device, accel.FP16))
}
