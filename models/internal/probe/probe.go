// Package probe lets tests see the tensors inside a pipeline.
package probe

import (
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/bevrt/bevrt"
	"github.com/bevrt/bevrt/graph"
	"github.com/bevrt/bevrt/loaders/tensorfile"
	"github.com/bevrt/bevrt/models"
	"github.com/bevrt/bevrt/models/framefile"
	"github.com/bevrt/bevrt/models/internal/assemble"
	"github.com/bevrt/bevrt/tensor"
)

// Probe is a stream that shows what its last good run read and wrote.
type Probe struct {
	*models.Stream
	t testing.TB
	// Tensors has the Engine's inputs and outputs by name, and what the stage operators
	// PrepareImages, DepthImages, UnpackPoints and BEVPool made.
	Tensors map[string]*tensor.Tensor
}

// Open loads a folder for the length of a test.
func Open(t testing.TB, family assemble.Family, path string, options ...models.Option) *Probe {
	t.Helper()
	p := &Probe{t: t, Tensors: map[string]*tensor.Tensor{}}
	detector, err := assemble.Family(func(folder *assemble.Folder, options models.Options) (models.Pipeline, error) {
		pipeline, err := family(folder, options)
		if err == nil {
			p.tap(&pipeline)
		}
		return pipeline, err
	}).Open(path, options)
	Must(t, err)
	t.Cleanup(func() { Must(t, detector.Close()) })
	p.Stream, err = detector.NewStream()
	Must(t, err)
	return p
}

func (p *Probe) tap(pipeline *models.Pipeline) {
	for _, n := range pipeline.Graph.Nodes {
		if slices.Contains([]string{"PrepareImages", "DepthImages", "UnpackPoints", "BEVPool"}, n.OpType) {
			pipeline.Graph.Outputs = append(pipeline.Graph.Outputs, graph.Port{Name: n.OpType, Value: n.Outputs[0]})
		}
	}
	newFeeder := pipeline.NewFeeder
	pipeline.NewFeeder = func(c *bevrt.Context) (models.Feeder, error) {
		feeder, err := newFeeder(c)
		return &spy{Feeder: feeder, seen: p.Tensors}, err
	}
}

type spy struct {
	models.Feeder
	in   bevrt.Inputs
	seen map[string]*tensor.Tensor
}

func (s *spy) Feed(frame *models.Frame, in bevrt.Inputs, out bevrt.Outputs, result *models.Result) (bool, error) {
	s.in = in
	return s.Feeder.Feed(frame, in, out, result)
}

func (s *spy) Finish(frame *models.Frame, out bevrt.Outputs, result *models.Result) {
	maps.Copy(s.seen, s.in)
	maps.Copy(s.seen, out)
	s.Feeder.Finish(frame, out, result)
}

// Run detects in a frame that must succeed.
func (p *Probe) Run(frame *models.Frame) *models.Result {
	p.t.Helper()
	result := new(models.Result)
	Must(p.t, p.Detect(p.t.Context(), frame, result))
	return result
}

// Expect compares the elements of one of the Tensors with want, whatever their types and shapes.
func (p *Probe) Expect(name string, want *tensor.Tensor, tolerance tensor.Tolerance) {
	p.t.Helper()
	flat := func(t *tensor.Tensor) *tensor.Tensor { return tensor.Vector(tensor.Values[float64](t)...) }
	if _, err := tolerance.Compare(flat(p.Tensors[name]), flat(want)); err != nil {
		p.t.Errorf("%s: %v", name, err)
	}
}

// Set reads the inputs and outputs of a test_data_set folder, by name.
func Set(t testing.TB, folder string) map[string]*tensor.Tensor {
	t.Helper()
	paths, err := filepath.Glob(filepath.Join(folder, "*.pb"))
	Must(t, err)
	set := map[string]*tensor.Tensor{}
	for _, path := range paths {
		named, err := tensorfile.Read(path)
		Must(t, err)
		set[named.Name] = named.Tensor
	}
	return set
}

// Frame reads a frame that must be sound.
func Frame(t testing.TB, path string) *models.Frame {
	t.Helper()
	frame, err := framefile.Read(path, framefile.Options{})
	Must(t, err)
	return frame
}

// Copy makes a folder with the files of another, changed by edits: an empty text removes a file.
func Copy(t testing.TB, folder string, edits map[string]string) string {
	t.Helper()
	dir := t.TempDir()
	Must(t, os.CopyFS(dir, os.DirFS(folder)))
	for name, text := range edits {
		if text == "" {
			Must(t, os.Remove(filepath.Join(dir, name)))
		} else {
			Must(t, os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600))
		}
	}
	return dir
}

// Must stops the test at an error.
func Must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// Refused requires an error that has all the words.
func Refused(t testing.TB, err error, words ...string) {
	t.Helper()
	if err == nil || slices.ContainsFunc(words, func(word string) bool { return !strings.Contains(err.Error(), word) }) {
		t.Errorf("the error is %v, want one with %q", err, words)
	}
}
