//go:build cgo && linux

package main

import (
	"debug/elf"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/bevrt/bevrt/graph"
	"github.com/bevrt/bevrt/loaders/onnx"
	"github.com/bevrt/bevrt/tensor"
)

// place is a folder outside the checkout, in which commands run as a user's would.
type place struct {
	testing.TB
	dir, checkout string
}

func newPlace(t testing.TB, tools ...string) place {
	if testing.Short() {
		t.Skip("it builds the project again")
	}
	for _, tool := range tools {
		if _, err := exec.LookPath(tool); err != nil {
			t.Skipf("it needs %s", tool)
		}
	}
	p := place{TB: t, dir: t.TempDir()}
	var err error
	p.checkout, err = filepath.Abs("../..")
	p.check(err)
	return p
}

func (p place) check(err error) {
	if p.Helper(); err != nil {
		p.Fatal(err)
	}
}

func (p place) write(name string, data []byte) {
	p.check(os.WriteFile(filepath.Join(p.dir, name), data, 0o600))
}

// shell runs a script, in which $SRC is the checkout and $DEMO the demo model's folder.
func (p place) shell(script string) string {
	p.Helper()
	command := exec.Command("bash", "-euc", script)
	command.Dir = p.dir
	command.Env = append(os.Environ(), "SRC="+p.checkout, "DEMO="+filepath.Join(p.checkout, "cmd/bevrt/demo"))
	output, err := command.CombinedOutput()
	if err != nil {
		p.Fatalf("%s\n%v\n%s", script, err, output)
	}
	return string(output)
}

// unpackRelease leaves a release in sdk/, and builds api_test against it.
func (p place) unpackRelease() {
	x, y := graph.Input("x", tensor.Float32, (&graph.Symbol{Name: "n"}).Dim()), &graph.Value{Name: "y"}
	relu := &graph.Node{OpType: "Relu", Inputs: []*graph.Value{x}}
	relu.SetOutputs(y)
	model, err := onnx.Encode(&graph.Graph{
		Nodes: []*graph.Node{relu}, Inputs: relu.Inputs, Outputs: []graph.Port{{Name: "y", Value: y}}, Opsets: map[string]int{"": 17},
	})
	p.check(err)
	p.write("relu.onnx", model)
	p.shell(`mkdir sdk && tar -xzf "$("$SRC/scripts/release" v1.2.3 . ` + runtime.GOARCH + `)" -C sdk --strip-components 1
		cc -std=gnu11 -Wall -Werror -pthread "$SRC/cmd/libbevrt/testdata/api_test.c" -o api_test -Wl,-rpath,"$PWD/sdk/lib" \
			$(PKG_CONFIG_PATH=sdk/lib/pkgconfig pkg-config --cflags --libs 'bevrt = 1.2.3')`)
}

func TestTheReleaseArchive(t *testing.T) {
	p := newPlace(t, "cc", "c++", "cmake", "pkg-config")
	p.unpackRelease()
	p.shell(`./api_test relu.onnx "$DEMO"`)
	if got := p.shell(`sdk/bin/bevrt --version`); got != "bevrt v1.2.3\n" {
		t.Errorf("the version is %q", got)
	}

	var found struct {
		Frames []struct {
			Boxes []struct {
				Label  string
				Score  float32
				Center [3]float32
			}
		}
	}
	p.check(json.Unmarshal([]byte(p.shell(`sdk/bin/bevrt detect "$DEMO/scene.pcd.bin" --out boxes.json >log 2>&1; cat boxes.json`)), &found))
	var want strings.Builder
	for _, box := range found.Frames[0].Boxes {
		fmt.Fprintf(&want, "%s %.3f at (%.2f, %.2f)\n", box.Label, box.Score, box.Center[0], box.Center[1])
	}
	p.shell(`cmake -S "$SRC/cmd/libbevrt/example" -B build -DCMAKE_PREFIX_PATH="$PWD/sdk" && cmake --build build`)
	if got := p.shell(`build/detect "$DEMO" "$DEMO/scene.pcd.bin"`); got != want.String() || got == "" {
		t.Errorf("the C++ example found\n%s\nand the command\n%s", got, &want)
	}
}

func TestANewModuleGetsASmallStaticBinary(t *testing.T) {
	p := newPlace(t)
	p.write("main.go", []byte(`package main

import (
	"context"
	"fmt"
	"os"

	"github.com/bevrt/bevrt"
	"github.com/bevrt/bevrt/tensor"
)

func main() {
	engine, err := bevrt.Open(os.Args[1])
	if err != nil {
		panic(err)
	}
	in := engine.Inputs()[0]
	fmt.Println(engine.Run(context.Background(), bevrt.Inputs{in.Name: tensor.New(in.Type, in.Shape.Ints(1)...)}))
}`))
	p.shell(`go mod init robot && go mod edit -require github.com/bevrt/bevrt@v0.0.0 -replace github.com/bevrt/bevrt="$SRC"
		cp "$SRC/go.sum" . && CGO_ENABLED=0 go build -mod=mod -o robot`)
	if got := p.shell(`./robot "$SRC/testdata/bevfusion-nvidia-micro/camera.vtransform.onnx"`); got != "map[feat_out:float32[1,6,16,12]] <nil>\n" {
		t.Errorf("it printed %s", got)
	}
	path := filepath.Join(p.dir, "robot")
	binary, err := elf.Open(path)
	p.check(err)
	defer binary.Close()
	info, err := os.Stat(path)
	p.check(err)
	dynamic := slices.ContainsFunc(binary.Progs, func(prog *elf.Prog) bool { return prog.Type == elf.PT_INTERP })
	if t.Logf("%d bytes", info.Size()); dynamic || info.Size() > 12e6 {
		t.Errorf("the binary has %d bytes; dynamic: %v", info.Size(), dynamic)
	}
}

func BenchmarkOneNodeFromC(b *testing.B) {
	p := newPlace(b, "cc", "pkg-config")
	p.unpackRelease()
	for b.Loop() {
		each, err := strconv.ParseFloat(strings.TrimSpace(p.shell(`./api_test relu.onnx "$DEMO" 1000000`)), 64)
		p.check(err)
		b.ReportMetric(each, "ns/op")
	}
}
