package framefile_test

import (
	"bytes"
	"image"
	"image/color"
	"image/draw"
	"image/jpeg"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/bevrt/bevrt/loaders/tensorfile"
	"github.com/bevrt/bevrt/models"
	"github.com/bevrt/bevrt/models/framefile"
	"github.com/bevrt/bevrt/models/internal/probe"
	"github.com/bevrt/bevrt/tensor"
)

const nvidiaFrame = "../../testdata/bevfusion-nvidia-micro/example-data/"

// The camera is 2 m ahead of the vehicle's origin, and the lidar 0.5 m.
const description = `{"scene_token": "s", "timestamp": 1532402927.647951, "ego2global": [[1,0,0,7],[0,1,0,8],[0,0,1,0],[0,0,0,1]], "notes": [],
"lidar": {"points": "p.bin", "fields": ["z", "y", "x"], "dtype": "uint8", "lidar2ego": [[1,0,0,0.5],[0,1,0,0],[0,0,1,0],[0,0,0,1]]},
"can_bus": {"acceleration": [0,0,9], "rotation_rate": [0,0,1], "velocity": [5,0,0]},
"cameras": [{"name": "front", "image": "f.jpg", "cam2img": [[10,0,8],[0,10,4],[0,0,1]], "cam2ego": [[0,0,1,2],[-1,0,0,0],[0,-1,0,0],[0,0,0,1]]}]}`

func folder(t testing.TB, description string) string {
	t.Helper()
	picture, encoded := image.NewRGBA(image.Rect(0, 0, 16, 8)), new(bytes.Buffer)
	draw.Draw(picture, picture.Rect, image.NewUniform(color.RGBA{200, 100, 0, 255}), image.Point{}, draw.Src)
	probe.Must(t, jpeg.Encode(encoded, picture, nil))
	return probe.Copy(t, t.TempDir(), map[string]string{"frame.json": description, "p.bin": "abcdef", "f.jpg": encoded.String(), "cut.jpg": encoded.String()[:encoded.Len()-9]})
}

func TestFrameJSON(t *testing.T) {
	f := probe.Frame(t, folder(t, "\ufeff"+description))
	if f.Scene != "s" || !f.Time.Equal(time.Unix(1532402927, 647951000)) || f.EgoToWorld[1][3] != 8 || f.Bus.Velocity[0] != 5 || f.Cloud.Len() != 2 || f.Cloud.Fields[2].Name != "x" {
		t.Errorf("the frame is %+v", f)
	}
	c := f.Cameras[0]
	if seen := c.LidarToImage().Apply([3]float64{3.5, 1, 0}); seen != [3]float64{3 * 2, 4 * 2, 2} {
		t.Errorf("a point 2 m ahead and 1 m left is at %v", seen)
	}
	if pixel := c.Image.Pix[:3]; c.Image.Width != 16 || c.Image.Encoding != models.RGBA || pixel[0]/8 != 200/8 && pixel[0]/8 != 199/8 || pixel[2] > 4 {
		t.Errorf("the picture is %+v", c.Image)
	}
}

func TestFaultsInFrameJSON(t *testing.T) {
	for _, c := range [][3]string{
		{"f.jpg", "gone.jpg", "gone.jpg"},
		{"f.jpg", "cut.jpg", "cut.jpg: the picture is cut off"},
		{"f.jpg", "p.bin", "p.bin: it is not a JPEG or PNG"},
		{`"uint8"`, `"float32"`, "p.bin: it is cut off"},
		{`"uint8"`, `"text"`, `"text"`},
		{`"points": "p.bin",`, "", "lidar.points is missing"},
		{"[0,10,4]", "[0,0,0]", "camera front: cam2img is singular"},
		{"[0,10,4]", "[0,10]", "cam2img must be 3 rows of 3"},
		{"[0,1,0,8]", "[0,1,0,null]", "ego2global must be 4 rows of 4"},
		{"cam2ego", "other", "it needs image, cam2img and lidar2cam"},
		{"927.647951", "927647951", "want seconds"},
		{"1532402927.647951", `"noon"`, "timestamp cannot be a JSON string"},
		{"[5,0,0]", "[5]", "can_bus must have"},
		{"}]}", "}]", "not JSON"},
	} {
		_, err := framefile.Read(folder(t, strings.Replace(description, c[0], c[1], 1)), framefile.Options{NeedCloud: true})
		probe.Refused(t, err, "frame.json", c[2])
	}
}

func TestPartsThatAreLeftOutCannotFail(t *testing.T) {
	_, err := framefile.Read(folder(t, strings.NewReplacer("f.jpg", "gone.jpg", "p.bin", "gone.bin").Replace(description)), framefile.Options{NoCloud: true, NoCameras: true})
	probe.Must(t, err)
}

func TestNVIDIAFolder(t *testing.T) {
	want, err := tensorfile.Read(nvidiaFrame + "lidar2image.tensor")
	probe.Must(t, err)
	var got [][4][4]float32
	for _, c := range probe.Frame(t, nvidiaFrame).Cameras {
		got = append(got, c.LidarToImage().Float32())
	}
	_, err = tensor.Tolerance{Abs: 1e-4}.Compare(tensor.Of(tensor.Cast[float32](got), 1, 6, 4, 4), want.Tensor)
	probe.Must(t, err)

	poses, err := os.ReadFile(nvidiaFrame + "camera2lidar.tensor")
	probe.Must(t, err)
	clear(poses[len(poses)-64:])
	for want, edits := range map[string]map[string]string{
		"camera 3 is missing":                                     {"3-BACK.png": ""},
		"one picture too many":                                    {"3-BACK.jpg": "x"},
		"camera_intrinsics.tensor":                                {"camera_intrinsics.tensor": ""},
		"camera2lidar.tensor: the matrix of camera 5 is singular": {"camera2lidar.tensor": string(poses)},
		"neither frame.json nor points.tensor":                    {"points.tensor": ""},
	} {
		_, err := framefile.Read(probe.Copy(t, nvidiaFrame, edits), framefile.Options{})
		probe.Refused(t, err, want)
	}
}

func FuzzFrameJSON(f *testing.F) {
	f.Add([]byte(description))
	f.Fuzz(func(t *testing.T, data []byte) {
		var frame models.Frame
		if _, err := framefile.DecodeJSON(data, &frame); err != nil {
			return
		}
		for _, c := range frame.Cameras {
			if c.Source == "" || c.LidarToCamera == (models.Matrix{}) || c.Intrinsics == [3][3]float64{} {
				t.Fatalf("it accepted the camera %+v", c)
			}
		}
	})
}
