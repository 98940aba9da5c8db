package main

import (
	"fmt"
	"os"
	"path/filepath"

	"github.com/bevrt/bevrt"
	"github.com/bevrt/bevrt/loaders/onnx"
)

type runCommand struct {
	Model   string   `arg:"" help:"The .onnx file."`
	Outputs string   `required:"" placeholder:"DIR" help:"The folder for output_N.pb, in the graph's order. It is created."`
	Dump    []string `sep:"none" placeholder:"NAME" help:"Also write this inner tensor, after the outputs. Repeatable."`
	inputFlags
	engineFlags
}

func (c *runCommand) Run(env *environment) error {
	engine, err := c.open(env)
	if err != nil {
		return err
	}
	inputs, err := c.read(engine.Inputs())
	if err != nil {
		return err
	}
	outputs, err := engine.Run(env.ctx, inputs)
	if err != nil {
		return err
	}
	var files []outputFile
	var listing table
	for i, port := range engine.Outputs() {
		data, err := onnx.EncodeTensor(port.Name, outputs[port.Name])
		if err != nil {
			return err
		}
		files = append(files, outputFile{c.path(i), data})
		listing.linef("%s\t%s\t%v", plain(c.path(i)), plain(port.Name), outputs[port.Name])
	}
	if err := os.MkdirAll(c.Outputs, 0o777); err != nil {
		return err
	}
	if err := writeFiles(files...); err != nil {
		return err
	}
	if _, err := os.Stat(c.path(len(files))); err == nil {
		env.notef("%s is left over from another run", c.path(len(files)))
	}
	return listing.print(env.stdout)
}

func (c *runCommand) open(env *environment) (*bevrt.Engine, error) {
	g, err := onnx.Load(c.Model)
	if err != nil {
		return nil, err
	}
	if len(c.Dump) == 0 {
		return c.compile(env, g)
	}
	var names []string
	for _, port := range g.Outputs {
		names = append(names, port.Name)
	}
	return c.compile(env, g, bevrt.WithOutputs(append(names, c.Dump...)...))
}

func (c *runCommand) path(output int) string {
	return filepath.Join(c.Outputs, fmt.Sprintf("output_%d.pb", output))
}
