package models

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/bevrt/bevrt"
	"github.com/bevrt/bevrt/plugins/boxes"
)

// Stream detects in one vehicle's frames, in order. It owns the working memory and what the model
// remembers: past sweeps, or BEVFormer's previous map. Streams share their Detector's weights.
type Stream struct {
	pipeline *Pipeline
	context  *bevrt.Context
	feeder   Feeder
	in       bevrt.Inputs
	out      bevrt.Outputs

	busy   sync.Mutex
	ran    bool // on the last frame
	stages []Stage
	stage  int // the one that the last step counted in
}

// NewStream returns a stream with no past.
func (d *Detector) NewStream() (*Stream, error) {
	c, err := d.engine.NewContext()
	if err != nil {
		return nil, err
	}
	feeder, err := d.pipeline.NewFeeder(c)
	if err != nil {
		return nil, errors.Join(err, c.Close())
	}
	return &Stream{pipeline: &d.pipeline, context: c, feeder: feeder, in: bevrt.Inputs{}, out: bevrt.Outputs{}}, nil
}

// Detect finds the objects in the next frame and overwrites result. After an error the result has
// no boxes, and the stream is as if it had never seen the frame.
func (s *Stream) Detect(ctx context.Context, frame *Frame, result *Result) error {
	if frame == nil || result == nil {
		return errors.New("detection needs a frame and a result")
	}
	if !s.busy.TryLock() {
		return errors.New("the stream is already detecting: give each goroutine its own")
	}
	defer s.busy.Unlock()
	*result = Result{Boxes: result.Boxes[:0], Stages: result.Stages[:0]}
	err := s.detect(ctx, frame, result)
	if err != nil && frame.Source != "" {
		return fmt.Errorf("%s: %w", frame.Source, err)
	}
	return err
}

func (s *Stream) detect(ctx context.Context, frame *Frame, result *Result) error {
	start := time.Now()
	if frame.EgoToWorld != (Matrix{}) && !frame.EgoToWorld.Rigid() {
		return errors.New("the vehicle's pose is singular, or not a rotation and a translation")
	}
	if frame.LidarToEgo != (Matrix{}) && !frame.LidarToEgo.Rigid() {
		return errors.New("the lidar's calibration is singular, or not a rotation and a translation")
	}
	s.ran = false
	run, err := s.feeder.Feed(frame, s.in, s.out, result)
	if result.Prepare = time.Since(start); err != nil || !run {
		return err
	}
	for i := range s.stages {
		s.stages[i].Elapsed = 0
	}
	if err := s.context.Run(ctx, s.in, s.out); err != nil {
		return err
	}
	for _, row := range boxes.Rows(s.out[BoxesOutput]) {
		result.Boxes = append(result.Boxes, Box{
			Label: s.pipeline.Info.Classes[int(row.Class)], Class: int(row.Class), Score: row.Score,
			Center: row.Center, Size: row.Size, Yaw: row.Yaw, Velocity: row.Velocity,
		})
	}
	s.ran = true
	s.feeder.Finish(frame, s.out, result)
	result.Run, result.Stages = time.Since(start)-result.Prepare, append(result.Stages, s.stages...)
	return nil
}

// Tapped returns the inputs that the last frame gave the file named in [WithTap]. They last until
// the next frame. There are none if that frame had nothing to detect.
func (s *Stream) Tapped() bevrt.Inputs {
	s.busy.Lock()
	defer s.busy.Unlock()
	inputs := bevrt.Inputs{}
	for name, t := range s.out {
		if name, ok := strings.CutPrefix(name, tapPrefix); ok && s.ran {
			inputs[name] = t
		}
	}
	return inputs
}

// Profile turns [Result.Stages] on or off. On a GPU it slows the run, which then waits for each step.
func (s *Stream) Profile(on bool) {
	s.busy.Lock()
	defer s.busy.Unlock()
	s.stages, s.stage = nil, 0
	if on {
		s.context.Observe(s.record)
	} else {
		s.context.Observe(nil)
	}
}

// record counts a step in the stage of its nodes. One that the planner added joins the step before it.
func (s *Stream) record(event bevrt.Event) {
	for _, node := range event.Step.Nodes {
		name, ok := s.pipeline.Stages[node]
		if !ok {
			continue
		}
		if s.stage = slices.IndexFunc(s.stages, func(stage Stage) bool { return stage.Name == name }); s.stage < 0 {
			s.stage, s.stages = len(s.stages), append(s.stages, Stage{Name: name})
		}
		break
	}
	if s.stage < len(s.stages) {
		s.stages[s.stage].Elapsed += event.Elapsed
	}
}

// Reset forgets the past, as a new scene or a gap in time does.
func (s *Stream) Reset() {
	s.busy.Lock()
	defer s.busy.Unlock()
	s.feeder.Reset()
}

// Close stops a run in progress and frees the stream's memory. It is safe twice.
func (s *Stream) Close() error { return s.context.Close() }
