// Package optest tests operators. The bundled ones use it, and so can a user's plugin.
//
// A [Case] is an operator with its inputs. [Run] takes a table of them, [Property] draws them at
// random, and [Bench] times one. A case first holds the reference kernel to the wanted outputs.
// It then holds the fast kernel to the reference, on every instruction set of the machine, with
//
//   - inputs as constants and as run-time tensors, with static and with symbolic shapes,
//   - inputs dense, channels-last and with gaps, and outputs with all the gaps the kernel allows,
//   - epilogues, if the operator is [ops.Fusable], and in place, if the kernel offers it.
//
// Every tensor lies between guard bands, and outputs and scratch memory start out poisoned. A
// second run, and a run on more threads, must give the same bits.
//
// Last, the case runs in an Engine as a one-node ONNX file, on the CPU and on each of
// [Case.Devices]. A Composite, and float16 data that an Engine would widen, run only there.
// On a machine with a GPU, every case also runs on that, with fixed and with symbolic shapes.
package optest

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/bevrt/bevrt/accel"
	"github.com/bevrt/bevrt/ops"
	"github.com/bevrt/bevrt/tensor"
)

// Case is one use of an operator.
type Case struct {
	Name string
	// Op is an [ops.Op] or an [ops.Composite]. Nil stands for the definition's prototype.
	Op any
	// In holds nil where an input is left out. An input may be a view, such as a broadcast.
	In tensor.List
	// Const lists the inputs that a model would hold as constants, such as weights.
	Const []int

	// Want holds the outputs, from an independent source. If it is nil, the reference is trusted.
	Want tensor.List
	// Outputs is their number when Want is nil. Zero means one.
	Outputs int
	// WantErr is part of the message with which loading or running must fail.
	WantErr string
	// Tolerance is [DefaultTolerance] if it is zero.
	Tolerance tensor.Tolerance
	// Fast requires that no device declines the case as it is written, and that a warm run of
	// the CPU's kernel allocates nothing. Allocations cannot be counted in a parallel test.
	Fast bool

	// Devices are tested besides the CPU. The caller closes them.
	Devices []ops.Backend
	// Precision is asked of the fast kernels: of the Devices' if there are any, else of the CPU's.
	Precision accel.Precision
	// Flops, if set, lets [Bench] report a rate.
	Flops int
}

// DefaultTolerance suits float32 sums of up to a few hundred terms near 1.
var DefaultTolerance = tensor.Tolerance{Abs: 1e-5, Rel: 1e-4}

// T is the part of a *testing.T or a *rapid.T that [Check] needs.
type T interface {
	Helper()
	Fatal(args ...any)
}

// Run checks each case in a subtest. An operator that has no ONNX name takes the zero Def.
func Run(t *testing.T, def ops.Def, cases []Case) {
	t.Helper()
	for _, c := range cases {
		t.Run(c.Name, func(t *testing.T) {
			t.Helper()
			Check(t, def, c)
		})
	}
}

// Check checks one case, and stops the test at the first fault.
func Check(t T, def ops.Def, c Case) {
	t.Helper()
	if err := c.check(def); err != nil {
		t.Fatal(err)
	}
}

func (c Case) check(def ops.Def) error {
	if err := c.complete(def); err != nil {
		return err
	}
	if op, ok := c.Op.(ops.Op); ok && !c.widened() {
		got, err := newTrial(op, &c, plain).reference()
		if err := c.judge(got, err, c.Want); err != nil {
			return fmt.Errorf("reference: %w", err)
		}
		if err := c.checkKernels(op, got); err != nil {
			return err
		}
		if c.Want == nil {
			c.Want = got
		}
	}
	return c.checkEngines(def)
}

// complete fills in the defaults.
func (c *Case) complete(def ops.Def) error {
	if c.Op == nil {
		c.Op = def.Prototype()
	}
	if c.Op == nil {
		return errors.New("the case has no operator")
	}
	if c.Tolerance == (tensor.Tolerance{}) {
		c.Tolerance = DefaultTolerance
	}
	if c.Precision == "" {
		c.Precision = accel.Native
	}
	c.Outputs = max(c.Outputs, len(c.Want), 1)
	for i, t := range slices.Concat(c.In, c.Want) {
		if t != nil && t.Err() != nil {
			return fmt.Errorf("tensor %d of the case: %w", i, t.Err())
		}
	}
	return nil
}

// widened reports that the operator never meets the case's inputs as they are.
func (c *Case) widened() bool {
	_, keeps := c.Op.(ops.KeepsHalves)
	return !keeps && slices.ContainsFunc(c.In, func(t *tensor.Tensor) bool { return t != nil && tensor.Halves.Has(t.Type()) })
}

func (c *Case) hostPrecision() accel.Precision {
	if len(c.Devices) > 0 {
		return accel.Native
	}
	return c.Precision
}

// judge holds the outcome of a run to the case's error, or else to want.
func (c *Case) judge(got tensor.List, err error, want tensor.List) error {
	switch {
	case c.WantErr == "" && err != nil:
		return err
	case c.WantErr == "":
		return compare(got, want, c.Tolerance)
	case err == nil:
		return fmt.Errorf("there is no error, want %q", c.WantErr)
	case !strings.Contains(err.Error(), c.WantErr):
		return fmt.Errorf("the error is %q, want %q", err.Error(), c.WantErr)
	}
	return nil
}

func compare(got, want tensor.List, tolerance tensor.Tolerance) error {
	for i, t := range want {
		if t == nil {
			continue
		}
		if _, err := tolerance.Compare(got[i], t); err != nil {
			return fmt.Errorf("output %d: %w", i, err)
		}
	}
	return nil
}
