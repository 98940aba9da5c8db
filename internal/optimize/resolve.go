package optimize

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/bevrt/bevrt/graph"
	"github.com/bevrt/bevrt/ops"
)

// UnsupportedError lists every operator that no definition covers.
type UnsupportedError struct{ Operators []Unsupported }

// Unsupported is one such operator.
type Unsupported struct {
	Domain, Name string
	Opset        int    // 0 if the model does not import the domain
	FirstNode    string // the first node that uses it
	Count        int    // how many do
}

func (e *UnsupportedError) Error() string {
	list := make([]string, len(e.Operators))
	for i, u := range e.Operators {
		list[i] = fmt.Sprintf("%q (domain %q, opset %d) at node %q", u.Name, u.Domain, u.Opset, u.FirstNode)
		if u.Count > 1 {
			list[i] += fmt.Sprintf(" and %d more", u.Count-1)
		}
	}
	return "unsupported operators: " + strings.Join(list, "; ") + "; supply a plugin for each with WithOps"
}

// Resolve applies the plugins' rewrites, then parses every node's operator, in subgraphs too.
func Resolve(g *graph.Graph, registry *ops.Registry) error {
	r := resolver{registry: registry, index: map[[2]string]int{}}
	err := r.graph(g)
	if len(r.missing) > 0 {
		return &UnsupportedError{r.missing}
	}
	return err
}

type resolver struct {
	registry *ops.Registry
	missing  []Unsupported
	index    map[[2]string]int
}

// graph goes on after a bad node, so that one error can list all missing operators.
func (r *resolver) graph(g *graph.Graph) (first error) {
	if err := g.Sort(); err != nil {
		return err
	}
	for _, def := range r.registry.Defs() {
		if rewrite := def.Rewrite(); rewrite != nil {
			if err := guard(func() error { return rewrite(g) }); err != nil {
				return err
			}
			if err := g.Sort(); err != nil {
				return fmt.Errorf("after rewrite %s: %w", def.Name(), err)
			}
		}
	}
	for _, n := range g.Nodes {
		if err := r.node(g, n); err != nil && first == nil {
			first = fmt.Errorf("%v: %w", n, err)
		}
	}
	return first
}

func (r *resolver) node(g *graph.Graph, n *graph.Node) error {
	if n.Op != nil {
		return nil
	}
	var failures []error
	for _, name := range slices.Sorted(maps.Keys(n.Attrs)) {
		if sub, ok := n.Attrs[name].(*graph.Graph); ok {
			if sub = sub.Clone(); sub.Opsets == nil {
				sub.Opsets = g.Opsets
			}
			n.Attrs[name], failures = sub, append(failures, r.graph(sub))
		}
	}
	opset := ops.OpsetOf(g, n)
	def, ok := r.registry.Lookup(n.Domain, n.OpType, opset)
	if !ok {
		key := [2]string{n.Domain, n.OpType}
		if _, seen := r.index[key]; !seen {
			r.index[key] = len(r.missing)
			r.missing = append(r.missing, Unsupported{n.Domain, n.OpType, g.Opsets[n.Domain], n.Label(), 0})
		}
		r.missing[r.index[key]].Count++
		return nil
	}
	var err error
	n.Op, err = def.Parse(n.Attrs, opset)
	return errors.Join(append(failures, err)...)
}

// guard returns a panic in a plugin's code as an error.
func guard(f func() error) (err error) {
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("rewriting it panicked: %v", cause)
		}
	}()
	return f()
}
