package optest

import (
	"errors"
	"fmt"

	"github.com/bevrt/bevrt"
	"github.com/bevrt/bevrt/accel"
	"github.com/bevrt/bevrt/accel/cuda/cudatest"
	"github.com/bevrt/bevrt/ops"
)

// checkGPU holds the machine's GPU, if it has one, to the case's outputs in float32.
func (c *Case) checkGPU() error {
	device, err := cudatest.Shared()
	if err != nil || c.Precision != accel.Native {
		return nil //nolint:nilerr // the GPU tests that skip give the reason
	}
	for _, f := range []form{plain, symbolicRows, allSymbolic} {
		if _, isOp := c.Op.(ops.Op); f.hides() && !isOp && c.WantErr != "" {
			continue // a Composite checks its extents only where they are known at load
		}
		got, err := c.runForm(f, ops.Def{}, nil, bevrt.WithDevice(device), bevrt.WithLogger(silent))
		if f.hides() && (errors.Is(err, errLoad) || err != nil && c.WantErr != "") { // the message may quote a symbol
			continue
		}
		if err := c.judge(got, err, c.Want); err != nil {
			return fmt.Errorf("%s, %s: %w", device.Name(), f.name, err)
		}
	}
	return nil
}
