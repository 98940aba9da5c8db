package main

import (
	"errors"
	"fmt"
	"math"

	"github.com/bevrt/bevrt"
	"github.com/bevrt/bevrt/graph"
	"github.com/bevrt/bevrt/loaders/onnx"
	"github.com/bevrt/bevrt/ops/std"
	"github.com/bevrt/bevrt/tensor"
)

type compareCommand struct {
	Model string `arg:"" help:"The .onnx file."`
	inputFlags
	toleranceFlags
	engineFlags
}

func (c *compareCommand) Run(env *environment) error {
	g, err := onnx.Load(c.Model)
	if err != nil {
		return err
	}
	fast, err := c.compile(env, g)
	if err != nil {
		return err
	}
	inputs, err := c.read(fast.Inputs())
	if err != nil {
		return err
	}
	reference, err := bevrt.New(g, bevrt.WithReference(), bevrt.WithThreads(int(c.Threads)), bevrt.WithMemoryLimit(int(c.MaxMemory)<<20))
	if err != nil {
		return err
	}
	env.closers = append(env.closers, reference)
	found, err := c.compare(env, g, fast, reference, inputs)
	if err != nil {
		return err
	}
	if _, err := fmt.Fprint(env.stdout, found.text); err != nil {
		return err
	}
	return found.failure
}

// findings is what a comparison prints, and why it failed, if it did.
type findings struct {
	text    string
	failure error
}

func (f *findings) linef(format string, args ...any) { f.text += fmt.Sprintf(format+"\n", args...) }

func (c *compareCommand) compare(env *environment, g *graph.Graph, fast, reference *bevrt.Engine, inputs bevrt.Inputs) (*findings, error) {
	outputs := c.judge(c.Precision)
	w := &watcher{judge: outputs}
	w.absCap = math.Inf(1) // inner tensors, such as projected points, may be of any magnitude
	run, err := lockstep(env.ctx, g, fast, reference, inputs, w)
	if err != nil {
		return nil, err
	}
	found := new(findings)
	for _, port := range fast.Inputs() {
		if t := inputs[port.Name]; t != nil {
			if s := measure(t); s.nans+s.infs > 0 {
				found.linef("input %q holds %d NaN and %d Inf", port.Name, s.nans, s.infs)
			}
		}
	}
	found.text += w.firstInf + w.firstNaN
	if w.firstNaN != "" {
		found.failure = errors.New("a node yields NaN")
	}
	if w.divergence != "" {
		found.linef("%s\n%d earlier tensors agree", w.divergence, w.agreed)
		found.failure = errors.New("the plan diverges from the reference")
		return found, nil
	}
	if found.linef("%d inner tensors agree", w.agreed); w.reordered != "" {
		found.linef("%s orders tied scores differently, so the tensors after it are checked only through the outputs", w.reordered)
	}
	names := distinctNames(fast.Outputs())
	v, err := trial{env, &c.engineFlags, outputs, g, inputs, names, run.want}.check(run.got)
	if found.linef("%s", v.lines(outputs, "outputs")); v.faults != nil {
		found.failure = errors.New("the outputs differ from the reference's")
	}
	for _, name := range names {
		if s := measure(run.got[name]); s.nans+s.infs > 0 && found.failure == nil {
			found.failure = fmt.Errorf("output %q holds %d NaN and %d Inf", name, s.nans, s.infs)
		}
	}
	return found, err
}

// watcher finds the first faults. The reference's goroutine writes firstInf and firstNaN,
// and the fast plan's goroutine the rest.
type watcher struct {
	judge
	firstInf, firstNaN    string
	divergence, reordered string
	agreed                int
}

// sawReference looks at the unfused plan, in which a step is the very node at fault.
func (w *watcher) sawReference(step *bevrt.Step, name string, t *tensor.Tensor) {
	if w.firstNaN != "" || !tensor.Floats.Has(t.Type()) {
		return
	}
	describe := func(count int, what string) string {
		return fmt.Sprintf("first %s: %s, in %d of %d elements of %q\n", what, stepName(step), count, t.Size(), name)
	}
	s := measure(t)
	if s.infs > 0 && w.firstInf == "" {
		w.firstInf = describe(s.infs, "Inf")
	}
	if s.nans > 0 {
		w.firstNaN = describe(s.nans, "NaN")
	}
}

// sawBoth reports whether the runs should go on.
func (w *watcher) sawBoth(step *bevrt.Step, name string, got, want *tensor.Tensor) bool {
	if w.reordered != "" || w.byL2 && !tensor.Floats.Has(want.Type()) && !isTopK(step) { // narrow rounding moves masks and cells
		return true
	}
	if got.Type() != want.Type() && tensor.Floats.Has(got.Type()) {
		got = got.To(want.Type())
	}
	switch _, err := w.check(got, want); {
	case err == nil:
		w.agreed++
	case isTopK(step) && want.Type() == tensor.Int64: // its scores have just been seen to agree
		w.reordered = stepName(step)
	default:
		w.divergence = fmt.Sprintf("first divergence: %s on %s, in %q: %v", stepName(step), step.Device, name, err)
	}
	return w.divergence == ""
}

func isTopK(step *bevrt.Step) bool {
	_, ok := step.Operator.(std.TopK)
	return ok
}

func stepName(step *bevrt.Step) string {
	if len(step.Nodes) == 1 {
		return fmt.Sprintf("node %q (%s)", step.Nodes[0], plain(step.Op))
	}
	return fmt.Sprintf("nodes %q (as one %s)", step.Nodes, plain(step.Op))
}
