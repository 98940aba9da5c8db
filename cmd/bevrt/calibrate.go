package main

import (
	"errors"
	"fmt"
	"math"
	"os"
	"path/filepath"

	"github.com/bevrt/bevrt"
	"github.com/bevrt/bevrt/calibrate"
	"github.com/bevrt/bevrt/graph"
	"github.com/bevrt/bevrt/loaders/onnx"
	"github.com/bevrt/bevrt/loaders/tensorfile"
	"github.com/bevrt/bevrt/models"
	"github.com/bevrt/bevrt/models/detect"
	"github.com/bevrt/bevrt/models/framefile"
)

type calibrateCommand struct {
	Model    string      `arg:"" help:"The .onnx file. For frames, it must lie in its model folder."`
	Samples  []string    `arg:"" name:"sample" help:"Frames as for detect, or folders of input_N.pb."`
	Out      string      `required:"" placeholder:"int8.onnx" help:"The file to write."`
	MaxError *fraction   `placeholder:"E" help:"Keep a layer in float32 if its own relative error is larger (default: 0.03)."`
	Keep     []string    `sep:"none" placeholder:"NODE" help:"Keep this node in float32. Repeatable."`
	Threads  threadCount `placeholder:"N" help:"CPU threads (default: every core)."`

	stream *models.Stream // opened for the first frame
	info   models.Info
}

func (c *calibrateCommand) Run(env *environment) error {
	if err := checkOutputs(c.Out, "", append([]string{c.Model}, c.Samples...)); err != nil {
		return err
	}
	g, err := onnx.Load(c.Model)
	if err != nil {
		return err
	}
	options := calibrate.Options{MaxError: calibrate.DefaultMaxError, Keep: c.Keep, Engine: []bevrt.Option{bevrt.WithThreads(int(c.Threads))}}
	if c.MaxError != nil {
		options.MaxError = float64(*c.MaxError)
	}
	quantized, layers, err := calibrate.Model(env.ctx, g, c.samples(env, g), options)
	if err != nil {
		return err
	}
	data, err := onnx.Encode(quantized)
	if err != nil {
		return err
	}
	if err := writeFiles(outputFile{c.Out, data}); err != nil {
		return err
	}
	var report table
	report.linef("type\terror\tnode")
	count := 0
	for _, layer := range layers {
		typ, measured := "float32", fmt.Sprintf("%.4f", layer.Error)
		if layer.Quantized {
			typ, count = "int8", count+1
		} else if math.IsNaN(layer.Error) {
			measured = "only zeros"
		}
		report.linef("%s\t%s\t%s", typ, measured, plain(layer.Name))
	}
	report.linef("%s: %d of %d layers are int8", plain(c.Out), count, len(layers))
	return report.print(env.stdout)
}

// samples reads each one anew when it is wanted, so that many need no more memory than one.
func (c *calibrateCommand) samples(env *environment, g *graph.Graph) calibrate.Samples {
	var ports []bevrt.Port
	for _, v := range g.Inputs {
		ports = append(ports, bevrt.Port{Name: v.Name, Optional: v.Const != nil})
	}
	return func(yield func(bevrt.Inputs, error) bool) {
		if c.stream != nil {
			c.stream.Reset()
		}
		bar := newProgress(env, len(c.Samples))
		defer func() { _ = bar.Clear() }()
		for _, path := range c.Samples {
			if !yield(c.read(env, path, ports)) {
				return
			}
			_ = bar.Add(1)
		}
	}
}

func (c *calibrateCommand) read(env *environment, path string, ports []bevrt.Port) (bevrt.Inputs, error) {
	if info, err := os.Stat(path); err != nil {
		return nil, err
	} else if info.IsDir() {
		if set, err := tensorfile.ReadInputs(path); err != nil || len(set) > 0 {
			return readInputs(path, ports)
		}
	}
	if c.stream == nil {
		if err := c.openStream(env); err != nil {
			return nil, fmt.Errorf("%s is no folder of input_N.pb, and frames need a detector: %w", path, err)
		}
	}
	frame, err := framefile.Read(path, framefile.Options{NeedCloud: c.info.Lidar, NoCloud: !c.info.Lidar, NoCameras: c.info.Cameras == 0})
	if err != nil {
		return nil, err
	}
	if err := c.stream.Detect(env.ctx, frame, new(models.Result)); err != nil {
		return nil, err
	}
	inputs := c.stream.Tapped()
	if len(inputs) == 0 {
		return nil, errors.New(path + ": the frame gives this file nothing to run on")
	}
	return inputs, nil
}

func (c *calibrateCommand) openStream(env *environment) error {
	detector, err := detect.Open(c.Model, models.WithTap(filepath.Base(c.Model)), models.WithEngine(bevrt.WithThreads(int(c.Threads))))
	if err != nil {
		return err
	}
	env.closers, c.info = append(env.closers, detector), detector.Info()
	c.stream, err = detector.NewStream()
	return err
}
