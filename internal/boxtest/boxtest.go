// Package boxtest compares detections with those that the PyTorch programs in tools/ wrote.
package boxtest

import (
	"encoding/json"
	"math"
	"os"
	"slices"
	"testing"

	"github.com/bevrt/bevrt/models"
)

// Read reads a boxes.json of Autoware's dialect, whose convention is ours.
func Read(t testing.TB, path string) []models.Box {
	t.Helper()
	var file struct {
		Classes []string
		Boxes   []struct {
			Label          int
			Score, Yaw     float32
			Position, Size [3]float32
			Velocity       [2]float32
		}
	}
	data, err := os.ReadFile(path)
	if err == nil {
		err = json.Unmarshal(data, &file)
	}
	if err != nil || len(file.Boxes) == 0 {
		t.Fatalf("%s has no boxes: %v", path, err)
	}
	var boxes []models.Box
	for _, b := range file.Boxes {
		boxes = append(boxes, models.Box{Label: file.Classes[b.Label], Score: b.Score, Center: b.Position, Size: b.Size, Yaw: b.Yaw, Velocity: b.Velocity})
	}
	return boxes
}

// ReadNVIDIA reads one of NVIDIA's dialect, which has bottom centres, the width before the length,
// and the angle −yaw − π/2.
func ReadNVIDIA(t testing.TB, path string) []models.Box {
	t.Helper()
	boxes := Read(t, path)
	for i := range boxes {
		b := &boxes[i]
		b.Center[2] += b.Size[2] / 2
		b.Size[0], b.Size[1], b.Yaw = b.Size[1], b.Size[0], -b.Yaw-math.Pi/2
	}
	return boxes
}

// Match requires the boxes to pair one to one, with the same label and every number within tolerance.
func Match(t testing.TB, got, want []models.Box, tolerance float64) {
	t.Helper()
	if len(got) != len(want) {
		t.Errorf("there are %d boxes, want %d", len(got), len(want))
	}
	left := slices.Clone(got)
	for _, w := range want {
		i := slices.IndexFunc(left, func(g models.Box) bool { return g.Label == w.Label && Gap(g, w) <= tolerance })
		if i < 0 {
			t.Fatalf("no box is within %v of %+v; these are left: %+v", tolerance, w, left)
		}
		left = slices.Delete(left, i, i+1)
	}
}

// Gap is the largest difference between two boxes' numbers.
func Gap(a, b models.Box) float64 {
	gap := math.Abs(math.Remainder(float64(a.Yaw-b.Yaw), 2*math.Pi))
	numbers := func(b models.Box) []float32 {
		return slices.Concat(b.Center[:], b.Size[:], b.Velocity[:], []float32{b.Score})
	}
	others := numbers(b)
	for i, v := range numbers(a) {
		gap = max(gap, math.Abs(float64(v-others[i])))
	}
	return gap
}
