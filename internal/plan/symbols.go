package plan

import (
	"slices"

	"github.com/bevrt/bevrt/graph"
	"github.com/bevrt/bevrt/ops"
	"github.com/bevrt/bevrt/tensor"
)

// Symbol is a symbolic extent in a plan for a remote device.
type Symbol struct {
	// Padded says that tensors have a capacity in its place, and that its true value lives
	// on the device. Otherwise the host knows it, and records the work again when it changes.
	Padded bool
}

// Term is an extent: Factor times Plan.Symbols[Symbol], or just Factor if Symbol is negative.
type Term struct{ Factor, Symbol int }

// symbolTable numbers symbols as they appear.
type symbolTable struct {
	plan    *Plan
	numbers map[*graph.Symbol]int
}

func (s symbolTable) terms(dims []graph.Dim) []Term {
	terms := make([]Term, len(dims))
	for i, d := range dims {
		factor, symbol := d.Terms()
		number, known := s.numbers[symbol]
		if !known {
			number, s.numbers[symbol] = len(s.plan.Symbols), len(s.plan.Symbols)
			s.plan.Symbols = append(s.plan.Symbols, Symbol{Padded: d != graph.Unknown})
		}
		terms[i] = Term{factor, number}
	}
	return terms
}

// exact notes that the host must know the terms' true values.
func (s symbolTable) exact(terms []Term) {
	for _, term := range terms {
		if term.Symbol >= 0 {
			s.plan.Symbols[term.Symbol].Padded = false
		}
	}
}

// settleSymbols pads every symbol that all the steps can take padded.
func (b *builder) settleSymbols() error {
	p := b.plan
	table := symbolTable{p, map[*graph.Symbol]int{nil: -1}}
	// The caller's tensors are dense, so they are a prefix of a padded one only if rows lead.
	edges := func(tensors []*Tensor) {
		for _, t := range tensors {
			if t.Terms = table.terms(t.Shape); !t.rowsLead() {
				table.exact(t.Terms)
			}
		}
	}
	edges(p.Inputs)
	contents := map[*Buffer]*Step{}
	for _, step := range p.Steps {
		if step.Kind == Extents {
			step.Terms, contents[step.Outputs[0].Buffer] = table.terms(step.dims), step
			continue
		}
		var all, rigid []Term
		for i, t := range slices.Concat(step.Inputs, step.Outputs) {
			if t == nil {
				continue
			}
			known := len(p.Symbols)
			t.Terms = table.terms(t.Shape)
			terms := t.Terms
			if source := contents[t.Buffer]; source != nil {
				terms = source.Terms
			}
			for axis, term := range t.Terms {
				if _, symbol := t.Shape[axis].Terms(); term.Symbol >= known && symbol.Bounded && step.Kind == OnRemote {
					step.Counted = append(step.Counted, term.Symbol)
				}
			}
			if all = append(all, terms...); step.Kernel != nil && (step.Kind != OnRemote || !step.padded[i]) {
				rigid = append(rigid, terms...)
			}
		}
		if len(step.Counted) > 0 { // its kernel sets those whatever else it can do
			rigid = slices.DeleteFunc(rigid, func(term Term) bool { return slices.Contains(step.Counted, term.Symbol) })
		}
		if step.Kind != OnRemote || step.Dynamic && !table.scales(step, contents) {
			rigid = all
		}
		table.exact(rigid)
	}
	edges(p.Outputs)
	return b.trimCounted()
}

// rowsLead reports whether t has at most one symbolic axis, and that lies outermost.
func (t *Tensor) rowsLead() bool {
	leading := true
	for i := range t.Shape {
		if t.Order != nil {
			i = t.Order[i]
		}
		if !leading && !t.Shape[i].Static() {
			return false
		}
		leading = leading && t.Shape[i].Is(1)
	}
	return true
}

// scales reports whether a step's shape rule holds for any values of its symbols, and so
// for capacities. It tries the rule on large values that are all different.
func (s symbolTable) scales(step *Step, contents map[*Buffer]*Step) bool {
	standIns := func(terms []Term) []int {
		extents := make([]int, len(terms))
		for i, term := range terms {
			if extents[i] = term.Factor; term.Symbol >= 0 {
				extents[i] *= 1009 + 2*term.Symbol
			}
		}
		return extents
	}
	inputs, outputs := make([]*graph.Value, len(step.Inputs)), make([]*graph.Value, len(step.Outputs))
	for i, t := range step.Inputs {
		if t == nil {
			continue
		}
		inputs[i] = graph.Input(t.Name, t.Logical, graph.ShapeOf(standIns(t.Terms)...)...)
		if source := contents[t.Buffer]; source != nil {
			inputs[i].Const = tensor.Of(tensor.Cast[int64](standIns(source.Terms)), t.Window.Shape()...).To(t.Type)
		} else if t.Buffer != nil && t.Buffer.Storage.Bytes() != nil {
			inputs[i].Const = new(tensor.Tensor)
			inputs[i].Const.Bind(t.Type, t.Window, t.Buffer.Storage)
		}
	}
	for i, t := range step.Outputs {
		if t != nil {
			outputs[i] = new(graph.Value)
		}
	}
	if ops.Infer(step.Op, inputs, outputs) != nil {
		return false
	}
	for i, t := range step.Outputs {
		if t == nil {
			continue
		}
		for axis, extent := range standIns(t.Terms) {
			if !outputs[i].Dim(axis).Is(extent) && !slices.Contains(step.Counted, t.Terms[axis].Symbol) {
				return false
			}
		}
	}
	if _, reshapes := step.Op.(ops.Reshaper); reshapes {
		before := elementsBeforeRows(step.Inputs[0].Shape)
		return before >= 0 && before == elementsBeforeRows(step.Outputs[0].Shape)
	}
	return true
}

// elementsBeforeRows multiplies the extents before a shape's one symbolic axis. It is -1 for any other shape.
func elementsBeforeRows(shape graph.Shape) int {
	rows := slices.IndexFunc(shape, func(d graph.Dim) bool { return !d.Static() })
	if rows < 0 || !shape[rows+1:].Static() {
		return -1
	}
	return shape[:rows].Ints(0).Size()
}

// trimCounted adds a copy after each output that its kernel writes at a capacity, that
// others need at its true size, and that would have gaps if it were merely cut short.
func (b *builder) trimCounted() error {
	p, steps := b.plan, b.plan.Steps
	p.Steps = nil
	for _, step := range steps {
		p.Steps = append(p.Steps, step)
		for i, t := range step.Outputs {
			cut := func(term Term) bool {
				return slices.Contains(step.Counted, term.Symbol) && !p.Symbols[term.Symbol].Padded
			}
			if t == nil || !slices.ContainsFunc(t.Terms, cut) || t.rowsLead() {
				continue
			}
			v := &graph.Value{Name: t.Name, Type: t.Logical, Shape: t.Shape, Ranked: true}
			step.Outputs[i] = b.allocate(v, t.Order, t.site())
			step.Outputs[i].Terms = t.Terms
			trimmed, err := b.copy(v, t.Order, t.site())
			if err != nil {
				return err
			}
			trimmed.Buffer, p.Steps[len(p.Steps)-1].Outputs[0] = nil, t
		}
	}
	return nil
}
