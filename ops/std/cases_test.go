package std_test

import (
	"context"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/bevrt/bevrt"
	"github.com/bevrt/bevrt/accel/cuda/cudatest"
	"github.com/bevrt/bevrt/graph"
	"github.com/bevrt/bevrt/internal/seeded"
	"github.com/bevrt/bevrt/tensor"
)

// run compiles a graph, runs it once and returns its outputs in order.
func run(g *graph.Graph, inputs bevrt.Inputs, options ...bevrt.Option) (tensor.List, error) {
	engine, err := bevrt.New(g, append(options, bevrt.WithThreads(1))...)
	if err != nil {
		return nil, err
	}
	defer func() { _ = engine.Close() }()
	outputs, err := engine.Run(context.Background(), inputs)
	list := make(tensor.List, len(g.Outputs))
	for i, port := range g.Outputs {
		list[i] = outputs[port.Name]
	}
	return list, err
}

// judge holds a run's outcome to the wanted outputs or error.
func judge(t *testing.T, got tensor.List, err error, want tensor.List, wantErr string) {
	t.Helper()
	if wantErr != "" || err != nil {
		if err == nil || wantErr == "" || !strings.Contains(err.Error(), wantErr) {
			t.Errorf("the error is %v, want %q", err, wantErr)
		}
		return
	}
	for i := range want {
		if _, err := (tensor.Tolerance{Abs: 2e-6, Rel: 2e-5}).Compare(got[i], want[i]); err != nil {
			t.Errorf("output %d: %v", i, err)
		}
	}
}

var bindings = []binding{{}, {constants: true}, {symbolic: true}, {constants: true, symbolic: true}}

func TestCases(t *testing.T) {
	t.Run("reference", func(t *testing.T) { runCases(t, bevrt.WithReference()) })
	t.Run("cpu", func(t *testing.T) { runCases(t) })
	t.Run("gpu", func(t *testing.T) { runCases(t, bevrt.WithDevice(cudatest.GPU(t))) })
}

func runCases(t *testing.T, options ...bevrt.Option) {
	for _, c := range readCases(t) {
		for _, b := range bindings {
			if c.wantErr != "" && b.symbolic { // the message then has symbols in it
				continue
			}
			t.Run(fmt.Sprintf("%s line %d %+v", c.name, c.line, b), func(t *testing.T) {
				g, inputs := c.graph(b)
				got, err := run(g, inputs, options...)
				judge(t, got, err, c.want, c.wantErr)
			})
		}
	}
}

// warmAllocations counts what one more run of the reference kernels and shape rules allocates.
func warmAllocations(t *testing.T, g *graph.Graph, inputs bevrt.Inputs) float64 {
	t.Helper()
	engine := must(bevrt.New(g, bevrt.WithReference(), bevrt.WithThreads(1)))
	defer func() { _ = engine.Close() }()
	session, outputs := must(engine.NewContext()), bevrt.Outputs{}
	once := func() {
		if err := session.Run(context.Background(), inputs, outputs); err != nil {
			t.Fatal(err)
		}
	}
	once()
	once()
	return testing.AllocsPerRun(2, once)
}

func TestWarmRunsDoNotAllocate(t *testing.T) {
	for _, c := range readCases(t) {
		if c.wantErr != "" {
			continue
		}
		g, inputs := c.graph(binding{symbolic: true})
		if n := warmAllocations(t, g, inputs); n > 0 {
			t.Errorf("%s, line %d: %v allocations", c.name, c.line, n)
		}
	}
}

// TestDamagedNodesNeverPanic changes a few attributes, shapes, types or values of a sound node.
func TestDamagedNodesNeverPanic(t *testing.T) {
	cases := readCases(t)
	seeded.Check(t, func(t *rapid.T) {
		for range 20 {
			// Draws favour small numbers, so a hash spreads them over the table.
			c := cases[rapid.Uint64().Draw(t, "case")*0x9e3779b97f4a7c15>>32%uint64(len(cases))]
			c.in, c.attrs = slices.Clone(c.in), maps.Clone(c.attrs)
			for range rapid.IntRange(1, 3).Draw(t, "changes") {
				damage(t, &c)
			}
			g, inputs := c.graph(rapid.SampledFrom(bindings).Draw(t, "binding"))
			options := []bevrt.Option{bevrt.WithMemoryLimit(1 << 20), bevrt.WithReference()}
			_, err := run(g, inputs, options[:rapid.IntRange(1, 2).Draw(t, "options")]...)
			if err != nil && strings.Contains(err.Error(), "panic") {
				t.Fatalf("%s, line %d, with %v on %v: %v", c.name, c.line, c.attrs, c.in, err)
			}
		}
	})
}

func damage(t *rapid.T, c *nodeCase) {
	integer := rapid.SampledFrom([]int64{0, 1, -1, 2, -2, 3, 5, -7, math.MaxInt32, 1 << 40, math.MaxInt64, math.MinInt64})
	if len(c.attrs) > 0 && rapid.IntRange(0, 2).Draw(t, "attribute") == 0 {
		switch name := rapid.SampledFrom(slices.Sorted(maps.Keys(c.attrs))).Draw(t, "name"); list := c.attrs[name].(type) {
		case int64:
			c.attrs[name] = integer.Draw(t, "value")
		case []int64:
			c.attrs[name] = rapid.SliceOfN(integer, max(len(list)-1, 0), len(list)+1).Draw(t, "values")
		default:
			delete(c.attrs, name)
		}
		return
	}
	i := rapid.IntRange(0, len(c.in)).Draw(t, "input")
	if i == len(c.in) {
		c.in = append(c.in, nil)
	}
	x := c.in[i]
	switch kind := rapid.IntRange(0, 6).Draw(t, "kind"); {
	case x == nil:
		c.in[i] = patterned(rapid.SampledFrom([]tensor.Type{tensor.Float32, tensor.Int64}).Draw(t, "type"), 1)
	case kind <= 1 && x.Size() > 0:
		c.in[i] = x.Clone()
		at := rapid.IntRange(0, x.Size()-1).Draw(t, "element")
		if tensor.Store(c.in[i], at, []int64{integer.Draw(t, "value")}); kind == 1 && x.Type() == tensor.Float32 {
			tensor.Store(c.in[i], at, []float64{rapid.SampledFrom([]float64{math.NaN(), math.Inf(1), math.Inf(-1), 1e-30}).Draw(t, "float")})
		}
	case kind <= 3 && x.Rank() > 0:
		shape := slices.Clone(x.Shape())
		shape[rapid.IntRange(0, x.Rank()-1).Draw(t, "axis")] = rapid.IntRange(0, 4).Draw(t, "extent")
		c.in[i] = patterned(x.Type(), shape...)
	case kind <= 4:
		c.in[i] = patterned(x.Type(), rapid.SliceOfN(rapid.IntRange(0, 3), 0, 4).Draw(t, "shape")...)
	case kind == 5:
		c.in[i] = x.To(typeNames[rapid.SampledFrom(slices.Sorted(maps.Keys(typeNames))).Draw(t, "type")])
	default:
		c.in[i] = nil
	}
}

func FuzzEinsum(f *testing.F) {
	for _, equation := range []string{"bij,bjk->bik", "...i,...j", "iij,kkk->", "a...,...a->...", "ab.,->>"} {
		f.Add(equation)
	}
	f.Fuzz(func(t *testing.T, equation string) {
		c := nodeCase{name: "Einsum", opset: 12, attrs: graph.Attributes{"equation": equation}, in: tensors("f32[2,2,2] f32[2,2,2]")}
		if _, err := run(c.graph(binding{})); err != nil && strings.Contains(err.Error(), "panicked") {
			t.Fatal(err)
		}
	})
}
