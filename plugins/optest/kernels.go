package optest

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"sync"
	"testing"

	"github.com/bevrt/bevrt/accel/cpu"
	"github.com/bevrt/bevrt/ops"
	"github.com/bevrt/bevrt/tensor"
)

// host is one instruction set, with one thread and with an awkward number of them.
type host struct{ serial, parallel *cpu.Device }

// hosts are shared by all cases, the best instruction set last. Idle, they cost nothing.
var hosts = sync.OnceValues(func() (all []host, err error) {
	for _, isa := range cpu.ISAs() {
		serial, serialErr := cpu.NewWithISA(1, isa)
		parallel, parallelErr := cpu.NewWithISA(3, isa)
		all, err = append(all, host{serial, parallel}), errors.Join(err, serialErr, parallelErr)
	}
	return all, err
})

// checkKernels holds the CPU's kernels to the reference's outputs, with and without epilogues.
func (c *Case) checkKernels(op ops.Op, want tensor.List) error {
	if err := c.checkForms(op, forms, want); err != nil {
		return err
	}
	fusable, ok := op.(ops.Fusable)
	if !ok || c.WantErr != "" || want[0].Type() != tensor.Float32 || want[0].Size() == 0 || want[0].Rank() < 2 {
		return nil
	}
	channels := want[0].Dim(fusable.ChannelAxis())
	scale, shift := tensor.Data[float32](Uniform(1, -1, 1, channels)), tensor.Data[float32](Random(2, channels))
	for _, epilogue := range []ops.Epilogue{
		{Scale: scale, Shift: shift},
		{Shift: shift, Residual: true, Clamp: true, Min: -0.5, Max: 1.5},
	} {
		fused, with := ops.Fused{Op: fusable, Epilogue: epilogue}, *c
		if with.Fast = false; epilogue.Residual {
			with.In = append(slices.Clip(c.In), Random(3, want[0].Shape()...))
		}
		want, err := ops.Evaluate(fused, 1, with.In...)
		if err == nil {
			err = with.checkForms(fused, []form{plain, pitched, symbolicRows, inPlace}, want)
		}
		if with.Op, with.Want = fused, want; err == nil {
			err = with.checkGPU()
		}
		if err != nil {
			return fmt.Errorf("with an epilogue (%v): %w", fused, err)
		}
	}
	return nil
}

func (c *Case) checkForms(op ops.Op, forms []form, want tensor.List) error {
	all, err := hosts()
	if err != nil {
		return err
	}
	for _, f := range forms {
		for i, h := range slices.Backward(all) {
			// Scheduling is the same code on every instruction set, so the best one tries it in all forms.
			thorough := i == len(all)-1 || f.name == plain.name
			err := c.checkForm(op, f, h, thorough, want)
			if errors.Is(err, errDeclined) && (!c.Fast || f.name != plain.name) {
				continue
			}
			if err != nil {
				return fmt.Errorf("%v kernel, %s: %w", h.serial.ISA(), f.name, err)
			}
		}
	}
	return nil
}

func (c *Case) checkForm(op ops.Op, f form, h host, thorough bool, want tensor.List) error {
	serial := newTrial(op, c, f)
	got, err := serial.loadAndRun(h.serial)
	if errors.Is(err, errDeclined) {
		return err
	}
	if c.WantErr != "" && err != nil && f.hides() { // the message may quote a symbol
		return nil
	}
	if err := c.judge(got, err, want); err != nil || c.WantErr != "" || !thorough {
		return err
	}
	if err := sameBits(got)(newTrial(op, c, f).loadAndRun(h.parallel)); err != nil {
		return fmt.Errorf("%d threads against one: %w", h.parallel.Threads(), err)
	}
	if err := sameBits(got)(serial.run(poisons[1])); err != nil {
		return fmt.Errorf("a second run against the first: %w", err)
	}
	if c.Fast && f.name == plain.name {
		return serial.checkWarmRun()
	}
	return nil
}

func (t *trial) loadAndRun(device *cpu.Device) (tensor.List, error) {
	if err := t.load(device); err != nil {
		return nil, err
	}
	return t.run(poisons[0])
}

// sameBits returns a check that another run has exactly these outputs.
func sameBits(want tensor.List) func(tensor.List, error) error {
	return func(got tensor.List, err error) error {
		if err != nil {
			return err
		}
		if err := compare(got, want, tensor.Tolerance{}); err != nil {
			return err
		}
		for i := range got {
			if !bytes.Equal(got[i].Bytes(), want[i].Bytes()) {
				return fmt.Errorf("output %d differs in the bits of a zero or a NaN", i)
			}
		}
		return nil
	}
}

func (t *trial) checkWarmRun() (err error) {
	if count := testing.AllocsPerRun(2, func() { err = t.again() }); count > 0 && err == nil {
		return fmt.Errorf("a warm run allocates %v times", count)
	}
	return err
}
