package main

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"image/png"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/schollz/progressbar/v3"
	"golang.org/x/term"

	"github.com/bevrt/bevrt/loaders/pointcloud"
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
		if slices.ContainsFunc(inputs, func(input string) bool { info, err := os.Stat(input); return err == nil && os.SameFile(info, existing) }) {
			return wrongCall{fmt.Errorf("%s is both an input and an output", path)}
		}
	}
	return nil
}

type detectCommand struct {
	Frames     []string `arg:"" name:"frame" help:"Point clouds, frame.json files or folders like NVIDIA's example-data, in the order of time."`
	Model      string   `placeholder:"DIR" help:"A BEVFusion or BEVFormer folder, or an .onnx file in it (default: the demo model)."`
	Picture    string   `placeholder:"bev.png" help:"Draw the boxes. Several frames give bev-1.png, bev-2.png and so on."`
	Fields     []string `placeholder:"x,y,z,..." help:"Name the values of a point, for a file that does not: x, y, z, intensity, reflectance and time_lag are read."`
	FieldType  string   `default:"float32" placeholder:"TYPE" help:"The type of a .bin file's values (default: float32)."`
	PastSweeps *int     `placeholder:"N" help:"Add this many earlier clouds to each, if frames have times and poses (default: the model's own)."`
	detectorFlags
}

func (c *detectCommand) Run(env *environment) error {
	typ, err := pointcloud.ParseType(c.FieldType)
	if err != nil {
		return wrongCall{err}
	}
	if err := checkOutputs(c.Out, c.Picture, c.Frames); err != nil {
		return err
	}
	var options []models.Option
	if c.PastSweeps != nil {
		options = append(options, models.WithPastSweeps(*c.PastSweeps))
	}
	stream, info, err := c.open(env, c.Model, options...)
	if err != nil {
		return err
	}
	if c.Model == "" {
		env.notef("%s Choose another with --model.", demoNotice)
	}
	done := c.detectAll(env, stream, info, framefile.Options{
		Columns:   pointcloud.Columns{Names: c.Fields, Type: typ},
		NeedCloud: info.Lidar, NoCloud: !info.Lidar && c.Picture == "", NoCameras: info.Cameras == 0 && c.Picture == "",
	})
	if err := c.write(env, done.frames); err != nil {
		return err
	}
	if done.failures > 0 && len(c.Frames) > 1 {
		return fmt.Errorf("%d of %d frames failed", done.failures, len(c.Frames))
	}
	return cmp.Or(done.lastErr, env.ctx.Err())
}

type detections struct {
	frames   []frameBoxes
	failures int
	lastErr  error
}

// detectAll goes on past a frame that fails. It reads each frame while the one before it runs.
func (c *detectCommand) detectAll(env *environment, stream *models.Stream, info models.Info, reading framefile.Options) (done detections) {
	type loaded struct {
		frame *models.Frame
		err   error
	}
	ahead := make(chan loaded, 1)
	read := func(path string) {
		frame, err := framefile.Read(path, reading)
		ahead <- loaded{frame, err}
	}
	go read(c.Frames[0])
	bar := newProgress(env, len(c.Frames))
	defer func() { _ = bar.Clear() }()
	var result models.Result
	for i := 0; i < len(c.Frames) && env.ctx.Err() == nil; i++ {
		next := <-ahead
		if i+1 < len(c.Frames) {
			go read(c.Frames[i+1])
		}
		err := next.err
		if err == nil {
			err = stream.Detect(env.ctx, next.frame, &result)
		}
		if err == nil {
			done.frames = append(done.frames, boxesOf(next.frame, &result))
			if d := result.Dropped; d.Points+d.Voxels > 0 {
				_ = bar.Clear()
				env.notef("%s: %d points and %d voxels beyond the model's caps were dropped", c.Frames[i], d.Points, d.Voxels)
			}
			err = c.draw(i, next.frame, result.Boxes, info)
		}
		if errors.Is(err, pointcloud.ErrFields) {
			err = fmt.Errorf("%w: for instance --fields x,y,z,intensity,ring (nuScenes) or --fields x,y,z,reflectance (KITTI)", err)
		}
		if err != nil && env.ctx.Err() == nil {
			if done.failures, done.lastErr = done.failures+1, err; len(c.Frames) > 1 {
				_ = bar.Clear()
				env.notef("%v", err)
			}
		}
		_ = bar.Add(1)
	}
	return done
}

// newProgress draws a bar on a terminal. In a log it is redrawn only now and then.
func newProgress(env *environment, frames int) *progressbar.ProgressBar {
	const longRun = 20
	file, ok := env.stderr.(*os.File)
	interval, shown := 10*time.Second, frames >= longRun
	if ok && term.IsTerminal(int(file.Fd())) {
		interval, shown = 100*time.Millisecond, frames > 1
	}
	return progressbar.NewOptions(frames, progressbar.OptionSetWriter(env.stderr), progressbar.OptionSetVisibility(shown),
		progressbar.OptionThrottle(interval), progressbar.OptionShowCount(), progressbar.OptionShowIts(), progressbar.OptionSetItsString("frames"))
}

func (c *detectCommand) draw(i int, frame *models.Frame, boxes []models.Box, info models.Info) error {
	if c.Picture == "" {
		return nil
	}
	path, options := c.Picture, render.Options{Title: info.Name}
	if len(c.Frames) > 1 {
		ending := filepath.Ext(path)
		path = fmt.Sprintf("%s-%0*d%s", strings.TrimSuffix(path, ending), len(strconv.Itoa(len(c.Frames))), i+1, ending)
	}
	if slices.ContainsFunc(frame.Cameras, func(camera models.Camera) bool { return filepath.Clean(camera.Source) == filepath.Clean(path) }) {
		return fmt.Errorf("%s is both an input and an output", path)
	}
	if c.Model == "" {
		boxes, options = c.confident(boxes), demoPicture
	}
	options.Subtitle = filepath.Join(filepath.Base(filepath.Dir(frame.Source)), filepath.Base(frame.Source))
	file, err := pictureFile(path, frame, boxes, options)
	if err != nil {
		return err
	}
	return writeFiles(file)
}

// write leaves an earlier file alone if no frame succeeded.
func (c *detectCommand) write(env *environment, frames []frameBoxes) error {
	if len(frames) == 0 {
		return nil
	}
	file, err := boxesFile(c.Out, frames...)
	if err != nil {
		return err
	}
	if c.Out == "" {
		_, err = env.stdout.Write(file.data)
		return err
	}
	return writeFiles(file)
}
