package optest

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"reflect"
	"slices"
	"strconv"

	"github.com/bevrt/bevrt"
	"github.com/bevrt/bevrt/graph"
	"github.com/bevrt/bevrt/loaders/onnx"
	"github.com/bevrt/bevrt/ops"
	"github.com/bevrt/bevrt/tensor"
)

// checkEngines runs the case as a model, on the CPU and on each further device.
func (c *Case) checkEngines(def ops.Def) error {
	_, tried := c.Op.(ops.Op)
	fast := c.Fast && (!tried || c.widened())
	got, err := c.runEngine(def, fast, bevrt.WithThreads(1), bevrt.WithPrecision(c.hostPrecision()))
	if err := c.judge(got, err, c.Want); err != nil {
		return fmt.Errorf("engine: %w", err)
	}
	if c.Want == nil {
		c.Want = got
	}
	for _, device := range c.Devices {
		got, err := c.runEngine(def, c.Fast, bevrt.WithDevice(device), bevrt.WithPrecision(c.Precision))
		if err := c.judge(got, err, c.Want); err != nil {
			return fmt.Errorf("engine on %s: %w", device.Name(), err)
		}
	}
	return c.checkGPU()
}

func (c *Case) runEngine(def ops.Def, fast bool, options ...bevrt.Option) (tensor.List, error) {
	return c.runForm(plain, def, func(step bevrt.Step) bool { return fast && !step.Fast }, options...)
}

// errLoad marks an error that came before any run.
var errLoad = errors.New("loading")

var silent = slog.New(slog.DiscardHandler)

// runForm runs the case as a model. A GPU runs it again, which replays the work as a graph.
func (c *Case) runForm(f form, def ops.Def, declined func(bevrt.Step) bool, options ...bevrt.Option) (first tensor.List, err error) {
	g, inputs := c.model(f)
	if def.Prototype() != nil {
		options = append(options, bevrt.WithOps(def))
		if g, err = throughFile(g, def); err != nil {
			return nil, fmt.Errorf("as an ONNX file: %w", err)
		}
	}
	engine, err := bevrt.New(g, options...)
	if err != nil {
		return nil, fmt.Errorf("%w: %w", errLoad, err)
	}
	defer func() { err = errors.Join(err, engine.Close()) }()
	if declined != nil && slices.ContainsFunc(engine.Steps(), declined) {
		return nil, errDeclined
	}
	run := func() (tensor.List, error) {
		outputs, err := engine.Run(context.Background(), inputs)
		got := make(tensor.List, c.Outputs)
		for i := range got {
			got[i] = outputs[outputName(i)]
		}
		return got, err
	}
	if first, err = run(); err != nil || !slices.ContainsFunc(engine.Steps(), func(step bevrt.Step) bool { return step.Device != "cpu" }) {
		return first, err
	}
	if err := cmp.Or(sameBits(first)(run()), sameBits(first)(run())); err != nil {
		return nil, fmt.Errorf("a later run against the first: %w", err)
	}
	return first, nil
}

func outputName(i int) string { return "output" + strconv.Itoa(i) }

// model returns the graph of the case's one node, and what to feed it.
func (c *Case) model(f form) (*graph.Graph, bevrt.Inputs) {
	g, inputs, values := &graph.Graph{Name: "case"}, bevrt.Inputs{}, f.values(c)
	for i, v := range values {
		if v != nil && v.Const == nil {
			g.Inputs, inputs[v.Name] = append(g.Inputs, v), c.In[i].Dense()
		}
	}
	for i, v := range g.Add("node", c.Op, c.Outputs, values...) {
		v.Name = outputName(i)
		g.Outputs = append(g.Outputs, graph.Port{Name: v.Name, Value: v})
	}
	return g, inputs
}

// throughFile writes a one-node graph as ONNX and reads it back. An operator that no attributes
// describe, because a rule made it or it sets a field that has no tag, stays as it is.
func throughFile(g *graph.Graph, def ops.Def) (*graph.Graph, error) {
	n := g.Nodes[0]
	if reflect.TypeOf(n.Op) != reflect.TypeOf(def.Prototype()) {
		return g, nil
	}
	attrs, opset := ops.Encode(n.Op, def.Prototype()), max(def.FirstOpset(), 1)
	if parsed, err := def.Parse(attrs, opset); err != nil || !reflect.DeepEqual(parsed, n.Op) {
		return g, nil //nolint:nilerr // the shape rule is left to refuse it
	}
	n.Domain, n.OpType, n.Attrs, n.Op = def.Domains()[0], def.Name(), attrs, nil
	g.Opsets = map[string]int{n.Domain: opset}
	file, err := onnx.Encode(g)
	if err != nil {
		return nil, err
	}
	return onnx.Decode(file)
}
