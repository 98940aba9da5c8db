package onnxgo

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	onnx "github.com/owulveryck/onnx-go"
	gt "gorgonia.org/tensor"

	"github.com/bevrt/bevrt"
	"github.com/bevrt/bevrt/compat/gorgonia"
	"github.com/bevrt/bevrt/graph"
	"github.com/bevrt/bevrt/ops"
	"github.com/bevrt/bevrt/tensor"
)

// Run computes the outputs from the tensors that have been set as inputs. The first run
// compiles the model, and so does the first on which an input has another shape.
// A missing operator is an [*onnx.ErrNotImplemented].
func (g *Graph) Run() error {
	if g.operations == nil {
		return errors.New("no model has been decoded into the backend")
	}
	inputs := bevrt.Inputs{}
	for _, v := range g.inputs() {
		if !v.read {
			continue
		}
		t, err := v.asDeclared()
		if err != nil {
			return fmt.Errorf("input %q: %w", v.name, err)
		}
		inputs[v.name] = t
	}
	err := g.run(inputs)
	if missing, ok := errors.AsType[*bevrt.UnsupportedError](err); ok {
		return &onnx.ErrNotImplemented{Operator: missing.Operators[0].Name, Message: err.Error()}
	}
	return err
}

// asDeclared returns an input in the type that the file gives it. Programs written for
// onnx-go often pass another, which will do if no value changes.
func (v *value) asDeclared() (*tensor.Tensor, error) {
	t, err := gorgonia.From(v.tensor)
	if err != nil || !v.declared || v.dtype == v.tensor.Dtype() {
		return t, err
	}
	sample, err := gorgonia.From(gt.New(gt.Of(v.dtype), gt.WithShape(1)))
	if err != nil {
		return nil, err
	}
	converted := t.To(sample.Type())
	if _, err := (tensor.Tolerance{}).Compare(converted.To(tensor.Float64), t.To(tensor.Float64)); err != nil {
		return nil, fmt.Errorf("it is %v, and has values that %v cannot hold", t, sample.Type())
	}
	return converted, nil
}

// inputs tells the inputs from the weights, which the decoder sets in the same way. It declares
// inputs before any tensor that a node produces, and sets a weight that is among them twice.
func (g *Graph) inputs() (list []*value) {
	early := true
	for _, v := range g.values {
		if early = early && !v.produced; !v.produced && (v.fed || early && v.declared && !v.initialized) {
			list = append(list, v)
		}
	}
	return list
}

func (g *Graph) run(inputs bevrt.Inputs) error {
	if err := g.prepare(inputs); err != nil {
		return err
	}
	outputs, err := g.engine.Run(context.Background(), inputs)
	if err != nil {
		return err
	}
	// The decoder declares inner tensors just as it does outputs. Returning them all would
	// prevent fusion, so one that a node reads is computed when it is first asked for.
	anyStale := false
	for _, v := range g.values {
		result := outputs[v.name]
		v.stale = v.produced && result == nil
		if anyStale = anyStale || v.stale && v.declared; result != nil {
			if v.tensor, err = gorgonia.To(result); err != nil {
				return fmt.Errorf("output %q: %w", v.name, err)
			}
		}
	}
	if g.last = inputs; anyStale {
		for name, t := range inputs {
			inputs[name] = t.Clone()
		}
	}
	return nil
}

// prepare makes sure that the Engine takes the inputs.
func (g *Graph) prepare(inputs bevrt.Inputs) (err error) {
	fits := g.engine != nil
	for name, t := range inputs {
		fits = g.byName[name].admit(t) && fits
	}
	if fits {
		return nil
	}
	if err := g.Close(); err != nil {
		return err
	}
	model, err := g.build()
	if err == nil {
		g.engine, err = g.compile(model)
	}
	return err
}

// admit reports whether the input takes t already. If not, it widens it: the decoder drops
// symbolic extents, so an extent is taken as fixed until it changes.
func (v *value) admit(t *tensor.Tensor) bool {
	if v.input == nil || v.input.Type != t.Type() || v.input.Rank() != t.Rank() {
		v.input = graph.Input(v.name, t.Type(), graph.ShapeOf(t.Shape()...)...)
		return false
	}
	fits := true
	for axis, d := range v.input.Shape {
		if d.Static() && !d.Is(t.Dim(axis)) {
			v.input.Shape[axis], fits = (&graph.Symbol{Name: fmt.Sprint(v.name, ".", axis)}).Dim(), false
		}
	}
	return fits
}

func (g *Graph) build() (*graph.Graph, error) {
	model, values := new(graph.Graph), map[*value]*graph.Value{}
	for _, v := range g.values {
		switch {
		case v.input != nil:
			values[v], model.Inputs = v.input, append(model.Inputs, v.input)
		case v.produced:
			if values[v] = (&graph.Value{Name: v.name}); v.wanted || v.declared && !v.read {
				model.Outputs = append(model.Outputs, graph.Port{Name: v.name, Value: values[v]})
			}
		case v.read && v.declared:
			t, err := gorgonia.From(v.tensor)
			if err != nil {
				return nil, fmt.Errorf("initializer %q: %w", v.name, err)
			}
			values[v] = graph.Constant(v.name, t)
		case v.read && v.name != "" && !strings.HasSuffix(v.name, inventedSuffix):
			return nil, fmt.Errorf("tensor %q is not an input, an initializer or the output of any node", v.name)
		}
	}
	operands := func(list []*value) (operands []*graph.Value) {
		for _, v := range list {
			if values[v] != nil || v.name == "" {
				operands = append(operands, values[v])
			}
		}
		return operands
	}
	domains := domainsByName(slices.Concat(bevrt.DefaultOps(), g.Ops))
	for _, op := range g.operations {
		n := &graph.Node{Domain: domains[op.name], OpType: op.name, Attrs: op.attrs, Inputs: operands(op.inputs)}
		n.SetOutputs(operands(op.outputs)...)
		model.Nodes = append(model.Nodes, n)
	}
	return model, nil
}

// inventedSuffix ends the name of the operand that the decoder gives a node that has none.
const inventedSuffix = "/input"

// domainsByName prefers the standard domain.
func domainsByName(defs []ops.Def) map[string]string {
	domains := map[string]string{}
	for _, def := range defs {
		for _, name := range def.Names() {
			if domain, known := domains[name]; len(def.Domains()) > 0 && (!known || domain != "") {
				domains[name] = slices.Min(def.Domains())
			}
		}
	}
	return domains
}
