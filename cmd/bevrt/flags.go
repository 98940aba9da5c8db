package main

import (
	"fmt"

	"github.com/bevrt/bevrt"
	"github.com/bevrt/bevrt/accel"
	"github.com/bevrt/bevrt/accel/cpu"
	"github.com/bevrt/bevrt/accel/cuda"
	"github.com/bevrt/bevrt/accel/gpu"
	"github.com/bevrt/bevrt/graph"
)

// engineFlags are the flags of every subcommand that compiles a model.
type engineFlags struct {
	Device    deviceName      `default:"cpu" placeholder:"cpu|cuda[:N]" help:"Where the model runs (default: cpu)."`
	Precision accel.Precision `default:"native" enum:"native,tf32,fp16,bf16,int8" help:"The narrowest arithmetic allowed: ${enum}."`
	Threads   threadCount     `placeholder:"N" help:"CPU threads (default: every core)."`
	MaxMemory uint32          `placeholder:"MIB" help:"Refuse a model whose tensors need more (default: 16384)."`

	gpu *gpu.Device
}

type deviceName string

func (name deviceName) Validate() error {
	_, err := accel.GPUIndex(string(name))
	return err
}

type threadCount int

func (n threadCount) Validate() error {
	if n < 0 || n > cpu.MaxThreads {
		return fmt.Errorf("%d is not between 1 and %d", n, cpu.MaxThreads)
	}
	return nil
}

// options turns the flags into the library's options. A GPU stays open until the subcommand ends.
func (f *engineFlags) options(env *environment) ([]bevrt.Option, error) {
	options := []bevrt.Option{bevrt.WithThreads(int(f.Threads)), bevrt.WithPrecision(f.Precision), bevrt.WithMemoryLimit(int(f.MaxMemory) << 20)}
	index, err := accel.GPUIndex(string(f.Device))
	if index < 0 || err != nil {
		return options, err
	}
	if f.gpu == nil {
		if f.gpu, err = cuda.Open(index); err != nil {
			return nil, err
		}
		env.closers = append(env.closers, f.gpu)
	}
	return append(options, bevrt.WithDevice(f.gpu)), nil
}

// compile returns an Engine for g, which is closed when the subcommand ends, if not before.
func (f *engineFlags) compile(env *environment, g *graph.Graph, more ...bevrt.Option) (*bevrt.Engine, error) {
	options, err := f.options(env)
	if err != nil {
		return nil, err
	}
	engine, err := bevrt.New(g, append(options, more...)...)
	if err == nil {
		env.closers = append(env.closers, engine)
	}
	return engine, err
}
