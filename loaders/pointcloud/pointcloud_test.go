package pointcloud_test

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/bevrt/bevrt/loaders/pointcloud"
	"github.com/bevrt/bevrt/tensor"
)

func floats(values ...float32) string { return string(tensor.Cast[byte](values)) }

// describe lists each field's values.
func describe(c pointcloud.Cloud) string {
	var fields []string
	for _, f := range c.Fields {
		column := tensor.New(f.Type, c.Len())
		for i := range c.Len() {
			copy(column.Bytes()[i*f.Type.Size():], c.Data[i*c.PointStep+f.Offset:][:f.Type.Size()])
		}
		fields = append(fields, fmt.Sprint(f.Name, tensor.Values[float64](column)))
	}
	return strings.Join(fields, " ")
}

func header(points int, encoding string) string {
	return fmt.Sprintf("# .PCD v0.7\nVERSION 0.7\nFIELDS x y z\nSIZE 4 4 4\nTYPE F F F\nCOUNT 1 1 1\nWIDTH %d\nHEIGHT 1\nPOINTS %[1]d\nDATA %s\n", points, encoding)
}

// packed is what liblzf makes of twelve 1s, six pairs of 2 and 3, and twelve 5s, after its two sizes.
const packed = "\x1d\x00\x00\x00\x90\x00\x00\x00" + "\x04\x00\x00\x80?\x00\xe0$\x03\x01\x00@ \x02 \x03\xe0\x1f\x07\x00\xa0 +\xe0\x1f\x03\x01\xa0@"

func npy(shape string, values ...float32) string {
	text := "{'descr': '<f4', 'fortran_order': False, 'shape': " + shape + ", }\n"
	return "\x93NUMPY\x01\x00" + string([]byte{byte(len(text)), 0}) + text + floats(values...)
}

var sound = []struct{ name, data, want string }{
	{"a.pcd.bin", floats(1, 2, 3, 0.5, 0.25), "x[1] y[2] z[3] intensity[0.5] ring[0.25]"},
	{"kitti.BIN", floats(1, -2, 3, 0.5), "x[1] y[-2] z[3] reflectance[0.5]"},
	{"a.bin", floats(1, -2, 3, 99), "x[1] y[-2] z[3] intensity[99]"},
	{"a.bin", floats(1, -2, 3, 0, 31), "x[1] y[-2] z[3] intensity[0] ring[31]"},
	{"a.npy", npy("(2, 5)", 1, 2, 3, 4, 0, 5, 6, 7, 8, 0.25), "x[1 5] y[2 6] z[3 7] intensity[4 8] time_lag[0 0.25]"},
	{"a.npy", npy("(0, 3)"), "x[] y[] z[]"},
	{"a.tensor", "\x01\x11\xff\x33\x02\x00\x00\x00\x02\x00\x00\x00\x01\x00\x00\x00\x03\x00\x00\x00\x00\x3c\x00\xc0\x00\x38", "x[1] y[-2] z[0.5]"},
	{"empty.pcd", "", "x[] y[] z[]"},
	{"a.pcd", header(0, "binary_compressed"), "x[] y[] z[]"},
	{"a.pcd", header(2, "ascii") + "1 2 3\nnan -nan NaN", "x[1 NaN] y[2 NaN] z[3 NaN]"},
	{
		"a.pcd", "\ufefftype u f f f\r\n\r\nfields pad Z y x\r\nsize 1 8 4 4\r\ncount 2 1 1 1\r\nheight 2\r\nwidth 1\r\ndata ASCII\r\n9 9\t3 2 1e0 \r\n\r\n9 9 6 5 +4\r\n",
		"pad[9 9] Z[3 6] y[2 5] x[1 4]",
	},
	{"a.pcd", header(1, "binary") + floats(1, 2, 3) + "\x00\x00 padding", "x[1] y[2] z[3]"},
	{"a.pcd", "FIELDS i _ x\nSIZE 1 1 4\nTYPE U U F\nCOUNT 1 2 1\nPOINTS 2\nDATA binary\n\n##" + floats(7) + "\x20\x00\x00" + floats(8), "i[10 32] _[35 0] x[7 8]"},
	{"a.pcd", header(12, "binary_compressed") + packed, "x[1 1 1 1 1 1 1 1 1 1 1 1] y[2 3 2 3 2 3 2 3 2 3 2 3] z[5 5 5 5 5 5 5 5 5 5 5 5]"},
}

func TestDecode(t *testing.T) {
	for _, c := range sound {
		if cloud, err := pointcloud.Decode(c.name, []byte(c.data), pointcloud.Columns{}); err != nil || describe(cloud) != c.want {
			t.Errorf("%s %q gives %s, %v; want %s", c.name, c.data, describe(cloud), err, c.want)
		}
	}
}

func TestNamedColumnsSettleAnAmbiguousFile(t *testing.T) {
	data := []byte(floats(slices.Repeat([]float32{1}, 20)...))
	if _, err := pointcloud.Decode("a.bin", data, pointcloud.Columns{}); !errors.Is(err, pointcloud.ErrFields) {
		t.Errorf("the error is %v", err)
	}
	for points, columns := range map[int]pointcloud.Columns{
		5: {Names: []string{"x", "y", "z", "intensity"}},
		8: {Names: []string{"x", "y", "z", "intensity", "time_lag"}, Type: tensor.Float16},
	} {
		if cloud, err := pointcloud.Decode("a.bin", data, columns); err != nil || cloud.Len() != points {
			t.Errorf("%v gives %d points, %v; want %d", columns, cloud.Len(), err, points)
		}
	}
}

var faulty = []struct{ name, data, want string }{
	{"a.ply", "ply", "must end in"},
	{"a.pcd.bin", floats(1, 2, 3, 4), "cut off"},
	{"a.bin", floats(1, 2, 3), "cut off"},
	{"a.bin", floats(1, 2, 3, 4, 5, 6, 7, -8), "point 1 has a negative intensity"},
	{"a.bin", floats(1, 2, 3, 4, 1234.5), "neither a ring nor a time lag"},
	{"a.npy", npy("(3,)", 1, 2, 3), "want a row"},
	{"a.npy", npy("(1, 6)", 1, 2, 3, 4, 5, 6), "must be named"},
	{"a.npy", npy("(2, 3)", 1, 2, 3), "truncated"},
	{"a.pcd", "ply\n", `line 1 starts with "ply"`},
	{"a.pcd", "FIELDS x y z\n", "no DATA line"},
	{"a.pcd", "WIDTH 1\n" + header(1, "ascii"), "repeats WIDTH"},
	{"a.pcd", strings.Replace(header(1, "ascii"), "SIZE 4 4 4", "SIZE 4 4", 1), "2 for SIZE"},
	{"a.pcd", strings.Replace(header(1, "ascii"), "SIZE 4 4 4", "SIZE 4 4 3", 1), `field "z"`},
	{"a.pcd", strings.Replace(header(1, "ascii"), "HEIGHT 1", "HEIGHT 2", 1), "POINTS is 1"},
	{"a.pcd", header(-1, "ascii"), "want a count"},
	{"a.pcd", header(2e9, "binary"), "above the limit"},
	{"a.pcd", header(1, "zip"), `DATA is "zip"`},
	{"a.pcd", header(2, "ascii") + "1 2 3\n", "cut off"},
	{"a.pcd", header(0, "ascii") + "1 2 3\n", "promises 0 points"},
	{"a.pcd", header(1, "ascii") + "1,2,3\n", "line 11 has 1 values"},
	{"a.pcd", header(1, "ascii") + "1,5 2 3\n", `line 11 has "1,5"`},
	{"a.pcd", header(1, "binary") + floats(1, 2), "cut off"},
	{"a.pcd", header(12, "binary_compressed") + packed[:20], "cut off"},
	{"a.pcd", header(11, "binary_compressed") + packed, "holds 144 bytes"},
	{"a.pcd", header(12, "binary_compressed") + strings.Replace(packed, "$\x03", "$\x70", 1), "damaged"},
}

func TestFaultsNameTheFile(t *testing.T) {
	for _, c := range faulty {
		if _, err := pointcloud.Decode(c.name, []byte(c.data), pointcloud.Columns{}); err == nil || !strings.HasPrefix(err.Error(), c.name) || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%s %q gives %v, want %q", c.name, c.data, err, c.want)
		}
	}
}

func FuzzDecode(f *testing.F) {
	for _, c := range slices.Concat(sound, faulty) {
		f.Add(c.name, []byte(c.data))
	}
	f.Fuzz(func(t *testing.T, name string, data []byte) {
		cloud, err := pointcloud.Decode(name, data, pointcloud.Columns{})
		if err == nil && len(cloud.Data) != cloud.Len()*cloud.PointStep {
			t.Fatalf("%d points of %d bytes lie in %d", cloud.Len(), cloud.PointStep, len(cloud.Data))
		}
		describe(cloud) // it reads every field of every point
	})
}
