package ops

import (
	"fmt"
	"math"
	"reflect"
	"slices"

	"github.com/bevrt/bevrt/graph"
)

// Def is one thing that a plugin brings: an operator, a [Rewrite] or a [Rule].
// Its methods return changed copies.
type Def struct {
	names, domains, ignored []string
	since                   int
	prototype               any
	rewrite                 func(*graph.Graph) error
	rule                    func(Patch) error
	early                   bool
}

// Define binds an operator to its ONNX domain and name. See [Decode] for its attributes.
func Define[T Op](domain, name string) Def { return DefineAs(domain, name, *new(T)) }

// DefineAs is [Define] with a prototype, whose fields give the attributes' defaults
// and whatever else tells apart the operators that share a struct.
func DefineAs(domain, name string, prototype Op) Def {
	return Def{domains: []string{domain}, names: []string{name}, prototype: prototype}
}

// DefineComposite is [DefineAs] for an operator that is only expressed through others.
func DefineComposite(domain, name string, prototype Composite) Def {
	return Def{domains: []string{domain}, names: []string{name}, prototype: prototype}
}

// Rewrite defines an edit of the whole graph that runs before operators are resolved.
// It suits dialects whose nodes cannot be understood one by one. A node that it gives
// an Op is not looked up again. The graph is sorted before and afterwards.
func Rewrite(name string, rewrite func(*graph.Graph) error) Def {
	return Def{names: []string{name}, rewrite: rewrite}
}

// Rule defines a fusion. Once shapes are known it is asked about every node, in order,
// and may replace that node by looking back at the producers of its inputs.
func Rule(name string, rule func(Patch) error) Def { return Def{names: []string{name}, rule: rule} }

// Early makes a [Rule] run before the optimiser's own, for one that clears the way for them.
func (d Def) Early() Def {
	d.early = true
	return d
}

// IsEarly is what [Def.Early] set.
func (d Def) IsEarly() bool { return d.early }

// Since sets the first opset to which d applies. It then applies until a definition
// of the same name with a later one takes over.
func (d Def) Since(opset int) Def {
	d.since = opset
	return d
}

// Alias adds names for the same operator.
func (d Def) Alias(names ...string) Def {
	d.names = slices.Concat(d.names, names)
	return d
}

// In adds domains in which the operator is recognised.
func (d Def) In(domains ...string) Def {
	d.domains = slices.Concat(d.domains, domains)
	return d
}

// Ignoring declares attributes that cannot change the result. Any other attribute
// without a field is an error.
func (d Def) Ignoring(attributes ...string) Def {
	d.ignored = slices.Concat(d.ignored, attributes)
	return d
}

// Name is the first of Names.
func (d Def) Name() string { return d.names[0] }

// Names lists the operator's name and its aliases.
func (d Def) Names() []string { return d.names }

// Domains lists the operator's domains. A rewrite or a rule has none.
func (d Def) Domains() []string { return d.domains }

// FirstOpset is what [Def.Since] set.
func (d Def) FirstOpset() int { return d.since }

// Prototype is the operator with its default attributes, or nil for a rewrite or a rule.
func (d Def) Prototype() any { return d.prototype }

// Rewrite returns the function of a [Rewrite], or nil.
func (d Def) Rewrite() func(*graph.Graph) error { return d.rewrite }

// Rule returns the function of a [Rule], or nil.
func (d Def) Rule() func(Patch) error { return d.rule }

// Parse returns the operator that a node's attributes describe.
func (d Def) Parse(attrs graph.Attributes, opset int) (any, error) {
	kind := reflect.TypeOf(d.prototype)
	if kind == nil || kind.Kind() != reflect.Struct {
		return nil, fmt.Errorf("operator %s must be a struct, not %v", d.Name(), kind)
	}
	op := reflect.New(kind).Elem()
	op.Set(reflect.ValueOf(d.prototype))
	err := decode(op, attrs, opset, d.ignored)
	return op.Interface(), err
}

// Registry finds the definition for a node. It is immutable.
type Registry struct {
	defs   []Def
	byName map[[2]string][]Def
}

// NewRegistry indexes defs. Of two for the same operator and opset, the later wins.
func NewRegistry(defs ...Def) *Registry {
	r := &Registry{defs: slices.Clone(defs), byName: make(map[[2]string][]Def, len(defs))}
	for _, d := range defs {
		for _, domain := range d.domains {
			for _, name := range d.names {
				key := [2]string{domain, name}
				r.byName[key] = append(r.byName[key], d)
			}
		}
	}
	return r
}

// Defs lists the definitions in their order.
func (r *Registry) Defs() []Def { return r.defs }

// Lookup returns the definition that applies at an opset.
func (r *Registry) Lookup(domain, name string, opset int) (def Def, ok bool) {
	for _, d := range r.byName[[2]string{domain, name}] {
		if d.since <= opset && (!ok || d.since >= def.since) {
			def, ok = d, true
		}
	}
	return def, ok
}

// OpsetOf is the opset under which a node of g is read. Exporters often leave out the
// import of a plugin's domain, which then counts as its newest version.
func OpsetOf(g *graph.Graph, n *graph.Node) int {
	if n.Opset != 0 {
		return n.Opset
	}
	if version, ok := g.Opsets[n.Domain]; ok {
		return version
	}
	return math.MaxInt32
}
