package main

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/bevrt/bevrt"
	"github.com/bevrt/bevrt/ops"
	"github.com/bevrt/bevrt/tensor"
)

// profileRuns is the most runs that are watched step by step.
const profileRuns = 9

// stepProfile is the median time of one step.
type stepProfile struct {
	Op      string   `json:"op"`
	Nodes   []string `json:"nodes"`
	Device  string   `json:"device"`
	Fast    bool     `json:"fast"`
	Inputs  []string `json:"inputs"`
	Outputs []string `json:"outputs"`
	Millis  float64  `json:"ms"`
	GFLOP   float64  `json:"gflop"`
	Rate    float64  `json:"gflop_per_s"`
}

// span is one execution of a step.
type span struct {
	start   time.Time
	elapsed time.Duration
}

type profiler struct {
	steps []stepProfile
	spans [][]span // by step, then by run
}

func (p *profiler) record(e bevrt.Event) {
	for e.Index >= len(p.steps) {
		p.steps, p.spans = append(p.steps, stepProfile{}), append(p.spans, nil)
	}
	if p.spans[e.Index] == nil {
		p.steps[e.Index] = stepProfile{
			Op: e.Step.Op, Nodes: e.Step.Nodes, Device: e.Step.Device, Fast: e.Step.Fast,
			Inputs: shapes(e.Inputs), Outputs: shapes(e.Outputs), GFLOP: ops.Flops(e.Step.Operator, e.Inputs, e.Outputs) / 1e9,
		}
	}
	p.spans[e.Index] = append(p.spans[e.Index], span{e.Start, e.Elapsed})
}

func shapes(tensors tensor.List) []string {
	list := []string{}
	for _, t := range tensors {
		if t != nil {
			list = append(list, t.Shape().String())
		}
	}
	return list
}

// profile lists the steps in the order in which they run. One that repeats for each item of a batch is summed.
func (p *profiler) profile() []stepProfile {
	steps, places := []stepProfile{}, map[string]int{}
	for i, step := range p.steps {
		var times []float64
		for _, s := range p.spans[i] {
			times = append(times, milliseconds(s.elapsed))
		}
		if times == nil {
			continue
		}
		key := fmt.Sprintf("%q %q %q", step.Op, step.Nodes, step.Outputs)
		if _, seen := places[key]; seen {
			steps[places[key]].GFLOP += step.GFLOP
		} else {
			places[key], steps = len(steps), append(steps, step)
		}
		sum := &steps[places[key]]
		sum.Millis += median(times)
		sum.Rate = rate(sum.GFLOP, sum.Millis)
	}
	return steps
}

func rate(gflop, millis float64) float64 {
	if millis == 0 {
		return 0
	}
	return 1000 * gflop / millis
}

// trace returns the runs in Chrome's trace event format.
func (p *profiler) trace() ([]byte, error) {
	type event struct {
		Name     string      `json:"name"`
		Category string      `json:"cat"`
		Phase    string      `json:"ph"`
		Start    float64     `json:"ts"`
		Duration float64     `json:"dur"`
		Process  int         `json:"pid"`
		Thread   int         `json:"tid"`
		Step     stepProfile `json:"args"`
	}
	events := []event{}
	var origin time.Time
	for i, step := range p.steps {
		for _, s := range p.spans[i] {
			if origin.IsZero() {
				origin = s.start
			}
			step.Millis = milliseconds(s.elapsed)
			step.Rate = rate(step.GFLOP, step.Millis)
			name := step.Op
			if len(step.Nodes) > 0 {
				name = step.Nodes[0]
			}
			events = append(events, event{name, step.Op, "X", 1000 * milliseconds(s.start.Sub(origin)), 1000 * step.Millis, 1, 1, step})
		}
	}
	slices.SortStableFunc(events, func(a, b event) int { return cmp.Compare(a.Start, b.Start) })
	return json.Marshal(map[string]any{"traceEvents": events, "displayTimeUnit": "ms"})
}

// listProfile adds the totals by operator, and then the slowest steps.
func listProfile(t *table, steps []stepProfile, top int) {
	var total stepProfile
	byOp, counts := map[string]stepProfile{}, map[string]int{}
	for _, s := range steps {
		name := s.label()
		byOp[name] = stepProfile{Op: name, Millis: byOp[name].Millis + s.Millis, GFLOP: byOp[name].GFLOP + s.GFLOP}
		counts[name]++
		total.Millis, total.GFLOP = total.Millis+s.Millis, total.GFLOP+s.GFLOP
	}
	figures := func(s stepProfile) string {
		speed := ""
		if s.GFLOP > 0 {
			speed = fmt.Sprintf("%7.1f", rate(s.GFLOP, s.Millis))
		}
		return fmt.Sprintf("%9.3f\t%5.1f\t%s", s.Millis, 100*s.Millis/max(total.Millis, 1e-9), speed)
	}
	slowest := func(a, b stepProfile) int { return cmp.Or(cmp.Compare(b.Millis, a.Millis), cmp.Compare(a.Op, b.Op)) }

	const heading = "\n       ms\t    %%\tGFLOP/s\t"
	t.linef(heading + "steps\toperator")
	for _, s := range slices.SortedFunc(maps.Values(byOp), slowest) {
		t.linef("%s\t%5d\t%s", figures(s), counts[s.Op], s.Op)
	}
	t.linef("%s\t%5d\tall, %.4g GFLOP", figures(total), len(steps), total.GFLOP)

	t.linef(heading + "operator\tshapes\tnodes")
	if steps = slices.SortedStableFunc(slices.Values(steps), slowest); top > 0 {
		steps = steps[:min(top, len(steps))]
	}
	for _, s := range steps {
		operands := strings.Join(s.Inputs[:min(2, len(s.Inputs))], " ") + " -> " + strings.Join(s.Outputs[:min(1, len(s.Outputs))], "")
		t.linef("%s\t%s\t%s\t%s", figures(s), s.label(), operands, nodeNames(s.Nodes))
	}
}

func (s stepProfile) label() string {
	if !s.Fast {
		return plain(s.Op) + " (reference)"
	}
	return plain(s.Op)
}

// slowStep counts the steps of one operator that run a reference kernel, or that fall
// back from a GPU to the CPU.
type slowStep struct {
	Op        string `json:"op"`
	Reason    string `json:"reason"`
	Count     int    `json:"count"`
	FirstNode string `json:"first_node"`
}

func slowSteps(engine *bevrt.Engine, device deviceName) (list []slowStep) {
	for _, step := range engine.Steps() {
		entry := slowStep{Op: step.Op, Reason: "reference kernel", FirstNode: nodeNames(step.Nodes[:min(1, len(step.Nodes))])}
		if device != "cpu" && step.Device == "cpu" && step.Op != "Extents" { // shapes belong on the host
			entry.Reason = "on the CPU"
		} else if step.Fast {
			continue
		}
		i := slices.IndexFunc(list, func(s slowStep) bool { return s.Op == entry.Op && s.Reason == entry.Reason })
		if i < 0 {
			i, list = len(list), append(list, entry)
		}
		list[i].Count++
	}
	return list
}

func listSlowSteps(t *table, steps []slowStep) {
	for _, reason := range []string{"on the CPU", "reference kernel"} {
		var entries []string
		for _, s := range steps {
			if s.Reason == reason {
				entries = append(entries, fmt.Sprintf("%s %d", plain(s.Op), s.Count))
			}
		}
		if entries != nil {
			t.linef("%s\t%s", reason, strings.Join(entries, ", "))
		}
	}
}
