package models

import (
	"cmp"
	"errors"
	"fmt"
	"image"
	"image/draw"
	"math"
	"time"

	"github.com/bevrt/bevrt/loaders/pointcloud"
	"github.com/bevrt/bevrt/plugins/camera"
	"github.com/bevrt/bevrt/plugins/lidar"
	"github.com/bevrt/bevrt/tensor"
)

// Frame is what the sensors saw at one moment. A detector reads the parts that its model needs,
// where they lie, and only until Detect returns.
type Frame struct {
	// Source names the frame in errors.
	Source string
	// Cloud is in the lidar's frame, as the boxes will be.
	Cloud   pointcloud.Cloud
	Cameras []Camera

	// Time and EgoToWorld let a [Stream] join the frame to the ones before it. Without them, or
	// when Scene changes, it starts afresh.
	Time       time.Time
	EgoToWorld Matrix
	Scene      string
	// LidarToEgo is the lidar's place on the vehicle. Zero stands for the identity.
	LidarToEgo Matrix
	// Bus is optional, and only BEVFormer reads it. Without it, motion comes from the poses.
	Bus *Bus
}

// MaxCameras is the limit on a rig.
const MaxCameras = 64

// Bus is the vehicle's own measure of its motion, along its own axes.
type Bus struct {
	Acceleration [3]float64 // m/s², gravity included
	RotationRate [3]float64 // rad/s
	Velocity     [3]float64 // m/s
	// Orientation is the pose's quaternion as it was recorded: w, x, y, z. It may be left zero.
	Orientation [4]float64
}

// Camera is an undistorted picture and its calibration.
type Camera struct {
	// Name is matched to the model's rig, in any letter case and with or without "CAM_". If no
	// camera has one, they are taken in order.
	Name string
	// Source names the picture in errors.
	Source string
	Image  Image
	// Intrinsics is the matrix K, in pixels of Image.
	Intrinsics [3][3]float64
	// LidarToCamera leads to axes with x to the right, y down and z ahead.
	LidarToCamera Matrix
}

// LidarToImage takes a point to (u·d, v·d, d), where (u, v) is its pixel and d its depth.
func (c *Camera) LidarToImage() Matrix {
	lens := Identity
	for i, row := range c.Intrinsics {
		copy(lens[i][:], row[:])
	}
	return lens.Mul(c.LidarToCamera)
}

// Image is a picture with a byte for each sample, described as a ROS Image message describes it.
type Image struct {
	Pix           []byte
	Width, Height int
	// Stride is the number of bytes from one row to the next. Zero means no padding.
	Stride   int
	Encoding Encoding
}

// Encoding is the order of a pixel's samples. Its values are those of ROS.
type Encoding string

// The encodings. Alpha is ignored, and the empty Encoding is RGB.
const (
	RGB  Encoding = "rgb8"
	BGR  Encoding = "bgr8"
	RGBA Encoding = "rgba8"
	BGRA Encoding = "bgra8"
	Mono Encoding = "mono8"
)

var formats = map[Encoding]camera.Format{
	RGB: {PixelStep: 3, Channels: [3]int32{0, 1, 2}}, RGBA: {PixelStep: 4, Channels: [3]int32{0, 1, 2}},
	BGR: {PixelStep: 3, Channels: [3]int32{2, 1, 0}}, BGRA: {PixelStep: 4, Channels: [3]int32{2, 1, 0}},
	Mono: {PixelStep: 1},
}

// ImageOf describes a decoded picture. It shares the memory of an RGBA, NRGBA or Gray one, and
// converts any other, such as a JPEG's YCbCr.
func ImageOf(picture image.Image) Image {
	size := picture.Bounds().Size()
	switch p := picture.(type) {
	case *image.RGBA:
		return Image{p.Pix, size.X, size.Y, p.Stride, RGBA}
	case *image.NRGBA:
		return Image{p.Pix, size.X, size.Y, p.Stride, RGBA}
	case *image.Gray:
		return Image{p.Pix, size.X, size.Y, p.Stride, Mono}
	}
	converted := image.NewRGBA(picture.Bounds())
	draw.Draw(converted, converted.Rect, picture, converted.Rect.Min, draw.Src)
	return ImageOf(converted)
}

// Format checks the picture, and says where its red, green and blue samples lie.
func (m *Image) Format() (camera.Format, error) {
	format, ok := formats[cmp.Or(m.Encoding, RGB)]
	if !ok {
		return format, fmt.Errorf("the encoding is %q, want rgb8, bgr8, rgba8, bgra8 or mono8", m.Encoding)
	}
	if min(m.Width, m.Height) <= 0 || max(m.Width, m.Height) > camera.MaxSide || int(int32(m.Stride)) != m.Stride {
		return format, fmt.Errorf("the picture is %d×%d with a stride of %d, want 1 to %d pixels a side", m.Width, m.Height, m.Stride, camera.MaxSide)
	}
	format.RowStep = cmp.Or(int32(m.Stride), int32(m.Width)*format.PixelStep)
	return format, format.Check(m.Width, m.Height, len(m.Pix))
}

// Layout checks a cloud, and says where its points lie and what brings its intensities to 0..255.
func Layout(c *pointcloud.Cloud) (layout lidar.Layout, gain float32, err error) {
	if min(c.Width, c.Height, c.PointStep, c.RowStep) < 0 || max(c.Width, c.Height, c.PointStep, c.RowStep) > math.MaxInt32 ||
		max(c.Len(), c.Width*c.PointStep, len(c.Data)) > math.MaxInt32 {
		return layout, 0, errors.New("the cloud's sizes must lie between 0 and 2 GiB")
	}
	if c.Len() == 0 {
		return layout, 1, nil
	}
	layout = lidar.Layout{Count: int32(c.Len()), Width: int32(c.Width), PointStep: int32(c.PointStep), RowStep: int32(c.Width * c.PointStep)}
	if c.Height > 1 && c.RowStep != 0 {
		layout.RowStep = int32(c.RowStep)
	}
	names, gain := [...]string{pointcloud.X, pointcloud.Y, pointcloud.Z, pointcloud.Intensity, pointcloud.TimeLag}, float32(1)
	if _, ok := c.Field(pointcloud.Intensity); !ok {
		names[lidar.Intensity], gain = pointcloud.Reflectance, 255
	}
	for i, name := range names {
		field, ok := c.Field(name)
		if !ok && i <= lidar.Z {
			return layout, 0, fmt.Errorf("the cloud has no field %q", name)
		}
		if ok && (!tensor.Numbers.Has(field.Type) || field.Offset < 0 || field.Offset > c.PointStep-field.Type.Size()) {
			return layout, 0, fmt.Errorf("field %q (%v at byte %d) is not a number within a point of %d bytes", name, field.Type, field.Offset, c.PointStep)
		}
		layout.Fields[i] = lidar.Field{Offset: int32(field.Offset), Type: int32(field.Type)}
	}
	if err := layout.Check(len(c.Data)); err != nil {
		return layout, 0, fmt.Errorf("the cloud is cut off or wrongly described: %w", err)
	}
	return layout, gain, nil
}
