package models_test

import (
	"image"
	"math"
	"slices"
	"testing"

	"github.com/bevrt/bevrt/loaders/pointcloud"
	"github.com/bevrt/bevrt/models"
	"github.com/bevrt/bevrt/models/internal/probe"
	"github.com/bevrt/bevrt/tensor"
)

func near(a, b [3]float64) bool {
	return math.Abs(a[0]-b[0])+math.Abs(a[1]-b[1])+math.Abs(a[2]-b[2]) < 1e-6
}

func TestPoses(t *testing.T) {
	pose := models.Pose([3]float64{10, 20, 30}, [4]float64{1, 1, 1, 1}) // takes x to y, y to z and z to x
	back, ok := pose.Inverse()
	if p := pose.Apply([3]float64{1, 2, 3}); !ok || !pose.Rigid() || !near(p, [3]float64{13, 21, 32}) || !near(back.Apply(p), [3]float64{1, 2, 3}) {
		t.Errorf("the pose is %v and its inverse %v", pose, back)
	}
	for name, spoil := range map[string]func(*models.Matrix){
		"mirrored":  func(m *models.Matrix) { m[0][2] = -1 },
		"scaled":    func(m *models.Matrix) { m[0][2] = 2 },
		"flat":      func(m *models.Matrix) { m[0] = m[1] },
		"endless":   func(m *models.Matrix) { m[0][3] = math.Inf(1) },
		"by column": func(m *models.Matrix) { m[3][0], m[0][3] = m[0][3], 0 },
	} {
		m := pose
		if spoil(&m); m.Rigid() {
			t.Errorf("a matrix that is %s passes for a pose", name)
		}
	}
}

func TestCorners(t *testing.T) {
	box := models.Box{Center: [3]float32{10, 0, 1}, Size: [3]float32{4, 2, 2}, Yaw: math.Pi / 2}
	if c := box.Corners(); !near(c[0], [3]float64{9, 2, 0}) || !near(c[1], [3]float64{9, -2, 0}) || !near(c[7], [3]float64{11, 2, 2}) {
		t.Errorf("the corners are %v", c)
	}
}

func TestPicturesAreReadWhereTheyLie(t *testing.T) {
	whole := image.NewNRGBA(image.Rect(0, 0, 3, 2))
	copy(whole.Pix[whole.PixOffset(2, 1):], []byte{1, 2, 3, 255})
	part := models.ImageOf(whole.SubImage(image.Rect(1, 0, 3, 2)))
	if &part.Pix[0] != &whole.Pix[4] {
		t.Error("the pixels were copied")
	}
	for _, m := range []models.Image{
		part,
		{Pix: []byte{9: 1, 2, 3}, Width: 2, Height: 2},
		{Pix: []byte{11: 3, 2, 1}, Width: 2, Height: 2, Stride: 8, Encoding: models.BGR},
		{Pix: []byte{12: 3, 2, 1, 0}, Width: 2, Height: 2, Encoding: models.BGRA},
	} {
		f, err := m.Format()
		probe.Must(t, err)
		last := m.Pix[f.RowStep+f.PixelStep:]
		if got := []byte{last[f.Channels[0]], last[f.Channels[1]], last[f.Channels[2]]}; !slices.Equal(got, []byte{1, 2, 3}) {
			t.Errorf("the last pixel of %+v is %v", m, got)
		}
	}
}

func TestAnOrganisedCloudWithReflectance(t *testing.T) {
	cloud := pointcloud.Cloud{Data: []byte{0, 0, 0, 0, 99, 1, 4, 3, 2}, Width: 1, Height: 2, PointStep: 4, RowStep: 5}
	for i, name := range []string{"Reflectance", "Z", "Y", "X"} {
		cloud.Fields = append(cloud.Fields, pointcloud.Field{Name: name, Offset: i, Type: pointcloud.ROSType(2)})
	}
	layout, gain, err := models.Layout(&cloud)
	probe.Must(t, err)
	if p := layout.Point(cloud.Data, 1); p != [5]float32{2, 3, 4, 1} || gain != 255 || pointcloud.ROSType(7) != tensor.Float32 {
		t.Errorf("the point is %v, with a gain of %v", p, gain)
	}
}
