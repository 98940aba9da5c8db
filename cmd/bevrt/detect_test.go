package main

import (
	"bytes"
	"encoding/json"
	"fmt"
	"image/png"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/bevrt/bevrt/internal/boxtest"
	"github.com/bevrt/bevrt/loaders/tensorfile"
	"github.com/bevrt/bevrt/models"
	"github.com/bevrt/bevrt/tensor"
)

const microLidar = "../../testdata/bevfusion-autoware-micro/"

type boxesJSON struct{ Frames []frameBoxes }

func readBoxes(t *testing.T, path string) []frameBoxes {
	t.Helper()
	var file boxesJSON
	data, err := os.ReadFile(path)
	noError(t, err)
	noError(t, json.Unmarshal(data, &file))
	return file.Frames
}

func requirePicture(t *testing.T, path string) {
	t.Helper()
	data, err := os.ReadFile(path)
	noError(t, err)
	_, err = png.Decode(bytes.NewReader(data))
	noError(t, err)
}

func TestDemoReproducesPyTorch(t *testing.T) {
	want := boxtest.Read(t, "testdata/scene.expected.json")
	t.Chdir(t.TempDir())
	call(t, 0, "demo", "--nms-iou", "1", "--out", "boxes.json").says("not for driving", "pedestrian   0.94", "3 more score below 0.3", "sparse encoder", "bevrt-demo.png")
	boxtest.Match(t, readBoxes(t, "boxes.json")[0].Boxes, want, 1e-3)
	requirePicture(t, "bevrt-demo.png")
}

func TestDetectOnTheRealSweep(t *testing.T) {
	const frame, expected = "../../../shared/data/nuscenes-frame/frame.json", "../../../shared/demo/nuscenes-frame.expected.json"
	if _, err := os.Stat(frame); err != nil {
		t.Skip("the real frame is not beside the checkout:", err)
	}
	var got boxesJSON
	printed := call(t, 0, "detect", frame, "--nms-iou", "1")
	printed.says("demo model")
	printed.decode(&got)
	boxtest.Match(t, got.Frames[0].Boxes, boxtest.Read(t, expected), 1e-3)
}

func TestDetectKeepsGoingPastBadFrames(t *testing.T) {
	points, err := tensorfile.Read(microLidar + "example-data/points.tensor")
	noError(t, err)
	values := tensor.Data[float32](points.Tensor)
	text := fmt.Sprintf("FIELDS time_lag z y x\nSIZE 4 4 4 4\nTYPE F F F F\nPOINTS %d\nDATA ascii\nnan nan nan nan\n", len(values)/5+1)
	for p := range slices.Chunk(values, 5) {
		text += fmt.Sprintln(p[4], p[2], p[1], p[0])
	}
	dir := t.TempDir()
	args := []string{"detect", "--model", microLidar, "--nms-iou", "1", "--out", dir + "/boxes.json", "--profile"}
	for _, file := range []outputFile{
		{"text.pcd", []byte(text)}, {"cut.pcd", []byte(text[:len(text)/2])}, {"raw.bin", points.Tensor.Bytes()}, {"empty.bin", nil},
	} {
		args = append(args, filepath.Join(dir, file.path))
		noError(t, os.WriteFile(args[len(args)-1], file.data, 0o600))
	}
	call(t, 1, args...).says("cut.pcd: ", "raw.bin: 40000 bytes could be", "--fields", "2 of 4 frames failed", "voxelise")
	call(t, 1, append(args, "--fields", "x,y,z,intensity,time_lag")...).says("1 of 4 frames failed")
	frames := readBoxes(t, dir+"/boxes.json")
	if len(frames) != 3 || !strings.HasSuffix(frames[1].Source, "raw.bin") || frames[2].Boxes == nil || len(frames[2].Boxes) > 0 {
		t.Fatalf("the frames are %+v", frames)
	}
	for _, frame := range frames[:2] {
		boxtest.Match(t, frame.Boxes, boxtest.Read(t, microLidar+"boxes.json"), 1e-3)
	}
	call(t, 1, "detect", "--model", microLidar, "--out", dir+"/boxes.json", dir+"/cut.pcd")
	if len(readBoxes(t, dir+"/boxes.json")) != 3 {
		t.Error("a run with no result replaced an earlier one")
	}
}

func TestDetectDrawsEachFrame(t *testing.T) {
	const cloud = microLidar + "example-data/points.tensor"
	dir := t.TempDir()
	var got boxesJSON
	call(t, 0, "detect", "--model", microLidar, "--min-score", "0.25", "--nms-iou", "1", "--picture", dir+"/bev.png", cloud, cloud).decode(&got)
	requirePicture(t, dir+"/bev-1.png")
	requirePicture(t, dir+"/bev-2.png")
	boxtest.Match(t, got.Frames[1].Boxes, slices.DeleteFunc(boxtest.Read(t, microLidar+"boxes.json"), func(b models.Box) bool { return b.Score < 0.25 }), 1e-3)
}

func TestDetectRefusesWrongCalls(t *testing.T) {
	frame := filepath.Join(t.TempDir(), "frame.json")
	noError(t, os.WriteFile(frame, []byte("{}"), 0o600))
	call(t, 2, "detect")
	call(t, 2, "detect", frame, "--min-score", "1.5").says("between 0 and 1")
	call(t, 2, "detect", frame, "--nms-iou", "NaN").says("between 0 and 1")
	call(t, 2, "detect", frame, "--picture", "bev.jpg").says(".png")
	call(t, 2, "detect", frame, "--out", frame).says("both an input and an output")
	call(t, 2, "detect", filepath.Dir(frame), "--out", frame).says("both an input and an output")
	call(t, 2, "detect", frame, "--field-type", "text").says("float16")
	call(t, 1, "detect", frame, "--out", frame+"/boxes.json").says("there is no folder")
	call(t, 1, "detect", frame, "--model", "nowhere").says("nowhere")
}
