package bevfusion

import (
	"context"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/bevrt/bevrt/graph"
	"github.com/bevrt/bevrt/internal/boxtest"
	"github.com/bevrt/bevrt/loaders/onnx"
	"github.com/bevrt/bevrt/loaders/pointcloud"
	"github.com/bevrt/bevrt/loaders/tensorfile"
	"github.com/bevrt/bevrt/models"
	"github.com/bevrt/bevrt/models/internal/probe"
	"github.com/bevrt/bevrt/tensor"
)

const (
	nvidiaDir = "../../testdata/bevfusion-nvidia-micro/"
	lidarDir  = "../../testdata/bevfusion-autoware-micro/"
	fusedDir  = "../../testdata/bevfusion-autoware-camera-micro/"
)

var (
	exactly  = tensor.Tolerance{}
	features = tensor.Tolerance{Abs: 2e-4, Rel: 1e-3}
	noIoU    = models.WithNMSIoU(1)
)

func TestNVIDIAFromRawData(t *testing.T) {
	for _, choice := range []string{"", "bevfusion.scn.zyx.onnx", "head.bbox.layernormplugin.onnx"} {
		t.Run(choice, func(t *testing.T) {
			p := probe.Open(t, pipeline, nvidiaDir+choice)
			boxtest.Match(t, p.Run(probe.Frame(t, nvidiaDir+"example-data")).Boxes, boxtest.ReadNVIDIA(t, nvidiaDir+"boxes.json"), 0.01)
			backbone := probe.Set(t, nvidiaDir+"camera.backbone/test_data_set_0")
			p.Expect("PrepareImages", backbone["img"], tensor.Tolerance{Abs: 1e-5})
			p.Expect("DepthImages", backbone["depth"], tensor.Tolerance{Rel: 1e-3}) // before rounding to float16
			pooled := probe.Set(t, nvidiaDir+"camera.vtransform/test_data_set_0")["feat_in"]
			p.Expect("BEVPool", pooled.View(pooled.Window().Transpose([]int{0, 2, 3, 1})), features)
		})
	}
}

func TestFrustumMatchesTheReference(t *testing.T) {
	p := probe.Open(t, pipeline, nvidiaDir)
	p.Run(probe.Frame(t, nvidiaDir+"example-data"))
	want, err := tensorfile.Read(nvidiaDir + "example-data/frustum_cells.tensor")
	probe.Must(t, err)
	cells, table := slices.Repeat([]int32{-1}, want.Tensor.Size()), func(name string) []int32 { return tensor.Data[int32](p.Tensors[name]) }
	for i, cell := range table(poolCells) {
		for _, sample := range table(poolSamples)[table(poolStarts)[i]:][:table(poolLengths)[i]] {
			cells[sample] = cell
		}
	}
	p.Tensors["cells"] = tensor.Vector(cells...)
	p.Expect("cells", want.Tensor, exactly)
}

func TestGeometryFollowsTheCalibration(t *testing.T) {
	p, frame := probe.Open(t, pipeline, nvidiaDir), probe.Frame(t, nvidiaDir+"example-data")
	before := p.Run(frame).Boxes
	frame.Cameras[2].LidarToCamera[0][3] += 3
	after := p.Run(frame).Boxes
	if slices.Equal(after, before) || !slices.Equal(after, probe.Open(t, pipeline, nvidiaDir).Run(frame).Boxes) {
		t.Error("a moved camera must give what a new stream gives")
	}
	if slices.Reverse(frame.Cameras); !slices.Equal(p.Run(frame).Boxes, after) {
		t.Error("the order of named cameras changed the boxes")
	}
}

func TestAutowareLidarFromRawData(t *testing.T) {
	p := probe.Open(t, pipeline, lidarDir, noIoU)
	for _, set := range []string{"", ".1"} {
		boxtest.Match(t, p.Run(probe.Frame(t, lidarDir+"example-data/points"+set+".tensor")).Boxes, boxtest.Read(t, lidarDir+"boxes"+set+".json"), 1e-3)
	}
}

// The export has no image backbone, so one that always gives the recorded features stands in.
// Its scene is the one in NVIDIA's folder.
func TestAutowareCameraLidarFromImageFeatures(t *testing.T) {
	want := probe.Set(t, fusedDir+"bevfusion_camera_lidar/test_data_set_0")
	backbone, err := onnx.Encode(&graph.Graph{
		Opsets:  map[string]int{"": 17},
		Inputs:  []*graph.Value{graph.Input("imgs", tensor.Uint8, graph.ShapeOf(6, 3, 32, 64)...)},
		Outputs: []graph.Port{{Name: "image_feats", Value: graph.Constant("image_feats", want["image_feats"])}},
	})
	probe.Must(t, err)
	p := probe.Open(t, pipeline, probe.Copy(t, fusedDir, map[string]string{"bevfusion_image_backbone.onnx": string(backbone)}), noIoU)
	frame := probe.Frame(t, nvidiaDir+"example-data")
	frame.Cloud = probe.Frame(t, fusedDir+"example-data/points.tensor").Cloud
	boxtest.Match(t, p.Run(frame).Boxes, boxtest.Read(t, fusedDir+"boxes.json"), 1e-3)
	for _, name := range []string{rankCells, rankKept, rankRanks, rankOrder} {
		p.Expect(name, want[name], exactly)
	}
	p.Expect(projectionsInput, want["lidar2image"], features)
	p.Expect("UnpackPoints", want["points"], exactly)
}

func TestParametersAreHeldToTheModel(t *testing.T) {
	micro, err := os.ReadFile(nvidiaDir + "bevrt.yaml")
	probe.Must(t, err)
	nvidiaWith := func(key, value string) map[string]string {
		lines := slices.DeleteFunc(strings.Split(string(micro), "\n"), func(line string) bool { return strings.HasPrefix(line, key) })
		return map[string]string{"bevrt.yaml": strings.Join(lines, "\n") + key + ": " + value}
	}
	with := func(text string) map[string]string { return map[string]string{"bevrt.yaml": text} }
	for _, c := range []struct {
		dir   string
		edits map[string]string
		want  string
	}{
		{nvidiaDir, with(""), "make a grid of [1440 1440 40], but the model's is [128 96 41]"},
		{nvidiaDir, map[string]string{"fuser.onnx": ""}, "no fuser.onnx"},
		{nvidiaDir, nvidiaWith("class_names", "[car]"), "class_names"},
		{nvidiaDir, nvidiaWith("d_bound", "[1, 60, 0.5]"), "d_bound"},
		{nvidiaDir, nvidiaWith("x_bound", "[-10, 28.4, 1.2]"), "x_bound"},
		{nvidiaDir, nvidiaWith("raw_image_width", "100"), "cannot fill"},
		{nvidiaDir, nvidiaWith("camera_names", "[a, b]"), "lists 2 cameras"},
		{lidarDir, map[string]string{"ml_package_bevfusion_lidar.param.yaml": ""}, "unless the folder has an ml_package file"},
		{lidarDir, with("class_names: [CAR, TRUCK]"), "lists 2 classes, but the model has 5"},
		{lidarDir, with("point_cloud_range: [0, -14.4, -3, 38.4, 14.4, 5]"), "scales its points to [-19.2 -14.4 -3 19.2 14.4 5]"},
		{lidarDir, with("use_intensity: true"), "use_intensity"},
		{lidarDir, with("num_proposals: 500"), "num_proposals"},
		{lidarDir, with("out_size_factor: 4"), "out_size_factor"},
		{lidarDir, with("max_points_per_voxel: 5"), "max_points_per_voxel is 5"},
		{lidarDir, with("yaw_norm_thresholds: [0.3]"), "1 values for 5 classes"},
		{lidarDir, with("\nvoxel_sise: [1, 1, 1]"), `bevrt.yaml: line 2: this model has no parameter "voxel_sise"`},
		{fusedDir, nil, "no bevfusion_image_backbone.onnx"},
	} {
		dir := probe.Copy(t, c.dir, c.edits)
		_, err := Open(dir)
		probe.Refused(t, err, c.want, dir)
	}
}

func TestAFolderWithBothAutowareModels(t *testing.T) {
	dir := probe.Copy(t, lidarDir, nil)
	for _, name := range []string{"bevfusion_camera_lidar.onnx", "ml_package_bevfusion_camera_lidar.param.yaml"} {
		data, err := os.ReadFile(fusedDir + name)
		probe.Must(t, err)
		probe.Must(t, os.WriteFile(filepath.Join(dir, name), data, 0o600))
	}
	probe.Open(t, pipeline, dir).Run(probe.Frame(t, lidarDir+"example-data/points.tensor"))
	_, err := Open(filepath.Join(dir, "bevfusion_camera_lidar.onnx"))
	probe.Refused(t, err, "reads camera features")
}

func TestBadFramesNameTheirFault(t *testing.T) {
	p := probe.Open(t, pipeline, nvidiaDir)
	for want, spoil := range map[string]func(*models.Frame){
		"camera CAM_BACK is missing":           func(f *models.Frame) { f.Cameras = slices.Delete(f.Cameras, 3, 4) },
		"camera CAM_FRONT appears twice":       func(f *models.Frame) { f.Cameras[1].Name = "cam_front" },
		"has 0 cameras":                        func(f *models.Frame) { f.Cameras = nil },
		"3-BACK.png): the picture is 143×81":   func(f *models.Frame) { f.Cameras[3].Image.Width-- },
		"pixels need":                          func(f *models.Frame) { f.Cameras[3].Image.Pix = f.Cameras[3].Image.Pix[:99] },
		"the encoding is":                      func(f *models.Frame) { f.Cameras[3].Image.Encoding = "yuv422" },
		"intrinsic matrix is singular":         func(f *models.Frame) { f.Cameras[0].Intrinsics[1] = [3]float64{} },
		"calibration to the lidar is singular": func(f *models.Frame) { f.Cameras[0].LidarToCamera[0][3] = math.NaN() },
		"pose is singular":                     func(f *models.Frame) { f.EgoToWorld[0][0] = 1 },
		"cut off":                              func(f *models.Frame) { f.Cloud.Data = f.Cloud.Data[:len(f.Cloud.Data)-1] },
		`no field "z"`:                         func(f *models.Frame) { f.Cloud.Fields = f.Cloud.Fields[:2] },
		`field "y"`:                            func(f *models.Frame) { f.Cloud.Fields[1].Offset = 9 },
		"sizes must lie":                       func(f *models.Frame) { f.Cloud.Height = -1 },
	} {
		frame := probe.Frame(t, nvidiaDir+"example-data")
		spoil(frame)
		probe.Refused(t, p.Detect(t.Context(), frame, new(models.Result)), want, "example-data")
	}
	boxtest.Match(t, p.Run(probe.Frame(t, nvidiaDir+"example-data")).Boxes, boxtest.ReadNVIDIA(t, nvidiaDir+"boxes.json"), 0.01)
}

func cloud(xyz ...float32) pointcloud.Cloud { return pointcloud.Of(xyz, "x", "y", "z") }

func TestNoPointsGiveNoBoxes(t *testing.T) {
	p := probe.Open(t, pipeline, lidarDir)
	for _, c := range []pointcloud.Cloud{{}, cloud(), cloud(500, 0, 0, float32(math.NaN()), 0, 0)} {
		if boxes := p.Run(&models.Frame{Cloud: c}).Boxes; len(boxes) > 0 {
			t.Errorf("%d points out of range gave %d boxes", c.Len(), len(boxes))
		}
	}
}

func TestCapsAreCounted(t *testing.T) {
	p := probe.Open(t, pipeline, probe.Copy(t, lidarDir, map[string]string{"bevrt.yaml": "cloud_capacity: 15\nvoxels_num: [1, 1, 2]"}))
	points := append(slices.Repeat([]float32{1, 1, 1}, 12), 2, 2, 2, 3, 3, 3, 4, 4, 4, 5, 5, 4)
	if got, want := p.Run(&models.Frame{Cloud: cloud(points...)}).Dropped, (models.Dropped{Points: 1, Voxels: 2, VoxelPoints: 4}); got != want {
		t.Errorf("dropped %+v, want %+v", got, want)
	}
}

// The vehicle drives along the world's y, and its lidar is turned to the right, as in nuScenes.
// So the lidar moves along its own +y, and what it saw earlier slides the other way.
func TestSweepsAreMovedByThePoses(t *testing.T) {
	const half = math.Sqrt2 / 2
	at := func(tenths int, xyz ...float32) *models.Frame {
		return &models.Frame{
			Cloud: cloud(xyz...), Time: time.UnixMilli(int64(100 * tenths)),
			EgoToWorld: models.Pose([3]float64{7e5, 4e6 + float64(tenths), 0}, [4]float64{half, 0, 0, half}),
			LidarToEgo: models.Pose([3]float64{1, 0, 2}, [4]float64{half, 0, 0, -half}),
		}
	}
	p := probe.Open(t, pipeline, lidarDir, models.WithPastSweeps(2))
	expect := func(frame *models.Frame, past int, points ...float32) {
		t.Helper()
		if got := p.Run(frame).PastFrames; got != past {
			t.Errorf("%d past sweeps took part, want %d", got, past)
		}
		p.Expect("UnpackPoints", tensor.Vector(points...), tensor.Tolerance{Abs: 1e-5})
		clear(frame.Cloud.Data) // the caller may reuse it
	}
	expect(at(0, 1, 5, 0), 0, 1, 5, 0, 0)
	expect(at(1, 2, 5, 0), 1, 2, 5, 0, 0, 1, 4, 0, 0.1)

	cancelled, cancel := context.WithCancel(t.Context())
	cancel()
	probe.Refused(t, p.Detect(cancelled, at(2, slices.Repeat([]float32{9, 9, 0}, 50)...), new(models.Result)), "canceled")

	expect(at(3, 3, 5, 0), 2, 3, 5, 0, 0, 2, 3, 0, 0.2, 1, 2, 0, 0.3)
	expect(at(4, 4, 5, 0), 2, 4, 5, 0, 0, 3, 4, 0, 0.1, 2, 2, 0, 0.3)
	expect(at(30, 5, 5, 0), 0, 5, 5, 0, 0) // a gap
	expect(at(29, 6, 5, 0), 0, 6, 5, 0, 0) // back in time
	elsewhere := at(30, 7, 5, 0)
	elsewhere.Scene = "another"
	expect(elsewhere, 0, 7, 5, 0, 0)
	accumulated := at(31)
	accumulated.Scene, accumulated.Cloud = "another", pointcloud.Of([]float32{8, 5, 0, 0.4}, "x", "y", "z", "time_lag")
	expect(accumulated, 0, 8, 5, 0, 0.4)
}

// A lidar that is turned and shifted on the vehicle sees other coordinates, but the same street.
func TestPointsInTheVehiclesFrame(t *testing.T) {
	rows, err := tensorfile.Read(lidarDir + "example-data/points.tensor")
	probe.Must(t, err)
	points := tensor.Data[float32](rows.Tensor)
	for p := range slices.Chunk(points, 5) {
		p[0], p[1] = -p[1], p[0]
	}
	frame := &models.Frame{Cloud: pointcloud.Of(points, "x", "y", "z", "intensity", "time_lag")}
	p := probe.Open(t, pipeline, probe.Copy(t, lidarDir, map[string]string{"bevrt.yaml": "points_frame: ego"}), noIoU)
	probe.Refused(t, p.Detect(t.Context(), frame, new(models.Result)), "place on the vehicle")
	frame.LidarToEgo = models.Matrix{{0, 1}, {-1, 0}, {0, 0, 1}, {0, 0, 0, 1}}
	want := boxtest.Read(t, lidarDir+"boxes.json")
	for i := range want {
		b := &want[i]
		b.Center[0], b.Center[1], b.Velocity, b.Yaw = -b.Center[1], b.Center[0], [2]float32{-b.Velocity[1], b.Velocity[0]}, b.Yaw+math.Pi/2
	}
	boxtest.Match(t, p.Run(frame).Boxes, want, 1e-3)
}
