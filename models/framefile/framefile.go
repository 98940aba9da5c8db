// Package framefile reads frames from disk: a point cloud by itself, a frame.json with the files
// that it names, or a folder in the layout of NVIDIA's example data.
package framefile

import (
	"bytes"
	"cmp"
	"fmt"
	"image"
	_ "image/jpeg" // the two formats of pictures
	_ "image/png"
	"os"
	"path/filepath"
	"strings"
	"sync"

	"github.com/bevrt/bevrt/loaders/pointcloud"
	"github.com/bevrt/bevrt/models"
)

// Options says how to read a frame. The zero value reads all of it.
type Options struct {
	// Columns describes a cloud that does not describe itself.
	Columns pointcloud.Columns
	// NoCloud and NoCameras leave out what is not needed, and with it any fault that it has.
	NoCloud, NoCameras bool
	// NeedCloud makes it an error if the frame names no cloud, which would look like an empty one.
	NeedCloud bool
}

// Description is the file that a folder stands for, if it has one.
const Description = "frame.json"

// Read reads a frame.
func Read(path string, options Options) (*models.Frame, error) {
	info, err := os.Stat(path)
	if err != nil {
		return nil, err
	}
	frame, read := &models.Frame{Source: path}, readFolder
	switch description := filepath.Join(path, Description); {
	case info.IsDir() && exists(description):
		path, read = description, readJSON
	case strings.EqualFold(filepath.Ext(path), ".json"):
		read = readJSON
	case !info.IsDir():
		frame.Cloud, err = pointcloud.Read(path, options.Columns)
		return frame, err
	}
	if err = read(frame, path, options); err == nil {
		err = readPictures(frame.Cameras)
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return frame, nil
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

// readPictures decodes each camera's source, side by side.
func readPictures(cameras []models.Camera) error {
	if len(cameras) > models.MaxCameras {
		return fmt.Errorf("its %d cameras are above the limit of %d", len(cameras), models.MaxCameras)
	}
	errs := make([]error, len(cameras))
	var group sync.WaitGroup
	for i := range cameras {
		group.Go(func() { cameras[i].Image, errs[i] = ReadImage(cameras[i].Source) })
	}
	group.Wait()
	return cmp.Or(errs...)
}

// MaxPixels is the limit on one picture.
const MaxPixels = 1 << 26

// ReadImage decodes a JPEG or PNG file.
func ReadImage(path string) (models.Image, error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return models.Image{}, err
	}
	config, _, err := image.DecodeConfig(bytes.NewReader(data))
	if err != nil {
		return models.Image{}, fmt.Errorf("%s: it is not a JPEG or PNG picture: %w", path, err)
	}
	if config.Width*config.Height > MaxPixels {
		return models.Image{}, fmt.Errorf("%s: %d×%d is above the limit of %d pixels", path, config.Width, config.Height, MaxPixels)
	}
	picture, _, err := image.Decode(bytes.NewReader(data))
	if err != nil {
		return models.Image{}, fmt.Errorf("%s: the picture is cut off or damaged: %w", path, err)
	}
	return models.ImageOf(picture), nil
}
