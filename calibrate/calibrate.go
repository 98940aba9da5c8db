// Package calibrate turns a float32 model into a standard ONNX model with QuantizeLinear and
// DequantizeLinear nodes, whose layers a runtime can then sum as 8-bit integers.
//
// It runs the samples twice. The first time it counts the values that each layer reads, and picks
// the range that loses least. The second time it runs each layer's rounded twin beside it, and
// keeps those that come close enough.
package calibrate

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"math"
	"slices"

	"github.com/bevrt/bevrt"
	"github.com/bevrt/bevrt/graph"
	"github.com/bevrt/bevrt/tensor"
)

// DefaultMaxError suits [Options.MaxError].
const DefaultMaxError = 0.03

// Options configures [Model].
type Options struct {
	// MaxError is the relative L2 error of a layer's own output above which it stays in float32.
	MaxError float64
	// Keep names nodes that stay in float32 whatever their error.
	Keep []string
	// Engine configures the runs.
	Engine []bevrt.Option
}

// Layer reports on a node that has constant weights and could be quantised.
type Layer struct {
	Name string
	// Error is the relative L2 error of its output, over all samples, if it alone is quantised.
	// It is NaN if the samples gave it only zeros to read.
	Error     float64
	Quantized bool
}

// Samples yields a model's inputs. It is ranged over twice.
type Samples = iter.Seq2[bevrt.Inputs, error]

// Model returns a quantised copy of g, which is as a loader returned it.
func Model(ctx context.Context, g *graph.Graph, samples Samples, options Options) (*graph.Graph, []Layer, error) {
	if g.Opsets[""] < firstOpset {
		return nil, nil, fmt.Errorf("the model has opset %d, and QuantizeLinear needs %d or later", g.Opsets[""], firstOpset)
	}
	for _, name := range options.Keep {
		if !slices.ContainsFunc(g.Nodes, func(n *graph.Node) bool { return n.Label() == name }) {
			return nil, nil, fmt.Errorf("the model has no node %q to keep", name)
		}
	}
	run := &runner{ctx: ctx, graph: g, samples: samples, options: options.Engine, layers: candidates(g)}
	if len(run.layers) == 0 {
		return nil, nil, errors.New("the model has no convolution or matrix product with float32 weights that is worth quantising")
	}
	ranges, err := run.ranges()
	if err != nil {
		return nil, nil, err
	}
	sums, err := run.measure(func(e *editor, i int, n *graph.Node) *graph.Value {
		return e.Add(n.Label(), distance{}, 1, n.Outputs[0], e.twin(n, ranges[i]).Outputs[0])[0]
	})
	if err != nil {
		return nil, nil, err
	}
	var report []Layer
	quantized := edit(g, run.layers, func(e *editor, i int, n *graph.Node) {
		layer := Layer{Name: n.Label(), Error: math.Sqrt(sums[i][0] / sums[i][1])}
		if ranges[i].unseen {
			layer.Error = math.NaN()
		}
		if layer.Quantized = layer.Error <= options.MaxError && !slices.Contains(options.Keep, layer.Name); layer.Quantized {
			n.Inputs = e.roundedInputs(n, ranges[i])
		}
		e.Nodes, report = append(e.Nodes, n), append(report, layer)
	})
	declareOutputs(quantized, run.outputs)
	return quantized, report, nil
}

// declareOutputs gives them the types and shapes that ONNX requires of a file, and a loader drops.
func declareOutputs(g *graph.Graph, inferred []bevrt.Port) {
	for i, port := range g.Outputs {
		if v := port.Value; v.Producer != nil {
			v.Type, v.Shape, v.Ranked = inferred[i].Type, slices.Clone(inferred[i].Shape), inferred[i].Ranked
			for axis, d := range v.Shape {
				if !d.Static() { // extents of one name would have to be equal
					v.Shape[axis] = (&graph.Symbol{Name: fmt.Sprint(port.Name, "_", axis)}).Dim()
				}
			}
		}
	}
}

// runner takes the samples through edited copies of a graph.
type runner struct {
	ctx     context.Context
	graph   *graph.Graph
	samples Samples
	options []bevrt.Option
	layers  []int        // places among the nodes
	outputs []bevrt.Port // known after a run
}

// ranges chooses one for each layer's input.
func (r *runner) ranges() ([]inputRange, error) {
	counts, err := r.measure(func(e *editor, _ int, n *graph.Node) *graph.Value {
		return e.Add(n.Label(), histogram{}, 1, n.Inputs[0])[0]
	})
	if err != nil {
		return nil, err
	}
	ranges := make([]inputRange, len(counts))
	for i := range counts {
		if ranges[i], err = bestRange(counts[i]); err != nil {
			return nil, fmt.Errorf("%v: %w", r.graph.Nodes[r.layers[i]], err)
		}
	}
	return ranges, nil
}

// measure has probe add a float64 vector after each layer, and returns their sums over the samples.
// Probes are nodes, so a layer's tensors last no longer than they otherwise would.
func (r *runner) measure(probe func(e *editor, i int, n *graph.Node) *graph.Value) (sums [][]float64, err error) {
	var ports []graph.Port
	probed := edit(r.graph, r.layers, func(e *editor, i int, n *graph.Node) {
		e.Nodes = append(e.Nodes, n)
		ports = append(ports, graph.Port{Name: fmt.Sprint("probe ", i), Value: probe(e, i, n)})
	})
	probed.Outputs = append(probed.Outputs, ports...)
	engine, err := bevrt.New(probed, r.options...)
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, engine.Close()) }()
	r.outputs = engine.Outputs()
	sums, count := make([][]float64, len(ports)), 0
	for in, err := range r.samples {
		if count++; err != nil {
			return nil, err
		}
		out, err := engine.Run(r.ctx, in)
		if err != nil {
			return nil, fmt.Errorf("sample %d: %w", count, err)
		}
		for i, port := range ports {
			values := tensor.Data[float64](out[port.Name])
			for j, before := range sums[i] {
				values[j] += before
			}
			sums[i] = values
		}
	}
	if count == 0 {
		return nil, errors.New("there are no samples")
	}
	return sums, nil
}
