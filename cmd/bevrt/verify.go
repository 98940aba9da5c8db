package main

import (
	"fmt"
	"maps"
	"slices"

	"github.com/bevrt/bevrt"
	"github.com/bevrt/bevrt/graph"
	"github.com/bevrt/bevrt/loaders/onnx"
	"github.com/bevrt/bevrt/loaders/tensorfile"
	"github.com/bevrt/bevrt/tensor"
)

type verifyCommand struct {
	Cases []string `arg:"" name:"case-dir" help:"A folder with model.onnx and test_data_set_K/; or NAME.onnx, or NAME/, with NAME/test_data_set_K/; or a folder of those."`
	toleranceFlags
	engineFlags

	checked, failed int
}

func (c *verifyCommand) Run(env *environment) error {
	if _, err := c.options(env); err != nil { // a missing GPU is one error, not one for each case
		return err
	}
	for _, path := range c.Cases {
		cases, err := tensorfile.FindCases(path)
		if err != nil {
			c.report(env, path, verdict{}, err)
		}
		for _, one := range cases {
			if err := c.verifyCase(env, one); err != nil {
				c.report(env, one.Model, verdict{}, err)
			}
			if err := env.ctx.Err(); err != nil {
				return err
			}
		}
	}
	if c.failed > 0 {
		return fmt.Errorf("%d of %d checks failed", c.failed, c.checked)
	}
	return nil
}

// report prints the outcome of a check. An error kept the check from being made.
func (c *verifyCommand) report(env *environment, subject string, v verdict, err error) {
	if err != nil {
		v.faults = append(v.faults, "not checked")
		defer env.notef("%v", err)
	}
	if c.checked++; v.faults != nil {
		c.failed++
	}
	_, _ = fmt.Fprintln(env.stdout, v.lines(c.judge(c.Precision), subject))
}

// verifyCase runs every data set, in order, on one Engine.
func (c *verifyCommand) verifyCase(env *environment, one tensorfile.Case) error {
	g, err := onnx.Load(one.Model)
	if err != nil {
		return err
	}
	defer env.closeSince(len(env.closers))
	engine, err := c.compile(env, g)
	if err != nil {
		return fmt.Errorf("%s: %w", one.Model, err)
	}
	for _, set := range one.Sets {
		v, err := c.verifySet(env, g, engine, set)
		if env.ctx.Err() != nil {
			break
		}
		c.report(env, set, v, err)
	}
	return nil
}

func (c *verifyCommand) verifySet(env *environment, g *graph.Graph, engine *bevrt.Engine, folder string) (verdict, error) {
	inputs, err := readInputs(folder, engine.Inputs())
	if err != nil {
		return verdict{}, err
	}
	names, want, err := readExpected(folder, engine.Outputs())
	if err != nil {
		return verdict{}, fmt.Errorf("%s: %w", folder, err)
	}
	got, err := engine.Run(env.ctx, inputs)
	if err != nil {
		return verdict{}, fmt.Errorf("%s: %w", folder, err)
	}
	return trial{env, &c.engineFlags, c.judge(c.Precision), g, inputs, names, want}.check(got)
}

// readExpected returns the outputs' names, each once, and their expected values.
func readExpected(folder string, ports []bevrt.Port) (names []string, want map[string]*tensor.Tensor, err error) {
	set, err := tensorfile.ReadOutputs(folder)
	if err != nil {
		return nil, nil, err
	}
	if want, err = set.Bind(required(ports)...); err != nil {
		return nil, nil, err
	}
	names = distinctNames(ports)
	for _, name := range slices.Sorted(maps.Keys(want)) {
		if !slices.Contains(names, name) {
			return nil, nil, fmt.Errorf("a value is expected for %q, but the model's outputs are %q", name, names)
		}
	}
	for _, name := range names {
		if want[name] == nil {
			return nil, nil, fmt.Errorf("no output_N.pb holds the expected value of output %q", name)
		}
	}
	return names, want, nil
}

func distinctNames(ports []bevrt.Port) (names []string) {
	seen := map[string]bool{}
	for _, port := range ports {
		if !seen[port.Name] {
			names, seen[port.Name] = append(names, port.Name), true
		}
	}
	return names
}
