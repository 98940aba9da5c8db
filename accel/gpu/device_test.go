package gpu_test

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/bevrt/bevrt/accel"
	"github.com/bevrt/bevrt/accel/cuda/cudatest"
	"github.com/bevrt/bevrt/accel/gpu"
	"github.com/bevrt/bevrt/tensor"
)

func TestTensorsTravelBothWays(t *testing.T) {
	travel := func(t *testing.T, device *gpu.Device) {
		want := random(3, 500_000) // several pieces of staging
		uploaded, err := device.Upload(want)
		check(t, err)
		other, err := device.NewTensor(tensor.Float32, 3, 500_000)
		check(t, err)
		pinned, err := device.NewPinned(tensor.Float32, 3, 500_000)
		check(t, err)
		check(t, device.Copy(other, uploaded))
		check(t, device.Copy(pinned, other))
		downloaded, err := device.Download(device.Wrap(gpu.Address(other), tensor.Float32, 3, 500_000))
		check(t, err)
		if !slices.Equal(pinned.Bytes(), want.Bytes()) || !slices.Equal(downloaded.Bytes(), want.Bytes()) {
			t.Error("the elements changed on the way")
		}
		for _, owned := range (tensor.List{uploaded, other, pinned}) {
			check(t, device.Free(owned))
		}
		if device.Free(other) == nil || device.Free(want) == nil || device.Copy(want, random(3)) == nil {
			t.Error("a second Free, a foreign tensor or a misfit is accepted")
		}
	}
	t.Run("fake", func(t *testing.T) { travel(t, new(cudatest.Fake).Open(t, gpu.Options{})) })
	t.Run("real", func(t *testing.T) { travel(t, cudatest.GPU(t)) })
}

func TestTheCacheSparesCompilingAndSurvivesDamage(t *testing.T) {
	folder := t.TempDir()
	compilations := func() int {
		fake := new(cudatest.Fake)
		_, err := run(t, conv("", 8, 8, 3, 1, 1), fake.Open(t, gpu.Options{Cache: folder}), accel.Native)
		check(t, err)
		return strings.Count(strings.Join(fake.Events(), " "), "compile ")
	}
	cold, warm := compilations(), compilations()
	entries, err := filepath.Glob(filepath.Join(folder, "*"))
	check(t, err)
	for _, entry := range entries {
		check(t, os.Truncate(entry, 40))
	}
	if damaged, mended := compilations(), compilations(); cold == 0 || warm != 0 || damaged != cold || mended != 0 {
		t.Errorf("it compiled %d, %d, %d and %d functions when cold, warm, damaged and mended", cold, warm, damaged, mended)
	}
}

type oldGPU struct{ *cudatest.Fake }

func (oldGPU) Info() gpu.Info { return gpu.Info{Model: "Tesla T4", Arch: 75} }

func TestAnOldGPUIsRefused(t *testing.T) {
	if _, err := gpu.New(oldGPU{new(cudatest.Fake)}, gpu.Options{}); err == nil || !strings.Contains(err.Error(), "(Tesla T4) has compute capability 7.5") {
		t.Errorf("got %v", err)
	}
}
