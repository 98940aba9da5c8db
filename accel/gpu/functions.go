package gpu

import (
	_ "embed"
	"fmt"
	"runtime"
	"slices"
	"sync"
)

//go:embed kernels/prelude.cuh
var prelude string

// functions compiles and loads each [Function] once.
type functions struct {
	driver Driver
	cache  cache
	known  sync.Map // Function to *function
}

type function struct {
	name   string
	load   func() error // fills in the rest, once
	handle Handle
	params []int
}

func (fs *functions) get(f Function) *function {
	if known, ok := fs.known.Load(f); ok {
		return known.(*function)
	}
	fresh := &function{name: f.Name}
	fresh.load = sync.OnceValue(func() (err error) {
		var binary Binary
		source := prelude + "#line 1\n" + f.Source
		if key := f.Name + "\x00" + source; !fs.cache.read(key, &binary) {
			if binary, err = fs.driver.Compile(source, f.Name); err != nil {
				return fmt.Errorf("compiling %s: %w", f.Name, err)
			}
			fs.cache.write(key, binary)
		}
		fresh.params = binary.Params
		fresh.handle, err = fs.driver.Load(binary)
		return err
	})
	known, _ := fs.known.LoadOrStore(f, fresh)
	return known.(*function)
}

func (f *function) launch(lane Lane, grid Grid, params [][]byte) error {
	sizes := make([]int, len(params))
	for i, param := range params {
		sizes[i] = len(param)
	}
	if f.params != nil && !slices.Equal(sizes, f.params) {
		return fmt.Errorf("%s takes parameters of %v bytes, but is given %v", f.name, f.params, sizes)
	}
	grid.Blocks[1], grid.Blocks[2] = max(grid.Blocks[1], 1), max(grid.Blocks[2], 1)
	if err := lane.Launch(f.handle, grid, params); err != nil {
		return fmt.Errorf("launching %s: %w", f.name, err)
	}
	return nil
}

// compile readies the functions of tasks, on every core.
func (fs *functions) compile(tasks []*task) error {
	var group sync.WaitGroup
	cores, started := make(chan struct{}, runtime.GOMAXPROCS(0)), map[*function]bool{}
	for _, t := range tasks {
		for _, f := range t.functions {
			if !started[f] {
				started[f] = true
				cores <- struct{}{}
				group.Go(func() { _ = f.load(); <-cores })
			}
		}
	}
	group.Wait()
	for _, t := range tasks {
		for _, f := range t.functions {
			if err := f.load(); err != nil {
				return fmt.Errorf("%s: %w", t.node, err)
			}
		}
	}
	return nil
}
