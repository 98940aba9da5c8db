package ops

import (
	"errors"
	"fmt"

	"github.com/bevrt/bevrt/accel"
	"github.com/bevrt/bevrt/graph"
	"github.com/bevrt/bevrt/tensor"
)

// Evaluate runs an operator's reference kernel on host tensors, with no graph or
// Engine, and returns that many fresh outputs.
func Evaluate(op Op, outputs int, inputs ...*tensor.Tensor) (tensor.List, error) {
	dense := make(tensor.List, len(inputs))
	for i, t := range inputs {
		if t == nil {
			continue
		}
		if err := t.Err(); err != nil {
			return nil, fmt.Errorf("input %d: %w", i, err)
		}
		dense[i] = t.Dense()
	}
	call := Detached(op, dense, outputs)
	if err := call.Prepare(); err != nil {
		return nil, err
	}
	if call.Idle() { // its other extents may be vast
		return call.outputs, nil
	}
	if err := call.Run(Reference(op)); err != nil {
		return nil, err
	}
	return call.outputs, nil
}

// Detached returns a call that belongs to no Context. Its outputs are placed on the heap.
func Detached(op Op, inputs tensor.List, outputs int) *Call {
	h := &heap{outputs: make(tensor.List, outputs)}
	for i := range h.outputs {
		h.outputs[i] = new(tensor.Tensor)
	}
	return NewCall(op, inputs, h.outputs, h)
}

// Views returns the windows that a Viewer makes of the given one. The node's outputs
// have static shapes, and its other inputs are constants.
func Views(op Viewer, n *graph.Node, of tensor.Window) ([]tensor.Window, bool) {
	inputs := make(tensor.List, len(n.Inputs))
	for i, v := range n.Inputs {
		switch {
		case i == 0:
			inputs[0] = new(tensor.Tensor)
			inputs[0].Bind(v.Type, of, tensor.Storage{})
		case v != nil && v.Const == nil:
			return nil, false
		case v != nil:
			inputs[i] = v.Const.Dense()
		}
	}
	call := Detached(op, inputs, len(n.Outputs))
	for i, v := range n.Outputs {
		if v == nil {
			continue
		}
		if !v.Static() {
			return nil, false
		}
		call.outputs[i].Bind(v.Type, tensor.RowMajor(v.Shape.Ints(0)...), tensor.Storage{})
	}
	windows := make([]tensor.Window, len(n.Outputs))
	for i, v := range n.Outputs {
		if windows[i] = *call.outputs[i].Window(); v == nil || windows[i].Size() == 0 {
			continue
		}
		var ok bool
		if windows[i], ok = op.View(call, i, &of); !ok {
			return nil, false
		}
	}
	return windows, true
}

type heap struct {
	outputs tensor.List
	arena   Arena
}

func (h *heap) Place(output int, typ tensor.Type, shape tensor.Shape) error {
	*h.outputs[output] = *tensor.New(typ, shape...)
	return h.outputs[output].Err()
}

func (*heap) Stream() accel.Stream { return nil }
func (h *heap) Arena() *Arena      { return &h.arena }
func (*heap) Err() error           { return nil }

func (*heap) RunGraph(*graph.Graph, tensor.List) (tensor.List, error) {
	return nil, errors.New("a subgraph needs an Engine to run")
}
