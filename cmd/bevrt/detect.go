package main

import (
	"cmp"
	"errors"
	"fmt"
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
	"github.com/bevrt/bevrt/models/framefile"
	"github.com/bevrt/bevrt/models/render"
)

type detectCommand struct {
	Frames     []string `arg:"" name:"frame" help:"Point clouds, frame.json files or folders like NVIDIA's example-data, in the order of time."`
	Model      string   `placeholder:"DIR" help:"A BEVFusion or BEVFormer folder, or an .onnx file in it (default: the demo model)."`
	Picture    string   `placeholder:"bev.png" help:"Draw the boxes. Several frames give bev-1.png, bev-2.png and so on."`
	Fields     []string `placeholder:"x,y,z,..." help:"Name the values of a point, for a file that does not: x, y, z, intensity, reflectance and time_lag are read."`
	FieldType  string   `default:"float32" placeholder:"TYPE" help:"The type of a .bin file's values (default: float32)."`
	PastSweeps *int     `placeholder:"N" help:"Add this many earlier clouds to each, if frames have times and poses (default: the model's own)."`
	Profile    bool     `help:"Print the median time of each stage to standard error."`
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
	stream.Profile(c.Profile)
	done := c.detectAll(env, stream, info, framefile.Options{
		Columns:   pointcloud.Columns{Names: c.Fields, Type: typ},
		NeedCloud: info.Lidar, NoCloud: !info.Lidar && c.Picture == "", NoCameras: info.Cameras == 0 && c.Picture == "",
	})
	if err := c.write(env, done.frames); err != nil {
		return err
	}
	if c.Profile {
		var report table
		done.times.list(&report)
		_ = report.print(env.stderr)
	}
	if done.failures > 0 && len(c.Frames) > 1 {
		return fmt.Errorf("%d of %d frames failed", done.failures, len(c.Frames))
	}
	return cmp.Or(done.lastErr, env.ctx.Err())
}

type detections struct {
	frames   []frameBoxes
	times    stageTimes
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
		switch {
		case i+1 == len(c.Frames):
		case c.Profile: // reading would take cores from the stages
			read(c.Frames[i+1])
		default:
			go read(c.Frames[i+1])
		}
		err := next.err
		if err == nil {
			err = stream.Detect(env.ctx, next.frame, &result)
		}
		if err == nil {
			done.frames = append(done.frames, boxesOf(next.frame, &result))
			done.times.add(&result)
			if d := result.Dropped; d.Points+d.Voxels > 0 {
				_ = bar.Clear()
				env.notef("%s: %d points and %d voxels beyond the model's caps were dropped", c.Frames[i], d.Points, d.Voxels)
			}
			err = c.draw(i, next.frame, result.Boxes, info)
		}
		if errors.Is(err, pointcloud.ErrFields) {
			err = fmt.Errorf("%w: give --fields x,y,z,intensity,ring (nuScenes), --fields x,y,z,reflectance (KITTI) or your own, and --field-type unless it is float32", err)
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
	if c.Model == "" {
		boxes, options = c.confident(boxes), demoPicture
	}
	if len(c.Frames) > 1 { // one scale for all, so that they make a film
		options.Reach = max(-info.Min[0], -info.Min[1], info.Max[0], info.Max[1])
		ending := filepath.Ext(path)
		path = fmt.Sprintf("%s-%0*d%s", strings.TrimSuffix(path, ending), len(strconv.Itoa(len(c.Frames))), i+1, ending)
	}
	if slices.ContainsFunc(frame.Cameras, func(camera models.Camera) bool { return filepath.Clean(camera.Source) == filepath.Clean(path) }) {
		return fmt.Errorf("%s is both an input and an output", path)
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
