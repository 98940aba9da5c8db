package optimize

import (
	"reflect"
	"slices"

	"github.com/bevrt/bevrt/graph"
	"github.com/bevrt/bevrt/ops"
	"github.com/bevrt/bevrt/ops/fused"
	"github.com/bevrt/bevrt/ops/std"
	"github.com/bevrt/bevrt/tensor"
)

// maxBytePool is the most elements in a window for which a maximum is taken on levels.
const maxBytePool = 1 << 12

// storeLevels keeps quantised tensors as bytes. Each pair becomes an [ops.Dequantize] of levels, which
// the readers that can take levels then look through; each [ops.Quantize] moves up to its source.
func storeLevels(p ops.Patch) error {
	n := p.Node()
	switch op := n.Op.(type) {
	case std.DequantizeLinear:
		if x, q, ok := roundTrip(n.Outputs[0]); ok && p.Uses(n.Inputs[0]) == 1 {
			p.Replace(dequantized(p, levelsOf(p, x, q), q))
		} else if q, ok := quantizerOf[std.DequantizeLinear](n.Outputs[0]); ok && n.Inputs[0].Type == tensor.Uint8 {
			p.Replace(dequantized(p, n.Inputs[0], q))
		}
	case ops.Quantize:
		p.Replace(levelsOf(p, n.Inputs[0], op.To))
	case ops.Fused:
		if q := op.Round; q.Step != 0 && !op.Residual && !op.Clamp && op.OutputLevels.Step == 0 {
			op.Round, op.OutputLevels = ops.Quantizer{}, q
			p.Replace(dequantized(p, p.Add(op, n.Inputs...), q))
		}
	case std.Unary, std.Binary, std.Clip:
		return fuseEpilogue(p) // into the Dequantize nodes made so far
	}
	return nil
}

// readResidualLevels lets an epilogue add a residual that is stored as levels.
func readResidualLevels(p ops.Patch) error {
	n := p.Node()
	layer, ok := n.Op.(ops.Fused)
	if !ok || !layer.Residual || !takesLevels(layer.Op) {
		return nil
	}
	last := len(n.Inputs) - 1
	if levels, q, ok := storedLevels(p, n.Inputs[last]); ok {
		layer.ResidualLevels = q
		p.Replace(p.Add(layer, append(slices.Clone(n.Inputs[:last]), levels)...))
	}
	return nil
}

// resampleLevels joins a Resize to the dequantisation before it and the quantisation after it.
func resampleLevels(p ops.Patch) error {
	last, ok := p.Node().Op.(ops.Quantize)
	op, n, resized := ops.Producer[std.Resize](p.Node().Input(0))
	if !ok || !resized || p.Uses(n.Outputs[0]) != 1 || n.Outputs[0].Rank() != 4 {
		return nil
	}
	if levels, q, ok := storedLevels(p, n.Inputs[0]); ok {
		layer := ops.Quantized{Fusable: fused.Resample{Resize: op}, Quantization: ops.Quantization{Input: q}}
		p.Replace(p.Add(ops.Fused{Op: layer, Epilogue: ops.Epilogue{OutputLevels: last.To}}, withFirst(levels, n.Inputs)...))
	}
	return nil
}

// joinRoundings moves a mere change of scale, as before a Concat, into the epilogue before it.
func joinRoundings(p ops.Patch) error {
	last, _ := p.Node().Op.(ops.Fused)
	change, ok := last.Op.(ops.Dequantize)
	if !ok || !reflect.DeepEqual(last.Epilogue, ops.Epilogue{OutputLevels: last.OutputLevels}) {
		return nil
	}
	first, n, ok := ops.Producer[ops.Fused](p.Node().Inputs[0])
	if ok && p.Uses(n.Outputs[0]) == 1 && first.OutputLevels == change.From && first.Round.Step == 0 && !first.Residual && !first.Clamp {
		first.Round, first.OutputLevels = first.OutputLevels, last.OutputLevels
		p.Replace(p.Add(first, n.Inputs...))
	}
	return nil
}

func takesLevels(op ops.Fusable) bool {
	switch op.(type) {
	case ops.Quantized, ops.Dequantize:
		return true
	}
	return false
}

// dequantizer guesses the axis along which a scale or a shift may follow.
func dequantizer(levels *graph.Value, q ops.Quantizer) ops.Dequantize {
	if layer, _, ok := ops.Producer[ops.Fused](levels); ok {
		return ops.Dequantize{From: q, Axis: layer.Op.ChannelAxis()}
	}
	if levels.Rank() >= 4 {
		return ops.Dequantize{From: q, Axis: 1}
	}
	return ops.Dequantize{From: q, Axis: -1}
}

func dequantized(p ops.Patch, levels *graph.Value, q ops.Quantizer) *graph.Value {
	return p.Add(dequantizer(levels, q), levels)
}

// storedLevels returns the levels of which x is the values, or a view of them.
func storedLevels(p ops.Patch, x *graph.Value) (*graph.Value, ops.Quantizer, bool) {
	if op, n, ok := ops.Producer[ops.Dequantize](x); ok {
		return n.Inputs[0], op.From, true
	}
	if _, n, ok := ops.Producer[ops.Viewer](x); ok {
		if levels, q, ok := storedLevels(p, n.Inputs[0]); ok {
			return p.AddN(n.Op, len(n.Outputs), withFirst(levels, n.Inputs)...)[slices.Index(n.Outputs, x)], q, true
		}
	}
	return nil, ops.Quantizer{}, false
}

// levelsOf returns x quantised, and has that done as early as it can be.
func levelsOf(p ops.Patch, x *graph.Value, q ops.Quantizer) *graph.Value {
	if levels, from, ok := storedLevels(p, x); ok && from == q {
		return levels
	} else if ok && x.Rank() > 0 {
		return p.Add(ops.Fused{Op: dequantizer(levels, from), Epilogue: ops.Epilogue{OutputLevels: q}}, levels)
	}
	n := x.Producer
	if n == nil || p.Uses(x) != 1 || slices.ContainsFunc(n.Outputs, func(v *graph.Value) bool { return v != nil && v != x }) {
		return p.Add(ops.Quantize{To: q}, x)
	}
	if layer, ok := fusedProducer(x); ok && takesLevels(layer.Op) {
		layer.OutputLevels = q
		return p.Add(layer, n.Inputs...)
	}
	switch op := n.Op.(type) {
	case std.Concat:
		var parts []*graph.Value
		for _, part := range n.Inputs {
			parts = append(parts, levelsOf(p, part, q))
		}
		return p.Add(op, parts...)
	case std.MaxPool: // rounding keeps the order of values
		if window := tensor.Shape(op.KernelShape); x.Dim(1).Static() && window.Validate() == nil && window.Size() <= maxBytePool {
			return p.Add(op, levelsOf(p, n.Inputs[0], q))
		}
	}
	return p.Add(ops.Quantize{To: q}, x)
}

func withFirst(first *graph.Value, inputs []*graph.Value) []*graph.Value {
	return append([]*graph.Value{first}, inputs[1:]...)
}
