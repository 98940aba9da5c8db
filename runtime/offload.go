package runtime

import (
	"cmp"
	"log/slog"
	"slices"

	"github.com/bevrt/bevrt/accel"
	"github.com/bevrt/bevrt/internal/plan"
	"github.com/bevrt/bevrt/ops"
)

// offload is how a graph is compiled for a remote device. Subgraphs stay on the host.
type offload struct {
	device    ops.Remote
	precision accel.Precision
	registry  *ops.Registry
}

func (c *compiler) useRemote(device ops.Remote) {
	if !c.Reference {
		c.offload = &offload{device, c.Precision, ops.NewRegistry(slices.Concat(c.Ops, device.Rules())...)}
	}
	c.Device, c.Precision = c.Host, accel.Native
}

// keep has device memory freed with the Engine.
func (c *compiler) keep(buffers ...accel.Buffer) {
	for _, buffer := range buffers {
		c.Owned = append(c.Owned, keptBuffer{buffer})
	}
}

type keptBuffer struct{ accel.Buffer }

func (b keptBuffer) Close() error { return b.Free() }

// describeRemote names the device of p's steps, and warns if it is left with nothing to do.
func (c *compiler) describeRemote(p *program) {
	var fallback string
	computes := false
	for i, step := range p.Steps {
		if step.Kind == plan.OnHost {
			fallback = step.Label
		} else if step.Kind != plan.Extents {
			p.steps[i].Device = p.remote.Name()
		}
		_, copies := step.Op.(ops.Viewer)
		computes = computes || step.Kind == plan.OnRemote && !copies
	}
	if fallback != "" && !computes {
		cmp.Or(c.Logger, slog.Default()).Warn("the whole model runs on the CPU, for lack of kernels on its device", "device", p.remote.Name(), "step", fallback)
	}
}
