// Package bevfusion opens BEVFusion models as detectors.
//
// It knows two kinds of folder. NVIDIA's has camera.backbone.onnx, camera.vtransform.onnx,
// lidar.backbone.xyz.onnx, fuser.onnx and head.bbox.onnx. Autoware's has bevfusion_lidar.onnx, or
// bevfusion_camera_lidar.onnx and its image backbone, with an ml_package parameter file.
package bevfusion

import (
	"io/fs"

	"github.com/bevrt/bevrt"
	"github.com/bevrt/bevrt/graph"
	"github.com/bevrt/bevrt/models"
	"github.com/bevrt/bevrt/models/internal/assemble"
	"github.com/bevrt/bevrt/plugins/boxes"
)

// Open loads a folder. If it holds several models, path may name the .onnx file to use.
func Open(path string, options ...models.Option) (*models.Detector, error) {
	return assemble.Family(pipeline).Open(path, options)
}

// OpenFS loads the folder at the root of a file system, such as an embedded one.
func OpenFS(fsys fs.FS, options ...models.Option) (*models.Detector, error) {
	return assemble.Family(pipeline).OpenFS(fsys, options)
}

// Holds reports whether the files at path have the names of a BEVFusion model.
func Holds(path string) bool {
	folder, err := assemble.Locate(path)
	return err == nil && (isNVIDIA(folder) || isAutoware(folder))
}

func pipeline(folder *assemble.Folder, options models.Options) (models.Pipeline, error) {
	if isNVIDIA(folder) {
		return nvidia(folder, options)
	}
	return autoware(folder, options)
}

// model is a pipeline in the making, and then what its feeders share.
type model struct {
	params
	name    string
	lidar   lidarStage
	frustum *frustum // nil without cameras
	// newTables returns what feeds the camera geometry in this dialect's form.
	newTables func() tables
}

// finish decodes a head whose positions are in cells of the bird's-eye map.
func (m *model) finish(b *assemble.Builder, decode boxes.Decode, codes, scores, classes *graph.Value) (models.Pipeline, error) {
	for axis := range decode.Origin {
		decode.Origin[axis], decode.Cell[axis] = float32(m.Range[axis]), float32(m.VoxelSize[axis]*float64(m.OutSizeFactor))
	}
	p, err := b.Finish(&m.Params, decode, codes, scores, classes)
	p.Info = m.Info(m.name)
	if p.Info.Lidar = true; m.frustum != nil {
		p.Info.Cameras = m.frustum.cameras
	}
	p.NewFeeder = func(c *bevrt.Context) (models.Feeder, error) { return newFeeder(m, c), nil }
	return p, err
}
