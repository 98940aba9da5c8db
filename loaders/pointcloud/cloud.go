// Package pointcloud describes lidar points where they lie, and reads them from files.
package pointcloud

import (
	"slices"
	"strings"

	"github.com/bevrt/bevrt/tensor"
)

// Cloud is a table of little-endian records, described as a ROS PointCloud2 message describes
// it. It never copies Data. The zero Cloud is empty.
type Cloud struct {
	Data []byte
	// There are Height rows of Width points. A Height of 0 counts as 1.
	Width, Height int
	// PointStep and RowStep are in bytes. A RowStep of 0 means that rows have no padding.
	PointStep, RowStep int
	Fields             []Field
}

// Field is one number in a point's record, at any alignment.
type Field struct {
	Name   string
	Offset int
	Type   tensor.Type
}

// The names of the fields that detectors read, in any letter case. Others are passed over.
const (
	X, Y, Z     = "x", "y", "z" // metres; a point that is not finite is left out
	Intensity   = "intensity"   // 0 to 255
	Reflectance = "reflectance" // 0 to 1, in place of the intensity
	// TimeLag is how many seconds a point is older than its frame. It marks a cloud in which
	// sweeps have been accumulated already.
	TimeLag = "time_lag"
)

// ROSType translates the datatype of a ROS PointField. An unknown one is tensor.Undefined.
func ROSType(datatype uint8) tensor.Type {
	types := [256]tensor.Type{1: tensor.Int8, tensor.Uint8, tensor.Int16, tensor.Uint16, tensor.Int32, tensor.Uint32, tensor.Float32, tensor.Float64}
	return types[datatype]
}

// Of wraps rows of values, one for each name, without copying them.
func Of(values []float32, names ...string) Cloud {
	return table(tensor.Cast[byte](values), tensor.Float32, names)
}

// table describes rows whose columns all have one type. A partial row at the end counts as a
// point, so that it is reported when the cloud is used.
func table(data []byte, typ tensor.Type, names []string) Cloud {
	c := Cloud{Data: data, PointStep: max(len(names)*typ.Size(), 1)}
	c.Width = (len(data) + c.PointStep - 1) / c.PointStep
	for i, name := range names {
		c.Fields = append(c.Fields, Field{name, i * typ.Size(), typ})
	}
	return c
}

// Len is the number of points.
func (c *Cloud) Len() int { return c.Width * max(c.Height, 1) }

// Field returns the first field with a name.
func (c *Cloud) Field(name string) (Field, bool) {
	i := slices.IndexFunc(c.Fields, func(f Field) bool { return strings.EqualFold(f.Name, name) })
	if i < 0 {
		return Field{}, false
	}
	return c.Fields[i], true
}
