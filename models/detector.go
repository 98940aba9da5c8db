// Package models takes sensor data to 3D boxes.
//
// A [Detector] comes from detect.Open, which recognises a model folder, or from the package of
// one family. Give it a [Frame] and it returns a [Result] with a [Box] for each object. For
// frames that follow one another, a [Stream] keeps the past that the model uses, and allocates
// nothing once it is warm. [Live] runs one behind a sensor that does not wait.
//
// Everything between the sensors' bytes and the boxes is one graph in one Engine, so all of it
// runs on the Engine's device.
package models

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"

	"github.com/bevrt/bevrt"
	"github.com/bevrt/bevrt/graph"
)

// Info describes a detector.
type Info struct {
	// Name is the family and dialect, such as "BEVFusion (Autoware, lidar)".
	Name    string
	Classes []string
	// Min and Max are the corners of the volume that the model covers.
	Min, Max [3]float64
	// Lidar says that frames need a cloud, and Cameras how many pictures they need.
	Lidar   bool
	Cameras int
	// MinScore is the lowest score of a box.
	MinScore float32
}

// Options holds the choices that override a model folder's own. Nil leaves one to the folder.
type Options struct {
	MinScore, NMSIoU *float32
	PastSweeps       *int
	Engine           []bevrt.Option
	Tap              string
}

// Option changes how a detector is opened.
type Option func(*Options)

// WithMinScore drops the boxes that score less.
func WithMinScore(score float32) Option { return func(o *Options) { o.MinScore = &score } }

// WithNMSIoU drops a box that overlaps a better one by more than iou. At 1 none is dropped.
func WithNMSIoU(iou float32) Option { return func(o *Options) { o.NMSIoU = &iou } }

// WithPastSweeps sets how many earlier clouds a [Stream] adds to each one.
func WithPastSweeps(n int) Option { return func(o *Options) { o.PastSweeps = &n } }

// WithEngine passes on options such as the device, the precision and the threads.
func WithEngine(options ...bevrt.Option) Option {
	return func(o *Options) { o.Engine = append(o.Engine, options...) }
}

// WithTap keeps what the pipeline feeds to one of the folder's files, for [Stream.Tapped].
func WithTap(file string) Option { return func(o *Options) { o.Tap = file } }

// BoxesOutput names the output of a [Pipeline] that holds its boxes, as rows of plugins/boxes.
const BoxesOutput = "boxes"

// Pipeline is what a family of models supplies to become a [Detector].
type Pipeline struct {
	Info  Info
	Graph *graph.Graph
	// Stages maps the names of the graph's nodes to the stage in which their time is counted.
	Stages map[string]string
	// Feeds has the inputs of each file, by the names of both.
	Feeds map[string]map[string]*graph.Value
	// NewFeeder returns the state of one [Stream].
	NewFeeder func(*bevrt.Context) (Feeder, error)
}

const tapPrefix = "tapped "

// Tap makes outputs of a file's inputs.
func (p *Pipeline) Tap(file string) error {
	if p.Feeds[file] == nil {
		return fmt.Errorf("the detector does not use %s", file)
	}
	for _, name := range slices.Sorted(maps.Keys(p.Feeds[file])) {
		p.Graph.Outputs = append(p.Graph.Outputs, graph.Port{Name: tapPrefix + name, Value: p.Feeds[file][name]})
	}
	return nil
}

// Feeder is the host's side of a [Pipeline].
type Feeder interface {
	// Feed checks a frame and binds the Engine's inputs to it, and any outputs of its own. It
	// returns false if there is nothing to detect. What it remembers of the past must not change.
	Feed(frame *Frame, in bevrt.Inputs, out bevrt.Outputs, result *Result) (run bool, err error)
	// Finish follows a run that succeeded. It completes the result and remembers the frame.
	Finish(frame *Frame, out bevrt.Outputs, result *Result)
	// Reset forgets the past.
	Reset()
}

// Detector is a loaded model. It is safe for concurrent use.
type Detector struct {
	pipeline Pipeline
	engine   *bevrt.Engine

	mu   sync.Mutex
	idle []*Stream
}

// New compiles a pipeline.
func New(pipeline Pipeline, options ...bevrt.Option) (*Detector, error) {
	engine, err := bevrt.New(pipeline.Graph, options...)
	if err != nil {
		return nil, err
	}
	pipeline.Graph, pipeline.Feeds = nil, nil // they pin the files' bytes
	return &Detector{pipeline: pipeline, engine: engine}, nil
}

// Info describes the detector.
func (d *Detector) Info() Info {
	info := d.pipeline.Info
	info.Classes = slices.Clone(info.Classes)
	return info
}

// Engine is the compiled pipeline, for looking at its steps. It belongs to the detector.
func (d *Detector) Engine() *bevrt.Engine { return d.engine }

// Detect finds the objects in one frame, taken by itself.
func (d *Detector) Detect(ctx context.Context, frame *Frame) (*Result, error) {
	s, err := d.borrow()
	if err != nil {
		return nil, err
	}
	defer d.giveBack(s)
	result := new(Result)
	if err := s.Detect(ctx, frame, result); err != nil {
		return nil, err
	}
	return result, nil
}

func (d *Detector) borrow() (*Stream, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if len(d.idle) == 0 {
		return d.NewStream()
	}
	s := d.idle[len(d.idle)-1]
	d.idle = d.idle[:len(d.idle)-1]
	return s, nil
}

func (d *Detector) giveBack(s *Stream) {
	s.Reset()
	d.mu.Lock()
	defer d.mu.Unlock()
	d.idle = append(d.idle, s)
}

// Close stops the runs in progress and frees the model and its streams. It is safe twice.
func (d *Detector) Close() error {
	err := d.engine.Close()
	d.mu.Lock()
	defer d.mu.Unlock()
	d.idle = nil
	return err
}
