// Package lidar turns a sensor's bytes into points, and points into voxels.
package lidar

import (
	"encoding/binary"
	"fmt"
	"math"
	"unsafe"

	"github.com/bevrt/bevrt/accel/cpu"
	"github.com/bevrt/bevrt/graph"
	"github.com/bevrt/bevrt/ops"
	"github.com/bevrt/bevrt/tensor"
)

// The values of a point, in the order of [Layout.Fields].
const (
	X = iota
	Y
	Z
	Intensity
	Lag
	NumFields
)

// Layout says where the points of one sweep lie among the bytes: point i starts at
// Start + i/Width·RowStep + i%Width·PointStep. A slice of them is an int32 tensor: see [Layouts].
type Layout struct {
	Start, Count, Width, RowStep, PointStep int32
	Fields                                  [NumFields]Field
}

// Field is a little-endian number in a point's record, at any alignment. Type is a
// [tensor.Type]; a field of type 0 is absent and reads as zero.
type Field struct{ Offset, Type int32 }

// Motion brings a sweep into the present.
type Motion struct {
	// Transform is the first three rows of the matrix that moves its points.
	Transform [3][4]float32
	// Gain multiplies their intensities, and Age is added to their lags.
	Gain, Age float32
}

// Still is the motion that changes nothing.
var Still = Motion{Transform: [3][4]float32{{1}, {0, 1}, {0, 0, 1}}, Gain: 1}

// Layouts wraps layouts, without copying them, as input 1 of [Unpack].
func Layouts(layouts []Layout) *tensor.Tensor {
	return tensor.Of(tensor.Cast[int32](layouts), len(layouts), 15)
}

// Motions wraps motions, without copying them, as input 2 of [Unpack].
func Motions(motions []Motion) *tensor.Tensor {
	return tensor.Of(tensor.Cast[float32](motions), len(motions), 14)
}

// Unpack reads sweeps from raw records. Its inputs are the bytes, uint8 [B], and a [Layout]
// and a [Motion] for each sweep. The output, float32 [P,4] or [P,5], has the first MaxPoints
// points, sweep after sweep, as x, y, z, the intensity if asked for, and the time lag. An
// intensity or lag that is not finite becomes zero.
type Unpack struct {
	MaxPoints int
	Intensity bool
}

func (Unpack) String() string { return "UnpackPoints" }

// Columns is the number of values in a point of the output.
func (u Unpack) Columns() int {
	if u.Intensity {
		return NumFields
	}
	return NumFields - 1
}

// Infer bounds the number of points.
func (u Unpack) Infer(c *ops.Check) error {
	c.Arity(3, 3)
	c.Input(0, tensor.Uint8, "[B]")
	c.Input(1, tensor.Int32, "[S,15]")
	c.Input(2, tensor.Float32, "[S,14]")
	if !c.Require(u.MaxPoints > 0 && u.MaxPoints <= math.MaxInt32, "the cap on points must be a positive 32-bit number") {
		return c.Err()
	}
	most := u.MaxPoints
	if layouts := c.Const(1); layouts != nil {
		most = u.count(tensor.Cast[Layout](tensor.Data[int32](layouts)))
	}
	c.Output(0, tensor.Float32, c.AtMost(graph.Fixed(most)), graph.Fixed(u.Columns()))
	return c.Err()
}

func (u Unpack) count(layouts []Layout) (points int) {
	for _, l := range layouts {
		points += max(int(l.Count), 0)
	}
	return min(points, u.MaxPoints)
}

// Reference defines the result.
func (u Unpack) Reference(c *ops.Call) error {
	return u.sweeps(c, func(s sweep) error {
		for i := range len(s.out) / s.columns {
			s.store(i, s.layout.Point(s.data, i))
		}
		return nil
	})
}

// CPU unpacks blocks of points side by side.
func (u Unpack) CPU(*cpu.Build) (ops.Kernel, error) {
	return ops.KernelFunc(func(c *ops.Call) error {
		return u.sweeps(c, func(s sweep) error { return cpu.For(c, cpu.Blocks(len(s.out)/s.columns, pointBlock), s) })
	}), nil
}

// sweep is one sweep's share of the work.
type sweep struct {
	data    []byte
	layout  *Layout
	motion  *Motion
	out     []float32
	columns int
}

func (u Unpack) sweeps(c *ops.Call, unpack func(sweep) error) error {
	layouts, motions := tensor.Cast[Layout](ops.Input[int32](c, 1)), tensor.Cast[Motion](ops.Input[float32](c, 2))
	s, done, total := sweep{data: ops.Input[byte](c, 0), columns: u.Columns()}, 0, u.count(layouts)
	for i := range layouts {
		s.layout, s.motion = &layouts[i], &motions[i]
		if err := s.layout.Check(len(s.data)); err != nil {
			return fmt.Errorf("sweep %d: %w", i, err)
		}
		count := min(int(s.layout.Count), total-done)
		s.out = ops.Output[float32](c, 0)[done*s.columns:][:count*s.columns]
		if err := unpack(s); err != nil {
			return err
		}
		done += count
	}
	return c.Shrink(0, total, s.columns)
}

// Check reports a layout that does not describe points within size bytes.
func (l *Layout) Check(size int) error {
	if l.Count == 0 {
		return nil
	}
	if l.Start < 0 || l.Count < 0 || l.Width <= 0 || l.PointStep <= 0 || int(l.RowStep) < int(l.Width)*int(l.PointStep) {
		return fmt.Errorf("%d points of %d bytes cannot lie in rows of %d points and %d bytes", l.Count, l.PointStep, l.Width, l.RowStep)
	}
	for i, f := range l.Fields {
		typ := tensor.Type(f.Type)
		if f.Type != 0 && (int32(typ) != f.Type || !fieldTypes.Has(typ) || f.Offset < 0 || int(f.Offset)+typ.Size() > int(l.PointStep)) {
			return fmt.Errorf("field %d, a %v at byte %d, is not a number within a record of %d bytes", i, typ, f.Offset, l.PointStep)
		}
	}
	if end := l.End(); end > size {
		return fmt.Errorf("%d points need %d bytes, but there are %d", l.Count, end, size)
	}
	return nil
}

// End is the number of bytes up to the end of the last point.
func (l *Layout) End() int {
	if l.Count == 0 {
		return 0
	}
	return l.at(int(l.Count)-1) + int(l.PointStep)
}

func (l *Layout) at(i int) int {
	return int(l.Start) + i/int(l.Width)*int(l.RowStep) + i%int(l.Width)*int(l.PointStep)
}

// Point reads point i from the bytes that the layout has been checked against.
func (l *Layout) Point(data []byte, i int) (point [NumFields]float32) {
	for k, f := range l.Fields {
		point[k] = f.read(data, l.at(i))
	}
	return point
}

const fieldTypes = tensor.Numbers &^ (1 << tensor.BFloat16)

func (f Field) read(data []byte, record int) float32 {
	if f.Type == 0 {
		return 0
	}
	b, le := data[record+int(f.Offset):], binary.LittleEndian
	switch tensor.Type(f.Type) {
	case tensor.Float32:
		return math.Float32frombits(le.Uint32(b))
	case tensor.Float64:
		return float32(math.Float64frombits(le.Uint64(b)))
	case tensor.Float16:
		return tensor.F16(le.Uint16(b)).Float32()
	case tensor.Int8:
		return float32(int8(b[0]))
	case tensor.Uint8:
		return float32(b[0])
	case tensor.Int16:
		return float32(int16(le.Uint16(b)))
	case tensor.Uint16:
		return float32(le.Uint16(b))
	case tensor.Int32:
		return float32(int32(le.Uint32(b)))
	case tensor.Uint32:
		return float32(le.Uint32(b))
	case tensor.Int64:
		return float32(int64(le.Uint64(b)))
	default:
		return float32(le.Uint64(b))
	}
}

func (s *sweep) store(i int, p [NumFields]float32) {
	row := s.out[i*s.columns:][:s.columns]
	for axis := range s.motion.Transform {
		row[axis] = moved(&s.motion.Transform[axis], p[X], p[Y], p[Z])
	}
	row[Intensity] = finite(p[Intensity] * s.motion.Gain) // the lag takes its place if there is no room for both
	row[s.columns-1] = finite(p[Lag] + s.motion.Age)
}

// moved applies one row of a transform. The conversions keep Go from fusing a product into the
// sum, as it does on arm64, so a point falls into the same voxel on every machine.
func moved(m *[4]float32, x, y, z float32) float32 {
	return float32(m[0]*x) + float32(m[1]*y) + float32(m[2]*z) + m[3]
}

func finite(v float32) float32 {
	if v-v != 0 {
		return 0
	}
	return v
}

// pointBlock is the number of points in one piece of a parallel loop.
const pointBlock = 4096

// Do works through the points of a block row by row. Where all fields are float32, as in most
// files, it reads them in place. Otherwise it first converts them, one field at a time.
func (s *sweep) Do(w *cpu.Worker, block int) {
	const run = 256
	from, to := cpu.Block(len(s.out)/s.columns, pointBlock, block)
	width, step := int(s.layout.Width), int(s.layout.PointStep)
	converted := cpu.Scratch[[run]float32](w, NumFields)
	for from < to {
		count, records := min(to-from, width-from%width, run), s.data[s.layout.at(from):]
		var columns [NumFields]column
		for k, f := range s.layout.Fields {
			columns[k] = f.column(records, step, converted[k][:count])
		}
		s.storeAll(s.out[from*s.columns:][:count*s.columns], &columns)
		from += count
	}
}

// column is float32 values a fixed number of bytes apart, at any alignment. It is read without
// bounds checks, which take as long as the work: [Layout.Check] has made them.
type column struct {
	first unsafe.Pointer
	step  int
}

func (c column) at(i int) float32 {
	return math.Float32frombits(binary.LittleEndian.Uint32((*[4]byte)(unsafe.Add(c.first, i*c.step))[:]))
}

func (f Field) column(records []byte, step int, converted []float32) column {
	switch tensor.Type(f.Type) {
	case tensor.Float32:
		return column{unsafe.Pointer(&records[f.Offset]), step}
	case tensor.Undefined:
		converted[0] = 0
		return column{unsafe.Pointer(&converted[0]), 0}
	}
	for i := range converted {
		converted[i] = f.read(records, i*step)
	}
	return column{unsafe.Pointer(&converted[0]), 4}
}

func (s *sweep) storeAll(out []float32, in *[NumFields]column) {
	m, columns := *s.motion, s.columns
	a, b, c := m.Transform[0], m.Transform[1], m.Transform[2]
	for i := range len(out) / columns {
		x, y, z, row := in[X].at(i), in[Y].at(i), in[Z].at(i), out[i*columns:i*columns+columns]
		row[Intensity] = finite(in[Intensity].at(i) * m.Gain)
		row[X] = moved(&a, x, y, z)
		row[Y] = moved(&b, x, y, z)
		row[Z] = moved(&c, x, y, z)
		row[len(row)-1] = finite(in[Lag].at(i) + m.Age)
	}
}
