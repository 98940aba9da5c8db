package detect_test

import (
	"errors"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/bevrt/bevrt"
	"github.com/bevrt/bevrt/models"
	"github.com/bevrt/bevrt/models/detect"
	"github.com/bevrt/bevrt/models/internal/probe"
)

const testdata = "../../testdata/"

// eachFamily opens every kind of folder with a frame for it.
func eachFamily(t *testing.T, test func(t *testing.T, d *models.Detector, frame *models.Frame), options ...models.Option) {
	t.Helper()
	for name, c := range map[string][2]string{
		"BEVFormer":                            {"bevformer-micro", "frame"},
		"BEVFusion (NVIDIA, camera and lidar)": {"bevfusion-nvidia-micro", "example-data"},
		"BEVFusion (Autoware, lidar)":          {"bevfusion-autoware-micro", "example-data/points.tensor"},
	} {
		t.Run(c[0], func(t *testing.T) {
			d, err := detect.Open(testdata+c[0], options...)
			probe.Must(t, err)
			defer func() { probe.Must(t, d.Close()) }()
			if d.Info().Name != name {
				t.Errorf("the folder was taken for %s", d.Info().Name)
			}
			test(t, d, probe.Frame(t, testdata+c[0]+"/"+c[1]))
		})
	}
}

func TestOtherFoldersAreRefused(t *testing.T) {
	for path, want := range map[string]string{
		t.TempDir():          "no .onnx file",
		testdata + "nowhere": "nowhere",
		probe.Copy(t, testdata+"bevformer-micro", map[string]string{"other.onnx": "x"}): "several models",
		probe.Copy(t, testdata+"bevformer-micro", map[string]string{"model.onnx": "x"}): "model.onnx",
		testdata + "bevfusion-nvidia-micro/boxes.json":                                  "boxes.json",
	} {
		_, err := detect.Open(path)
		probe.Refused(t, err, want)
	}
}

func TestAWarmStreamAllocatesNothing(t *testing.T) {
	eachFamily(t, func(t *testing.T, d *models.Detector, frame *models.Frame) {
		stream, err := d.NewStream()
		probe.Must(t, err)
		var result models.Result
		points := frame.Cloud.Width
		if frame.EgoToWorld, frame.Time = models.Identity, time.Unix(1, 0); points > 0 {
			frame.Cloud.Fields = frame.Cloud.Fields[:4] // with no time lag, so that sweeps are kept
		}
		next := func() {
			frame.Time = frame.Time.Add(time.Second / 10)
			probe.Must(t, stream.Detect(t.Context(), frame, &result))
		}
		for range 4 {
			next()
		}
		if allocations := testing.AllocsPerRun(10, func() { frame.Cloud.Width -= points / 20; next() }); allocations > 0 || len(result.Boxes) == 0 {
			t.Errorf("a frame took %v allocations and gave %d boxes", allocations, len(result.Boxes))
		}
	})
}

func TestDetectorsAreSharedAndForgetful(t *testing.T) {
	eachFamily(t, func(t *testing.T, d *models.Detector, frame *models.Frame) {
		want, err := d.Detect(t.Context(), frame)
		probe.Must(t, err)
		var group sync.WaitGroup
		for i := range 4 {
			later := *frame
			later.Time = frame.Time.Add(time.Duration(i) * time.Millisecond)
			group.Go(func() {
				if got, err := d.Detect(t.Context(), &later); err != nil || !slices.Equal(got.Boxes, want.Boxes) {
					t.Errorf("another goroutine got other boxes: %v", err)
				}
			})
		}
		group.Wait()
		probe.Must(t, d.Close())
		if _, err := d.Detect(t.Context(), frame); !errors.Is(err, bevrt.ErrClosed) {
			t.Errorf("after Close the error is %v", err)
		}
	})
}

func TestStagesDivideTheRun(t *testing.T) {
	eachFamily(t, func(t *testing.T, d *models.Detector, frame *models.Frame) {
		stream, err := d.NewStream()
		probe.Must(t, err)
		stream.Profile(true)
		var result models.Result
		for range 2 {
			probe.Must(t, stream.Detect(t.Context(), frame, &result))
		}
		left := result.Run
		for _, stage := range result.Stages {
			left -= stage.Elapsed
		}
		if len(result.Stages) < 4 || result.Stages[len(result.Stages)-1].Name != "decode" || left < 0 {
			t.Errorf("a run of %v has the stages %v", result.Run, result.Stages)
		}
	})
}
