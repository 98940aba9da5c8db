package bevfusion

import (
	"cmp"
	"errors"
	"math"
	"slices"

	"github.com/bevrt/bevrt"
	"github.com/bevrt/bevrt/graph"
	"github.com/bevrt/bevrt/loaders/pointcloud"
	"github.com/bevrt/bevrt/models"
	"github.com/bevrt/bevrt/models/internal/assemble"
	"github.com/bevrt/bevrt/plugins/lidar"
	"github.com/bevrt/bevrt/tensor"
)

// The ports of the lidar stage.
const (
	bytesInput    = "cloud"
	layoutsInput  = "sweep_layouts"
	motionsInput  = "sweep_motions"
	droppedOutput = "dropped"
)

// lidarStage is how points become voxels.
type lidarStage struct {
	lidar.Voxelize
	halves bool // points are rounded to float16 first
}

// voxelize adds the stage that [sweeps] feeds, and returns its points and the outputs of op.
func (m *model) voxelize(b *assemble.Builder, op lidar.Voxelize, halves bool) (points *graph.Value, voxels []*graph.Value) {
	for axis := range op.Min {
		op.Min[axis], op.Size[axis] = float32(m.Range[axis]), float32(m.VoxelSize[axis])
	}
	op.MaxPoints, op.MaxVoxels = m.PointsPerVoxel, m.Voxels[2]
	m.lidar, b.Stage = lidarStage{op, halves}, "voxelise"
	points = b.Add(lidar.Unpack{MaxPoints: m.MaxPoints, Intensity: *m.Intensity}, b.Input(bytesInput, tensor.Uint8, assemble.Varies),
		b.Input(layoutsInput, tensor.Int32, 1+m.PastSweeps, 15), b.Input(motionsInput, tensor.Float32, 1+m.PastSweeps, 14))
	if halves {
		points = b.RoundToHalves(points)
	}
	voxels = b.AddN(op, lidar.Dropped+1, points)
	b.Output(droppedOutput, voxels[lidar.Dropped])
	return points, voxels
}

// sweep is one cloud. Its pose is the lidar's, in the world.
type sweep struct {
	assemble.Moment
	layout lidar.Layout
	gain   float32
	slot   int // in the store, or -1 for a cloud that is not remembered
}

// sweeps feeds a cloud and those before it, which it keeps as they came. Moving them is left to the Engine.
type sweeps struct {
	*model
	present sweep
	past    []sweep // newest first
	joined  bool    // the present continues the past
	// store has a slot for each past sweep and one more, so that a frame that fails overwrites none.
	store    []byte
	slotSize int

	bytes                    tensor.Tensor
	layouts                  []lidar.Layout
	motions                  []lidar.Motion
	layoutTable, motionTable *tensor.Tensor
}

func newSweeps(m *model) sweeps {
	s := sweeps{model: m, layouts: make([]lidar.Layout, 1+m.PastSweeps), motions: make([]lidar.Motion, 1+m.PastSweeps)}
	s.layoutTable, s.motionTable = lidar.Layouts(s.layouts), lidar.Motions(s.motions)
	return s
}

// feed binds the inputs, and reports whether the frame has any point in range. The map toModel
// leads from the lidar's frame to the model's.
func (s *sweeps) feed(frame *models.Frame, toModel models.Matrix, in bevrt.Inputs, result *models.Result) (bool, error) {
	layout, gain, err := models.Layout(&frame.Cloud)
	if err != nil {
		return false, err
	}
	data := frame.Cloud.Data[:layout.End()]
	if !s.anyInRange(&layout, data, toModel) {
		return false, nil
	}
	s.present = sweep{Moment: assemble.MomentOf(frame), layout: layout, gain: gain, slot: -1}
	s.present.Pose = frame.EgoToWorld.Mul(cmp.Or(frame.LidarToEgo, models.Identity))
	if _, accumulated := frame.Cloud.Field(pointcloud.TimeLag); s.PastSweeps > 0 && !accumulated && s.present.Known() {
		if err := s.keep(data); err != nil {
			return false, err
		}
		data = s.store
	}
	clear(s.layouts)
	s.describe(0, &s.present, toModel)
	points := int(layout.Count)
	if s.joined = s.present.slot >= 0 && len(s.past) > 0 && s.Continues(&s.past[0].Moment, &s.present.Moment); s.joined {
		fromWorld, _ := s.present.Pose.Inverse()
		for i := range s.past {
			s.describe(1+i, &s.past[i], toModel.Mul(fromWorld).Mul(s.past[i].Pose))
			points += int(s.past[i].layout.Count)
		}
		result.PastFrames = len(s.past)
	}
	result.Dropped.Points = max(points-s.MaxPoints, 0)
	in[bytesInput], in[layoutsInput], in[motionsInput] = assemble.BindBytes(&s.bytes, data), s.layoutTable, s.motionTable
	return true, nil
}

// anyInRange spares the network a grid with no voxel, in which it would still propose boxes.
func (s *sweeps) anyInRange(layout *lidar.Layout, data []byte, toModel models.Matrix) bool {
	for i := range min(int(layout.Count), s.MaxPoints) {
		raw := layout.Point(data, i)
		var p [3]float32
		for axis, v := range toModel.Apply([3]float64{float64(raw[0]), float64(raw[1]), float64(raw[2])}) {
			if p[axis] = float32(v); s.lidar.halves {
				p[axis] = tensor.ToF16(p[axis]).Float32()
			}
		}
		if _, _, _, ok := s.lidar.Cell(p[0], p[1], p[2]); ok {
			return true
		}
	}
	return false
}

// keep copies the present sweep to a free slot.
func (s *sweeps) keep(data []byte) error {
	if len(data) > s.slotSize {
		size := (len(data) + len(data)/8 + tensor.Alignment) &^ (tensor.Alignment - 1)
		if size > math.MaxInt32/len(s.layouts) {
			return errors.New("the cloud and its past sweeps are above the limit of 2 GiB")
		}
		store := make([]byte, size*len(s.layouts))
		for _, past := range s.past {
			copy(store[past.slot*size:], s.store[past.slot*s.slotSize:][:s.slotSize])
		}
		s.store, s.slotSize = store, size
	}
	if s.present.slot = 0; len(s.past) > 0 {
		s.present.slot = (s.past[0].slot + 1) % len(s.layouts)
	}
	copy(s.store[s.present.slot*s.slotSize:], data)
	return nil
}

func (s *sweeps) describe(i int, sweep *sweep, move models.Matrix) {
	s.layouts[i] = sweep.layout
	s.layouts[i].Start = int32(max(sweep.slot, 0) * s.slotSize)
	rounded := move.Float32()
	s.motions[i] = lidar.Motion{Transform: [3][4]float32(rounded[:3]), Gain: sweep.gain, Age: float32(s.present.Time.Sub(sweep.Time).Seconds())}
}

// remember makes the present sweep the newest of the past.
func (s *sweeps) remember() {
	if !s.joined {
		s.past = s.past[:0]
	}
	if s.present.slot >= 0 {
		s.past = slices.Insert(s.past[:min(len(s.past), s.PastSweeps-1)], 0, s.present)
	}
}
