package main

import (
	"embed"
	"fmt"
	"io/fs"
	"math"
	"slices"
	"time"

	"github.com/bevrt/bevrt/loaders/pointcloud"
	"github.com/bevrt/bevrt/models"
	"github.com/bevrt/bevrt/models/bevfusion"
	"github.com/bevrt/bevrt/models/render"
)

var (
	//go:embed demo/*.onnx demo/*.yaml
	demoModel embed.FS
	//go:embed demo/scene.pcd.bin
	demoScene []byte
)

const demoNotice = "The demo model is small and was trained on simulated sweeps only: it is not for driving."

// The demo model cannot tell front from back, and below demoScore it takes clutter for objects.
var demoPicture = render.Options{Title: "BEVFusion demo model", NoHeadings: true}

const demoScore = 0.3

func openDemo(options []models.Option) (*models.Detector, error) {
	folder, err := fs.Sub(demoModel, "demo")
	if err != nil {
		return nil, err
	}
	return bevfusion.OpenFS(folder, options...)
}

// confident returns the demo model's boxes that are worth showing, unless the user has set the bar.
func (f *detectorFlags) confident(boxes []models.Box) []models.Box {
	if i := slices.IndexFunc(boxes, func(b models.Box) bool { return b.Score < demoScore }); i >= 0 && f.MinScore == nil {
		return boxes[:i]
	}
	return boxes
}

type demoCommand struct {
	Picture string `default:"bevrt-demo.png" placeholder:"bev.png" help:"Where to draw the boxes (default: ${default})."`
	detectorFlags
}

func (c *demoCommand) Run(env *environment) error {
	if err := checkOutputs(c.Out, c.Picture, nil); err != nil {
		return err
	}
	start := time.Now()
	stream, _, err := c.open(env, "")
	if err != nil {
		return err
	}
	load := time.Since(start)
	frame := &models.Frame{Source: "scene.pcd.bin"}
	if frame.Cloud, err = pointcloud.Decode(frame.Source, demoScene, pointcloud.Columns{}); err != nil {
		return err
	}
	result, times, err := timeDemo(env, stream, frame)
	if err != nil {
		return err
	}
	shown := c.confident(result.Boxes)
	if err := c.write(frame, result, shown); err != nil {
		return err
	}
	var report table
	report.linef("%s\nIt reads yaw modulo 180°, and no velocity.\n", demoNotice)
	listBoxes(&report, shown)
	if hidden := len(result.Boxes) - len(shown); hidden > 0 {
		report.linef("\n%d more score below %v: --min-score 0.1 lists them.", hidden, demoScore)
	}
	report.linef("")
	times.list(&report)
	report.linef("\n%d points on %s; medians of %d warm runs. Loading took %d ms.", frame.Cloud.Len(), c.Device, demoRuns, load.Milliseconds())
	if c.Picture != "" {
		report.linef("The picture is in %s.", plain(c.Picture))
	}
	return report.print(env.stdout)
}

const demoRuns = 5

// timeDemo takes the whole frame's time from runs that are not profiled, since that slows a GPU.
func timeDemo(env *environment, stream *models.Stream, frame *models.Frame) (*models.Result, *stageTimes, error) {
	const warmUps = 2
	result, times := new(models.Result), new(stageTimes)
	for _, profile := range []bool{true, false} {
		stream.Profile(profile)
		delete(times.times, wholeFrame)
		for i := range warmUps + demoRuns {
			if err := stream.Detect(env.ctx, frame, result); err != nil {
				return nil, nil, err
			}
			if i >= warmUps {
				times.add(result)
			}
		}
	}
	return result, times, nil
}

func (c *demoCommand) write(frame *models.Frame, result *models.Result, shown []models.Box) error {
	var files []outputFile
	if c.Picture != "" {
		options := demoPicture
		options.Subtitle = fmt.Sprintf("A simulated sweep: %d points, %d objects", frame.Cloud.Len(), len(shown))
		file, err := pictureFile(c.Picture, frame, shown, options)
		if err != nil {
			return err
		}
		files = append(files, file)
	}
	if c.Out != "" {
		file, err := boxesFile(c.Out, boxesOf(frame, result))
		if err != nil {
			return err
		}
		files = append(files, file)
	}
	return writeFiles(files...)
}

func listBoxes(report *table, boxes []models.Box) {
	report.linef("class\tscore\t     x      y      z\tlength  width height\t yaw")
	for _, b := range boxes {
		report.linef("%s\t%5.2f\t%6.1f %6.1f %6.1f\t%6.1f %6.1f %6.1f\t%3.0f°", b.Label, b.Score, b.Center[0], b.Center[1], b.Center[2],
			b.Size[0], b.Size[1], b.Size[2], math.Mod(math.Round(float64(b.Yaw)*180/math.Pi)+180, 180))
	}
}
