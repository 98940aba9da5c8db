package main

import (
	"bytes"
	"errors"
	"fmt"
	"image/png"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/bevrt/bevrt/models"
	"github.com/bevrt/bevrt/models/detect"
	"github.com/bevrt/bevrt/models/framefile"
	"github.com/bevrt/bevrt/models/render"
)

// detectorFlags are the flags that detect and demo share.
type detectorFlags struct {
	Out      string    `placeholder:"boxes.json" help:"Write the boxes to this file, as JSON."`
	MinScore *fraction `placeholder:"S" help:"The lowest score of a box (default: the model's own)."`
	NMSIoU   *fraction `name:"nms-iou" placeholder:"T" help:"Drop a box that overlaps a better one by more; 1 drops none (default: the model's own)."`
	engineFlags
}

type fraction float32

func (f fraction) Validate() error {
	if !(f >= 0 && f <= 1) {
		return fmt.Errorf("%v is not between 0 and 1", f)
	}
	return nil
}

// open loads a model folder, or the demo model if there is none. It is closed when the subcommand ends.
func (f *detectorFlags) open(env *environment, folder string, options ...models.Option) (*models.Stream, models.Info, error) {
	engine, err := f.options(env)
	if err != nil {
		return nil, models.Info{}, err
	}
	options = append(options, models.WithEngine(engine...))
	if f.MinScore != nil {
		options = append(options, models.WithMinScore(float32(*f.MinScore)))
	}
	if f.NMSIoU != nil {
		options = append(options, models.WithNMSIoU(float32(*f.NMSIoU)))
	}
	var detector *models.Detector
	if folder == "" {
		detector, err = openDemo(options)
	} else {
		detector, err = detect.Open(folder, options...)
	}
	if err != nil {
		return nil, models.Info{}, err
	}
	env.closers = append(env.closers, detector)
	stream, err := detector.NewStream()
	return stream, detector.Info(), err
}

// frameBoxes is one frame's entry in the JSON.
type frameBoxes struct {
	Source  string         `json:"source"`
	Boxes   []models.Box   `json:"boxes"`
	Dropped models.Dropped `json:"dropped"`
}

func boxesOf(frame *models.Frame, result *models.Result) frameBoxes {
	return frameBoxes{frame.Source, append([]models.Box{}, result.Boxes...), result.Dropped}
}

func boxesFile(path string, frames ...frameBoxes) (outputFile, error) {
	var data bytes.Buffer
	err := writeJSON(&data, map[string][]frameBoxes{"frames": frames})
	return outputFile{path, data.Bytes()}, err
}

func pictureFile(path string, frame *models.Frame, boxes []models.Box, options render.Options) (outputFile, error) {
	picture, err := render.Picture(frame, boxes, options)
	if err != nil {
		return outputFile{}, fmt.Errorf("%s: %w", frame.Source, err)
	}
	var data bytes.Buffer
	err = png.Encode(&data, picture)
	return outputFile{path, data.Bytes()}, err
}

// checkOutputs refuses at the start what would lose a long run's results at its end, or an input.
func checkOutputs(out, picture string, inputs []string) error {
	if picture != "" && !strings.EqualFold(filepath.Ext(picture), ".png") {
		return wrongCall{fmt.Errorf("--picture writes PNG, so %s must end in .png", picture)}
	}
	if out != "" && filepath.Clean(out) == filepath.Clean(picture) {
		return wrongCall{errors.New("--out and --picture name the same file")}
	}
	for _, path := range []string{out, picture} {
		if info, err := os.Stat(filepath.Dir(path)); err != nil || !info.IsDir() {
			return fmt.Errorf("cannot write %s: there is no folder %s", path, filepath.Dir(path))
		}
		existing, err := os.Stat(path)
		if err != nil {
			continue
		}
		if existing.IsDir() {
			return fmt.Errorf("cannot write %s: it is a folder", path)
		}
		is := func(input string) bool { info, err := os.Stat(input); return err == nil && os.SameFile(info, existing) }
		if slices.ContainsFunc(inputs, func(input string) bool { return is(input) || is(filepath.Join(input, framefile.Description)) }) {
			return wrongCall{fmt.Errorf("%s is both an input and an output", path)}
		}
	}
	return nil
}

// stageTimes gathers the times of several frames.
type stageTimes struct {
	names []string
	times map[string][]time.Duration
}

const wholeFrame = "whole frame"

func (s *stageTimes) add(result *models.Result) {
	s.record("check the frame", result.Prepare)
	for _, stage := range result.Stages {
		s.record(stage.Name, stage.Elapsed)
	}
	s.record(wholeFrame, result.Prepare+result.Run)
}

func (s *stageTimes) record(name string, elapsed time.Duration) {
	if s.times == nil {
		s.times = map[string][]time.Duration{}
	}
	if s.times[name] == nil && name != wholeFrame {
		s.names = append(s.names, name)
	}
	s.times[name] = append(s.times[name], elapsed)
}

// list gives the medians.
func (s *stageTimes) list(report *table) {
	report.linef("stage\t      ms")
	for _, name := range append(s.names, wholeFrame) {
		if times := slices.Sorted(slices.Values(s.times[name])); len(times) > 0 {
			report.linef("%s\t%8.2f", name, times[len(times)/2].Seconds()*1e3)
		}
	}
}
