package main

import (
	"os"
	"path/filepath"
	"testing"
)

func TestCalibrateFromTensors(t *testing.T) {
	const head = testdata + "bevfusion-nvidia-micro/head.bbox"
	out, set := filepath.Join(t.TempDir(), "int8.onnx"), head+"/test_data_set_0"
	call(t, 0, "calibrate", head+".onnx", set, "--out", out).says("layers are int8")
	call(t, 0, "run", out, "--inputs", set, "--outputs", t.TempDir())
	call(t, exitFailure, "calibrate", head+".onnx", "nowhere", "--out", out).says("nowhere")
	call(t, exitFailure, "calibrate", fuser+".onnx", set, "--out", out).says("worth quantising")
	call(t, exitWrongCall, "calibrate", out, set, "--out", out).says("both an input and an output")
}

func TestCalibrateFromFrames(t *testing.T) {
	folder := t.TempDir()
	if err := os.CopyFS(folder, os.DirFS("demo")); err != nil {
		t.Fatal(err)
	}
	const model, scene = "bevfusion_lidar.onnx", "demo/scene.pcd.bin"
	call(t, 0, "calibrate", "demo/"+model, scene, "--out", filepath.Join(folder, model)).says("of 34 layers are int8")
	call(t, 0, "detect", "--model", folder, scene).says("car")
}
