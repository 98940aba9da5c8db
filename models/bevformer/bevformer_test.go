package bevformer

import (
	"cmp"
	"context"
	"math"
	"slices"
	"testing"
	"time"

	"github.com/bevrt/bevrt/internal/boxtest"
	"github.com/bevrt/bevrt/models"
	"github.com/bevrt/bevrt/models/internal/assemble"
	"github.com/bevrt/bevrt/models/internal/probe"
	"github.com/bevrt/bevrt/tensor"
)

const dir = "../../testdata/bevformer-micro/"

var tolerance = tensor.Tolerance{Abs: 2e-3, Rel: 1e-3}

// frames returns the reference's two: the second is 4.5 m on, and turned left.
func frames(t *testing.T) (first, second *models.Frame) {
	t.Helper()
	first = probe.Frame(t, dir+"frame")
	first.Bus = &models.Bus{Acceleration: [3]float64{0.3, 0.2, 9.8}, RotationRate: [3]float64{0.01, -0.02, 0.1}, Velocity: [3]float64{9}}
	second = new(*first)
	turn := math.Atan2(31, 480)
	second.Time = first.Time.Add(time.Second / 2)
	second.EgoToWorld = first.EgoToWorld.Mul(heading(turn, 4.5*math.Cos(turn/2), 4.5*math.Sin(turn/2)))
	return first, second
}

func heading(yaw, x, y float64) models.Matrix {
	return models.Pose([3]float64{x, y}, [4]float64{math.Cos(yaw / 2), 0, 0, math.Sin(yaw / 2)})
}

func TestPreparedInputsMatchTheReference(t *testing.T) {
	p := probe.Open(t, pipeline, dir)
	first, second := frames(t)
	want := probe.Set(t, dir+"test_data_set_0")
	boxtest.Match(t, p.Run(first).Boxes, decoded(want), 2e-3)
	p.Expect("PrepareImages", want["image"], tolerance)
	for _, name := range []string{usePreviousInput, busInput, projectionsInput, mapOutput} {
		p.Expect(name, want[name], tolerance)
	}
	written := p.Tensors[mapOutput]

	want = probe.Set(t, dir+"test_data_set_1")
	p.Run(second)
	for _, name := range []string{previousInput, usePreviousInput, busInput, projectionsInput} {
		p.Expect(name, want[name], tolerance)
	}
	if p.Tensors[previousInput] != written {
		t.Error("the map was copied on its way back in")
	}
}

// decoded applies the published decoding to PyTorch's outputs.
func decoded(set map[string]*tensor.Tensor) (boxes []models.Box) {
	logits, codes := tensor.Data[float32](set["outputs_classes"]), tensor.Data[float32](set["outputs_coords"])
	last := set["outputs_classes"].Dim(2) * 10
	exp := func(v float32) float32 { return float32(math.Exp(float64(v))) }
	for i := len(logits) - last; i < len(logits); i++ {
		c := codes[i/10*10:]
		boxes = append(boxes, models.Box{
			Label: assemble.NuScenes().Classes[i%10], Score: 1 / (1 + exp(-logits[i])), Center: [3]float32{c[0], c[1], c[4]},
			Size: [3]float32{exp(c[3]), exp(c[2]), exp(c[5])}, Yaw: float32(-math.Atan2(float64(c[6]), float64(c[7])) - math.Pi/2), Velocity: [2]float32(c[8:]),
		})
	}
	slices.SortFunc(boxes, func(a, b models.Box) int { return cmp.Compare(b.Score, a.Score) })
	return boxes[:300]
}

func TestThePastIsKeptOrForgotten(t *testing.T) {
	p := probe.Open(t, pipeline, dir)
	first, second := frames(t)
	alone := p.Run(second).Boxes
	p.Run(first)
	joined := p.Run(second).Boxes
	if slices.Equal(alone, joined) {
		t.Fatal("the previous frame changed nothing")
	}
	cancelled, cancel := context.WithCancel(t.Context())
	cancel()
	fail := func(ctx context.Context, want string, spoil func(*models.Frame)) func(*models.Frame) {
		return func(next *models.Frame) {
			bad := *next
			bad.Time, bad.Cameras = first.Time.Add(time.Second/4), slices.Clone(next.Cameras)
			spoil(&bad)
			probe.Refused(t, p.Detect(ctx, &bad, new(models.Result)), want)
		}
	}
	for name, c := range map[string]struct {
		between func(next *models.Frame)
		want    []models.Box
	}{
		"a missing camera": {fail(t.Context(), "missing", func(f *models.Frame) { f.Cameras = f.Cameras[1:] }), joined},
		"a bad bus":        {fail(t.Context(), "not finite", func(f *models.Frame) { f.Bus = &models.Bus{Velocity: [3]float64{math.NaN()}} }), joined},
		"a cancelled run":  {fail(cancelled, "canceled", func(*models.Frame) {}), joined},
		"a new scene":      {func(f *models.Frame) { f.Scene = "another" }, alone},
		"a gap":            {func(f *models.Frame) { f.Time = f.Time.Add(2 * time.Second) }, alone},
		"no time":          {func(f *models.Frame) { f.Time = time.Time{} }, alone},
		"a reset":          {func(*models.Frame) { p.Reset() }, alone},
	} {
		p.Reset()
		p.Run(first)
		next := *second
		if c.between(&next); !slices.Equal(p.Run(&next).Boxes, c.want) {
			t.Errorf("after %s the boxes are wrong", name)
		}
	}
}

func TestBusFromPoses(t *testing.T) {
	const degree = math.Pi / 180
	before := assemble.Moment{Time: time.Unix(1, 0), Pose: heading(-degree, 10, 20)}
	now := assemble.Moment{Time: time.Unix(3, 0), Pose: heading(90*degree, 10, 26)}
	const w = math.Sqrt2 / 2
	for name, c := range map[string][2]bus{
		"moving": {newBus(&before, &now, nil), {0, 6, 0, w, w, w, w, 0, 0, 9.8, 0, 0, 45.5 * degree, 3, 0, 0, 90 * degree, -269}},
		"first":  {newBus(nil, &before, nil), {3: -0.99996, -0.99996, -0.99996, -0.99996, 9: 9.8, 16: 359 * degree}},
		"recorded": {
			newBus(nil, &now, &models.Bus{Velocity: [3]float64{5}, Orientation: [4]float64{-w, 0, 0, -w}}),
			{3: -w, -w, -w, -w, 13: 5, 16: 90 * degree},
		},
	} {
		if _, err := (tensor.Tolerance{Abs: 1e-5}).Compare(tensor.Vector(c[0][:]...), tensor.Vector(c[1][:]...)); err != nil {
			t.Errorf("%s: %v", name, err)
		}
	}
}

func TestParametersAreHeldToTheModel(t *testing.T) {
	for text, want := range map[string]string{
		"class_names: [car, bus]": "class_names",
		"raw_image_height: 1600":  "do not pad to the model's 96×64",
		"camera_names: [front]":   "lists 1 cameras",
		"voxel_size: [1, 1, 1]":   "no parameter",
	} {
		_, err := Open(probe.Copy(t, dir, map[string]string{"bevrt.yaml": text}))
		probe.Refused(t, err, want)
	}
}
