package std_test

import (
	"flag"
	"fmt"
	"log/slog"
	"maps"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/bevrt/bevrt"
	"github.com/bevrt/bevrt/accel/cuda/cudatest"
	"github.com/bevrt/bevrt/accel/gpu"
	"github.com/bevrt/bevrt/ops"
	"github.com/bevrt/bevrt/ops/std"
	"github.com/bevrt/bevrt/tensor"
)

var update = flag.Bool("update", false, "rewrite the tables in docs/operators.md")

const (
	operatorsPage = "../../docs/operators.md"
	generatedMark = "<!-- The rest is generated: go test ./ops/std -run Docs -update -->\n"
)

func TestDocsListTheRegistry(t *testing.T) {
	t.Setenv("BEVRT_ISA", "portable") // so that the table is the same on every processor
	page := strings.ReplaceAll(string(must(os.ReadFile(operatorsPage))), "\r\n", "\n")
	prose, tables, _ := strings.Cut(page, generatedMark)
	want := standardTable(t) + pluginTable()
	if *update {
		if err := os.WriteFile(operatorsPage, []byte(prose+generatedMark+want), 0o600); err != nil {
			t.Fatal(err)
		}
	} else if diff := cmp.Diff(tables, want); diff != "" {
		t.Errorf("docs/operators.md is stale; run go test ./ops/std -run Docs -update\n%s", diff)
	}
}

// standardTable tries each operator's first case with every type and on each device.
func standardTable(t *testing.T) string {
	first, cases := map[string]int{}, readCases(t)
	for _, def := range std.Ops() {
		if since, seen := first[def.Name()]; !seen || def.FirstOpset() < since {
			first[def.Name()] = def.FirstOpset()
		}
	}
	device := new(cudatest.Fake).Open(t, gpu.Options{})
	table := "\n## Standard operators\n\n| Operator | Opsets | Types | CPU | CUDA |\n|---|---|---|---|---|\n"
	for _, name := range slices.Sorted(maps.Keys(first)) {
		types, onCPU, onGPU := "any", "reference", "host"
		if i := slices.IndexFunc(cases, func(c nodeCase) bool { return c.name == name }); i >= 0 {
			types, onCPU, onGPU = typesOf(cases[i]), speedOf(t, cases[i]), speedOf(t, cases[i], bevrt.WithDevice(device))
		} else if !slices.Contains([]string{"If", "Loop", "Scan"}, name) {
			t.Errorf("%s has no case in testdata/cases.txt", name)
		}
		table += fmt.Sprintf("| %s | %d+ | %s | %s | %s |\n", name, max(first[name], 1), types, onCPU, onGPU)
	}
	return table
}

// typesOf names the types with which a case loads, when its data and all that is like it are cast.
func typesOf(c nodeCase) string {
	if len(c.in) == 0 {
		return "any"
	}
	own, data := c.in, c.in[0].Type()
	if c.name == "Where" {
		data = c.in[1].Type()
	}
	var accepted tensor.Types
	for typ := range tensor.BFloat16 + 1 {
		if !tensor.Any.Has(typ) {
			continue
		}
		c.in = slices.Clone(own)
		for i, x := range own {
			if x != nil && x.Type() == data {
				c.in[i] = x.To(typ)
			}
		}
		g, _ := c.graph(binding{})
		if engine, err := bevrt.New(g, bevrt.WithReference(), bevrt.WithThreads(1)); err == nil {
			accepted, _ = accepted|1<<typ, engine.Close()
		}
	}
	var names []string
	for i, class := range []tensor.Types{tensor.Any, tensor.Numbers, tensor.Floats, tensor.Integers, tensor.Signed, tensor.Unsigned} {
		if accepted&class == class {
			names, accepted = append(names, []string{"any", "numbers", "floats", "integers", "signed", "unsigned"}[i]), accepted&^class
		}
	}
	if accepted != 0 {
		names = append(names, strings.Split(accepted.String(), " or ")...)
	}
	return strings.Join(names, ", ")
}

// speedOf says how a case runs: on the GPU, if the options name one.
func speedOf(t *testing.T, c nodeCase, onGPU ...bevrt.Option) string {
	g, _ := c.graph(binding{constants: true})
	engine, err := bevrt.New(g, append(onGPU, bevrt.WithThreads(1), bevrt.WithLogger(slog.New(slog.DiscardHandler)))...)
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = engine.Close() }()
	steps := slices.DeleteFunc(engine.Steps(), func(s bevrt.Step) bool { return s.Op == "Upload" || s.Op == "Download" || s.Op == "Extents" })
	slow := len(slices.DeleteFunc(slices.Clone(steps), func(s bevrt.Step) bool { return s.Fast && (onGPU == nil || s.Device != "cpu") }))
	switch {
	case slow == 0:
		return "fast"
	case slow < len(steps):
		return "mixed"
	case onGPU != nil:
		return "host"
	}
	return "reference"
}

func pluginTable() string {
	standard := ops.NewRegistry(std.Ops()...)
	var rows []string
	for _, def := range bevrt.DefaultOps() {
		if _, ok := standard.Lookup("", def.Name(), def.FirstOpset()); !ok && def.Prototype() != nil {
			domains := strings.Replace("`"+strings.Join(def.Domains(), "`, `")+"`", "``", "default", 1)
			rows = append(rows, fmt.Sprintf("| %s | %s |\n", strings.Join(def.Names(), ", "), domains))
		}
	}
	slices.Sort(rows)
	return "\n## Bundled plugins\n\n| Operator | Domains |\n|---|---|\n" + strings.Join(slices.Compact(rows), "")
}
