package main

import (
	"cmp"
	"errors"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/bevrt/bevrt"
	"github.com/bevrt/bevrt/graph"
	"github.com/bevrt/bevrt/loaders/onnx"
	"github.com/bevrt/bevrt/ops"
	"github.com/bevrt/bevrt/tensor"
)

type inspectCommand struct {
	Model string `arg:"" help:"The .onnx file."`
	JSON  bool   `help:"Print one JSON object."`
	engineFlags
}

type inspection struct {
	Model   string         `json:"model"`
	Opsets  map[string]int `json:"opsets"`
	Inputs  []portReport   `json:"inputs"`
	Outputs []portReport   `json:"outputs"`
	// Defaults counts the inputs that have an initializer, which Inputs leaves out.
	Defaults       int            `json:"inputs_with_defaults"`
	Parameters     int            `json:"parameters"`
	ParameterBytes int            `json:"parameter_bytes"`
	Operators      map[string]int `json:"operators"`
	Runnable       bool           `json:"runnable"`
	Unsupported    []unsupported  `json:"unsupported"`
	Error          string         `json:"error,omitempty"`
	Plan           *planReport    `json:"plan,omitempty"`
}

// portReport has no type or shape where they are unknown. An extent is a number or a name.
type portReport struct {
	Name  string `json:"name"`
	Type  string `json:"type,omitempty"`
	Shape []any  `json:"shape"`
	text  string
}

type unsupported struct {
	Domain    string `json:"domain"`
	Name      string `json:"name"`
	Opset     int    `json:"opset"`
	FirstNode string `json:"first_node"`
	Count     int    `json:"count"`
}

type planReport struct {
	Operators map[string]int `json:"operators"`
	GFLOP     float64        `json:"gflop"`
	Bytes     int            `json:"planned_bytes"`
	// Dynamic counts the steps whose sizes depend on the inputs. GFLOP and Bytes leave them out.
	Dynamic int        `json:"dynamic_steps"`
	Slow    []slowStep `json:"slow_steps,omitempty"`
}

func (c *inspectCommand) Run(env *environment) error {
	g, err := onnx.Load(c.Model)
	if err != nil {
		return err
	}
	if _, err := c.options(env); err != nil { // a missing GPU is no fact about the model
		return err
	}
	report := &inspection{Model: c.Model, Opsets: map[string]int{}, Operators: map[string]int{}, Unsupported: []unsupported{}}
	report.describeFile(g)
	if engine, err := c.compile(env, g); err != nil {
		report.describeFailure(err)
	} else {
		report.describeEngine(engine, c.Device)
	}
	if c.JSON {
		return writeJSON(env.stdout, report)
	}
	return report.table().print(env.stdout)
}

func (r *inspection) describeFile(g *graph.Graph) {
	for domain, version := range g.Opsets {
		r.Opsets[cmp.Or(domain, "ai.onnx")] = version
	}
	var inputs, outputs []bevrt.Port
	for _, v := range g.Inputs {
		inputs = append(inputs, bevrt.Port{Name: v.Name, Type: v.Type, Shape: v.Shape, Ranked: v.Ranked, Optional: v.Const != nil})
	}
	for _, port := range g.Outputs {
		outputs = append(outputs, bevrt.Port{Name: port.Name})
	}
	r.describePorts(inputs, outputs)
	r.count(g, map[*tensor.Tensor]bool{})
}

// count adds up the nodes and initializers of g and its subgraphs.
func (r *inspection) count(g *graph.Graph, seen map[*tensor.Tensor]bool) {
	for v := range g.Uses() {
		if v != nil && v.Const != nil && !seen[v.Const] {
			seen[v.Const] = true
			r.Parameters += v.Const.Size()
			r.ParameterBytes += len(v.Const.Bytes())
		}
	}
	for _, n := range g.Nodes {
		r.Operators[n.OpType]++
		for _, sub := range n.Subgraphs() {
			r.count(sub, seen)
		}
	}
}

func (r *inspection) describePorts(inputs, outputs []bevrt.Port) {
	r.Inputs, r.Outputs = portReports(inputs), portReports(outputs)
	r.Defaults = len(inputs) - len(r.Inputs)
}

func portReports(ports []bevrt.Port) []portReport {
	reports := []portReport{}
	for _, port := range ports {
		if port.Optional {
			continue
		}
		report := portReport{Name: port.Name}
		if port.Type != tensor.Undefined {
			report.Type, report.text = port.Type.String(), plain(port.String())
		}
		if port.Ranked {
			report.Shape = make([]any, len(port.Shape))
			for axis, d := range port.Shape {
				if report.Shape[axis] = d.String(); d.Static() {
					report.Shape[axis], _ = d.Int()
				}
			}
		}
		reports = append(reports, report)
	}
	return reports
}

func (r *inspection) describeFailure(err error) {
	r.Error = err.Error()
	if missing, ok := errors.AsType[*bevrt.UnsupportedError](err); ok {
		for _, op := range missing.Operators {
			r.Unsupported = append(r.Unsupported, unsupported{op.Domain, op.Name, op.Opset, op.FirstNode, op.Count})
		}
	}
}

func (r *inspection) describeEngine(engine *bevrt.Engine, device deviceName) {
	r.describePorts(engine.Inputs(), engine.Outputs())
	r.Runnable = true
	r.Plan = &planReport{Operators: map[string]int{}, Bytes: engine.PlannedBytes(), Slow: slowSteps(engine, device)}
	for _, step := range engine.Steps() {
		r.Plan.Operators[step.Op]++
		if flops, static := ops.StaticFlops(step.Operator, values(step.Inputs), values(step.Outputs)); static {
			r.Plan.GFLOP += flops / 1e9
		} else {
			r.Plan.Dynamic++
		}
	}
}

// values has nil for a port that is left out.
func values(ports []bevrt.Port) []*graph.Value {
	list := make([]*graph.Value, len(ports))
	for i, port := range ports {
		if port.Name != "" || port.Ranked {
			list[i] = &graph.Value{Type: port.Type, Shape: port.Shape, Ranked: port.Ranked}
		}
	}
	return list
}

func (r *inspection) table() *table {
	const mib = 1 << 20
	t := new(table)
	var opsets []string
	for _, domain := range slices.Sorted(maps.Keys(r.Opsets)) {
		opsets = append(opsets, plain(domain)+" "+strconv.Itoa(r.Opsets[domain]))
	}
	t.linef("model\t%s", plain(r.Model))
	t.linef("opsets\t%s", strings.Join(opsets, ", "))
	t.linef("parameters\t%d (%.1f MiB)", r.Parameters, float64(r.ParameterBytes)/mib)
	var planned map[string]int
	if r.Plan != nil {
		planned = r.Plan.Operators
		t.linef("work\t%.4g GFLOP", r.Plan.GFLOP)
		t.linef("planned memory\t%.1f MiB", float64(r.Plan.Bytes)/mib)
		if r.Plan.Dynamic > 0 {
			t.linef("\tboth without the %d steps whose sizes depend on the inputs; bench --profile counts their work", r.Plan.Dynamic)
		}
		listSlowSteps(t, r.Plan.Slow)
	}
	t.linef("")
	for _, port := range r.Inputs {
		t.linef("input\t%s\t%s", plain(port.Name), port.text)
	}
	if r.Defaults > 0 {
		t.linef("input\t(%d more, with defaults)\t", r.Defaults)
	}
	for _, port := range r.Outputs {
		t.linef("output\t%s\t%s", plain(port.Name), port.text)
	}
	listOperators(t, r.Operators, planned)
	if len(r.Unsupported) > 0 {
		t.linef("\nThe model cannot run: it needs a plugin for each of these.\nunsupported\tdomain\topset\tnodes\tfirst node")
		for _, op := range r.Unsupported {
			t.linef("%s\t%s\t%d\t%d\t%s", plain(op.Name), plain(cmp.Or(op.Domain, "ai.onnx")), op.Opset, op.Count, plain(op.FirstNode))
		}
	} else if !r.Runnable {
		t.linef("\nThe model cannot run: %s", plain(r.Error))
	}
	return t
}

func listOperators(t *table, before, after map[string]int) {
	names := slices.AppendSeq(slices.Collect(maps.Keys(before)), maps.Keys(after))
	slices.SortFunc(names, func(a, b string) int { return cmp.Or(before[b]-before[a], after[b]-after[a], cmp.Compare(a, b)) })
	row := func(name string, nodes, steps int) {
		if after == nil {
			t.linef("%s\t%7d", name, nodes)
		} else {
			t.linef("%s\t%7d\t%9d", name, nodes, steps)
		}
	}
	if after == nil {
		t.linef("\noperator\tin file")
	} else {
		t.linef("\noperator\tin file\toptimised")
	}
	nodes, steps := 0, 0
	for _, name := range slices.Compact(names) {
		row(plain(name), before[name], after[name])
		nodes, steps = nodes+before[name], steps+after[name]
	}
	row("all", nodes, steps)
}
