package bevfusion

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/bevrt/bevrt/models"
	"github.com/bevrt/bevrt/models/internal/assemble"
)

// params has the keys of Autoware's ml_package file, and some of its node's.
type params struct {
	assemble.Params `yaml:",inline"`

	VoxelSize      [3]float64 `yaml:"voxel_size"`
	Voxels         [3]int     `yaml:"voxels_num"` // least, usual, most
	MaxPoints      int        `yaml:"cloud_capacity"`
	PastSweeps     int        `yaml:"densification_num_past_frames"`
	PointsFrame    string     `yaml:"points_frame"`
	OutSizeFactor  int        `yaml:"out_size_factor"`
	PointsPerVoxel int        `yaml:"max_points_per_voxel"`

	// A bound is the least value, the greatest and the step.
	DepthBound [3]float64 `yaml:"d_bound"`
	XBound     [3]float64 `yaml:"x_bound"`
	YBound     [3]float64 `yaml:"y_bound"`
	ZBound     [3]float64 `yaml:"z_bound"`

	// The files give these. If the parameters do too, they must agree.
	Intensity     *bool `yaml:"use_intensity"`
	Proposals     int   `yaml:"num_proposals"`
	Cameras       int   `yaml:"num_cameras"`
	Width         int   `yaml:"roi_width"`
	Height        int   `yaml:"roi_height"`
	FeatureWidth  int   `yaml:"features_width"`
	FeatureHeight int   `yaml:"features_height"`
	FeatureDepth  int   `yaml:"image_feature_dim"`
	Depths        int   `yaml:"num_depth_features"`
}

func nuScenes() params {
	p := params{
		Params: assemble.NuScenes(), VoxelSize: [3]float64{0.075, 0.075, 0.2}, Voxels: [3]int{2: 160_000}, MaxPoints: 300_000,
		PointsFrame: "lidar", OutSizeFactor: 8, DepthBound: [3]float64{1, 60, 0.5}, ZBound: [3]float64{-10, 10, 20},
	}
	p.Range, p.ScaleX, p.ScaleY = [6]float64{-54, -54, -5, 54, 54, 3}, 0.48, 0.48
	return p
}

// Limits on the parameters, far above those of any published model.
const (
	maxPastSweeps = 64
	maxPoints     = 1 << 25
)

func (p *params) settle(options models.Options) error {
	if options.PastSweeps != nil {
		p.PastSweeps = *options.PastSweeps
	}
	switch {
	case p.PastSweeps < 0 || p.PastSweeps > maxPastSweeps:
		return fmt.Errorf("the number of past sweeps is %d, want 0 to %d", p.PastSweeps, maxPastSweeps)
	case min(p.MaxPoints, p.Voxels[2]) < 1 || max(p.MaxPoints, p.Voxels[2]) > maxPoints:
		return fmt.Errorf("cloud_capacity and the last of voxels_num must be 1 to %d", maxPoints)
	case p.PointsFrame != "lidar" && p.PointsFrame != "ego":
		return fmt.Errorf("points_frame is %q, want lidar or ego", p.PointsFrame)
	case slices.Min(p.VoxelSize[:]) <= 0 || p.OutSizeFactor <= 0:
		return errors.New("voxel_size and out_size_factor must be positive")
	}
	return p.Settle(options)
}

// steps counts the steps of a bound, the last of which may be partial.
func steps(bound [3]float64) int {
	count := math.Ceil((bound[1]-bound[0])/bound[2] - 1e-3)
	if !(count > 0 && count < math.MaxInt32) {
		return 0
	}
	return int(count)
}

// grid counts the voxels along x, y and z, and checks them against a sparse encoder's first and
// last grids. The first has a spare layer on top, as a rule.
func (p *params) grid(first, last []int) (grid [3]int, err error) {
	for axis := range grid {
		grid[axis] = steps([3]float64{p.Range[axis], p.Range[3+axis], p.VoxelSize[axis]})
	}
	if len(first) != 3 || len(last) != 3 {
		return grid, errors.New("the model has no 3-D sparse convolution")
	}
	if spare := first[2] - grid[2]; first[0] != grid[0] || first[1] != grid[1] || spare != 0 && spare != 1 {
		return grid, assemble.Mismatch("point_cloud_range %v and voxel_size %v make a grid of %v, but the model's is %v", p.Range, p.VoxelSize, grid, first)
	}
	if last[0]*p.OutSizeFactor != grid[0] || last[1]*p.OutSizeFactor != grid[1] {
		return grid, assemble.Mismatch("out_size_factor is %d, but the model takes a grid of %v to one of %v", p.OutSizeFactor, first, last)
	}
	return grid, nil
}

// agree fills in a parameter from the files. Zero is unknown on either side, but not on both.
func agree(key string, param *int, inFile int) error {
	if *param != 0 && inFile != 0 && *param != inFile {
		return assemble.Mismatch("%s is %d, but the model has %d", key, *param, inFile)
	}
	if *param = cmp.Or(inFile, *param); *param <= 0 {
		return assemble.Mismatch("the model's files do not give %s", key)
	}
	return nil
}

// agreeOnFields checks the number of values in a point.
func (p *params) agreeOnFields(fields int) error {
	if fields != 4 && fields != 5 {
		return fmt.Errorf("the model takes %d values a point, want x, y, z, perhaps the intensity, and the time lag", fields)
	}
	if p.Intensity != nil && *p.Intensity != (fields == 5) {
		return assemble.Mismatch("use_intensity is %v, but the model takes %d values a point", *p.Intensity, fields)
	}
	p.Intensity = new(fields == 5)
	return nil
}
