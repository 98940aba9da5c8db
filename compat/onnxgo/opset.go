package onnxgo

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/bevrt/bevrt"
	"github.com/bevrt/bevrt/graph"
	"github.com/bevrt/bevrt/ops"
)

// ErrOpsetNeeded says that the result depends on the model's opset, which [Graph.Opset] must give.
var ErrOpsetNeeded = errors.New("onnx-go does not pass on the model's opset: set Opset on the backend")

// changedAt gives the opset at which an operator changed its meaning but not its spelling.
var changedAt = map[string]int{"Softmax": 13, "LogSoftmax": 13, "Hardmax": 13, "RoiAlign": 16}

func (g *Graph) compile(model *graph.Graph) (*bevrt.Engine, error) {
	if known := cmp.Or(g.Opset, g.opset); known != 0 {
		return g.compileAt(model, known)
	}
	newest := slices.MaxFunc(bevrt.DefaultOps(), func(a, b ops.Def) int { return a.FirstOpset() - b.FirstOpset() }).FirstOpset()
	engine, opset, err := g.compileNewest(model, newest)
	if err != nil {
		return nil, err
	}
	if err := g.checkUnambiguous(model, opset); err != nil {
		return nil, errors.Join(err, engine.Close())
	}
	g.opset = opset
	return engine, nil
}

func (g *Graph) compileAt(model *graph.Graph, opset int, more ...bevrt.Option) (*bevrt.Engine, error) {
	model.Opsets = map[string]int{"": opset}
	return bevrt.New(model, slices.Concat(g.options, more, []bevrt.Option{bevrt.WithOps(g.Ops...)})...)
}

// compileNewest counts down from an opset to the first that fits. If none does, the error is the first's.
func (g *Graph) compileNewest(model *graph.Graph, from int) (*bevrt.Engine, int, error) {
	var first error
	for opset := from; opset > 0; opset-- {
		engine, err := g.compileAt(model, opset)
		if err == nil {
			return engine, opset, nil
		}
		first = cmp.Or(first, err)
	}
	return nil, 0, first
}

// checkUnambiguous refuses a model that also fits an older opset, in which a node means something else.
func (g *Graph) checkUnambiguous(model *graph.Graph, opset int) error {
	var suspects []*graph.Node
	var operands []string
	for _, n := range model.Nodes {
		if since := changedAt[n.OpType]; since > 0 && since <= opset && n.Input(0) != nil {
			suspects, operands = append(suspects, n), append(operands, n.Inputs[0].Name)
		}
	}
	if suspects == nil {
		return nil
	}
	probe, err := g.compileAt(model, opset, bevrt.WithOutputs(operands...))
	if err != nil {
		return err
	}
	ports := probe.Outputs()
	if err := probe.Close(); err != nil {
		return err
	}
	tried := map[int]bool{}
	for i, n := range suspects {
		since := changedAt[n.OpType]
		if sameMeaning(n, len(ports[i].Shape)) || tried[since] {
			continue
		}
		tried[since] = true
		if older, _, err := g.compileNewest(model, since-1); err == nil {
			return errors.Join(fmt.Errorf("%v changed its meaning in opset %d, and %w", n, since, ErrOpsetNeeded), older.Close())
		}
	}
	return nil
}

// sameMeaning reports whether the change leaves a node alone, given the rank of its first input.
func sameMeaning(n *graph.Node, rank int) bool {
	if n.OpType == "RoiAlign" {
		return n.Attrs["coordinate_transformation_mode"] != nil
	}
	axis, given := n.Attrs["axis"].(int64)
	if !given {
		return rank == 2
	}
	return axis == -1 || int(axis) == rank-1
}
