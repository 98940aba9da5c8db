package optest_test

import (
	"fmt"
	"strings"
	"testing"
	"unsafe"

	"pgregory.net/rapid"

	"github.com/bevrt/bevrt/accel/cpu"
	"github.com/bevrt/bevrt/ops"
	"github.com/bevrt/bevrt/plugins/optest"
	"github.com/bevrt/bevrt/tensor"
)

// scale multiplies a matrix by a factor. Its fast kernel has whichever fault it is given.
type scale struct {
	Factor float32 `attr:"factor,required"`
	Fault  string  `attr:"fault"`
}

var scaleDef = ops.Define[scale]("test", "Scale")

func (scale) ChannelAxis() int { return 1 }

func (scale) Infer(c *ops.Check) error {
	c.Like(0, c.Input(0, tensor.Float32, "[_,_]"))
	return c.Err()
}

func (s scale) Reference(c *ops.Call) error {
	for i, x := range ops.Input[float32](c, 0) {
		ops.Output[float32](c, 0)[i] = s.Factor * x
	}
	return nil
}

func (s scale) CPU(b *cpu.Build) (ops.Kernel, error) {
	fused := b.Epilogue.Shift != nil
	if s.Fault == "declines" || fused && s.Fault != "ignores the epilogue" {
		return nil, nil
	}
	switch s.Fault {
	case "ignores strides":
		b.In(0).Layout.Slack = ops.Strided
	case "ignores the output's pitch":
		b.Out(0).Layout.Slack = ops.Pitched
	case "cannot work in place":
		b.In(0).Overwritable = true
	}
	return ops.KernelFunc(func(c *ops.Call) error {
		s.misbehave(c, ops.Input[float32](c, 0), ops.Output[float32](c, 0)[:c.Out(0).Size()])
		return nil
	}), nil
}

var escaped []float32

func (s scale) misbehave(c *ops.Call, in, out []float32) {
	switch s.Fault {
	case "skips the last":
		out = out[:len(out)-1]
	case "cannot work in place":
		clear(out)
	}
	for i := range out {
		out[i] = s.Factor * in[i]
	}
	beyond := func(data []float32) *float32 { return &unsafe.Slice(&data[0], len(data)+1)[len(data)] }
	switch s.Fault {
	case "miscalculates":
		out[4] = 7
	case "writes beyond":
		*beyond(out) = 0
	case "reads beyond":
		out[0] += 0 * *beyond(in)
	case "writes its input":
		in[1] = 0
	case "reads scratch":
		out[0] += 0 * ops.Scratch[float32](c, 1)[0]
	case "depends on threads":
		out[0] += 1e-6 * float32(cpu.Threads(c))
	case "remembers":
		runs := ops.State[int](c)
		out[0] += 1e-6 * float32(*runs)
		*runs++
	case "allocates":
		escaped = make([]float32, len(out))
	}
}

// verdict records what optest would report.
type verdict struct{ message string }

func (*verdict) Helper()             {}
func (v *verdict) Fatal(args ...any) { v.message = fmt.Sprint(args...) }

func matrix(values ...float32) tensor.List { return tensor.List{tensor.Of(values, 2, 3)} }

func TestFindsFaultyKernels(t *testing.T) {
	for fault, want := range map[string]string{
		"miscalculates":              "output 0: 1 of 6 elements differ; the first, at [1,1], is 7, want 10",
		"skips the last":             "at [1,2], is NaN, want 12",
		"writes beyond":              "output 0: the kernel wrote where it must not, 24 bytes from the start",
		"reads beyond":               "at [0,0], is NaN",
		"writes its input":           "input 0: the kernel wrote where it must not",
		"reads scratch":              "at [0,0], is NaN",
		"depends on threads":         "3 threads against one",
		"remembers":                  "a second run against the first",
		"allocates":                  "a warm run allocates",
		"declines":                   "no fast kernel takes the case",
		"ignores strides":            "channels-last",
		"ignores the output's pitch": "with gaps between rows",
		"ignores the epilogue":       "with an epilogue",
		"cannot work in place":       "in place",
	} {
		var v verdict
		optest.Check(&v, scaleDef, optest.Case{Op: scale{2, fault}, In: matrix(1, 2, 3, 4, 5, 6), Fast: true})
		if !strings.Contains(v.message, want) {
			t.Errorf("of a kernel that %s the verdict is %q, want %q", fault, v.message, want)
		}
	}
}

func TestFindsWrongExpectations(t *testing.T) {
	in, double := matrix(1, 2, 3, 4, 5, 6), scale{Factor: 2}
	for want, c := range map[string]optest.Case{
		"reference: output 0: 1 of 6":   {Op: double, In: in, Want: matrix(2, 4, 6, 8, 10, 13)},
		"it is float32[2,3], want":      {Op: double, In: in, Want: tensor.List{tensor.Vector[float32](2)}},
		`there is no error, want "bad"`: {Op: double, In: in, WantErr: "bad"},
		`want [_,_]", want "bad"`:       {Op: double, In: tensor.List{tensor.Vector[float32](2)}, WantErr: "bad"},
		"tensor 0 of the case":          {Op: double, In: matrix(1)},
	} {
		var v verdict
		if optest.Check(&v, scaleDef, c); !strings.Contains(v.message, want) {
			t.Errorf("the verdict is %q, want %q", v.message, want)
		}
	}
}

func TestPassesASoundKernel(t *testing.T) {
	empty, double := tensor.List{tensor.New(tensor.Float32, 0, 3)}, scale{Factor: 2}
	optest.Run(t, scaleDef, []optest.Case{
		{Name: "values", Op: double, In: matrix(1, 2, 3, 4, 5, 6), Want: matrix(2, 4, 6, 8, 10, 12), Fast: true},
		{Name: "empty", Op: double, In: empty, Want: empty},
		{Name: "error", Op: double, In: tensor.List{tensor.Vector[float32](1)}, WantErr: "input 0 is [1], want [_,_]"},
	})
	optest.Property(t, scaleDef, func(t *rapid.T) optest.Case {
		x := optest.Random(optest.Seed(t), optest.Extent(t, "rows", 20), optest.Extent(t, "columns", 40))
		return optest.Case{Op: double, In: tensor.List{x}, Fast: true}
	})
}

func BenchmarkScale(b *testing.B) {
	optest.Bench(b, optest.Case{Op: scale{Factor: 2}, In: tensor.List{optest.Random(1, 64, 64)}, Flops: 64 * 64})
}
