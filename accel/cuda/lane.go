package cuda

import (
	"errors"
	"runtime"
	"slices"
	"time"

	"github.com/bevrt/bevrt/accel/gpu"
	"github.com/bevrt/bevrt/tensor"
)

// lane is a [gpu.Lane].
type lane struct {
	driver  *driver
	stream  uintptr
	adopted bool
	event   uintptr // made by the first Await
	words   [4]uintptr
}

func (d *driver) NewLane(stream gpu.Handle) (gpu.Lane, error) {
	l := &lane{driver: d, stream: uintptr(stream), adopted: stream != 0}
	if l.adopted {
		return l, nil
	}
	var created uintptr
	err := d.call("cuStreamCreate", &created, streamNonBlocking)
	l.stream = created
	return l, err
}

// queue calls a function whose last argument is the stream. It allocates nothing.
func (l *lane) queue(name string, words ...uintptr) error {
	return l.call(name, append(append(l.words[:0], words...), l.stream))
}

func (l *lane) call(name string, words []uintptr) error {
	if err := l.driver.enter(); err != nil {
		return err
	}
	return l.driver.leave(l.driver.lib.callWords(name, words))
}

func (l *lane) Handle() gpu.Handle { return gpu.Handle(l.stream) }

func (l *lane) Launch(function gpu.Handle, grid gpu.Grid, params [][]byte) error {
	var pins runtime.Pinner
	defer pins.Unpin()
	addresses := make([]uintptr, len(params)+1)
	for i, param := range params {
		addresses[i] = word(&pins, param)
	}
	return l.driver.call("cuLaunchKernel", function, grid.Blocks[0], grid.Blocks[1], grid.Blocks[2], grid.Threads, 1, 1, grid.Shared, l.stream, addresses, nil)
}

func (l *lane) Fill(dst gpu.Pointer, value byte, size int) error {
	return l.queue("cuMemsetD8Async", uintptr(dst), uintptr(value), uintptr(size))
}

func (l *lane) Copy(dst, src tensor.Storage) error {
	name := "cuMemcpyDtoDAsync_v2"
	switch {
	case dst.Device() == "":
		name = "cuMemcpyDtoHAsync_v2"
	case src.Device() == "":
		name = "cuMemcpyHtoDAsync_v2"
	}
	return l.queue(name, uintptr(dst.Address()), uintptr(src.Address()), uintptr(src.Size()))
}

func (l *lane) Sync() error { return l.queue("cuStreamSynchronize") }

// Await can use one event again and again, since a wait keeps the state that the event had at the call.
func (l *lane) Await(other gpu.Lane) error {
	if l.event == 0 {
		var created uintptr
		if err := l.driver.call("cuEventCreate", &created, eventWithoutTiming); err != nil {
			return err
		}
		l.event = created
	}
	if err := l.call("cuEventRecord", append(l.words[:0], l.event, uintptr(other.Handle()))); err != nil {
		return err
	}
	return l.call("cuStreamWaitEvent", append(l.words[:0], l.stream, l.event, 0))
}

func (l *lane) Close() (err error) {
	if l.event != 0 {
		err = l.driver.call("cuEventDestroy_v2", l.event)
	}
	if l.adopted {
		return err
	}
	return errors.Join(err, l.queue("cuStreamDestroy_v2"))
}

func (l *lane) Time(issue func() error) (time.Duration, error) {
	var start, end uintptr
	var milliseconds float32
	err := l.driver.within(func() error {
		cu := calls{library: l.driver.lib}
		cu.do("cuEventCreate", &start, 0)
		cu.do("cuEventCreate", &end, 0)
		if cu.do("cuEventRecord", start, l.stream); cu.err == nil {
			cu.err = issue()
		}
		cu.do("cuEventRecord", end, l.stream)
		cu.do("cuEventSynchronize", end)
		cu.do("cuEventElapsedTime", &milliseconds, start, end)
		return errors.Join(cu.err, cu.call("cuEventDestroy_v2", start), cu.call("cuEventDestroy_v2", end))
	})
	return time.Duration(milliseconds * float32(time.Millisecond)), err
}

// Capture sets the stream's dependencies by hand before each task, which gives a graph with
// branches from a single stream. It uses the entry points of CUDA 12, which later drivers keep.
func (l *lane) Capture(after [][]int, issue func(task int) error) (gpu.Graph, error) {
	var captured, executable uintptr
	err := l.driver.within(func() error {
		cu := calls{library: l.driver.lib}
		if cu.do("cuStreamBeginCapture_v2", l.stream, captureRelaxed); cu.err != nil {
			return cu.err
		}
		ends := make([][]uintptr, len(after))
		waitFor := func(nodes []uintptr) {
			slices.Sort(nodes)
			nodes = slices.Compact(nodes)
			cu.do("cuStreamUpdateCaptureDependencies", l.stream, nodes, len(nodes), setDependencies)
		}
		for task, earlier := range after {
			var nodes []uintptr
			for _, other := range earlier {
				nodes = append(nodes, ends[other]...)
			}
			if waitFor(nodes); cu.err == nil {
				cu.err = issue(task)
			}
			var status int32
			var list, count uintptr
			cu.do("cuStreamGetCaptureInfo_v2", l.stream, &status, nil, nil, &list, &count)
			ends[task] = slices.Clone(foreign[uintptr](list, int(count)))
		}
		waitFor(slices.Concat(ends...)) // a capture may not end with branches left open
		cu.err = errors.Join(cu.err, cu.call("cuStreamEndCapture", l.stream, &captured))
		if cu.do("cuGraphInstantiateWithFlags", &executable, captured, 0); captured == 0 {
			return cu.err
		}
		return errors.Join(cu.err, cu.call("cuGraphDestroy", captured))
	})
	if err != nil {
		return nil, err
	}
	return &graph{l, executable}, nil
}

type graph struct {
	lane       *lane
	executable uintptr
}

func (g *graph) Launch() error { return g.lane.queue("cuGraphLaunch", g.executable) }
func (g *graph) Close() error  { return g.lane.driver.call("cuGraphExecDestroy", g.executable) }
