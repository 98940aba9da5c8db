package pointcloud

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"strings"

	"github.com/bevrt/bevrt/loaders/tensorfile"
	"github.com/bevrt/bevrt/tensor"
)

// MaxBytes is the limit on a file, and on its points once they are unpacked.
const MaxBytes = 1 << 30

// ErrFields marks a file whose columns cannot be told from its contents. [Columns] names them.
var ErrFields = errors.New("its fields must be named")

// Columns describes a file that has no header, or no field names. Its zero value leaves that to
// the file: see [Decode].
type Columns struct {
	// Names has one entry for each value of a point.
	Names []string
	// Type is that of a .bin file's values. It is float32 unless set.
	Type tensor.Type
}

// ParseType returns the type of number with a name, such as "float16".
func ParseType(name string) (tensor.Type, error) {
	for typ := range tensor.BFloat16 {
		if tensor.Numbers.Has(typ) && strings.EqualFold(typ.String(), name) {
			return typ, nil
		}
	}
	return 0, fmt.Errorf("the type of the points' values is %q, want a name such as float32 or float16", name)
}

// Read is [Decode] for a file.
func Read(path string, columns Columns) (Cloud, error) {
	if info, err := os.Stat(path); err == nil && info.Size() > MaxBytes {
		return Cloud{}, fmt.Errorf("%s: the file is above the limit of %d MiB", path, MaxBytes>>20)
	}
	data, err := os.ReadFile(path)
	if err != nil {
		return Cloud{}, err
	}
	return Decode(path, data, columns)
}

// Decode reads a .bin, .pcd, .npy or .tensor file, by the ending of its name. The cloud may share
// memory with data. An empty file is an empty cloud.
//
// A .pcd.bin file has nuScenes' fields: x, y, z, intensity and ring. Another .bin file has four
// or five values a point, whichever its size allows, and an array has three to five. A fourth
// value that never exceeds 1 is KITTI's reflectance. A fifth is a ring if it is always a whole
// number, and otherwise a time lag.
func Decode(name string, data []byte, columns Columns) (cloud Cloud, err error) {
	lower := strings.ToLower(name)
	if strings.HasSuffix(lower, ".pcd.bin") && columns.Names == nil {
		columns.Names = []string{X, Y, Z, Intensity, "ring"}
	}
	decode, ok := decoders[filepath.Ext(lower)]
	switch {
	case !ok:
		err = errors.New("a point cloud's name must end in .bin, .pcd, .npy or .tensor")
	case len(data) == 0:
		cloud = Of(nil, X, Y, Z)
	default:
		cloud, err = decode(data, columns)
	}
	if err != nil {
		return Cloud{}, fmt.Errorf("%s: %w", name, err)
	}
	return cloud, nil
}

var decoders = map[string]func([]byte, Columns) (Cloud, error){
	".bin": decodeRaw, ".npy": decodeArray, ".tensor": decodeArray,
	".pcd": func(data []byte, _ Columns) (Cloud, error) { return decodePCD(data) },
}

func decodeRaw(data []byte, columns Columns) (Cloud, error) {
	typ, count := cmp.Or(columns.Type, tensor.Float32), len(columns.Names)
	if !tensor.Numbers.Has(typ) {
		return Cloud{}, fmt.Errorf("a point's values cannot be %v", typ)
	}
	fits := func(values int) bool { return len(data)%(values*typ.Size()) == 0 }
	switch {
	case count > 0 && !fits(count):
		return Cloud{}, fmt.Errorf("it is cut off: %d bytes are not a whole number of points of %d %v values", len(data), count, typ)
	case count > 0:
		return table(data, typ, columns.Names), nil
	case fits(4) && fits(5):
		return Cloud{}, fmt.Errorf("%d bytes could be points of 4 or of 5 %v values, so %w", len(data), typ, ErrFields)
	case fits(4):
		count = 4
	case fits(5):
		count = 5
	default:
		return Cloud{}, fmt.Errorf("%d bytes are not a whole number of points of 4 or 5 %v values: it is cut off, or %w", len(data), typ, ErrFields)
	}
	aligned := tensor.New(typ, len(data)/typ.Size()/count, count)
	copy(aligned.Bytes(), data)
	return guess(aligned)
}

func decodeArray(data []byte, columns Columns) (Cloud, error) {
	named, err := tensorfile.Decode(data)
	if err != nil {
		return Cloud{}, err
	}
	t := named.Tensor
	switch {
	case t.Rank() != 2 || t.Dim(1) < 3 || !tensor.Numbers.Has(t.Type()):
		return Cloud{}, fmt.Errorf("it holds %v, want a row of at least x, y and z for each point", t)
	case columns.Names == nil:
		return guess(t)
	case len(columns.Names) != t.Dim(1):
		return Cloud{}, fmt.Errorf("it holds %v, but %d fields are named", t, len(columns.Names))
	}
	return table(t.Bytes(), t.Type(), columns.Names), nil
}

// guess names a matrix's columns. Coordinates are signed and the other values are not, which
// exposes a file that is read with the wrong number of columns.
func guess(t *tensor.Tensor) (Cloud, error) {
	names := []string{X, Y, Z, Reflectance, "ring"}
	if t.Dim(1) > len(names) {
		return Cloud{}, fmt.Errorf("it has %d values a point, so %w", t.Dim(1), ErrFields)
	}
	names = names[:t.Dim(1)]
	var longest float64
	for i, v := range tensor.Values[float64](t) {
		switch column := i % len(names); {
		case column < 3 || math.IsNaN(v):
		case v < 0:
			return Cloud{}, fmt.Errorf("read as %d values a point, point %d has a negative intensity, ring or time lag: it is cut off, or %w",
				len(names), i/len(names), ErrFields)
		case column == 3 && (v > 1 || len(names) == 5):
			names[3] = Intensity
		case column == 4:
			if longest = max(longest, v); v != math.Trunc(v) {
				names[4] = TimeLag
			}
		}
	}
	const longestLag = 10 // seconds
	if len(names) == 5 && names[4] == TimeLag && longest > longestLag {
		return Cloud{}, fmt.Errorf("its fifth value, up to %g, is neither a ring nor a time lag in seconds, so %w", longest, ErrFields)
	}
	return table(t.Bytes(), t.Type(), names), nil
}
