package runtime

import (
	"context"
	"fmt"
	"slices"

	"github.com/bevrt/bevrt/accel"
	"github.com/bevrt/bevrt/graph"
	"github.com/bevrt/bevrt/internal/optimize"
	"github.com/bevrt/bevrt/internal/plan"
	"github.com/bevrt/bevrt/ops"
	"github.com/bevrt/bevrt/tensor"
)

// compiler takes graphs through the optimiser and the planner.
type compiler struct {
	Config
	registry *ops.Registry
	// offload is set for a remote device. Device and Precision are then the host's.
	offload *offload
}

// program is a plan with its interface and the programs of its subgraphs.
type program struct {
	*plan.Plan
	inputs, outputs []Port
	steps           []Step
	subgraphs       map[*graph.Graph]*program
	remote          ops.Remote // nil for a plan that is all on the host
}

// resolve returns a copy of g with its operators parsed and the wanted outputs.
func (c *compiler) resolve(g *graph.Graph) (*graph.Graph, error) {
	g = g.Clone()
	if c.Outputs != nil {
		if err := g.Select(c.Outputs...); err != nil {
			return nil, err
		}
	}
	return g, optimize.Resolve(g, c.registry)
}

// compile consumes a resolved graph. Its inputs that have a default become constants.
func (c *compiler) compile(g *graph.Graph) (p *program, err error) {
	defer func() {
		if cause := recover(); cause != nil {
			p, err = nil, fmt.Errorf("compiling the model panicked, which is a fault in bevrt: %v", cause)
		}
	}()
	g.Inputs = slices.DeleteFunc(g.Inputs, func(v *graph.Value) bool { return v.Const != nil })
	return c.compileAll(g, c.offload)
}

func (c *compiler) compileAll(g *graph.Graph, to *offload) (*program, error) {
	options := optimize.Options{
		Registry: c.registry, Evaluate: c.evaluate, MemoryLimit: c.MemoryLimit, Unfused: c.Reference, OnHost: to == nil, Logger: c.Logger,
	}
	if to != nil {
		options.Registry, options.Integers = to.registry, to.device.Supports(accel.Int8) == nil
	} else {
		options.Integers = c.offload == nil && c.Device.Supports(accel.Int8) == nil
	}
	if err := optimize.Run(g, options); err != nil {
		return nil, err
	}
	backend := c.Device
	if c.Reference {
		backend = nil
	} else if to == nil {
		if err := optimize.DepthFirst(g); err != nil {
			return nil, err
		}
	}
	p, err := c.plan(g, plan.Options{Backend: backend, Precision: c.Precision}, to)
	if err != nil {
		return nil, err
	}
	for _, n := range g.Nodes {
		for _, sub := range n.Subgraphs() {
			if p.subgraphs[sub], err = c.compileAll(optimize.Subgraph(sub, n), nil); err != nil {
				return nil, fmt.Errorf("%v: %w", n, err)
			}
		}
	}
	return p, nil
}

func (c *compiler) plan(g *graph.Graph, options plan.Options, to *offload) (*program, error) {
	p := &program{subgraphs: map[*graph.Graph]*program{}}
	for _, v := range g.Inputs {
		p.inputs = append(p.inputs, portOf(v.Name, v))
	}
	for _, port := range g.Outputs {
		out := portOf(port.Name, port.Value)
		out.Optional = false
		p.outputs = append(p.outputs, out)
	}
	constants := memory{device: c.Host, limit: c.MemoryLimit}
	options.Alloc, options.Admit = constants.storage, constants.admit
	if to != nil {
		p.remote, options.Remote, options.Precision, options.Keep = to.device, to.device, to.precision, c.keep
	}
	var err error
	if p.Plan, err = plan.Build(g, options); err != nil {
		return nil, err
	}
	if p.steps = describeSteps(p.Plan, c.Device.Name()); to != nil {
		c.describeRemote(p)
	}
	return p, p.checkSize(c.MemoryLimit)
}

// checkSize refuses, before anything is allocated, a plan whose fixed tensors pass the limit.
func (p *program) checkSize(limit int) error {
	size, largest := p.ArenaSize+p.RemoteArenaSize, (*plan.Tensor)(nil)
	for _, t := range p.Tensors {
		if b := t.Buffer; b != nil && b.Tensors[0] == t && (b.Home == plan.InArena || b.Home == plan.InOutput) {
			if b.Home == plan.InOutput {
				size += b.Size
			}
			if largest == nil || b.Size > largest.Buffer.Size {
				largest = t
			}
		}
	}
	if size > limit {
		return fmt.Errorf("%w; the largest tensor is %q, %v%v", overLimit(size, limit), largest.Name, largest.Type, largest.Shape)
	}
	return nil
}

// fastFoldElements is the size from which a constant node is worth a fast kernel.
const fastFoldElements = 1 << 14

// evaluate computes a node whose inputs are constant.
func (c *compiler) evaluate(n *graph.Node) (tensor.List, error) {
	inputs, elements := make(tensor.List, len(n.Inputs)), 0
	for i, v := range n.Inputs {
		if v != nil {
			inputs[i] = v.Const
			elements += v.Const.Size()
		}
	}
	if elements < fastFoldElements || c.Reference {
		return ops.Evaluate(n.Op.(ops.Op), len(n.Outputs), inputs...)
	}
	g := &graph.Graph{Nodes: []*graph.Node{n}}
	var places []int
	for i, v := range n.Outputs {
		if v != nil {
			g.Outputs, places = append(g.Outputs, graph.Port{Name: v.Name, Value: v}), append(places, i)
		}
	}
	p, err := c.plan(g, plan.Options{Backend: c.Host, Precision: accel.Native, Borrow: true}, nil)
	if err != nil {
		return nil, err
	}
	w, err := newWorkspace(c.Host, c.MemoryLimit, nil)
	if err != nil {
		return nil, err
	}
	defer func() { _ = w.close() }() // host memory is the garbage collector's
	s, err := w.session(p)
	if err != nil {
		return nil, err
	}
	if err := w.run(context.Background(), s, nil); err != nil {
		return nil, err
	}
	results := make(tensor.List, len(n.Outputs))
	for i, place := range places {
		results[place] = s.results[i]
	}
	return results, nil
}
