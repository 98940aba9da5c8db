package framefile

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strconv"

	"github.com/bevrt/bevrt/loaders/pointcloud"
	"github.com/bevrt/bevrt/loaders/tensorfile"
	"github.com/bevrt/bevrt/models"
	"github.com/bevrt/bevrt/tensor"
)

// pictureName matches names such as 0-FRONT.jpg: a camera's place in the matrices, and its name.
var pictureName = regexp.MustCompile(`(?i)^(\d+)-(.+)\.(jpe?g|png)$`)

// readFolder reads NVIDIA's layout. Its lidar2image.tensor follows from the two matrices that are
// read, and its img_aug_matrix.tensor from the model, so neither is needed.
func readFolder(frame *models.Frame, dir string, options Options) (err error) {
	points := filepath.Join(dir, "points.tensor")
	if !exists(points) {
		return errors.New("the folder has neither frame.json nor points.tensor; to read the files in it, name them")
	}
	if !options.NoCloud {
		if frame.Cloud, err = pointcloud.Read(points, options.Columns); err != nil {
			return err
		}
	}
	if options.NoCameras || !exists(filepath.Join(dir, "camera2lidar.tensor")) && !exists(filepath.Join(dir, "camera_intrinsics.tensor")) {
		return nil
	}
	if frame.Cameras, err = readCalibration(dir); err != nil {
		return err
	}
	entries, err := os.ReadDir(dir)
	if err != nil {
		return err
	}
	for _, entry := range entries {
		match := pictureName.FindStringSubmatch(entry.Name())
		if match == nil {
			continue
		}
		i, err := strconv.Atoi(match[1])
		if err != nil || i >= len(frame.Cameras) || frame.Cameras[i].Source != "" {
			return fmt.Errorf("%s is one picture too many for the %d calibrated cameras", entry.Name(), len(frame.Cameras))
		}
		frame.Cameras[i].Name, frame.Cameras[i].Source = match[2], filepath.Join(dir, entry.Name())
	}
	for i, c := range frame.Cameras {
		if c.Source == "" {
			return fmt.Errorf("camera %d is missing: there is no %[1]d-NAME.jpg or %[1]d-NAME.png", i)
		}
	}
	return nil
}

func readCalibration(dir string) ([]models.Camera, error) {
	poses, err := readMatrices(filepath.Join(dir, "camera2lidar.tensor"))
	if err != nil {
		return nil, err
	}
	lenses, err := readMatrices(filepath.Join(dir, "camera_intrinsics.tensor"))
	if err != nil {
		return nil, err
	}
	if len(poses) != len(lenses) {
		return nil, fmt.Errorf("camera2lidar.tensor has %d cameras, but camera_intrinsics.tensor has %d", len(poses), len(lenses))
	}
	cameras := make([]models.Camera, len(poses))
	for i := range cameras {
		cameras[i].Intrinsics = topLeft(lenses[i])
		cameras[i].LidarToCamera, _ = poses[i].Inverse()
	}
	return cameras, nil
}

func readMatrices(path string) ([]models.Matrix, error) {
	named, err := tensorfile.Read(path)
	if err != nil {
		return nil, err
	}
	if t := named.Tensor; t.Rank() < 3 || t.Dim(-1) != 4 || t.Dim(-2) != 4 || t.Size() != 16*t.Dim(-3) {
		return nil, fmt.Errorf("%s holds %v, want [1,cameras,4,4]", path, t)
	}
	matrices := tensor.Cast[models.Matrix](tensor.Values[float64](named.Tensor))
	for i, m := range matrices {
		if _, ok := m.Inverse(); !ok {
			return nil, fmt.Errorf("%s: the matrix of camera %d is singular, or its last row is not 0, 0, 0, 1", path, i)
		}
	}
	return matrices, nil
}
