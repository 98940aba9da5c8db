package main

// #include "glue.h"
import "C"

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"
	"unique"
	"unsafe"

	"github.com/bevrt/bevrt/loaders/pointcloud"
	"github.com/bevrt/bevrt/models"
	"github.com/bevrt/bevrt/models/detect"
	"github.com/bevrt/bevrt/tensor"
)

type detector struct {
	resources
	detector *models.Detector
	labels   []*C.char
}

type stream struct {
	detector *detector
	stream   *models.Stream

	busy   sync.Mutex
	frame  models.Frame
	result models.Result
}

func (s *stream) Close() error {
	if s.stream == nil {
		return nil
	}
	return s.stream.Close()
}

//export bevrt_open_detector
func bevrt_open_detector(folder *C.const_char, options *C.const_options, handle *C.bevrt_handle) C.bevrt_status {
	d := new(detector)
	return call(func() error {
		return open(d, handle, func() error {
			if folder == nil {
				return isNull("the folder")
			}
			settings, err := d.configure(options)
			if err != nil {
				return err
			}
			if d.detector, err = detect.Open(C.GoString(folder), models.WithEngine(settings...)); err != nil {
				return err
			}
			d.closers = append(d.closers, d.detector)
			for _, class := range d.detector.Info().Classes {
				d.labels = append(d.labels, d.keep(class))
			}
			return nil
		})
	})
}

//export bevrt_open_stream
func bevrt_open_stream(detectorHandle C.bevrt_handle, handle *C.bevrt_handle) C.bevrt_status {
	s := new(stream)
	return call(func() error {
		return open(s, handle, func() (err error) {
			if s.detector, err = lookup[detector](detectorHandle, "detector"); err == nil {
				s.stream, err = s.detector.detector.NewStream()
			}
			return err
		})
	})
}

//export bevrt_detect
func bevrt_detect(handle C.bevrt_handle, frame *C.const_frame, boxes *C.bevrt_box, capacity C.size_t, count *C.size_t) C.bevrt_status {
	return call(func() error {
		s, err := lookup[stream](handle, "stream")
		if err != nil {
			return err
		}
		if frame == nil || count == nil {
			return isNull("the frame or the count")
		}
		*count = 0
		room, err := array(boxes, capacity, "the list of boxes")
		if err != nil {
			return err
		}
		s.busy.Lock()
		defer s.busy.Unlock()
		if err := readFrame(&s.frame, frame); err != nil {
			return err
		}
		if err := s.detector.withTimeout(func(ctx context.Context) error { return s.stream.Detect(ctx, &s.frame, &s.result) }); err != nil {
			return err
		}
		found := s.result.Boxes
		for i := range min(len(found), len(room)) {
			s.detector.writeBox(&room[i], &found[i])
		}
		if *count = C.size_t(len(found)); len(found) > len(room) {
			return fmt.Errorf("%w: there are %d boxes, and room for %d", errShortBuffer, len(found), len(room))
		}
		return nil
	})
}

func (d *detector) writeBox(to *C.bevrt_box, box *models.Box) {
	to.label, to.class_index, to.score, to.yaw = d.labels[box.Class], C.int32_t(box.Class), C.float(box.Score), C.float(box.Yaw)
	copy(tensor.Cast[float32](to.center[:]), box.Center[:])
	copy(tensor.Cast[float32](to.size[:]), box.Size[:])
	copy(tensor.Cast[float32](to.velocity[:]), box.Velocity[:])
}

// readFrame describes the caller's frame where it lies, reusing the lists in f.
func readFrame(f *models.Frame, from *C.bevrt_frame) error {
	cloud := &from.cloud
	points, noPoints := array((*byte)(cloud.data), cloud.size, "the cloud's data")
	fields, noFields := array(cloud.fields, cloud.field_count, "the cloud's list of fields")
	cameras, noCameras := array(from.cameras, from.camera_count, "the list of cameras")
	if err := errors.Join(noPoints, noFields, noCameras); err != nil {
		return err
	}
	*f = models.Frame{
		Cloud: pointcloud.Cloud{
			Data: points, Width: int(cloud.width), Height: int(cloud.height),
			PointStep: int(cloud.point_step), RowStep: int(cloud.row_step), Fields: f.Cloud.Fields[:0],
		},
		Cameras: f.Cameras[:0], EgoToWorld: matrix(&from.ego_to_world), LidarToEgo: matrix(&from.lidar_to_ego),
	}
	if from.time_ns != 0 {
		f.Time = time.Unix(0, int64(from.time_ns))
	}
	for _, field := range fields {
		f.Cloud.Fields = append(f.Cloud.Fields, pointcloud.Field{Name: name(field.name), Offset: int(field.offset), Type: pointcloud.ROSType(uint8(field.datatype))})
	}
	for i := range cameras {
		camera := &cameras[i]
		pixels, err := array((*byte)(camera.data), camera.size, "a camera's data")
		if err != nil {
			return err
		}
		f.Cameras = append(f.Cameras, models.Camera{
			Name: name(camera.name),
			Image: models.Image{
				Pix: pixels, Width: int(camera.width), Height: int(camera.height), Stride: int(camera.step),
				Encoding: models.Encoding(name(camera.encoding)),
			},
			Intrinsics: tensor.Cast[[3][3]float64](camera.intrinsics[:])[0], LidarToCamera: matrix(&camera.lidar_to_camera),
		})
	}
	return nil
}

func matrix(m *[16]C.double) models.Matrix { return *(*models.Matrix)(unsafe.Pointer(m)) }

// name returns a C string that recurs from frame to frame as one that a stream may keep.
func name(s *C.char) string { return unique.Make(text(s)).Value() }
