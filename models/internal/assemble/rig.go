package assemble

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/bevrt/bevrt"
	"github.com/bevrt/bevrt/graph"
	"github.com/bevrt/bevrt/models"
	"github.com/bevrt/bevrt/plugins/camera"
	"github.com/bevrt/bevrt/tensor"
)

// Moment is when and where a frame was taken.
type Moment struct {
	Scene string
	Time  time.Time
	Pose  models.Matrix
}

// MomentOf returns a frame's moment, with the vehicle's pose.
func MomentOf(frame *models.Frame) Moment { return Moment{frame.Scene, frame.Time, frame.EgoToWorld} }

// Known reports whether the frame gave both a time and a pose.
func (m *Moment) Known() bool { return !m.Time.IsZero() && m.Pose != (models.Matrix{}) }

// BindBytes points a tensor at data, without allocating.
func BindBytes(t *tensor.Tensor, data []byte) *tensor.Tensor {
	t.Bind(tensor.Uint8, tensor.RowMajor(len(data)), tensor.HostStorage(data))
	return t
}

const formatsInput = "picture_formats"

func pictureInput(i int) string { return "picture_" + strconv.Itoa(i) }

// Pictures adds the inputs that a [Rig] feeds, and returns the prepared images, [cameras,3,H,W].
func (b *Builder) Pictures(p *Params, cameras int, prepare camera.Prepare) (*graph.Value, error) {
	if cameras < 1 || cameras > models.MaxCameras {
		return nil, fmt.Errorf("the model has %d cameras, want 1 to %d", cameras, models.MaxCameras)
	}
	if len(p.CameraNames) > 0 && len(p.CameraNames) != cameras {
		return nil, Mismatch("camera_names lists %d cameras, but the model has %d", len(p.CameraNames), cameras)
	}
	b.Stage = "prepare pictures"
	inputs := []*graph.Value{b.Input(formatsInput, tensor.Int32, cameras, 5)}
	for i := range cameras {
		inputs = append(inputs, b.Input(pictureInput(i), tensor.Uint8, Varies))
	}
	return b.Add(prepare, inputs...), nil
}

// Rig checks a frame's cameras and feeds their pictures.
type Rig struct {
	params  *Params
	names   []string
	pixels  []tensor.Tensor
	formats []camera.Format
	table   *tensor.Tensor
	// LidarToImage has the last frame's projections, in the model's order.
	LidarToImage []models.Matrix
}

// NewRig returns the feeder for [Builder.Pictures].
func NewRig(p *Params, cameras int) *Rig {
	r := &Rig{params: p, pixels: make([]tensor.Tensor, cameras), formats: make([]camera.Format, cameras), LidarToImage: make([]models.Matrix, cameras)}
	r.table = camera.Formats(r.formats)
	for i := range cameras {
		r.names = append(r.names, pictureInput(i))
	}
	return r
}

// Feed binds the pictures in the model's order.
func (r *Rig) Feed(frame *models.Frame, in bevrt.Inputs) error {
	byName := len(r.params.CameraNames) > 0 && slices.ContainsFunc(frame.Cameras, func(c models.Camera) bool { return c.Name != "" })
	if !byName && len(frame.Cameras) != len(r.pixels) {
		return fmt.Errorf("the frame has %d cameras, but the model needs %d", len(frame.Cameras), len(r.pixels))
	}
	for i := range r.pixels {
		at := i
		if byName {
			var err error
			if at, err = find(frame.Cameras, r.params.CameraNames[i]); err != nil {
				return err
			}
		}
		c := &frame.Cameras[at]
		if err := r.take(i, c); err != nil {
			name := cmp.Or(c.Name, strconv.Itoa(at))
			if c.Source != "" {
				name += " (" + c.Source + ")"
			}
			return fmt.Errorf("camera %s: %w", name, err)
		}
		in[r.names[i]] = &r.pixels[i]
	}
	in[formatsInput] = r.table
	return nil
}

func find(cameras []models.Camera, name string) (int, error) {
	bare := func(name string) string {
		if len(name) > 4 && strings.EqualFold(name[:4], "CAM_") {
			return name[4:]
		}
		return name
	}
	matches := func(c models.Camera) bool { return strings.EqualFold(bare(c.Name), bare(name)) }
	at := slices.IndexFunc(cameras, matches)
	if at < 0 {
		return 0, fmt.Errorf("camera %s is missing", name)
	}
	if slices.ContainsFunc(cameras[at+1:], matches) {
		return 0, fmt.Errorf("camera %s appears twice", name)
	}
	return at, nil
}

func (r *Rig) take(i int, c *models.Camera) (err error) {
	if c.Image.Width != r.params.RawWidth || c.Image.Height != r.params.RawHeight {
		return fmt.Errorf("the picture is %d×%d, but the model takes %d×%d", c.Image.Width, c.Image.Height, r.params.RawWidth, r.params.RawHeight)
	}
	if r.formats[i], err = c.Image.Format(); err != nil {
		return err
	}
	if r.params.ChannelOrder == "bgr" {
		slices.Reverse(r.formats[i].Channels[:])
	}
	if !c.LidarToCamera.Rigid() {
		return errors.New("its calibration to the lidar is singular, or not a rotation and a translation")
	}
	r.LidarToImage[i] = c.LidarToImage()
	if _, ok := r.LidarToImage[i].Inverse(); !ok || c.Intrinsics[2] != [3]float64{0, 0, 1} {
		return errors.New("its intrinsic matrix is singular, or its last row is not 0, 0, 1")
	}
	BindBytes(&r.pixels[i], c.Image.Pix[:min(len(c.Image.Pix), c.Image.Height*int(r.formats[i].RowStep))])
	return nil
}
