package runtime_test

import (
	"bytes"
	"context"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"testing"

	"github.com/bevrt/bevrt/accel"
	"github.com/bevrt/bevrt/accel/cuda/cudatest"
	"github.com/bevrt/bevrt/accel/gpu"
	"github.com/bevrt/bevrt/graph"
	"github.com/bevrt/bevrt/ops"
	"github.com/bevrt/bevrt/ops/std"
	"github.com/bevrt/bevrt/plugins/optest"
	"github.com/bevrt/bevrt/runtime"
	"github.com/bevrt/bevrt/tensor"
)

// repeat lists each element of a vector of small whole numbers as often as it says.
type repeat struct{}

func (repeat) Infer(c *ops.Check) error {
	c.Output(0, tensor.Float32, c.AtMost(c.Input(0, tensor.Float32, "[N]").Dim(0).Mul(graph.Fixed(1000))))
	return c.Err()
}

func (repeat) Reference(c *ops.Call) error {
	out := ops.Output[float32](c, 0)[:0]
	for _, x := range ops.Input[float32](c, 0) {
		if x < -1 {
			return fmt.Errorf("%v is far too small", x)
		}
		out = append(out, slices.Repeat([]float32{x}, int(max(x, 0)))...)
	}
	return c.Shrink(0, len(out))
}

// repeatOnGPU has a kernel, which refuses negative elements.
type repeatOnGPU struct{ repeat }

const repeatSource = `__global__ void repeat(float* out, Extent count, const float* in, Extent length, Fault fault) {
  int at = 0;
  for (int i = 0; i < length; i++) {
    if (in[i] < 0) fault.raise(i);
    for (int k = 0; k < in[i]; k++, at++) if (at < count.capacity) out[at] = in[i];
  }
  count.set(at);
}`

func (repeatOnGPU) GPU(b *gpu.Build) (gpu.Kernel, error) {
	b.Padded()
	return gpu.KernelFunc(func(r *gpu.Recorder) error {
		fault := r.Fault(func(i int64) error { return fmt.Errorf("element %d is negative", i) })
		r.Launch(gpu.Function{Source: repeatSource, Name: "repeat"}, gpu.Blocks(1, 1), r.Out(0), r.Extent(r.Out(0), 0), r.In(0), r.Extent(r.In(0), 0), fault)
		return nil
	}), nil
}

// fakeGPU carries out the kernel above, and skips all others.
func fakeGPU(t *testing.T) (*cudatest.Fake, *gpu.Device) {
	fake := new(cudatest.Fake)
	fake.Kernel = func(name string, params [][]byte) {
		if name != "repeat" {
			return
		}
		at := func(param, size int) []byte { return fake.Bytes(tensor.Cast[gpu.Pointer](params[param])[0], size) }
		capacity, length := int(tensor.Cast[int32](params[1])[3]), int(min(tensor.Cast[int32](at(3, 4))[0], tensor.Cast[int32](params[3])[3]))
		var all []float32
		for i, x := range tensor.Cast[float32](at(2, 4*length)) {
			if all = append(all, slices.Repeat([]float32{x}, int(max(x, 0)))...); x < 0 {
				tensor.Cast[uint64](at(4, 8))[0] = tensor.Cast[uint64](params[4])[1]<<48 | 1<<47 | uint64(i)
			}
		}
		copy(tensor.Cast[float32](at(0, 4*capacity)), all)
		tensor.Cast[int32](at(1, 4))[0] = int32(len(all))
	}
	return fake, fake.Open(t, gpu.Options{})
}

// onBoth runs a test on the stand-in, and on a GPU if there is one.
func onBoth(t *testing.T, test func(t *testing.T, device *gpu.Device)) {
	t.Run("fake", func(t *testing.T) { _, device := fakeGPU(t); test(t, device) })
	t.Run("real", func(t *testing.T) { test(t, cudatest.GPU(t)) })
}

func (n *net) on(t *testing.T, config runtime.Config) (*runtime.Engine, *runtime.Context) {
	t.Helper()
	engine, err := n.compile(config)
	check(t, err)
	t.Cleanup(func() { check(t, engine.Close()) })
	c, err := engine.NewContext()
	check(t, err)
	return engine, c
}

func runOn(c *runtime.Context, x *tensor.Tensor) (*tensor.Tensor, error) {
	out := runtime.Outputs{}
	err := c.Run(context.Background(), runtime.Inputs{"x": x}, out)
	return out["y"], err
}

// wantEvents runs once and compares what the driver saw, compilations and syncs aside.
func wantEvents(t *testing.T, fake *cudatest.Fake, c *runtime.Context, x *tensor.Tensor, want string) {
	t.Helper()
	fake.Events()
	_, err := runOn(c, x)
	check(t, err)
	events := slices.DeleteFunc(fake.Events(), func(e string) bool { return e == "sync" || e == "fill" || strings.HasPrefix(e, "compile") })
	if got := strings.Join(events, ", "); got != want {
		t.Errorf("%v gave\n%s, want\n%s", x, got, want)
	}
}

func describe(engine *runtime.Engine) string {
	var steps []string
	for _, step := range engine.Steps() {
		steps = append(steps, fmt.Sprint(step.Op, " ", step.Device, " ", step.Outputs[0].Type))
	}
	return strings.Join(steps, ", ")
}

func TestNewRowCountsReplayOneGraph(t *testing.T) {
	var n net
	x := n.input("x", rows, graph.Fixed(3))
	zeros := n.op(std.Expand{}, constant(tensor.Scalar[float32](0)), n.op(std.Shape{}, x))
	n.output("y", n.op(std.Concat{Axis: 1}, zeros, n.op(std.Unary{Fn: std.Exp}, x)))
	fake, device := fakeGPU(t)
	_, c := n.on(t, runtime.Config{Device: device})
	const recorded = "upload, upload, launch copy, launch elementwise, launch concat, download"
	wantEvents(t, fake, c, optest.Random(1, 100, 3), recorded)
	wantEvents(t, fake, c, optest.Random(1, 110, 3), "upload, capture, upload, graph, download")
	wantEvents(t, fake, c, optest.Random(1, 7, 3), "upload, upload, graph, download")
	wantEvents(t, fake, c, optest.Random(1, 0, 3), "upload, graph")
	wantEvents(t, fake, c, optest.Random(1, 500, 3), recorded)
}

func TestAReaderOfTheTrueCountIsRecordedForEach(t *testing.T) {
	var n net
	n.output("y", n.op(std.Reduce{Fn: std.ReduceSum, Axes: []int{0}}, n.input("x", rows, graph.Fixed(3))))
	fake, device := fakeGPU(t)
	_, c := n.on(t, runtime.Config{Device: device})
	wantEvents(t, fake, c, optest.Random(1, 9, 3), "upload, upload, launch reduce, download")
	wantEvents(t, fake, c, optest.Random(1, 9, 3), "upload, capture, upload, graph, download")
	wantEvents(t, fake, c, optest.Random(1, 8, 3), "upload, upload, launch reduce, download")
}

func TestOverflowGrowsAndRerunsAndBadDataIsAnError(t *testing.T) {
	onBoth(t, func(t *testing.T, device *gpu.Device) {
		var n net
		n.output("y", n.op(repeatOnGPU{}, n.op(repeatOnGPU{}, n.input("x", rows))))
		_, c := n.on(t, runtime.Config{Device: device})
		for _, x := range [][]float32{{2}, slices.Repeat([]float32{40}, 30), {}, {1, 3}, slices.Repeat([]float32{50}, 30)} {
			_, err := runOn(c, tensor.Vector[float32](1, -1))
			wantError(t, err, `node "n0" (repeatOnGPU): element 1 is negative`)
			_, err = runOn(c, tensor.Vector[float32](1, -2))
			wantError(t, err, `node "n0" (repeatOnGPU): -2 is far too small`)
			var want []float32
			for _, v := range x {
				want = append(want, slices.Repeat([]float32{v}, int(v*v))...)
			}
			y, err := runOn(c, tensor.Vector(x...))
			check(t, err)
			wantFloats(t, y, want...)
		}
	})
}

func TestAnOperatorWithoutAKernelFallsBack(t *testing.T) {
	onBoth(t, func(t *testing.T, device *gpu.Device) {
		var n net
		n.output("y", n.op(repeatOnGPU{}, n.op(repeat{}, n.op(repeatOnGPU{}, n.input("x", rows)))))
		engine, _ := n.on(t, runtime.Config{Device: device})
		want := "repeatOnGPU cuda:0 float32, Download cuda:0 float32, repeat cpu float32, Upload cuda:0 float32, repeatOnGPU cuda:0 float32"
		if got := describe(engine); got != want {
			t.Errorf("the steps are %s, want %s", got, want)
		}
		var alone net
		var log bytes.Buffer
		alone.output("y", alone.op(repeat{}, alone.op(repeatOnGPU{}, alone.input("x", rows))))
		_, c := alone.on(t, runtime.Config{Device: device, Logger: slog.New(slog.NewTextHandler(&log, nil))})
		for _, x := range []float32{2, 2, 3, 2} {
			y, err := runOn(c, tensor.Vector(x))
			check(t, err)
			wantFloats(t, y, slices.Repeat([]float32{x}, int(x*x))...)
		}
		alone.Outputs[0].Value = alone.op(repeat{}, alone.Inputs[0])
		before := log.Len()
		if alone.on(t, runtime.Config{Device: device, Logger: slog.New(slog.NewTextHandler(&log, nil))}); before > 0 || !strings.Contains(log.String(), "whole model runs on the CPU") {
			t.Errorf("the log is %q, want a warning for the last model only", &log)
		}
	})
}

func TestDeviceTensorsAreUsedInPlace(t *testing.T) {
	var n net
	n.output("y", n.op(std.Unary{Fn: std.Exp}, n.input("x", graph.Fixed(64))))
	fake, device := fakeGPU(t)
	_, c := n.on(t, runtime.Config{Device: device})
	var ring tensor.List
	for range 12 {
		x, err := device.NewTensor(tensor.Float32, 64)
		check(t, err)
		ring = append(ring, x)
	}
	last := func(runs, tensors int) string {
		for i := range runs {
			fake.Events()
			check(t, c.Run(context.Background(), runtime.Inputs{"x": ring[i%tensors]}, runtime.Outputs{"y": ring[(i+1)%tensors]}))
		}
		return strings.Join(fake.Events(), " ")
	}
	if got := last(5, 2); got != "graph sync" {
		t.Errorf("two tensors in turn give %q, want the graph alone", got)
	}
	if got := last(12, 12); got != "copy graph sync copy sync" {
		t.Errorf("ever new tensors give %q, want copies around one graph", got)
	}
	_, err := runOn(c, tensor.Wrap(tensor.Float32, tensor.DeviceStorage("cuda:1", 256, 256), 64))
	wantError(t, err, "is on cuda:1, but the engine runs on cuda:0")
}

func TestStatePassesFromRunToRunOnAGPU(t *testing.T) {
	device := cudatest.GPU(t)
	var n net
	n.output("y", n.binary(std.Add, n.op(std.Transpose{}, n.input("x", graph.Fixed(2), graph.Fixed(2))), constant(tensor.Scalar[float32](1))))
	_, c := n.on(t, runtime.Config{Device: device})
	state, err := c.Resident("state", tensor.Of([]float32{0, 10, 20, 30}, 2, 2))
	check(t, err)
	in, out := runtime.Inputs{"x": state}, runtime.Outputs{"y": state}
	run := func() { check(t, c.Run(context.Background(), in, out)) }
	run()
	if allocations := testing.AllocsPerRun(5, run); allocations > 0 {
		t.Errorf("a warm run allocates %v times", allocations)
	}
	got, err := device.Download(state)
	check(t, err)
	wantFloats(t, got, 7, 27, 17, 37)
}

func TestPositionsAndGeometryStayInFloat32(t *testing.T) {
	var n net
	layer := func(x *graph.Value, depth, width int) *graph.Value {
		return n.op(std.MatMul{}, x, constant(optest.Random(uint64(len(n.Nodes)), depth, width)))
	}
	features := n.op(std.Unary{Fn: std.Tanh}, layer(n.input("x", graph.ShapeOf(1, 8, 8, 32)...), 32, 32))
	geometry := layer(n.input("points", graph.ShapeOf(1, 8, 8, 4)...), 4, 2)
	grid := n.binary(std.Mul, geometry, layer(features, 32, 2))
	n.output("y", layer(n.op(std.GridSample{}, features, grid), 8, 3))
	_, device := fakeGPU(t)
	engine, _ := n.on(t, runtime.Config{Device: device, Precision: accel.FP16})
	want := "Copy float16, MatMul float16, Tanh float16, MatMul float32, MatMul float32, Mul float32, GridSample float16, MatMul float32"
	if got := strings.ReplaceAll(describe(engine), " cuda:0", ""); got != want {
		t.Errorf("the steps are\n%s, want\n%s", got, want)
	}
}

func TestCloseFreesDeviceMemoryEvenAfterItRanOut(t *testing.T) {
	var n net
	n.output("y", n.op(std.MatMul{}, n.input("x", rows, graph.Fixed(32)), constant(optest.Random(1, 32, 32))))
	fake, device := fakeGPU(t)
	before := fake.Used()
	engine, c := n.on(t, runtime.Config{Device: device})
	fake.Capacity = 1 << 20
	_, err := runOn(c, optest.Random(1, 10000, 32))
	wantError(t, err, "out of memory")
	_, err = runOn(c, optest.Random(1, 100, 32))
	check(t, err)
	wantError(t, device.Close(), "close its engines first")
	if check(t, engine.Close()); fake.Used() != before {
		t.Errorf("%d bytes are in use, want %d", fake.Used(), before)
	}
	_, c = n.on(t, runtime.Config{Device: device})
	check(t, device.Close())
	_, err = runOn(c, optest.Random(1, 100, 32))
	wantError(t, err, "device is closed")
}

// viaScratch passes a vector through scratch memory.
type viaScratch struct{ Tag int }

func (viaScratch) Infer(c *ops.Check) error {
	c.Output(0, tensor.Float32, c.Input(0, tensor.Float32, "[N]").Dim(0))
	return c.Err()
}

func (viaScratch) Reference(c *ops.Call) error { tensor.Copy(c.Out(0), c.In(0)); return nil }

func (viaScratch) GPU(b *gpu.Build) (gpu.Kernel, error) {
	b.Padded()
	return gpu.KernelFunc(func(r *gpu.Recorder) error { r.Fill(r.Scratch(2<<20), 0, 4); return nil }), nil
}

func TestSharedMemoryDoesNotJoinBranches(t *testing.T) {
	var n net
	x, tag := n.input("x", rows), 0
	branch := func() *graph.Value {
		v := x
		for range 3 {
			tag++
			v = n.op(viaScratch{tag}, v)
		}
		return v
	}
	n.output("y", n.binary(std.Add, branch(), branch()))
	fake, device := fakeGPU(t)
	_, c := n.on(t, runtime.Config{Device: device})
	for range 2 {
		_, err := runOn(c, optest.Random(1, 100))
		check(t, err)
	}
	if got, want := fmt.Sprint(fake.Captured()), "[[] [0] [1] [] [3] [4] [5 2]]"; got != want {
		t.Errorf("the steps wait for %s, want %s", got, want)
	}
}

// lateInput lists |x|, the maximum of a large input, and -x.
func lateInput() (n *net, inputs func(x, largest float32) runtime.Inputs) {
	const size = 1 << 20
	n = new(net)
	early := n.op(std.Unary{Fn: std.Abs}, n.input("x", graph.Fixed(1)))
	late := n.op(std.Reduce{Fn: std.ReduceMax, Axes: []int{0}, KeepDims: true}, n.input("large", graph.Fixed(size)))
	n.output("y", n.op(std.Concat{}, early, late, n.op(std.Unary{Fn: std.Neg}, n.Inputs[0])))
	large := tensor.New(tensor.Float32, size)
	return n, func(x, largest float32) runtime.Inputs {
		tensor.Data[float32](large)[size-1] = largest
		return runtime.Inputs{"x": tensor.Vector(x), "large": large}
	}
}

func TestALargeUploadFollowsTheWorkThatDoesNotNeedIt(t *testing.T) {
	for stream, want := range map[gpu.Handle]string{
		0: "upload graph upload await graph sync download sync",
		7: "upload graph upload graph sync download sync", // the caller's stream takes everything
	} {
		n, inputs := lateInput()
		fake := new(cudatest.Fake)
		_, c := n.on(t, runtime.Config{Device: fake.Open(t, gpu.Options{Stream: stream})})
		for range 3 {
			fake.Events()
			check(t, c.Run(context.Background(), inputs(1, 1), runtime.Outputs{}))
		}
		if got := strings.Join(fake.Events(), " "); got != want {
			t.Errorf("stream %d gave %q, want %q", stream, got, want)
		}
	}
}

func TestWorkWaitsForItsUploadOnAGPU(t *testing.T) {
	n, inputs := lateInput()
	_, c := n.on(t, runtime.Config{Device: cudatest.GPU(t)})
	in, out := runtime.Inputs{}, runtime.Outputs{}
	run := func() { check(t, c.Run(context.Background(), in, out)) }
	for _, x := range []float32{1, 2, 3, 4} {
		in = inputs(-x, 10*x)
		run()
		wantFloats(t, out["y"], x, 10*x, x)
	}
	if allocations := testing.AllocsPerRun(2, run); allocations > 0 {
		t.Errorf("a warm run allocates %v times", allocations)
	}
}
