package runtime

import (
	"cmp"

	"github.com/bevrt/bevrt/accel"
	"github.com/bevrt/bevrt/tensor"
)

// Resident returns a tensor with the contents of the host tensor t that runs can read or write
// where it is: a copy on the Engine's GPU, or else t itself. It suits state that passes from
// run to run, and inputs that seldom change. The copy lasts until the same name is used again,
// or the Context is closed.
func (c *Context) Resident(name string, t *tensor.Tensor) (*tensor.Tensor, error) {
	c.busy.Lock()
	defer c.busy.Unlock()
	c.engine.running.RLock()
	defer c.engine.running.RUnlock()
	if c.isClosed() {
		return nil, ErrClosed
	}
	if err := t.Err(); err != nil || c.engine.offload == nil {
		return t, err
	}
	buffer, err := c.engine.offload.device.Place(t)
	if err != nil {
		return nil, err
	}
	if old := c.resident[name]; old != nil {
		err = old.Free()
	}
	if c.resident == nil {
		c.resident = map[string]accel.Buffer{}
	}
	c.resident[name] = buffer
	return tensor.Wrap(t.Type(), buffer.Storage(), t.Shape()...), err
}

func (c *Context) free() error {
	err := c.space.close()
	for _, buffer := range c.resident {
		err = cmp.Or(err, buffer.Free())
	}
	c.resident = nil
	return err
}
