package cudatest

import (
	"errors"
	"fmt"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/bevrt/bevrt/accel/cuda"
	"github.com/bevrt/bevrt/accel/gpu"
	"github.com/bevrt/bevrt/tensor"
)

// Fake is a [gpu.Driver] that has memory and notes what it is asked, but runs no kernels
// and has no libraries. Its zero value is ready.
type Fake struct {
	// Kernel, if set, stands in for every launch.
	Kernel func(name string, params [][]byte)
	// Capacity, if not 0, is the bytes of device memory.
	Capacity int

	compiler *cuda.Compiler

	mu        sync.Mutex
	names     []string // by handle
	blocks    []block
	next      gpu.Pointer
	events    []string
	captured  [][]int
	resources int // pinned blocks, lanes and graphs
}

type block struct {
	start gpu.Pointer
	data  []byte
}

// Open returns a device on f. When the test ends it is closed, and must have released everything.
func (f *Fake) Open(t testing.TB, options gpu.Options) *gpu.Device {
	t.Helper()
	device, err := gpu.New(f, options)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if err := device.Close(); err != nil || f.Used() > 0 || f.resources > 0 {
			t.Errorf("closing the device gave %v, and left %d bytes and %d other resources", err, f.Used(), f.resources)
		}
	})
	return device
}

// Events returns what has happened since the last call: "compile NAME", "launch NAME",
// "upload", "download", "copy", "fill", "await", "capture", "graph" and "sync".
func (f *Fake) Events() []string {
	f.mu.Lock()
	defer f.mu.Unlock()
	events := f.events
	f.events = nil
	return events
}

// Captured lists, for each task of the latest graph, those that it waits for.
func (f *Fake) Captured() [][]int {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.captured
}

func (f *Fake) note(event string, resources int) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.resources += resources; event != "" {
		f.events = append(f.events, event)
	}
}

// Used is the bytes of device memory that are allocated.
func (f *Fake) Used() (size int) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, b := range f.blocks {
		size += len(b.data)
	}
	return size
}

// Bytes returns device memory. It panics if that is not all in one allocation.
func (f *Fake) Bytes(p gpu.Pointer, size int) []byte {
	f.mu.Lock()
	defer f.mu.Unlock()
	b := f.blocks[slices.IndexFunc(f.blocks, func(b block) bool { return p >= b.start && p <= b.start+gpu.Pointer(len(b.data)) })]
	return b.data[p-b.start:][:size]
}

// Info describes an Orin.
func (*Fake) Info() gpu.Info {
	return gpu.Info{Model: "fake", Arch: 87, Processors: 16, SharedMemory: 163 << 10}
}

// compiled spares each test the kernels that another has built.
var compiled sync.Map

// Compile builds a function if the Fake is from [Compiling].
func (f *Fake) Compile(source, name string) (binary gpu.Binary, err error) {
	f.note("compile "+name, 0)
	if known, ok := compiled.Load(name + source); ok {
		return known.(gpu.Binary), nil
	}
	if f.compiler == nil {
		return gpu.Binary{Symbol: name}, nil
	}
	for _, arch := range Archs {
		if binary, err = f.compiler.Compile(source, name, arch); err != nil {
			return binary, fmt.Errorf("for sm_%d: %w", arch, err)
		}
	}
	binary.Code, binary.Symbol = nil, name
	compiled.Store(name+source, binary)
	return binary, nil
}

// Load numbers a function.
func (f *Fake) Load(b gpu.Binary) (gpu.Handle, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.names = append(f.names, b.Symbol)
	return gpu.Handle(len(f.names) - 1), nil
}

// Routines finds none.
func (*Fake) Routines(any) ([]gpu.Routine, error) { return nil, nil }

// Alloc returns zeros.
func (f *Fake) Alloc(size int) (gpu.Pointer, error) {
	if f.Capacity > 0 && f.Used()+size > f.Capacity {
		return 0, fmt.Errorf("out of memory for %d bytes", size)
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	const gap = 1 << 12
	start := f.next + gap
	f.blocks, f.next = append(f.blocks, block{start, make([]byte, size)}), start+gpu.Pointer(gpu.Ceil(size, gap)*gap)
	return start, nil
}

// Free refuses what is not allocated.
func (f *Fake) Free(p gpu.Pointer) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	count := len(f.blocks)
	if f.blocks = slices.DeleteFunc(f.blocks, func(b block) bool { return b.start == p }); len(f.blocks) == count && p != 0 {
		return errors.New("freeing memory that is not allocated")
	}
	return nil
}

// AllocPinned returns ordinary memory.
func (f *Fake) AllocPinned(size int) ([]byte, error) {
	f.note("", 1)
	return tensor.Aligned[byte](size), nil
}

// FreePinned only counts.
func (f *Fake) FreePinned([]byte) error {
	f.note("", -1)
	return nil
}

// Memory counts against Capacity.
func (f *Fake) Memory() (free, total int, err error) { return f.Capacity - f.Used(), f.Capacity, nil }

// Close does nothing.
func (*Fake) Close() error { return nil }

// NewLane returns a lane that does its work at once.
func (f *Fake) NewLane(stream gpu.Handle) (gpu.Lane, error) {
	f.note("", 1)
	return &lane{fake: f, stream: stream}, nil
}

type lane struct {
	fake      *Fake
	stream    gpu.Handle
	capturing *graph
}

func (l *lane) queue(event string, work func()) error {
	if l.capturing != nil {
		l.capturing.work = append(l.capturing.work, work)
		return nil
	}
	l.fake.note(event, 0)
	work()
	return nil
}

func (l *lane) Handle() gpu.Handle { return l.stream }

func (l *lane) Launch(function gpu.Handle, grid gpu.Grid, params [][]byte) error {
	l.fake.mu.Lock()
	name := l.fake.names[function]
	l.fake.mu.Unlock()
	if grid.Threads < 1 || grid.Threads > 1024 || max(grid.Blocks[1], grid.Blocks[2]) > 65535 || grid.Shared > l.fake.Info().SharedMemory {
		return fmt.Errorf("the grid %+v is beyond a GPU's limits", grid)
	}
	return l.queue("launch "+name, func() {
		if l.fake.Kernel != nil {
			l.fake.Kernel(name, params)
		}
	})
}

func (l *lane) Fill(dst gpu.Pointer, value byte, size int) error {
	return l.queue("fill", func() { copy(l.fake.Bytes(dst, size), slices.Repeat([]byte{value}, size)) })
}

func (l *lane) Copy(dst, src tensor.Storage) error {
	event, to, from := "copy", dst.Bytes(), src.Bytes()
	if to == nil {
		to = l.fake.Bytes(gpu.Pointer(dst.Address()), dst.Size())
	} else {
		event = "download"
	}
	if from == nil {
		from = l.fake.Bytes(gpu.Pointer(src.Address()), src.Size())
	} else {
		event = "upload"
	}
	return l.queue(event, func() { copy(to, from) })
}

func (l *lane) Capture(after [][]int, issue func(task int) error) (gpu.Graph, error) {
	g := &graph{lane: l}
	l.capturing = g
	defer func() { l.capturing = nil }()
	for task := range after {
		if err := issue(task); err != nil {
			return nil, err
		}
	}
	l.fake.note("capture", 1)
	l.fake.mu.Lock()
	defer l.fake.mu.Unlock()
	l.fake.captured = after
	return g, nil
}

func (*lane) Time(issue func() error) (time.Duration, error) { return time.Millisecond, issue() }
func (l *lane) Await(gpu.Lane) error                         { return l.queue("await", func() {}) }
func (l *lane) Sync() error                                  { return l.queue("sync", func() {}) }

func (l *lane) Close() error {
	l.fake.note("", -1)
	return nil
}

type graph struct {
	lane *lane
	work []func()
}

func (g *graph) Launch() error {
	return g.lane.queue("graph", func() {
		for _, work := range g.work {
			work()
		}
	})
}

func (g *graph) Close() error { return g.lane.Close() }
