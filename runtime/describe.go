package runtime

import (
	"slices"
	"time"

	"github.com/bevrt/bevrt/graph"
	"github.com/bevrt/bevrt/internal/plan"
	"github.com/bevrt/bevrt/ops"
	"github.com/bevrt/bevrt/tensor"
)

// Port describes an input or an output of a model.
type Port struct {
	Name string
	Type tensor.Type
	// Shape is meaningful if Ranked is set.
	Shape  graph.Shape
	Ranked bool
	// Optional marks an input that has a default in the model.
	Optional bool
}

func portOf(name string, v *graph.Value) Port {
	return Port{Name: name, Type: v.Type, Shape: v.Shape, Ranked: v.Ranked, Optional: v.Const != nil}
}

// String gives the type and shape, such as "float32[N,4]".
func (p Port) String() string {
	return (&graph.Value{Type: p.Type, Shape: p.Shape, Ranked: p.Ranked}).String()
}

// Inputs lists the model's inputs in the file's order.
func (e *Engine) Inputs() []Port { return slices.Clone(e.inputs) }

// Outputs lists the model's outputs in the file's order, with their inferred shapes.
func (e *Engine) Outputs() []Port { return slices.Clone(e.outputs) }

// Step describes one step of the plan.
type Step struct {
	// Op names the operator, and Operator is its parsed form.
	Op       string
	Operator ops.Op
	// Nodes names the nodes of the file that the step stands for.
	Nodes []string
	// Device is "cpu" or a GPU's name. On a GPU, "Upload" and "Download" steps surround
	// those that fall back to the CPU, and "Extents" steps work out shapes on the host.
	Device string
	// Fast is false for a step that runs its reference kernel.
	Fast bool
	// Inputs and Outputs hold a zero Port where one is left out.
	Inputs, Outputs []Port
}

// Steps lists the plan in the order in which it runs.
func (e *Engine) Steps() []Step { return slices.Clone(e.steps) }

// PlannedBytes is the working memory of a Context, apart from tensors of varying size
// and the kernels' scratch.
func (e *Engine) PlannedBytes() int { return e.plannedBytes }

func describeSteps(p *plan.Plan, device string) []Step {
	ports := func(tensors []*plan.Tensor) []Port {
		list := make([]Port, len(tensors))
		for i, t := range tensors {
			if t != nil {
				list[i] = Port{Name: t.Name, Type: t.Type, Shape: t.Shape, Ranked: t.Ranked}
			}
		}
		return list
	}
	steps := make([]Step, len(p.Steps))
	for i, s := range p.Steps {
		steps[i] = Step{s.OpType, s.Op, s.Sources, device, s.Fast || s.Kernel == nil, ports(s.Inputs), ports(s.Outputs)}
	}
	return steps
}

// Event reports a finished step. Its tensors may be strided views, and last only
// during the report; a weight that the kernel has packed has its shape but no data.
type Event struct {
	Index           int
	Step            *Step
	Start           time.Time
	Elapsed         time.Duration
	Inputs, Outputs tensor.List
}
