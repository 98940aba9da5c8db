package main

import (
	"context"
	"errors"
	"fmt"

	"github.com/bevrt/bevrt"
	"github.com/bevrt/bevrt/graph"
	"github.com/bevrt/bevrt/loaders/tensorfile"
	"github.com/bevrt/bevrt/ops"
	"github.com/bevrt/bevrt/tensor"
)

// twinRun holds the outputs of the fast plan and of the reference.
type twinRun struct{ got, want bevrt.Outputs }

var errStopped = errors.New("stopped at the first divergence")

// lockstep runs both engines, showing w every tensor that they both compute. The reference
// only advances when the fast plan needs a tensor, so few are held at a time.
func lockstep(ctx context.Context, g *graph.Graph, fast, reference *bevrt.Engine, inputs bevrt.Inputs, w *watcher) (twinRun, error) {
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	run, shared := twinRun{bevrt.Outputs{}, bevrt.Outputs{}}, sharedTensors(g, fast.Steps(), reference.Steps())

	expected := make(chan tensorfile.Named)
	var referenceErr error
	go func() {
		defer close(expected)
		referenceErr = observe(ctx, reference, inputs, run.want, func(step *bevrt.Step, name string, t *tensor.Tensor) {
			if w.sawReference(step, name, t); shared[name] {
				expected <- tensorfile.Named{Name: name, Tensor: t.Clone()}
			}
		})
	}()

	ahead := map[string]*tensor.Tensor{}
	err := observe(ctx, fast, inputs, run.got, func(step *bevrt.Step, name string, t *tensor.Tensor) {
		for shared[name] && ahead[name] == nil {
			next, open := <-expected
			if !open {
				return
			}
			ahead[next.Name] = next.Tensor
		}
		if shared[name] && ctx.Err() == nil && !w.sawBoth(step, name, t, ahead[name]) {
			stop(errStopped)
		}
		delete(ahead, name)
	})
	if err != nil {
		stop(err)
	}
	for range expected { // lets the reference finish
	}
	switch {
	case errors.Is(context.Cause(ctx), errStopped):
		return run, nil
	case err == nil && referenceErr != nil:
		return run, fmt.Errorf("the reference: %w", referenceErr)
	}
	return run, err
}

// observe runs an engine and calls see for every tensor that a step computes.
func observe(ctx context.Context, engine *bevrt.Engine, in bevrt.Inputs, out bevrt.Outputs, see func(*bevrt.Step, string, *tensor.Tensor)) error {
	c, err := engine.NewContext()
	if err != nil {
		return err
	}
	c.Observe(func(e bevrt.Event) {
		for i, t := range e.Outputs {
			if t != nil && computes(e.Step) {
				see(e.Step, e.Step.Outputs[i].Name, t)
			}
		}
	})
	return errors.Join(c.Run(ctx, in, out), c.Close())
}

// computes is false for a step that only moves a tensor, under the same name.
func computes(step *bevrt.Step) bool {
	_, copies := step.Operator.(ops.Copy)
	return !copies
}

// sharedTensors names the tensors that mean the same in both plans. Besides the file's own,
// those are floats that one node gives rise to in both, such as a float16 result kept wide.
func sharedTensors(g *graph.Graph, fast, reference []bevrt.Step) map[string]bool {
	inFile := map[string]bool{}
	for v := range g.Uses() {
		if v != nil {
			inFile[v.Name] = true
		}
	}
	index := func(steps []bevrt.Step) map[string][]bevrt.Port {
		ports := map[string][]bevrt.Port{}
		for _, step := range steps {
			for _, port := range step.Outputs {
				if port.Name != "" && computes(&step) {
					ports[port.Name] = append(ports[port.Name], port)
				}
			}
		}
		return ports
	}
	shared, theirs := map[string]bool{}, index(reference)
	for name, ours := range index(fast) {
		if len(ours) == 1 && len(theirs[name]) == 1 {
			twin := theirs[name][0]
			shared[name] = inFile[name] || tensor.Floats.Has(twin.Type) && twin.Shape.Ints(-1).Equal(ours[0].Shape.Ints(-1))
		}
	}
	return shared
}
