package framefile

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/bevrt/bevrt/loaders/pointcloud"
	"github.com/bevrt/bevrt/models"
)

// description is a frame.json. Other keys, such as annotations, are passed over.
type description struct {
	Scene     string   `json:"scene_token"`
	Timestamp *float64 `json:"timestamp"`
	Pose      matrix   `json:"ego2global"`
	Lidar     struct {
		Points string   `json:"points"`
		Fields []string `json:"fields"`
		Type   string   `json:"dtype"`
		ToEgo  matrix   `json:"lidar2ego"`
	} `json:"lidar"`
	Cameras []struct {
		Name       string `json:"name"`
		Image      string `json:"image"`
		Intrinsics matrix `json:"cam2img"`
		FromLidar  matrix `json:"lidar2cam"`
		ToEgo      matrix `json:"cam2ego"`
	} `json:"cameras"`
	Bus *struct {
		Acceleration vector `json:"acceleration"`
		RotationRate vector `json:"rotation_rate"`
		Velocity     vector `json:"velocity"`
		Orientation  vector `json:"orientation"`
	} `json:"can_bus"`
}

// These hold pointers and slices because the JSON decoder reads null as 0 and pads a short array.
type (
	vector []*float64
	matrix []vector
)

func (v vector) copyTo(values []float64) bool {
	if len(v) != len(values) || slices.Contains(v, nil) {
		return false
	}
	for i := range v {
		values[i] = *v[i]
	}
	return true
}

// parse fills in the top left of the identity. An absent matrix is zero.
func (m matrix) parse(key string, sizes ...int) (models.Matrix, error) {
	if m == nil {
		return models.Matrix{}, nil
	}
	parsed, ok := models.Identity, slices.Contains(sizes, len(m))
	for i, row := range m {
		ok = ok && row.copyTo(parsed[i][:len(m)])
	}
	if !ok {
		return parsed, fmt.Errorf("%s must be %d rows of %[2]d numbers", key, sizes[0])
	}
	if _, ok := parsed.Inverse(); !ok {
		return parsed, fmt.Errorf("%s is singular, or its last row is not 0, 0, 0, 1", key)
	}
	return parsed, nil
}

func readJSON(frame *models.Frame, path string, options Options) error {
	data, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	d, err := decodeJSON(data, frame)
	if err != nil {
		return err
	}
	if options.NoCameras {
		frame.Cameras = nil
	}
	for i := range frame.Cameras {
		frame.Cameras[i].Source = beside(path, frame.Cameras[i].Source)
	}
	if options.NeedCloud && d.Lidar.Points == "" {
		return errors.New("lidar.points is missing, and the model needs a point cloud")
	}
	if options.NoCloud || d.Lidar.Points == "" {
		return nil
	}
	columns := options.Columns
	if d.Lidar.Fields != nil {
		columns.Names = d.Lidar.Fields
	}
	if d.Lidar.Type != "" {
		if columns.Type, err = pointcloud.ParseType(d.Lidar.Type); err != nil {
			return err
		}
	}
	frame.Cloud, err = pointcloud.Read(beside(path, d.Lidar.Points), columns)
	return err
}

func beside(path, name string) string {
	if filepath.IsAbs(name) {
		return name
	}
	return filepath.Join(filepath.Dir(path), name)
}

// decodeJSON fills in all of a frame but its cloud and its pictures.
func decodeJSON(data []byte, frame *models.Frame) (*description, error) {
	var d description
	if err := json.Unmarshal(bytes.TrimPrefix(data, []byte("\ufeff")), &d); err != nil {
		if wrong, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
			return nil, fmt.Errorf("%s cannot be a JSON %s", cmp.Or(wrong.Field, "a frame"), wrong.Value)
		}
		return nil, fmt.Errorf("it is not JSON in UTF-8: %w", err)
	}
	if d.Lidar.Points == "" && len(d.Cameras) == 0 {
		return nil, errors.New("it has neither lidar.points nor cameras")
	}
	var poseErr, lidarErr error
	frame.Scene = d.Scene
	frame.EgoToWorld, poseErr = d.Pose.parse("ego2global", 4)
	frame.LidarToEgo, lidarErr = d.Lidar.ToEgo.parse("lidar2ego", 4)
	return &d, cmp.Or(poseErr, lidarErr, d.readTime(frame), d.readBus(frame), d.readCameras(frame))
}

func (d *description) readTime(frame *models.Frame) error {
	if d.Timestamp == nil {
		return nil
	}
	const latest = 1e11 // in the year 5138; a larger number counts in some finer unit
	if math.Abs(*d.Timestamp) > latest {
		return fmt.Errorf("timestamp is %.0f, want seconds", *d.Timestamp)
	}
	frame.Time = time.UnixMicro(int64(math.Round(*d.Timestamp * 1e6)))
	return nil
}

func (d *description) readBus(frame *models.Frame) error {
	if d.Bus == nil {
		return nil
	}
	bus := new(models.Bus)
	if !d.Bus.Acceleration.copyTo(bus.Acceleration[:]) || !d.Bus.RotationRate.copyTo(bus.RotationRate[:]) || !d.Bus.Velocity.copyTo(bus.Velocity[:]) ||
		d.Bus.Orientation != nil && !d.Bus.Orientation.copyTo(bus.Orientation[:]) {
		return errors.New("can_bus must have 3 numbers each for acceleration, rotation_rate and velocity, and may have 4 for orientation")
	}
	frame.Bus = bus
	return nil
}

func (d *description) readCameras(frame *models.Frame) error {
	for i, c := range d.Cameras {
		lens, lensErr := c.Intrinsics.parse("cam2img", 3, 4)
		fromLidar, lidarErr := c.FromLidar.parse("lidar2cam", 4)
		toEgo, egoErr := c.ToEgo.parse("cam2ego", 4)
		if fromEgo, ok := toEgo.Inverse(); ok && c.FromLidar == nil {
			fromLidar = fromEgo.Mul(frame.LidarToEgo)
		}
		err := cmp.Or(lensErr, lidarErr, egoErr)
		switch {
		case err != nil:
		case c.Image == "" || c.Intrinsics == nil || fromLidar == (models.Matrix{}):
			err = errors.New("it needs image, cam2img and lidar2cam, or cam2ego and lidar2ego in place of the last")
		case lens[0][3] != 0 || lens[1][3] != 0 || lens[2][3] != 0:
			err = errors.New("cam2img has a translation: move it into lidar2cam")
		}
		if err != nil {
			return fmt.Errorf("camera %s: %w", cmp.Or(c.Name, fmt.Sprint(i)), err)
		}
		frame.Cameras = append(frame.Cameras, models.Camera{Name: c.Name, Source: c.Image, Intrinsics: topLeft(lens), LidarToCamera: fromLidar})
	}
	return nil
}

func topLeft(m models.Matrix) [3][3]float64 {
	return [3][3]float64{[3]float64(m[0][:]), [3]float64(m[1][:]), [3]float64(m[2][:])}
}
