package bevformer

import (
	"cmp"
	"errors"
	"math"

	"github.com/bevrt/bevrt"
	"github.com/bevrt/bevrt/models"
	"github.com/bevrt/bevrt/models/internal/assemble"
	"github.com/bevrt/bevrt/tensor"
)

// feeder is one stream's side of the pipeline.
type feeder struct {
	*model
	rig    *assemble.Rig
	before assemble.Moment // zero if there is no past
	// The model reads one map and writes the other, and they swap after a run that succeeds. A
	// first frame reads blank, since the model multiplies that input by zero and it must be finite.
	previous, next, blank *tensor.Tensor

	usePrevious, bus, projections *tensor.Tensor
}

func newFeeder(m *model, c *bevrt.Context) (*feeder, error) {
	previous, previousErr := c.Resident("one map", tensor.New(tensor.Float32, m.bev...))
	next, nextErr := c.Resident("the other map", tensor.New(tensor.Float32, m.bev...))
	blank, blankErr := c.Resident("a blank map", tensor.New(tensor.Float32, m.bev...))
	return &feeder{
		model: m, rig: assemble.NewRig(&m.Params, m.image[1]),
		previous: previous, next: next, blank: blank,
		usePrevious: tensor.New(tensor.Float32, 1), bus: tensor.New(tensor.Float32, len(bus{})),
		projections: tensor.New(tensor.Float32, 1, m.image[1], 4, 4),
	}, cmp.Or(previousErr, nextErr, blankErr)
}

func (f *feeder) Feed(frame *models.Frame, in bevrt.Inputs, out bevrt.Outputs, result *models.Result) (bool, error) {
	if err := f.rig.Feed(frame, in); err != nil {
		return false, err
	}
	scale := models.Identity
	scale[0][0], scale[1][1] = f.ScaleX, f.ScaleY
	for i, projection := range f.rig.LidarToImage {
		tensor.Cast[[4][4]float32](f.projections.Bytes())[i] = scale.Mul(projection).Float32()
	}
	var before *assemble.Moment
	now := assemble.MomentOf(frame)
	if f.Continues(&f.before, &now) {
		before, result.PastFrames = &f.before, 1
	}
	for i, v := range newBus(before, &now, frame.Bus) {
		if !(math.Abs(v) < maxBusValue) {
			return false, errors.New("the vehicle's motion is not finite, or absurdly fast")
		}
		tensor.Data[float32](f.bus)[i] = float32(v)
	}
	tensor.Data[float32](f.usePrevious)[0] = float32(result.PastFrames)
	in[usePreviousInput], in[busInput], in[projectionsInput] = f.usePrevious, f.bus, f.projections
	if in[previousInput], out[mapOutput] = f.previous, f.next; before == nil {
		in[previousInput] = f.blank
	}
	return true, nil
}

func (f *feeder) Finish(frame *models.Frame, _ bevrt.Outputs, _ *models.Result) {
	f.before, f.previous, f.next = assemble.MomentOf(frame), f.next, f.previous
}

func (f *feeder) Reset() { f.before = assemble.Moment{} }

// bus is the input can_bus, laid out as in training: the step since the last frame along the
// world's axes; the pose's quaternion's w, four times; acceleration, rotation rate and velocity
// along the vehicle's axes; the yaw in [0, 2π); and its change in degrees, not wrapped.
type bus [18]float64

const (
	gravity     = 9.8
	maxBusValue = 1e6
)

// newBus describes the motion at now. Before is nil on a first frame, and measured without bus data.
func newBus(before, now *assemble.Moment, measured *models.Bus) (b bus) {
	pose := cmp.Or(now.Pose, models.Identity)
	motion := models.Bus{Acceleration: [3]float64{2: gravity}}
	b[16] = yawOf(pose)
	if before != nil {
		b[0], b[1], b[2] = pose[0][3]-before.Pose[0][3], pose[1][3]-before.Pose[1][3], pose[2][3]-before.Pose[2][3]
		b[17] = (b[16] - yawOf(before.Pose)) * 180 / math.Pi
		fromWorld, _ := pose.Inverse()
		step, turn, seconds := fromWorld.Turn([3]float64(b[:3])), rotationVector(fromWorld.Mul(before.Pose)), now.Time.Sub(before.Time).Seconds()
		for axis := range step {
			motion.Velocity[axis], motion.RotationRate[axis] = step[axis]/seconds, -turn[axis]/seconds
		}
	}
	if measured != nil {
		motion = *measured
	}
	w := motion.Orientation[0]
	if motion.Orientation == [4]float64{} { // a matrix does not say which of its two quaternions was recorded
		w = math.Copysign(math.Sqrt(max(1+pose[0][0]+pose[1][1]+pose[2][2], 0))/2, math.Pi-b[16])
	}
	b[3], b[4], b[5], b[6] = w, w, w, w
	copy(b[7:], motion.Acceleration[:])
	copy(b[10:], motion.RotationRate[:])
	copy(b[13:], motion.Velocity[:])
	return b
}

func yawOf(pose models.Matrix) float64 {
	return math.Mod(math.Atan2(pose[1][0], pose[0][0])+2*math.Pi, 2*math.Pi)
}

// rotationVector is a rotation's axis times its angle.
func rotationVector(m models.Matrix) [3]float64 {
	v := [3]float64{m[2][1] - m[1][2], m[0][2] - m[2][0], m[1][0] - m[0][1]}
	length := math.Sqrt(v[0]*v[0] + v[1]*v[1] + v[2]*v[2]) // twice the angle's sine
	if length == 0 {
		return v
	}
	scale := math.Atan2(length, m[0][0]+m[1][1]+m[2][2]-1) / length
	return [3]float64{v[0] * scale, v[1] * scale, v[2] * scale}
}
