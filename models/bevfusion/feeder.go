package bevfusion

import (
	"errors"
	"math"
	"slices"

	"github.com/bevrt/bevrt"
	"github.com/bevrt/bevrt/models"
	"github.com/bevrt/bevrt/models/internal/assemble"
	"github.com/bevrt/bevrt/tensor"
)

// feeder is one stream's side of the pipeline.
type feeder struct {
	sweeps
	fromModel models.Matrix // leads back to the lidar's frame

	rig *assemble.Rig
	// calibration is the projections for which the geometry was last worked out.
	calibration []models.Matrix
	geometry    sorted
	tables      tables
	context     *bevrt.Context // keeps them where the model runs
}

func newFeeder(m *model, c *bevrt.Context) *feeder {
	f := &feeder{sweeps: newSweeps(m), context: c}
	if m.frustum != nil {
		f.rig, f.tables = assemble.NewRig(&m.Params, m.frustum.cameras), m.newTables()
	}
	return f
}

func (f *feeder) Feed(frame *models.Frame, in bevrt.Inputs, _ bevrt.Outputs, result *models.Result) (bool, error) {
	toModel := models.Identity
	if f.PointsFrame == "ego" {
		if toModel = frame.LidarToEgo; toModel == (models.Matrix{}) {
			return false, errors.New("the model takes points in the vehicle's frame, but the lidar's place on the vehicle is not given")
		}
	}
	f.fromModel, _ = toModel.Inverse()
	if f.rig != nil {
		if err := f.feedCameras(frame, in); err != nil {
			return false, err
		}
	}
	return f.feed(frame, toModel, in, result)
}

func (f *feeder) feedCameras(frame *models.Frame, in bevrt.Inputs) error {
	if err := f.rig.Feed(frame, in); err != nil {
		return err
	}
	projections := f.rig.LidarToImage
	for i := range projections {
		projections[i] = projections[i].Mul(f.fromModel)
	}
	if slices.Equal(projections, f.calibration) {
		return nil
	}
	f.calibration = f.calibration[:0]
	if err := f.geometry.update(f.frustum, projections); err != nil {
		return err
	}
	tables := bevrt.Inputs{}
	f.tables.bind(f.frustum, &f.geometry, tables)
	for name, table := range tables {
		var err error
		if in[name], err = f.context.Resident(name, table); err != nil {
			return err
		}
	}
	rounded := make([][4][4]float32, len(projections))
	for i, projection := range projections {
		rounded[i] = projection.Float32()
	}
	in[projectionsInput] = tensor.Of(tensor.Cast[float32](rounded), len(rounded), 4, 4)
	f.calibration = append(f.calibration, projections...)
	return nil
}

func (f *feeder) Finish(_ *models.Frame, out bevrt.Outputs, result *models.Result) {
	f.remember()
	dropped := tensor.Data[int32](out[droppedOutput])
	result.Dropped.VoxelPoints, result.Dropped.Voxels = int(dropped[0]), int(dropped[1])
	if f.fromModel != models.Identity {
		for i := range result.Boxes {
			move(&result.Boxes[i], f.fromModel)
		}
	}
}

func (f *feeder) Reset() { f.past = f.past[:0] }

// move expresses a box in another frame. It stays upright there.
func move(box *models.Box, m models.Matrix) {
	sin, cos := math.Sincos(float64(box.Yaw))
	center := m.Apply([3]float64{float64(box.Center[0]), float64(box.Center[1]), float64(box.Center[2])})
	heading, velocity := m.Turn([3]float64{cos, sin}), m.Turn([3]float64{float64(box.Velocity[0]), float64(box.Velocity[1])})
	box.Center = [3]float32{float32(center[0]), float32(center[1]), float32(center[2])}
	box.Yaw, box.Velocity = float32(math.Atan2(heading[1], heading[0])), [2]float32{float32(velocity[0]), float32(velocity[1])}
}
