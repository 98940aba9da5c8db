package bevrt_test

import (
	"context"
	"errors"
	"flag"
	"math/rand/v2"
	"os"
	"path/filepath"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/bevrt/bevrt"
	"github.com/bevrt/bevrt/loaders/tensorfile"
	"github.com/bevrt/bevrt/tensor"
)

var soakFrames = flag.Int("soak", 400, "frames in the soak test")

const lidarModel = "testdata/bevfusion-autoware-micro/bevfusion_lidar"

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// clouds returns the inputs of frames of many sizes, from empty to whole, and the results of a fresh Engine for them.
func clouds(t *testing.T) (frames []bevrt.Inputs, results []bevrt.Outputs) {
	whole := bevrt.Inputs{}
	for _, path := range must(filepath.Glob(lidarModel + "/test_data_set_0/input_*.pb")) {
		file := must(tensorfile.Read(path))
		whole[file.Name] = file.Tensor
	}
	engine := must(bevrt.Open(lidarModel+".onnx", bevrt.WithThreads(1)))
	defer engine.Close()
	const sizes = 16
	for size := range sizes + 1 {
		frame := bevrt.Inputs{}
		for name, all := range whole {
			frame[name] = all.View(all.Window().Slice(0, 0, all.Dim(0)*size/sizes, 1))
		}
		frames, results = append(frames, frame), append(results, must(engine.Run(t.Context(), frame)))
	}
	return frames, results
}

func identical(got, want bevrt.Outputs) (err error) {
	for name := range want {
		_, mismatch := tensor.Tolerance{}.Compare(got[name], want[name])
		err = errors.Join(err, mismatch)
	}
	return err
}

func liveHeap() int {
	var stats runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return int(stats.HeapAlloc)
}

func TestSoak(t *testing.T) {
	frames, results := clouds(t)
	goroutines := runtime.NumGoroutine()
	engine := must(bevrt.Open(lidarModel + ".onnx"))
	contexts := make([]*bevrt.Context, 8)
	for i := range contexts {
		contexts[i] = must(engine.NewContext())
	}
	var cancelled atomic.Int64
	round := func(count int) {
		var callers sync.WaitGroup
		for caller, c := range contexts {
			callers.Go(func() {
				random, out := rand.New(rand.NewPCG(uint64(count), uint64(caller))), bevrt.Outputs{}
				for i := range count / len(contexts) {
					frame, limit := len(frames)-1-i, time.Hour // every size once, largest first, and then at random
					if frame < 0 {
						if frame = random.IntN(len(frames)); random.IntN(4) == 0 {
							limit = time.Duration(random.IntN(1000)) * time.Microsecond
						}
					}
					ctx, cancel := context.WithTimeout(t.Context(), limit)
					err := c.Run(ctx, frames[frame], out)
					if cancel(); errors.Is(err, context.DeadlineExceeded) {
						cancelled.Add(1)
					} else if err != nil || identical(out, results[frame]) != nil {
						t.Errorf("frame %d of caller %d: %v", i, caller, errors.Join(err, identical(out, results[frame])))
						return
					}
				}
			})
		}
		callers.Wait()
	}
	round(len(frames) * len(contexts))
	warm := liveHeap()
	round(*soakFrames)
	after := liveHeap()
	t.Logf("%d frames, %d of them cancelled; the heap went from %d to %d KiB", *soakFrames, cancelled.Load(), warm>>10, after>>10)
	if after > warm+warm/10 {
		t.Error("memory grew")
	}
	if err := engine.Close(); err != nil {
		t.Error(err)
	}
	if closed := liveHeap(); closed > warm/2 {
		t.Errorf("%d KiB are still live after Close", closed>>10)
	}
	runtime.KeepAlive(contexts)
	for runtime.NumGoroutine() > goroutines { // a leak ends in the test's time limit, with every stack
		runtime.Gosched()
	}
}

func TestWarmRunsOfChangingSizeAllocateNothing(t *testing.T) {
	frames, _ := clouds(t)
	engine := must(bevrt.Open(lidarModel+".onnx", bevrt.WithThreads(1)))
	defer engine.Close()
	c, out := must(engine.NewContext()), bevrt.Outputs{}
	all := func() {
		for _, frame := range frames {
			if err := c.Run(context.Background(), frame, out); err != nil {
				t.Fatal(err)
			}
		}
	}
	all()
	if allocations := testing.AllocsPerRun(1, all); allocations > 0 {
		t.Errorf("%d frames allocate %v times", len(frames), allocations)
	}
}

func TestAnEngineOutlivesItsFile(t *testing.T) {
	frames, results := clouds(t)
	path := filepath.Join(t.TempDir(), "model.onnx")
	if err := os.WriteFile(path, must(os.ReadFile(lidarModel+".onnx")), 0o600); err != nil {
		t.Fatal(err)
	}
	engine := must(bevrt.Open(path))
	defer engine.Close()
	if err := errors.Join(os.Truncate(path, 0), identical(must(engine.Run(t.Context(), frames[8])), results[8])); err != nil {
		t.Error(err)
	}
}
