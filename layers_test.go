package bevrt_test

import (
	"os/exec"
	"slices"
	"strings"
	"testing"
)

// layers lists the packages, with all below them, from the ground up. The longest match counts.
var layers = [][]string{
	{"tensor", "internal/simd", "internal/pages", "internal/parallel", "internal/seeded"},
	{"graph", "accel"},
	{"ops"},
	{"ops/std", "ops/fused", "loaders"},
	{"accel/cpu", "accel/gpu"},
	{"accel/cuda", "plugins"},
	{"internal/optimize", "internal/plan", "runtime"},
	{".", "plugins/optest"},
	{"models", "calibrate", "compat", "internal"},
	{"cmd"},
}

const module = "github.com/bevrt/bevrt"

func layerOf(path string) int {
	layer, longest := -1, 0
	for i, prefixes := range layers {
		for _, prefix := range prefixes {
			if (path == prefix || strings.HasPrefix(path, prefix+"/")) && len(prefix) > longest {
				layer, longest = i, len(prefix)
			}
		}
	}
	return layer
}

func TestPackagesImportOnlyTheirOwnLayerOrEarlierOnes(t *testing.T) {
	listing, err := exec.Command("go", "list", "-f", `{{.ImportPath}} {{join .Imports " "}}`, "./...").Output()
	if err != nil {
		t.Fatal(err)
	}
	for line := range strings.Lines(string(listing)) {
		var paths []string
		for _, path := range strings.Fields(line) {
			if path == module {
				paths = append(paths, ".")
			} else if own, ok := strings.CutPrefix(path, module+"/"); ok {
				paths = append(paths, own)
			}
		}
		importer := paths[0]
		if layerOf(importer) < 0 {
			t.Errorf("%s belongs to no layer", importer)
		}
		isPlugin := strings.HasPrefix(importer, "plugins/") && importer != "plugins/optest"
		for _, imported := range paths[1:] {
			if layerOf(imported) > layerOf(importer) {
				t.Errorf("%s imports %s, from a later layer", importer, imported)
			}
			if isPlugin && strings.HasPrefix(imported, "internal/") {
				t.Errorf("%s imports %s, which users' plugins cannot", importer, imported)
			}
		}
		if importer != "accel/cuda" && slices.Contains(strings.Fields(line), "github.com/ebitengine/purego") {
			t.Errorf("%s imports purego, which makes a binary dynamic", importer)
		}
	}
}
