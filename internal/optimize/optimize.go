// Package optimize turns a loaded graph into one that is ready to plan.
//
// Every pass is one sweep over the nodes in order. Each node that a sweep meets or
// adds is inferred, expanded, merged with an equal one or folded on the spot, so the
// graph is always fully typed and no pass needs a clean-up after it.
package optimize

import (
	"context"
	"fmt"
	"log/slog"
	"slices"

	"github.com/bevrt/bevrt/graph"
	"github.com/bevrt/bevrt/ops"
	"github.com/bevrt/bevrt/tensor"
)

// Options configures [Run].
type Options struct {
	Registry *ops.Registry
	// Evaluate computes a node whose inputs are all constant.
	Evaluate func(n *graph.Node) (tensor.List, error)
	// MemoryLimit lowers the bytes that folding may touch, where it is below the usual allowance.
	MemoryLimit int
	// Unfused leaves out every rule, which keeps the file's own nodes.
	Unfused bool
	// Integers says that the device has kernels for [ops.Quantized].
	Integers bool
	// OnHost says that it is the CPU, which has rules of its own.
	OnHost bool
	// Logger, if set, receives each pass's effect at debug level.
	Logger *slog.Logger
}

// builtinRules come before the plugins' rules, but for early ones, in this order.
var builtinRules = []ops.Def{
	ops.Rule("batch-norm", lowerBatchNorm),
	ops.Rule("scatter-as-copies", lowerScatter),
	ops.Rule("layer-norm", fuseLayerNorm),
	ops.Rule("epilogue", fuseEpilogue),
}

// Run optimises a graph that [Resolve] has seen, in place.
func Run(g *graph.Graph, options Options) error {
	e := newEditor(g, newFolder(g, options))
	pass := func(name string, visit func(*graph.Node) error) error {
		before := len(g.Nodes)
		if err := e.sweep(visit); err != nil {
			return err
		}
		if options.Logger != nil {
			options.Logger.DebugContext(context.Background(), "optimiser pass", "name", name, "before", before, "after", len(g.Nodes))
		}
		return nil
	}
	if err := pass("infer-and-fold", e.settle); err != nil || options.Unfused {
		return err
	}
	plugins := options.Registry.Defs()
	early := slices.DeleteFunc(slices.Clone(plugins), func(d ops.Def) bool { return !d.IsEarly() })
	builtin := builtinRules
	if options.Integers {
		builtin = withIntegerRules(options)
	}
	if options.OnHost {
		builtin = append([]ops.Def{ops.Rule("host-spellings", spellForHost)}, builtin...)
	}
	for _, def := range slices.Concat(early, builtin, slices.DeleteFunc(slices.Clone(plugins), ops.Def.IsEarly)) {
		if rule := def.Rule(); rule != nil {
			if err := pass(def.Name(), func(n *graph.Node) error { return e.try(rule, n) }); err != nil {
				return fmt.Errorf("rule %s: %w", def.Name(), err)
			}
		}
	}
	return nil
}
