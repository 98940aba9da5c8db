package gpu

import (
	_ "embed"
	"fmt"
	"runtime"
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
	load   func() error // fills in the rest, once
	handle Handle
	params []int
}

func (fs *functions) get(f Function) *function {
	if known, ok := fs.known.Load(f); ok {
		return known.(*function)
	}
	fresh := new(function)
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
