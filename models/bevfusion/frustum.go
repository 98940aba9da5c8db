package bevfusion

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/bevrt/bevrt"
	"github.com/bevrt/bevrt/models"
	"github.com/bevrt/bevrt/models/internal/assemble"
	"github.com/bevrt/bevrt/plugins/camera"
	"github.com/bevrt/bevrt/tensor"
)

// projectionsInput names the matrices that take points to the cameras' raw pictures.
const projectionsInput = "lidar2image"

// frustum is the points at which camera features enter the bird's-eye map: one for each camera,
// depth, feature row and feature column, numbered in that order.
type frustum struct {
	cameras, depths, rows, columns int
	x, y                           camera.Axis
	depthBound                     [3]float64
	// augment takes a raw pixel to the network's, and toCells a position to its cell.
	augment, toCells models.Matrix
	grid             [2]int
}

const maxFrustum = 1 << 26

// newFrustum settles the cameras' parameters, given what the files say. The network's window
// lies at the bottom of the scaled picture, in the middle.
func (m *model) newFrustum(cameras, height, width int, grid [2]int) (*frustum, error) {
	err := cmp.Or(agree("num_cameras", &m.Cameras, cameras), agree("roi_height", &m.Height, height), agree("roi_width", &m.Width, width))
	if err != nil {
		return nil, err
	}
	f := &frustum{
		cameras: m.Cameras, depths: steps(m.DepthBound), rows: m.FeatureHeight, columns: m.FeatureWidth,
		depthBound: m.DepthBound, augment: models.Identity, toCells: models.Identity, grid: grid,
	}
	if m.Depths != 0 && m.Depths != f.depths {
		return nil, assemble.Mismatch("d_bound %v makes %d depths, but num_depth_features is %d", m.DepthBound, f.depths, m.Depths)
	}
	points := float64(f.cameras) * float64(f.depths) * float64(f.rows) * float64(f.columns)
	if min(f.depths, f.rows-1, f.columns-1, grid[0], grid[1]) < 1 || max(points, float64(grid[0])*float64(grid[1])) > maxFrustum {
		return nil, fmt.Errorf("%d depths of %d×%d features on a grid of %v are too few, or more than %d points", f.depths, f.columns, f.rows, grid, maxFrustum)
	}
	spareX, spareY := assemble.Scaled(m.RawWidth, m.ScaleX)-m.Width, assemble.Scaled(m.RawHeight, m.ScaleY)-m.Height
	if min(spareX, spareY) < 0 {
		return nil, assemble.Mismatch("pictures of %d×%d, scaled by %g and %g, cannot fill the model's %d×%d", m.RawWidth, m.RawHeight, m.ScaleX, m.ScaleY, m.Width, m.Height)
	}
	f.x = camera.Axis{Source: m.RawWidth, Size: m.Width, Filled: m.Width, Origin: spareX / 2, Step: 1 / float32(m.ScaleX)}
	f.y = camera.Axis{Source: m.RawHeight, Size: m.Height, Filled: m.Height, Origin: spareY, Step: 1 / float32(m.ScaleY)}
	f.augment[0], f.augment[1] = [4]float64{m.ScaleX, 0, 0, -float64(f.x.Origin)}, [4]float64{0, m.ScaleY, 0, -float64(f.y.Origin)}

	for axis, bound := range [][3]float64{m.XBound, m.YBound, m.ZBound} {
		cells := append(grid[:], 1)[axis]
		implied := [3]float64{m.Range[axis], m.Range[3+axis], (m.Range[3+axis] - m.Range[axis]) / float64(cells)}
		bound = cmp.Or(bound, implied)
		// The camera's map is stacked on the lidar's, so the two must cover the same ground.
		if steps(bound) != cells || axis < 2 && math.Abs(bound[0]-implied[0])+math.Abs(bound[1]-implied[1]) > 0.01 {
			return nil, assemble.Mismatch("%c_bound is %v, but the model pools point_cloud_range into %d cells along that axis", "xyz"[axis], bound, cells)
		}
		f.toCells[axis][axis], f.toCells[axis][3] = 1/bound[2], -bound[0]/bound[2]
	}
	m.frustum = f
	return f, nil
}

func (f *frustum) size() int { return f.cameras * f.depths * f.rows * f.columns }

func (f *frustum) prepare(mean, std [3]float32) camera.Prepare {
	return camera.Prepare{X: f.x, Y: f.y, Mean: mean, Std: std, FixedPoint: true}
}

func (f *frustum) augmentations() *tensor.Tensor {
	return tensor.Of(tensor.Cast[float32](slices.Repeat([][4][4]float32{f.augment.Float32()}, f.cameras)), f.cameras, 4, 4)
}

// sorted is where one calibration puts a frustum's points.
type sorted struct {
	cells   []int32 // each point's x·grid[1] + y, or -1 outside the grid
	samples []int32 // the points inside, by cell and then by number
	starts  []int32 // where each cell begins among the samples, and where the last ends
}

// tables hands a sorted frustum to a dialect's inputs.
type tables interface {
	bind(f *frustum, s *sorted, in bevrt.Inputs)
}

func (s *sorted) update(f *frustum, projections []models.Matrix) error {
	s.cells = slices.Grow(s.cells[:0], f.size())
	for _, projection := range projections {
		back, _ := projection.Inverse()
		s.cells = f.appendCells(s.cells, f.toCells.Mul(back))
	}
	// A counting sort. Counts are kept two places on, so that filling in leaves the starts.
	cells := f.grid[0] * f.grid[1]
	starts := append(s.starts[:0], make([]int32, cells+2)...)
	for _, cell := range s.cells {
		starts[cell+2]++
	}
	starts[1] = 0 // the points outside
	for i := range starts[1:] {
		starts[i+1] += starts[i]
	}
	s.samples = slices.Grow(s.samples[:0], int(starts[cells+1]))[:starts[cells+1]]
	for sample, cell := range s.cells {
		if cell >= 0 {
			s.samples[starts[cell+1]] = int32(sample)
			starts[cell+1]++
		}
	}
	if s.starts = starts[:cells+1]; len(s.samples) == 0 {
		return errors.New("by their calibration, no camera sees any of the model's range")
	}
	return nil
}

// appendCells adds one camera's points, given the map from (u·d, v·d, d) to cells. Features are
// spread from the window's first pixel to its last, and cells are rounded toward zero, as in training.
func (f *frustum) appendCells(cells []int32, toCells models.Matrix) []int32 {
	raw := func(axis int, size, i, count int) float64 {
		return (float64(i)*float64(size-1)/float64(count-1) - f.augment[axis][3]) / f.augment[axis][axis]
	}
	first, area := len(cells), f.rows*f.columns
	cells = cells[:first+f.depths*area]
	const run = 128 // pixels whose rays are followed together, so that each depth writes whole cache lines
	for from := 0; from < area; from += run {
		var buffer [run][3]float64
		rays := buffer[:min(run, area-from)]
		for i := range rays {
			rays[i] = toCells.Turn([3]float64{raw(0, f.x.Size, (from+i)%f.columns, f.columns), raw(1, f.y.Size, (from+i)/f.columns, f.rows), 1})
		}
		for k := range f.depths {
			d, out := f.depthBound[0]+float64(k)*f.depthBound[2], cells[first+k*area+from:][:len(rays)]
			for i := range rays {
				x, y, z := rays[i][0]*d+toCells[0][3], rays[i][1]*d+toCells[1][3], rays[i][2]*d+toCells[2][3]
				out[i] = -1
				if x > -1 && x < float64(f.grid[0]) && y > -1 && y < float64(f.grid[1]) && z > -1 && z < 1 {
					out[i] = int32(x)*int32(f.grid[1]) + int32(y)
				}
			}
		}
	}
	return cells
}
