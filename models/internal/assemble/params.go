package assemble

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math"
	"reflect"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/bevrt/bevrt/models"
)

// ParamFile holds the parameters of a folder of any family. It overrides Autoware's own file.
const ParamFile = "bevrt.yaml"

// Params is what every family needs to know beyond its files. The keys are Autoware's where it has one.
type Params struct {
	Classes []string   `yaml:"class_names"`
	Range   [6]float64 `yaml:"point_cloud_range"`
	MaxGap  float64    `yaml:"max_time_gap"`

	MinScore     float32   `yaml:"score_threshold"`
	MinYawNorms  []float32 `yaml:"yaw_norm_thresholds"`
	CircleRadius float32   `yaml:"circle_nms_dist_threshold"`
	IoU          float32   `yaml:"iou_nms_threshold"`
	IoUReach     float32   `yaml:"iou_nms_search_distance_2d"`

	CameraNames  []string   `yaml:"camera_names"`
	RawWidth     int        `yaml:"raw_image_width"`
	RawHeight    int        `yaml:"raw_image_height"`
	ScaleX       float64    `yaml:"img_aug_scale_x"`
	ScaleY       float64    `yaml:"img_aug_scale_y"`
	ChannelOrder string     `yaml:"channel_order"`
	Mean         [3]float32 `yaml:"image_mean"`
	Std          [3]float32 `yaml:"image_std"`
}

// NuScenes returns the data set's classes and rig, with ImageNet's normalisation and no NMS.
func NuScenes() Params {
	return Params{
		Classes:     []string{"car", "truck", "construction_vehicle", "bus", "trailer", "barrier", "motorcycle", "bicycle", "pedestrian", "traffic_cone"},
		CameraNames: []string{"CAM_FRONT", "CAM_FRONT_RIGHT", "CAM_FRONT_LEFT", "CAM_BACK", "CAM_BACK_LEFT", "CAM_BACK_RIGHT"},
		RawWidth:    1600, RawHeight: 900, MaxGap: 1.5, IoU: 1, IoUReach: 10,
		ChannelOrder: "rgb", Mean: [3]float32{123.675, 116.28, 103.53}, Std: [3]float32{58.395, 57.12, 57.375},
	}
}

// Limit is how far from the origin a box may lie: nuScenes' figures, or farther for a wider range.
func (p *Params) Limit() [3]float32 {
	limit := [3]float32{61.2, 61.2, 10}
	for axis := range limit {
		limit[axis] = max(limit[axis], float32(-p.Range[axis]), float32(p.Range[3+axis]))
	}
	return limit
}

// Scaled is the length of a picture's side after scaling. Rounding error must not cost a pixel.
func Scaled(side int, scale float64) int { return int(float64(side)*scale + 1e-6) }

// Settle applies the user's options, and checks the values that every family uses.
func (p *Params) Settle(options models.Options) error {
	if options.MinScore != nil {
		p.MinScore = *options.MinScore
	}
	if options.NMSIoU != nil {
		p.IoU = *options.NMSIoU
	}
	for i, name := range p.Classes {
		p.Classes[i] = strings.ToLower(name)
	}
	p.ChannelOrder = strings.ToLower(p.ChannelOrder)
	switch {
	case len(p.Classes) == 0:
		return errors.New("class_names is empty")
	case p.MinYawNorms != nil && len(p.MinYawNorms) != len(p.Classes):
		return fmt.Errorf("yaw_norm_thresholds has %d values for %d classes", len(p.MinYawNorms), len(p.Classes))
	case !(p.MinScore >= 0 && p.MinScore <= 1):
		return fmt.Errorf("the score threshold is %v, want 0 to 1", p.MinScore)
	case !(p.IoU >= 0 && p.IoU <= 1):
		return fmt.Errorf("the IoU threshold is %v, want 0 to 1", p.IoU)
	case p.CircleRadius < 0 || p.IoUReach < 0 || p.MaxGap < 0:
		return errors.New("circle_nms_dist_threshold, iou_nms_search_distance_2d and max_time_gap cannot be negative")
	case p.Range[0] >= p.Range[3] || p.Range[1] >= p.Range[4] || p.Range[2] >= p.Range[5]:
		return fmt.Errorf("point_cloud_range is %v, want the least x, y and z and then the greatest", p.Range)
	case p.ChannelOrder != "rgb" && p.ChannelOrder != "bgr":
		return fmt.Errorf("channel_order is %q, want rgb or bgr", p.ChannelOrder)
	}
	return nil
}

// Info starts the description of a detector with these parameters.
func (p *Params) Info(name string) models.Info {
	return models.Info{Name: name, Classes: p.Classes, Min: [3]float64(p.Range[:3]), Max: [3]float64(p.Range[3:]), MinScore: p.MinScore}
}

// Continues reports whether a frame comes soon enough after another to build on it.
func (p *Params) Continues(before, frame *Moment) bool {
	gap := frame.Time.Sub(before.Time).Seconds()
	return before.Known() && frame.Known() && before.Scene == frame.Scene && gap > 0 && gap <= p.MaxGap
}

// ReadParams overwrites fields of the struct that params points to with those of the named
// files, in turn, and then with those of the folder's [ParamFile], if it has one.
func (f *Folder) ReadParams(params any, names ...string) error {
	for _, name := range append(names, f.Match(ParamFile)...) {
		data, err := fs.ReadFile(f.fsys, name)
		if err == nil {
			err = decodeParams(data, params)
		}
		if err != nil {
			return fmt.Errorf("%s: %w", name, err)
		}
	}
	return nil
}

// decodeParams reads keys that are at the top level, or under a ROS node's ros__parameters.
func decodeParams(data []byte, params any) error {
	var document, next yaml.Node
	decoder := yaml.NewDecoder(bytes.NewReader(data))
	if err := decoder.Decode(&document); errors.Is(err, io.EOF) {
		return nil
	} else if err != nil {
		return err
	}
	if err := decoder.Decode(&next); !errors.Is(err, io.EOF) && (err != nil || next.Content[0].Tag != "!!null") {
		return errors.New("it has more than one YAML document")
	}
	node := document.Content[0]
	for node.Kind == yaml.MappingNode && len(node.Content) == 2 && node.Content[1].Kind == yaml.MappingNode {
		node = node.Content[1]
	}
	if node.Kind != yaml.MappingNode {
		return fmt.Errorf("line %d: want parameters, as in \"name: value\"", node.Line)
	}
	fields := reflect.VisibleFields(reflect.TypeOf(params).Elem())
	for entry := range slices.Chunk(node.Content, 2) {
		key, value := entry[0], entry[1]
		key.Value = strings.ToLower(key.Value)
		i := slices.IndexFunc(fields, func(f reflect.StructField) bool { return key.Value != "" && f.Tag.Get("yaml") == key.Value })
		if i < 0 {
			return fmt.Errorf("line %d: this model has no parameter %.40q", key.Line, key.Value)
		}
		if err := checkValues(value, fields[i].Type); err != nil {
			return fmt.Errorf("line %d: %s %w", key.Line, key.Value, err)
		}
	}
	return node.Decode(params)
}

// checkValues refuses what the YAML library would let through: blanks, which it reads as zero,
// numbers that are not finite, and fractions, which it truncates.
func checkValues(node *yaml.Node, kind reflect.Type) error {
	values := []*yaml.Node{node}
	if kind.Kind() == reflect.Array || kind.Kind() == reflect.Slice {
		if node.Kind == yaml.SequenceNode {
			values = node.Content
		}
		if kind.Kind() == reflect.Array && len(values) != kind.Len() && node.Kind != yaml.AliasNode {
			return fmt.Errorf("has %d values, want %d", len(values), kind.Len())
		}
		kind = kind.Elem()
	}
	for _, value := range values {
		var number float64
		switch isNumber := value.Decode(&number) == nil; {
		case value.ShortTag() == "!!null":
			return errors.New("lacks a value")
		case isNumber && (math.IsNaN(number) || math.Abs(number) > math.MaxInt32):
			return fmt.Errorf("has %s, which is out of range", value.Value)
		case isNumber && kind.Kind() == reflect.Int && number != math.Trunc(number):
			return fmt.Errorf("has %s, want a whole number", value.Value)
		}
	}
	return nil
}

// Mismatch is the error for a parameter that the model's files contradict.
func Mismatch(format string, args ...any) error {
	return fmt.Errorf("%s; the parameters are nuScenes' unless the folder has an ml_package file or a %s", fmt.Sprintf(format, args...), ParamFile)
}
